"""Fourier transforms, frames and windows.

A complex tensor is held as pairs: a last axis of 2 has the real and the imaginary part, and `axes` do not count it.
`lengths` cut or zero-pad the signal on those axes. `norm` is NumPy's: backward, forward or ortho.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from trtcore.builder.control import Control
from trtcore.builder.core import DTypeLike, normalise_axis
from trtcore.errors import GraphError, UnsupportedFormError
from trtcore.ir import DType, Size, Value, ceil_divide, product, provably_equal, size_max, size_min
from trtcore.ops.signals import Fourier


class Signals(Control):
    def fft(
        self,
        x: Value,
        axes: Sequence[int] = (-1,),
        lengths: Sequence[Size] | None = None,
        *,
        inverse: bool = False,
        norm: str = "backward",
    ) -> Value:
        """NumPy's `fftn` or `ifftn`, from pairs to pairs."""
        return self._transformed("c2c", x, axes, lengths, inverse, norm)

    def rfft(
        self,
        x: Value,
        axes: Sequence[int] = (-1,),
        lengths: Sequence[Size] | None = None,
        *,
        inverse: bool = False,
        norm: str = "backward",
        onesided: bool = True,
    ) -> Value:
        """NumPy's `rfftn`, from a real tensor to pairs; with `inverse`, SciPy's `ihfftn`.

        If `onesided`, the last of the axes keeps only its first `length // 2 + 1` terms.
        """
        return self._transformed("r2c", x, axes, lengths, inverse, norm, onesided)

    def irfft(
        self,
        x: Value,
        axes: Sequence[int] = (-1,),
        lengths: Sequence[Size] | None = None,
        *,
        inverse: bool = True,
        norm: str = "backward",
    ) -> Value:
        """NumPy's `irfftn`, from pairs to a real tensor; without `inverse`, SciPy's `hfftn`."""
        return self._transformed("c2r", x, axes, lengths, inverse, norm)

    def frames(self, x: Value, length: Size, hop: Size) -> Value:
        """Windows of the last axis, each `hop` after the one before: [..., samples] to [..., frames, length]."""
        self.guards.require(1, "<=", hop, "frames need a hop of 1 or more")
        self.guards.require(length, "<=", x.shape[normalise_axis(-1, x.rank)], "the signal must hold one frame")
        starts = self.multiply(self.iota((x.shape[-1] - length) // hop + 1), hop)
        return self.gather(x, self.add(self.unsqueeze(starts, 1), self.iota(length)), -1)

    def overlap_add(self, x: Value, hop: int) -> Value:
        """The sum of frames, each `hop` after the one before: [..., frames, length] to [..., samples]."""
        if x.rank < 2 or hop < 1:
            raise GraphError(f"{x.type} cannot be added up as frames with a hop of {hop}")
        *batch, count, length = x.shape
        rows, parts = product(batch), ceil_divide(length, hop)
        hops = self.reshape(self.pad(x, [(0, parts * hop - length)]), (rows, count, parts, hop))
        # Read back in rows that are one hop shorter, each row of the padded parts is one hop later than the last.
        padded = self.pad(self.transpose(hops, (0, 2, 1, 3)), [(0, parts), (0, 0)])
        span = (count + parts - 1) * hop
        skewed = self.narrow(self.reshape(padded, (rows, parts * (span + hop))), 1, 0, parts * span)
        total = self.reduce("sum", self.reshape(skewed, (rows, parts, span)), 1)
        samples = (count - 1) * hop + length
        return self.reshape(self.narrow(total, 1, 0, samples), (*batch, samples))

    def cosine_window(
        self, length: Size, weights: Sequence[float], periodic: bool = True, dtype: DTypeLike = DType.FLOAT32
    ) -> Value:
        """`w0 - w1 * cos(t) + w2 * cos(2 * t) - ...` over one turn, as Hann's, Hamming's and Blackman's windows are."""
        wide = DType.FLOAT64 if dtype == DType.FLOAT64 else DType.FLOAT32
        period = size_max(length if periodic else length - 1, 1)
        turn = self.multiply(self.iota(length, wide), self.divide(2 * math.pi, self.tensor(period, wide)))
        total = self.full((length,), weights[0], wide)
        for order, weight in enumerate(weights[1:], 1):
            wave = self.unary("cos", self.multiply(turn, order))
            total = self.add(total, self.multiply(wave, weight * (-1) ** order))
        return self.cast(total, dtype)

    def _transformed(
        self,
        form: str,
        x: Value,
        axes: Sequence[int],
        lengths: Sequence[Size] | None,
        inverse: bool,
        norm: str,
        onesided: bool = True,
    ) -> Value:
        if norm not in ("backward", "forward", "ortho"):
            raise GraphError(f"there is no norm {norm!r}; use backward, forward or ortho")
        if form != "r2c" and x.shape[-1:] != (2,):
            raise GraphError(f"complex numbers are pairs along the last axis, which {x.type} does not have")
        axes = [normalise_axis(axis, x.rank - (form != "r2c")) for axis in axes]
        if not axes or len(set(axes)) < len(axes) or (lengths is not None and len(lengths) != len(axes)):
            raise UnsupportedFormError("a Fourier transform needs one or more distinct axes, and a length for each")
        if lengths is None:
            lengths = [x.shape[axis] for axis in axes]
            lengths[-1] = 2 * (lengths[-1] - 1) if form == "c2r" else lengths[-1]
        x = self.as_float(x)
        y = self.cast(x, DType.FLOAT32) if x.dtype.is_half else x
        others = [(Fourier("c2c", length, inverse), axis) for axis, length in zip(axes[:-1], lengths, strict=False)]
        last = Fourier(form, lengths[-1], inverse), axes[-1]
        for op, axis in [*others, last] if form == "c2r" else [last, *others[::-1]]:
            y = self._along(op, y, axis, onesided)
        if norm == "ortho" or inverse == (norm == "backward"):
            count = self.tensor(product(lengths), y.dtype)
            y = self.divide(y, self.unary("sqrt", count) if norm == "ortho" else count)
        return self.cast(y, x.dtype)

    def _along(self, op: Fourier, x: Value, axis: int, onesided: bool) -> Value:
        size, wanted = x.shape[axis], op.length // 2 + 1 if op.form == "c2r" else op.length
        if not provably_equal(size, wanted):
            kept = size_min(size, wanted)
            x = self.pad(self.narrow(x, axis, 0, kept), [(0, wanted - kept), *[(0, 0)] * (x.rank - 1 - axis)])
        y = self.emit(op, self.move_axis(x, axis, -1 if op.form == "r2c" else -2))
        if op.form == "r2c" and not onesided:
            steps = self.iota(op.length)
            mirrored = self.subtract(op.length, steps)
            is_conjugate = self.logical_and(self.unsqueeze(self.less(mirrored, steps), 1), self.constant([False, True]))
            y = self.gather(y, self.minimum(steps, mirrored), -2)
            y = self.where(is_conjugate, self.unary("negative", y), y)
        return self.move_axis(y, -1 if op.form == "c2r" else -2, axis)
