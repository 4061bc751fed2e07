"""Keeps the build of an iteration from growing exponentially."""

from __future__ import annotations

from trtcore.builder.reductions import Reductions
from trtcore.ir import Value


class Materialising(Reductions):
    def materialise(self, x: Value) -> Value:
        """x itself, written to memory. Use it on the state of an iteration whose steps read it at several places.

        TensorRT unrolls loops and computes small values anew for each place that reads them, but not a cumulative sum.
        """
        return self.reshape(
            self.cast(self.cumulative_sum(self.reshape(x, (1, x.type.element_count)), 0), x.dtype), x.shape
        )
