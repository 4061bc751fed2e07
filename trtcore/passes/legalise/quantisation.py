"""Leaves Q/DQ pairs only where TensorRT has a kernel that takes them in. All others become float arithmetic."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import DType, Graph, Node, Op, Value
from trtcore.ops.quantisation import LEVELS, output_axis
from trtcore.passes.notices import warn
from trtcore.passes.rewrite.patterns import Const, P, op_of
from trtcore.passes.simplify.dead_code import remove_dead_code
from trtcore.passes.workarounds.fences import fenced
from trtcore.target import Workaround, capabilities

# How the builder writes a matmul by a weight that has an offset for each block.
_BLOCK_SUMS = P("sum", P(ops.Reshape, "x", name="blocks"), name="sums")
_WITH_OFFSETS = P(
    "add",
    P((ops.MatMul, ops.Linear), "x", P(ops.QuantizeDequantize, name="weight", stored=True), name="product"),
    P(ops.MatMul, P(ops.Reshape, _BLOCK_SUMS, name="rows"), Const("offsets"), name="correction"),
)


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


def _lacks_kernel(weight: Value) -> bool:
    """Whether no matmul may take in the weight's dequantisation."""
    rounding = rounding_of(weight)
    is_int4 = rounding is not None and rounding.format == "int4"
    return is_int4 and weight.dtype is DType.FLOAT32 and Workaround.INT4_IN_FLOAT32.is_needed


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
        if (whole := self._by_whole_weight(node)) is not None:
            return whole
        if self._has_kernel(node, paired):
            if node.op.label != "add" and _lacks_kernel(paired[1]):
                return self.copy(node, [operands[0], fenced(self.b, paired[1]), *operands[2:]])
            result = self._scaled_in_float32(node, paired) or self.copy(node, paired)[0]
            self._convolved.update([result] if isinstance(node.op, ops.Conv) else [])
            return result
        return None

    def _by_whole_weight(self, node: Node) -> Value | None:
        """A weight that is dequantised apart from its matmul gets its offsets there, which saves three kernels."""
        found = next(_WITH_OFFSETS.at(node, None), None)
        if found is None or not _lacks_kernel(found["weight"]):
            return None
        rounding, correction = op_of(found["weight"], ops.QuantizeDequantize), op_of(found["correction"], ops.MatMul)
        axis, offsets, blocks = int(correction.transpose_b), found["offsets"], found["blocks"]
        layer = op_of(found["product"], Op)
        fits = (
            (correction.transpose_b if isinstance(layer, ops.Linear) else layer == correction)
            and not correction.transpose_a
            and (rounding.axis, rounding.step.shape) == (axis, offsets.shape)
            and blocks.shape == (*found["x"].shape[:-1], offsets.shape[axis], rounding.block)
            and op_of(found["sums"], ops.Reduce).axes == (blocks.rank - 1,)
            and found["rows"].shape == blocks.shape[:-1]
        )
        if not fits:
            return None
        b, weight = self.b, fenced(self.b, self._pairs[self._new[found["weight"]]])
        grouped = b.reshape(weight, (*offsets.shape[: axis + 1], blocks.shape[-1], *offsets.shape[axis + 1 :]))
        whole = b.reshape(b.add(grouped, b.unsqueeze(self._new[offsets], axis + 1)), weight.shape)
        return b.emit(correction, self._new[found["x"]], whole)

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
