import numpy as np
import pytest

import trtcore
from tests.support import graph_of, labels, normal
from trtcore import Dim, Input
from trtcore.errors import GraphError
from trtcore.ir import DType
from trtcore.ops.scattering import ScatterReduce
from trtcore.passes.pipeline import in_precision, prepare_for_lowering


def test_a_sort_of_a_million_has_few_layers():
    graph = graph_of(lambda b, x: b.top_k(x, x.shape[0]), x=(Dim("n", max=1_000_000),))
    assert len(labels(prepare_for_lowering(graph))) < 800


def test_an_axis_too_long_to_sort_is_refused():
    with pytest.raises(trtcore.UnsupportedOpError, match="orders at most 268435456 elements"):
        trtcore.compile(graph_of(lambda b, x: b.top_k(x, x.shape[0]), x=(Dim("n", max=2**29),)))


@pytest.mark.parametrize(
    "expanded",
    [
        lambda b, at: b.broadcast_to(b.unsqueeze(at, 1), (50, 8)),
        lambda b, at: b.tile(b.unsqueeze(at, 1), (1, 8)),
        lambda b, at: b.cast(b.repeat(b.unsqueeze(at, 1), 8, 1), "int32"),
    ],
)
def test_whole_rows_go_by_one_index(expanded):
    def build(b, at, rows):
        return b.scatter_reduce("sum", b.full((9, 8), 0.0), expanded(b, at), rows, 0)

    graph, at, rows = graph_of(build, at=Input((50,), "int64"), rows=(50, 8)), np.arange(50) % 9, normal(50, 8)
    assert [node.operands[1].shape for node in graph.nodes if isinstance(node.op, ScatterReduce)] == [(50, 1)]
    expected = [rows[at == place].sum(0) for place in range(9)]
    np.testing.assert_allclose(trtcore.evaluate(graph, at, rows)[0], expected, atol=1e-5)


def test_a_huge_update_does_not_swallow_the_others():
    def build(b, at, values):
        return b.index_reduce("sum", b.full((3000,), 0.0), [at], values)

    graph, values = graph_of(build, at=Input((6000,), "int64"), values=(6000,)), np.ones(6000, np.float32)
    values[:2] = 1e30, np.inf
    (result,) = trtcore.evaluate(prepare_for_lowering(graph), np.arange(6000) % 3000, values)
    assert result[2:].tolist() == [2] * 2998


@pytest.mark.parametrize("place", [(0, 5), (-4, 0), (4, 0)])
def test_an_index_out_of_range_is_an_error(place):
    graph = graph_of(lambda b, x, at: b.index_reduce("sum", x, b.unbind(at), 1), x=(3, 4), at=Input((2,), "int64"))
    with pytest.raises(trtcore.InputError, match="out of bounds"):
        trtcore.evaluate(graph, normal(3, 4), np.array(place))


def test_sums_and_overlaps_stay_in_float32_under_fp16():
    def build(b, x, at):
        y = b.linear(x, normal(5, 16))
        boxes = b.add(b.narrow(y, 1, 0, 4), np.full((9, 4), 600, np.float32))
        return [b.index_reduce("sum", y, [at], y), *b.non_max_suppression(boxes, b.select(y, 1, 4), 0.5)]

    graph = graph_of(build, x=(9, 16), at=Input((9,), "int64"))
    narrowed = in_precision(graph, DType.FLOAT16, (), None)
    found = {node.op.label: node.operands[0] for node in narrowed.nodes if node.operands}
    assert (found["linear"].dtype, found["scatter_reduce"].dtype) == (DType.FLOAT16, DType.FLOAT32)
    assert (found["non_max_suppression"].producer.op.label, found["add"].dtype) == ("add", DType.FLOAT32)


@pytest.mark.parametrize(
    ("shape", "settings", "message"),
    [
        ((5, 3), {}, r"boxes of \[..., n, 4\]"),
        ((6, 4), {}, "each box needs a score"),
        ((5, 4), {"threshold": -1}, "threshold must be 0 or more"),
        ((5, 4), {"eta": 2}, "eta must lie"),
        ((5, 4), {"most_kept": -1}, "cannot be negative"),
    ],
)
def test_nms_refuses_what_does_not_fit(shape, settings, message):
    with pytest.raises(GraphError, match=message):
        graph_of(lambda b, x, y: b.non_max_suppression(x, y, **{"threshold": 0.5} | settings), x=shape, y=(5,))
