"""cuDNN's attention as a step. Its buffers: query, key, value, perhaps an additive mask, and the result."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Mapping
from typing import Any

from trtcore.errors import ExecutionError
from trtcore.ir import DType
from trtcore.ir.launches import LibraryCall
from trtcore.runtime.gpu import cuda
from trtcore.runtime.steps.step import Shapes, Step
from trtcore.target.libraries import CUDNN, load_library

_MOST_GRAPHS_KEPT = 256
_HALF_BYTES = 2
_using_a_handle = threading.Lock()  # it has one stream at a time


class AttentionStep(Step):
    def __init__(self, call: LibraryCall, gpu: cuda.Gpu) -> None:
        settings = dict(call.settings)
        views = settings.pop("views")
        self._cudnn, self._buffers = load_library(CUDNN), call.buffers
        self._offsets = [*(offset * _HALF_BYTES for _, _, offset in views), 0, 0]
        with _using_a_handle:
            self._handle, idle = _handle(gpu)
            try:
                self._cudnn.set_stream(self._handle, idle.handle)  # a build reads it, and the last one may be gone
                self._graph = _graph(gpu, tuple(each[:2] for each in views), **settings)
            except Exception as error:  # its kinds of error have no common base
                raise ExecutionError(f"cuDNN has no attention kernel for this layer on {gpu}: {error!s:.300}") from None

    def resize(self, shapes: Shapes, dims: Mapping[str, int]) -> int:
        return int(self._graph.get_workspace_size())

    def enqueue(self, stream: int) -> None:
        places = enumerate(zip(self._buffers, self._offsets, strict=True), 1)
        addresses = {uid: self.addresses[number] + offset for uid, (number, offset) in places if number is not None}
        with _using_a_handle:
            try:
                self._cudnn.set_stream(self._handle, stream)
                self._graph.execute(addresses, self.scratch, self._handle)
            except Exception as error:
                raise ExecutionError(f"cuDNN's attention failed to launch: {error}") from None


@functools.cache
def _handle(gpu: cuda.Gpu) -> tuple[Any, cuda.Stream]:
    """With a stream that lives as long."""
    return load_library(CUDNN).create_handle(), cuda.Stream(gpu)


@functools.lru_cache(_MOST_GRAPHS_KEPT)
def _graph(
    gpu: cuda.Gpu, layouts: tuple[Any, ...], half: DType, scale: float, causal: bool, bias_shape: tuple[int, ...] | None
) -> Any:
    """Building one compiles a kernel, so all layers of one shape share it. A tensor's uid is its buffer's place."""
    cudnn = load_library(CUDNN)
    kinds = cudnn.data_type
    graph = cudnn.pygraph(
        io_data_type=kinds.HALF if half is DType.FLOAT16 else kinds.BFLOAT16,
        intermediate_data_type=kinds.FLOAT,
        compute_data_type=kinds.FLOAT,
        handle=_handle(gpu)[0],
    )
    if bias_shape is not None:
        layouts = (*layouts, (bias_shape, [math.prod(bias_shape[axis + 1 :]) for axis in range(4)]))
    query, key, value, *bias = (
        graph.tensor(dim=list(shape), stride=list(strides), name=f"operand_{uid}", uid=uid)
        for uid, (shape, strides) in enumerate(layouts, 1)
    )
    result, _ = graph.sdpa(
        q=query,
        k=key,
        v=value,
        bias=next(iter(bias), None),
        attn_scale=scale,
        use_causal_mask=causal,
        generate_stats=False,
    )
    batch, heads, length, size = layouts[0][0]
    result.set_output(True).set_uid(5)
    result.set_dim([batch, heads, length, size]).set_stride([length * heads * size, size, heads * size, 1])
    graph.deselect_engines(["sdpa_fwd_"])  # those written in Python, so that only cuDNN's own kernels run
    graph.build([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    return graph
