"""Takes the biases out of attention's keys and values, each of which costs its fused layer a kernel more.

A key's bias adds the same to all of a query's scores, which softmax ignores. A value's passes through the weighted
mean, and so can join the bias of the layer after it.
"""

from __future__ import annotations

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Array, Graph, Node, Value
from trtcore.passes.rewrite.applying import apply_rules
from trtcore.passes.rewrite.masks import always_leaves_a_key
from trtcore.passes.rewrite.patterns import Const, Named, OneOf, P, Pattern, Sole, Through, uncast
from trtcore.passes.rewrite.rules import Match, rule
from trtcore.passes.rewrite.uses import Uses

_HEADS_FIRST = ops.Transpose((0, 2, 1, 3))


def heads_of(layer: Pattern) -> Pattern:
    """The pattern of a layer's result that is reshaped and moved to [batch, heads, length, size], for one reader."""
    return Sole(P(_HEADS_FIRST, Through(Sole(P(ops.Reshape)), Sole(layer))))


def is_plain_split(heads: Value, rows: Value) -> bool:
    """Whether each of the layer's rows becomes all the heads of one token."""
    return rows.shape[-1:] == (heads.shape[1] * heads.shape[3],)


def projection_of(heads: Value, uses: Uses) -> Node | None:
    """The linear layer of which the heads are a plain split that nothing else reads."""
    found = _PROJECTION.match(heads, uses)
    return found["layer"].producer if found and is_plain_split(heads, found["layer"]) else None


_PROJECTION = heads_of(P(ops.Linear, name="layer"))
_X, _BIAS = Named("input", uncast("x")), uncast(Const("bias"))
_LAYER = OneOf(
    P("add", uncast(P(ops.MatMul, _X, "_", name="layer")), _BIAS), P(ops.Linear, _X, "_", _BIAS, name="layer")
)
_ROWS = Named("rows", uncast(_LAYER))


def split_projections(graph: Graph) -> Graph:
    has_attention = any(isinstance(node.op, ops.Attention) for node in graph.nodes)
    return apply_rules(graph, [sliced_projection]) if has_attention else graph


def _is_only_sliced(match: Match) -> bool:
    op, (whole,), rows, layer = match.node.op, match.node.operands, match["rows"], match["layer"]
    if op.is_symbolic or op.attributes["axis"] != whole.rank - 1 or rows.shape[-1:] != whole.shape[-1:]:
        return False
    weight = _weight_of(match.producer("layer"))
    if weight is None or match["bias"].shape != weight.shape[:1] or match["x"].dtype != rows.dtype:
        return False
    is_private = layer is rows or match.uses.is_sole(layer)
    return is_private and all(reader and isinstance(reader.op, ops.Slice) for reader in match.uses.readers(whole))


@rule(P(ops.Slice, OneOf(P(ops.Reshape, Sole(_ROWS)), _ROWS), step=1), check=_is_only_sliced)
def sliced_projection(b: Builder, op: ops.Slice, whole: Value, *, input: Value, match: Match) -> Value:
    """A layer whose result is only ever cut into queries, keys and values becomes one layer for each."""
    layer, part = match.producer("layer"), slice(op.start, op.start + op.length)
    weight, bias = np.asarray(_weight_of(layer)), np.asarray(ops.constant_of(match["bias"]))
    with b.at(layer.location):
        result = b.linear(input, weight[part], bias[part])
    return b.reshape(b.cast(result, whole.dtype), match.result.shape)


def move_attention_biases(graph: Graph, in_float32_too: bool = True) -> Graph:
    """Float32 attention is matmuls, and there TensorRT copies a projection with no bias twice, and one with it once."""
    mover = _BiasMover(graph, in_float32_too)
    return mover.run(graph) if mover.unbiased else graph


class _BiasMover(Rewriter):
    def __init__(self, graph: Graph, in_float32_too: bool) -> None:
        super().__init__()
        self._uses = Uses(graph)
        self.unbiased: set[Node] = set()
        self._inherited: dict[Node, Array] = {}  # what each layer's input now lacks
        for node in (each for each in graph.nodes if isinstance(each.op, ops.Attention)):
            query, key, value = node.operands[:3]
            if not (in_float32_too or query.dtype.is_half):
                continue
            if keys := self._projection(key):
                self.unbiased.add(keys[0])
            values, after = self._projection(value), self._layer_after(node.results[0])
            if values and after and query.shape[1] == value.shape[1] and always_leaves_a_key(Builder(), node):
                self.unbiased.add(values[0])
                self._inherited[after] = values[1]

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if node in self.unbiased:
            return self.b.emit(node.op, *operands[:2])
        if node not in self._inherited or (weight := _weight_of(node)) is None:
            return None
        shift = (weight.astype(np.float32, copy=False) @ self._inherited[node].astype(np.float32)).astype(weight.dtype)
        return self.b.add(self.b.linear(operands[0], weight, *operands[2:]), shift)

    def _projection(self, heads: Value) -> tuple[Node, Array] | None:
        """The layer that the heads come from, and its bias."""
        layer = projection_of(heads, self._uses)
        if layer is None or len(layer.operands) < 3 or layer in self._inherited:
            return None
        bias = ops.constant_of(layer.operands[2])
        return (layer, bias) if bias is not None and np.isfinite(bias).all() else None

    def _layer_after(self, heads: Value) -> Node | None:
        """The matmul with constant weights that alone reads the heads, once they are joined."""
        reader = self._uses.sole_reader(heads)
        if reader is None or reader.op != _HEADS_FIRST:
            return None
        while (reader := self._uses.sole_reader(x := reader.results[0])) is not None:
            if not isinstance(reader.op, ops.Reshape):
                is_joined = reader.operands[0] is x and x.shape[-1] == heads.shape[1] * heads.shape[3]
                return reader if is_joined and _weight_of(reader) is not None else None
        return None


def _weight_of(node: Node) -> Array | None:
    """As [outputs, inputs], if the node is a matmul with a constant matrix."""
    is_matmul = isinstance(node.op, ops.Linear) or (isinstance(node.op, ops.MatMul) and not node.op.transpose_a)
    weight = ops.constant_of(node.operands[1]) if is_matmul and node.results[0].dtype.is_float else None
    if weight is None or weight.ndim != 2:
        return None
    return weight.T if node.op == ops.MatMul() else weight
