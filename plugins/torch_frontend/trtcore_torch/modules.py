"""From an nn.Module or an fx.GraphModule to a graph, through torch.export."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx.experimental import _config as size_config
from torch.fx.experimental.symbolic_shapes import GuardOnDataDependentSymNode

from trtcore.sdk import (
    Arguments,
    ConversionError,
    DType,
    FixedArguments,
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
    substitute,
)
from trtcore_torch.assumptions import Assumption, AssumptionError, assumptions_of, require_dynamic
from trtcore_torch.attributes import Attributes
from trtcore_torch.constants import ConstantFolding, as_tensor, split_constants
from trtcore_torch.coverage import Tracing, widest_trace
from trtcore_torch.functions import FunctionModule, function_of, title_of, traceable
from trtcore_torch.importer import Imported, import_program, leaf_kind, tensor_inputs
from trtcore_torch.locations import failing_line
from trtcore_torch.quantised import as_exportable
from trtcore_torch.seeding import refusing_draws, sets_a_seed
from trtcore_torch.size_lines import noting_lines
from trtcore_torch.sizes import size_for_torch_dim
from trtcore_torch.substitutes import Substitutes
from trtcore_torch.tensors import device_among, from_numpy, to_numpy
from trtcore_torch.trace_checks import check_no_memory, check_size_one, guard_size_zero, problem_at
from trtcore_torch.vision_substitutes import batched_nms_as_one_op
from trtcore_torch.writes import drop_harmless_writes

TORCHSCRIPT = "TorchScript, which torch.export cannot trace; give the Python module that it was made from"


class DataDependenceError(ConversionError):
    """The model's Python code reads the values in a tensor."""


def convert_module(source: Any, request: Request) -> Graph:
    """The source is a module, a method or a function."""
    module = traceable(source)
    try:
        with noting_lines():
            return _traced(module, request)
    except ConversionError as error:
        if cause := _known_cause(module):
            raise ConversionError(cause) from error
        raise


def _traced(module: torch.nn.Module, request: Request) -> Graph:
    positional = positional_names(function_of(module), request)
    by_position = len(request.args)
    request, constants = split_constants(request, positional)
    torch_dims: set[str] = set()

    def foreign_dim(mark: Any, name: str) -> Size | None:
        size = size_for_torch_dim(mark, name)
        torch_dims.update(dim.name for dim in dims_in(0 if size is None else size))
        return size

    arguments = bind_arguments(request, positional, is_tensor, foreign_dim, in_given_order=True)
    flat = _FlatModule(as_exportable(module), dataclasses.replace(arguments, by_position=by_position), constants)
    traced_dims = dims_to_trace(arguments.tensors)
    paths = [("tensors", index) for index in range(len(arguments.tensors))]
    prefix = "source.module" if isinstance(module, FunctionModule) else "source"

    def attempt(dims: Mapping[str, int], is_oblivious: bool) -> Imported:
        config: Any = size_config
        with config.patch(backed_size_oblivious=is_oblivious):
            program = _export(flat, arguments.tensors, flat.examples(dims))
            return import_program(program, arguments, paths, flat.traced_result(), prefix)

    def again(imported: Imported, needless: Sequence[Assumption]) -> Imported:
        return import_program(imported.program, arguments, paths, imported.result, prefix, {x.code for x in needless})

    def assumptions_with(sizes: Mapping[str, int]) -> list[Assumption]:
        tensors = [_with_sizes(each, sizes) for each in arguments.tensors]
        program = _export(flat, tensors, flat.examples({**traced_dims, **sizes}))
        found = assumptions_of(program, dict(zip(paths, tensors, strict=True)))
        require_dynamic(tensors, tensor_inputs(program), found)
        return found

    def trace(dims: Mapping[str, int]) -> Imported:
        imported = _least_assuming(functools.partial(attempt, dims))
        signature = imported.graph.signature
        if signature.is_random and sets_a_seed(flat, flat.examples(dims), len(signature.state) > 1):
            with refusing_draws():
                return _least_assuming(functools.partial(attempt, dims))
        return imported

    tracing = Tracing(flat, flat.examples, trace, again, assumptions_with)
    imported = widest_trace(tracing, traced_dims, _other_dims(arguments.tensors, traced_dims))
    if assigned := flat.assigned_attributes():
        check_no_memory(flat, lambda: flat.examples(traced_dims), ", ".join(assigned[:3]), imported.program)
    if constants and imported.is_whole and (problem := problem_at(imported, flat, flat.examples, traced_dims)):
        raise ConversionError(f"with {', '.join(constants)} as a constant, the model {problem}")
    check_size_one(imported, flat, flat.examples, traced_dims)
    graph = guard_size_zero(imported, flat, flat.examples, torch_dims)
    arrays = {name: to_numpy(each) for name, each in flat.constants().items()}
    fixed = FixedArguments.of(function_of(module), arguments.tree, arrays)
    return dataclasses.replace(graph, signature=dataclasses.replace(graph.signature, fixed=fixed))


