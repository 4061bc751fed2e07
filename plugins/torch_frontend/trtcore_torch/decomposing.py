"""Makes an exported program functional, and has torch decompose the ops that have no converter."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Container, Iterator
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram

from trtcore.sdk import ConversionError
from trtcore_torch.converters import converters
from trtcore_torch.locations import location_of, op_name

_LAYOUT_QUESTIONS = ("aten.sym_storage_offset.default", "aten.sym_stride.int")
# They may return their operand or a view of it without saying so, which matters once something is written.
_HIDDEN_VIEWS = {"aten.type_as", "aten.einsum", "aten.dropout", "aten.tile", "aten.conj_physical"}


def converter_names(name: str) -> list[str]:
    """A converter is registered for one overload, or for all of an op's."""
    return [each for each in (name, name.rpartition(".")[0]) if each in converters]


def calls_in(graph: fx.Graph) -> list[fx.Node]:
    """Without torch's assertions about memory layout, which the IR does not have."""
    about_layout: set[fx.Node] = set()
    for node in graph.nodes:
        if op_name(node) in _LAYOUT_QUESTIONS or not about_layout.isdisjoint(node.all_input_nodes):
            about_layout.add(node)
    is_only_asserted = all(
        node.op != "output" and not isinstance(node.meta.get("val"), torch.Tensor) for node in about_layout
    )
    return [
        node for node in graph.nodes if node.op == "call_function" and not (is_only_asserted and node in about_layout)
    ]


def decomposed(program: ExportedProgram) -> ExportedProgram:
    """It takes as long as the export, so it is skipped if there is nothing to do."""
    calls = list(all_calls(program))
    writes = any(getattr(getattr(node.target, "_schema", None), "is_mutable", False) for node in calls)
    if not writes and all(converter_names(op_name(node)) for node in calls):
        return program
    table = decompositions(_HIDDEN_VIEWS if writes else ())
    result = _with_decompositions(program, table)
    # `linalg.ldl_factor` and its kin decompose into a check that raises. Whole, they are refused by name.
    if raising := {location_of(node, "").op for node in effects_in(result)}:
        return _with_decompositions(program, {op: each for op, each in table.items() if str(op) not in raising})
    return result


def decompositions(also: Container[str] = ()) -> dict[Any, Any]:
    """Those of the ops that have no converter, and of the ops that are named."""
    table = _decompositions(len(torch._C._dispatch_get_all_op_names())).items()
    return {op: each for op, each in table if not converter_names(str(op)) or str(op).rpartition(".")[0] in also}


def effects_in(program: ExportedProgram) -> list[fx.Node]:
    return [node for node in all_calls(program) if op_name(node) == "higher_order.with_effects"]


def _with_decompositions(program: ExportedProgram, table: dict[Any, Any]) -> ExportedProgram:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # torch trips its own deprecation
            result: ExportedProgram = program.run_decompositions(table)
            return result
    except Exception as error:
        summary = str(error).strip().split("\n\n")[0]
        raise ConversionError(
            f"torch cannot decompose the exported program: {type(error).__name__}: {summary}"
        ) from error


def all_calls(program: ExportedProgram) -> Iterator[fx.Node]:
    for module in program.graph_module.modules():
        if isinstance(module, fx.GraphModule):
            yield from calls_in(module.graph)


@functools.lru_cache(maxsize=1)
def _decompositions(op_count: int) -> dict[Any, Any]:
    """A library that is imported later, such as torchao, brings more."""
    table: dict[Any, Any] = dict(torch.export.default_decompositions().materialize())
    return table
