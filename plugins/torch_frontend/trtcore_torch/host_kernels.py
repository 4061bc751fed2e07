"""CPU kernels for custom ops that have none, made from their converters, so that a module's trace can be checked."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from trtcore.sdk import Builder, DType, UnsupportedFormError, evaluate_graph
from trtcore_torch.converters import converters
from trtcore_torch.decomposing import all_calls, converter_names
from trtcore_torch.locations import op_of
from trtcore_torch.mutating_ops import split_results, written_names
from trtcore_torch.op_arguments import full_arguments
from trtcore_torch.tensors import CPU, from_numpy, to_numpy
from trtcore_torch.triton_ops import triton_function

T = TypeVar("T")


def with_host_kernels(program: ExportedProgram | None, run: Callable[[], T]) -> T:
    """`run()`; if that fails, again with those kernels. An op for all devices may also need a GPU, as Triton's do."""
    try:
        return run()
    except Exception:
        if program is None or not (ops := set(filter(_needs_kernel, map(op_of, all_calls(program))))):
            raise
    with contextlib.ExitStack() as stack:
        for op in ops:
            library = stack.enter_context(torch.library._scoped_library(op.namespace, "FRAGMENT"))
            library.impl(op, functools.partial(_on_host, op), "CPU")
        return run()


def _needs_kernel(op: Any) -> bool:
    is_custom = isinstance(op, OpOverload) and op.namespace not in ("aten", "prim", "prims")
    is_converted = is_custom and bool(converter_names(str(op)) or triton_function(op))
    return is_converted and not op.has_kernel_for_dispatch_key(torch._C.DispatchKey.CPU)


def _on_host(op: OpOverload, *given: Any, **named: Any) -> Any:
    """What only a GPU can compute is made up from the operands: the module and its trace need only get the same."""
    with contextlib.suppress(UnsupportedFormError):
        return _evaluated(op, *given, **named)
    phase = sum(x.float().abs().mean().nan_to_num() for x in pytree.tree_leaves((given, named)) if torch.is_tensor(x))
    with FakeTensorMode(allow_non_fake_inputs=True):
        fakes = op(*given, **named)
    wave = (torch.arange(sum(y.numel() for y in pytree.tree_leaves(fakes) if y is not None)) + phase).sin()
    return pytree.tree_map_only(torch.Tensor, lambda y: wave[: y.numel()].to(y.dtype, copy=True).view(y.shape), fakes)


def _evaluated(op: OpOverload, *given: Any, **named: Any) -> Any:
    def written(args: Any, kwargs: Any) -> dict[str, Any]:
        by_name = dict(zip((each.name for each in op._schema.arguments), args, strict=False)) | kwargs
        return {name: by_name[name] for name in written_names(op)}

    b, tensors = Builder(), full_arguments(op, given, named)
    constants = pytree.tree_map_only(torch.Tensor, lambda tensor: b.constant(to_numpy(tensor)), tensors)
    args, kwargs = pytree.tree_map_only(torch.dtype, DType.of, constants)
    returned, targets = converters.convert(converter_names(str(op)), b, args, kwargs), written(*tensors)
    parts = split_results(op, returned, written(args, kwargs)) if targets else ([returned], [])
    leaves, structure = pytree.tree_flatten(parts)
    computed = iter(evaluate_graph(b.finish([b.tensor(each) for each in leaves if each is not None]), []))
    filled = [None if each is None else from_numpy(next(computed), CPU) for each in leaves]
    results, after = pytree.tree_unflatten(filled, structure)
    for target, value in zip(pytree.tree_leaves(targets), after, strict=True):
        if target is not None:
            target.copy_(value)
    return tuple(results) if len(results) > 1 else next(iter(results), None)
