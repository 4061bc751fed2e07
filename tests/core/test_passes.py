import tracemalloc

import numpy as np
import pytest

import trtcore
from tests.support import assert_same, graph_of, labels, normal
from trtcore import Dim, Input, ops, passes
from trtcore.passes.pipeline import fuse, in_precision
from trtcore.sdk import DType, Location

STATISTICS = normal(6, seed=1), np.abs(normal(6, seed=2)) + 0.1, normal(6, seed=3), normal(6, seed=4)


def assert_equivalent(before, after, *arrays, tolerance=None):
    for actual, expected in zip(trtcore.evaluate(after, *arrays), trtcore.evaluate(before, *arrays), strict=True):
        assert_same(actual, expected, tolerance)


def result_dtypes(graph, label):
    return [node.results[0].dtype for node in graph.body.walk() if node.op.label == label]


def test_constants_fold_unless_they_would_grow_large():
    def build(b, x):
        return [b.add(x, b.unary("exp", b.transpose(b.constant(normal(2, 3)), (1, 0)))), b.full((1000, 1000), 1.0)]

    graph = graph_of(build, x=(3, 2))
    folded = passes.fold_constants(graph)
    assert labels(folded) == ["add", "broadcast"]
    assert_equivalent(graph, folded, normal(3, 2))


def test_equal_work_is_done_once_but_not_shared_between_branches():
    def build(b, x, flag):
        (picked,) = b.conditional(flag, lambda: [b.unary("sin", x)], lambda: [b.add(b.unary("sin", x), 1)])
        return [b.add(x, 1), b.add(x, 1), b.add(x, 2), b.unary("sin", x), picked, b.divide(x, 0.0), b.divide(x, -0.0)]

    graph = graph_of(build, x=(3,), flag=Input((), "bool"))
    merged = passes.deduplicate(graph)
    assert [labels(merged).count(label) for label in ("add", "sin", "divide")] == [3, 3, 2]
    assert_equivalent(graph, merged, normal(3), np.False_)


def test_dead_code_goes_also_inside_regions():
    def build(b, x, unused):
        outer = b.unary("exp", unused)
        return b.loop(lambda v: [b.multiply(outer, v) and b.add(v, 1)], [x], trips=2)

    graph = passes.remove_dead_code(graph_of(build, x=(3,), unused=(3,)))
    assert (labels(graph), len(graph.inputs)) == (["loop", "add"], 2)


@pytest.mark.parametrize(
    ("layer", "shape"),
    [
        (lambda b, x: b.conv(x, normal(6, 2, 3, 3), normal(6), groups=2), (2, 4, 5, 5)),
        (lambda b, x: b.conv(x, normal(6, 4, 3)), (2, 4, 5)),
        (lambda b, x: b.conv_transpose(x, normal(4, 3, 2, 2), strides=2, groups=2), (2, 4, 3, 3)),
        (lambda b, x: b.linear(x, normal(6, 4)), (5, 4)),
    ],
)
def test_batch_norm_folds_into_the_layer_before_it(layer, shape):
    graph = graph_of(lambda b, x: b.batch_norm(layer(b, x), *STATISTICS), x=shape)
    folded = passes.remove_dead_code(passes.fold_batch_norms(graph))
    assert labels(folded) == labels(graph)[:1]
    assert_equivalent(graph, folded, normal(*shape))


def test_batch_norm_stays_if_the_layer_has_another_reader_or_other_channels():
    def shared(b, x):
        y = b.conv(x, normal(6, 6, 1))
        return [y, b.batch_norm(y, *STATISTICS)]

    for build in (shared, lambda b, x: b.batch_norm(b.linear(x, normal(6, 6)), *STATISTICS)):
        assert "batch_norm" in labels(passes.fold_batch_norms(graph_of(build, x=(2, 6, 6))))


