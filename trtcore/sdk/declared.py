"""Binds a request to a model that declares its own inputs, as a saved file does."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from trtcore.errors import ConversionError
from trtcore.ir import Dim, Tree
from trtcore.sdk.arguments import Arguments, TensorArgument, bind_arguments
from trtcore.sdk.frontend import Input, Request


def bind_declared_inputs(request: Request, declared: Mapping[str, Input], *, resizable: bool = False) -> Arguments:
    """One tensor for each declared input, in their order: as the request gives it, or else as it is declared.

    What the request gives must have the declared rank and dtype, and unless `resizable`, each size that is no Dim.
    """
    names = list(declared)
    for name in request.kwargs:
        if not any(each == name or each.startswith(f"{name}.") for each in names):
            raise ConversionError(f"the model has no input {name!r}; its inputs are {names}")
    defaults = {name: declared[name] for name in names[len(request.args) :]}
    bound = bind_arguments(dataclasses.replace(request, kwargs={**defaults, **request.kwargs}), names)
    tensors = {each.name: each for each in bound.tensors}
    if tensors.keys() != declared.keys():
        raise ConversionError(f"the model takes one tensor or trtcore.Input for each of {names}")
    tree = Tree("dict", tuple(names), (Tree("tensor"),) * len(names))
    checked = [_checked(tensors[name], declared[name], resizable) for name in names]
    return Arguments(tree, checked, tuple(names), len(request.args))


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
