"""Convolution by cuDNN, channels last, with its bias, a residual sum and a ReLU. It accumulates in float32."""

from __future__ import annotations

import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import Node, Value, resolve
from trtcore.ir.launches import LibraryCall
from trtcore.kernels.activations import IDENTITY, activated, titled, widened
from trtcore.kernels.source import MOST_INDEXED, VECTOR, emit_kernel

EPILOGUES = IDENTITY, "relu"


def is_supported(node: Node) -> bool:
    """cuDNN plans for one shape, so a dynamic engine keeps TensorRT's."""
    op, (x, *parameters), result = node.op, node.operands, node.results[0]
    if not isinstance(op, ops.Conv) or x.rank not in (4, 5) or not x.dtype.is_half or op.groups != 1:
        return False
    if not x.type.is_static or op.is_symbolic or any(ops.constant_of(each) is None for each in parameters):
        return False
    fits = all(0 < resolve(y.type.element_count, {}) <= MOST_INDEXED for y in (x, result))
    is_aligned = x.shape[1] % VECTOR == result.shape[1] % VECTOR == 0
    return fits and is_aligned and all(before == after for before, after in op.padding)


def convolution(
    b: Builder,
    op: ops.Conv,
    x: Value,
    weight: Value,
    *bias: Value,
    residual: Value | None,
    activation: str,
    reason: str,
) -> Value:
    shape = op.infer(b.guards, x.type, weight.type).shape
    taps = b.constant(np.ascontiguousarray(np.moveaxis(np.asarray(ops.constant_of(weight)), 1, -1)))
    operands = [b.move_axis(x, 1, -1), taps, *(bias or [b.constant(np.zeros(weight.type.shape_at({})[0]), x.dtype)])]
    operands += [] if residual is None else [b.move_axis(residual, 1, -1)]
    settings = {
        "half": x.dtype,
        "shapes": (x.shape, weight.shape, shape),
        "padding": tuple(before for before, _ in op.padding),
        "strides": op.strides,
        "dilations": op.dilations,
        "has_relu": activation == "relu",
    }
    buffers = 0, 1, 2, None if residual is None else 3, len(operands)
    call = LibraryCall("cudnn.convolution", buffers, tuple(settings.items()))

    def meaning(pixels: Value, taps: Value, shift: Value, *others: Value) -> list[Value]:
        image, kernel, *added = widened(b, *(b.move_axis(each, -1, 1) for each in (pixels, taps, *others)))
        result = b.emit(op, image, kernel, *widened(b, shift))
        result = activated(b, activation, b.add(result, *added) if added else result)
        return [b.move_axis(b.cast(result, x.dtype), 1, -1)]

    title = titled("cuDNN convolution" + " + residual" * (residual is not None), activation)
    return b.move_axis(emit_kernel(b, title, [call], operands, meaning, reason)[0], -1, 1)
