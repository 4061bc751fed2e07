"""Runs the module itself where its trace may be wrong without torch saying so."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram

from trtcore.sdk import Builder, ConversionError, dims_with_ones
from trtcore_torch.attributes import Attributes, unchanged
from trtcore_torch.host_kernels import with_host_kernels
from trtcore_torch.importer import Imported
from trtcore_torch.isolation import as_traced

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
        try:
            problem = with_host_kernels(
                imported.program, functools.partial(_difference, imported, module, examples, dims)
            )
        except Exception as error:
            problem = f"fails ({type(error).__name__}: {error})"
        if problem:
            raise ConversionError(
                f"where {' and '.join(ones)} is 1, the model {problem}; torch.export cannot follow code that treats a "
                "size of 1 apart. Give the dim min=2, and compile a second model for size 1 if you need one"
            )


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
    inputs = examples(dims)
    with as_traced(), unchanged(module, bool(imported.graph.signature.state)):
        traced = [each.clone() if isinstance(each, torch.Tensor) else each for each in imported.run(inputs)]
        expected = module(inputs)
    shapes = [list(output.type.shape_at(dims)) for output in imported.graph.outputs[: len(traced)]]
    # A returned size is a plain int outside the trace, and so no longer among the module's leaves.
    tensors = [(each, shape) for each, shape in zip(traced, shapes, strict=True) if isinstance(each, torch.Tensor)]
    tensors = [(each, shape[:-1] if each.is_complex() else shape) for each, shape in tensors]
    if [list(each.shape) for each in expected] != [shape for _, shape in tensors]:
        return f"gives shapes {[list(each.shape) for each in expected]} but its trace {[shape for _, shape in tensors]}"
    return "" if all(map(_is_close, expected, (each for each, _ in tensors))) else "gives other values than its trace"


def _is_close(expected: torch.Tensor, traced: Any) -> bool:
    if expected.is_complex() and traced.is_complex():
        expected, traced = (torch.view_as_real(each.resolve_conj()) for each in (expected, traced))
    if expected.dtype != traced.dtype or not expected.is_floating_point():
        return expected.dtype == traced.dtype and torch.equal(expected, traced)
    tolerance = _TOLERANCES.get(expected.dtype, _DEFAULT_TOLERANCE)
    scale = expected.double().nan_to_num(0, 0, 0).square().mean().sqrt().nan_to_num().item()
    return torch.allclose(expected.double(), traced.double(), tolerance, tolerance * scale, equal_nan=True)
