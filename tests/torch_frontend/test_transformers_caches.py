"""transformers' cache classes as arguments and results of `compile`."""

import subprocess
import sys

import pytest
import torch
import transformers as hf

import trtcore
from tests.torch_frontend.language_models import small_model, some_tokens
from trtcore import Dim
from trtcore_torch.generation.tracing import cache_keyword as keyword

PLACES = ["reference", pytest.param("gpu", marks=pytest.mark.gpu)]
EXACT = trtcore.BuildOptions(tf32=False)


def runner(model, place):
    return model if place == "gpu" else model.reference


def assert_close(found, expected):
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("family", ["llama", "mistral"])
@torch.no_grad()
def test_a_returned_cache_serves_the_module_itself(family, place):
    module, ids = small_model(family), some_tokens(2, 11)
    found = runner(trtcore.compile(module, (ids,), options=EXACT), place)(ids)
    expected, name = module(ids), keyword(module)
    assert type(found) is type(expected)
    assert type(found[name]) is hf.DynamicCache
    assert found[name].get_seq_length() == 11
    assert_close(found.logits, expected.logits)
    token = some_tokens(2, 1)
    assert_close(module(token, **{name: found[name]}).logits, module(token, **{name: expected[name]}).logits)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("settings", [{}, {"sliding_window": 64}], ids=["full", "sliding"])
@torch.no_grad()
def test_a_dynamic_cache_grows_in_the_callers_hands(settings, place):
    module = small_model("mistral", **{"sliding_window": None} | settings)
    name, ids = keyword(module), some_tokens(2, 12)
    cache = module(ids[:, :5])[name]
    dynamic = {"input_ids": {1: Dim("new", max=8)}, name: {2: Dim("past", min=2, max=40)}}
    model = trtcore.compile(module, (ids[:, 5:7],), kwargs={name: cache}, dynamic=dynamic, options=EXACT)
    assert cache.get_seq_length() == 5
    expected = module(ids).logits
    for start, stop in ((5, 8), (8, 9), (9, 12)):
        result = runner(model, place)(ids[:, start:stop], **{name: cache})
        assert result[name] is cache
        assert cache.get_seq_length() == stop
        assert_close(result.logits, expected[:, start:stop])


@pytest.mark.parametrize("place", PLACES)
@torch.no_grad()
def test_a_static_cache_is_written_in_place(place):
    module, ids = small_model("llama"), some_tokens(1, 8)
    name, cache = keyword(module), hf.StaticCache(module.config, max_cache_len=16)
    module(ids[:, :5], **{name: cache})
    model = trtcore.compile(module, (ids[:, 5:6],), kwargs={name: cache}, options=EXACT)
    assert [port.name for port in model.interface.signature.result_ports] == ["logits"]
    assert len(model.contents().plan.in_place) == 4
    keys, expected = cache.layers[0].keys, module(ids).logits
    for at in range(5, 8):
        assert_close(runner(model, place)(ids[:, at : at + 1], **{name: cache}).logits[:, 0], expected[:, at])
    assert cache.get_seq_length() == 8
    assert cache.layers[0].keys is keys


@torch.no_grad()
def test_an_encoder_decoder_cache_keeps_its_cross_attention():
    module, source, ids = small_model("bart"), some_tokens(1, 9), some_tokens(1, 6)
    name, encoded = keyword(module), (module.get_encoder()(source)[0],)
    cache = module(encoder_outputs=encoded, decoder_input_ids=ids[:, :3])[name]
    call = {"encoder_outputs": encoded, "decoder_input_ids": ids[:, 3:4], name: cache}
    model = trtcore.compile(module, kwargs=call, dynamic={name: {"self": {2: Dim("past", min=2, max=16)}}})
    assert not any("cross" in port.name for port in model.interface.signature.result_ports)
    expected = module(source, decoder_input_ids=ids).logits
    for at in range(3, 6):
        assert_close(model.reference(**call | {"decoder_input_ids": ids[:, at : at + 1]}).logits[:, 0], expected[:, at])
    assert trtcore.verify(model, module, kwargs=call).ok


@torch.no_grad()
def test_an_empty_cache_is_filled_and_a_saved_model_needs_no_transformers(tmp_path):
    module, ids = small_model("gpt2"), some_tokens(1, 4)
    name, cache = keyword(module), hf.DynamicCache()
    trtcore.compile(module, (ids,), kwargs={name: cache}).save(tmp_path / "model.trtc")
    model = trtcore.load(tmp_path / "model.trtc")
    model.reference(ids, **{name: cache})
    assert_close(cache.layers[1].values, module(ids)[name].layers[1].values)
    with pytest.raises(trtcore.InputError, match=r"must be a transformers\.Cache with entries \['class'\]"):
        model.reference(ids, **{name: cache})
    script = f"""
import sys, numpy, trtcore
cache = {{"class": "DynamicCache"}}
trtcore.load(sys.argv[1]).reference(numpy.ones((1, 4), "int64"), {name}=cache)
assert cache["1.keys"].shape[2] == 4 and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path / "model.trtc"], check=True)


@torch.no_grad()
def test_a_cache_that_grows_must_be_returned():
    class Logits(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = small_model("gpt2")

        def forward(self, ids, past):
            return self.inner(ids, **{keyword(self.inner): past}).logits

    module, ids = Logits().eval(), some_tokens(1, 3)
    with pytest.raises(trtcore.ConversionError, match="changes the DynamicCache 'past'; return that too"):
        trtcore.compile(module, (ids, module.inner(ids)[keyword(module.inner)]))
