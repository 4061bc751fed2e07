"""A static tensor as strides into the contiguous one that it was transposed, sliced and reshaped from."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import Array, Op, Value, resolve
from trtcore.kernels.source import VECTOR

_MOST_MOVES = 8


@dataclass(frozen=True)
class View:
    """Strides and the offset count elements. The last stride is 1, and the rest keep loads of 16 bytes aligned."""

    base: Value
    moves: tuple[Op, ...]
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int

    @classmethod
    def of(cls, x: Value) -> View:
        """The one that reaches farthest back. The last axis of `x` must be a multiple of 8."""
        base, moves = x, tuple[Op, ...]()
        found = cls._through(base, moves)
        while len(moves) < _MOST_MOVES and (node := base.producer) is not None:
            if not isinstance(node.op, ops.Reshape | ops.Transpose | ops.Slice) or not node.operands[0].type.is_static:
                break
            base, moves = node.operands[0], (node.op, *moves)
            found = cls._through(base, moves) or found
        assert found is not None
        return found

    def replayed(self, b: Builder, base: Value) -> Value:
        for move in self.moves:
            base = b.emit(move, base)
        return base

    @classmethod
    def _through(cls, base: Value, moves: tuple[Op, ...]) -> View | None:
        whole: Array = np.empty(base.type.shape_at({}), np.int8)
        view = whole
        for move in moves:
            if isinstance(move, ops.Slice):
                view = move.evaluate(view)
            elif isinstance(move, ops.Transpose):
                view = view.transpose(move.permutation)
            else:
                assert isinstance(move, ops.Reshape)
                view = view.reshape(tuple(resolve(size, {}) for size in move.shape))
        if not np.may_share_memory(view, whole):  # no strides give that reshape, so NumPy made a copy
            return None
        offset = view.ctypes.data - whole.ctypes.data
        # NumPy gives an axis of one element any stride.
        strides = tuple(whole.size if size == 1 else each for size, each in zip(view.shape, view.strides, strict=True))
        is_aligned = strides[-1] == 1 and all(each >= 0 and each % VECTOR == 0 for each in (offset, *strides[:-1]))
        return cls(base, moves, view.shape, strides, offset) if is_aligned else None
