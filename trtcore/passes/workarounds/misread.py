"""Fences off the values whose neighbourhood TensorRT would rewrite wrongly. The graph must be legal already."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import DType, Graph, Node, Op, Value, product, provably_equal
from trtcore.passes.precision.accumulation import wants_float32_sums
from trtcore.passes.workarounds.fences import FUSIBLE, PRODUCTS, fenced, is_fence
from trtcore.target import Workaround

_HEAD_TILE = 8
_LONGEST_PATH_FOLLOWED = 16
_FARTHEST_ATTENTION = 64


def fence_misread_values(graph: Graph) -> Graph:
    finders = [find for workaround, find in _FINDERS.items() if workaround.is_needed]
    hidden = {x for node in graph.body.walk() for find in finders for x in find(node) if x.dtype.is_float}
    return _Fencer(hidden).run(graph) if hidden else graph


class _Fencer(Rewriter):
    def __init__(self, hidden: set[Value]) -> None:
        super().__init__()
        self._hidden = hidden

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        return fenced(self.b, *self.copy(node, operands)) if node.results[0] in self._hidden else None


def _split_projection(node: Node) -> Iterator[Value]:
    """TensorRT takes any matmul that triples its width for attention's, and splits its weights where it is sliced.

    It guesses the columns of a slice from the sizes: wrongly for interleaved ones, or with as many heads as tokens.
    """
    if not isinstance(op := node.op, ops.Slice):
        return
    (x,), axis = node.operands, op.axis
    # It leaves alone a run of whole heads, once the matmul is reshaped to heads.
    is_plain = op.step == 1 and x.shape[axis] != 3
    while (move := x.producer) is not None and isinstance(move.op, ops.Reshape | ops.Transpose):
        (source,) = move.operands
        if isinstance(move.op, ops.Transpose):
            axis = move.op.permutation[axis]
        else:
            starts = [each for each in range(source.rank) if product(source.shape[:each]) == product(x.shape[:axis])]
            axis, is_plain = max(starts, default=0), is_plain and bool(starts)
        x = source
    layer = _behind(x, (ops.Binary, ops.Cast, ops.Reshape)).producer
    is_plain = is_plain and axis == x.rank - 1 and node.operands[0].shape[op.axis] != x.shape[-1]
    if layer is not None and isinstance(layer.op, ops.MatMul) and not is_plain:
        depth = layer.operands[0].shape[-2 if layer.op.transpose_a else -1]
        yield from [x] if layer.results[0].shape[-1] == 3 * depth else []


def _shared_heads(node: Node) -> Iterator[Value]:
    """Fusing attention, TensorRT pads a head size that 8 does not divide, and then misplaces repeated keys."""
    if not isinstance(node.op, ops.MatMul) or not node.results[0].dtype.is_half:
        return
    moves = ops.Reshape, ops.Transpose, ops.Cast
    left, right = (_behind(x, moves) for x in node.operands)
    takes_weights = left.producer is not None and isinstance(left.producer.op, ops.Softmax)
    size = node.results[0].shape[-1] if takes_weights else node.operands[0].shape[-2 if node.op.transpose_a else -1]
    if right.producer and isinstance(right.producer.op, ops.Broadcast) and not provably_equal(size % _HEAD_TILE, 0):
        yield right


def _gated_halves(node: Node) -> Iterator[Value]:
    """TensorRT splits the matmul of a gated linear unit in two: wrongly for tanh GELU, and for sliced halves."""
    if node.op.label != "multiply":
        return
    gates, values = map(_slices_behind, node.operands)
    for whole in {each.operands[0] for each in gates - values} & {each.operands[0] for each in values - gates}:
        layer = _behind(whole, (ops.Binary, ops.Cast, ops.Reshape)).producer
        yield from [whole] if layer is not None and isinstance(layer.op, ops.MatMul) else []


def _slices_behind(x: Value) -> set[Node]:
    nodes = _upstream([x], lambda each: isinstance(each.op, FUSIBLE | ops.Slice))
    return {each for each in nodes if isinstance(each.op, ops.Slice)}


def _pooled_slice(node: Node) -> Iterator[Value]:
    """TensorRT hands a pool the slice as a view, for which it then finds no kernel."""
    x = _behind(node.operands[0], (ops.Reshape, ops.Transpose)) if isinstance(node.op, ops.Pool) else None
    if x is not None and x.producer is not None and isinstance(x.producer.op, ops.Slice):
        yield x


def _fused_casts(node: Node) -> Iterator[Value]:
    """A layer's kernel gives garbage if the ops that are fused into it end in a cast to half and back."""
    if not _widens(node) or not (x := node.operands[0]).dtype.is_half:
        return
    narrowing = _behind(x, (ops.Reshape, ops.Transpose)).producer
    if narrowing is not None and isinstance(narrowing.op, ops.Cast) and _ends_a_kernel(narrowing.operands[0]):
        yield x


