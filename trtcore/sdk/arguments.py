"""Turns a request's examples, `Input`s and `dynamic` into the types of a graph's inputs."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from trtcore.errors import ConversionError, InputError
from trtcore.ir import Dim, DType, Size, SymbolicSize, Tree, bounds, dims_in, resolve
from trtcore.ir.dims import as_size, substitute
from trtcore.ir.interface import sources_of_dims
from trtcore.ir.pairs import ComplexType, argument_type
from trtcore.ir.signature import name_arguments
from trtcore.ir.trees import Kind, changed_entries, entries_of, objects_in
from trtcore.sdk.fallback import Absent
from trtcore.sdk.frontend import Input, Request

# Turns a framework's own way of marking a dynamic axis into a size, or None for a static axis.
ForeignDim = Callable[[Any, str], Size | None]


@dataclass(frozen=True)
class TensorArgument:
    """One tensor among a call's arguments. Its name is its path, as in `batch.ids` or `past.0`."""

    name: str
    shape: tuple[Size, ...]
    dtype: DType | ComplexType | None  # None if an Input left it open
    example: Any  # None for an Input


@dataclass(frozen=True)
class Arguments:
    """A call's arguments: their nesting, as a dict by parameter name, and their tensors in its order."""

    tree: Tree
    tensors: list[TensorArgument]
    positional: tuple[str, ...] = ()  # the names of the source's positions
    by_position: int = 0  # how many of them the request gave by position

    def unflatten(self, tensors: Iterable[Any]) -> tuple[list[Any], dict[str, Any]]:
        """The (args, kwargs) as they were given, with these in place of the tensors."""
        kwargs = self.tree.build(iter(tensors))
        return [kwargs.pop(name) for name in self.positional[: self.by_position]], kwargs

    def result_of(
        self,
        source: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        leaf_kind: Callable[[Any], Kind | None],
        leaves: list[Any],
    ) -> Tree:
        """Call the source, and describe its result as `Tree.of` does. An object that it changes must be in there."""
        given = objects_in(name_arguments(self.positional, args, kwargs))
        tree = Tree.of(source(*args, **kwargs), leaf_kind, leaves, given)
        for path, item, entries in given.values():
            if path not in tree.returned_arguments and changed_entries(item, entries):
                raise ConversionError(f"the model changes the {type(item).__name__} {path!r}; return that too")
        return tree

    def require_frozen_as_in(self, exported: Tree) -> None:
        """Raise a ConversionError if what is no tensor differs from the arguments that a source was exported with."""
        _check_frozen_values(self.tree, exported)


def _check_frozen_values(given: Tree, own: Tree) -> None:
    exported = dict(zip(own.keys, own.children, strict=True))
    for key, child in zip(given.keys, given.children, strict=True):
        if key in exported:
            if "frozen" in (child.kind, exported[key].kind) and child != exported[key]:
                raise ConversionError(f"the argument {key!r} is not what it was at export; export again to change it")
            _check_frozen_values(child, exported[key])


def _has_shape_and_dtype(item: object) -> bool:
    return hasattr(item, "shape") and hasattr(item, "dtype")


def flatten_tensors(item: object, is_tensor: Callable[[Any], bool] | None = None) -> tuple[list[Any], Tree]:
    """The tensors in nested tuples, lists, dicts and dataclasses, and the Tree that puts them back.

    By default a tensor is what has `.shape` and `.dtype`. An `Input` and an `Absent` always stand for one.
    """
    leaves: list[Any] = []
    test = is_tensor or _has_shape_and_dtype
    return leaves, Tree.of(
        item, lambda each: "tensor" if isinstance(each, Absent | Input) or test(each) else None, leaves
    )


class _FittingNames(list[str]):
    """Those of a function that is known to take the request's keywords, named here or not."""


