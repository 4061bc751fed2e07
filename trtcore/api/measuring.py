"""The GPU at hand as a device of the cost model."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from trtcore.api.conversion import compile
from trtcore.api.verify.comparison import compare
from trtcore.builder import Builder
from trtcore.compiler.samples import random_arrays
from trtcore.cost import Device
from trtcore.errors import ExecutionError, NoGpuError
from trtcore.ir import DType, Value
from trtcore.options import BuildOptions
from trtcore.runtime.gpu import cuda
from trtcore.runtime.tensors import CallTensors
from trtcore.runtime.timing import launch_seconds

_SIDE, _TOLERANCE = 4096, 1e-2
_STREAMED_BYTES = 256 << 20  # well beyond any GPU's cache
# The shares of its data sheet that an H100 reaches here, so that measured and listed devices are on one scale.
_HALF_SHARE, _FLOAT_SHARE, _BANDWIDTH_SHARE = 0.677, 0.573, 0.892


def measure_gpu() -> Device:
    if not cuda.gpu_count():
        raise NoGpuError("there is no CUDA GPU to measure; `trtcore inspect --device` takes the listed ones by name")
    half, single = (
        2 * _SIDE**3 / _seconds(lambda b, x: b.matmul(x, x, transpose_b=True), (_SIDE, _SIDE), dtype)
        for dtype in (DType.FLOAT16, DType.FLOAT32)
    )
    bandwidth = 2 * _STREAMED_BYTES / _seconds(lambda b, x: b.add(x, 1), (_STREAMED_BYTES // 4,), DType.FLOAT32)
    index = cuda.current_gpu()
    return Device(
        cuda.describe(index),
        round(half / _HALF_SHARE / 1e12, 1),
        round(single / _FLOAT_SHARE / 1e12, 1),
        round(bandwidth / _BANDWIDTH_SHARE / 1e12, 3),
        round(cuda.total_memory(index) / 2**30),
    )


def _seconds(build: Callable[[Builder, Value], Value], shape: tuple[int, ...], dtype: DType) -> float:
    b = Builder()
    model = compile(b.finish(build(b, b.input("x", shape, dtype))), options=BuildOptions(check=False))
    arrays = random_arrays(model.interface, {})
    # By its first row, since the whole product is beyond the evaluator.
    x = arrays[0].astype(np.float32)
    expected = x @ x[0] if x.ndim == 2 else x[:_SIDE] + 1
    if not compare("", model(*arrays).reshape(-1)[:_SIDE].astype(np.float32), expected, _TOLERANCE).ok:
        raise ExecutionError("TensorRT gives a wrong result on this GPU, so it was not measured")
    return launch_seconds([model.engine_for(CallTensors(model.interface, arrays))], arrays)[0]
