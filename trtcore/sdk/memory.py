"""Tensors as a framework lays them out, for kernels that find their elements by pointers and strides."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from trtcore.builder import Builder
from trtcore.errors import UnsupportedFormError
from trtcore.ir import Size, TensorType, Value, provably_equal


@dataclass(frozen=True, eq=False)
class Memory:
    """The memory that holds a tensor with these strides, by default contiguous. A blank one has no contents yet."""

    tensor: Value
    strides: Sequence[Size] | None = None
    is_blank: bool = False

    def at(self, offset: Size) -> Pointer:
        """The address that lies `offset` elements into it."""
        return Pointer(self, offset)


@dataclass(frozen=True)
class Pointer:
    memory: Memory
    offset: Size


def stored_type(memory: Memory) -> TensorType:
    return memory.tensor.type.with_shape(memory.tensor.shape[axis] for axis in _order(memory))


def stored_contents(b: Builder, memory: Memory) -> Value:
    return b.transpose(memory.tensor, _order(memory))


def tensor_in(b: Builder, memory: Memory, contents: Value) -> Value:
    """Undoes `stored_contents`."""
    return b.transpose(contents, list(map(_order(memory).index, range(contents.rank))))


def _order(memory: Memory) -> list[int]:
    """The axes, outermost first."""
    shape, strides = memory.tensor.shape, memory.strides
    if strides is None:
        return list(range(len(shape)))
    left, inner = [axis for axis, size in enumerate(shape) if size != 1], list[int]()
    span: Size = 1
    while left:
        axis = next((each for each in reversed(left) if provably_equal(strides[each], span)), None)
        if axis is None:
            raise UnsupportedFormError(f"a kernel is given {memory.tensor.type} with gaps: its strides are {strides}")
        left.remove(axis)
        inner.append(axis)
        span *= shape[axis]
    return [axis if size == 1 else inner.pop() for axis, size in enumerate(shape)]
