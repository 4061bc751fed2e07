"""Fourier transforms and mel filters. ONNX defines its windows as functions of other ops."""

from __future__ import annotations

import numpy as np

from trtcore.sdk import Builder, Size, UnsupportedFormError, Value, normalise_axis, ops
from trtcore_onnx.converters.common import contents_of, dtype_of, ints_in, register, sizes_in

_LARGEST_MEL_MATRIX = 1 << 24


def _is_real(x: Value) -> bool:
    if x.rank < 2 or x.shape[-1] not in (1, 2):
        raise UnsupportedFormError(f"a signal has a last axis of 1, or of 2 if it is complex, and not {x.type}")
    return x.shape[-1] == 1


def _transform(b: Builder, x: Value, axis: int, length: Size | None, inverse: bool, onesided: bool) -> Value:
    is_real, lengths = _is_real(x), None if length is None else [length]
    if onesided and inverse:
        return b.unsqueeze(b.irfft(b.pad(x, [(0, int(is_real))]), [axis], lengths), -1)
    if is_real:
        return b.rfft(b.squeeze(x, -1), [axis], lengths, inverse=inverse, onesided=onesided)
    spectrum = b.fft(x, [axis], lengths, inverse=inverse)
    return b.narrow(spectrum, axis, 0, spectrum.shape[axis] // 2 + 1) if onesided else spectrum


@register("DFT-17")
def dft_with_fixed_axis(
    b: Builder, x: Value, length: Value | None = None, *, axis: int, inverse: int, onesided: int
) -> Value:
    count = None if length is None else sizes_in(b, length)[0]
    return _transform(b, x, normalise_axis(axis, x.rank), count, bool(inverse), bool(onesided))


@register("DFT")
def dft(
    b: Builder, x: Value, length: Value | None = None, axis: Value | None = None, *, inverse: int, onesided: int
) -> Value:
    place = -2 if axis is None else ints_in(b, axis)[0]
    return dft_with_fixed_axis(b, x, length, axis=place, inverse=inverse, onesided=onesided)


@register("STFT")
def stft(
    b: Builder, x: Value, step: Value, window: Value | None = None, length: Value | None = None, *, onesided: int
) -> Value:
    x = b.unsqueeze(x, -1) if x.rank == 2 else x  # as torch's exporter writes a real signal
    size = sizes_in(b, length)[0] if length else window.shape[0] if window else x.shape[1]
    frames = b.frames(b.move_axis(x, 1, -1), size, sizes_in(b, step)[0])
    if window is not None:
        b.guards.equal(window.shape[0], size, "the window must be as long as a frame")
        frames = b.multiply(frames, window)
    return _transform(b, b.move_axis(frames, 1, -1), 2, None, False, bool(onesided))


@register("MelWeightMatrix")
def mel_weight_matrix(b: Builder, *settings: Value, output_datatype: int) -> Value:
    """Triangles whose corners are evenly spaced in mels, and rounded down to whole bins."""
    bands, length, rate, *limits = (contents_of(b, each).item() for each in settings)
    if min(bands, length, rate) < 1 or not 0 <= limits[0] <= limits[1] or bands * length > 2 * _LARGEST_MEL_MATRIX:
        raise UnsupportedFormError(
            f"it needs positive sizes, edges in order, and {_LARGEST_MEL_MATRIX} weights at most"
        )
    lowest, highest = (np.log1p(each / 700) for each in limits)
    hertz = 700 * np.expm1(np.linspace(lowest, highest, bands + 2, endpoint=False))
    hertz[0] = limits[0]  # without the rounding of the way there and back
    corners = (length + 1) * hertz // rate
    if corners[-1] > length // 2 + 1:
        raise UnsupportedFormError("its upper edge lies beyond half the sample rate")
    left, peak, right, bins = corners[:-2], corners[1:-1], corners[2:], np.arange(length // 2 + 1)[:, None]
    slopes = np.where(
        bins < peak, (bins - left) / np.maximum(peak - left, 1), (right - bins) / np.maximum(right - peak, 1)
    )
    return b.constant(np.where(bins == peak, 1, np.maximum(slopes, 0)), dtype_of(output_datatype))


@register("Atan")
def arctangent(b: Builder, x: Value) -> Value:
    """Exporters write a spectrum's phase as atan(imaginary / real). An empty bin gets 0 and not NaN, as in torch.

    Whether a bin comes out as 0 or as rounding noise depends on how the transform is summed.
    """
    quotient = x.producer
    if quotient and quotient.op == ops.Binary("divide") and all(map(_is_of_a_spectrum, quotient.operands)):
        x = b.where(b.logical_and(*(b.equal(each, 0) for each in quotient.operands)), 0, x)
    return b.unary("atan", x)


def _is_of_a_spectrum(x: Value) -> bool:
    while x.producer and isinstance(x.producer.op, ops.Reshape | ops.Transpose | ops.Slice | ops.Gather):
        x = x.producer.operands[0]
    return x.producer is not None and isinstance(x.producer.op, ops.Fourier)
