"""Keeps the build of an iteration from growing exponentially."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder.reductions import Reductions
from trtcore.ir import DType, Value


class Materialising(Reductions):
    def materialise(self, x: Value) -> Value:
        """x itself, written to memory. Use it on the state of an iteration whose steps read it at several places.

        TensorRT unrolls loops and computes small values anew for each place that reads them, but not a scatter.
        """
        flat = self.flatten(x)
        places = self.iota(flat.shape[0], DType.INT32)
        return self.reshape(self.emit(ops.ScatterElements(0), self.full(flat.shape, 0, x.dtype), places, flat), x.shape)
