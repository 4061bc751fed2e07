"""Fourier transforms. Complex numbers come and go as pairs of floats, along a last axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from trtcore.conformance.catalogue import Family, H, N, between, case, constant, normal, uniform
from trtcore.ir import Array

family = Family("signals")


def _pairs(z: Array) -> Array:
    return np.stack([z.real, z.imag], -1)


def _complex(pairs: Array) -> Any:
    return pairs[..., 0] + 1j * pairs[..., 1]


@family.op
def fft(x: Array, *, inverse: bool) -> Array:
    """Along axis 1 of [batch, length, 2]: real and imaginary parts. The inverse divides by the length."""
    return _pairs((np.fft.ifft if inverse else np.fft.fft)(_complex(x)))


@family.op
def rfft(x: Array) -> Array:
    """From [batch, length] to [batch, length // 2 + 1, 2]."""
    return _pairs(np.fft.rfft(x))


@family.op
def irfft(x: Array) -> Array:
    """From [batch, bins, 2] to [batch, 2 * (bins - 1)]."""
    return np.fft.irfft(_complex(x))


@family.op
def stft(x: Array, window: Array, *, hop: int) -> Array:
    """The `rfft` of each windowed frame of [batch, length], with no padding, as [batch, frames, bins, 2]."""
    starts = range(0, x.shape[1] - len(window) + 1, hop)
    return np.stack([rfft(x[:, start : start + len(window)] * window) for start in starts], 1)


case("fft", "dynamic_length", normal(N, H, 2), inverse=False)
case("fft", "long_inverse", normal(2, 360, 2), inverse=True)
case("rfft", "dynamic_length", normal(N, H))
case("irfft", "dynamic_length", normal(N, H, 2))
case("stft", "dynamic_length", normal(N, between("samples", 24, 37, 64)), constant(uniform(0.2, 1, 16)), hop=6)
