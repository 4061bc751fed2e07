"""Fourier transforms. A complex tensor is a real one with a last axis of 2: the real and the imaginary part."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trtcore.ir import Array, Cost, Guards, Op, Size, TensorType, bounds, ceil_divide, product, resolve
from trtcore.ops.rules import need, need_floats, need_shape


@dataclass(frozen=True)
class Fourier(Op):
    """The unscaled DFT of each row: `y[k] = sum(x[j] * exp(-2πi * j * k / length))`, with +2πi if `inverse`.

    The form is c2c, r2c or c2r. Beside a real side, the complex one has only the first `length // 2 + 1` terms, of
    which the others are the conjugates.
    """

    name = "fourier"
    form: str
    length: Size
    inverse: bool = False

    def infer(self, guards: Guards, x: TensorType) -> TensorType:
        need(self.form in ("c2c", "r2c", "c2r"), f"there is no form {self.form!r}")
        need_floats(x)
        guards.require(1, "<=", self.length, "a Fourier transform needs one point or more")
        whole, half = self.length, self.length // 2 + 1
        taken = {"c2c": (whole, 2), "r2c": (whole,), "c2r": (half, 2)}[self.form]
        given = {"c2c": (whole, 2), "r2c": (half, 2), "c2r": (whole,)}[self.form]
        need(x.rank >= len(taken), f"the operand needs {len(taken)} axes or more")
        batch = x.shape[: -len(taken)]
        need_shape(guards, x, (*batch, *taken), "the operand")
        return x.with_shape((*batch, *given))

    def evaluate(self, x: Array) -> Array:
        wide = np.ascontiguousarray(x, np.float64)
        if self.form == "c2r":
            z = wide.view(np.complex128)[..., 0]
            return np.fft.irfft(z if self.inverse else z.conj(), resolve(self.length, {}), norm="forward")
        if self.form == "r2c":
            y = np.fft.rfft(wide)
            # Unlike a negation, it leaves the zeros positive, on whose sign an angle depends.
            return np.stack([y.real, 0 - y.imag if self.inverse else y.imag], -1)
        z = wide.view(np.complex128)[..., 0]
        y = np.fft.ifft(z, norm="forward") if self.inverse else np.fft.fft(z)
        return np.stack([y.real, y.imag], -1)

    def cost(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Cost:
        """The usual count for an FFT, `5 n log2(n)`, and half of it if a side is real."""
        rows = product(operands[0].shape[: -1 if self.form == "r2c" else -2])
        stages = max(int(min(bounds(self.length)[1], 2**32) - 1).bit_length(), 1)
        return Cost(ceil_divide(5 * stages * rows * self.length, 1 if self.form == "c2c" else 2))
