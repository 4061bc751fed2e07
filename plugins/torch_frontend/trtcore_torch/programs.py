"""From an ExportedProgram to a graph. It brings its own inputs and ranges, which the user may narrow."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from trtcore.sdk import (
    Arguments,
    ConversionError,
    Dim,
    Graph,
    Input,
    Request,
    Size,
    SizeSymbols,
    TensorArgument,
    Tree,
    bind_arguments,
    bounds,
    flatten_tensors,
)
from trtcore_torch.importer import import_program, leaf_kind, user_inputs, user_outputs
from trtcore_torch.modules import is_tensor
from trtcore_torch.sizes import expression_of, size_for_torch_dim, traced_size


def convert_program(program: ExportedProgram, request: Request) -> Graph:
    named = _named_arguments(program, user_inputs(program))
    fakes, tree = flatten_tensors(named, is_tensor)
    positional = list(named)
    blanks = tree.build(Input(map(traced_size, fake.shape), fake.dtype) for fake in fakes)
    own = bind_arguments(Request(program, (), blanks, request.dynamic), positional, is_tensor, size_for_torch_dim)
    given = bind_arguments(dataclasses.replace(request, dynamic=None), positional, is_tensor)
    given.require_frozen_as_in(tree)
    tensors = _narrowed(program, own.tensors, fakes, {each.name: each for each in given.tensors})
    result = pytree.tree_unflatten(user_outputs(program), program.call_spec.out_spec)
    arguments = Arguments(tree, tensors, tuple(positional))
    return import_program(program, arguments, list(tree.leaf_paths()), Tree.of(result, leaf_kind, [])).graph


def as_exported(
    program: ExportedProgram, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """The same arguments, by position and by keyword exactly as they were at export."""
    names = list(_named_arguments(program, user_inputs(program)))
    named = {**dict(zip(names, args, strict=False)), **kwargs}
    by_position = len(pytree.tree_unflatten(user_inputs(program), program.call_spec.in_spec)[0])
    return [named[name] for name in names[:by_position]], {name: named[name] for name in names[by_position:]}


def _named_arguments(program: ExportedProgram, leaves: list[Any]) -> dict[str, Any]:
    args, kwargs = pytree.tree_unflatten(leaves, program.call_spec.in_spec)
    signature = program.module_call_graph[0].signature
    names = (signature and signature.forward_arg_names) or [f"args_{index}" for index in range(len(args))]
    return {**dict(zip(names, args, strict=False)), **kwargs}


def _narrowed(
    program: ExportedProgram, own: Sequence[TensorArgument], fakes: Sequence[Any], given: Mapping[str, TensorArgument]
) -> list[TensorArgument]:
    if unknown := given.keys() - {each.name for each in own}:
        raise ConversionError(
            f"the program has no input {min(unknown)!r}; its inputs are {[each.name for each in own]}"
        )
    stated = [_stated_sizes(each, fake, given.get(each.name)) for each, fake in zip(own, fakes, strict=True)]
    symbols = SizeSymbols()
    for sizes, fake in zip(stated, fakes, strict=True):
        for axis, size in sizes.items():
            symbols.learn(expression_of(fake.shape[axis]), size)
    for argument, fake in zip(own, fakes, strict=True):
        for axis, size in enumerate(fake.shape):
            for symbol in getattr(expression_of(size), "free_symbols", ()):
                if symbol.name not in symbols:
                    symbols[symbol.name] = _own_dim(program, symbol, f"{argument.name}_{axis}", size).size
    narrowed = []
    for argument, sizes, fake in zip(own, stated, fakes, strict=True):
        shape = tuple(symbols.size_of(expression_of(size)) for size in fake.shape)
        for axis, size in sizes.items():
            _check_stated_size(program, f"axis {axis} of input {argument.name!r}", size, fake.shape[axis], shape[axis])
        narrowed.append(dataclasses.replace(argument, shape=shape))
    return narrowed


def _stated_sizes(own: TensorArgument, fake: Any, given: TensorArgument | None) -> dict[int, Size]:
    """What the user asked for, by axis. An example asks for nothing but the sizes that are fixed anyway."""
    stated: dict[int, Size] = {axis: size for axis, size in enumerate(own.shape) if not isinstance(size, int)}
    if given is None:
        return stated
    if len(given.shape) != fake.dim() or given.dtype not in (None, own.dtype):
        raise ConversionError(
            f"the input {own.name!r} was exported with {fake.dim()} axes as {own.dtype}, "
            f"but is given with {len(given.shape)} as {given.dtype or own.dtype}"
        )
    asked = {
        axis: size
        for axis, size in enumerate(given.shape)
        if given.example is None or isinstance(fake.shape[axis], int)
    }
    return asked | stated


def _exported_range(program: ExportedProgram, expression: Any) -> tuple[int, float]:
    limits = program.range_constraints.get(expression)
    if limits is None:
        return 1, math.inf
    return max(int(limits.lower), 0), int(limits.upper) if limits.upper.is_Integer else math.inf


def _own_dim(program: ExportedProgram, symbol: Any, name: str, size: Any) -> Dim:
    lowest, highest = _exported_range(program, symbol)
    example = traced_size(size) if size.node.expr == symbol else 0
    return Dim(
        name,
        lowest,
        example if max(lowest, 1) <= example <= highest else None,
        None if highest == math.inf else int(highest),
    )


def _check_stated_size(program: ExportedProgram, where: str, stated: Size, exported: Any, result: Size) -> None:
    low, high = bounds(stated)
    if isinstance(exported, int):
        if stated != exported:
            raise ConversionError(
                f"{where} was exported with the fixed size {exported}; export again with dynamic_shapes"
            )
        return
    lowest, highest = _exported_range(program, exported.node.expr)
    # torch writes 2 for "no minimum", and itself takes less. The terms of a sum are checked on their own axes.
    if high > highest or (low < lowest and lowest > 2 and len(exported.node.expr.free_symbols) == 1):
        raise ConversionError(f"{where} was exported for sizes {lowest}..{highest}, so it cannot be {low}..{high}")
    if (low, high) != bounds(result):
        raise ConversionError(f"{where} is tied to another axis, which makes it {result}; give both the same range")
