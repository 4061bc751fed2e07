"""Leaves Q/DQ pairs only where TensorRT has a kernel that takes them in. All others become float arithmetic."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import DType, Graph, Node, Value
from trtcore.ops.quantisation import LEVELS, output_axis
from trtcore.passes.notices import warn
from trtcore.passes.simplify.dead_code import remove_dead_code
from trtcore.target import Workaround, capabilities


def place_quantisers(graph: Graph) -> Graph:
    if not any(isinstance(node.op, ops.QuantizeDequantize) for node in graph.body.walk()):
        return graph
    placer = _Placer()
    placed = remove_dead_code(placer.run(graph))
    if placer.float_convolutions:
        warn(
            f"this TensorRT has no int8 convolution, so {placer.float_convolutions} convolutions round as int8 would "
            "and are computed in floating point; TensorRT-RTX 1.7 and standard TensorRT have one"
        )
    return placed


def rounding_of(value: Value) -> ops.QuantizeDequantize | None:
    """The op that quantised the value, or what it is a reshape of."""
    while value.producer is not None and isinstance(value.producer.op, ops.Reshape):
        value = value.producer.operands[0]
    return value.producer.op if value.producer and isinstance(value.producer.op, ops.QuantizeDequantize) else None


class _Placer(Rewriter):
    def __init__(self) -> None:
        super().__init__()
        self.float_convolutions = 0
        self._pairs: dict[Value, Value] = {}  # the Q/DQ form of each value that is rounded in floats
        self._convolved: set[Value] = set()

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if isinstance(node.op, ops.QuantizeDequantize):
            if node.op.format == "fp8":  # no arithmetic of ours rounds like it
                return None
            rounded = self._in_floats(node.op, *operands)
            self._pairs[rounded] = self.b.emit(node.op, *operands)
            return rounded
        paired = [self._pairs.get(each, each) for each in operands]
        if self._has_kernel(node, paired):
            result = self._scaled_in_float32(node, paired) or self.copy(node, paired)[0]
            self._convolved.update([result] if isinstance(node.op, ops.Conv) else [])
            return result
        return None

    def _scaled_in_float32(self, node: Node, operands: list[Value]) -> Value | None:
        """Between half Q/DQ layers, TensorRT rounds a sum of levels to half before it scales it, which overflows."""
        formats = {op.format for op in map(rounding_of, operands) if op is not None}
        if not operands[0].dtype.is_half or formats <= {"int4"} or not Workaround.QUANTISED_IN_HALF.is_needed:
            return None
        return self.b.cast(self.copy(node, list(map(self._widened, operands)))[0], operands[0].dtype)

    def _widened(self, x: Value) -> Value:
        if x.producer is None or rounding_of(x) is None:
            return self.b.cast(x, DType.FLOAT32)
        (source,) = x.producer.operands
        is_pair = isinstance(x.producer.op, ops.QuantizeDequantize)
        return self.b.emit(x.producer.op, self.b.cast(source, DType.FLOAT32) if is_pair else self._widened(source))

    def _has_kernel(self, node: Node, operands: list[Value]) -> bool:
        if node.op.label == "add":
            return not self._convolved.isdisjoint(operands)
        if not isinstance(node.op, ops.Conv | ops.Linear | ops.MatMul):
            return False
        of_input, of_weight = map(rounding_of, operands[:2])
        if of_weight is not None and (of_weight.format == "int4" or (of_weight.stored and of_input is None)):
            return not isinstance(node.op, ops.Conv)
        if of_input is None or of_weight is None or of_input.axis is not None:
            return False
        if isinstance(node.op, ops.Conv) and of_input.format == "int8" and not capabilities().int8_convolution:
            self.float_convolutions += 1
            return False
        return of_weight.axis in (None, output_axis(node.op, operands[1].rank))

    def _in_floats(self, op: ops.QuantizeDequantize, x: Value) -> Value:
        b, (low, high), step = self.b, LEVELS[op.format], op.spread_step(x.rank)
        levels = b.unary("round", b.divide(b.cast(x, DType.FLOAT32), step))
        return b.cast(b.multiply(b.activation("clip", levels, alpha=low, beta=high), step), x.dtype)
