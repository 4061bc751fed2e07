"""The magnitudes that a value takes, in bounded memory, and where to cut them off."""

from __future__ import annotations

import math

import numpy as np

from trtcore.ir import Array
from trtcore.options import CALIBRATION_METHODS

METHODS = CALIBRATION_METHODS  # its released name
_BINS = 4096
_LEVELS = 128
_CUTS_TRIED = 256


class Histogram:
    """Its range is a power of two. When that doubles, neighbouring bins merge."""

    def __init__(self) -> None:
        self._largest = 0.0
        self._top = 0.0
        self._counts = np.zeros(_BINS, np.int64)

    def add(self, array: Array) -> None:
        """Zeros are left out: every step represents them exactly."""
        magnitudes = np.abs(array[np.isfinite(array) & (array != 0)]).astype(np.float32, copy=False)
        if not magnitudes.size:
            return
        self._largest = max(self._largest, float(magnitudes.max()))
        self._top = self._top or 2.0 ** math.frexp(self._largest)[1]
        while self._largest >= self._top:
            self._counts = np.pad(self._counts.reshape(-1, 2).sum(1), (0, _BINS // 2))
            self._top *= 2
        self._counts += np.bincount((magnitudes / np.float64(self._top / _BINS)).astype(np.intp), minlength=_BINS)

    def largest(self) -> float:
        return self._largest

    def cut_off(self, method: str, percentile: float) -> float:
        if method == "minmax" or not self._largest:
            return self._largest
        if method == "percentile":
            bins = int(np.searchsorted(self._counts.cumsum(), self._counts.sum() * percentile / 100)) + 1
        else:
            used = len(np.trim_zeros(self._counts, "b"))
            bins = min(np.linspace(used, _LEVELS, _CUTS_TRIED).astype(int).tolist(), key=self._divergence)
        return min(bins * self._top / _BINS, self._largest)

    def _divergence(self, bins: int) -> float:
        """Kullback-Leibler, from the values saturated at this bin to what the levels make of those below it."""
        kept = self._counts[:bins].astype(np.float64)
        saturated = kept.copy()
        saturated[-1] += self._counts[bins:].sum()
        is_used, level = saturated > 0, np.arange(bins) * _LEVELS // bins
        quantised = (np.bincount(level, kept) / np.maximum(np.bincount(level, is_used), 1))[level][is_used]
        if not quantised.all():
            return math.inf
        shares = saturated[is_used] / saturated.sum()
        # Both are shares of all values: scaled up to its own sum, a lone spike would seem a perfect fit.
        return float(shares @ np.log(saturated[is_used] / quantised))
