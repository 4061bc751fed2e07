"""All that a caller needs to know about a graph, and the checks on a call's shapes."""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from trtcore.errors import GraphError, InputError
from trtcore.ir.dims import Dim, Size, bounds, dims_in, linear_form, resolve, solved_for, without_zeros
from trtcore.ir.guards import Guard
from trtcore.ir.optima import nearest_allowed, rules_out_zero
from trtcore.ir.signature import Signature
from trtcore.ir.types import TensorType


@dataclass(frozen=True)
class DimSource:
    """The input axis that a dim is read from: its size is `factor * (dim / dim.multiple_of) + offset`.

    The offset may depend on dims that come earlier in `Interface.dim_sources`.
    """

    input: int
    axis: int
    factor: int
    offset: Size


def sources_of_dims(shapes: Sequence[Sequence[Size]]) -> dict[Dim, DimSource]:
    """A dim that has no axis of its own may follow from a sum, as `past` does from `past + new` and `new`."""
    axes = [(index, axis, size) for index, shape in enumerate(shapes) for axis, size in enumerate(shape)]
    sources: dict[Dim, DimSource] = {}
    for index, axis, size in axes:
        if form := linear_form(size):
            factor, dim, offset = form
            sources.setdefault(dim, DimSource(index, axis, factor, offset))
    known = -1
    while known < len(sources):
        known = len(sources)
        for index, axis, size in axes:
            unknown = [dim for dim in dims_in(size) if dim not in sources]
            if len(unknown) == 1 and (solved := solved_for(size, unknown[0])):
                sources[unknown[0]] = DimSource(index, axis, *solved)
    return sources


