"""Puts new weights into a plan."""

from __future__ import annotations

import dataclasses

from trtcore.compiler.building import without_group_norms
from trtcore.errors import BuildError
from trtcore.ir import Array, Graph
from trtcore.lowering.build import define_network
from trtcore.lowering.weight_names import weight_places
from trtcore.runtime.engine.loaded_plan import LoadedPlan
from trtcore.runtime.gpu import cuda
from trtcore.storage.plan import Plan
from trtcore.storage.weights import named_weights
from trtcore.target import collect_errors, load_tensorrt, tensorrt_logger


def refitted(plan: Plan, old: Graph, new: Graph, float32_sums: bool | None = False, tf32: bool = False) -> Plan:
    """`old` is the plan's own graph, which names its weights. `new` has the same nodes with other constants."""
    if plan.has_decomposed_norms:
        old, new = without_group_norms(old), without_group_norms(new)
    gpu = cuda.gpu(cuda.current_gpu())
    loaded = LoadedPlan(plan, gpu)
    with gpu, collect_errors() as errors:
        before, after = (define_network(graph, errors, float32_sums, tf32)[1].all_weights for graph in (old, new))
        refitter = load_tensorrt().Refitter(loaded.engine, tensorrt_logger())
        places = weight_places(refitter.get_all_weights(), before)
        memories, fresh = [memory for memory, _ in before.values()], list(after.values())
        reached = {memories[place].ctypes.data for place in places.values()}  # weights in one memory have one name
        for memory, (new_memory, _) in zip(memories, fresh, strict=True):
            if memory.ctypes.data not in reached and memory.tobytes() != new_memory.tobytes():
                raise BuildError(
                    f"{_described(memory, old)} has changed, and TensorRT built it into its kernels; "
                    "compile the source again"
                )
        is_set = all(refitter.set_named_weights(name, fresh[place][1]) for name, place in places.items())
        is_done = is_set and refitter.refit_cuda_engine()
        data = loaded.engine.serialize() if is_done else None
        del refitter  # before its engine
    if data is None or errors:
        raise BuildError("TensorRT could not refit the engine; compile the source again:\n" + "\n".join(errors))
    return dataclasses.replace(plan, data=bytes(data), interface=new.interface)


def _described(memory: Array, graph: Graph) -> str:
    name = next((name for name, array in named_weights(graph) if array.ctypes.data == memory.ctypes.data), None)
    return f"the {memory.dtype}{list(memory.shape)} constant{'' if name is None else f' {name!r}'}"
