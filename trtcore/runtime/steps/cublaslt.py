"""cuBLASLt's matmul as a step. Its buffers: input, weight, bias, perhaps the factor of an fp8 result, and the result.

cuBLASLt's matrices have their columns contiguous, so it computes the transposed result, as `weight @ input.T`.
"""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from trtcore.errors import ExecutionError
from trtcore.ir import DType, resolve
from trtcore.ir.launches import LibraryCall
from trtcore.runtime.gpu import cuda
from trtcore.runtime.steps.step import Shapes, Step
from trtcore.target.libraries import CUBLASLT, load_library

# The values of cudaDataType, cublasComputeType_t and cublasOperation_t.
_HALVES, _FLOAT32, _FP8, _COMPUTE_FLOAT32, _TRANSPOSED = {DType.FLOAT16: 2, DType.BFLOAT16: 14}, 0, 28, 68, 1
_IN_COMPUTE_TYPE = 2  # the one way of summing split parts that keeps float32
_EPILOGUES = {"identity": "BIAS", "relu": "RELU_BIAS", "gelu_tanh": "GELU_BIAS"}
_MOST_SCRATCH_BYTES = 32 << 20
_STAND_IN_ADDRESS = 1 << 20  # the choice of a kernel asks only whether a pointer is set and aligned


class MatmulStep(Step):
    def __init__(self, call: LibraryCall, gpu: cuda.Gpu) -> None:
        lt = self._lt = load_library(CUBLASLT)
        settings = self._settings = dict(call.settings)
        self._gpu, self._handle, self._buffers = gpu, _handle(gpu), call.buffers
        self._alpha, self._beta = ctypes.c_float(settings["factor"]), ctypes.c_float(0)
        self._description = _Owned(lt.matmul_desc_create(_COMPUTE_FLOAT32, _FLOAT32), lt.matmul_desc_destroy)
        self._set("TRANSA", ctypes.c_int32(_TRANSPOSED))
        self._set("EPILOGUE", ctypes.c_uint32(lt.Epilogue[_EPILOGUES[settings["activation"]]]))
        if settings["takes_fp8"]:
            self._set("BIAS_DATA_TYPE", ctypes.c_int32(_HALVES[settings["half"]]))
            self._set("FAST_ACCUM", ctypes.c_int8(1))
        self._point_to(_STAND_IN_ADDRESS, None if call.buffers[3] is None else _STAND_IN_ADDRESS)

    def resize(self, shapes: Shapes, dims: Mapping[str, int]) -> int:
        lt, settings = self._lt, self._settings
        rows, outputs, inputs = resolve(settings["rows"], dims), settings["outputs"], settings["inputs"]
        self._is_empty = rows == 0
        if self._is_empty:
            return 0
        half = _HALVES[settings["half"]]
        taken, given = _FP8 if settings["takes_fp8"] else half, half if self._buffers[3] is None else _FP8
        matrices = (taken, inputs, outputs), (taken, inputs, rows), (half, outputs, rows), (given, outputs, rows)
        self._layouts = [_Owned(lt.matrix_layout_create(*each, each[1]), lt.matrix_layout_destroy) for each in matrices]
        preference, kinds = (
            _Owned(lt.matmul_preference_create(), lt.matmul_preference_destroy),
            lt.MatmulPreferenceAttribute,
        )
        for kind, value in (
            (kinds.MAX_WORKSPACE_BYTES, ctypes.c_uint64(_MOST_SCRATCH_BYTES)),
            (kinds.REDUCTION_SCHEME_MASK, ctypes.c_uint32(_IN_COMPUTE_TYPE)),
        ):
            lt.matmul_preference_set_attribute(preference.handle, kind, ctypes.addressof(value), ctypes.sizeof(value))
        self._choice, count = lt.MatmulHeuristicResult(1), ctypes.c_int32()
        handles = [each.handle for each in (self._description, *self._layouts, preference)]
        try:
            lt.matmul_algo_get_heuristic(self._handle, *handles, 1, self._choice.ptr, ctypes.addressof(count))
        except lt.cuBLASLtError:
            count.value = 0
        if not count.value:
            raise ExecutionError(f"cuBLASLt has no kernel for a matmul of {rows}x{inputs}x{outputs} on {self._gpu}")
        self._scratch_size = int(self._choice.workspace_size)
        return self._scratch_size

    def bind(self, addresses: Sequence[int], scratch: int) -> None:
        if self._is_empty:
            return
        x, weight, bias, factor, result = (None if each is None else addresses[each] for each in self._buffers)
        self._point_to(bias, factor)
        a, b, c, d = (each.handle for each in self._layouts)
        alpha, beta = ctypes.addressof(self._alpha), ctypes.addressof(self._beta)
        # The algorithm is the first field of the choice.
        arguments = alpha, weight, a, x, b, beta, 0 if factor else result, c, result, d, self._choice.ptr
        self._arguments = self._handle, self._description.handle, *arguments, scratch, self._scratch_size

    def enqueue(self, stream: int) -> None:
        if self._is_empty:
            return
        try:
            self._lt.matmul(*self._arguments, stream)
        except self._lt.cuBLASLtError as error:
            raise ExecutionError(f"cuBLASLt's matmul failed to launch: {error}") from None

    def _point_to(self, bias: int | None, factor: int | None) -> None:
        self._set("BIAS_POINTER", ctypes.c_void_p(bias))
        self._set("D_SCALE_POINTER", ctypes.c_void_p(factor))

    def _set(self, name: str, value: Any) -> None:
        kind = self._lt.MatmulDescAttribute[name]
        self._lt.matmul_desc_set_attribute(
            self._description.handle, kind, ctypes.addressof(value), ctypes.sizeof(value)
        )


class _Owned:
    """A descriptor, which is host memory, and is destroyed with this."""

    def __init__(self, handle: int, destroy: Callable[[int], None]) -> None:
        self.handle = handle
        weakref.finalize(self, destroy, handle)


@functools.cache
def _handle(gpu: cuda.Gpu) -> int:
    return int(load_library(CUBLASLT).create())
