"""What frameworks do with sizes beyond arithmetic: conditions, powers and scale factors."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from trtcore.builder import Builder
from trtcore.errors import UnsupportedFormError
from trtcore.ir import DType, Size, Value, bounds, product, size_max, size_min

_MOST_SIZES_TRIED = 1 << 20


@dataclass(frozen=True)
class SizeCondition:
    """A statement about sizes, true where `margin` is 0 or more. `&`, `|` and `~` combine them."""

    margin: Size

    @classmethod
    def compare(cls, relation: str, a: Size, b: Size) -> SizeCondition:
        """The comparison of two sizes. `relation` is eq, ne, lt, le, gt or ge."""
        if relation in ("eq", "ne"):
            equal = cls(size_min(a - b, b - a))
            return equal if relation == "eq" else ~equal
        return cls({"lt": b - a - 1, "le": b - a, "gt": a - b - 1, "ge": a - b}[relation])

    def as_tensor(self, b: Builder) -> Value:
        """Its truth, as a 0-d bool."""
        return b.less(-1, self.margin)

    def __invert__(self) -> SizeCondition:
        return SizeCondition(-1 - self.margin)

    def __and__(self, other: SizeCondition) -> SizeCondition:
        return SizeCondition(size_min(self.margin, other.margin))

    def __or__(self, other: SizeCondition) -> SizeCondition:
        return SizeCondition(size_max(self.margin, other.margin))

    def __bool__(self) -> bool:
        raise UnsupportedFormError("a setting depends on dynamic sizes, and must be known at conversion")


def fixed_sizes(sizes: Iterable[Size]) -> list[int]:
    """The sizes as ints. A dynamic one refuses the op."""
    listed = list(sizes)
    fixed = [size for size in listed if isinstance(size, int)]
    if len(fixed) < len(listed):
        raise UnsupportedFormError(f"{listed} must be fixed numbers")
    return fixed


def size_power(base: Size, exponent: Size) -> Size:
    """`base ** exponent`, for a fixed exponent of 0 or more."""
    if not isinstance(exponent, int) or exponent < 0:
        raise UnsupportedFormError("a size can be raised only to a fixed power of 0 or more")
    return product([base] * exponent)


def scaled_size(size: Size, factor: float, dtype: DType | str = DType.FLOAT64) -> Size:
    """`floor(size * factor)`, with the product rounded to `dtype`.

    A dynamic size is refused unless one fraction gives that over its whole range.
    """
    real = DType.of(dtype).numpy.type
    if isinstance(size, int):
        return int(np.floor(real(size) * real(factor)))
    ratio = Fraction(float(factor)).limit_denominator(1000)
    is_exact = ratio == float(factor)
    if not is_exact or real is not np.float64:
        low, high = bounds(size)
        every = np.arange(low, min(high, low + _MOST_SIZES_TRIED) + 1, dtype=np.int64)
        differs = np.floor(every.astype(real) * real(factor)) != every * ratio.numerator // ratio.denominator
        if differs.any() or (not is_exact and every[-1] < high):
            raise UnsupportedFormError(f"a dynamic size times {factor} rounds unevenly; give the size itself")
    return size * ratio.numerator // ratio.denominator
