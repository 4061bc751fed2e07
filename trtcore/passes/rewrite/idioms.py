"""Short sequences of ops that several rules build or look through."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import DType, Op, Value


def in_float32(b: Builder, op: Op, *operands: Value) -> Value:
    """The op computed in float32, and rounded once to its first operand's dtype."""
    return b.cast(b.emit(op, *(b.cast(operand, DType.FLOAT32) for operand in operands)), operands[0].dtype)


def per_channel(b: Builder, parameter: Value, rank: int) -> Value:
    return b.reshape(parameter, (1, *parameter.shape, *[1] * (rank - 2)))


def along(b: Builder, vector: Value, axis: int, rank: int) -> Value:
    """A vector, shaped to broadcast along one axis of a tensor of this rank."""
    return b.reshape(vector, (*vector.shape, *[1] * (rank - 1 - axis)))


def unbroadcast(value: Value) -> Value:
    """What the value is a broadcast of; else itself."""
    while value.producer is not None and isinstance(value.producer.op, ops.Broadcast):
        value = value.producer.operands[0]
    return value
