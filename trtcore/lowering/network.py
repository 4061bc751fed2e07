"""A TensorRT network under construction, and the walk that lowers a region into it."""

from __future__ import annotations

import collections
import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from trtcore import ops
from trtcore.errors import BuildError
from trtcore.ir import Array, Dim, DType, Graph, Node, Op, Region, Shape, Size, Value
from trtcore.ir.dims import Formula
from trtcore.lowering.weight_names import WeightNames
from trtcore.passes.precision.accumulation import set_accumulation
from trtcore.target import load_tensorrt

Tensor: TypeAlias = Any  # TensorRT ships no type information
Layer: TypeAlias = Any
Lowering = Callable[..., Tensor | list[Tensor]]
LoweringT = TypeVar("LoweringT", bound=Lowering)

LOWERINGS: dict[type[Op], Lowering] = {}
_DTYPE_NAMES = {DType.FLOAT32: "FLOAT", DType.FLOAT16: "HALF", DType.BFLOAT16: "BF16"}
_SIZE_OPERATORS = {"+": "SUM", "*": "PROD", "//": "FLOOR_DIV", "min": "MIN", "max": "MAX"}
_LONGEST_NAME = 1000


def lowers(op_type: type[Op]) -> Callable[[LoweringT], LoweringT]:
    """Register `lowering(network, op, *operand_values)`, which gives the tensors of the op's results."""

    def register(lowering: LoweringT) -> LoweringT:
        LOWERINGS[op_type] = lowering
        return lowering

    return register


