"""From an nn.Module or an fx.GraphModule to a graph, through torch.export."""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx.experimental import _config as size_config

from trtcore.sdk import (
    Arguments,
    ConversionError,
    Graph,
    Request,
    Size,
    TensorArgument,
    Tree,
    bind_arguments,
    dims_in,
    dims_to_trace,
    example_at,
    positional_names,
    resolve,
)
from trtcore_torch.assumptions import AssumptionError, assumption_count
from trtcore_torch.attributes import Attributes
from trtcore_torch.importer import Imported, import_program, leaf_kind
from trtcore_torch.isolation import stand_in
from trtcore_torch.locations import failing_line
from trtcore_torch.quantised import as_exportable
from trtcore_torch.seeding import refusing_draws, sets_a_seed
from trtcore_torch.sizes import size_for_torch_dim
from trtcore_torch.substitutes import Substitutes
from trtcore_torch.tensors import device_among, from_numpy, to_numpy
from trtcore_torch.trace_checks import check_no_memory, check_size_one, guard_size_zero
from trtcore_torch.vision_substitutes import batched_nms_as_one_op
from trtcore_torch.writes import drop_harmless_writes

TORCHSCRIPT = "TorchScript, which torch.export cannot trace; give the Python module that it was made from"


def convert_module(module: torch.nn.Module, request: Request) -> Graph:
    try:
        return _traced(module, request)
    except ConversionError as error:
        if cause := _known_cause(module):
            raise ConversionError(cause) from error
        raise


def _traced(module: torch.nn.Module, request: Request) -> Graph:
    positional = positional_names(module.forward, request)
    torch_dims: set[str] = set()

    def foreign_dim(mark: Any, name: str) -> Size | None:
        size = size_for_torch_dim(mark, name)
        torch_dims.update(dim.name for dim in dims_in(0 if size is None else size))
        return size

    arguments = bind_arguments(request, positional, is_tensor, foreign_dim, in_given_order=True)
    flat = _FlatModule(as_exportable(stand_in(module)), arguments)
    traced_dims = dims_to_trace(arguments.tensors)
    paths = [("tensors", index) for index in range(len(arguments.tensors))]

    def attempt(is_oblivious: bool) -> Imported:
        config: Any = size_config
        with config.patch(backed_size_oblivious=is_oblivious):
            program = _export(flat, arguments.tensors, flat.examples(traced_dims))
            return import_program(program, arguments, paths, flat.traced_result(), layer_prefix="source")

    imported = _least_assuming(attempt)
    signature = imported.graph.signature
    if signature.is_random and sets_a_seed(flat, flat.examples(traced_dims), len(signature.state) > 1):
        with refusing_draws():
            imported = _least_assuming(attempt)
    if assigned := flat.assigned_attributes():
        check_no_memory(flat, lambda: flat.examples(traced_dims), ", ".join(assigned[:3]), imported.program)
    check_size_one(imported, flat, flat.examples, traced_dims)
    return guard_size_zero(imported, flat, flat.examples, torch_dims)


def _known_cause(module: torch.nn.Module) -> str | None:
    """Of a trace that failed with an error about something else."""
    for name, each in module.named_modules():
        if isinstance(each, torch.jit.ScriptModule):
            return f"{f'the layer {name!r}' if name else 'the model'} is {TORCHSCRIPT}"
    weights = dict(itertools.chain(module.named_parameters(), module.named_buffers()))
    missing = [name for name, each in weights.items() if each.is_meta]
    if missing and len(missing) < len(weights):  # a model that is all on it can be traced, and costed
        return f"the weight {missing[0]!r} is on the meta device, so it has no values; load it first"
    return None


