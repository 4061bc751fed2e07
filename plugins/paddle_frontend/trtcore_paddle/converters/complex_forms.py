"""The complex forms of ops that have a converter for real tensors, mostly in terms of that."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from trtcore.sdk import Builder, Complex, ComplexType, ConverterRegistry, UnsupportedFormError, Value, argument_type
from trtcore.sdk import complex_numbers as cn
from trtcore_paddle.converters.common import converters, scalar_in
from trtcore_paddle.converters.signals import TAKE_COMPLEX
from trtcore_paddle.program import Operation

_forms = ConverterRegistry()

# Ops that are linear with real coefficients, by the places of their numbers. Other operands give a shape or an index.
_LINEAR = {
    (): "full full_like shape shape64 numel",
    (0,): """reshape flatten squeeze unsqueeze transpose flip roll expand expand_as tile repeat_interleave concat stack
        split split_with_num unbind slice strided_slice gather gather_nd index_select take_along_axis assign share_data
        sum mean cumsum add_n triu tril frame overlap_add full_with_tensor""",
    (0, 1): "pad set_value_with_tensor",
    (0, 2): "index_put",
    (1, 2): "where",
}
_PLACES = {f"pd_op.{name}": places for places, names in _LINEAR.items() for name in names.split()}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": cn.add,
    "subtract": cn.subtract,
    "multiply": cn.multiply,
    "divide": cn.divide,
    "elementwise_pow": cn.power,
    "equal": cn.equal,
    "not_equal": cn.not_equal,
    "abs": cn.magnitude,
    "exp": cn.exp,
    "log": cn.log,
    "sqrt": cn.sqrt,
    "sin": cn.sin,
    "cos": cn.cos,
    "square": lambda b, z: cn.multiply(b, z, z),
    "reciprocal": lambda b, z: cn.divide(b, 1, z),
    "pow": lambda b, z, *, y: cn.power(b, z, y),
    "cast": lambda b, x, *, dtype: cn.converted(b, x, argument_type(dtype)),
}
for _name, _function in _FUNCTIONS.items():
    _forms.register(f"pd_op.{_name}")(_function)


def is_complex_call(operation: Operation, operands: Sequence[Any]) -> bool:
    return cn.has_complex(operands) or any(ComplexType.named(each.dtype) for each in operation.results[:1])


def convert_complex(b: Builder, operation: Operation, operands: Sequence[Any]) -> Any:
    name, attributes = operation.name, operation.attributes
    if name in TAKE_COMPLEX or name not in converters:
        return converters.convert(name, b, operands, attributes)
    if (plain := name.removesuffix("_")) in _forms:
        return _forms.convert(plain, b, operands, attributes)
    if plain not in _PLACES:
        raise UnsupportedFormError("it has no form for complex tensors")
    dtype = argument_type(declared) if (declared := operation.results[0].dtype) else None
    return cn.linear(b, functools.partial(_on_reals, b, name, attributes), operands, _PLACES[plain], dtype)


def _on_reals(b: Builder, name: str, attributes: Mapping[str, Any], *operands: Any) -> Any:
    dtype = ComplexType.named(attributes.get("dtype"))
    return converters.convert(name, b, operands, {**attributes, "dtype": dtype.part} if dtype else attributes)


@_forms.register("pd_op.scale")
def scale(b: Builder, z: Complex, factor: Value | Complex, *, bias: float, bias_after_scale: bool) -> Complex:
    multiplier = scalar_in(b, factor) if isinstance(factor, Value) else cn.partwise(lambda x: b.reshape(x, ()), factor)
    result = cn.multiply(b, z if bias_after_scale or not bias else cn.add(b, z, bias), multiplier)
    return (cn.add(b, result, bias) if bias_after_scale and bias else result).cast(b, z.dtype)


@_forms.register("pd_op.matmul", "pd_op.bmm")
def matmul(b: Builder, x: Complex, y: Complex, *, transpose_x: bool = False, transpose_y: bool = False) -> Complex:
    return cn.bilinear(b, lambda left, right: b.matmul(left, right, transpose_x, transpose_y), x, y)


@_forms.register("pd_op.einsum")
def einsum(b: Builder, tensors: list[Complex | Value], *, equation: str) -> Complex:
    return cn.einsum(b, equation, *tensors)
