"""What kernels take in around a layer: its activation, its bias, the rounding of its input."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from trtcore import ops
from trtcore.ir import Array, DType, Node, Op, Value, bounds, product, resolve
from trtcore.kernels import gemv
from trtcore.kernels.activations import IDENTITY
from trtcore.kernels.matmul import ALIGNED_WIDTH
from trtcore.passes.rewrite.patterns import Const, OneOf, P, PatternLike, Sole, number_in
from trtcore.passes.rewrite.uses import Uses

_ACTIVATIONS = {
    "relu": P("relu", "x"),
    "relu6": P("clip", "x", alpha=0, beta=6),
    "gelu_tanh": P("gelu_tanh", "x"),
    "gelu_erf": P("gelu_erf", "x"),
    "silu": P("multiply", "x", Sole(P("sigmoid", "x"))),
    "hard_swish": P("multiply", "x", Sole(P("hard_sigmoid", "x", alpha=1 / 6, beta=0.5))),
}


def _rms_scaled(wide: PatternLike) -> P:
    square = OneOf(P("power", wide, 2), P("multiply", wide, wide))
    return P("multiply", wide, P("reciprocal", P("sqrt", P("add", P("mean", square, name="mean"), Const("epsilon")))))


_RMS_NORM = P("multiply", P(ops.Cast, _rms_scaled(P(ops.Cast(DType.FLOAT32), "x"))), Const("scale"))
_RMS_NORM_IN_FLOAT32 = P("multiply", _rms_scaled("x"), Const("scale"))


def activation_of(result: Value, uses: Uses) -> tuple[str, Value]:
    """The activation that makes this value, and its operand; or the identity."""
    found = ((name, pattern.match(result, uses)) for name, pattern in _ACTIVATIONS.items())
    return next(((name, values["x"]) for name, values in found if values), (IDENTITY, result))


def activation_after(x: Value, uses: Uses) -> tuple[str, Value]:
    """The activation that is this value's only use, and its result; or the identity."""
    readers = uses.readers(x)
    for reader in filter(None, readers):
        name, operand = activation_of(reader.results[0], uses)
        if name != IDENTITY and operand is x and len(readers) == len(reader.operands):
            return name, reader.results[0]
    return IDENTITY, x


def keeps_rows(node: Node | None) -> bool:
    """Whether it is a reshape that leaves the last axis as it is."""
    is_reshape = node is not None and isinstance(node.op, ops.Reshape)
    return node is not None and is_reshape and node.operands[0].shape[-1:] == node.results[0].shape[-1:]


def before_reshapes(x: Value) -> Value:
    while x.producer is not None and keeps_rows(x.producer):
        x = x.producer.operands[0]
    return x


def after_reshapes(x: Value, uses: Uses) -> Value:
    while (reader := uses.sole_reader(x)) is not None and keeps_rows(reader):
        x = reader.results[0]
    return x


def row_readers(x: Value, uses: Uses) -> Iterator[Node | None]:
    """The uses of a value and of its reshapes."""
    for reader in uses.readers(x):
        yield from row_readers(reader.results[0], uses) if reader and keeps_rows(reader) else [reader]


def unwidened(x: Value, half: DType) -> Value:
    """The value of that type which this one is a cast of, or else this one."""
    is_cast = x.producer is not None and isinstance(x.producer.op, ops.Cast)
    return source if x.producer and is_cast and (source := x.producer.operands[0]).dtype is half else x


def as_norm(node: Node, uses: Uses) -> Node:
    """An RMS norm for one that is written in primitives, as in Llama; else the node."""
    found = OneOf(_RMS_NORM, _RMS_NORM_IN_FLOAT32).match(node.results[0], uses) if node.op.label == "multiply" else None
    if found is None or (epsilon := number_in(found["epsilon"])) is None:
        return node
    x, mean = found["x"], found["mean"].producer
    if mean is None or mean.op != ops.Reduce("mean", (x.rank - 1,)) or x.type != node.results[0].type:
        return node
    scale = found["scale"]
    is_vector = scale.shape == (1,) * (scale.rank - 1) + x.shape[-1:]
    return Node(ops.RmsNorm(x.rank - 1, epsilon), (x, scale), node.location, (), node.results) if is_vector else node


@dataclass(frozen=True, eq=False)
class Dense:
    """A linear layer that cuBLASLt or the GEMV has a kernel for. With a `scale`, its `input` is `x` rounded to fp8."""

    node: Node
    x: Value
    scale: float | None
    weight: Array | None  # as [outputs, inputs]; None if it is shared, or an input
    bias: Array | Value  # an input, if the weight is one
    result: Value

    @property
    def input(self) -> Value:
        return self.node.operands[0]

    @property
    def is_shared(self) -> bool:
        return ops.is_shared(self.node.operands[1])

    @property
    def is_gemv(self) -> bool:
        return self.is_shared and gemv.is_supported(self.x)

    @classmethod
    def of(cls, node: Node, uses: Uses) -> Dense | None:
        op, result = node.op, node.results[0]
        if not (isinstance(op, ops.Linear) or (isinstance(op, ops.MatMul) and not op.transpose_a)):
            return None
        (x, of_x), (matrix, of_weight) = map(_unrounded, node.operands[:2])
        weight, *biases = map(ops.constant_of, (matrix, *node.operands[2:]))
        is_shared = isinstance(op, ops.Linear) and ops.is_shared(node.operands[1])
        is_given = isinstance(op, ops.Linear) and all(
            y.producer is None and y.type.is_static for y in node.operands[1:]
        )
        is_known = (weight is not None or is_shared) and all(each is not None for each in biases)
        if not (is_known or is_given) or matrix.rank != 2:
            return None
        is_aligned = all(size % ALIGNED_WIDTH == 0 for size in matrix.shape) or (is_shared and gemv.is_supported(x))
        if not (x.dtype.is_half and is_aligned) or 0 in matrix.shape or bounds(product(x.shape))[1] <= 0:
            return None
        is_fp8 = of_x and of_weight and of_x.format == of_weight.format == "fp8" and of_x.axis is None
        if not is_fp8 and (of_x or of_weight):
            return None
        bias = None if not biases else node.operands[2] if is_given else biases[0]
        if bias is None and (adding := uses.sole_reader(result)) is not None and adding.op.label == "add":
            added = ops.constant_of(adding.operands[adding.operands[0] is result])
            if (
                added is not None
                and added.shape[-1:] == (added.size,) == result.shape[-1:]
                and added.ndim <= result.rank
            ):
                bias, result = added.reshape(-1), adding.results[0]
        weight = weight.T if weight is not None and _is_untransposed(op) else weight
        bias = np.zeros(resolve(result.shape[-1], {}), x.dtype.numpy) if bias is None else bias
        return cls(node, x, None if of_x is None else float(of_x.step), weight, bias, result)


def _is_untransposed(op: Op) -> bool:
    return isinstance(op, ops.MatMul) and not op.transpose_b


def _unrounded(x: Value) -> tuple[Value, ops.QuantizeDequantize | None]:
    if x.producer is not None and isinstance(x.producer.op, ops.QuantizeDequantize):
        return x.producer.operands[0], x.producer.op
    return x, None
