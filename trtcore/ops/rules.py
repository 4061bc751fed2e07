"""Pieces that many type and cost rules share."""

from __future__ import annotations

from collections.abc import Sequence

from trtcore.errors import GraphError
from trtcore.ir import Cost, DType, Guards, Op, Shape, Size, TensorType


class DataMovement(Op):
    """An op that only copies elements."""

    moves_data = True

    def cost(self, operands: Sequence[TensorType], results: Sequence[TensorType]) -> Cost:
        return Cost()


def need(condition: bool, problem: str) -> None:
    if not condition:
        raise GraphError(problem)


def need_same_dtype(*tensors: TensorType | None) -> None:
    need(len({tensor.dtype for tensor in tensors if tensor}) == 1, "the operands must have one dtype")


def need_floats(*tensors: TensorType | None) -> None:
    need_same_dtype(*tensors)
    need(all(tensor.dtype.is_float for tensor in tensors if tensor), "the operands must be floating point")


def need_numbers(*tensors: TensorType) -> None:
    need_same_dtype(*tensors)
    need(tensors[0].dtype is not DType.BOOL, "the operands must not be bool")


def need_indices(tensor: TensorType) -> None:
    need(tensor.dtype in (DType.INT32, DType.INT64), "indices must be int32 or int64")


def need_axes(tensor: TensorType, *axes: int) -> None:
    valid = all(0 <= axis < tensor.rank for axis in axes) and len(set(axes)) == len(axes)
    need(valid, f"axes {list(axes)} do not fit rank {tensor.rank}")


def need_shape(guards: Guards, tensor: TensorType | None, shape: Shape, what: str) -> None:
    if tensor is not None:
        guards.same_type(tensor, tensor.with_shape(shape), f"{what} must have shape {list(shape)}")


def need_broadcasts_to(guards: Guards, shape: Shape, target: Shape) -> None:
    need(len(shape) <= len(target), f"{list(shape)} has more axes than {list(target)}")
    for size, wanted in zip(reversed(shape), reversed(target), strict=False):
        if size != 1:
            guards.equal(size, wanted, f"{list(shape)} must broadcast to {list(target)}")


def broadcast_shapes(guards: Guards, *shapes: Shape) -> Shape:
    """NumPy's rule, except that only a size known to be 1 stretches: two dynamic sizes must be equal."""
    rank = max(map(len, shapes))
    result: list[Size] = [1] * rank
    for shape in shapes:
        for axis, size in enumerate(shape, rank - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size not in (1, result[axis]):
                reason = f"shapes {' and '.join(str(list(each)) for each in shapes)} must broadcast"
                result[axis] = guards.equal(result[axis], size, reason)
    return tuple(result)


def replace_axis(shape: Shape, axis: int, *sizes: Size) -> Shape:
    return (*shape[:axis], *sizes, *shape[axis + 1 :])
