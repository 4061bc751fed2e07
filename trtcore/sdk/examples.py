"""The sizes and the tensors that a frontend traces a model with, and checks its trace on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from trtcore.ir import Array, DType, Graph, dims_in, resolve
from trtcore.ir.optima import nearest_allowed
from trtcore.sdk.arguments import TensorArgument

_SIZE_TRACED_FOR_ONE = 8


def dims_to_trace(tensors: Iterable[TensorArgument]) -> dict[str, int]:
    """Each dim at its optimum, unless that is 1: tracers treat a size of 1 as fixed, also one computed from a dim."""
    return {
        dim.name: dim.optimum if dim.optimum > 1 else int(min(dim.highest, _SIZE_TRACED_FOR_ONE))
        for dim in dims_in(*(size for tensor in tensors for size in tensor.shape))
    }


def small_dims(graph: Graph, others: Mapping[str, int], ones: Iterable[str] = ()) -> dict[str, int] | None:
    """`ones` at 1, and the other dims at their least above 1 or else as in `others`. None if neither fits."""
    small = {dim.name: max(dim.lowest, dim.multiple_of, 2) for dim in graph.interface.dim_sources}
    fixed = dict.fromkeys(ones, 1)
    tried = ({**rest, **fixed} for rest in (small, others))
    return next((dims for dims in tried if all(guard.holds(dims) for guard in graph.interface.input_guards)), None)


def dims_with_ones(graph: Graph, others: Mapping[str, int]) -> Iterator[tuple[list[str], dict[str, int]]]:
    """Each dim that can be 1 by itself, then all together: their names, and their `small_dims`."""
    names = [dim.name for dim in graph.interface.dim_sources if dim.allows(1)]
    for ones in [[name] for name in names] + ([names] if len(names) > 1 else []):
        if (dims := small_dims(graph, others, ones)) is not None:
            yield ones, dims


def dims_with_zeros(graph: Graph) -> Iterator[tuple[list[str], dict[str, int]]]:
    """As `dims_with_ones`, for 0. A dim is tried beside small sizes of the others, and beside their sizes of 1."""
    interface = graph.interface
    zeros = [dim for dim in interface.dim_sources if dim.allows(0)]
    small = {dim: int(min(max(dim.lowest, dim.multiple_of, 2), dim.highest)) for dim in interface.dim_sources}
    least = {dim: max(dim.lowest, dim.multiple_of) for dim in interface.dim_sources}
    for group in [[dim] for dim in zeros] + ([zeros] if len(zeros) > 1 else []):
        found = [
            nearest_allowed(rest | dict.fromkeys(group, 0), interface.input_guards, group) for rest in (small, least)
        ]
        for place, dims in enumerate(found):
            if dims is not None and dims not in found[:place]:
                yield [dim.name for dim in group], dims


def example_at(argument: TensorArgument, dims: Mapping[str, int], to_numpy: Callable[[Any], Array]) -> Array:
    """The argument's example, cut or repeated to these sizes; or made-up values, if it has none."""
    shape, dtype = [resolve(size, dims) for size in argument.shape], argument.dtype or DType.FLOAT32
    if argument.example is None:
        return np.asarray(np.random.default_rng(0).random(shape) if dtype.is_float else np.ones(shape), dtype.numpy)
    return resized(argument.example if isinstance(argument.example, np.ndarray) else to_numpy(argument.example), shape)


def resized(array: Array, shape: Sequence[int]) -> Array:
    """A copy, cut or repeated along each axis. An empty array has nothing to repeat, and gives ones."""
    if not array.size:
        return np.ones(shape, array.dtype)
    for axis, size in enumerate(shape):
        if size != array.shape[axis]:
            array = np.take(array, np.arange(size), axis, mode="wrap")
    return np.array(array, order="C")  # one tensor that is given twice must stay two inputs
