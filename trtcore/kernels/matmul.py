"""A linear layer by cuBLASLt, in half precision or fp8, with its bias and activation. It accumulates in float32."""

from __future__ import annotations

import ml_dtypes
import numpy as np

from trtcore import ops
from trtcore.builder import Builder
from trtcore.ir import Array, DType, Value, product
from trtcore.ir.launches import LibraryCall
from trtcore.kernels.activations import IDENTITY, activated, titled, widened
from trtcore.kernels.source import emit_kernel
from trtcore.ops.quantisation import LEVELS

EPILOGUES = IDENTITY, "relu", "gelu_tanh"
ALIGNED_WIDTH = 16  # tensor cores take rows of 16 bytes
_FP8_VALUES = np.arange(256, dtype=np.uint8).view(ml_dtypes.float8_e4m3fn).astype(np.float32)


def linear(
    b: Builder,
    x: Value,
    weight: Array | Value,
    bias: Array | Value,
    activation: str = IDENTITY,
    *,
    input_scale: float | None = None,
    output_scale: float | None = None,
    reason: str = "",
) -> Value:
    """The weight is [outputs, inputs]. Where `x` or the result has a scale, it is the bits of fp8 numbers.

    An fp8 weight has one scale: fp8 is a float, and so gains next to nothing from one for each channel.
    """
    factor = 1.0
    if input_scale is not None:
        assert not isinstance(weight, Value)
        weight_scale = float(np.abs(weight.astype(np.float32)).max()) / LEVELS["fp8"][1] or 1.0
        weight, factor = ops.EncodeFp8(weight_scale).evaluate(weight), input_scale * weight_scale
    operands = [x, *(y if isinstance(y, Value) else b.constant(np.ascontiguousarray(y)) for y in (weight, bias))]
    half = operands[2].dtype
    if output_scale is not None:
        operands.append(b.constant([1 / output_scale], DType.FLOAT32))
    settings = {
        "rows": product(x.shape[:-1]),
        "outputs": weight.shape[0],
        "inputs": weight.shape[1],
        "half": half,
        "takes_fp8": input_scale is not None,
        "activation": activation,
        "factor": factor,
    }
    buffers = 0, 1, 2, None if output_scale is None else 3, len(operands)
    call = LibraryCall("cublaslt.matmul", buffers, tuple(settings.items()))

    def meaning(x: Value, weight: Value, bias: Value, *_: Value) -> list[Value]:
        x, weight = widened(b, x, weight) if input_scale is None else (_decoded(b, each) for each in (x, weight))
        product = b.linear(x, weight) if factor == 1 else b.multiply(b.linear(x, weight), factor)
        result = activated(b, activation, b.add(product, *widened(b, bias)))
        return [b.cast(result, half) if output_scale is None else b.emit(ops.EncodeFp8(output_scale), result)]

    title = titled("cuBLASLt matmul" if input_scale is None else "cuBLASLt fp8 matmul", activation)
    return emit_kernel(b, title + " + quantise" * (output_scale is not None), [call], operands, meaning, reason)[0]


def _decoded(b: Builder, codes: Value) -> Value:
    return b.gather(b.constant(_FP8_VALUES), b.cast(codes, DType.INT32), 0)
