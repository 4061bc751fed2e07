"""A model's own GPU kernels, which run between engines. [Your own kernels](own-kernels.md) shows them at work."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from trtcore import ops
from trtcore.builder.core import Operand
from trtcore.builder.layers import Layers
from trtcore.errors import GraphError, UnsupportedFormError
from trtcore.ir import DType, Region, Size, SymbolicSize, TensorType, Value, bounds
from trtcore.ir.launches import Argument, GpuCall, Launch, LibraryCall


@dataclass(frozen=True, eq=False)
class Output:
    """A tensor that a kernel writes. With `initial`, a number or a Value to broadcast, it starts as a copy of that."""

    type: TensorType
    initial: Operand | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.type, TensorType):
            raise GraphError(f"an Output takes a TensorType, such as x.type, not {self.type!r}")


@dataclass(frozen=True, eq=False)
class Temporary:
    """Memory that only a kernel's own launches use. It starts with any contents."""

    bytes: Size

    def __post_init__(self) -> None:
        if not isinstance(self.bytes, int | SymbolicSize) or bounds(self.bytes)[1] < 0:
            raise GraphError(f"a Temporary takes a number of bytes, not {self.bytes!r}")


Buffer: TypeAlias = Value | Output | Temporary


@dataclass(frozen=True)
class KernelLaunch:
    """What `KernelCode.launch` gives. The launch numbers its `buffers` from 0."""

    launch: Launch
    buffers: tuple[Buffer, ...]
    oldest_architecture: int = 0


class Kernels(Layers):
    def kernel(
        self,
        title: str,
        launches: Sequence[KernelLaunch],
        outputs: Sequence[Output],
        *,
        meaning: Callable[[], Value | Sequence[Value]] | None = None,
        reason: str = "the model's own kernel",
    ) -> list[Value]:
        """The `outputs`, after the launches have run in order. They may read Values, and must not write them.

        `meaning()` computes the same results with the builder. A kernel that has one runs only under
        `BuildOptions(kernels=True)`, and one that has none always. `model.steps` shows the `title` and the `reason`.
        """
        _check_parts(title, launches, outputs)
        if meaning is None and self._region is not self._root:
            raise UnsupportedFormError("its kernel has no meaning, and so cannot be inside a loop or a branch")
        buffers = dict.fromkeys(each for launch in launches for each in launch.buffers)
        if any(not isinstance(each, Temporary) and each.type.dtype is DType.FLOAT64 for each in buffers):
            raise UnsupportedFormError("its kernel takes or gives float64, which TensorRT lacks")
        starts = {each: self._start(each) for each in outputs if each.initial is not None}
        operands = [x for x in dict.fromkeys([*buffers, *starts.values()]) if isinstance(x, Value)]
        regions = [] if meaning is None else [self._meaning(meaning)]
        for region in regions:
            operands += [x for x in region.captures() if x not in operands and (not x.producer or x.producer.reads())]
            _close(region, operands)
        temporaries = [each for each in buffers if isinstance(each, Temporary)]
        ordered: list[Buffer] = [*operands, *outputs, *temporaries]
        numbers = {each: number for number, each in enumerate(ordered)}
        calls = (
            *_starting(starts, numbers),
            *(_renumbered(each.launch, [numbers[x] for x in each.buffers]) for each in launches),
        )
        takes, gives = tuple(x.type for x in operands), tuple(y.type for y in outputs)
        oldest = max(each.oldest_architecture for each in launches)
        op = ops.Kernel(title, calls, takes, gives, tuple(each.bytes for each in temporaries), reason, oldest)
        return self.emit_all(op, operands, regions)

    def _start(self, output: Output) -> Value | None:
        """None stands for zeros, which need no tensor to copy."""
        assert output.initial is not None
        if isinstance(output.initial, Value) and output.initial.dtype is not output.type.dtype:
            raise GraphError(f"an Output of {output.type} cannot start as {output.initial.type}")
        source = start = self.full(output.type.shape, output.initial, output.type.dtype)
        while source.producer is not None and isinstance(source.producer.op, ops.Broadcast | ops.Reshape):
            source = source.producer.operands[0]
        array = ops.constant_of(source)
        return None if array is not None and array.size == 1 and not any(array.tobytes()) else start

    def _meaning(self, meaning: Callable[[], Value | Sequence[Value]]) -> Region:
        return self.region([], lambda: [found] if isinstance(found := meaning(), Value) else found)


def _check_parts(title: str, launches: Sequence[KernelLaunch], outputs: Sequence[Output]) -> None:
    if not isinstance(title, str) or not title:
        raise GraphError(f"a kernel's title is a name for reports, not {title!r}")
    for items, kind, wanted in (
        (launches, KernelLaunch, "launches, from KernelCode.launch"),
        (outputs, Output, "Outputs"),
    ):
        if not (isinstance(items, list | tuple) and items and all(isinstance(each, kind) for each in items)):
            raise GraphError(f"the kernel {title} needs a list of one or more {wanted}")
    given = {each for launch in launches for each in launch.buffers if isinstance(each, Output)}
    if given != set(outputs) or len(given) != len(outputs):
        raise GraphError(f"the outputs of the kernel {title} must be the Outputs that its launches take, each once")


def _close(region: Region, operands: Sequence[Value]) -> None:
    """Make the region read parameters in place of the operands."""
    region.parameters = [Value(each.type) for each in operands]
    inner = dict(zip(operands, region.parameters, strict=True))
    for node in region.walk():
        node.operands = tuple(inner.get(each, each) for each in node.operands)
    for each in (region, *(nested for node in region.walk() for nested in node.regions)):
        each.results = [inner.get(result, result) for result in each.results]


def _starting(starts: Mapping[Output, Value | None], numbers: Mapping[Buffer, int]) -> Iterator[GpuCall]:
    for output, start in starts.items():
        buffers = None if start is None else numbers[start], numbers[output]
        yield LibraryCall("cuda.fill", buffers, (("item_bytes", output.type.dtype.itemsize),))


def _renumbered(launch: Launch, numbers: Sequence[int]) -> Launch:
    def renumbered(each: Argument) -> Argument:
        if each.kind == "buffer" and isinstance(each.value, int):
            return dataclasses.replace(each, value=numbers[each.value])
        return each

    natives = tuple((architecture, _renumbered(each, numbers)) for architecture, each in launch.natives)
    return dataclasses.replace(launch, arguments=tuple(map(renumbered, launch.arguments)), natives=natives)
