"""Which matrices are shared, and their copies in the final type."""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Callable, Hashable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from trtcore import ops
from trtcore.ir import Array, DType, Node, Value
from trtcore.ir.pages import release_pages
from trtcore.ops.quantisation import LEVELS
from trtcore.passes.precision.half import fits_half, is_pinned
from trtcore.passes.rewrite.uses import Uses
from trtcore.passes.sharing.packing import INT4_BLOCK, packed, packed_shapes
from trtcore.passes.sharing.spool import Spool

T = TypeVar("T")
_LEAST_MATRIX, _COPIED_AT_ONCE = 1024, 1 << 20  # in elements
# By their contents, since an encoder and its decoder are converted apart and may have the same.
_tables: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Matrix:
    source: Array  # for a linear layer, as [outputs, inputs]
    is_transposed: bool
    dtype: DType
    format: str | None
    is_table: bool

    @classmethod
    def of(cls, x: Value, uses: Uses, precision: DType | str | None, pins: Sequence[str]) -> Matrix | None:
        array, readers = ops.constant_of(x), [each for each in uses.readers(x) if each is not None]
        if array is None or array.ndim < 2 or array.size < _LEAST_MATRIX or not x.dtype.is_float:
            return None
        is_read_whole = readers and len(readers) == len(uses.readers(x)) and all(_reads(y, x) for y in readers)
        if not is_read_whole or x.dtype is DType.FLOAT64:
            return None
        is_transposed = array.ndim == 2 and all(each.op == ops.MatMul() for each in readers)
        array = array.T if is_transposed else array
        dtype = DType.FLOAT16 if precision in LEVELS else DType(precision or x.dtype)
        if any(is_pinned(each, pin) for each in readers for pin in pins):
            return cls(array, is_transposed, x.dtype, None, False)
        if not _fits(array, dtype):  # as a constant, it keeps its layer in float32
            return None
        # A table that is also the last layer stays whole: it is then held once, and that layer suffers most.
        is_layer = array.ndim == 2 and (is_transposed or all(isinstance(each.op, ops.Linear) for each in readers))
        is_table = any(isinstance(each.op, ops.Gather) for each in readers)
        is_packed = precision in LEVELS and is_layer and array.shape[1] % INT4_BLOCK == 0 and _is_finite(array)
        return cls(array, is_transposed, dtype, str(precision) if is_packed else None, is_table)

    @property
    def parts(self) -> list[tuple[tuple[int, ...], np.dtype[np.generic]]]:
        if self.format is None:
            return [(self.source.shape, self.dtype.numpy)]
        codes, scales = packed_shapes(self.source.shape, self.format)
        return [(codes, DType.UINT8.numpy), (scales, DType.FLOAT16.numpy)]

    def copied_to(self, spool: Spool) -> ops.SharedWeight | ops.PackedWeight:
        if self.format is not None:
            return ops.PackedWeight(self.format, *self._copies(spool))
        if not self.is_table:
            return ops.SharedWeight(*self._copies(spool))
        digests = _by_rows(lambda rows: hashlib.sha256(self.source[rows].tobytes()).digest(), self.source)
        if (table := _tables.get(key := (self.dtype, self.source.dtype, self.source.shape, *digests))) is None:
            table = _tables[key] = self._copies(spool)[0]
        return ops.SharedWeight(table)

    def _copies(self, spool: Spool) -> list[Array]:
        def fill(rows: slice) -> None:
            made = (self.source[rows],) if self.format is None else packed(self.source[rows], self.format)
            for copy, part in zip(copies, made, strict=True):
                copy[rows] = part
                release_pages(copy[rows])

        copies = [spool.empty(*each) for each in self.parts]
        _by_rows(fill, self.source)
        return copies


def _reads(node: Node, weight: Value) -> bool:
    if isinstance(node.op, ops.Gather):
        return node.operands[0] is weight
    return isinstance(node.op, ops.Linear | ops.MatMul) and node.operands[0] is not weight


def _by_rows(work: Callable[[slice], T], array: Array) -> list[T]:
    """In short runs, so that no temporary is large, and on all cores."""
    count = max(_COPIED_AT_ONCE * len(array) // array.size, 1)
    with ThreadPoolExecutor() as pool:
        return list(pool.map(work, (slice(start, start + count) for start in range(0, len(array), count))))


def _extremes(array: Array) -> Array:
    def of_rows(rows: slice) -> tuple[float, float]:
        wide = array[rows].astype(np.float32, copy=False)  # NumPy is slow in half types
        return wide.min(), wide.max()

    return np.array(_by_rows(of_rows, array))


def _fits(array: Array, dtype: DType) -> bool:
    return dtype is not DType.FLOAT16 or array.dtype == np.float16 or fits_half(_extremes(array), dtype)


def _is_finite(array: Array) -> bool:
    return bool(np.isfinite(_extremes(array)).all())
