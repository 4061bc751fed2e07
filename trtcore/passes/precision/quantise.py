"""Post-training quantisation: layers in int8 or fp8, or their weights in int4, and all else in fp16."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from trtcore import ops
from trtcore.ir import Array, DType, Graph, Node, Value
from trtcore.ops.quantisation import covering, output_axis, step_for
from trtcore.passes.precision.half import HalfPrecision
from trtcore.passes.precision.ranges import Batches, Ranges

_INT4_BLOCKS = (128, 64, 32)


def quantise(graph: Graph, format: str, pins: Sequence[str], ranges: Ranges | None, follows_uses: bool = True) -> Graph:
    """The graph must have no halves. Values that are spared or have no cut-off stay as they are, as do pinned nodes."""
    return _Quantiser(graph, format, pins, ranges, ranges.cut_offs_in(graph) if ranges else {}, follows_uses).run(graph)


def ranges_for(graph: Graph, calibration: Batches | Ranges | None) -> Ranges | None:
    """Those that were given, or else those of the batches."""
    if calibration is None or isinstance(calibration, Ranges):
        return calibration
    return Ranges.of(graph, calibration, quantised_values(graph))


def quantised_values(graph: Graph) -> list[Value]:
    """The activations that int8 and fp8 round."""
    return list(dict.fromkeys(node.operands[place] for node in graph.nodes for place in _rounded_places(node)))


def _weight_of(node: Node) -> Array | None:
    if not isinstance(node.op, ops.Conv | ops.Linear | ops.MatMul) or not node.results[0].dtype.is_float:
        return None
    weight = ops.constant_of(node.operands[1])
    is_plain = weight is not None and weight.size > 0 and (weight.ndim == 2 or isinstance(node.op, ops.Conv))
    return weight if is_plain and weight is not None and np.isfinite(weight).all() else None


def _rounded_places(node: Node) -> list[int]:
    """A layer's input; and the shortcut of a residual add, which TensorRT fuses only if it is quantised too."""
    if _weight_of(node) is not None:
        return [0]
    if node.op.label != "add" or node.operands[0].type != node.operands[1].type:
        return []
    convolved = [x.producer is not None and isinstance(x.producer.op, ops.Conv) for x in node.operands]
    shortcut = 1 if convolved[0] else 0
    return [shortcut] if any(convolved) and ops.constant_of(node.operands[shortcut]) is None else []


def roundings_of(node: Node, format: str, cut_offs: Mapping[Value, float]) -> dict[int, ops.QuantizeDequantize]:
    """By the place of the operand. In 8 bits, a weight is rounded only if the input is."""
    if format == "int4":
        if (weight := _weight_of(node)) is None or isinstance(node.op, ops.Conv):
            return {}
        axis = 1 - output_axis(node.op, 2)
        block = next((size for size in _INT4_BLOCKS if weight.shape[axis] % size == 0), None)
        return {} if block is None else {1: covering(weight, "int4", axis, block)}
    if cut_offs.keys().isdisjoint(node.operands):
        return {}
    places = (place for place in _rounded_places(node) if node.operands[place] in cut_offs)
    found = {i: ops.QuantizeDequantize(format, step_for(cut_offs[node.operands[i]], format)) for i in places}
    if found and (weight := _weight_of(node)) is not None:
        found[1] = covering(weight, format, output_axis(node.op, weight.ndim))
    return found


class _Quantiser(HalfPrecision):
    def __init__(
        self,
        graph: Graph,
        format: str,
        pins: Sequence[str],
        ranges: Ranges | None,
        cut_offs: Mapping[Value, float],
        follows_uses: bool,
    ) -> None:
        super().__init__(graph, DType.FLOAT16, pins, ranges, follows_uses)
        self._format, self._cut_offs = format, cut_offs

    def copy(self, node: Node, operands: Sequence[Value]) -> list[Value]:
        if node.regions or not operands or not operands[0].dtype.is_half:
            return super().copy(node, operands)
        roundings = roundings_of(node, self._format, self._cut_offs)
        return super().copy(
            node, [self.b.emit(roundings[i], x) if i in roundings else x for i, x in enumerate(operands)]
        )

    def _working_type(self, node: Node, floats: list[Value]) -> DType:
        is_residual = node.op.label == "add" and roundings_of(node, self._format, self._cut_offs)
        return DType.FLOAT16 if is_residual else super()._working_type(node, floats)