def _with_sizes(tensor: TensorArgument, sizes: Mapping[str, int]) -> TensorArgument:
    fixed = {dim: sizes.get(dim.name, dim.size) for dim in dims_in(*tensor.shape)}
    return dataclasses.replace(tensor, shape=tuple(substitute(size, fixed) for size in tensor.shape))


def _other_dims(tensors: Sequence[TensorArgument], dims: Mapping[str, int]) -> dict[str, int]:
    """Each a step or more away, and each by another number of steps, so that equal sizes become unequal."""
    others = {}
    for steps, dim in enumerate(dims_in(*(size for each in tensors for size in each.shape)), 1):
        tried = (dims[dim.name] + each * dim.multiple_of for each in (steps, -steps, 1, -1))
        others[dim.name] = next((size for size in tried if size > 1 and dim.allows(size)), dims[dim.name])
    return others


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
    count = math.inf if isinstance(first, AssumptionError) else len(first.assumptions)
    if count:
        with contextlib.suppress(ConversionError):
            second = attempt(True)
            first = second if len(second.assumptions) < count else first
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

    def __init__(self, source: torch.nn.Module, arguments: Arguments, constants: Mapping[str, Any]) -> None:
        super().__init__()
        self.source = source
        self._arguments = arguments
        device = device_of(source, (each.example for each in arguments.tensors))
        held = {name: as_tensor(each, device) for name, each in constants.items()}
        self.constants: Callable[[], dict[str, torch.Tensor]] = lambda: held  # out of torch.export's sight
        # torch.export undoes changes to a module's attributes, but not to what a closure holds.
        traces: list[tuple[Tree, list[str]]] = []
        self._note_trace = traces.append
        self.traced_result: Callable[[], Tree] = lambda: traces[-1][0]
        self.assigned_attributes: Callable[[], list[str]] = lambda: [*{name: None for x in traces for name in x[1]}]

    def forward(self, tensors: list[torch.Tensor]) -> list[Any]:
        kwargs = self._arguments.tree.build(iter(tensors)) | self.constants()
        args = [kwargs.pop(name) for name in self._arguments.positional[: self._arguments.by_position]]
        leaves: list[Any] = []
        if not torch.compiler.is_exporting():
            self._arguments.result_of(self.source, args, kwargs, leaf_kind, leaves)
            return leaves
        attributes = Attributes(self.source)
        folding = ConstantFolding(self.constants().values()) if self.constants() else contextlib.nullcontext()
        with Substitutes(), batched_nms_as_one_op(), folding:
            result = self._arguments.result_of(self.source, args, kwargs, leaf_kind, leaves)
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
        message = f"torch.export cannot trace {title_of(flat.source)}{failing_line(error)}:\n"
        if isinstance(error, GuardOnDataDependentSymNode):
            raise DataDependenceError(f"{message}{_about_data(tensors)}\n{type(error).__name__}: {summary}") from error
        raise ConversionError(f"{message}{type(error).__name__}: {summary}") from error
    drop_harmless_writes(program.graph_module)
    return program


def _about_data(tensors: Sequence[TensorArgument]) -> str:
    integers = [each.name for each in tensors if isinstance(each.dtype, DType) and each.dtype.is_integer]
    remedy = f" If they come from {' or '.join(integers)} and never change, pass that as trtcore_torch.Constant(...)."
    return f"Python reads the values in a tensor there. Use torch.where or torch.cond.{remedy if integers else ''}"
