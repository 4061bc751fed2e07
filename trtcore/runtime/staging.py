"""Calls on host memory, through pinned buffers. One call's transfers overlap its host copies and others' kernels."""

from __future__ import annotations

import ctypes
import queue
from collections.abc import Callable, Sequence

from trtcore._moved import renamed_keyword
from trtcore.runtime.gpu import cuda
from trtcore.runtime.layout import BufferLayout

Launch = Callable[[BufferLayout, Sequence[int], Sequence[int], int], None]

_STAGES = 4
_CHUNK = 1 << 20


class _Stage:
    """A stream, and a block of the layout's size on each side."""

    def __init__(self, gpu: cuda.Gpu, size: int) -> None:
        self.size, self.stream = size, cuda.Stream(gpu)
        self.host, self.device = cuda.PinnedMemory(gpu, size), cuda.Memory(gpu, size)


class Stages:
    def __init__(self, gpu: cuda.Gpu) -> None:
        self._gpu = gpu
        self._idle: queue.LifoQueue[_Stage | None] = queue.LifoQueue()  # a lone caller only ever needs one
        for _ in range(_STAGES):
            self._idle.put(None)

    @renamed_keyword("binding", "layout")
    def call(self, launch: Launch, layout: BufferLayout, inputs: Sequence[int], outputs: Sequence[int]) -> None:
        """It returns once the outputs are written."""
        stage = self._idle.get()
        try:
            if stage is None or stage.size < layout.size:
                stage = None
                with cuda.beside_captures():
                    stage = _Stage(self._gpu, layout.size * 5 // 4)  # shapes that creep up do not allocate each time
            _staged_call(stage, launch, layout, inputs, outputs)
        finally:
            self._idle.put(stage)


def _staged_call(
    stage: _Stage, launch: Launch, layout: BufferLayout, inputs: Sequence[int], outputs: Sequence[int]
) -> None:
    host, device, stream = stage.host.address, stage.device.address, stage.stream.handle
    try:
        for source, (offset, size) in zip(inputs, layout.input_spans, strict=True):
            for done in range(0, size, _CHUNK):
                count = min(_CHUNK, size - done)
                ctypes.memmove(host + offset + done, source + done, count)
                cuda.copy(device + offset + done, host + offset + done, count, stream)
        sides = ([device + offset for offset, _ in spans] for spans in (layout.input_spans, layout.output_spans))
        launch(layout, next(sides), next(sides), stream)
        for offset, size in layout.output_spans:
            cuda.copy(host + offset, device + offset, size, stream)
    finally:
        cuda.synchronise(stream)
    for destination, (offset, size) in zip(outputs, layout.output_spans, strict=True):
        ctypes.memmove(destination, host + offset, size)
