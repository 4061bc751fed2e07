"""The complex forms of ops that have a converter for real tensors, mostly in terms of that."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from trtcore.sdk import (
    Builder,
    Complex,
    ComplexType,
    ConverterRegistry,
    UnsupportedFormError,
    Value,
    argument_type,
)
from trtcore.sdk import complex_numbers as cn
from trtcore_torch.converters.complex_tensors import TAKE_COMPLEX
from trtcore_torch.converters.registry import converters, traced_node

_forms = ConverterRegistry()

# Ops that are linear with real coefficients, by the places of their numbers. Other operands give a shape or an index.
_LINEAR = {
    (): """empty empty_like empty_permuted empty_strided zeros ones new_zeros new_ones new_empty arange
        sym_size sym_numel _assert_tensor_metadata""",
    (0,): """view.default _unsafe_view reshape _reshape_copy view_copy.default view_as reshape_as flatten unflatten
        permute permute_copy transpose t numpy_T squeeze unsqueeze expand expand_as repeat flip unfold diagonal
        slice select narrow narrow_copy split split_with_sizes unbind unbind_copy cat stack as_strided as_strided_copy
        clone alias detach lift_fresh_copy contiguous scalar_tensor index_select gather embedding
        sum mean cumsum neg""",
    (1,): "copy fill full full_like",
    (0, 1): "slice_scatter select_scatter diagonal_scatter as_strided_scatter",
    (0, 2): "constant_pad_nd index_put _unsafe_index_put masked_fill masked_scatter",
    (0, 3): "pad scatter.src scatter.value scatter_add",
    (1, 2): "where",
    (0, 3, 4): "diff",
}
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "abs": cn.magnitude,
    "exp": cn.exp,
    "log": cn.log,
    "sqrt": cn.sqrt,
    "sin": cn.sin,
    "cos": cn.cos,
    "mul": cn.multiply,
    "pow": cn.power,
    "eq": cn.equal,
    "ne": cn.not_equal,
    "reciprocal": lambda b, z: cn.divide(b, 1, z),
    "rsqrt": lambda b, z: cn.divide(b, 1, cn.sqrt(b, z)),
    "isnan": lambda b, z: b.logical_or(b.unary("isnan", z.real), b.unary("isnan", z.imag)),
    "isinf": lambda b, z: b.logical_or(b.unary("isinf", z.real), b.unary("isinf", z.imag)),
}


def is_complex_call(operands: Any, example: Any) -> bool:
    return cn.has_complex(operands) or any(
        isinstance(each, torch.Tensor) and each.is_complex() for each in pytree.tree_leaves(example)
    )


def convert_complex(names: Sequence[str], b: Builder, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """`names` are those of the op's converter. Dtypes are still torch's."""
    args, kwargs = pytree.tree_map_only(torch.dtype, argument_type, (args, kwargs))
    if not names or TAKE_COMPLEX.intersection(names):
        return converters.convert(names, b, args, kwargs)
    name = str(traced_node.get().target)
    if not (own := [each for each in (name, name.rpartition(".")[0]) if each in _forms]):
        raise UnsupportedFormError("it has no form for complex tensors")
    result = _forms.convert(own[0], b, args, kwargs)
    return cn.converted(b, result, _result_type()) if isinstance(result, Complex) else result


def _result_type() -> Any:
    """torch's, of the first result. None if that is no tensor."""
    example = next(iter(pytree.tree_leaves(traced_node.get().meta.get("val"))), None)
    return argument_type(example.dtype) if isinstance(example, torch.Tensor) else None