@pytest.mark.parametrize("half", [DType.FLOAT16, DType.BFLOAT16])
@pytest.mark.parametrize(("factor", "shift"), [(3.0, 1.0), (1.0, 1.0), (1e6, 1.0), (3.0, 1e6), (1.0, 1e6)])
def test_weights_narrowed_as_they_are_folded_give_the_same_results(half, factor, shift):
    def build(b, x):
        return b.add(b.multiply(b.batch_norm(b.conv(x, normal(6, 4, 3)), *STATISTICS), factor), shift)

    graph, x = graph_of(build, x=(2, 4, 5)), normal(2, 4, 5)
    early, late = (in_precision(fuse(graph, half, narrows_weights=each), half, (), None) for each in (True, False))
    assert [(node.op.name, node.results[0].type) for node in early.nodes] == [
        (node.op.name, node.results[0].type) for node in late.nodes
    ]
    assert_equivalent(late, early, x, tolerance=1e-6)


def test_folding_for_fp16_adds_less_than_a_copy_of_the_weights():
    weights = [normal(6, 6, 4001, seed=seed) for seed in range(20)]

    def build(b, x):
        return [b.batch_norm(b.conv(x, weight), *STATISTICS) for weight in weights]

    graph = graph_of(build, x=(1, 6, 4001))
    tracemalloc.start()
    try:
        passes.prepare_for_lowering(graph, DType.FLOAT16)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < sum(weight.nbytes for weight in weights)


def test_fp16_changes_only_the_inside():
    graph = graph_of(lambda b, x: b.activation("relu", b.linear(x, normal(4, 4), normal(4))), x=(3, 4))
    half = passes.set_precision(graph, DType.FLOAT16)
    assert result_dtypes(half, "linear") + result_dtypes(half, "relu") == ["float16"] * 2
    assert (half.inputs[0].dtype, half.outputs[0].dtype) == ("float32", "float32")
    assert_equivalent(graph, half, normal(3, 4), tolerance=4e-3)


@pytest.mark.parametrize(
    "tail",
    [
        lambda b, y: b.softmax(b.subtract(b.divide(y, 300), b.multiply(b.cast(b.less(y, 0), "float32"), 3e8))),
        lambda b, y: b.multiply(y, b.rsqrt(b.reduce("mean", b.power(y, 2), -1, keepdim=True))),
        lambda b, y: b.multiply(y, b.rsqrt(b.reduce("mean", b.multiply(y, y), -1, keepdim=True))),
        lambda b, y: b.divide(b.multiply(y, 0), b.add(b.multiply(y, 0), 1e-12)),
        lambda b, y: b.linear(y, np.eye(8, dtype=np.float32) * 1e6),
        lambda b, y: b.layer_norm(y),
    ],
    ids=["huge_mask", "power", "square", "tiny_epsilon", "huge_weights", "layer_norm"],
)
def test_fp16_keeps_what_would_overflow_in_float32(tail):
    graph = graph_of(lambda b, x: tail(b, b.linear(x, np.eye(8, dtype=np.float32))), x=(4, 8))
    assert_equivalent(graph, passes.prepare_for_lowering(graph, DType.FLOAT16), normal(4, 8) * 900, tolerance=4e-3)


def test_fp16_keeps_angles_made_from_positions_exact():
    def build(b, positions):
        return b.unary("cos", b.matmul(b.cast(positions, "float32"), np.float32([[1, 0.31, 0.017]])))

    graph = graph_of(build, positions=Input((3, 1), "int64"))
    assert_equivalent(graph, passes.prepare_for_lowering(graph, DType.FLOAT16), np.array([[1], [4097], [30001]]))


def test_float64_is_narrowed_with_one_warning_and_the_call_keeps_its_type():
    graph = graph_of(lambda b, x: b.add(b.multiply(x, 3), 1), x=Input((3,), "float64"))
    with pytest.warns(UserWarning, match="no float64") as caught:
        model = trtcore.compile(graph)
    assert (len(caught), caught[0].filename, result_dtypes(model.graph, "add")) == (1, __file__, ["float32"])
    assert_same(model.reference(np.arange(3.0)), np.arange(3.0) * 3 + 1)


