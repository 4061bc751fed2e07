"""Python's own operators in a graph: arithmetic on sizes, assertions about them, and picking a result."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

from trtcore.sdk import Builder, DType, Size, SizeCondition, SymbolicSize, Value, size_max, size_min, size_power
from trtcore_torch.assumptions import require
from trtcore_torch.converters.registry import converters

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
_RELATIONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}

as_float = converters.register("torch.sym_float")(Builder.as_float)


def _are_sizes(*items: object) -> bool:
    return all(isinstance(item, int | SymbolicSize) for item in items)


def _arithmetic(name: str, b: Builder, x: Any, y: Any) -> Size | Value:
    on_sizes, on_tensors = _ARITHMETIC[name]
    return on_sizes(x, y) if on_sizes and _are_sizes(x, y) else on_tensors(b, x, y)


def _comparison(relation: str, b: Builder, x: Any, y: Any) -> SizeCondition | Value:
    return SizeCondition.compare(relation, x, y) if _are_sizes(x, y) else getattr(b, _RELATIONS[relation])(x, y)


def _logic(kind: str, b: Builder, *operands: Any) -> SizeCondition | Value:
    if all(isinstance(each, SizeCondition) for each in operands):
        combined: SizeCondition = getattr(operator, "invert" if kind == "not" else f"{kind}_")(*operands)
        return combined
    return b.bitwise(kind, *(each.as_tensor(b) if isinstance(each, SizeCondition) else each for each in operands))


def _rounding(kind: str, b: Builder, x: Size | Value) -> Size | Value:
    return b.cast(b.unary(kind, x), DType.INT64) if isinstance(x, Value) else x


for _name in _ARITHMETIC:
    converters.register(_name)(functools.partial(_arithmetic, _name))
for _name, _kind in {"operator.and_": "and", "operator.or_": "or", "torch.sym_not": "not"}.items():
    converters.register(_name)(functools.partial(_logic, _kind))
for _kind in ("floor", "ceil", "trunc"):
    converters.register(f"math.{_kind}")(functools.partial(_rounding, _kind))
for _name in _RELATIONS:
    converters.register(f"operator.{_name}")(functools.partial(_comparison, _name))


@converters.register("operator.neg")
def negate(b: Builder, x: Size | Value) -> Size | Value:
    return b.unary("negative", x) if isinstance(x, Value) else -x


@converters.register("torch.sym_ite")
def choose(b: Builder, condition: SizeCondition | Value, x: Size | Value, y: Size | Value) -> Value:
    return b.where(condition.as_tensor(b) if isinstance(condition, SizeCondition) else condition, x, y)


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
    return results[index] if index < len(results) else None  # a result that is not converted, and not used


@converters.register("aten._assert_scalar")
def assert_on_sizes(b: Builder, condition: SizeCondition | Value | bool, message: str) -> None:
    if not isinstance(condition, Value):
        require(
            b, condition if isinstance(condition, SizeCondition) else SizeCondition(0 if condition else -1), message
        )


@converters.register("aten._local_scalar_dense", "aten.item")
def item(b: Builder, x: Value) -> Value:
    """A number that comes from data stays a 0-d tensor."""
    return b.reshape(
        b.cast(x, DType.INT64) if x.dtype.is_integer else b.cast(x, DType.FLOAT32) if x.dtype.is_half else x, ()
    )


@converters.register("aten._is_all_true")
def is_all_true(b: Builder, x: Value) -> Value:
    """What `torch._check_tensor_all` asserts."""
    return b.reduce("all", x)


@converters.register("aten._assert_async")
def assert_on_data(b: Builder, *args: Any) -> None:
    """An engine cannot raise."""


@converters.register("aten._assert_tensor_metadata", "aten.sym_constrain_range_for_size", "aten.sym_constrain_range")
def checked_by_types(b: Builder, *args: Any, **kwargs: Any) -> None:
    """The IR's types hold these already."""
