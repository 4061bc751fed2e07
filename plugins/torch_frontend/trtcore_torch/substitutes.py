"""Stand-ins, while a module is exported, for functions whose own trace fixes a dynamic size or fails."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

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
def _recurrent_types(
    x: Tensor,
    initial: list[Tensor],
    weights: list[Tensor],
    kind: str,
    biased: bool,
    layers: int,
    both_ways: bool,
    batch_first: bool,
) -> list[Tensor]:
    output = x.new_empty(*x.shape[:2], initial[0].shape[-1] * (1 + both_ways))
    return [output, *(each.new_empty(each.shape) for each in initial)]


def _whole_layer(kind: str, *args: Any) -> Any:
    x, initial, weights, biased, layers, dropout, training, both_ways, batch_first = args
    if not isinstance(biased, bool) or (dropout and training):  # a packed sequence, or one that is random
        return NotImplemented
    states = list(initial) if kind == "lstm" else [initial]
    return tuple(_recurrent(x, states, list(weights), kind, biased, layers, both_ways, batch_first))


def _max_pool1d(
    input: Tensor,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Any:
    if return_indices:
        return NotImplemented
    settings = zip((1, 1, 0, 1), (kernel_size, stride or kernel_size, padding, dilation), strict=True)
    window, strides, amounts, gaps = ([first, each if isinstance(each, int) else each[0]] for first, each in settings)
    return torch.max_pool2d(input.unsqueeze(-2), window, strides, amounts, gaps, ceil_mode).squeeze(-2)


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
    torch.nn.functional.max_pool1d: _max_pool1d,
    torch.fake_quantize_per_tensor_affine: _fake_quantize,
    torch.fake_quantize_per_channel_affine: _fake_quantize_channels,
}


class Substitutes(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        result = _SUBSTITUTES[func](*args, **(kwargs or {})) if func in _SUBSTITUTES else NotImplemented
        return func(*args, **(kwargs or {})) if result is NotImplemented else result