@pytest.mark.parametrize(("convolutions_between", "is_fenced"), [(0, True), (1, True), (2, False)])
def test_a_fresh_residual_is_fenced_off_from_the_convolution(convolutions_between, is_fenced):
    def build(b, x):
        y = x
        for seed in range(convolutions_between + 1):
            y = b.conv(y, normal(2, 2, 1, 1, seed=seed))
        return b.add(y, x)

    assert ("isnan" in labels(passes.legalise(graph_of(build, x=(1, 2, 3, 3))))) == is_fenced


def test_products_without_tf32_are_exact_on_kernels_that_truncate_to_it(monkeypatch):
    def truncated(x):
        return (x.view(np.uint32) & 0xFFFFE000).view(np.float32)

    monkeypatch.setattr(ops.MatMul, "evaluate", lambda op, a, b: truncated(a) @ truncated(b))
    x, weight = normal(16, 64), normal(64, 16, seed=1)
    graph = graph_of(lambda b, x: b.matmul(x, weight), x=x.shape)
    rounded, split = (trtcore.evaluate(passes.legalise(graph, tf32=tf32), x)[0] for tf32 in (True, False))
    assert np.abs(split - x @ weight).max() < 1e-4 < 1e-3 < np.abs(rounded - x @ weight).max()


@pytest.mark.parametrize(
    ("build", "shape", "products"),
    [
        (lambda b, x: b.matmul(x, normal(3000, 24, seed=1)), (2, 16, 3000), 5),
        (lambda b, x: b.emit(ops.MatMul(transpose_a=True), x, b.constant(normal(1100, 8, seed=1))), (1100, 16), 4),
        (lambda b, x: b.conv(x, normal(8, 200, 3, 3, seed=1), normal(8, seed=2)), (1, 200, 6, 6), 4),
        (lambda b, x: b.conv(x, normal(8, 200, 3, 3, seed=1), groups=2), (1, 400, 6, 6), 3),
    ],
)
def test_deep_products_without_tf32_are_summed_in_pieces(build, shape, products):
    graph, x = graph_of(build, x=shape), normal(*shape)
    legal = passes.legalise(graph, tf32=False)
    assert sum(isinstance(node.op, ops.MatMul | ops.Conv) for node in legal.nodes) == products
    np.testing.assert_allclose(trtcore.evaluate(legal, x)[0], trtcore.evaluate(graph, x)[0], atol=2e-4)


def test_what_tensorrt_cannot_do_is_refused_with_every_reason():
    def build(b, x, k):
        with b.at(Location("sort", "head", "model.py", 7)):
            ordered = b.top_k(x, x.shape[0])[0]
        return [ordered, b.floor_divide(k, 0), b.power(k, k), b.unary("exp", b.with_rank(x, 9))]

    with pytest.raises(trtcore.UnsupportedOpError) as refusal:
        trtcore.compile(graph_of(build, x=(Dim("n", max=2**29),), k=Input((2,), "int32")))
    for part in ("orders at most", "model.py:7 in head", "constant zero", "integer power", "at most 8 axes"):
        assert part in str(refusal.value)


def test_a_long_chain_needs_no_recursion():
    def build(b, x):
        for _ in range(1500):
            x = b.unary("negative", x)
        return x

    assert_same(trtcore.evaluate(passes.prepare_for_lowering(graph_of(build, x=(2,))), normal(2))[0], normal(2))


def test_only_the_gate_of_a_squeeze_and_excite_block_is_fenced():
    def build(b, x):
        image = b.conv(x, normal(2, 2, 1, 1))
        gate = b.conv(b.reduce("mean", image, (2, 3), keepdim=True), normal(2, 2, 1, 1, seed=1))
        return b.multiply(image, gate)

    legal = passes.legalise(graph_of(build, x=(1, 2, 3, 3)))
    assert [node.operands[0].shape for node in legal.nodes if node.op.label == "isnan"] == [(1, 2, 1, 1)]
