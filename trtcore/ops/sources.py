"""Ops that make a tensor from no operands, and the stand-in for what could not be converted."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trtcore.errors import UnsupportedFormError, UnsupportedOp, UnsupportedOpError
from trtcore.ir import Array, Cost, DType, Graph, Guards, Op, Shape, Size, TensorType, Value, resolve
from trtcore.ops.rules import DataMovement, need


@dataclass(frozen=True, eq=False)
class Constant(DataMovement):
    name = "constant"
    value: Array

    def infer(self, guards: Guards) -> TensorType:
        return TensorType(DType.of(self.value.dtype), self.value.shape)

    def evaluate(self) -> Array:
        return self.value


@dataclass(frozen=True)
class Sizes(DataMovement):
    """A shape tensor: an int64 vector of sizes, some of them symbolic."""

    name = "sizes"
    sizes: Shape

    def infer(self, guards: Guards) -> TensorType:
        return TensorType(DType.INT64, (len(self.sizes),))

    def evaluate(self) -> Array:
        return np.array(self.sizes, np.int64)


@dataclass(frozen=True)
class Iota(DataMovement):
    """0, 1, ..., length - 1."""

    name = "iota"
    length: Size
    dtype: DType

    def infer(self, guards: Guards) -> TensorType:
        need(self.dtype in (DType.INT32, DType.INT64), "the dtype must be int32 or int64")
        guards.require(0, "<=", self.length, "a length cannot be negative")
        return TensorType(self.dtype, (self.length,))

    def evaluate(self) -> Array:
        return np.arange(resolve(self.length, {}))


@dataclass(frozen=True)
class Opaque(Op):
    """A source op that was refused. Its `reason` is empty if it only depends on another that was.

    `call` runs it in its framework, for fallback. Given only arrays it gives arrays, else the framework's tensors.
    """

    name = "opaque"
    moves_data = True
    source_op: str
    reason: str
    types: tuple[TensorType, ...]
    call: Callable[..., Sequence[Any]] | None = field(default=None, compare=False, metadata={"saved": False})

    def infer(self, guards: Guards, *operands: TensorType) -> Sequence[TensorType]:
        return self.types

    def evaluate(self, *operands: Array) -> list[Array]:
        if self.call is None:
            raise UnsupportedFormError(f"{self.source_op} cannot be evaluated: {self.reason}")
        return list(self.call(*operands))

    def cost(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Cost:
        raise UnsupportedFormError(f"the cost of {self.source_op} is unknown: {self.reason}")


@dataclass(frozen=True)
class MissingWeight(Opaque):
    """A weight of which only the type is known. The graph can be costed, and not run."""

    name = "missing_weight"


PARAMETER = "parameter"  # the op in the location of a weight that the source learnt


def is_parameter(value: Value) -> bool:
    node = value.producer
    return node is not None and isinstance(node.op, Constant | MissingWeight) and node.location.op == PARAMETER


def constant_of(value: Value) -> Array | None:
    """The value's contents if it is a constant."""
    return value.producer.op.value if value.producer and isinstance(value.producer.op, Constant) else None


def refuse_opaque_nodes(graph: Graph, *, can_fall_back: bool = False, is_imported: bool = False) -> None:
    """Raise one error that lists every unsupported op in the graph.

    If it `is_imported`, no pass has refused any, so fallback could run only those that have a call.
    """
    places, untried, has_call = defaultdict(list), 0, False
    for node in graph.body.walk():
        if isinstance(node.op, Opaque) and not (can_fall_back and node.op.call):
            has_call |= node.op.call is not None
            if node.op.reason:
                places[node.op.source_op, node.op.reason].append(node.location.place)
            elif not node.op.call and node.op.source_op != "output":
                untried += 1
    if places:
        raise UnsupportedOpError(
            [UnsupportedOp(*key, len(uses), tuple(filter(None, dict.fromkeys(uses)))) for key, uses in places.items()],
            untried,
            not can_fall_back and (has_call or not is_imported),
        )
