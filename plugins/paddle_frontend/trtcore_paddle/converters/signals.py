"""Fourier transforms and frames, and the ops that make complex tensors and take them apart."""

from __future__ import annotations

from collections.abc import Callable

from trtcore.sdk import Builder, Complex, Value, complex_numbers
from trtcore_paddle.converters.common import ConverterT, register

TAKE_COMPLEX = {"builtin.combine", "builtin.split", "builtin.slice"}  # the converters that get a `Complex` as it is


def _takes_complex(names: str) -> Callable[[ConverterT], ConverterT]:
    TAKE_COMPLEX.update(f"pd_op.{name}" for name in names.split())
    return register(names)


from_pairs = _takes_complex("as_complex")(lambda b, pairs: Complex.of_pairs(b, pairs))
to_pairs = _takes_complex("as_real")(lambda b, z: z.pairs(b))
from_parts = _takes_complex("complex")(lambda b, real, imag: Complex.of(b, real, imag))
real_part = _takes_complex("real")(lambda b, x: complex_numbers.parts(x)[0])
imaginary_part = _takes_complex("imag")(lambda b, z: z.imag)
conjugate = _takes_complex("conj")(complex_numbers.conjugate)
angle = _takes_complex("angle")(complex_numbers.angle)


@_takes_complex("fft_c2c")
def fft_c2c(b: Builder, x: Complex, *, axes: list[int], normalization: str, forward: bool) -> Complex:
    return Complex.of_pairs(b, b.fft(x.pairs(b), axes, inverse=not forward, norm=normalization))


@_takes_complex("fft_r2c")
def fft_r2c(b: Builder, x: Value, *, axes: list[int], normalization: str, forward: bool, onesided: bool) -> Complex:
    return Complex.of_pairs(b, b.rfft(x, axes, inverse=not forward, norm=normalization, onesided=onesided))


@_takes_complex("fft_c2r")
def fft_c2r(b: Builder, x: Complex, *, axes: list[int], normalization: str, forward: bool, last_dim_size: int) -> Value:
    lengths = [*(x.shape[axis] for axis in axes[:-1]), last_dim_size] if last_dim_size else None
    return b.irfft(x.pairs(b), axes, lengths, inverse=not forward, norm=normalization)


@_takes_complex("stft")
def stft(
    b: Builder, x: Value, window: Value, *, n_fft: int, hop_length: int, normalized: bool, onesided: bool
) -> Complex:
    frames = b.multiply(b.frames(x, n_fft, hop_length), window)
    spectra = b.rfft(frames, norm="ortho" if normalized else "backward", onesided=onesided)
    return Complex.of_pairs(b, b.move_axis(spectra, -2, -3))


@register("frame")
def frame(b: Builder, x: Value, *, frame_length: int, hop_length: int, axis: int) -> Value:
    """For axis 0, it gives [frames, length, ...]; for axis -1, [..., length, frames]."""
    frames = b.frames(b.move_axis(x, axis, -1), frame_length, hop_length)
    return b.move_axis(frames, -1, -2) if axis else b.move_axis(b.move_axis(frames, -1, 0), -1, 0)


@register("overlap_add")
def overlap_add(b: Builder, x: Value, *, hop_length: int, axis: int) -> Value:
    frames = b.move_axis(x, -1, -2) if axis else b.move_axis(b.move_axis(x, 0, -1), 0, -1)
    return b.move_axis(b.overlap_add(frames, hop_length), -1, axis)
