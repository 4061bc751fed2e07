"""Runs a graph in NumPy."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from trtcore.errors import GraphError, InputError
from trtcore.ir.data_dims import depends_on_data
from trtcore.ir.dims import dims_in, linear_form
from trtcore.ir.dtypes import Array, DType
from trtcore.ir.graph import Graph, Node, Region, Value
from trtcore.ir.guards import Guard
from trtcore.ir.op import Op
from trtcore.ir.types import TensorType

RegionFunction = Callable[..., list[Array]]
Observer = Callable[[Node, Sequence[Array], Sequence[Array]], None]  # a node, its operands and its results

_LOOKUPS_AT_ONCE = 1 << 15  # `take` copies its indices as int64


class BoundDims(dict[str, int]):
    """The values of the inputs' dims, and of those that depend on data once they are found."""

    def __init__(self, values: Mapping[str, int], guards: Sequence[Guard]) -> None:
        super().__init__(values)
        self._guards = guards

    def check(self, node: Node, shapes: Sequence[tuple[int, ...]]) -> None:
        """Hold the shapes that a node computed against its types."""
        for name in node.op.finds:  # a loop finds them anew on each trip
            self.pop(name, None)
        for result, shape in zip(node.results, shapes, strict=True):
            self._learn(result.type, shape)
            if shape != result.type.shape_at(self):
                raise GraphError(f"{node} computed shape {list(shape)}, but its type is {result.type}")

    def _learn(self, tensor: TensorType, shape: Sequence[int]) -> None:
        for size, actual in zip(tensor.shape, shape, strict=False):
            if (form := linear_form(size)) and form[1].name not in self:
                self[form[1].name] = (actual - form[2]) // form[0]
                for guard in self._guards:
                    if all(dim.name in self for dim in dims_in(guard.left, guard.right)) and not guard.holds(self):
                        raise InputError(f"the model cannot take these values: it needs {guard}")


def evaluate_graph(graph: Graph, arrays: Sequence[Array], observe: Observer | None = None) -> list[Array]:
    """The graph's outputs, in the signature's dtypes and in memory of their own. State may be left out."""
    signature = graph.signature
    arrays = [*arrays, *signature.state] if len(arrays) == len(signature.argument_ports) else arrays
    if len(arrays) != len(signature.inputs):
        names = ", ".join(port.name for port in signature.inputs)
        raise InputError(f"the graph takes {len(signature.inputs)} inputs ({names}), but got {len(arrays)}")
    graph.interface.check_dtypes([array.dtype.name for array in arrays])
    dims = BoundDims(graph.interface.bind_dims([array.shape for array in arrays]), graph.guards)
    with np.errstate(all="ignore"):
        inputs = [
            array.astype(value.dtype.numpy, copy=False) for array, value in zip(arrays, graph.inputs, strict=True)
        ]
    outputs = _run_region(graph.body, {}, dims, observe, *inputs)
    return [
        np.array(array, port.dtype.numpy, order="C") for array, port in zip(outputs, signature.outputs, strict=True)
    ]


def evaluate_op(
    op: Op, arrays: Sequence[Array], types: Sequence[TensorType], regions: Sequence[RegionFunction] = ()
) -> list[Array]:
    """Compute halves in float32 and round once to each result's type, as most GPU kernels do."""
    if not op.moves_data:
        arrays = [_widened(array) if DType.of(array.dtype).is_half else array for array in arrays]
    with np.errstate(all="ignore"):
        computed = op.evaluate(regions, *arrays) if regions else op.evaluate(*arrays)
        results = computed if isinstance(computed, list) else [computed]
        return [np.asarray(array).astype(to.dtype.numpy, copy=False) for array, to in zip(results, types, strict=True)]


def _widened(array: Array) -> Array:
    """NumPy converts float16 in software, and a table is two to five times as fast."""
    if array.dtype != np.float16 or not array.flags.c_contiguous:
        return array.astype(np.float32)
    bits, wide = array.reshape(-1).view(np.uint16), np.empty(array.size, np.float32)
    for start in range(0, array.size, _LOOKUPS_AT_ONCE):
        part = slice(start, start + _LOOKUPS_AT_ONCE)
        _float16_values().take(bits[part], out=wide[part], mode="wrap")  # the default mode copies `out`
    return wide.reshape(array.shape)


@functools.cache
def _float16_values() -> Array:
    with np.errstate(invalid="ignore"):  # some of them are signalling NaNs
        return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)


def _run_region(
    region: Region, outer: Mapping[Value, Array], dims: BoundDims, observe: Observer | None, *arguments: Array
) -> list[Array]:
    arrays = {**outer, **dict(zip(region.parameters, arguments, strict=True))}
    last_reader: dict[Value, Node | None] = {value: node for node in region.nodes for value in node.reads()}
    last_reader.update(dict.fromkeys(region.results))
    for node in region.nodes:
        arrays.update(zip(node.results, evaluate_node(node, arrays, dims, observe), strict=True))
        for value in node.reads():
            if last_reader[value] is node:
                arrays.pop(value, None)
    return [arrays[value] for value in region.results]


def evaluate_node(
    node: Node, arrays: Mapping[Value, Array], dims: BoundDims, observe: Observer | None = None
) -> list[Array]:
    regions = [
        functools.partial(_run_region, region, {value: arrays[value] for value in region.captures()}, dims, observe)
        for region in node.regions
    ]
    types = [result.type for result in node.results]
    try:
        results = evaluate_op(node.op.at(dims), [arrays[value] for value in node.operands], types, regions)
    except (IndexError, ZeroDivisionError) as error:
        raise InputError(f"{node}: {error}") from None
    except ValueError as error:
        if not depends_on_data(*(size for x in node.operands for size in x.shape)):
            raise
        raise InputError(f"{node}: {error}") from None
    dims.check(node, [array.shape for array in results])
    if observe is not None:
        observe(node, [arrays[value] for value in node.operands], results)
    return results
