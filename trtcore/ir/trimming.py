"""How the padded results of an engine and their counts stand for results whose sizes come from data."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trtcore.errors import GraphError, InputError
from trtcore.ir.dims import Size
from trtcore.ir.dtypes import Array, DType
from trtcore.ir.interface import Interface
from trtcore.ir.signature import Port, Signature
from trtcore.ir.trees import Tree
from trtcore.ir.types import TensorType


@dataclass(frozen=True)
class Trimming:
    """Each true result, of one of `types`, is the leading corner of a padded one.

    The counts are a vector: the value of each of `sizes`, and then 0, or else the number of one of `failures`, from 1.
    """

    types: tuple[TensorType, ...]
    sizes: tuple[Size, ...]
    failures: tuple[str, ...]

    def __post_init__(self) -> None:
        places = {size: place for place, size in enumerate(self.sizes)}
        axes = [[(axis, places[x]) for axis, x in enumerate(each.shape) if x in places] for each in self.types]
        object.__setattr__(self, "_axes", axes)  # sizes are slow to compare, and each call needs these

    @property
    def counted_axes(self) -> list[list[tuple[int, int]]]:
        """For each result, its padded axes and the places of their counts."""
        axes: list[list[tuple[int, int]]] = vars(self)["_axes"]
        return axes

    def corners(self, counts: Sequence[int]) -> list[tuple[slice, ...]]:
        """The index that trims each result. It is empty for one with no padding."""
        if counts[-1]:
            raise InputError(f"the model cannot take these values: {self.failures[counts[-1] - 1]}")
        corners = []
        for axes in self.counted_axes:
            stops = {axis: counts[place] for axis, place in axes}
            corners.append(tuple(slice(stops.get(axis)) for axis in range(max(stops, default=-1) + 1)))
        return corners

    def trimmed(self, arrays: Sequence[Array]) -> list[Array]:
        """From the padded results and the counts."""
        *padded, counts = arrays
        pairs = zip(padded, self.corners(counts.tolist()), strict=True)
        return [x[corner].copy() if corner else x for x, corner in pairs]


@dataclass(frozen=True)
class PaddedSignature(Signature):
    """That of a padded graph, whose result is a pair: the source's result with its padding, and the counts."""

    trimming: Trimming = dataclasses.field(kw_only=True)

    def __post_init__(self) -> None:
        if len(self.result.children) != 2 or len(self.result_ports) != len(self.trimming.types) + 1:
            raise GraphError("the counts do not describe the padded results")

    @classmethod
    def around(cls, source: Signature, trimming: Trimming) -> PaddedSignature:
        name, count = "counts", len(source.result_ports)
        while any(port.name == name for port in (*source.inputs, *source.outputs)):
            name += "_"
        outputs = (*source.outputs[:count], Port(name, DType.INT64), *source.outputs[count:])
        result = Tree("tuple", (0, 1), (source.result, Tree("tensor")))
        return cls(**_fields_of(source, result=result, outputs=outputs), trimming=trimming)

    @property
    def source(self) -> Signature:
        count = len(self.trimming.types)
        outputs = (*self.outputs[:count], *self.outputs[count + 1 :])
        return Signature(**_fields_of(self, result=self.result.children[0], outputs=outputs))


def trimming_of(signature: Signature) -> Trimming | None:
    return signature.trimming if isinstance(signature, PaddedSignature) else None


def trimmed_interface(interface: Interface) -> Interface:
    """What a caller sees."""
    if not isinstance(signature := interface.signature, PaddedSignature):
        return interface
    types = signature.trimming.types
    outputs = (*(x.with_shape(y.shape) for x, y in zip(interface.outputs, types)), *interface.outputs[len(types) + 1 :])  # noqa: B905
    return Interface(signature.source, interface.inputs, outputs, interface.guards)


def trimmed_outputs(signature: Signature, arrays: Sequence[Array]) -> list[Array]:
    """A graph's outputs, as those of its source."""
    if (trimming := trimming_of(signature)) is None:
        return list(arrays)
    count = len(signature.result_ports)
    return [*trimming.trimmed(arrays[:count]), *arrays[count:]]


def _fields_of(signature: Signature, **changes: Any) -> dict[str, Any]:
    return {field.name: getattr(signature, field.name) for field in dataclasses.fields(Signature)} | changes
