"""Puts new weights into a plan."""

from __future__ import annotations

from trtcore.errors import BuildError
from trtcore.ir import Array, Graph
from trtcore.lowering.build import define_network
from trtcore.runtime.engine.loaded_plan import LoadedPlan
from trtcore.runtime.gpu import cuda
from trtcore.storage.plan import Plan
from trtcore.storage.weights import named_weights
from trtcore.target import collect_errors, load_tensorrt, tensorrt_logger


def refitted(plan: Plan, old: Graph, new: Graph, float32_sums: bool | None = False) -> Plan:
    """The graphs differ only in their constants, so that lowering gives their weights the same names."""
    gpu = cuda.gpu(cuda.current_gpu())
    loaded = LoadedPlan(plan, gpu)
    with gpu, collect_errors() as errors:
        before, after = (define_network(graph, errors, float32_sums)[1].all_weights for graph in (old, new))
        refitter = load_tensorrt().Refitter(loaded.engine, tensorrt_logger())
        names = [name for name in refitter.get_all_weights() if name in after]
        reached = {before[name][0].ctypes.data for name in names}  # weights in one memory have only one of their names
        for name, (memory, _) in before.items():
            if memory.ctypes.data not in reached and memory.tobytes() != after[name][0].tobytes():
                raise BuildError(
                    f"{_described(memory, old)} has changed, and TensorRT built it into its kernels; "
                    "compile the source again"
                )
        is_done = (
            all(refitter.set_named_weights(name, after[name][1]) for name in names) and refitter.refit_cuda_engine()
        )
        data = loaded.engine.serialize() if is_done else None
        del refitter  # before its engine
    if data is None or errors:
        raise BuildError("TensorRT could not refit the engine; compile the source again:\n" + "\n".join(errors))
    return Plan.of(bytes(data), new, plan.tensorrt_release, plan.architectures)


def _described(memory: Array, graph: Graph) -> str:
    name = next((name for name, array in named_weights(graph) if array.ctypes.data == memory.ctypes.data), None)
    return f"the {memory.dtype}{list(memory.shape)} constant{'' if name is None else f' {name!r}'}"
