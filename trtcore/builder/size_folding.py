"""Follows the contents of shape tensors through integer arithmetic and data movement."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from trtcore import ops
from trtcore.errors import GraphError
from trtcore.ir import (
    Array,
    DType,
    Node,
    Size,
    TensorType,
    Value,
    bounds,
    provably_at_most,
    provably_equal,
    size_max,
    size_min,
)

LARGEST_SHAPE_TENSOR = 64


def _truncating_divide(a: Size, b: Size) -> Size | None:
    return a // b if bounds(a)[0] >= 0 and bounds(b)[0] > 0 else None


def _is_less(a: Size, b: Size) -> int | None:
    return 1 if provably_at_most(a + 1, b) else 0 if provably_at_most(b, a) else None


def _is_equal(a: Size, b: Size) -> int | None:
    return 1 if provably_equal(a, b) else 0 if _is_less(a, b) or _is_less(b, a) else None


# A bool is 0 or 1, and is followed only if it is the same for all sizes.
_ARITHMETIC: dict[str, Callable[[Size, Size], Size | None]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": _truncating_divide,
    "floor_divide": lambda a, b: a // b,
    "remainder": lambda a, b: a % b,
    "minimum": size_min,
    "maximum": size_max,
    "equal": _is_equal,
    "not_equal": lambda a, b: None if (same := _is_equal(a, b)) is None else 1 - same,
    "less": _is_less,
    "less_equal": lambda a, b: _is_less(a, b + 1),
    "greater": lambda a, b: _is_less(b, a),
    "and": size_min,
    "or": size_max,
}


def fold_sizes(node: Node, known: Mapping[Value, Array]) -> Array | None:
    """The node's one result as an array of sizes, if its operands' contents are known and nothing can overflow."""
    if len(node.results) != 1 or not _is_shape_tensor(node.results[0].type):
        return None
    if node.op.is_symbolic and not isinstance(node.op, ops.Sizes):
        return None
    if not all(operand in known for operand in node.operands):
        return None
    try:
        contents = np.array(_contents(node, [known[operand] for operand in node.operands]), object)
    except (IndexError, ZeroDivisionError, GraphError):
        return None  # an error only if the node is ever run
    lowest, highest = node.results[0].dtype.limits
    for size in contents.flat:
        # A dim with no upper limit is still the size of a real tensor.
        if size is None or not all(lowest <= end <= highest or abs(end) == np.inf for end in bounds(size)):
            return None
    return contents


def _is_shape_tensor(tensor: TensorType) -> bool:
    count = tensor.element_count
    return not tensor.dtype.is_float and tensor.is_static and isinstance(count, int) and count <= LARGEST_SHAPE_TENSOR


def _contents(node: Node, operands: list[Array]) -> Any:
    match node.op:
        case ops.Constant(value):
            return value.astype(np.int64).astype(object)
        case ops.Sizes(sizes):
            return sizes
        case ops.Cast(DType.BOOL):
            return operands[0] if all(isinstance(size, int) for size in operands[0].flat) else None
        case ops.Unary("not"):
            return 1 - operands[0]
        case ops.Where():
            return np.where(operands[0].astype(bool), *operands[1:])
        case ops.Cast():
            return operands[0]
        case ops.Reshape() | ops.Transpose() | ops.Broadcast() | ops.Concat() | ops.Slice():
            return node.op.evaluate(*operands)
        case ops.Gather() if all(isinstance(index, int) for index in operands[1].flat):
            return node.op.evaluate(operands[0], operands[1].astype(np.int64))
        case ops.Binary(kind) if kind in _ARITHMETIC:
            return np.frompyfunc(_ARITHMETIC[kind], 2, 1)(*operands)
        case ops.Unary("negative"):
            return np.negative(operands[0])
        case ops.Reduce("sum" | "prod"):
            return node.op.evaluate(*operands)
        case ops.Reduce("min" | "max" as kind, (axis,)):
            return np.frompyfunc(size_min if kind == "min" else size_max, 2, 1).reduce(operands[0], axis, keepdims=True)
    return None
