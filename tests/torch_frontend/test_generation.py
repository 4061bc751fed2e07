"""`compile_generator` against transformers' own `generate`."""

import functools
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers as hf

import trtcore
import trtcore_torch
from tests.plugin_support import ROOT, examples, run_example
from tests.torch_frontend.language_models import VOCABULARY, small_model, some_tokens
from trtcore import ops
from trtcore.generation.graphs import step_graph
from trtcore_torch.generation.tracing import trace

GPU, LONG = pytest.mark.gpu, pytest.mark.long
PLACES = ["reference", pytest.param("gpu", marks=GPU)]
EXACT = trtcore.BuildOptions(tf32=False)
TEXT_FAMILIES = ["llama", "qwen3", "gemma3_text", "phi3", "mistral", "mixtral", "gpt2", "gpt_neo", "t5", "bart"]
QUICK = ("llama", "gpt_neo", "bart")


@functools.cache
def pair(family, place):
    module, length = small_model(family), 32 if family == "whisper" else 48
    return module, trtcore_torch.compile_generator(module, length, 3, options=EXACT, reference=place != "gpu")


def padded_batch(module, length=19):
    ids = some_tokens(3, length)
    mask = torch.ones_like(ids)
    mask[1, slice(12, None) if module.config.is_encoder_decoder else slice(6)] = 0
    return {"input_ids": ids * mask, "attention_mask": mask}


def assert_same(module, generator, *args, **kwargs):
    found = generator.generate(*args, **kwargs)
    torch.testing.assert_close(found, module.generate(*args, **kwargs), rtol=0, atol=0)
    return found


@pytest.mark.parametrize(
    ("family", "place"),
    [pytest.param(each, "reference", marks=() if each in QUICK else LONG) for each in TEXT_FAMILIES]
    + [pytest.param(each, "gpu", marks=GPU) for each in TEXT_FAMILIES],
)
def test_greedy_tokens(family, place):
    module, generator = pair(family, place)
    assert len(assert_same(module, generator, **padded_batch(module), max_new_tokens=20)[:, -20:].unique()) > 5
    assert_same(module, generator, some_tokens(1, 37, seed=1), max_new_tokens=11, repetition_penalty=1.5)
    assert_same(module, generator, some_tokens(1, 1, seed=2), max_new_tokens=6, num_beams=3)


@pytest.mark.parametrize("place", PLACES)
def test_the_settings_of_the_choosers(place):
    module, generator = pair("llama", place)
    batch = padded_batch(module)
    free = module.generate(**batch, max_new_tokens=8)[:, 19:]
    ends = free[[0, 1, 2], [1, 4, 6]].tolist()
    assert assert_same(module, generator, **batch, max_new_tokens=12, eos_token_id=ends).shape[1] <= 26
    for settings in (
        {"eos_token_id": ends, "min_new_tokens": 5, "max_new_tokens": 8, "pad_token_id": 7},
        {"eos_token_id": ends, "min_length": 22, "max_length": 26},
        {"repetition_penalty": 0.2, "max_new_tokens": 8},
        {"suppress_tokens": ends, "begin_suppress_tokens": free[:, 0].tolist(), "max_new_tokens": 6},
        {"forced_eos_token_id": 9, "max_new_tokens": 3},
        {"generation_config": hf.GenerationConfig(max_new_tokens=4, do_sample=True, top_k=1)},
    ):
        assert_same(module, generator, **batch, **settings)
    assert_same(module, generator, batch["input_ids"])
    assert_same(module, generator, max_new_tokens=3, forced_bos_token_id=5)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "settings", [{"top_k": 12, "top_p": 0.9, "temperature": 0.7}, {"top_k": 0, "top_p": 0.3, "repetition_penalty": 2.0}]
)
def test_samples_have_transformers_distribution(settings, place):
    module, generator = pair("llama", place)
    ids, settings = some_tokens(1, 5), settings | {"do_sample": True, "max_new_tokens": 1}
    scores = module.generate(ids, **settings, output_scores=True, return_dict_in_generate=True).scores[0][0]
    torch.manual_seed(0)
    drawn = torch.cat([generator.generate(ids, **settings, num_return_sequences=3)[:, -1] for _ in range(130)])
    counts, expected = drawn.bincount(minlength=VOCABULARY), scores.softmax(0) * len(drawn)
    assert not counts[expected == 0].any()
    freedom = int((expected > 0).sum()) - 1
    assert freedom > 5
    assert ((counts - expected) ** 2 / expected)[expected > 0].sum() < freedom + 4 * (2 * freedom) ** 0.5


