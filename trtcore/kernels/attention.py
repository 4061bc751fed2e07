"""Attention by cuDNN. It reads each head where the projections left it, and writes them side by side."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import Node, Value
from trtcore.ir.launches import LibraryCall
from trtcore.kernels.source import VECTOR, emit_kernel
from trtcore.kernels.views import View

_LARGEST_HEAD = 128  # on Ampere


def is_supported(node: Node) -> bool:
    """cuDNN compiles a kernel for each shape, so a dynamic engine keeps TensorRT's."""
    if not isinstance(node.op, ops.Attention) or not all(x.type.is_static and 0 not in x.shape for x in node.operands):
        return False
    query, key, value = node.operands[:3]
    has_kernel = query.shape[3] in range(VECTOR, _LARGEST_HEAD + 1, VECTOR) and value.shape[3] == query.shape[3]
    return query.dtype.is_half and has_kernel and query.shape[2] != 1 and key.shape[2] != 1


def takes_a_mask(key: Value) -> bool:
    return key.shape[2] % VECTOR == 0


def attention(
    b: Builder, op: ops.Attention, query: Value, key: Value, value: Value, bias: Value | None, reason: str = ""
) -> Value:
    """`bias` is an additive mask of rank 4, with a value for each key."""
    views = [View.of(each) for each in (query, key, value)]
    operands = [*(each.base for each in views), *([] if bias is None else [bias])]
    settings = {
        "half": query.dtype,
        "scale": op.scale,
        "causal": op.causal,
        "views": tuple((each.shape, each.strides, each.offset) for each in views),
        "bias_shape": bias and bias.shape,
    }
    call = LibraryCall(
        "cudnn.attention", (0, 1, 2, None if bias is None else 3, len(operands)), tuple(settings.items())
    )

    def meaning(*values: Value) -> list[Value]:
        heads = (view.replayed(b, base) for view, base in zip(views, values, strict=False))
        return [b.move_axis(b.emit(op, *heads, *values[3:]), 1, 2)]

    return b.move_axis(emit_kernel(b, "cuDNN attention", [call], operands, meaning, reason)[0], 2, 1)
