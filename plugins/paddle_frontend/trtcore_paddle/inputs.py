"""The inputs of a program that declares its own, narrowed by what the user gives."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from trtcore.sdk import (
    Arguments,
    Array,
    ConversionError,
    Dim,
    DType,
    Graph,
    Input,
    Request,
    Size,
    TensorArgument,
    Tree,
    bind_arguments,
)
from trtcore_paddle.importer import import_program
from trtcore_paddle.program import Block, Result

Ranges = Mapping[str, list[int | Dim]]


def convert_program(
    program: Block, weights: Mapping[str, Array], request: Request, read_ranges: Callable[[], Ranges], origin: str
) -> Graph:
    declared = {operation.attributes["name"]: operation.results[0] for operation in program.inputs}
    names = list(declared)
    given = {**dict(zip(names, request.args, strict=False)), **request.kwargs}
    if unknown := given.keys() - declared.keys():
        raise ConversionError(f"the program has no input {min(unknown)!r}; its inputs are {names}")
    ranges = {} if all(isinstance(given.get(name), Input) for name in names) else read_ranges()
    defaults = {name: Input(_default_shape(name, declared[name], ranges)) for name in names if name not in given}
    bound = bind_arguments(dataclasses.replace(request, kwargs={**request.kwargs, **defaults}), names, is_tensor)
    tensors = {each.name: each for each in bound.tensors}
    if tensors.keys() != declared.keys():
        raise ConversionError(f"the program takes one tensor or trtcore.Input for each of {names}")
    listed = {} if request.dynamic else ranges
    arguments = [_checked(tensors[name], declared[name], listed.get(name)) for name in names]
    count = len(program.outputs)
    result = Tree("tensor") if count == 1 else Tree("list", tuple(range(count)), (Tree("tensor"),) * count)
    tree = Tree("dict", tuple(names), (Tree("tensor"),) * len(names))
    return import_program(program, weights, Arguments(tree, arguments), names, result, origin)


def is_tensor(item: Any) -> bool:
    return hasattr(item, "shape") and hasattr(item, "dtype")


def _default_shape(name: str, declared: Result, ranges: Ranges) -> list[int | Dim]:
    own = declared.shape or ()
    listed = ranges.get(name) or [Dim(f"{name}_{axis}") for axis in range(len(own))]
    if len(listed) != len(own):
        raise ConversionError(f"inference.yml gives input {name!r} {len(listed)} axes, but the program {len(own)}")
    return [dim if size == -1 else size for size, dim in zip(own, listed, strict=True)]


def _checked(argument: TensorArgument, declared: Result, listed: list[int | Dim] | None) -> TensorArgument:
    own, dtype = declared.shape or (), DType.of(declared.dtype)
    if len(argument.shape) != len(own) or argument.dtype not in (None, dtype):
        raise ConversionError(
            f"the input {argument.name!r} is {dtype}{list(own)} in the program, "
            f"but is given as {argument.dtype or dtype}{list(argument.shape)}"
        )
    shape: tuple[Size, ...] = argument.shape
    if argument.example is not None and listed:
        # An example says no more than that its own shape is wanted, which the listed ranges may already cover.
        dims = _default_shape(argument.name, declared, {argument.name: listed})
        if all(
            dim.allows(size) if isinstance(dim, Dim) else dim == size
            for dim, size in zip(dims, argument.example.shape, strict=True)
        ):
            shape = tuple(dim.size if isinstance(dim, Dim) else dim for dim in dims)
    if any(size not in (-1, wanted) for size, wanted in zip(own, shape, strict=True)):
        message = (
            f"the input {argument.name!r} was saved as {list(own)}; the program may not be meant for {list(shape)}"
        )
        warnings.warn(message, stacklevel=2)
    return dataclasses.replace(argument, shape=shape, dtype=dtype)
