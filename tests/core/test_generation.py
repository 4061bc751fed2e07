"""The generator with no framework: its loop, its choosers and its file."""

import concurrent.futures
import functools
import lzma
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import trtcore
from tests.core.counting_model import VOCABULARY, continued, counting_generator
from trtcore import Dim, ops
from trtcore.builder import Builder
from trtcore.generation import choosing
from trtcore.generation.buffers import HostBuffers
from trtcore.ir import DType, Signature, Tree

PLACES = ["reference", pytest.param("gpu", marks=pytest.mark.gpu)]
FIXTURE = Path(__file__).parents[1] / "fixtures/generator-1.trtc.xz"


@functools.cache
def built():
    return counting_generator()


@pytest.fixture(params=["reference", "ahead", pytest.param("gpu", marks=pytest.mark.gpu)])
def generator(request, monkeypatch):
    """With "ahead", the evaluator queues its steps as a GPU does."""
    monkeypatch.setattr(HostBuffers, "is_asynchronous", request.param == "ahead")
    return trtcore.Generator(built().models, built().description, reference=request.param != "gpu")


@pytest.fixture
def reference():
    return trtcore.Generator(built().models, built().description, reference=True)


@pytest.mark.parametrize(("rows", "length", "new"), [(1, 1, 1), (1, 2, 38), (2, 16, 6), (3, 17, 9), (3, 35, 5)])
def test_prompts_of_any_length_are_continued(generator, rows, length, new):
    prompt = np.random.default_rng(length).integers(0, VOCABULARY, (rows, length))
    found = generator.generate(prompt, max_new_tokens=new)
    assert found.dtype == np.int64
    assert found.tolist() == [continued(row, new) for row in prompt.tolist()]


def test_rows_end_apart_and_are_streamed(generator):
    calls = []
    streamer = SimpleNamespace(put=lambda x: calls.append(x.tolist()), end=lambda: calls.append("end"))
    prompt, mask = [[9, 1], [2, 3]], [[0, 1], [1, 1]]
    found = generator.generate(prompt, attention_mask=mask, eos_token_id=[8, 10], pad_token_id=7, streamer=streamer)
    assert found.tolist() == [[9, 1, 2, 4, 8, 7, 7], [2, 3, 6, 1, 2, 4, 8]]
    assert calls == [prompt, *found.T[2:].tolist(), "end"]
    assert generator.generate([[5]], max_new_tokens=7).tolist() == [continued([5], 7)]


def test_logits_follow_rows_that_change_places(generator):
    rows = [[1, 2], [3, 4], [5, 1]]
    for parents in ([2, 0, 0], [1, 2, 1], [0, 1, 2]):
        assert generator.logits(rows).argmax(1).tolist() == [continued(row, 1)[-1] for row in rows]
        rows = [[*rows[parent], index] for index, parent in enumerate(parents)]


def test_threads_take_turns(generator):
    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda first: generator.generate([[first]], max_new_tokens=9)[0].tolist(), range(6)))
    assert found == [continued([first], 9) for first in range(6)]


@pytest.mark.parametrize(
    ("prompt", "settings", "message"),
    [
        ([[1] * 41], {}, "the prompt has 41 tokens, and the generator holds 40"),
        ([[1] * 40], {}, "the generator holds 40"),
        ([[1] * 30], {"max_new_tokens": 11}, "30 tokens, 11 are to follow, and the generator holds 40"),
        ([[1] * 5], {"max_length": 5}, "max_length is 5"),
        ([[1]] * 4, {}, "4 rows.*max_batch=3"),
        ([[1]] * 2, {"num_return_sequences": 2, "do_sample": True}, "4 rows.*max_batch=3"),
        ([[1]], {"num_return_sequences": 2}, "needs do_sample"),
        ([[11]], {}, "the token 11"),
        ([[1.5]], {}, "must be integers"),
        ([1, 2], {}, r"\[rows, tokens\]"),
        ([[1], [1, 2]], {}, "one length"),
        (None, {}, "needs input_ids"),
        ([[1]], {"attention_mask": [[1, 1]]}, "the attention mask is"),
        ([[1]], {"max_new_tokens": 0}, "max_new_tokens must be"),
        ([[1]], {"do_sample": True, "temperature": 0}, "temperature must be"),
        ([[1]], {"do_sample": True, "top_p": 1.5}, "top_p must be"),
        ([[1]], {"eos_token_id": "stop"}, "eos_token_id must be"),
        ([[1]], {"num_beams": 2, "typo": 1}, "does not do num_beams, typo"),
    ],
)
def test_a_bad_call_is_refused_and_leaves_it_usable(reference, prompt, settings, message):
    with pytest.raises(trtcore.InputError, match=message):
        reference.generate(prompt, **settings)
    assert reference.generate([[3]], max_new_tokens=2).tolist() == [continued([3], 2)]


def test_a_default_length_is_cut_with_a_warning(reference):
    with pytest.warns(UserWarning, match="max_length of 40"):
        assert reference.generate([[1] * 30]).shape == (1, 40)


def test_with_no_gpu_it_says_so(no_gpu):
    with pytest.raises(trtcore.NoGpuError, match="reference=True"):
        built().generate([[1]])


