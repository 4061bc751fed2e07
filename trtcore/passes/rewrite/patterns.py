"""Patterns: small trees of ops, with their attributes, constants and sole uses. See docs/contributing/passes.md."""

from __future__ import annotations

import abc
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from types import EllipsisType, UnionType
from typing import TypeAlias, TypeVar

from trtcore import ops
from trtcore.ir import Node, Op, Value
from trtcore.passes.rewrite.uses import Uses

OpT = TypeVar("OpT", bound=Op)
Bindings: TypeAlias = dict[str, Value]
OpSpec: TypeAlias = type[Op] | UnionType | str | Op  # a class or several, a label, or an op with all its attributes
# A name matches any value, and the same one each time; "_" binds none. A number matches a constant close to it.
PatternLike: TypeAlias = "Pattern | str | float"

_COMMUTING = ("add", "multiply")
_CLOSE = {2: 2e-3, 4: 1e-5, 8: 1e-5}  # by the bytes of a constant; sources write 1.41421 for the root of 2


class Pattern(abc.ABC):
    """A condition on a value and on how it is made."""

    @abc.abstractmethod
    def bindings(self, value: Value, found: Bindings, uses: Uses | None) -> Iterator[Bindings]:
        """`found` with this pattern's names added, once for each way in which the value fits."""

    def match(self, value: Value, uses: Uses | None = None) -> Bindings | None:
        """The named values of the first fit."""
        return next(self.bindings(value, {}, uses), None)


class P(Pattern):
    """The result of an op. With no operand patterns it takes any operands, and a last `...` takes any further ones.

    The op must have the `attributes`, and its node must satisfy `where`. Sums and products match in either order.
    """

    def __init__(
        self,
        op: OpSpec | tuple[OpSpec, ...],
        *operands: PatternLike | EllipsisType,
        name: str = "_",
        where: Callable[[Node], bool] | None = None,
        **attributes: object,
    ) -> None:
        specs = op if isinstance(op, tuple) else (op,)
        self._types = tuple(each for each in specs if isinstance(each, type | UnionType))
        self._labels = {each for each in specs if isinstance(each, str)}
        self._ops = [each for each in specs if isinstance(each, Op)]
        self._operands = [_as_pattern(each) for each in operands if not isinstance(each, EllipsisType)]
        self._takes_more = not operands or operands[-1] is ...
        self._name, self._where, self._attributes = name, where, attributes

    def is_for(self, op_type: type[Op], label: str) -> bool:
        """Whether some op of this type and label could fit."""
        return issubclass(op_type, self._types) or label in self._labels or op_type in map(type, self._ops)

    def _accepts(self, op: Op) -> bool:
        is_listed = isinstance(op, self._types) or op.label in self._labels or op in self._ops
        return is_listed and all(getattr(op, name) == wanted for name, wanted in self._attributes.items())

    def bindings(self, value: Value, found: Bindings, uses: Uses | None) -> Iterator[Bindings]:
        if value.producer is not None and (named := _bound(found, self._name, value)) is not None:
            yield from self._of_node(value.producer, named, uses)

    def at(self, node: Node, uses: Uses | None) -> Iterator[Bindings]:
        """The fits of a node, which need not have its results yet."""
        return self._of_node(node, {} if self._name == "_" or not node.results else {self._name: node.results[0]}, uses)

    def _of_node(self, node: Node, found: Bindings, uses: Uses | None) -> Iterator[Bindings]:
        spare = len(node.operands) - len(self._operands)
        if spare < 0 or (spare and not self._takes_more) or not self._accepts(node.op):
            return
        if self._where is None or self._where(node):
            commutes = self._operands and node.op.label in _COMMUTING
            for operands in itertools.permutations(node.operands) if commutes else [node.operands]:
                yield from _all_of(list(zip(self._operands, operands, strict=False)), found, uses)


class Named(Pattern):
    """A value that gets a name, and must fit the pattern if there is one."""

    def __init__(self, name: str, pattern: PatternLike | None = None) -> None:
        self._name, self._pattern = name, None if pattern is None else _as_pattern(pattern)

    def bindings(self, value: Value, found: Bindings, uses: Uses | None) -> Iterator[Bindings]:
        if (named := _bound(found, self._name, value)) is not None:
            yield from [named] if self._pattern is None else self._pattern.bindings(value, named, uses)


class Const(Named):
    """A constant."""

    def __init__(self, name: str = "_") -> None:
        super().__init__(name, P(ops.Constant))


class Sole(Pattern):
    """A value that nothing else uses, so that a rewrite leaves it dead."""

    def __init__(self, pattern: PatternLike) -> None:
        self._pattern = _as_pattern(pattern)

    def bindings(self, value: Value, found: Bindings, uses: Uses | None) -> Iterator[Bindings]:
        if uses is None:
            raise TypeError("a sole use can be told only in a whole graph, not in one that is being built")
        return (each for each in self._pattern.bindings(value, found, uses) if uses.is_sole(value))


class OneOf(Pattern):
    """A value that fits any of the patterns, which are tried in order."""

    def __init__(self, *patterns: PatternLike) -> None:
        self._patterns = list(map(_as_pattern, patterns))

    def bindings(self, value: Value, found: Bindings, uses: Uses | None) -> Iterator[Bindings]:
        return (each for pattern in self._patterns for each in pattern.bindings(value, found, uses))


class Through(Pattern):
    """A value that fits the pattern once all the steps that lead to it, along first operands, are skipped."""

    def __init__(self, step: Pattern, pattern: PatternLike) -> None:
        self._step, self._pattern = step, _as_pattern(pattern)

    def bindings(self, value: Value, found: Bindings, uses: Uses | None) -> Iterator[Bindings]:
        while value.producer is not None and self._step.match(value, uses) is not None:
            value = value.producer.operands[0]
        return self._pattern.bindings(value, found, uses)


class _Number(Pattern):
    def __init__(self, number: float) -> None:
        self._number = number

    def bindings(self, value: Value, found: Bindings, uses: Uses | None) -> Iterator[Bindings]:
        number = number_in(value) if value.dtype.is_float else None
        if number is not None and math.isclose(number, self._number, rel_tol=_CLOSE[value.dtype.itemsize]):
            yield found


def uncast(pattern: PatternLike) -> Pattern:
    """The pattern behind any casts between floats: a half times a Python number is computed in float32."""
    return Through(_FLOAT_CAST, pattern)


def number_in(value: Value) -> float | None:
    """The number in a constant of one element."""
    array = ops.constant_of(value)
    return float(array.item()) if array is not None and array.size == 1 else None


def op_of(value: Value, op_type: type[OpT]) -> OpT:
    """The op that makes a value, which a pattern has shown to be of this type."""
    op = value.producer and value.producer.op
    assert isinstance(op, op_type)
    return op


def _as_pattern(pattern: PatternLike) -> Pattern:
    return pattern if isinstance(pattern, Pattern) else Named(pattern) if isinstance(pattern, str) else _Number(pattern)


def _bound(found: Bindings, name: str, value: Value) -> Bindings | None:
    return found if name == "_" else found | {name: value} if found.get(name, value) is value else None


def _all_of(pairs: Sequence[tuple[Pattern, Value]], found: Bindings, uses: Uses | None) -> Iterator[Bindings]:
    if not pairs:
        yield found
        return
    pattern, value = pairs[0]
    for partial in pattern.bindings(value, found, uses):
        yield from _all_of(pairs[1:], partial, uses)


_FLOAT_CAST = P(ops.Cast, where=lambda node: node.results[0].dtype.is_float and node.operands[0].dtype.is_float)
