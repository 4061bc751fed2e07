"""Models of several steps: how they are wired, saved, calibrated and specialised."""

import dataclasses
import itertools
import pickle

import numpy as np
import pytest

import trtcore
from tests.core.programs import (
    LAYERS,
    ROWS,
    UP,
    assert_close,
    cut_at_each,
    dilated_pool,
    masking_graph,
    masking_result,
    pooled,
    pooling_graph,
    pooling_result,
    stack_graph,
    stack_result,
    with_fallback,
)
from tests.support import graph_of, labels, normal
from trtcore import BuildOptions, ConversionError, FileError, ops
from trtcore.api.model import model_of
from trtcore.ir import DType, evaluate_graph
from trtcore.runtime.arena import place_inner_buffers
from trtcore.runtime.program import EngineStep, HostStep
from trtcore.runtime.sequencer import Sequencer
from trtcore.runtime.tensors import CallTensors
from trtcore.storage import saved_model

X = normal(3, 16, seed=7)


@pytest.fixture(scope="module")
def model():
    return with_fallback(pooling_graph(), specialise=[{"rows": 2}])


def evaluated_chain(step, graphs):
    """Runs the engines' graphs on the evaluator, with the inner buffers where the executor would put them."""

    def run(inputs):
        chain = step.chain
        dims = chain.interface.bind_dims([x.shape for x in inputs])
        offsets, size = place_inner_buffers(chain, dims)
        arena, outputs = (
            np.zeros(size, np.uint8),
            [np.empty(y.shape_at(dims), y.dtype.numpy) for y in chain.interface.outputs],
        )
        inner = [
            np.ndarray(x.shape_at(dims), x.dtype.numpy, arena, at) for x, at in zip(chain.inner, offsets, strict=True)
        ]
        buffers = [*inputs, *outputs, *inner]
        for link, number in zip(chain.links, step.numbers, strict=True):
            for pair in itertools.combinations({*link.inputs, *link.outputs}, 2):
                assert not np.shares_memory(*(buffers[each] for each in pair))
            results = evaluate_graph(graphs[number], [buffers[each] for each in link.inputs])
            for each, result in zip(link.outputs, results, strict=True):
                buffers[each][...] = result
        return outputs

    return run


def by_steps(model, x, graphs=None):
    """The flat result of the model's own steps."""
    graphs = graphs or [engine.graph for engine in model.contents().engines]
    engines = [evaluated_chain(step, graphs) for step in model._program.engine_steps]
    if model._program.outline is None:
        return engines[0]([x])
    return Sequencer(model._program, engines, None)(CallTensors(model.interface, [x]))


def test_a_model_that_converts_whole_is_one_step_of_one_engine():
    (step,) = with_fallback(stack_graph(2))._program.steps
    assert (len(step.chain.links), step.chain.inner) == (1, ())


def test_two_engines_around_a_host_step(model):
    assert [type(step) for step in model._program.steps] == [EngineStep, HostStep, EngineStep]
    assert_close(by_steps(model, X)[0], pooling_result(X))


@pytest.mark.parametrize("depth", [2, 4])
def test_engines_in_a_row_are_one_step(depth):
    model = cut_at_each("sin", stack_graph(depth))
    (step,) = model._program.steps
    assert len(step.chain.links) == len(model.plans) == depth
    assert_close(dict(zip(("last", "first"), by_steps(model, X), strict=True)), stack_result(X, depth))


def test_the_sizes_that_an_engine_reads_do_not_part_it_from_the_one_before():
    def build(b, x):
        rows = b.cast(b.reshape(b.emit(ops.Iota(x.shape[0], DType.INT32)), (-1, 1)), "float32")
        return b.add(b.unary("sin", b.linear(x, LAYERS[0])), b.multiply(rows, b.unary("sin", x)))

    model = cut_at_each("sin", graph_of(build, x=(ROWS, 16)))
    assert (len(model._program.steps), len(model.plans)) == (1, 3)
    assert_close(by_steps(model, X)[0], np.sin(X @ LAYERS[0].T) + np.arange(3)[:, None] * np.sin(X))


