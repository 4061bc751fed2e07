"""A captured CUDA graph, alone or between the copies of a call's tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from cuda.bindings import driver

from trtcore.runtime.gpu import cuda

Spans = Sequence[tuple[int, int]]  # addresses and sizes


class _Copy(NamedTuple):
    place: int  # among the inputs, or among the outputs
    node: Any
    settings: Any


class CapturedGraph:
    """It owns `graph`, which reads the `inputs` and writes the `outputs`. The GPU's context must be current."""

    def __init__(self, graph: Any, inputs: Spans, outputs: Spans) -> None:
        self._graphs = [graph]
        self._inputs, self._outputs = inputs, outputs
        self._bare: Any = None
        self._with_copies: Any = None
        self._copies_in: list[_Copy] = []
        self._copies_out: list[_Copy] = []
        self._context = cuda.checked(driver.cuCtxGetCurrent())

    def instantiate(self) -> None:
        self._bare = cuda.checked(driver.cuGraphInstantiate(self._graphs[0], 0))
        if self._inputs or self._outputs:
            self._with_copies = cuda.checked(driver.cuGraphInstantiate(self._between_copies(), 0))

    def launch(self, stream: int) -> None:
        cuda.checked(driver.cuGraphLaunch(self._bare, stream))

    def launch_with_copies(self, sources: Sequence[int], destinations: Sequence[int], stream: int) -> bool:
        """From and to GPU memory, in a third of the host time that separate copies take.

        False, with nothing queued, if the driver takes one of the addresses only in a separate copy.
        """
        graph, context, point = self._with_copies, self._context, driver.cuGraphExecMemcpyNodeSetParams
        if graph is None:
            return False
        # Also where an address is the last call's: it may belong to another allocation by now.
        for place, node, settings in self._copies_in:
            settings.srcDevice = sources[place]
            if point(graph, node, settings, context)[0]:
                return False
        for place, node, settings in self._copies_out:
            settings.dstDevice = destinations[place]
            if point(graph, node, settings, context)[0]:
                return False
        cuda.checked(driver.cuGraphLaunch(graph, stream))
        return True

    def release(self) -> None:
        for each in (self._with_copies, self._bare):
            if each is not None:
                driver.cuGraphExecDestroy(each)
        for each in self._graphs:
            driver.cuGraphDestroy(each)

    def _between_copies(self) -> Any:
        graph = cuda.checked(driver.cuGraphCreate(0))
        self._graphs.append(graph)
        self._copies_in = self._copies(graph, self._inputs, [])
        before = [each.node for each in self._copies_in]
        engine = cuda.checked(driver.cuGraphAddChildGraphNode(graph, before, len(before), self._graphs[0]))
        self._copies_out = self._copies(graph, self._outputs, [engine])
        return graph

    def _copies(self, graph: Any, spans: Spans, before: list[Any]) -> list[_Copy]:
        """Each is from a buffer to itself, until a call points one end at its own tensor."""
        copies = []
        for place, (address, size) in enumerate(spans):
            if size:
                settings = driver.CUDA_MEMCPY3D()
                settings.srcMemoryType = settings.dstMemoryType = driver.CUmemorytype.CU_MEMORYTYPE_DEVICE
                settings.srcDevice = settings.dstDevice = address
                settings.WidthInBytes, settings.Height, settings.Depth = size, 1, 1
                node = cuda.checked(driver.cuGraphAddMemcpyNode(graph, before, len(before), settings, self._context))
                copies.append(_Copy(place, node, settings))
        return copies
