"""Runs the module itself where its trace may be wrong without torch saying so."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.overrides import TorchFunctionMode

from trtcore.sdk import Builder, ConversionError, Graph, Shape, dims_with_ones, dims_with_zeros, resolve
from trtcore_torch.assumptions import AssumptionError
from trtcore_torch.attributes import Attributes, unchanged
from trtcore_torch.host_kernels import with_host_kernels
from trtcore_torch.importer import Imported
from trtcore_torch.isolation import as_traced
from trtcore_torch.seeding import seeded

# The module and its trace run the same kernels, so they differ by rounding at most.
_TOLERANCES = {torch.float16: 2e-2, torch.bfloat16: 1e-1}
_DEFAULT_TOLERANCE = 1e-3


def check_size_one(
    imported: Imported,
    module: torch.nn.Module,
    examples: Callable[[Mapping[str, int]], list[torch.Tensor]],
    traced_dims: Mapping[str, int],
) -> None:
    """torch traces as if no dynamic size were 1, and records nothing about it."""
    if not imported.is_whole or any(
        map(Builder.depends_on_data, (size for y in imported.graph.outputs for size in y.shape))
    ):
        return
    for ones, dims in dims_with_ones(imported.graph, traced_dims):
        if problem := problem_at(imported, module, examples, dims):
            culprits = [dim for dim in imported.graph.interface.dim_sources if dim.name in ones]
            raise AssumptionError(
                f"where {' and '.join(ones)} is 1, the model {problem}; torch.export cannot follow code that treats a "
                "size of 1 apart. Give the dim min=2, and compile a second model for size 1 if you need one",
                [dataclasses.replace(dim, min=2, opt=None) for dim in culprits],
            )


def guard_size_zero(
    imported: Imported,
    module: torch.nn.Module,
    examples: Callable[[Mapping[str, int]], list[torch.Tensor]],
    torch_dims: Container[str],
) -> Graph:
    """The same for 0. A torch Dim starts there unasked, so for one of those only such a call is refused."""
    graph = imported.graph
    if any(each.is_meta for each in module.parameters()):
        return graph
    sizes, refused = {dim.name: dim.size for dim in graph.interface.dim_sources}, Builder().guards
    for zeros, dims in dims_with_zeros(graph):
        if not all(guard.holds(dims) for guard in refused.unproved):
            continue
        if problem := problem_at(imported, module, examples, dims):
            reason = f"where {' and '.join(zeros)} is 0, the model {problem}"
            if len(zeros) == 1 and zeros[0] not in torch_dims:
                raise ConversionError(
                    f"{reason}; torch.export cannot follow code that treats a size of 0 apart. Give the dim min=1"
                )
            refused.require(1, "<=", sum(sizes[name] for name in zeros), reason)
    return dataclasses.replace(graph, guards=graph.guards + refused.unproved) if refused.unproved else graph


def problem_at(
    imported: Imported,
    module: torch.nn.Module,
    examples: Callable[[Mapping[str, int]], list[torch.Tensor]],
    dims: Mapping[str, int],
) -> str:
    """What the module does at these sizes, if its trace does otherwise."""
    try:
        return with_host_kernels(imported.program, functools.partial(_difference, imported, module, examples, dims))
    except Exception as error:
        return f"fails ({type(error).__name__}: {error})"


def check_no_memory(
    module: torch.nn.Module,
    examples: Callable[[], list[torch.Tensor]],
    assigned: str,
    program: ExportedProgram | None = None,
) -> None:
    """The module assigns attributes. That is harmless if, like a cache, they change no later result."""

    def result_after(earlier: list[torch.Tensor] | None) -> list[torch.Tensor]:
        with torch.no_grad(), torch.random.fork_rng([]), unchanged(module):
            if earlier is not None:
                attributes, state = Attributes(module), [(each, each.clone()) for each in module.buffers()]
                module(earlier)
                attributes.write_assigned_buffers([])
                for buffer, contents in state:
                    buffer.copy_(contents)
            torch.default_generator.manual_seed(0)
            return list(module(examples()))

    if any(each.is_meta for each in module.parameters()):
        return
    others = [(each * 0.5 if each.is_floating_point() else each).flip(list(range(each.dim()))) for each in examples()]
    try:
        first, later = with_host_kernels(program, lambda: (result_after(None), result_after(others)))
    except Exception as error:
        raise ConversionError(f"the model assigns {assigned}, and fails when it is called again: {error}") from error
    if [each.shape for each in first] != [each.shape for each in later] or not all(map(_is_close, first, later)):
        raise ConversionError(
            f"the model assigns {assigned}, and its results depend on earlier calls. Keep such state in a buffer of "
            "fixed shape (register_buffer), or pass it in and out as tensors"
        )


def _difference(
    imported: Imported,
    module: torch.nn.Module,
    examples: Callable[[Mapping[str, int]], list[torch.Tensor]],
    dims: Mapping[str, int],
) -> str:
    graph = imported.graph

    def results(run: Callable[[list[torch.Tensor]], list[Any]], seed: int) -> list[Any]:
        inputs, has_state = examples(dims), len(graph.signature.state) > graph.signature.is_random
        draws = seeded(inputs, seed if graph.signature.is_random else None)
        with as_traced(), unchanged(module, has_state), draws, _WithoutAssertions():
            return [each.clone() if isinstance(each, torch.Tensor) else each for each in run(inputs)]

    traced, expected = results(imported.run, 0), results(module, 0)
    # A returned size is a plain int outside the trace, and so no longer among the module's leaves.
    places = [place for place, each in enumerate(traced) if isinstance(each, torch.Tensor)]
    shapes = [_shape_of(graph.outputs[place].shape, traced[place], dims) for place in places]
    if [list(each.shape) for each in expected] != shapes:
        return f"gives shapes {[list(each.shape) for each in expected]} but its trace {shapes}"
    differing = [i for i, place in enumerate(places) if not _is_close(expected[i], traced[place])]
    if differing and graph.signature.is_random:  # a decomposed op may draw in another way
        again = results(module, 1)
        differing = [i for i in differing if again[i].shape == expected[i].shape and _is_close(expected[i], again[i])]
    return "gives other values than its trace" if differing else ""


class _WithoutAssertions(TorchFunctionMode):
    """Examples that are cut to other sizes need not meet the assertions on data, which the graph drops."""

    def __torch_function__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "").partition(".")[0] in ("_is_all_true", "_assert_async"):
            args = (torch.ones_like(args[0]), *args[1:])
        return func(*args, **(kwargs or {}))


def _shape_of(shape: Shape, traced: torch.Tensor, dims: Mapping[str, int]) -> list[int]:
    pairs = zip(shape, traced.shape, strict=False)  # a complex result has one more axis in the graph
    return [found if Builder.depends_on_data(size) else resolve(size, dims) for size, found in pairs]


def _is_close(expected: torch.Tensor, traced: Any) -> bool:
    if expected.is_complex() and traced.is_complex():
        expected, traced = (torch.view_as_real(each.resolve_conj()) for each in (expected, traced))
    if expected.dtype != traced.dtype or not expected.is_floating_point():
        return expected.dtype == traced.dtype and torch.equal(expected, traced)
    tolerance = _TOLERANCES.get(expected.dtype, _DEFAULT_TOLERANCE)
    scale = expected.double().nan_to_num(0, 0, 0).square().mean().sqrt().nan_to_num().item()
    return torch.allclose(expected.double(), traced.double(), tolerance, tolerance * scale, equal_nan=True)
