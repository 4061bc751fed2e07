"""Tensors in float8, which the IR lacks. They are held in float32 from where they are made until they are widened."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import fx
from torch.utils import _pytree as pytree

from trtcore.sdk import Absent, Builder, DType, Importer, UnsupportedFormError, Value, ops
from trtcore_torch.converters import converters
from trtcore_torch.decomposing import converter_names
from trtcore_torch.locations import op_name, op_of
from trtcore_torch.op_arguments import full_arguments

TYPES = (torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz)
_MOVES = """alias clone contiguous detach embedding expand flatten index index_select mT narrow numpy_T permute
reshape select slice squeeze t transpose unflatten unsqueeze view _unsafe_view"""
_CASTS = ("to", "_to_copy", "type_as")
_SINGLE = ((), (1,), (1, 1))
_OVERFLOW = 464  # halfway from the largest float8_e4m3fn to the next, had it one


@dataclass(frozen=True, eq=False, kw_only=True)
class Float8(Absent):
    """An op that this file does not convert sees it as absent."""

    reason: str = "it takes a float8 tensor; widen that first"
    value: Value
    dtype: torch.dtype


def float8_weight(b: Builder, weight: torch.Tensor) -> Float8:
    levels = weight.detach().float().numpy(force=True)
    is_kept = weight.dtype is torch.float8_e4m3fn and np.isfinite(levels).all()
    value = b.quantised_weight(levels, np.ones(()), format="fp8") if is_kept else b.constant(levels)
    return Float8(value=value, dtype=weight.dtype)


def is_float8_call(node: fx.Node, operands: Any) -> bool:
    leaves = pytree.tree_leaves(operands)
    if any(isinstance(each, Absent) and not isinstance(each, Float8) for each in leaves):
        return False
    return any(isinstance(each, Float8) for each in leaves) or getattr(node.meta.get("val"), "dtype", None) in TYPES


def convert_float8(b: Builder, node: fx.Node, given: Sequence[Any], named: Mapping[str, Any]) -> Any:
    example, name = node.meta.get("val"), op_name(node)
    kind, dtype = name.removeprefix("aten.").partition(".")[0], getattr(example, "dtype", None)
    args, kwargs = pytree.tree_map_only(Float8, lambda x: x.value, full_arguments(op_of(node), given, named, example))
    if kind == "_assert_tensor_metadata":
        return None
    if kind in _CASTS:
        if dtype not in TYPES:
            return b.cast(args[0], DType.of(dtype))
        return given[0] if getattr(given[0], "dtype", None) is dtype else _rounded(b, args[0], dtype)
    if kind in _MOVES.split() and isinstance(given[0], Float8) and dtype is given[0].dtype and converter_names(name):
        return replace(given[0], value=converters.convert(converter_names(name), b, args, kwargs))
    if kind == "_scaled_mm" and dtype not in TYPES:
        x, y, x_scale, y_scale, bias, *_ = args
        if x_scale.shape not in (*_SINGLE, (x.shape[0], 1)) or y_scale.shape not in (*_SINGLE, (1, y.shape[1])):
            raise UnsupportedFormError("its scales must be one for each tensor, or for each row and column")
        result = b.multiply(b.matmul(x, y), b.multiply(x_scale, y_scale))
        return b.cast(result if bias is None else b.add(result, bias), DType.of(dtype))
    raise UnsupportedFormError("it is not converted for float8; widen its operands first")


def _rounded(b: Builder, x: Value, dtype: torch.dtype) -> Float8:
    wide = b.cast(x, DType.FLOAT32)
    if (known := b.known_contents(wide)) is not None:
        return float8_weight(b, torch.tensor(known).to(dtype))
    if dtype is not torch.float8_e4m3fn:
        raise UnsupportedFormError("of the float8 types, TensorRT rounds only to float8_e4m3fn")
    rounded = b.emit(ops.QuantizeDequantize("fp8", np.ones((), np.float32)), wide)
    if torch.tensor(2.0 * _OVERFLOW).to(dtype).float().isnan():  # newer releases saturate, as TensorRT does
        rounded = b.where(b.greater(b.unary("abs", wide), _OVERFLOW), math.nan, rounded)
    return Float8(value=rounded, dtype=dtype)


def for_fallback(importer: Importer, operand: Any) -> Any:
    """A float8 operand as a tensor that torch makes again."""
    if not isinstance(operand, Float8):
        return operand
    return importer.refuse(operand.reason, [operand.value], run=lambda x: [torch.as_tensor(x).to(operand.dtype)])[0]