def test_a_seed_repeats_a_sample():
    generate = functools.partial(pair("llama", "reference")[1].generate, some_tokens(1, 3), do_sample=True)
    torch.manual_seed(3)
    first, second = generate(), generate()
    torch.manual_seed(3)
    assert torch.equal(generate(), first)
    assert not torch.equal(first, second)
    assert torch.equal(generate(seed=1), generate(seed=1))


@pytest.mark.parametrize("place", PLACES)
def test_a_streamer_gets_what_transformers_gives_it(place):
    def streamed(model):
        calls = []
        streamer = SimpleNamespace(put=lambda x: calls.append((x.dtype, x.tolist())), end=lambda: calls.append(None))
        model.generate(some_tokens(1, 4), max_new_tokens=7, streamer=streamer)
        return calls

    assert streamed(pair("llama", place)[1]) == streamed(pair("llama", place)[0])


@pytest.mark.parametrize("place", PLACES)
def test_other_settings_go_through_transformers_loop(place, tmp_path):
    module, generator = pair("llama", place)
    generator.save(tmp_path / "lm.trtc")
    generator, batch = (
        trtcore_torch.load_generator(tmp_path / "lm.trtc", reference=place != "gpu"),
        padded_batch(module),
    )
    for settings in (
        {"no_repeat_ngram_size": 1},
        {"prefix_allowed_tokens_fn": lambda row, ids: list(range(10 * row + 3, 40))},
        {"stopping_criteria": [lambda ids, scores, **_: torch.tensor([ids.shape[1] > 20] * 3)]},
    ):
        assert_same(module, generator, **batch, **settings, max_new_tokens=5)
    call = batch | {"max_new_tokens": 3, "return_dict_in_generate": True, "output_scores": True}
    torch.testing.assert_close(generator.generate(**call).scores, module.generate(**call).scores, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"output_attentions": True},
        {"position_ids": torch.tensor([[3, 4]])},
        {"inputs_embeds": torch.zeros(1, 2, 128)},
        {"past_key_values": hf.DynamicCache()},
        {"prompt_lookup_num_tokens": 2},
        {"cache_implementation": "quantized"},
        {"temprature": 1.0},
    ],
    ids=lambda each: next(iter(each)),
)
def test_what_it_cannot_do_is_refused_by_name(settings):
    with pytest.raises(trtcore.InputError, match=next(iter(settings))):
        pair("llama", "reference")[1].generate(some_tokens(1, 2), **settings)


def test_an_encoder_decoder_takes_a_prompt_for_each():
    module, generator = pair("bart", "reference")
    assert_same(module, generator, some_tokens(2, 7), decoder_input_ids=some_tokens(2, 3), max_new_tokens=4)
    with pytest.raises(trtcore.InputError, match="the encoder's input has 49 tokens, and the generator holds 48"):
        generator.generate(some_tokens(1, 49))