def test_buffers_between_engines_share_memory_by_liveness():
    def build(b, x):
        for weight in LAYERS * 2:
            x = b.linear(b.unary("sin", x), weight)
        return x

    (step,) = cut_at_each("sin", graph_of(build, x=(ROWS, 16)))._program.steps
    offsets, size = place_inner_buffers(step.chain, {"rows": 3})
    assert (offsets, size) == ([0, 512, 0, 512, 0, 512, 0], 1024)


def test_engines_in_a_row_after_a_host_step():
    model = cut_at_each("sin", pooling_graph(2), specialise=[{"rows": 3}])
    assert [step.numbers for step in model._program.engine_steps] == [(0,), (1, 2, 3)]
    assert model.specialised_shapes == [((3, 16),), ((3, 1, 4000),)]
    assert_close(by_steps(model, X)[0], pooling_result(X, 2))


def test_an_output_that_is_given_twice_has_memory_of_its_own():
    def build(b, x):
        y = b.linear(b.unary("sin", b.linear(x, LAYERS[0])), LAYERS[1])
        return y, y, x

    first, second, same = by_steps(cut_at_each("sin", graph_of(build, x=X.shape)), X)
    assert_close(second, np.sin(X @ LAYERS[0].T) @ LAYERS[1].T)
    assert not np.shares_memory(first, second)
    assert not np.shares_memory(same, X)


def test_a_program_saves_and_pickles_whole(model, tmp_path):
    model.save(tmp_path / "m.trtc")
    for twin in (trtcore.load(tmp_path / "m.trtc"), pickle.loads(pickle.dumps(model))):
        assert (twin.plans, twin.partition, str(twin.graph)) == (model.plans, model.partition, str(model.graph))
        assert twin.specialised_shapes == [((2, 16),), ((2, 1, 4000),)]
        assert_close(twin.reference(X), pooling_result(X))
        assert_close(by_steps(twin, X)[0], pooling_result(X))


def test_a_program_s_file_holds_each_weight_once(tmp_path):
    trtcore.compile(pooling_graph(), fallback=True).save(tmp_path / "m.trtc")
    with saved_model._CONTAINER.reading(tmp_path / "m.trtc") as (_, blobs):
        assert [name for name in blobs if name.startswith("weight") and blobs[name].size > 99] == [
            "weight.up",
            "weight.down",
        ]


def test_static_chains_are_saved(tmp_path):
    cut_at_each("sin", stack_graph(3), specialise=[{"rows": 2}, {"rows": 5}]).save(tmp_path / "m.trtc")
    model = trtcore.load(tmp_path / "m.trtc")
    assert model.specialised_shapes == [((2, 16),), ((5, 16),)]
    for (shape,), chain in model._engines[0].statics.items():
        tensors = [*chain.inner, *chain.interface.outputs, *(x for plan in chain.plans for x in plan.interface.inputs)]
        assert {each.shape for each in tensors} == {shape}


def test_a_lean_program_keeps_its_host_steps(model, tmp_path):
    model.save(tmp_path / "lean.trtc", lean=True)
    lean = trtcore.load(tmp_path / "lean.trtc")
    lean.save(tmp_path / "again.trtc")
    plans = [plan.data for engine in lean.contents().engines for plan in (engine.plan, *engine.statics)]
    assert (tmp_path / "again.trtc").stat().st_size - sum(map(len, plans)) < UP.nbytes / 10
    assert_close(by_steps(lean, X, [engine.graph for engine in model.contents().engines])[0], pooling_result(X))
    with pytest.raises(FileError, match="lean=True"):
        lean.reference(X)


