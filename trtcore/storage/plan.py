"""A built plan, and what must be known to run it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from trtcore import ops
from trtcore.ir import Graph, Guard, Interface, bounds
from trtcore.ir.dims import has_dim_from_zero
from trtcore.storage.mapping import file_of
from trtcore.target import Workaround
from trtcore.target.architectures import AMPERE, TURING
from trtcore.target.hardware import oldest_architecture
from trtcore.target.library import RTX


@dataclass(frozen=True)
class Plan:
    """A convolution's kernel is compiled for the first shape that it meets. If the image there is one pixel or smaller
    than the window, the kernel is wrong for all other shapes. `roomy` holds for the shapes that are safe to come first.
    """

    data: bytes | memoryview = field(repr=False)  # a view, where it is part of a mapped file
    interface: Interface
    tensorrt_release: str
    branches_on_data: bool  # a CUDA graph would replay the path that it saw
    roomy: tuple[Guard, ...] = ()
    in_place: tuple[tuple[int, int], ...] = ()  # the numbers of each input and output that must share their memory
    architectures: tuple[int, ...] = ()  # those that it was built for; see `architectures_for`
    oldest_architecture: int = TURING  # that has its number formats
    has_decomposed_norms: bool = False  # its graph's group norms were built from primitives
    gpu_weight_bytes: int | None = None  # the rest of its weights are streamed from the host at each call

    @classmethod
    def of(
        cls, data: bytes | memoryview, graph: Graph, tensorrt_release: str, architectures: tuple[int, ...] = ()
    ) -> Plan:
        found = (node.op for node in graph.body.walk())
        branches = any(isinstance(op, ops.If) or (isinstance(op, ops.Loop) and op.trips is None) for op in found)
        in_place = tuple(
            (graph.inputs.index(node.operands[0]), graph.outputs.index(node.results[0]))
            for node in graph.nodes
            if isinstance(node.op, ops.CacheUpdate)
        )
        roomy = tuple(dict.fromkeys(_room_needed(graph)))
        return cls(
            data,
            graph.interface,
            tensorrt_release,
            branches,
            roomy,
            in_place,
            architectures,
            oldest_architecture(graph),
        )

    def check_readable(self) -> None:
        """Raise if this plan, and so all that was loaded with it, is mapped from a file that has changed since."""
        if (file := file_of(self.data)) is not None:
            file.check_unchanged()

    def is_built_for(self, architecture: int) -> bool:
        if self.architectures:
            return architecture in self.architectures
        # Of an earlier format's standard plan it is not known.
        return architecture >= AMPERE or not self.tensorrt_release.startswith(RTX)

    def primer(self, first: Mapping[str, int]) -> dict[str, int] | None:
        """The dims to run once before these, if these must not come first."""

        def cramped(dims: Mapping[str, int]) -> int:
            return sum(not guard.holds(dims) for guard in self.roomy)

        best = min(self._growing_dims(), key=cramped) if cramped(first) and Workaround.FIRST_SHAPE.is_needed else None
        return best if best is not None and cramped(best) < cramped(first) else None

    def _growing_dims(self) -> Iterator[dict[str, int]]:
        """From the optimum, doubling up to the limits."""
        interface = self.interface
        dims, last = interface.optimum, None
        while dims != last:
            if all(guard.holds(dims) for guard in interface.input_guards):
                yield dims
            last, dims = dims, {dim.name: int(min(2 * dims[dim.name], dim.highest)) for dim in interface.dim_sources}


def _room_needed(graph: Graph) -> Iterator[Guard]:
    for node in graph.body.walk():
        if isinstance(node.op, ops.Conv | ops.ConvTranspose | ops.Pool):
            window = node.op.window if isinstance(node.op, ops.Pool) else node.operands[1].shape[2:]
            if has_dim_from_zero(batch := node.operands[0].shape[0]) and bounds(batch)[0] == 0:
                yield Guard(1, "<=", batch, "")  # an empty batch compiles nothing, and leaves that to the next call
            for tensor in (node.operands[0], node.results[0]):
                for size, span in zip(tensor.shape[2:], window, strict=True):
                    least = max(int(bounds(span)[0]), 2)
                    if bounds(size)[0] < least <= bounds(size)[1]:
                        yield Guard(least, "<=", size, "")
