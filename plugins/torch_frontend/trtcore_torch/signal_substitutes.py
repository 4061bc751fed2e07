"""Stand-ins, while a module is exported, for the signal functions whose own trace fixes a dynamic size."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true


@torch.library.custom_op("trtcore::istft", mutates_args=())
def _istft(
    z: Tensor,
    n_fft: int,
    hop_length: int | None,
    win_length: int | None,
    window: Tensor | None,
    center: bool,
    normalized: bool,
    onesided: bool | None,
    length: int | None,
    return_complex: bool,
) -> Tensor:
    settings = n_fft, hop_length, win_length, window, center, normalized, onesided, length, return_complex
    return torch.istft(z, *settings).contiguous()


@_istft.register_fake
def _istft_type(z: Tensor, *settings: Any) -> Tensor:
    length, return_complex = settings[-2:]
    return z.new_empty(*z.shape[:-2], length, dtype=z.dtype if return_complex else z.dtype.to_real())


def _istft_of_dynamic_length(input: Tensor, *args: Any, **kwargs: Any) -> Any:
    defaults = dict.fromkeys(("n_fft", "hop_length", "win_length", "window"))
    defaults |= {"center": True, "normalized": False, "onesided": None, "length": None, "return_complex": False}
    given = defaults | dict(zip(defaults, args, strict=False)) | kwargs
    is_traceable = given["length"] is None or not (_is_dynamic(given["length"]) or _is_dynamic(input.shape[-1]))
    return NotImplemented if is_traceable else _istft(input, *given.values())


def _frequencies(onesided: bool, n: Any, d: Any = 1.0, *, dtype: Any = None, device: Any = None, **rest: Any) -> Any:
    if not _is_dynamic(n) or rest:
        return NotImplemented
    steps = torch.arange(n // 2 + 1 if onesided else n, device=device)
    steps = steps if onesided else torch.where(2 * steps < n, steps, steps - n)
    return steps.to(dtype or torch.get_default_dtype()) / n / d


def _window(weights: Sequence[float], window_length: Any, periodic: bool = True, *rest: Any, **settings: Any) -> Any:
    if not _is_dynamic(length := window_length) or rest or settings.keys() - {"dtype", "device"}:
        return NotImplemented
    steps = torch.arange(length, device=settings.get("device")).to(settings.get("dtype") or torch.get_default_dtype())
    turn = steps * (2 * math.pi) / (length if periodic else length - 1)
    window: Any = sum(weight * torch.cos(order * turn) for order, weight in enumerate(weights))
    return window.where(torch.full_like(steps, length) > 1, 1)


def _is_dynamic(size: Any) -> bool:
    return isinstance(size, torch.SymInt)


def _resizing_transform(name: str, input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """torch asks whether to cut the signal or to pad it. Padding and then cutting is right for every length."""
    is_single = name[-1] == "t"
    given = dict(zip(("n" if is_single else "s", "dim", "norm"), args, strict=False)) | kwargs
    lengths, axes = given.get("n" if is_single else "s"), given.get("dim")
    if lengths is None or "out" in given:
        return NotImplemented
    lengths = list(lengths) if isinstance(lengths, tuple | list) else [lengths]
    axes = range(-len(lengths), 0) if axes is None else axes if isinstance(axes, tuple | list) else [axes]
    if len(axes) != len(lengths) or any(type(each) is int and each < 1 for each in lengths):
        return NotImplemented
    if name.startswith(("irfft", "hfft")):
        lengths[-1] = lengths[-1] // 2 + 1
    for axis, length in zip(axes, lengths, strict=True):
        size = input.shape[axis]
        if not statically_known_true(size >= length) and not (type(size) is type(length) is int):
            input = F.pad(input, [0, 0] * (input.dim() - 1 - axis % input.dim()) + [0, length])
        if not statically_known_true(input.shape[axis] <= length):
            input = input.narrow(axis, 0, length)
    return getattr(torch.fft, name)(input, **given)


def _mean(input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """torch fixes the sizes of a complex tensor."""
    if not input.is_complex() or kwargs.keys() & {"dtype", "out"}:
        return NotImplemented
    return torch.complex(input.real.mean(*args, **kwargs), input.imag.mean(*args, **kwargs))


_TRANSFORMS = [kind + rank for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft") for rank in ("", "2", "n")]
SIGNAL_SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    **{getattr(torch.fft, name): functools.partial(_resizing_transform, name) for name in _TRANSFORMS},
    torch.hann_window: functools.partial(_window, (0.5, -0.5)),
    torch.hamming_window: functools.partial(_window, (0.54, -0.46)),
    torch.blackman_window: functools.partial(_window, (0.42, -0.5, 0.08)),
    torch.mean: _mean,
    Tensor.mean: _mean,
    torch.istft: _istft_of_dynamic_length,
    Tensor.istft: _istft_of_dynamic_length,
    torch.fft.fftfreq: functools.partial(_frequencies, False),
    torch.fft.rfftfreq: functools.partial(_frequencies, True),
}