def test_a_lean_program_runs_where_a_size_from_data_is_zero(tmp_path):
    model = with_fallback(masking_graph(), specialise=[{"rows": 3}])
    assert model.specialised_shapes == [((3, 16),)]  # the second engine stays dynamic
    model.save(tmp_path / "lean.trtc", lean=True)
    graphs = [engine.graph for engine in model.contents().engines]
    for x in (X, np.zeros_like(X)):
        assert_close(by_steps(trtcore.load(tmp_path / "lean.trtc"), x, graphs)[0], masking_result(x))


def test_a_program_with_no_engine_saves(tmp_path):
    with_fallback(graph_of(dilated_pool, x=(1, 1, 9))).save(tmp_path / "m.trtc")
    model = trtcore.load(tmp_path / "m.trtc")
    assert (model.plans, model.reference(normal(1, 1, 9)).tolist()) == ([], pooled(normal(1, 1, 9)).tolist())


def test_the_released_constructor_makes_a_program(model):
    plans = [engine.plan for engine in model.contents().engines]
    twin = trtcore.CompiledModel(plans, model.graph, model.options, None, model.partition)
    assert_close(pickle.loads(pickle.dumps(twin)).reference(X), pooling_result(X))


def test_a_saved_program_is_a_source_and_is_not_exported(model, tmp_path, command):
    model.save(path := tmp_path / "m.trtc")
    assert_close(trtcore.compile(path, fallback=True).reference(X), pooling_result(X))
    assert command("run", path, "--reference").code == command("inspect", path).code == 0
    with pytest.raises(FileError, match="only a model that is one engine"):
        trtcore.export_engine(trtcore.load(path), tmp_path / "m.engine")


@pytest.mark.parametrize(("kept", "message"), [((0,), "engine 1, which is missing"), ((1, 0), "different inputs")])
def test_a_file_whose_engines_do_not_fit_its_graph_is_refused(model, tmp_path, kept, message):
    saved = model.contents()
    saved_model.write(tmp_path / "m.trtc", dataclasses.replace(saved, engines=tuple(saved.engines[i] for i in kept)))
    with pytest.raises(FileError, match=message):
        trtcore.load(tmp_path / "m.trtc")


def test_each_engine_is_calibrated_on_what_reaches_it(place, tmp_path):
    settings = {"precision": "int8", "fallback": True}
    options = BuildOptions(calibration_method="minmax", spare_sensitive=False, check=False)
    batches = [X, 2 * X[:2]]
    model = trtcore.compile(pooling_graph(), calibration=iter(batches), options=options, **settings)
    assert model.scales.largest["engine 0: input_0 #0"] == max(np.abs(x).max() for x in batches)
    inner = max(np.abs(pooled(x @ UP.T)).max() for x in batches)
    assert model.scales.largest["engine 1: input_0 #0"] == pytest.approx(inner, rel=1e-5)
    assert all("quantize_dequantize" in labels(engine.graph) for engine in model.contents().engines)
    assert np.linalg.norm(place.run(model)(X) - pooling_result(X)) < 0.05 * np.linalg.norm(pooling_result(X))
    model.scales.save(tmp_path / "scales.json")
    again = trtcore.compile(pooling_graph(), calibration=tmp_path / "scales.json", options=options, **settings)
    assert (again.scales, model_of(again.contents()).scales) == (model.scales,) * 2
    assert np.array_equal(again.reference(X), model.reference(X))


def test_what_a_program_cannot_do_is_refused():
    scales = trtcore.compile(stack_graph(2), precision="fp16", calibration=[X]).scales
    for settings, message in [
        ({"precision": "fp16", "calibration": scales}, "belong to another model"),
        ({"precision": "fp16", "calibration": [np.zeros_like(X)]}, "engine 1 gets an empty input"),
        ({"options": BuildOptions(refittable=True)}, "refittable needs a model that converts whole"),
    ]:
        with pytest.raises(ConversionError, match=message):
            trtcore.compile(masking_graph(), fallback=True, **settings)
