"""A chain on one GPU: its engines, its kernels' code and their weights, which all its executors share."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable

from trtcore.errors import ExecutionError
from trtcore.ir.launches import Launch, LibraryCall
from trtcore.runtime.engine.loaded_plan import LoadedPlan
from trtcore.runtime.gpu import cuda
from trtcore.runtime.layout import padded
from trtcore.runtime.steps.cublaslt import MatmulStep
from trtcore.runtime.steps.cudnn import AttentionStep, ConvolutionStep
from trtcore.runtime.steps.engine import ContextStep
from trtcore.runtime.steps.launch import LaunchStep, Module
from trtcore.runtime.steps.step import CopyStep, FillStep, Step
from trtcore.storage.chain import Chain
from trtcore.storage.mapping import file_of

_ROUTINES: dict[str, Callable[[LibraryCall, cuda.Gpu], Step]] = {
    "cudnn.attention": AttentionStep,
    "cudnn.convolution": ConvolutionStep,
    "cublaslt.matmul": MatmulStep,
    "cuda.fill": FillStep,
}


class LoadedChain:
    def __init__(self, chain: Chain, gpu: cuda.Gpu, uses_cache: bool, engines: list[LoadedPlan] | None = None) -> None:
        """`engines` are its plans, if they are loaded already."""
        self.chain, self.gpu = chain, gpu
        self.engines = engines or []
        # Engines between kernels repeat, and static ones compile the same kernels whatever ran before.
        shares_kernels = bool(chain.calls) and not chain.interface.dim_sources
        for plan in chain.plans[len(self.engines) :]:
            self.engines.append(
                LoadedPlan(plan, gpu, uses_cache, next(iter(self.engines), None) if shares_kernels else None)
            )
        self.weight_addresses: list[int] = []
        if chain.calls:
            if cuda.architecture(gpu.index) < chain.oldest_architecture:
                raise ExecutionError(
                    f"the model's kernels need sm{chain.oldest_architecture} or later, and cannot run on {gpu}"
                )
            with gpu, cuda.beside_captures():
                launches = (each for each in chain.calls if isinstance(each, Launch))
                self._modules = {each.code: Module.of(each, gpu, uses_cache) for each in launches}
                self._upload_weights()

    def new_steps(self) -> list[Step]:
        """One for each link, for one executor."""
        engines, steps = iter(self.engines), list[Step]()
        for link in self.chain.links:
            if isinstance(link.work, Launch):
                steps.append(LaunchStep(link.work, self._modules[link.work.code]))
            elif isinstance(link.work, LibraryCall):
                steps.append(_ROUTINES[link.work.routine](link.work, self.gpu))
            elif link.work is None:
                interface = self.chain.interface
                steps.append(CopyStep(interface.outputs[link.outputs[0] - len(interface.inputs)].dtype.itemsize))
            else:
                steps.append(ContextStep(next(engines)))
        return steps

    def note_run(self, shapes: Hashable) -> None:
        for each in self.engines:
            each.note_run(shapes)

    def _upload_weights(self) -> None:
        weights = self.chain.weights
        for file in filter(None, {file_of(each) for each in weights}):
            file.check_unchanged()
        *offsets, size = itertools.accumulate((padded(each.nbytes) for each in weights), initial=0)
        self._weights, stream = cuda.Memory(self.gpu, size), cuda.Stream(self.gpu)
        self.weight_addresses = [self._weights.address + offset for offset in offsets]
        for address, array in zip(self.weight_addresses, weights, strict=True):
            cuda.copy(address, array.ctypes.data, array.nbytes, stream.handle)
        cuda.synchronise(stream.handle)
