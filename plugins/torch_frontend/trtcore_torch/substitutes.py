"""Stand-ins, while a module is exported, for functions whose own trace fixes a dynamic size or fails."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from trtcore_torch.converters.windows import pool_settings
from trtcore_torch.signal_substitutes import SIGNAL_SUBSTITUTES
from trtcore_torch.vision_substitutes import is_nms, nms_of_any_count

_INDICES = (torch.int32, torch.int64)
_RECURRENT = {"lstm": torch.lstm, "gru": torch.gru, "tanh": torch.rnn_tanh, "relu": torch.rnn_relu}


@torch.library.custom_op("trtcore::recurrent", mutates_args=())
def _recurrent(
    x: Tensor,
    initial: list[Tensor],
    weights: list[Tensor],
    kind: str,
    biased: bool,
    layers: int,
    both_ways: bool,
    batch_first: bool,
) -> list[Tensor]:
    function: Any = _RECURRENT[kind]
    states = initial if kind == "lstm" else initial[0]
    return [
        each.contiguous() for each in function(x, states, weights, biased, layers, 0.0, False, both_ways, batch_first)
    ]


@_recurrent.register_fake
def _recurrent_types(x: Tensor, initial: list[Tensor], *settings: Any) -> list[Tensor]:
    both_ways = settings[-2]
    output = x.new_empty(*x.shape[:2], initial[0].shape[-1] * (1 + both_ways))
    return [output, *(each.new_empty(each.shape) for each in initial)]


def _whole_layer(kind: str, *args: Any) -> Any:
    x, initial, weights, biased, layers, dropout, training, both_ways, batch_first = args
    if not isinstance(biased, bool) or (dropout and training):  # a packed sequence, or one that is random
        return NotImplemented
    states = list(initial) if kind == "lstm" else [initial]
    return tuple(_recurrent(x, states, list(weights), kind, biased, layers, both_ways, batch_first))


@torch.library.custom_op("trtcore::pool", mutates_args=())
def _pool(x: Tensor, kind: str, geometry: list[int], ceil_mode: bool, counts_padding: bool) -> Tensor:
    """`geometry` has the window, the strides, the padding and the dilations, one after another."""
    window, strides, padding, dilations = pool_settings(geometry)
    rest = (dilations, ceil_mode) if kind == "max" else (ceil_mode, counts_padding)
    result: Tensor = getattr(F, f"{kind}_pool{len(window)}d")(x, window, strides, padding, *rest)
    return result.contiguous()


@_pool.register_fake
def _pool_type(x: Tensor, kind: str, geometry: list[int], ceil_mode: bool, counts_padding: bool) -> Tensor:
    count, sizes = len(geometry) // 4, []
    for length, size, stride, amount, gap in zip(x.shape[-count:], *pool_settings(geometry), strict=True):
        room = length + 2 * amount - gap * (size - 1) - 1
        last = (
            torch.sym_min((room + stride - 1) // stride, (length + amount - 1) // stride)
            if ceil_mode
            else room // stride
        )
        sizes.append(last + 1)
    return x.new_empty(*x.shape[:-count], *sizes)


def _pool_of_dynamic_size(kind: str, count: int, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """torch fixes the length for one axis, and torch 2.11 each size's remainder by the stride."""
    extras = (
        ("dilation", "ceil_mode", "return_indices")
        if kind == "max"
        else ("ceil_mode", "count_include_pad", "divisor_override")
    )
    given = dict(zip(("kernel_size", "stride", "padding", *extras), args, strict=False)) | kwargs
    settings = (
        given["kernel_size"],
        given.get("stride") or given["kernel_size"],
        given.get("padding", 0),
        given.get("dilation", 1),
    )
    listed = [list(each) if isinstance(each, tuple | list) else [each] for each in settings]
    geometry = [number for each in listed for number in (each * count if len(each) == 1 else each)]
    is_plain = (
        all(type(each) is int for each in geometry)
        and not given.get("return_indices")
        and not given.get("divisor_override")
    )
    if not is_plain or len(geometry) != 4 * count or all(type(size) is int for size in input.shape[-count:]):
        return NotImplemented
    return _pool(input, kind, geometry, given.get("ceil_mode", False), given.get("count_include_pad", True))


def _fake_quantize(input: Tensor, scale: Any, zero_point: Any, quant_min: int, quant_max: int) -> Tensor:
    levels = (torch.round(input.float() * (1 / scale)) + zero_point).clamp(quant_min, quant_max)
    result: Tensor = ((levels - zero_point) * scale).reshape(input.shape).to(input.dtype)
    return result


def _fake_quantize_channels(
    input: Tensor, scale: Tensor, zero_point: Tensor, axis: int, quant_min: int, quant_max: int
) -> Any:
    if zero_point.is_floating_point():
        return NotImplemented
    return _fake_quantize(input.movedim(axis, -1), scale, zero_point, quant_min, quant_max).movedim(-1, axis)


def _index(x: Any, index: Any) -> Any:
    """torch 2.11 cannot trace a 0-d tensor as an index, but can trace the number in it."""
    items = index if isinstance(index, tuple) else (index,)
    tensors = [each for each in items if isinstance(each, Tensor | list)]
    if not tensors or not all(
        isinstance(each, Tensor) and not each.dim() and each.dtype in _INDICES for each in tensors
    ):
        return NotImplemented
    return x[tuple(each.item() if isinstance(each, Tensor) else each for each in items)]


_SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    **{function: functools.partial(_whole_layer, kind) for kind, function in _RECURRENT.items()},
    Tensor.__getitem__: _index,
    **SIGNAL_SUBSTITUTES,
    **{
        getattr(F, f"{kind}_pool{count}d"): functools.partial(_pool_of_dynamic_size, kind, count)
        for kind in ("max", "avg")
        for count in (1, 2, 3)
    },
    torch.fake_quantize_per_tensor_affine: _fake_quantize,
    torch.fake_quantize_per_channel_affine: _fake_quantize_channels,
}


class Substitutes(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        substitute = nms_of_any_count if is_nms(func) else _SUBSTITUTES.get(func)
        result = NotImplemented if substitute is None else substitute(*args, **(kwargs or {}))
        return func(*args, **(kwargs or {})) if result is NotImplemented else result