def _widens(node: Node) -> bool:
    """Whether its operand may be cast to float32: by the node, by lowering, or by TensorRT, which has no bf16 pool."""
    if isinstance(node.op, ops.Pool):
        return node.operands[0].dtype is DType.BFLOAT16
    return node.op == ops.Cast(DType.FLOAT32) or wants_float32_sums(node, float32_sums=True)


def _ends_a_kernel(x: Value) -> bool:
    nodes = _upstream([x], lambda each: isinstance(each.op, FUSIBLE) and not is_fence(each))
    return any(isinstance(each.op, PRODUCTS) for each in nodes)


def _shared_map(node: Node) -> Iterator[Value]:
    """A convolution's kernel reads a fused operand out of place if some of its samples, rows or columns share it."""
    if not isinstance(node.op, ops.Binary | ops.Where) or (result := node.results[0]).rank < 3:
        return
    if any(_is_partly_shared(each, result) for each in node.operands):
        for x in (each for each in node.operands if each.shape == result.shape):
            nodes = _upstream([x], lambda each: isinstance(each.op, ops.Elementwise | ops.Cast) and not is_fence(each))
            yield from [x] if any(isinstance(each.op, ops.Conv | ops.ConvTranspose) for each in nodes) else []


def _is_partly_shared(operand: Value, result: Value) -> bool:
    """A computed vector for each sample, as of a time embedding or an excitation, is read rightly."""
    batch, _, *sides = (1,) * (result.rank - operand.rank) + operand.shape
    varies = product(sides) != 1 or (batch != 1 and ops.constant_of(operand) is not None)
    return varies and (batch, *sides) != (result.shape[0], *result.shape[2:])


def _single_rows(node: Node) -> Iterator[Value]:
    """A batch of matmuls of one row each, as of a decoding step's scores, is wrong with an op fused into it."""
    if isinstance(node.op, ops.MatMul) and (result := node.results[0]).shape[-2] == 1:
        yield from [result] if product(node.operands[1].shape[:-2]) != 1 else []


def _sliced_queries(node: Node) -> Iterator[Value]:
    """For attention of one query, TensorRT reorders the projections' rows, and slices the query by the old order."""
    if not isinstance(node.op, ops.MatMul) or node.results[0].shape[-2] != 1:
        return
    moves = ops.Reshape, ops.Transpose
    cut = _behind(node.operands[0], (ops.Binary, ops.Cast, *moves)).producer
    if cut is not None and isinstance(cut.op, ops.Slice) and product(node.operands[1].shape[:-2]) != 1:
        queries = _behind(cut.operands[0], moves)
        layer = _behind(queries, (ops.Binary, ops.Cast, ops.Slice, *moves)).producer
        yield from [queries] if layer is not None and isinstance(layer.op, ops.MatMul) else []


def _transposed_layer(node: Node) -> Iterator[Value]:
    """TensorRT folds a transpose into the linear layer before it, then wrongly undoes attention's order of rows."""
    if not isinstance(node.op, ops.Transpose) or product((x := node.operands[0]).shape[:-2]) == 1:
        return
    layer = _behind(x, (ops.Binary, ops.Cast)).producer
    if node.op.permutation == (*range(x.rank - 2), x.rank - 1, x.rank - 2) and layer is not None:
        yield from [x] if isinstance(layer.op, ops.MatMul) and _follows_attention(layer) else []


def _follows_attention(node: Node) -> bool:
    nodes = _upstream(node.operands, lambda each: True, _FARTHEST_ATTENTION)
    return any(isinstance(each.op, ops.Attention | ops.Softmax) for each in nodes)


def _upstream(
    values: Sequence[Value], is_crossed: Callable[[Node], bool], depth: int = _LONGEST_PATH_FOLLOWED
) -> Iterator[Node]:
    """The nodes that the values come from, nearest first. The search goes on only behind those that it crosses."""
    for _ in range(depth):
        nodes = {x.producer for x in values if x.producer is not None}
        yield from nodes
        values = [x for each in filter(is_crossed, nodes) for x in each.operands]


def _behind(x: Value, kinds: tuple[type[Op], ...]) -> Value:
    """What the value is made from by ops of these kinds, each with constants for its other operands."""
    for _ in range(_LONGEST_PATH_FOLLOWED):
        if x.producer is None or not isinstance(x.producer.op, kinds):
            break
        if len(varying := {each for each in x.producer.operands if ops.constant_of(each) is None}) != 1:
            break
        (x,) = varying
    return x


_FINDERS: dict[Workaround, Callable[[Node], Iterator[Value]]] = {
    Workaround.SPLIT_PROJECTIONS: _split_projection,
    Workaround.SHARED_HEADS: _shared_heads,
    Workaround.GATED_HALVES: _gated_halves,
    Workaround.POOLED_SLICES: _pooled_slice,
    Workaround.FUSED_CASTS: _fused_casts,
    Workaround.SHARED_MAPS: _shared_map,
    Workaround.SINGLE_ROWS: _single_rows,
    Workaround.SLICED_QUERIES: _sliced_queries,
    Workaround.TRANSPOSED_LAYERS: _transposed_layer,
}
