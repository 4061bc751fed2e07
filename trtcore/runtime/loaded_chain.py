"""A chain on one GPU: its engines, its kernels' code and their weights, which all its executors share."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from trtcore.errors import ExecutionError
from trtcore.ir.launches import Launch, LibraryCall
from trtcore.runtime.engine.loaded_plan import LoadedPlan
from trtcore.runtime.gpu import cuda
from trtcore.runtime.steps.cublaslt import MatmulStep
from trtcore.runtime.steps.cudnn import AttentionStep, ConvolutionStep
from trtcore.runtime.steps.engine import ContextStep
from trtcore.runtime.steps.launch import LaunchStep, Module
from trtcore.runtime.steps.step import CopyStep, FillStep, Step
from trtcore.runtime.weights import uploaded
from trtcore.storage.chain import Chain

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
        loaded: dict[int, LoadedPlan] = {}
        for plan in chain.plans[len(self.engines) :]:
            if id(plan.data) not in loaded:
                host = next(iter(self.engines), None) if shares_kernels else None
                loaded[id(plan.data)] = LoadedPlan(plan, gpu, uses_cache, host)
            self.engines.append(loaded[id(plan.data)])
        self._weights = uploaded(chain.weights, gpu)
        self.weight_addresses = [each.address for each in self._weights] + [address for address, _ in chain.held]
        if chain.calls:
            if cuda.architecture(gpu.index) < chain.oldest_architecture:
                raise ExecutionError(
                    f"the model's kernels need sm{chain.oldest_architecture} or later, and cannot run on {gpu}"
                )
            with gpu, cuda.beside_captures():
                launches = (each for each in chain.calls if isinstance(each, Launch))
                self._modules = {each.code: Module.of(each, gpu, uses_cache) for each in launches}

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
        for each in dict.fromkeys(self.engines):
            each.note_run(shapes)
