"""A builder for padded tensors. The true tensor is the leading corner, and the padding may hold anything."""

from __future__ import annotations

import functools
from collections.abc import Iterable

from trtcore.builder import Builder
from trtcore.builder.core import Operand
from trtcore.ir import DType, Guard, Shape, Size, Value, provably_at_most, size_max
from trtcore.ir.dims import from_formula
from trtcore.passes.padding.limits import Limits
from trtcore.passes.rewrite.idioms import along


class PaddingBuilder(Builder):
    """`counts` has a 0-d int64 for each size from data so far. `is_taken` says if the branch at hand is the one."""

    def __init__(self, limits: Limits) -> None:
        super().__init__()
        self.limits = limits
        self.counts: dict[Size, Value] = {}
        self.is_taken: Value | None = None
        self.failures: list[tuple[Value, str]] = []

    def count(self, size: Size) -> Value:
        """Its true value."""
        if isinstance(size, int) or not self.limits.is_padded(size):
            return self.tensor(size, DType.INT64)
        if size not in self.counts:
            if isinstance(formula := size.formula, tuple):
                methods = {"+": self.add, "*": self.multiply, "min": self.minimum, "max": self.maximum}
                terms = [self.count(from_formula(each)) for each in formula[1:]]
                self.counts[size] = functools.reduce(methods.get(formula[0], self._quotient), terms)
            else:
                self.counts[size] = self.add(self.counts[size - 1], 1)
        return self.counts[size]

    def fail_if(self, condition: Value, problem: str) -> None:
        self.failures.append((self.in_branch(condition), problem))

    def check(self, guard: Guard) -> None:
        if not self.limits.proves(guard):
            fails = {"==": self.not_equal, "!=": self.equal, "<=": self.greater}[guard.relation]
            self.fail_if(fails(self.count(guard.left), self.count(guard.right)), guard.reason)

    def in_branch(self, condition: Value) -> Value:
        return condition if self.is_taken is None else self.logical_and(self.is_taken, condition)

    def positions(self, size: Size, axis: int = 0, rank: int = 1) -> Value:
        """Those of a padded axis, shaped to broadcast along it."""
        return along(self, self.iota(self.limits.capacity(size)), axis, rank)

    def inside(self, shape: Shape, axes: Iterable[int] | None = None) -> Value | None:
        """Where a tensor of this true shape is not padding, along those axes; None if that is everywhere."""
        padded = [x for x in (range(len(shape)) if axes is None else axes) if self.limits.is_padded(shape[x])]
        masks = [self.less(self.positions(shape[x], x, len(shape)), self.count(shape[x])) for x in padded]
        return functools.reduce(self.logical_and, masks) if masks else None

    def masked(self, x: Value, shape: Shape, fill: Operand, axes: Iterable[int] | None = None) -> Value:
        """x with its padding along those axes filled. `shape` is its true one."""
        inside = self.inside(shape, axes)
        return x if inside is None else self.where(inside, x, self.tensor(fill, x.dtype))

    def harmless(self, x: Value, shape: Shape, fill: Operand) -> Value:
        """For an index or a divisor, which must not fail where nobody reads the result."""
        x = self.masked(x, shape, fill)
        return x if self.is_taken is None else self.where(self.is_taken, x, self.tensor(fill, x.dtype))

    def fit(self, x: Value, shape: Shape) -> Value:
        """x with more or less padding."""
        for axis, (size, wanted) in enumerate(zip(x.shape, shape, strict=True)):
            if not provably_at_most(wanted, size):
                x = self.pad(x, [(0, size_max(wanted - size, 0)), *[(0, 0)] * (x.rank - 1 - axis)])
            x = self.narrow(x, axis, 0, wanted)
        return x

    def fit_to(self, x: Value, own: Shape, shape: Shape) -> Value:
        """x, of the true shape `own`, padded as is the true `shape` that it broadcasts to."""
        pairs = zip(own, self.limits.shape(shape[len(shape) - len(own) :]), strict=True)
        return self.fit(x, tuple(1 if size == 1 else wanted for size, wanted in pairs))

    def take(self, x: Value, indices: Value, axis: int) -> Value:
        """A gather whose indices, where they are padding, may lie outside."""
        return self.gather(x, self.clamp(indices, 0, x.shape[axis] - 1), axis)

    def _quotient(self, a: Operand, b: Operand) -> Value:
        return self.floor_divide(
            a, self.where(self.equal(b, 0), 1, b) if self.known_contents(self.tensor(b)) is None else b
        )