@pytest.mark.parametrize("place", PLACES)
def test_whisper_transcribes_with_and_without_transformers(place):
    module, generator = pair("whisper", place)
    core = trtcore.Generator(generator.models, generator.description, reference=generator.reference)
    features = torch.randn(2, 16, 100, generator=torch.Generator().manual_seed(0))
    for settings in ({}, {"language": "de", "task": "translate"}, {"prompt_ids": torch.tensor([9, 40, 41])}):
        expected = assert_same(module, generator, features, max_new_tokens=9, **settings)
        np.testing.assert_array_equal(core.generate(features.numpy(), max_new_tokens=9, **settings), expected)
    with pytest.raises(trtcore.InputError, match=r"takes \[rows, 16, 100\]"):
        core.generate(features[..., :50])
    with pytest.raises(trtcore.InputError, match="no language 'fr'; it has de, en"):
        core.generate(features, language="fr")


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("dtype", "precision"), [(torch.float32, "fp16"), pytest.param(torch.bfloat16, None, marks=LONG)], ids=str
)
def test_half_precision_in_chunks(dtype, precision, place):
    module, ids = small_model("qwen3").to(dtype), some_tokens(1, 531)
    generator = trtcore_torch.compile_generator(module, 540, precision=precision, reference=place != "gpu")
    step = generator.models["step"].interface
    assert {each.dtype for each in step.inputs if each.rank == 4} == {"float16" if precision else "bfloat16"}
    with torch.no_grad():
        expected = module.float()(ids).logits[0, -2:]
    found = torch.cat([generator.logits(ids[:, :-1]), generator.logits(ids)])
    assert (found - expected).norm() < (0.01 if precision else 0.08) * expected.norm()


def test_the_step_writes_each_cache_once_and_attends_to_it_in_groups():
    graph = step_graph(trace(small_model("mistral"), 32, 1).step, None)
    attentions = [node for node in graph.nodes if isinstance(node.op, ops.Attention)]
    caches = [each for node in attentions for each in node.operands[1:3]]
    assert caches == graph.outputs[1:]
    assert [(each.producer.op, each.shape) for each in caches] == [(ops.CacheUpdate(), (1, 2, 32, 32))] * 4


def test_a_model_that_departs_is_reported():
    module = small_model("gpt2", num_hidden_layers=1)
    module.transformer.h[0].mlp.c_fc.weight.data *= 5e4
    with pytest.warns(trtcore.AccuracyWarning, match="logits depart"):
        trtcore_torch.compile_generator(module, 16, precision="fp16", reference=True)


def test_what_is_no_generator_is_refused():
    long = {"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}
    mamba = hf.MambaForCausalLM(hf.MambaConfig(vocab_size=8, hidden_size=8, num_hidden_layers=1)).eval()
    for module, settings, message in (
        (torch.nn.Linear(1, 1), {}, "no transformers model"),
        (small_model("gpt2").train(), {}, "eval"),
        (small_model("gpt2"), {"max_batch": 0}, "max_batch"),
        (small_model("gpt2"), {"precision": "half"}, "precision"),
        (small_model("llama", rope_parameters=long), {}, "give max_length=1024"),
        (mamba, {}, "keys and values"),
    ):
        with pytest.raises(trtcore.ConversionError, match=message):
            trtcore_torch.compile_generator(module, **settings)


@pytest.mark.pretrained
@pytest.mark.parametrize("place", [pytest.param("reference", marks=LONG), pytest.param("gpu", marks=GPU)])
@pytest.mark.parametrize(
    "name",
    ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2", "google-t5/t5-small", "openai/whisper-tiny"],
)
def test_pretrained_models(name, place):
    module = getattr(hf, hf.AutoConfig.from_pretrained(name).architectures[0]).from_pretrained(
        name, dtype=torch.float32
    )
    if "whisper" in name:
        sweep = np.sin(2 * np.pi * 440 * np.linspace(0, 3, 48000) ** 2)
        inputs = hf.AutoFeatureExtractor.from_pretrained(name)(sweep, sampling_rate=16000, return_tensors="pt")
    else:
        inputs = hf.AutoTokenizer.from_pretrained(name)("translate English to German: Good day.", return_tensors="pt")
    generator = trtcore_torch.compile_generator(module, 128, options=EXACT, reference=place != "gpu")
    assert_same(module, generator, **inputs, max_new_tokens=16)


@pytest.mark.pretrained
@LONG
def test_the_manuals_example_and_the_chat(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert "Paris" in run_example(examples("docs/generation.md")[0])["answer"]
    runpy.run_path(str(ROOT / "examples/chat.py"))["main"](["What is the capital of Italy?"])
    assert "Rome" in capsys.readouterr().out