class Network:
    def __init__(
        self, definition: Any, graph: Graph, errors: list[str], float32_sums: bool | None = None, tf32: bool = False
    ) -> None:
        self.tf32 = tf32
        self.trt = load_tensorrt()
        self.definition = definition
        self.nodes_by_layer_name: dict[str, Node] = {}
        self._graph = set_accumulation(graph, float32_sums)  # a graph that an earlier release saved has none
        self._errors = errors
        self._inputs: list[Tensor] = []
        self._nodes: list[Node] = []
        self._tensors: collections.ChainMap[Value, Tensor] = collections.ChainMap()
        self._formulas: dict[Formula, Tensor] = {}
        self._shape_tensors: dict[Shape, Tensor] = {}
        self.all_weights: dict[str, tuple[Array, Any]] = {}  # each with its memory, which TensorRT does not copy
        self._unnamed_weights: list[tuple[Array, Any]] = []
        self._weight_names = WeightNames(self._graph)

    def define(self) -> None:
        graph = self._graph
        self._inputs = [
            self._add_input(port.name, value) for port, value in zip(graph.signature.inputs, graph.inputs, strict=True)
        ]
        for port, tensor in zip(graph.signature.outputs, self.lower_region(graph.body, self._inputs), strict=True):
            is_taken = tensor.is_network_input or tensor.is_network_output
            output = self.add("identity", tensor).get_output(0) if is_taken else tensor
            output.name = port.name
            self.definition.mark_output(output)
        self._raise_logged_errors()

    @property
    def node(self) -> Node:
        """The node being lowered."""
        return self._nodes[-1]

    def __getitem__(self, value: Value) -> Tensor:
        if value not in self._tensors:
            # Constants are lowered at first use: a convolution takes its weights as they are.
            assert value.producer is not None
            (self._tensors.maps[-1][value],) = self._lower_node(value.producer)
        return self._tensors[value]

    def lower_region(
        self, region: Region, arguments: Sequence[Tensor], captured: Mapping[Value, Tensor] | None = None
    ) -> list[Tensor]:
        outer = self._tensors
        self._tensors = outer.new_child({**(captured or {}), **dict(zip(region.parameters, arguments, strict=True))})
        for node in region.nodes:
            if not isinstance(node.op, ops.Constant):
                self._tensors.update(zip(node.results, self._lower_node(node), strict=True))
        results = [self[value] for value in region.results]
        self._tensors = outer
        return results

    @contextlib.contextmanager
    def with_own_constants(self) -> Iterator[None]:
        """Those made inside get no names: earlier releases numbered weights without them, and refit needs that."""
        outer = self.all_weights, self._formulas, self._shape_tensors
        self.all_weights, self._formulas, self._shape_tensors = {}, dict(outer[1]), dict(outer[2])
        yield
        self._unnamed_weights += self.all_weights.values()
        self.all_weights, self._formulas, self._shape_tensors = outer

    def add(self, kind: str, *arguments: Any, **settings: Any) -> Layer:
        """`definition.add_<kind>(*arguments)`, with these attributes set and a name that gives the source op."""
        layer = self.named(getattr(self.definition, f"add_{kind}")(*arguments))
        for name, setting in settings.items():
            setattr(layer, name, setting)
        return layer

    def named(self, layer: Layer) -> Layer:
        self._raise_logged_errors()
        if self._nodes:
            location = self.node.location
            origin = " ".join(filter(None, (location.layer, location.op or self.node.op.label)))
            origin = origin.replace("\0", "?").encode(errors="replace").decode()  # TensorRT takes a C string
            layer.name = f"{origin[:_LONGEST_NAME]} [{len(self.nodes_by_layer_name)}]"
            self.nodes_by_layer_name[layer.name] = self.node
        return layer

    def dtype(self, dtype: DType) -> Any:
        return getattr(self.trt.DataType, _DTYPE_NAMES.get(dtype, dtype.name))

    def weights(self, array: Array, source: Value | None = None) -> Any:
        return self.raw_weights(self.dtype(DType.of(array.dtype)), array, array.size, source)

    def raw_weights(self, dtype: Any, memory: Array, count: int, source: Value | None = None) -> Any:
        """They are named after `source`, the constant that they are made from, or else after the node being lowered."""
        if not count:
            return self.trt.Weights(dtype)
        memory = np.ascontiguousarray(memory)
        weights = self.trt.Weights(dtype, memory.ctypes.data, count)
        node = source.producer if source is not None else self.node if self._nodes else None
        self.all_weights[self._weight_names.take(node, memory)] = memory, weights
        return weights

    def constant(self, array: Array) -> Tensor:
        return self.add("constant", array.shape, self.weights(array)).get_output(0)

    def cast(self, tensor: Tensor, dtype: DType) -> Tensor:
        return self.add("cast", tensor, self.dtype(dtype)).get_output(0)

    def reshape(self, tensor: Tensor, shape: Shape) -> Tensor:
        layer = self.add("shuffle", tensor, zero_is_placeholder=False)
        self.set_sizes(layer, "reshape_dims", 1, shape)
        return layer.get_output(0)

    def set_sizes(self, layer: Layer, attribute: str, input_index: int, sizes: Shape) -> None:
        """Give a layer sizes: as an attribute if they are all known, else as a shape tensor."""
        if all(isinstance(size, int) for size in sizes):
            setattr(layer, attribute, sizes)
        else:
            layer.set_input(input_index, self.shape_tensor(sizes))

    def shape_tensor(self, sizes: Shape) -> Tensor:
        if sizes not in self._shape_tensors:
            parts = [self._formula(size if isinstance(size, int) else size.formula) for size in sizes]
            self._shape_tensors[sizes] = self.add("concatenation", parts).get_output(0) if len(parts) > 1 else parts[0]
        return self._shape_tensors[sizes]

    def size_scalar(self, size: Size) -> Tensor:
        """A 0-d int64 tensor."""
        return (
            self.constant(np.array(size, np.int64))
            if isinstance(size, int)
            else self.reshape(self.shape_tensor((size,)), ())
        )

    def _formula(self, formula: Formula) -> Tensor:
        if formula not in self._formulas:
            if isinstance(formula, int):
                tensor = self.constant(np.array([formula], np.int64))
            elif isinstance(formula, Dim):
                tensor = self._read_dim(formula)
            else:
                tensor = functools.reduce(functools.partial(self._size_op, formula[0]), map(self._formula, formula[1:]))
            self._formulas[formula] = tensor
        return self._formulas[formula]

    def _read_dim(self, dim: Dim) -> Tensor:
        source = self._graph.interface.dim_sources[dim]
        shape = self.add("shape", self._inputs[source.input]).get_output(0)
        size = self.add("slice", shape, (source.axis,), (1,), (1,)).get_output(0)
        if source.offset != 0:
            size = self._size_op("+", size, self.shape_tensor((-source.offset,)))
        return size if source.factor == 1 else self._size_op("//", size, self._formula(source.factor))

    def _size_op(self, operator: str, a: Tensor, b: Tensor) -> Tensor:
        return self.add(
            "elementwise", a, b, getattr(self.trt.ElementWiseOperation, _SIZE_OPERATORS[operator])
        ).get_output(0)

    def _add_input(self, name: str, value: Value) -> Tensor:
        shape = [size if isinstance(size, int) else -1 for size in value.shape]
        tensor = self.definition.add_input(name, self.dtype(value.dtype), shape)
        self._raise_logged_errors()
        for axis, size in enumerate(value.shape):
            if not isinstance(size, int):
                tensor.set_dimension_name(axis, str(size))
        return tensor

    def _lower_node(self, node: Node) -> list[Tensor]:
        if type(node.op) not in LOWERINGS:
            raise BuildError(f"{node} has no TensorRT layer, and no rule rewrote it")
        with self._lowering(node):
            lowered = LOWERINGS[type(node.op)](self, node.op, *node.operands)
            tensors = lowered if isinstance(lowered, list) else [lowered]
            for tensor, value in zip(tensors, node.results, strict=True):
                self._check_type(tensor, value)
        return tensors

    @contextlib.contextmanager
    def _lowering(self, node: Node) -> Iterator[None]:
        self._nodes.append(node)
        yield
        self._raise_logged_errors()
        self._nodes.pop()

    def _check_type(self, tensor: Tensor, value: Value) -> None:
        try:
            shape = tuple(tensor.shape)
        except (RuntimeError, ValueError):
            self._raise_logged_errors()
            raise BuildError(f"TensorRT cannot find the shape of {self.node}") from None
        pairs = zip(shape, value.shape, strict=False)
        differs = any(size not in (-1, expected) and isinstance(expected, int) for size, expected in pairs)
        if differs or len(shape) != value.rank or tensor.dtype != self.dtype(value.dtype):
            raise BuildError(f"TensorRT makes {self.node} a {tensor.dtype.name}{list(shape)}, not a {value.type}")

    def _raise_logged_errors(self) -> None:
        if self._errors:
            raise BuildError(
                f"TensorRT rejected {self.node if self._nodes else 'the network'}:\n" + "\n".join(self._errors)
            )