def test_a_saved_generator_needs_no_framework(reference, tmp_path):
    reference.save(path := tmp_path / "lm.trtc")
    script = """
import sys, trtcore_torch
print(trtcore_torch.load_generator(sys.argv[1]).generate([[4]], max_new_tokens=5).tolist())
assert not {"torch", "transformers"} & set(sys.modules)
"""
    printed = subprocess.run([sys.executable, "-c", script, path], check=True, capture_output=True, text=True).stdout
    assert printed.strip() == str([continued([4], 5)])
    with pytest.raises(trtcore.FileError, match="load_generator"):
        trtcore.load(path)
    reference.save(lean := tmp_path / "lean.trtc", lean=True)
    assert lean.stat().st_size < path.stat().st_size
    with pytest.raises(trtcore.FileError, match="lean=True"):
        trtcore.load_generator(lean, reference=True).generate([[4]])
    if trtcore.gpu_count():
        assert trtcore.load_generator(lean).generate([[4]], max_new_tokens=5).tolist() == [continued([4], 5)]
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(trtcore.FileError, match="not a generator"):
        trtcore.load_generator(path)


def test_the_first_format_opens(tmp_path):
    (path := tmp_path / "lm.trtc").write_bytes(lzma.decompress(FIXTURE.read_bytes()))
    assert trtcore.load_generator(path, reference=True).generate([[2, 5]]).tolist() == [continued([2, 5], 6)]


ROWS, SIZE = 4, 9001  # more than one block of each kind, and no multiple of one


@functools.cache
def chooser(kind):
    return trtcore.compile(choosing.chooser_graph(kind, ROWS, SIZE, 2), options=trtcore.BuildOptions(check=False))


def chosen(kind, place, logits, draws=None, **settings):
    model = chooser(kind)
    given = {"penalty": 1, "temperature": 1, "top_p": 1, "forced": -1, "logits": logits, "draws": draws} | settings
    ports = zip(model.interface.signature.inputs, model.interface.inputs, strict=True)
    arrays = [np.broadcast_to(given.get(port.name, 0), x.shape).astype(x.dtype.numpy) for port, x in ports]
    return (model if place == "gpu" else model.reference)(*arrays)["tokens"][:, 0]


@pytest.mark.parametrize("place", PLACES)
def test_greedy_takes_the_first_of_the_best(place):
    logits = np.random.default_rng(0).normal(size=(ROWS, SIZE)) - 9
    logits[0, [300, 301, 8000]] = logits[1, -1] = logits[2, 0] = -1
    assert chosen(choosing.GREEDY, place, logits).tolist() == logits.argmax(1).tolist()
    assert 0 <= chosen(choosing.GREEDY, place, np.nan).max() < SIZE


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (choosing.FEW, {"temperature": 0.7}),
        (choosing.FEW, {"top_k": 1}),
        (choosing.FEW, {"top_k": 64, "temperature": 3}),
        (choosing.FEW, {"top_k": 20, "top_p": 0.6, "temperature": 2}),
        (choosing.FEW, {"min_p": 0.05}),
        (choosing.ANY, {"top_p": 0.5}),
        (choosing.ANY, {"top_p": 0}),
        (choosing.ANY, {"top_k": 100, "temperature": 4}),
        (choosing.ANY, {"top_k": 300, "top_p": 0.8, "temperature": 1.5}),
    ],
)
def test_a_draw_falls_where_the_kept_probabilities_put_it(kind, settings, place):
    rng = np.random.default_rng(1)
    logits = rng.normal(size=(ROWS, SIZE)).astype("float32") * 3
    weights = np.exp((logits - logits.max(1, keepdims=True)).astype(float) / settings.get("temperature", 1))
    for row in weights:
        order = np.argsort(-row)
        row[order[settings.get("top_k", SIZE) :]] = 0
        row[order[1:][row[order].cumsum()[:-1] >= settings.get("top_p", np.inf) * row.sum()]] = 0
        row[row < settings.get("min_p", 0)] = 0
    blocks = np.pad(weights, [(0, 0), (0, -SIZE % 256)]).reshape(ROWS, -1, 256)
    for draws in rng.random((12, 2, ROWS, 1)):
        expected = []
        for own, first, second in zip(blocks, *draws[..., 0], strict=True):
            block = np.searchsorted(own.sum(1).cumsum(), first * own.sum())
            expected.append(256 * block + np.searchsorted(own[block].cumsum(), second * own[block].sum()))
        assert chosen(kind, place, logits, draws, **settings).tolist() == expected


def updating(dtype, reads_the_old):
    b = Builder()
    cache, new = b.input("cache", (2, 2, 9, 8), dtype), b.input("new", (2, 2, Dim("tokens", max=4), 8), dtype)
    updated = b.emit(ops.CacheUpdate(), cache, new, b.input("starts", (2,), "int64"))
    result = b.add(updated, cache if reads_the_old else updated)
    names, types = ("cache", "new", "starts"), [DType.of(dtype)] * 2
    arguments = Tree("dict", names, (Tree("tensor"),) * 3)
    signature = Signature.of(arguments, names, Tree("tensor"), [*types, DType.INT64], types, updates=[0])
    return trtcore.compile(b.finish([result, updated], signature))


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("dtype", "reads_the_old"), [("float16", False), ("float32", True), ("int32", False)])
def test_several_tokens_are_written_in_place_where_that_is_safe(dtype, reads_the_old, place):
    model = updating(dtype, reads_the_old)
    assert bool(model.contents().plan.in_place) == (dtype == "float16")
    old, new = (np.random.default_rng(n).integers(0, 99, (2, 2, n, 8)).astype(dtype) for n in (9, 3))
    cache, expected = old.copy(), old.copy()
    expected[0, :, 1:4], expected[1, :, 6:] = new
    result = (model if place == "gpu" else model.reference)(cache, new, np.array([1, -3]))
    np.testing.assert_array_equal(cache, expected)
    np.testing.assert_array_equal(result, expected + (old if reads_the_old else expected))
