"""Launches each of trtcore's own kernels with every buffer in an allocation of its own, for compute-sanitizer."""

import math

from tests.kernels import decoding_cases
from tests.kernels.cases import CASES, kernels_everywhere
from trtcore import BuildOptions, ops
from trtcore.api.conversion import PRECISIONS
from trtcore.compiler.preparation import Preparation
from trtcore.ir.launches import Launch
from trtcore.passes import extend
from trtcore.runtime.gpu import cuda
from trtcore.runtime.steps.launch import LaunchStep, Module

NAMES = "7x7 on a smaller image", "3x3 odd", "1x11", "depthwise dynamic", "instance norm", "group norm dynamic"
NAMES += "one group of a sequence", "short rows", "float32 stream", "decoder in bf16", "fp8 dynamic"
DECODING_NAMES = "awkward layers", "awkward int4", "fp8, many rows", "dynamic queries", "split keys", "position bias"


def launch(op, dims, gpu):
    sizes = [math.prod(each.shape_at(dims)) * each.dtype.itemsize for each in (*op.takes, *op.gives)]
    memories, stream = [cuda.Memory(gpu, size) for size in (*sizes, *op.at(dims).temporaries)], cuda.Stream(gpu)
    for old, new in op.in_place:
        memories[len(op.takes) + new] = memories[old]
    for call in (each for each in op.calls if isinstance(each, Launch)):
        step = LaunchStep(call, Module.of(call, gpu, False))
        step.resize((), dims)
        step.bind([each.address for each in memories], 0)
        step.enqueue(stream.handle)
        cuda.synchronise(stream.handle)
        print(call.function)


def launch_all(graph, precision, scales, options, gpu):
    final = Preparation(extend(graph), PRECISIONS[precision], scales, options).final()
    for end in ("lowest", "optimum"):
        dims = {dim.name: getattr(dim, end) for dim in graph.interface.dim_sources}
        for op in dict.fromkeys(node.op for node in final.nodes if isinstance(node.op, ops.Kernel)):
            launch(op, dims, gpu)


def main():
    gpu = cuda.gpu(0)
    with kernels_everywhere(), gpu:
        for case in map(CASES.__getitem__, NAMES):
            graph = case.graph()
            scales = case.scales(graph) if case.precision == "fp8" else None
            launch_all(graph, case.precision, scales, BuildOptions(kernels=True), gpu)
        for case in map(decoding_cases.CASES.__getitem__, DECODING_NAMES):
            launch_all(case.graph(), case.precision, None, decoding_cases.OPTIONS, gpu)


if __name__ == "__main__":
    main()