def bind_arguments(
    request: Request,
    positional: Sequence[str],
    is_tensor: Callable[[Any], bool] | None = None,
    foreign_dim: ForeignDim | None = None,
    *,
    in_given_order: bool = False,
) -> Arguments:
    """The request's arguments, with a shape for each tensor. `positional` names the source's parameters.

    The tensors come in the order of those parameters, however the keywords were given, unless `in_given_order`.
    A tensor needs `.shape` and `.dtype`. A Dim with no `opt` gets the size of its example, unless that is 0.
    """
    try:
        named = name_arguments(positional, request.args, request.kwargs)
    except InputError as error:
        raise ConversionError(str(error)) from None
    unknown = [name for name in named if name not in positional]
    if unknown and not named.keys() >= set(positional) and not isinstance(positional, _FittingNames):
        raise ConversionError(f"the model has no input {unknown[0]!r}; its inputs are {list(positional)}")
    if not in_given_order:
        named = {name: named[name] for name in (*filter(named.__contains__, positional), *unknown)}
    leaves, tree = flatten_tensors(named, is_tensor)
    specs = _specs_by_leaf(tree, _by_name(request.dynamic, positional, named), "dynamic")
    names = (".".join(map(str, path)) for path in tree.leaf_paths())
    tensors = [_tensor_argument(*each, foreign_dim) for each in zip(names, leaves, list(specs), strict=True)]
    optima = _optima(tensors)
    return Arguments(
        tree,
        [dataclasses.replace(each, shape=tuple(substitute(size, optima) for size in each.shape)) for each in tensors],
        tuple(positional),
        len(request.args),
    )


def positional_names(function: Callable[..., Any], request: Request) -> list[str]:
    """The names of a Python function's positions, once the request's arguments are seen to fit it."""
    try:
        signature = inspect.signature(function)
        signature.bind(*request.args, **request.kwargs)
    except (TypeError, ValueError) as error:
        raise ConversionError(f"the example inputs do not fit {type(request.source).__name__}: {error}") from None
    names = _FittingNames()
    for name, parameter in signature.parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            names += [f"{name}_{index}" for index in range(len(request.args) - len(names))]
        elif parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
            names.append(name)
    return names


def _by_name(dynamic: Any, positional: Sequence[str], named: Mapping[str, Any]) -> dict[Any, Any]:
    entries = {} if dynamic is None else entries_of(dynamic)
    if entries is None:
        raise ConversionError(f"`dynamic` maps argument names or positions to their axes, and cannot be {dynamic!r}")
    order = dict(
        enumerate([*(name for name in positional if name in named), *(n for n in named if n not in positional)])
    )
    return {order.get(key, key): spec for key, spec in entries.items()}


def _specs_by_leaf(tree: Tree, spec: Any, where: str) -> Iterator[Any]:
    if tree.kind == "tensor":
        yield spec
        return
    entries = {} if spec is None else entries_of(spec)
    if entries is None:
        raise ConversionError(f"{where} must be nested like its argument, which has the entries {list(tree.keys)}")
    if tree.kind == "object":
        entries = _spread(tree, entries)
    if tree.kind == "record" and isinstance(spec, tuple | list):
        entries = dict(zip(tree.keys, spec, strict=False))
    if unknown := [key for key, entry in entries.items() if key not in tree.keys and entry is not None]:
        raise ConversionError(f"{where} names {unknown}, but the arguments there are {list(tree.keys)}")
    for key, child in zip(tree.keys, tree.children, strict=True):
        yield from _specs_by_leaf(child, entries.get(key), f"{where}[{key!r}]")


class _SharedAxes(dict[Any, Any]):
    """The dynamic axes of several tensors. One that has no axes is passed over."""


def _spread(tree: Tree, spec: Mapping[Any, Any]) -> dict[Any, Any]:
    """An object's axes may be given for all of its tensors, or for those under a prefix of their names."""
    groups = {"": spec} if all(isinstance(key, int) for key in spec) else spec
    tensors = [str(key) for key, child in zip(tree.keys, tree.children, strict=True) if child.kind == "tensor"]
    spread = {}
    for prefix, axes in groups.items():
        members = [key for key in tensors if prefix == "" or key.startswith(f"{prefix}.")]
        spread |= dict.fromkeys(
            members or [prefix], _SharedAxes(axes) if members and isinstance(axes, Mapping) else axes
        )
    return {key: axes for key, axes in spread.items() if key != ""}


