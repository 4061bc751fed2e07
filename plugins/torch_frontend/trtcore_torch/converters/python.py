"""Python's own operators in a graph: arithmetic on sizes, assertions about them, and picking a result."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from trtcore.sdk import Builder, Size, SymbolicSize, UnsupportedFormError, Value, size_max, size_min
from trtcore_torch.assumptions import require
from trtcore_torch.converters.registry import converters
from trtcore_torch.sizes import Condition, size_power

# For sizes, and for floats, which are 0-d tensors here.
_ARITHMETIC: dict[str, tuple[Callable[[Size, Size], Size] | None, Callable[..., Value]]] = {
    "operator.add": (operator.add, Builder.add),
    "operator.sub": (operator.sub, Builder.subtract),
    "operator.mul": (operator.mul, Builder.multiply),
    "operator.floordiv": (operator.floordiv, Builder.floor_divide),
    "operator.mod": (operator.mod, Builder.remainder),
    "operator.pow": (size_power, Builder.power),
    "operator.truediv": (None, Builder.divide),
    "torch.sym_min": (size_min, Builder.minimum),
    "torch.sym_max": (size_max, Builder.maximum),
}


def _are_sizes(*items: object) -> bool:
    return all(isinstance(item, int | SymbolicSize) for item in items)


def _arithmetic(name: str, b: Builder, x: Any, y: Any) -> Size | Value:
    on_sizes, on_tensors = _ARITHMETIC[name]
    return on_sizes(x, y) if on_sizes and _are_sizes(x, y) else on_tensors(b, x, y)


def _comparison(relation: str, b: Builder, x: Any, y: Any) -> Condition:
    if not _are_sizes(x, y):
        raise UnsupportedFormError("it compares floats that are computed from dynamic sizes")
    return Condition.compare(relation, x, y)


for _name in _ARITHMETIC:
    converters.register(_name)(functools.partial(_arithmetic, _name))
for _name in ("eq", "ne", "lt", "le", "gt", "ge"):
    converters.register(f"operator.{_name}")(functools.partial(_comparison, _name))


@converters.register("operator.neg")
def negate(b: Builder, x: Size | Value) -> Size | Value:
    return b.unary("negative", x) if isinstance(x, Value) else -x


@converters.register("torch.sym_float")
def as_float(b: Builder, x: Size) -> Value:
    return b.as_float(x)


@converters.register("torch._sym_sqrt")
def square_root(b: Builder, x: Size | Value) -> Value:
    return b.unary("sqrt", x)


@converters.register("aten.sym_size.int")
def size(b: Builder, x: Value, axis: int) -> Size:
    return x.shape[axis]


@converters.register("aten.sym_numel")
def element_count(b: Builder, x: Value) -> Size:
    return x.type.element_count


@converters.register("operator.getitem")
def pick(b: Builder, results: Sequence[Any], index: int) -> Any:
    if index >= len(results):
        raise UnsupportedFormError(f"its result {index} is used, and only its first {len(results)} can be converted")
    return results[index]


@converters.register("aten._assert_scalar")
def assert_on_sizes(b: Builder, condition: Condition | bool, message: str) -> None:
    require(b, condition if isinstance(condition, Condition) else Condition(0 if condition else -1), message)


@converters.register("aten._assert_tensor_metadata", "aten.sym_constrain_range_for_size")
def checked_by_types(b: Builder, *args: Any, **kwargs: Any) -> None:
    """The IR's types hold these already."""