def _on_reals(b: Builder, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The op's own converter. A complex operand that is left gives only its shape."""
    name = str(traced_node.get().target)
    args, kwargs = pytree.tree_map_only(Complex, lambda z: z.real, (args, kwargs))
    args, kwargs = pytree.tree_map_only(ComplexType, lambda dtype: dtype.part, (args, kwargs))
    return converters.convert([name, name.rpartition(".")[0]], b, args, kwargs)


def _linear(places: Sequence[int], b: Builder, *args: Any, **kwargs: Any) -> Any:
    return cn.linear(b, lambda *parts: _on_reals(b, parts, kwargs), args, places, _result_type())


def _register(names: str) -> Callable[[Callable[..., Any]], Any]:
    return _forms.register(*(f"aten.{name}" for name in names.split()))


for _places, _names in _LINEAR.items():
    _register(_names)(functools.partial(_linear, _places))
for _name, _function in _FUNCTIONS.items():
    _register(_name)(_function)


@_register("_to_copy to type_as")
def cast(b: Builder, x: Complex | Value, *placement: Any, **settings: Any) -> Complex | Value:
    return cn.converted(b, x, _result_type())


@_register("index _unsafe_index")
def index(b: Builder, z: Complex, indices: Sequence[Value | None]) -> Complex:
    """Both parts at once, so that a mask gives them one size."""
    return Complex.of_pairs(b, _on_reals(b, [z.pairs(b), indices], {}))


@_register("add")
def add(b: Builder, x: cn.Number, y: cn.Number, alpha: cn.Number = 1) -> Complex:
    return cn.add(b, x, y if alpha == 1 else cn.multiply(b, y, alpha))


@_register("sub")
def subtract(b: Builder, x: cn.Number, y: cn.Number, alpha: cn.Number = 1) -> Complex:
    return cn.subtract(b, x, y if alpha == 1 else cn.multiply(b, y, alpha))


@_register("div true_divide")
def divide(b: Builder, x: cn.Number, y: cn.Number, *, rounding_mode: None = None) -> Complex:
    return cn.divide(b, x, y)


@_register("matmul mm bmm mv dot")
def matmul(b: Builder, x: Complex, y: Complex) -> Complex:
    return cn.bilinear(b, b.matmul, x, y)


@_register("addmm addmv baddbmm")
def add_product(b: Builder, base: Complex, x: Complex, y: Complex, *, beta: cn.Number, alpha: cn.Number) -> Complex:
    result = matmul(b, x, y) if alpha == 1 else cn.multiply(b, matmul(b, x, y), alpha)
    return result if beta == 0 else add(b, result, base, beta)


@_register("linear")
def linear(b: Builder, x: Complex, weight: Complex, bias: Complex | None) -> Complex:
    result = cn.bilinear(b, lambda *pair: _on_reals(b, [*pair, None], {}), x, weight)
    return result if bias is None else cn.add(b, result, bias)


@_register("conv1d conv2d conv3d convolution")
def convolution(b: Builder, x: Complex, weight: Complex, bias: Complex | None, *settings: Any) -> Complex:
    result = cn.bilinear(b, lambda *pair: _on_reals(b, [*pair, None, *settings], {}), x, weight)
    if bias is None:
        return result
    return cn.add(b, result, cn.partwise(lambda part: b.reshape(part, (-1, *[1] * (weight.rank - 2))), bias))


@_register("einsum")
def einsum(b: Builder, equation: str, operands: Sequence[Complex | Value], **path: Any) -> Complex:
    return cn.einsum(b, equation, *operands)


@_register("linalg_vector_norm")
def norm(b: Builder, z: Complex, *settings: Any, dtype: Any) -> Value:
    result: Value = _on_reals(b, [cn.magnitude(b, z), *settings], {"dtype": _result_type()})
    return result


@_register("var")
def variance(b: Builder, z: Complex, *args: Any, **kwargs: Any) -> Value:
    return b.add(*(_on_reals(b, [part, *args], kwargs) for part in cn.parts(z)))


@_register("any all")
def any_or_all(b: Builder, z: Complex, *args: Any) -> Value:
    result: Value = _on_reals(b, [cn.not_equal(b, z, 0), *args], {})
    return result
