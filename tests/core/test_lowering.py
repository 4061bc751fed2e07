import subprocess
import sys

import numpy as np
import pytest

import trtcore
from tests.support import EXACT_FLOAT32, graph_of, normal
from trtcore import BuildError, BuildOptions, Dim, Input, ops
from trtcore.compiler import memory
from trtcore.lowering import build_plan
from trtcore.lowering.build import define_network
from trtcore.lowering.network import Network
from trtcore.sdk import Location
from trtcore.target import load_tensorrt, tensorrt_logger

PLACE = Location("aten.hardtanh.default", "blocks.3.act", "model.py", 12)


def located(emit, **inputs):
    def build(b, *values):
        with b.at(PLACE):
            return emit(b, *values)

    return graph_of(build, **inputs)


def test_layers_are_named_after_the_source_op():
    builder = load_tensorrt().Builder(tensorrt_logger())
    definition = builder.create_network(1)
    Network(definition, located(lambda b, x: b.activation("relu", x), x=(2,)), []).define()
    assert definition.get_layer(0).name == "blocks.3.act aten.hardtanh.default [0]"


def test_a_setting_that_tensorrt_only_logs_is_fatal():
    unlegalised = located(lambda b, x: b.activation("clip", x, alpha=0), x=(2,))
    with pytest.raises(BuildError, match=r"(?s)rejected clip from aten\.hardtanh\.default at model\.py:12.*isfinite"):
        build_plan(unlegalised, BuildOptions())


def test_a_failed_build_has_tensorrt_s_message_and_the_source_op():
    unlegalised = located(lambda b, x: b.cast(b.cast(x, "uint8"), "int32"), x=(2,))
    with pytest.raises(BuildError, match=r"(?s)datatype UInt8.*points to cast from aten\.hardtanh") as failure:
        build_plan(unlegalised, BuildOptions())
    assert "driver" not in str(failure.value)


def test_an_op_with_no_layer_is_an_error():
    with pytest.raises(BuildError, match="has no TensorRT layer"):
        build_plan(located(lambda b, x: b.emit(ops.Linear(), x, x), x=(2, 2)), BuildOptions())


def test_a_dim_with_no_maximum_converts_but_does_not_build():
    graph = graph_of(lambda b, x: b.add(x, 1), x=(Dim("n"),))
    assert trtcore.evaluate(graph, normal(5))[0].shape == (5,)
    with pytest.raises(trtcore.ConversionError, match="axis 0 of input 'x' has no upper limit"):
        trtcore.compile(graph)


def test_an_optimum_that_the_model_cannot_take_is_named():
    with pytest.raises(trtcore.ConversionError, match=r"optimum sizes \{'n': 3\}"):
        trtcore.compile(graph_of(lambda b, x: b.reshape(x, (-1, 2)), x=(Dim("n", 1, 3, 8),)))


def test_progress_is_reported_and_can_cancel_the_build():
    graph, steps = graph_of(lambda b, x: b.add(x, 1), x=Input((2,))), []
    trtcore.compile(graph, progress=lambda step, done: steps.append(done))
    assert steps[0] is None
    assert any(done is not None and 0 <= done <= 1 for done in steps)

    def interrupt(step, done):
        if done is not None:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        trtcore.compile(graph, progress=interrupt)


@pytest.mark.parametrize(
    "settings", [{"tf32": "no"}, {"optimization_level": 6}, {"workspace_bytes": 0}, {"max_cuda_graphs": None}]
)
def test_bad_options_are_refused(settings):
    with pytest.raises(trtcore.ConversionError, match=next(iter(settings))):
        BuildOptions(**settings)


def test_options_reach_the_builder():
    graph = graph_of(lambda b, x: b.conv(b.conv(x, normal(8, 8, 3, 3)), normal(8, 8, 3, 3)), x=(8, 8, 64, 64))
    assert trtcore.compile(graph, options=BuildOptions(optimization_level=0, workspace_bytes=1 << 30)).plans
    with pytest.raises(BuildError, match="workspace"):
        trtcore.compile(graph, options=BuildOptions(workspace_bytes=1024))


@pytest.mark.parametrize(
    "divide",
    [
        "b.floor_divide(b.full((600, 600), 7), b.full((600, 600), 0))",
        "b.remainder(b.shape_of(x), b.subtract(b.shape_of(x), b.shape_of(x)))",
        "b.truncate_divide(b.full((600, 600), -2**63), b.full((600, 600), -1))",
        "b.floor_divide(b.constant(-2**63), -1)",
        "b.floor_divide(b.constant([7]), b.subtract(b.shape_of(x), 1))",
        "b.floor_divide(b.constant([7]), b.subtract(b.shape_of(x), 2))",
        "b.tensor(7 // (x.shape[0] - 2))",
    ],
)
def test_no_division_kills_the_builder(divide):
    script = (
        "import trtcore, trtcore.sdk; b = trtcore.sdk.Builder(); x = b.input('x', (trtcore.Dim('n', 1, 2, 4),))\n"
        f"try: print(len(trtcore.compile(b.finish([x, {divide}])).plans))\n"
        "except trtcore.TrtcoreError as error: print(error)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, bool(result.stdout)) == (0, True), result.stderr


def test_a_build_that_will_not_fit_is_warned_of(monkeypatch):
    graph = graph_of(lambda b, x: b.linear(x, normal(500, 500)), x=(Dim("n", max=10_000), 500))
    monkeypatch.setattr(memory, "free_host_memory", lambda: 2e6)
    monkeypatch.setattr(memory, "gpu_memory", lambda: 30e6)
    with pytest.warns(UserWarning, match="lower precision") as warned:
        trtcore.compile(graph)
    assert ["host memory" in str(each.message) for each in warned] == [True, False]


@pytest.mark.parametrize(("channels", "tf32", "is_rounded"), [(16, True, True), (16, False, False), (3, True, False)])
def test_a_convolution_s_weights_are_rounded_to_tf32_where_its_kernel_would_cut_them(channels, tf32, is_rounded):
    weight = normal(8, channels, 3, 3)
    weight.flat[:3] = np.inf, np.nan, np.finfo(np.float32).max
    graph = graph_of(lambda b, x: b.conv(x, weight), x=(1, channels, 5, 5))
    _builder, network = define_network(graph, [], tf32=tf32)
    (given,) = (memory for memory, _ in network.all_weights.values())
    np.testing.assert_allclose(given, weight, rtol=2.0**-11)
    assert (given.view(np.uint32).flat[3:] % (1 << 13) == 0).all() == is_rounded


@pytest.mark.parametrize(("transpose_a", "transpose_b"), [(False, False), (False, True), (True, False)])
def test_a_matmul_of_few_terms_in_a_loop_stays_a_layer(transpose_a, transpose_b, place):
    """As a sum, it makes the plan grow exponentially with the trips."""
    weight, x = normal(3, 3) / 2, normal(3, 3, seed=5)

    def build(b, x):
        return b.loop(lambda h: [b.add(h, b.matmul(h, b.constant(weight), transpose_a, transpose_b))], [x], trips=6)

    model, expected = trtcore.compile(graph_of(build, x=(3, 3)), options=EXACT_FLOAT32), x
    for _ in range(6):
        expected = expected + (expected.T if transpose_a else expected) @ (weight.T if transpose_b else weight)
    assert "sum" not in {node.op.label for node in model.graph.body.walk()}
    np.testing.assert_allclose(np.reshape(place.run(model)(x), (3, 3)), expected, rtol=1e-4, atol=1e-4)