def _least_assuming(attempt: Callable[[bool], Imported]) -> Imported:
    """torch has two ways of reasoning about sizes of 0 and 1, and each makes needless assumptions of its own."""
    first: Imported | AssumptionError
    try:
        first = attempt(False)
    except AssumptionError as error:
        first = error
    count = math.inf if isinstance(first, AssumptionError) else assumption_count(first.graph)
    if count:
        with contextlib.suppress(ConversionError):
            second = attempt(True)
            first = second if assumption_count(second.graph) < count else first
    if isinstance(first, AssumptionError):
        raise first
    return first


def is_tensor(item: object) -> bool:
    return isinstance(item, torch.Tensor | np.ndarray)


def device_of(module: torch.nn.Module, examples: Iterable[Any]) -> torch.device:
    """Where the weights are; for a module with none, where the examples are."""
    own = next(itertools.chain(module.parameters(), module.buffers()), None)
    return device_among(list(examples) if own is None else own)


class _FlatModule(torch.nn.Module):
    """The source as a function of flat tensors, so that torch.export never sees the user's containers."""

    def __init__(self, source: torch.nn.Module, arguments: Arguments) -> None:
        super().__init__()
        self.source = source
        self._arguments = arguments
        # torch.export undoes changes to a module's attributes, but not to what a closure holds.
        traces: list[tuple[Tree, list[str]]] = []
        self._note_trace = traces.append
        self.traced_result: Callable[[], Tree] = lambda: traces[-1][0]
        self.assigned_attributes: Callable[[], list[str]] = lambda: traces[-1][1]

    def forward(self, tensors: list[torch.Tensor]) -> list[Any]:
        args, kwargs = self._arguments.unflatten(tensors)
        leaves: list[Any] = []
        if not torch.compiler.is_exporting():
            Tree.of(self.source(*args, **kwargs), leaf_kind, leaves)
            return leaves
        attributes = Attributes(self.source)
        with Substitutes(), batched_nms_as_one_op():
            result = Tree.of(self.source(*args, **kwargs), leaf_kind, leaves)
        leaves = attributes.write_assigned_buffers(leaves)
        self._note_trace((result, attributes.changed()))
        attributes.restore()
        return leaves

    def examples(self, dims: Mapping[str, int]) -> list[torch.Tensor]:
        """Fresh tensors at these sizes: the user's examples cut or repeated, or else made-up ones."""
        tensors = self._arguments.tensors
        device = device_of(self.source, (each.example for each in tensors))
        return [_example(each, dims, device) for each in tensors]


def _example(argument: TensorArgument, dims: Mapping[str, int], device: torch.device) -> torch.Tensor:
    example: Any = argument.example
    if getattr(example, "layout", torch.strided) is not torch.strided or getattr(example, "is_nested", False):
        raise ConversionError(f"the input {argument.name!r} must be a dense tensor")
    if getattr(example, "is_meta", False):
        if device.type == "meta":
            return torch.empty([resolve(size, dims) for size in argument.shape], dtype=example.dtype, device=device)
        raise ConversionError(
            f"the example for {argument.name!r} is on the meta device; give one with values, or an Input"
        )
    return from_numpy(example_at(argument, dims, to_numpy), device)


def _export(flat: _FlatModule, tensors: Sequence[TensorArgument], examples: list[torch.Tensor]) -> ExportedProgram:
    # With AUTO, torch records what it assumes about sizes instead of failing; the importer holds it to that.
    automatic: Any = torch.export.Dim.AUTO
    marks = [{axis: automatic for axis, size in enumerate(each.shape) if not isinstance(size, int)} for each in tensors]
    try:
        with torch.no_grad():
            shapes = (marks,) if any(marks) else None
            program = torch.export.export(flat, (examples,), dynamic_shapes=shapes, strict=False)
    except ConversionError:
        raise
    except Exception as error:
        summary = str(error).strip().split("\n\n")[0]
        raise ConversionError(
            f"torch.export cannot trace {type(flat.source).__name__}{failing_line(error)}:\n"
            f"{type(error).__name__}: {summary}"
        ) from error
    drop_harmless_writes(program.graph_module)
    return program