def _tensor_argument(name: str, leaf: Any, spec: Any, foreign_dim: ForeignDim | None) -> TensorArgument:
    shape: list[Size] = [as_size(size) if isinstance(leaf, Input) else int(size) for size in leaf.shape]
    marks = {} if spec is None or (isinstance(spec, _SharedAxes) and not shape) else entries_of(spec)
    if marks is None or isinstance(spec, Dim):
        raise ConversionError(f"`dynamic` must give input {name!r} a dict of axes, as in {{0: Dim(...)}}, not {spec!r}")
    for axis, mark in marks.items():
        if not isinstance(axis, int) or not -len(shape) <= axis < len(shape):
            raise ConversionError(f"`dynamic` names axis {axis!r} of input {name!r}, which has {len(shape)} axes")
        if mark is None or isinstance(mark, Dim | SymbolicSize | int):
            size = mark.size if isinstance(mark, Dim) else mark
        elif foreign_dim is not None:
            size = foreign_dim(mark, f"{name}_{axis % len(shape)}")
        else:
            raise ConversionError(f"axis {axis} of input {name!r} must be marked with a trtcore.Dim, not {mark!r}")
        if isinstance(size, int) and size != shape[axis]:
            raise ConversionError(
                f"axis {axis} of input {name!r} is marked as {size}, but its example has {shape[axis]}"
            )
        shape[axis] = shape[axis] if size is None else size
    for axis, size in enumerate(shape):
        if bounds(size)[0] < 0:
            raise ConversionError(f"axis {axis} of input {name!r} is {size}, which can be negative; narrow the ranges")
    if isinstance(leaf, Input):
        return TensorArgument(name, tuple(shape), leaf.dtype, None)
    return TensorArgument(name, tuple(shape), argument_type(leaf.dtype), leaf)


def _optima(tensors: Sequence[TensorArgument]) -> dict[Dim, Size]:
    dims: dict[str, Dim] = {}
    for dim in dims_in(*(size for tensor in tensors for size in tensor.shape)):
        if dims.setdefault(dim.name, dim) != dim:
            raise ConversionError(f"the name {dim.name!r} is used for both {dims[dim.name]} and {dim}")
    readable = sources_of_dims([tensor.shape for tensor in tensors])
    if hidden := [name for name, dim in dims.items() if dim not in readable]:
        raise ConversionError(
            f"the dim {hidden[0]!r} does not follow from the input shapes; give it an axis of its own, "
            "or mark the axis that has it with one Dim"
        )
    seen = _dims_of_examples([each for each in tensors if each.example is not None])
    return {
        dim: dataclasses.replace(dim, opt=seen.get(name) or None).size if dim.opt is None else dim.size
        for name, dim in dims.items()
    }


def _dims_of_examples(tensors: Sequence[TensorArgument]) -> dict[str, int]:
    def where(tensor: TensorArgument, axis: int) -> str:
        return f"the example for input {tensor.name!r} has size {tensor.example.shape[axis]} on axis {axis}"

    seen: dict[str, int] = {}
    for dim, source in sources_of_dims([tensor.shape for tensor in tensors]).items():
        tensor = tensors[source.input]
        steps = (int(tensor.example.shape[source.axis]) - resolve(source.offset, seen)) // source.factor
        seen[dim.name] = steps * dim.multiple_of
        if not dim.allows(seen[dim.name]):
            raise ConversionError(f"{where(tensor, source.axis)}, but {dim.name} is in {dim.describe_range()}")
    for tensor in tensors:
        for axis, (size, actual) in enumerate(zip(tensor.shape, tensor.example.shape, strict=True)):
            names = [dim.name for dim in dims_in(size)]
            if names and seen.keys() >= set(names) and resolve(size, seen) != actual:
                values = ", ".join(f"{name} = {seen[name]}" for name in names)
                raise ConversionError(f"{where(tensor, axis)}, which is not {size} for {values}")
    return seen
