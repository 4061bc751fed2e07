"""Fourier transforms, short-time ones, and windows."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from trtcore.sdk import (
    Builder,
    Complex,
    DType,
    Size,
    UnsupportedFormError,
    Value,
    complex_numbers,
    normalise_axes,
    size_max,
    size_min,
)
from trtcore_torch.converters.complex_tensors import takes_complex
from trtcore_torch.converters.layout import pad
from trtcore_torch.converters.registry import converters

Signal = Value | Complex
_LEAST_ENVELOPE = 1e-11  # torch's
# Each family's form, and whether it is inverse.
_FAMILIES = {
    "fft": ("c2c", False),
    "ifft": ("c2c", True),
    "rfft": ("r2c", False),
    "ihfft": ("r2c", True),
    "hfft": ("c2r", False),
    "irfft": ("c2r", True),
}


def _transform(
    form: str,
    inverse: bool,
    b: Builder,
    x: Signal,
    lengths: Sequence[Size] | None,
    axes: Sequence[int] | None,
    norm: str | None,
) -> Signal:
    if axes is None:
        axes = range(-len(lengths), 0) if lengths is not None else range(x.rank)
    if not axes:
        return complex_numbers.lifted(b, x)
    if lengths is not None:
        whole = [x.shape[axis] for axis in axes]
        whole[-1] = 2 * (whole[-1] - 1) if form == "c2r" else whole[-1]
        lengths = [own if given == -1 else given for given, own in zip(lengths, whole, strict=True)]
    norm = norm or "backward"
    if form == "c2r":
        return b.irfft(complex_numbers.lifted(b, x).pairs(b), axes, lengths, inverse=inverse, norm=norm)
    if isinstance(x, Complex):
        return Complex.of_pairs(b, b.fft(x.pairs(b), axes, lengths, inverse=inverse, norm=norm))
    return Complex.of_pairs(b, b.rfft(x, axes, lengths, inverse=inverse, norm=norm, onesided=form == "r2c"))


def _along_one(
    form: str, inverse: bool, b: Builder, x: Signal, length: Size | None, axis: int, norm: str | None
) -> Signal:
    return _transform(form, inverse, b, x, None if length is None else [length], [axis], norm)


for _name, _settings in _FAMILIES.items():
    takes_complex(f"aten.fft_{_name}.default")(functools.partial(_along_one, *_settings))
    takes_complex(f"aten.fft_{_name}2.default", f"aten.fft_{_name}n.default")(functools.partial(_transform, *_settings))


def _norm_named(code: int, inverse: bool) -> str:
    """The kernels number their scales: none, by the root of the length, and by the length."""
    return "ortho" if code == 1 else "backward" if inverse == (code == 2) else "forward"


@takes_complex("aten._fft_c2c.default")
def kernel_c2c(b: Builder, x: Complex, axes: Sequence[int], scale: int, forward: bool) -> Signal:
    return _transform("c2c", not forward, b, x, None, axes, _norm_named(scale, not forward))


@takes_complex("aten._fft_r2c.default")
def kernel_r2c(b: Builder, x: Value, axes: Sequence[int], scale: int, onesided: bool) -> Signal:
    return _transform("r2c" if onesided else "c2c", False, b, x, None, axes, _norm_named(scale, False))


@takes_complex("aten._fft_c2r.default")
def kernel_c2r(b: Builder, x: Complex, axes: Sequence[int], scale: int, length: Size) -> Signal:
    return _transform("c2r", True, b, x, [*[-1] * (len(axes) - 1), length], axes, _norm_named(scale, True))


def _shifted(inverse: bool, b: Builder, x: Signal, axes: Sequence[int] | None) -> Signal:
    return complex_numbers.partwise(lambda part: _rolled(b, part, axes, inverse), x)


def _rolled(b: Builder, x: Value, axes: Sequence[int] | None, inverse: bool) -> Value:
    for axis in normalise_axes(axes, x.rank):
        size = x.shape[axis]
        x = b.gather(x, b.remainder(b.add(b.iota(size), (size + (not inverse)) // 2), size_max(size, 1)), axis)
    return x


takes_complex("aten.fft_fftshift")(functools.partial(_shifted, False))
takes_complex("aten.fft_ifftshift")(functools.partial(_shifted, True))


@converters.register("aten.fft_fftfreq.default")
def frequencies(b: Builder, count: int, spacing: float, *, dtype: DType) -> Value:
    return b.constant(np.fft.fftfreq(count, spacing) if count else np.zeros(0), dtype)


@converters.register("aten.fft_rfftfreq.default")
def positive_frequencies(b: Builder, count: int, spacing: float, *, dtype: DType) -> Value:
    return b.constant(np.arange(count // 2 + 1) / np.float64(count * spacing or math.nan), dtype)


def _whole_window(b: Builder, window: Signal | None, length: int | None, n_fft: int, dtype: DType) -> Signal:
    """In the middle of a frame. With none given, it is all ones."""
    window = b.full((length or n_fft,), 1, dtype) if window is None else window
    spare = n_fft - window.shape[0]
    return complex_numbers.partwise(lambda part: b.pad(part, [(spare // 2, spare - spare // 2)]), window)


def _times(b: Builder, x: Signal, y: Signal) -> Signal:
    return b.multiply(x, y) if isinstance(x, Value) and isinstance(y, Value) else complex_numbers.multiply(b, x, y)


def _over(b: Builder, x: Signal, y: Signal) -> Signal:
    return b.divide(x, y) if isinstance(x, Value) and isinstance(y, Value) else complex_numbers.divide(b, x, y)


@takes_complex("aten.stft.center")
def centred_stft(
    b: Builder,
    x: Signal,
    n_fft: int,
    hop: int | None,
    window_length: int | None,
    window: Signal | None,
    center: bool,
    pad_mode: str,
    normalized: bool,
    onesided: bool | None,
    return_complex: bool | None,
    align_to_window: bool | None,
) -> Signal:
    is_complex = isinstance(x, Complex) or isinstance(window, Complex)
    spare = (n_fft - (window_length or n_fft)) // 2 if align_to_window else 0
    margins = [n_fft // 2 if center else spare] * 2
    step = n_fft // 4 if hop is None else hop
    frames = complex_numbers.partwise(lambda part: b.frames(pad(b, part, margins, pad_mode, 0), n_fft, step), x)
    if window is not None or window_length not in (None, n_fft):
        frames = _times(b, frames, _whole_window(b, window, window_length, n_fft, complex_numbers.parts(x)[0].dtype))
    form = "r2c" if (not is_complex if onesided is None else onesided) else "c2c"
    spectra = _along_one(form, False, b, frames, None, -1, "ortho" if normalized else None)
    pairs = b.move_axis(complex_numbers.lifted(b, spectra).pairs(b), -2, -3)
    return Complex.of_pairs(b, pairs) if (is_complex if return_complex is None else return_complex) else pairs


@takes_complex("aten.stft.default")
def stft(
    b: Builder, x: Signal, n_fft: int, hop: int | None, window_length: int | None, window: Signal | None, *rest: Any
) -> Signal:
    return centred_stft(b, x, n_fft, hop, window_length, window, False, "constant", *rest)


@takes_complex("aten.istft", "trtcore.istft")
def istft(
    b: Builder,
    z: Complex,
    n_fft: int,
    hop: int | None,
    window_length: int | None,
    window: Signal | None,
    center: bool,
    normalized: bool,
    onesided: bool | None,
    length: Size | None,
    return_complex: bool,
) -> Signal:
    step, count = n_fft // 4 if hop is None else hop, z.shape[-1]
    spectra = Complex.of_pairs(b, b.move_axis(z.pairs(b), -2, -3))
    frames = _along_one(
        "c2c" if return_complex else "c2r", True, b, spectra, n_fft, -1, "ortho" if normalized else None
    )
    window = _whole_window(b, window, window_length, n_fft, z.real.dtype)
    start, total = n_fft // 2 if center else 0, n_fft + step * (count - 1)
    wanted = total - 2 * start if length is None else length
    kept = size_min(wanted, total - start)

    def added(x: Value) -> Value:
        return b.narrow(b.overlap_add(x, step), -1, start, kept)

    signal = complex_numbers.partwise(added, _times(b, frames, window))
    envelope = complex_numbers.partwise(lambda x: added(b.broadcast_to(x, (count, n_fft))), _times(b, window, window))
    known = b.known_contents(envelope) if isinstance(envelope, Value) else None
    if known is not None and (np.abs(known) < _LEAST_ENVELOPE).any():
        raise UnsupportedFormError("its windows leave a sample uncovered, so the signal cannot be recovered")
    quotient = _over(b, signal, envelope)
    return complex_numbers.partwise(lambda x: b.pad(x, [(0, wanted - kept)]), quotient)


def _cosine_window(weights: Sequence[float], b: Builder, length: int, periodic: bool = True, *, dtype: DType) -> Value:
    return b.full((1,), 1, dtype) if length == 1 else b.cosine_window(length, weights, periodic, dtype)


converters.register("aten.hann_window")(functools.partial(_cosine_window, (0.5, 0.5)))
converters.register("aten.blackman_window")(functools.partial(_cosine_window, (0.42, 0.5, 0.08)))


@converters.register("aten.hamming_window")
def hamming_window(
    b: Builder, length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, *, dtype: DType
) -> Value:
    return _cosine_window((alpha, beta), b, length, periodic, dtype=dtype)


@converters.register("aten.bartlett_window")
def bartlett_window(b: Builder, length: int, periodic: bool = True, *, dtype: DType) -> Value:
    return b.constant(np.bartlett(length + (periodic and length > 1))[:length], dtype)


@converters.register("aten.kaiser_window")
def kaiser_window(b: Builder, length: int, periodic: bool = True, beta: float = 12.0, *, dtype: DType) -> Value:
    return b.constant(np.kaiser(length + (periodic and length > 1), beta)[:length], dtype)