@dataclass(frozen=True)
class Interface:
    signature: Signature
    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]
    guards: tuple[Guard, ...]

    @functools.cached_property
    def dim_sources(self) -> dict[Dim, DimSource]:
        return sources_of_dims([tensor.shape for tensor in self.inputs])

    @functools.cached_property
    def input_guards(self) -> tuple[Guard, ...]:
        """Those that the input shapes decide. The others are about sizes that depend on data."""
        return tuple(each for each in self.guards if self.dim_sources.keys() >= set(dims_in(each.left, each.right)))

    @property
    def optimum(self) -> dict[str, int]:
        """Each dim's `opt`. Those that have none are as near their defaults as the guards allow."""
        return dict(self._optimum)

    @functools.cached_property
    def _optimum(self) -> dict[str, int]:
        wanted = {dim: dim.optimum for dim in self.dim_sources}
        fixed = [dim for dim in wanted if dim.opt is not None]
        # The others may have their optima from examples in which these were 0.
        empty = wanted | {dim: 0 for dim in wanted if dim.opt is None and dim.allows(0)}
        found = (nearest_allowed(each, self.input_guards, fixed) for each in (wanted, empty))
        return next((dims for dims in found if dims is not None), {dim.name: value for dim, value in wanted.items()})

    @property
    def possible_inputs(self) -> tuple[TensorType, ...]:
        """The inputs, with each dim from 1 whose size of 0 the guards refuse. An engine's profile has these ranges."""
        return tuple(x.with_shape(without_zeros(size, self._refused_zeros) for size in x.shape) for x in self.inputs)

    @property
    def guards_beyond_profile(self) -> list[Guard]:
        """Those that the ranges of `possible_inputs` do not ensure."""
        margins = ((each, without_zeros(each.right - each.left, self._refused_zeros)) for each in self.guards)
        return [
            each for each, margin in margins if each.relation == "==" or bounds(margin)[0] < (each.relation == "!=")
        ]

    @functools.cached_property
    def _refused_zeros(self) -> list[Dim]:
        return [dim for dim in self.dim_sources if not dim.lowest and rules_out_zero(dim, self.input_guards)]

    def check(self) -> None:
        """Raise a GraphError unless the signature describes the tensors, and the inputs give every dim."""
        signature = self.signature
        for side, tensors, ports, tree, others in (
            ("inputs", self.inputs, signature.inputs, signature.arguments, signature.state),
            ("outputs", self.outputs, signature.outputs, signature.result, signature.updates),
        ):
            if not len(tensors) == len(ports) == len(list(tree.leaf_paths())) + len(others):
                raise GraphError(f"the signature does not describe the graph's {len(tensors)} {side}")
        for index, update in zip(signature.updates, self.outputs[len(signature.result_ports) :], strict=True):
            if not 0 <= index < len(self.inputs) or not self.inputs[index].provably_equals(update):
                raise GraphError(f"an input that is changed in place must keep its type, and not become {update}")
        dims = dims_in(*(size for tensor in self.inputs for size in tensor.shape))
        for name, count in Counter(dim.name for dim in dims).items():
            if count > 1:
                raise GraphError(f"the dim {name!r} is declared with {count} different ranges")
        for dim in dims:
            if dim not in self.dim_sources:
                raise GraphError(f"the dim {dim.name!r} cannot be read from any one input axis")

    def check_dtypes(self, dtypes: Sequence[str]) -> None:
        for port, dtype in zip(self.signature.inputs, dtypes, strict=True):
            if dtype != port.dtype:
                raise InputError(f"input {port.name!r} must be {port.dtype}, but is {dtype}; convert it first")

    def bind_dims(self, shapes: Sequence[Sequence[int]]) -> dict[str, int]:
        """The value of every dim for these input shapes, or an InputError that names the input at fault."""
        for index, (tensor, shape) in enumerate(zip(self.inputs, shapes, strict=True)):
            if len(shape) != tensor.rank:
                raise self._misfit(index, shapes, f"it must have {tensor.rank} axes")
        dims: dict[str, int] = {}
        for dim, source in self.dim_sources.items():
            steps, rest = divmod(shapes[source.input][source.axis] - resolve(source.offset, dims), source.factor)
            dims[dim.name] = steps * dim.multiple_of
            if rest or not dim.allows(dims[dim.name]):
                raise self._misfit(source.input, shapes, f"axis {source.axis} does not fit")
        for index, (tensor, shape) in enumerate(zip(self.inputs, shapes, strict=True)):
            for axis, size in enumerate(tensor.shape):
                if shape[axis] != resolve(size, dims):
                    basis = f" to agree with {self._origins(dims_in(size), shapes)}" if dims_in(size) else ""
                    raise self._misfit(index, shapes, f"axis {axis} must be {resolve(size, dims)}{basis}")
        for guard in self.input_guards:
            if not guard.holds(dims):
                # Algebra with divisions and extremes tells nobody anything.
                why = guard.reason if "(" in f"{guard.left}{guard.right}" else f"it needs {guard}"
                origins = self._origins(dims_in(guard.left, guard.right), shapes)
                raise InputError(f"the model cannot take {origins}: {why}")
        return dims

    def input_shapes(self, dims: Mapping[str, int]) -> list[tuple[int, ...]]:
        return [tensor.shape_at(dims) for tensor in self.inputs]

    def _origins(self, dims: Sequence[Dim], shapes: Sequence[Sequence[int]]) -> str:
        indices = sorted({self.dim_sources[dim].input for dim in dims})
        return " and ".join(f"input {self.signature.inputs[i].name!r} of shape {list(shapes[i])}" for i in indices)

    def _misfit(self, index: int, shapes: Sequence[Sequence[int]], problem: str) -> InputError:
        expected = self.inputs[index].shape
        ranges = "".join(f", {dim.name} in {dim.describe_range()}" for dim in dims_in(*expected))
        return InputError(
            f"input {self.signature.inputs[index].name!r} has shape {list(shapes[index])}, "
            f"but the model takes {list(expected)}{ranges}: {problem}"
        )

    def __str__(self) -> str:
        sides = ((self.signature.inputs, self.inputs), (self.signature.outputs, self.outputs))
        inputs, outputs = (
            ", ".join(f"{port.name}: {tensor.with_dtype(port.dtype)}" for port, tensor in zip(*side, strict=True))
            for side in sides
        )
        return f"({inputs}) -> ({outputs})"
