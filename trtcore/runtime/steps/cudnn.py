"""cuDNN's graphs as steps. A tensor's uid is its buffer's place, from 1."""

from __future__ import annotations

import functools
import math
import threading
from collections.abc import Callable, Mapping, Sequence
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


class _GraphStep(Step):
    """`offsets` has the bytes from each buffer's start to its tensor's."""

    def __init__(
        self, call: LibraryCall, gpu: cuda.Gpu, build: Callable[[], Any], offsets: Sequence[int] = (0,) * 5
    ) -> None:
        self._cudnn, self._buffers, self._offsets = load_library(CUDNN), call.buffers, offsets
        self._layer = call.routine.partition(".")[2]
        with _using_a_handle:
            self._handle, idle = _handle(gpu)
            try:
                self._cudnn.set_stream(self._handle, idle.handle)  # a build reads it, and the last one may be gone
                self._graph = build()
            except Exception as error:  # its kinds of error have no common base
                raise ExecutionError(
                    f"cuDNN has no {self._layer} kernel for this layer on {gpu}: {error!s:.300}"
                ) from None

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
                raise ExecutionError(f"cuDNN's {self._layer} failed to launch: {error}") from None


class AttentionStep(_GraphStep):
    """Its buffers: query, key, value, perhaps an additive mask, and the result."""

    def __init__(self, call: LibraryCall, gpu: cuda.Gpu) -> None:
        settings = dict(call.settings)
        views = settings.pop("views")
        build = functools.partial(_attention, gpu, tuple(each[:2] for each in views), **settings)
        super().__init__(call, gpu, build, [*(offset * _HALF_BYTES for _, _, offset in views), 0, 0])


class ConvolutionStep(_GraphStep):
    """Its buffers, all channels last: input, weight, bias, perhaps a residual, and the result."""

    def __init__(self, call: LibraryCall, gpu: cuda.Gpu) -> None:
        has_residual = call.buffers[3] is not None
        super().__init__(call, gpu, functools.partial(_convolution, gpu, has_residual, **dict(call.settings)))


@functools.cache
def _handle(gpu: cuda.Gpu) -> tuple[Any, cuda.Stream]:
    """With a stream that lives as long."""
    return load_library(CUDNN).create_handle(), cuda.Stream(gpu)


@functools.lru_cache(_MOST_GRAPHS_KEPT)
def _attention(
    gpu: cuda.Gpu, layouts: tuple[Any, ...], half: DType, scale: float, causal: bool, bias_shape: tuple[int, ...] | None
) -> Any:
    """Building one compiles a kernel, so all layers of one shape share it."""
    graph = _new_graph(gpu, half)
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
    return _built(graph)


@functools.lru_cache(_MOST_GRAPHS_KEPT)
def _convolution(
    gpu: cuda.Gpu,
    has_residual: bool,
    half: DType,
    shapes: tuple[tuple[int, ...], ...],
    padding: tuple[int, ...],
    strides: tuple[int, ...],
    dilations: tuple[int, ...],
    has_relu: bool,
) -> Any:
    graph, (x, weight, y) = _new_graph(gpu, half), shapes

    def operand(shape: Sequence[int], uid: int) -> Any:
        return graph.tensor(dim=list(shape), stride=_channels_last(shape), name=f"operand_{uid}", uid=uid)

    result = graph.conv_fprop(
        image=operand(x, 1),
        weight=operand(weight, 2),
        padding=list(padding),
        stride=list(strides),
        dilation=list(dilations),
    )
    # In the order of cuDNN's precompiled fusion.
    if has_residual:
        result = graph.add(a=result, b=operand(y, 4))
    result = graph.bias(input=result, bias=operand([1, y[1], *[1] * len(strides)], 3))
    if has_relu:
        result = graph.relu(input=result)
    result.set_output(True).set_uid(5)
    result.set_dim(list(y)).set_stride(_channels_last(y))
    return _built(graph)


def _channels_last(shape: Sequence[int]) -> list[int]:
    _, channels, *sides = shape
    batch, *steps = (channels * math.prod(sides[axis:]) for axis in range(len(sides) + 1))
    return [batch, 1, *steps]


def _new_graph(gpu: cuda.Gpu, half: DType) -> Any:
    cudnn = load_library(CUDNN)
    kinds = cudnn.data_type
    return cudnn.pygraph(
        io_data_type=kinds.HALF if half is DType.FLOAT16 else kinds.BFLOAT16,
        intermediate_data_type=kinds.FLOAT,
        compute_data_type=kinds.FLOAT,
        handle=_handle(gpu)[0],
    )


def _built(graph: Any) -> Any:
    modes = load_library(CUDNN).heur_mode
    graph.build([modes.A, modes.FALLBACK])
    return graph
