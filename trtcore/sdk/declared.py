"""Binds a request to a model that declares its own inputs, as a saved file does."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from trtcore.errors import ConversionError
from trtcore.ir import Dim, Size, SymbolicSize, Tree, dims_in
from trtcore.ir.dims import as_size, substitute
from trtcore.sdk.arguments import Arguments, TensorArgument, bind_arguments
from trtcore.sdk.frontend import Input, Request


def bind_declared_inputs(
    request: Request, declared: Mapping[str, Input], *, resizable: bool = False, freezes: bool = False
) -> Arguments:
    """One tensor for each declared input, in their order: as the request gives it, or else as it is declared.

    What the request gives must have the declared rank and dtype, and unless `resizable`, each size that is no Dim.
    What it gives for one axis of a declared Dim holds for the others too, unless it gives those as well.
    With `freezes`, a Python number or bool for an input is no tensor, and stays in the tree as a frozen value.
    """
    names = list(declared)
    for name in request.kwargs:
        if not any(each == name or each.startswith(f"{name}.") for each in names):
            raise ConversionError(f"the model has no input {name!r}; its inputs are {names}")
    # Under other names, which cannot clash with those of the request's dims.
    own = {size for each in declared.values() for size in each.shape if not isinstance(size, int)}
    stand_ins = {size: _stand_in(size) for size in own}
    defaults = {
        name: Input([size if isinstance(size, int) else stand_ins[size] for size in each.shape], each.dtype)
        for name, each in list(declared.items())[len(request.args) :]
    }
    bound = bind_arguments(dataclasses.replace(request, kwargs={**defaults, **request.kwargs}), names)
    tensors = {each.name: each for each in bound.tensors}
    given = zip(bound.tree.keys, bound.tree.children, strict=True)
    frozen = {name: each for name, each in given if freezes and isinstance(each.value, int | float)}
    if {*tensors, *frozen} != declared.keys():
        raise ConversionError(f"the model takes one tensor or trtcore.Input for each of {names}")
    tree = Tree("dict", tuple(names), tuple(frozen.get(name, Tree("tensor")) for name in names))
    checked = [_checked(tensors[name], declared[name], resizable) for name in names if name not in frozen]
    borrowers = [name for name, each in request.kwargs.items() if isinstance(each, Input) and each.borrows_names]
    checked = _substituted(checked, _borrowed_names(checked, declared, borrowers))
    return Arguments(
        tree, _substituted(checked, _shared(checked, declared, stand_ins)), tuple(names), len(request.args)
    )


def _stand_in(size: Dim | SymbolicSize) -> Dim:
    if isinstance(size, Dim):
        return dataclasses.replace(size, name=f"{size.name} as declared")
    return Dim(f"{size} as computed", min=0)


def _named_axes(
    tensors: Sequence[TensorArgument], declared: Mapping[str, Input]
) -> Iterator[tuple[str, int, Dim, Size]]:
    """The input, the axis, the declared Dim and the given size of each axis that is declared as a Dim."""
    for tensor in tensors:
        for axis, (dim, size) in enumerate(zip(declared[tensor.name].shape, tensor.shape, strict=True)):
            if isinstance(dim, Dim):
                yield tensor.name, axis, dim, size


def _borrowed_names(
    tensors: Sequence[TensorArgument], declared: Mapping[str, Input], borrowers: Sequence[str]
) -> dict[Dim, Size]:
    """Axes stay apart if they are given other ranges, or are of one input: exporters reuse names carelessly."""
    taken = {dim.name: dim for dim in dims_in(*(size for each in tensors for size in each.shape))}
    renamed: dict[Dim, Size] = {}
    for name, axis, own, size in _named_axes(tensors, declared):
        dim = taken.get(f"{name}_{axis}")
        if name in borrowers and dim and dim.size == size and declared[name].shape.count(own) == 1:
            wanted = dataclasses.replace(dim, name=own.name)
            if taken.setdefault(own.name, wanted) == wanted:
                renamed[dim] = wanted.size
    return renamed


def _shared(
    tensors: Sequence[TensorArgument], declared: Mapping[str, Input], stand_ins: Mapping[Dim | SymbolicSize, Dim]
) -> dict[Dim, Size]:
    """Each stand-in's size. A declared Dim is the first size given for it, or a given Dim of its name, or itself."""
    named = {dim.name: dim for dim in dims_in(*(size for each in tensors for size in each.shape))}
    given: dict[Dim, Size] = {}
    for _, _, own, size in _named_axes(tensors, declared):
        if size != stand_ins[own].size:
            given.setdefault(own, size)
    sizes = {own: given.get(own, named.get(own.name, own).size) for own in dims_in(*map(as_size, stand_ins))}
    return {other: substitute(as_size(own), sizes) for own, other in stand_ins.items()}


def _substituted(tensors: Sequence[TensorArgument], sizes: Mapping[Dim, Size]) -> list[TensorArgument]:
    return [dataclasses.replace(each, shape=tuple(substitute(size, sizes) for size in each.shape)) for each in tensors]


def _checked(argument: TensorArgument, declared: Input, resizable: bool) -> TensorArgument:
    dtype, sizes = declared.dtype or argument.dtype, zip(declared.shape, argument.shape, strict=False)
    fits = resizable or all(not isinstance(own, int) or own == size for own, size in sizes)
    if not fits or len(declared.shape) != len(argument.shape) or argument.dtype not in (None, dtype):
        own = [size.name if isinstance(size, Dim) else size for size in declared.shape]
        raise ConversionError(
            f"the input {argument.name!r} is {dtype or ''}{own} in the model, "
            f"but is given as {argument.dtype or dtype or ''}{list(argument.shape)}"
        )
    return dataclasses.replace(argument, dtype=dtype)
