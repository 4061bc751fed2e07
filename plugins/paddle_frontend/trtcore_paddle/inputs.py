"""The inputs of a program that declares its own, narrowed by what the user gives."""

from __future__ import annotations

import dataclasses
import warnings
from collections.abc import Callable, Mapping

from trtcore.sdk import (
    Array,
    ConversionError,
    Dim,
    Graph,
    Input,
    Request,
    TensorArgument,
    argument_type,
    bind_declared_inputs,
)
from trtcore_paddle.importer import import_program
from trtcore_paddle.program import Block, Result

Ranges = Mapping[str, list[int | Dim]]


def convert_program(
    program: Block, weights: Mapping[str, Array], request: Request, read_ranges: Callable[[], Ranges], origin: str
) -> Graph:
    declared = {operation.attributes["name"]: operation.results[0] for operation in program.inputs}
    given = {**dict(zip(declared, request.args, strict=False)), **request.kwargs}
    ranges = {} if all(isinstance(given.get(name), Input) for name in declared) else _by_input(read_ranges(), declared)
    defaults = {
        name: Input(_default_shape(name, each, {} if name in given else ranges), argument_type(each.dtype))
        for name, each in declared.items()
    }
    bound, listed = bind_declared_inputs(request, defaults, resizable=True), {} if request.dynamic else ranges
    tensors = [_widened(each, declared[each.name], listed.get(each.name)) for each in bound.tensors]
    return import_program(program, weights, dataclasses.replace(bound, tensors=tensors), None, origin)


def is_tensor(item: object) -> bool:
    return hasattr(item, "shape") and hasattr(item, "dtype")


def _by_input(ranges: Ranges, declared: Mapping[str, Result]) -> Ranges:
    """Published settings may call an input by another name. One such entry goes to the one input that lacks ranges."""
    strays = [name for name in ranges if name not in declared]
    lacking = [name for name, each in declared.items() if name not in ranges and -1 in (each.shape or ())]
    if not strays or not lacking:  # they also list tensors inside the model
        return ranges
    shape = declared[lacking[0]].shape or ()
    fitting = [name for name in strays if len(ranges[name]) == len(shape) and all(map(_allows, ranges[name], shape))]
    if len(lacking) > 1 or len(fitting) != 1:
        warnings.warn(
            f"inference.yml has ranges for {strays}, which are not used, and none for {lacking}", stacklevel=2
        )
        return ranges
    warnings.warn(
        f"inference.yml has no input {lacking[0]!r}, so that gets its ranges for {fitting[0]!r}", stacklevel=2
    )
    listed = enumerate(ranges[fitting[0]])
    own = [dataclasses.replace(x, name=f"{lacking[0]}_{axis}") if isinstance(x, Dim) else x for axis, x in listed]
    return {**ranges, lacking[0]: own}


def _allows(listed: int | Dim, declared: int) -> bool:
    return declared == -1 or (listed.allows(declared) if isinstance(listed, Dim) else listed == declared)


def _default_shape(name: str, declared: Result, ranges: Ranges) -> list[int | Dim]:
    own = declared.shape or ()
    listed = ranges.get(name) or [Dim(f"{name}_{axis}") for axis in range(len(own))]
    if len(listed) != len(own):
        raise ConversionError(f"inference.yml gives input {name!r} {len(listed)} axes, but the program {len(own)}")
    return [dim if size == -1 else size for size, dim in zip(own, listed, strict=True)]


def _widened(argument: TensorArgument, declared: Result, listed: list[int | Dim] | None) -> TensorArgument:
    own, shape = declared.shape or (), argument.shape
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
    return dataclasses.replace(argument, shape=shape)
