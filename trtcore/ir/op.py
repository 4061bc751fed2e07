"""What an op declaration consists of."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from trtcore.ir.dims import Size, SymbolicSize, resolve
from trtcore.ir.types import TensorType


@dataclass(frozen=True)
class Cost:
    """The arithmetic of one run of an op. `matrix_flops` is the part of `flops` in matmuls and convolutions."""

    flops: Size = 0
    macs: Size = 0
    matrix_flops: Size = 0

    @classmethod
    def of_products(cls, macs: Size, other_flops: Size = 0) -> Cost:
        return cls(2 * macs + other_flops, macs, 2 * macs)


@dataclass(frozen=True)
class Op(abc.ABC):
    """An op is a frozen dataclass: its fields are its attributes, and its methods are its three rules.

    An op with regions gets them as the first argument of `infer` (as `Region`s) and of `evaluate` (as functions).
    """

    declared: ClassVar[dict[str, type[Op]]] = {}
    name: ClassVar[str]
    moves_data: ClassVar[bool] = False  # true if the op only copies elements, so that it works on any dtype

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            if cls.name in Op.declared:
                raise TypeError(f"an op named {cls.name!r} is already declared")
            Op.declared[cls.name] = cls

    @abc.abstractmethod
    def infer(self, *args: Any, **kwargs: Any) -> TensorType | Sequence[TensorType]:
        """`infer(guards, *operand_types)`: the result types, or a GraphError."""

    @abc.abstractmethod
    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """`evaluate(*arrays)`: the result, or a list of results. Sizes in attributes are ints by now."""

    @abc.abstractmethod
    def cost(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Cost:
        """The op's own arithmetic, without that of the nodes in its regions."""

    @property
    def label(self) -> str:
        """What to call the op in messages: its kind if it has several, else its name."""
        return str(getattr(self, "kind", self.name))

    @property
    def finds(self) -> tuple[str, ...]:
        """The names of the dims in its result types whose values it finds in data."""
        return ()

    @property
    def attributes(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self) if field.compare}

    @property
    def symbolic_sizes(self) -> list[SymbolicSize]:
        return _symbols_in(tuple(self.attributes.values()))

    @property
    def is_symbolic(self) -> bool:
        return bool(self.symbolic_sizes)

    def at(self, dims: Mapping[str, int]) -> Self:
        """This op with every symbolic attribute replaced by its value."""
        if not self.is_symbolic:
            return self
        return dataclasses.replace(self, **{name: _resolved(value, dims) for name, value in self.attributes.items()})


def unset_attributes(op: Any) -> list[str]:
    """Those that are marked `omit_none` and are None. A graph's text and its file leave them out."""
    optional = (field.name for field in dataclasses.fields(op) if field.metadata.get("omit_none"))
    return [name for name in optional if getattr(op, name) is None]


def _symbols_in(attribute: object) -> list[SymbolicSize]:
    if isinstance(attribute, tuple):
        return [size for item in attribute for size in _symbols_in(item)]
    return [attribute] if isinstance(attribute, SymbolicSize) else []


def _resolved(attribute: object, dims: Mapping[str, int]) -> Any:
    if isinstance(attribute, tuple):
        return tuple(_resolved(item, dims) for item in attribute)
    return resolve(attribute, dims) if isinstance(attribute, SymbolicSize) else attribute
