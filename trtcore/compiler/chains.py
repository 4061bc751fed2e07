"""From a final graph with kernels to a chain: each engine is built, and each value gets a buffer."""

from __future__ import annotations

from collections import Counter

import numpy as np

from trtcore import ops
from trtcore.builder.buffers import stored
from trtcore.builder.rewriter import Rewriter
from trtcore.compiler.borders import with_images_in_place
from trtcore.compiler.building import plan_for
from trtcore.errors import ConversionError
from trtcore.ir import Array, DType, Graph, Location, Node, TensorType, Value
from trtcore.ir.launches import Launch
from trtcore.lowering import Progress
from trtcore.options import BuildOptions
from trtcore.passes.kernels.cutting import has_kernels
from trtcore.passes.kernels.support import KernelSupport
from trtcore.passes.rewrite.assembly import engine_graph
from trtcore.runtime.gpu import cuda
from trtcore.storage import cache
from trtcore.storage.chain import Built, Chain, Link
from trtcore.storage.plan import Plan
from trtcore.target.architectures import AMPERE, TURING, architecture_named
from trtcore.target.nvrtc import compile_cuda

_OPS_NAMED = 4


def built_for(final: Graph, options: BuildOptions, progress: Progress | None = None) -> Built:
    if not has_kernels(final):
        return plan_for(final, options, progress)
    kernels = [node.op for node in final.nodes if isinstance(node.op, ops.Kernel)]
    _check_sources(kernels, kernel_support(options).architecture)
    buffers, links = _Buffers(final), list[Link]()
    plans: dict[str, Plan] = {}  # like blocks have the same engine, which is built once
    for node in final.nodes:
        if isinstance(node.op, ops.Segment | ops.Kernel):
            reads, writes = (tuple(map(buffers.number, side)) for side in (node.operands, node.results))
            layer = node.location.layer
            if isinstance(node.op, ops.Segment):
                graph, images = with_images_in_place(engine_graph(node))
                if (key := cache.key_of(str(images), _unlocated(graph))) not in plans:
                    plans[key] = plan_for(graph, options, progress, images)
                links.append(Link(plans[key], reads, writes, _title(node), layer))
            else:
                writes += tuple(buffers.new(TensorType(DType.UINT8, (size,))) for size in node.op.temporaries)
                links += (Link(call, reads, writes, node.op.title, layer, node.op.reason) for call in node.op.calls)
    in_place = []
    for place, value in enumerate(final.outputs):
        if stored(value) in buffers.changed:
            in_place.append((buffers.number(value), place))
        elif buffers.number(value) != len(final.inputs) + place:
            links.append(Link(None, (buffers.number(value),), (len(final.inputs) + place,), "copy"))
    oldest = max((TURING, *(each.oldest_architecture for each in kernels)))
    return Chain(final.interface, tuple(links), tuple(buffers.inner), tuple(buffers.weights), oldest, tuple(in_place))


def kernel_support(options: BuildOptions) -> KernelSupport:
    """For the GPUs that are named, or else the one at hand."""
    return KernelSupport(min(map(architecture_named, options.gpus), default=cuda.current_architecture()))


def _check_sources(kernels: list[ops.Kernel], architecture: int | None) -> None:
    """They are compiled again for the GPU that loads them, and a mistake should not wait until then."""
    for kernel in kernels:
        if architecture is not None and architecture < kernel.oldest_architecture:
            raise ConversionError(
                f"the kernel {kernel.title} needs sm{kernel.oldest_architecture}, and the model is for sm{architecture}"
            )
        for call in kernel.calls:
            if isinstance(call, Launch) and call.language == "cuda":
                compile_cuda(call.code, architecture or max(kernel.oldest_architecture, AMPERE))


def _title(segment: Node) -> str:
    counts = Counter(node.location.op or node.op.label for node in segment.regions[0].nodes if _is_a_layer(node))
    listed = [f"{count} {name}" for name, count in counts.most_common(_OPS_NAMED)]
    return "engine" + (f" ({', '.join(listed)})" if listed else "")


def _is_a_layer(node: Node) -> bool:
    return isinstance(node.op, ops.Conv | ops.ConvTranspose | ops.MatMul | ops.Attention | ops.Normalisation | ops.Pool)


def _unlocated(graph: Graph) -> Graph:
    """What two engines must have in common to be the same."""
    copy = Rewriter().run(graph)
    for node in copy.body.walk():
        node.location = Location()
    return copy


def _array_of(value: Value) -> Array | None:
    op = value.producer and value.producer.op
    return op.value if isinstance(op, ops.Constant | ops.SharedWeight) else None


class _Buffers:
    """Numbers as `Chain` has them. A step writes an output in place, unless it is an input, a constant or a repeat."""

    def __init__(self, final: Graph) -> None:
        self.inner: list[TensorType] = []
        self.weights: list[Array] = []
        self._first_inner = len(final.inputs) + len(final.outputs)
        self._numbers = {value: number for number, value in enumerate(final.inputs)}
        self.changed = {  # the new contents of inputs that kernels change in place
            node.results[new]: self.number(node.operands[old])
            for node in final.nodes
            if isinstance(node.op, ops.Kernel)
            for old, new in node.op.in_place
        }
        self._numbers |= self.changed
        for number, value in enumerate(map(stored, final.outputs), len(final.inputs)):
            if _array_of(value) is None:
                self._numbers.setdefault(value, number)
        steps = [node for node in final.nodes if isinstance(node.op, ops.Segment | ops.Kernel)]
        used = dict.fromkeys(
            map(stored, [*(x for node in steps for x in (*node.operands, *node.results)), *final.outputs])
        )
        arrays = {value: _array_of(value) for value in used if value not in self._numbers}
        self._numbers |= {value: self.new(value.type) for value, array in arrays.items() if array is None}
        temporaries = sum(len(node.op.temporaries) for node in steps if isinstance(node.op, ops.Kernel))
        first_weight = self._first_inner + len(self.inner) + temporaries
        for value, array in arrays.items():
            if array is not None:
                self._numbers[value] = first_weight + len(self.weights)
                self.weights.append(np.asarray(array, order="C"))

    def number(self, value: Value) -> int:
        return self._numbers[stored(value)]

    def new(self, tensor: TensorType) -> int:
        self.inner.append(tensor)
        return self._first_inner + len(self.inner) - 1
