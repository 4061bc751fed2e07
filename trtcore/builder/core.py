"""Making nodes: inputs, constants, locations, guards and regions."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from trtcore import ops
from trtcore.builder.size_folding import LARGEST_SHAPE_TENSOR, fold_sizes
from trtcore.errors import NO_VALUES, GraphError
from trtcore.ir import (
    Array,
    Dim,
    DType,
    Graph,
    Guards,
    Location,
    Node,
    Op,
    Region,
    Signature,
    Size,
    SymbolicSize,
    TensorType,
    Tree,
    Value,
    check_graph,
    evaluate_op,
)
from trtcore.ir.data_dims import FOUND, depends_on_data, found_size
from trtcore.ir.graph import infer_types

Scalar: TypeAlias = bool | int | float | SymbolicSize
Operand: TypeAlias = Value | Scalar | Array
DTypeLike: TypeAlias = DType | str

_NEVER_KNOWN = ops.Opaque | ops.Kernel


class Core:
    def __init__(self) -> None:
        self.guards = Guards()
        self._root = Region()
        self._region = self._root
        self._input_names: list[str] = []
        self._dim_numbers = itertools.count()
        self._known: dict[Value, Array] = {}
        self._finds: dict[Hashable, Value] = {}  # those that the present region can see

    def input(self, name: str, shape: Iterable[Size | Dim], dtype: DTypeLike = DType.FLOAT32) -> Value:
        """A new input of the graph. A dynamic axis is a `Dim`, or a size computed from one."""
        sizes = tuple(size.size if isinstance(size, Dim) else size for size in shape)
        if name in self._input_names or any(isinstance(size, int) and size < 0 for size in sizes):
            raise GraphError(f"input {name!r} needs a name of its own and a shape of sizes and Dims, not {sizes}")
        self._root.parameters.append(Value(TensorType(DType.of(dtype), sizes)))
        self._input_names.append(name)
        return self._root.parameters[-1]

    def finish(self, result: Any, signature: Signature | None = None) -> Graph:
        """The checked graph. `result` is a Value, or Values in containers; with a signature, a flat list."""
        outputs: list[Value] = []
        result_tree = Tree.of(result, lambda item: "tensor" if isinstance(item, Value) else None, outputs)
        if signature is None:
            names = tuple(self._input_names)
            arguments = Tree("dict", names, (Tree("tensor"),) * len(names))
            dtypes = ([value.dtype for value in values] for values in (self._root.parameters, outputs))
            signature = Signature.of(arguments, names, result_tree, *dtypes)
        graph = Graph(
            Region(list(self._root.parameters), list(self._root.nodes), outputs), signature, self.guards.unproved
        )
        check_graph(graph)
        return graph

    @contextlib.contextmanager
    def at(self, location: Location) -> Iterator[None]:
        """Give this source location to every node made inside."""
        outer, self.guards.location = self.guards.location, location
        try:
            yield
        finally:
            self.guards.location = outer

    @property
    def location(self) -> Location:
        """The source location that new nodes get."""
        return self.guards.location

    def new_dim_name(self) -> str:
        """A name of its own for a `Dim` that depends on data."""
        return f"{FOUND}{next(self._dim_numbers)}"

    def size_from_data(self) -> Size:
        """A new size of 0 or more, with no upper limit, for an opaque node's result. It is found when that has run."""
        return found_size(self.new_dim_name(), None)

    @staticmethod
    def depends_on_data(size: Size) -> bool:
        """Whether a size is known only once some node has run, and not from the input shapes."""
        return depends_on_data(size)

    def emit(self, op: Op, *operands: Value) -> Value:
        """Add an op that has one result."""
        (result,) = self.emit_all(op, operands)
        return result

    def emit_all(self, op: Op, operands: Sequence[Value], regions: Sequence[Region] = ()) -> list[Value]:
        """Add an op that has any number of results, and perhaps regions."""
        types = infer_types(op, operands, regions, self.guards)
        node = Node(op, tuple(operands), self.location, tuple(regions))
        node.results = tuple(Value(each, node) for each in types)
        # What has no operands is the same on every trip and in every branch, unless a size of it is found there.
        is_local = operands or regions or (self._region is not self._root and depends_on_data(*op.symbolic_sizes))
        (self._region if is_local else self._root).nodes.append(node)
        if (known := fold_sizes(node, self._known)) is not None:
            self._known[node.results[0]] = known
            if operands and not any(isinstance(size, SymbolicSize) for size in known.flat):
                return [self.constant(known, types[0].dtype)]
        return list(node.results)

    def known_sizes(self, x: Value) -> tuple[Size, ...] | None:
        """The flattened contents of a small integer tensor, if they follow from constants and input shapes."""
        return tuple(self._known[x].flat) if x in self._known else None

    def known_contents(self, x: Value) -> Array | None:
        """The contents of any tensor that follows from constants alone, computed now."""
        arrays: dict[Value, Array] = {}
        pending = [x]
        while pending:
            node = pending[-1].producer
            if (
                node is None
                or node.regions
                or node.op.is_symbolic
                or node.op.finds
                or isinstance(node.op, _NEVER_KNOWN)
            ):
                return None
            if missing := [operand for operand in node.operands if operand not in arrays]:
                pending += missing
            elif pending.pop() not in arrays:
                try:
                    results = evaluate_op(
                        node.op, [arrays[each] for each in node.operands], [y.type for y in node.results]
                    )
                except (IndexError, ZeroDivisionError) as error:
                    raise GraphError(f"{node} fails on its constant operands: {error}") from None
                arrays.update(zip(node.results, results, strict=True))
        return arrays[x]

    def constant(self, value: Any, dtype: DTypeLike | None = None) -> Value:
        """A constant. Python numbers become bool, int64 or float32 unless told otherwise. An array is not copied."""
        array = np.asarray(value)
        if dtype is None and array.dtype == np.float64 and not isinstance(value, np.ndarray | np.generic):
            dtype = DType.FLOAT32
        with np.errstate(all="ignore"):
            array = array.astype(DType.of(dtype or array.dtype).numpy, copy=False).view()
        array.flags.writeable = False
        return self.emit(ops.Constant(array))

    def weight(self, name: str, contents: Array | TensorType, *, is_parameter: bool = True) -> Value:
        """A constant that the source stores. With only a type, the graph can be costed but not built."""
        with self.at(Location(ops.PARAMETER if is_parameter else "buffer", name)):
            if isinstance(contents, TensorType):
                return self.emit(ops.MissingWeight("weight", NO_VALUES, (contents,)))
            return self.constant(contents)

    def sizes(self, sizes: Iterable[Size]) -> Value:
        """A shape tensor: an int64 vector, which is a constant if every size is known."""
        sizes = tuple(sizes)
        if all(isinstance(size, int) for size in sizes):
            return self.constant(sizes, DType.INT64)
        if len(sizes) > LARGEST_SHAPE_TENSOR:
            raise GraphError(f"a shape tensor holds at most {LARGEST_SHAPE_TENSOR} sizes")
        return self.emit(ops.Sizes(sizes))

    def shape_of(self, x: Value) -> Value:
        """x's shape, as a shape tensor."""
        return self.sizes(x.shape)

    def tensor(self, x: Operand, dtype: DTypeLike | None = None) -> Value:
        """A Value for any operand, in `dtype` if that is given."""
        if isinstance(x, SymbolicSize):
            x = self.emit(ops.Reshape(()), self.sizes([x]))
        if not isinstance(x, Value):
            return self.constant(x, dtype)
        return x if dtype is None else self.cast(x, dtype)

    def cast(self, x: Value, dtype: DTypeLike) -> Value:
        """x in another dtype. Floats are truncated to integers, and all but 0 is true."""
        return x if x.dtype == dtype else self.emit(ops.Cast(DType.of(dtype)), x)

    def opaque(
        self,
        source_op: str,
        reason: str,
        operands: Sequence[Value],
        types: Iterable[TensorType],
        call: Callable[..., Sequence[Any]] | None = None,
    ) -> list[Value]:
        """A node that stands for a source op that cannot be converted. `Importer.refuse` makes these for a frontend.

        With `call(*tensors)`, fallback can run it. Given only arrays, that gives arrays.
        """
        return self.emit_all(ops.Opaque(source_op, reason, tuple(types), call), operands)

    def region(self, parameters: Iterable[TensorType], build: Callable[..., Sequence[Operand]]) -> Region:
        """A region whose results are `build(*parameters)`."""
        outer, inner = self._region, Region([Value(each) for each in parameters])
        self._region, finds, self._finds = inner, self._finds, dict(self._finds)
        try:
            with self.guards.in_region():
                inner.results = [self.tensor(result) for result in build(*inner.parameters)]
        finally:
            self._region, self._finds = outer, finds
        return inner

    def _found_once(self, key: Hashable, find: Callable[[], Value]) -> Value:
        """So that one mask, or one count, gives one size wherever it is used."""
        if key not in self._finds:
            self._finds[key] = find()
        return self._finds[key]


def normalise_axis(axis: int, rank: int) -> int:
    """The axis, counted from the front. One that does not exist is a GraphError."""
    if not -rank <= axis < rank:
        raise GraphError(f"axis {axis} does not exist in a tensor of rank {rank}")
    return axis % rank


def normalise_axes(axes: int | Iterable[int] | None, rank: int) -> tuple[int, ...]:
    """Non-negative axes in order. None stands for all."""
    listed = range(rank) if axes is None else [axes] if isinstance(axes, int) else axes
    return tuple(sorted(normalise_axis(axis, rank) for axis in listed))
