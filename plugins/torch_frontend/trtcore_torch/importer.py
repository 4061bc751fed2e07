"""From an exported program to a graph: its inputs, its weights, and what it changes in place."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from trtcore.sdk import (
    Arguments,
    Complex,
    ConversionError,
    Graph,
    LayerOp,
    SizeCondition,
    Tree,
    complex_numbers,
    layer_results,
)
from trtcore_torch.assumptions import Assumption, Path, assumptions_of, require, require_dynamic
from trtcore_torch.decomposing import decomposed, effects_in
from trtcore_torch.locations import layers_of
from trtcore_torch.tensors import to_numpy
from trtcore_torch.walker import Walker


@dataclass(frozen=True)
class Imported:
    graph: Graph
    is_whole: bool  # no node was refused
    program: ExportedProgram
    result: Tree
    assumptions: Sequence[Assumption]

    def run(self, inputs: Sequence[torch.Tensor]) -> list[Any]:
        """The flat results of the traced program, computed by torch."""
        remaining = iter(inputs)
        values = [next(remaining) if weight is None else weight for _, _, weight in _inputs(self.program)]
        pairs = zip(self.program.graph_module(*values), self.program.graph_signature.output_specs, strict=True)
        return [each for each, spec in pairs if spec.kind is OutputKind.USER_OUTPUT]


def import_program(
    program: ExportedProgram,
    arguments: Arguments,
    paths: Sequence[Path],
    result: Tree,
    layer_prefix: str = "",
    waived: Container[str] = (),
) -> Imported:
    """`paths` says what torch calls each of the tensor arguments. `waived` has the code of needless assumptions."""
    program, walker = decomposed(program), Walker(layer_prefix)
    b, remaining = walker.b, iter(walker.inputs(arguments))
    assumptions = assumptions_of(program, dict(zip(paths, arguments.tensors, strict=True)))
    assumptions = [each for each in assumptions if each.code not in waived]
    require_dynamic(arguments.tensors, tensor_inputs(program), assumptions)
    for each in assumptions:
        require(b, SizeCondition(each.guard.right), each.guard.reason, each.line)
    specs = program.graph_signature.output_specs
    changed = [spec.target for spec in specs if spec.kind not in (OutputKind.USER_OUTPUT, OutputKind.TOKEN)]
    by_target, given = {}, []
    for node, spec, weight in _inputs(program):
        if spec.kind is InputKind.TOKEN:
            names = ", ".join(dict.fromkeys(str(call.args[1]) for call in effects_in(program))) or "an op"
            raise ConversionError(f"the model calls {names} for its side effect, which an engine cannot have")
        if weight is None and isinstance(node.meta.get("val"), torch.Tensor):
            weight = by_target[spec.arg.name] = next(remaining)
        elif weight is None:
            weight = node.meta.get("val")
        elif spec.target in changed:
            name = _state_name(str(spec.target), layer_prefix, {each.name for each in arguments.tensors})
            weight = by_target[str(spec.target)] = walker.state(name, to_numpy(weight))
        given.append(weight)
    _refuse_shared_state(program, changed)
    returned = list(zip(walker.walk(program.graph_module, given), _returned(program), specs, strict=True))
    outputs = [
        item if isinstance(item, Complex) else walker.as_tensor(item)
        for item, node, spec in returned
        if spec.kind is OutputKind.USER_OUTPUT and leaf_kind(_example_of(node))
    ]
    calls = (LayerOp(layers_of(x, layer_prefix), x.all_input_nodes, {x: item}) for x, item in walker.values.items())
    walker.names = layer_results(calls, (node for _, node, spec in returned if spec.kind is OutputKind.USER_OUTPUT))
    updates = {}
    for item, _, spec in (each for each in returned if each[2].kind is not OutputKind.USER_OUTPUT):
        target = by_target[str(spec.target)]
        if isinstance(target, Complex):
            new = complex_numbers.lifted(b, item if isinstance(item, Complex) else walker.as_tensor(item))
            target, item = target.pairs(b), new.pairs(b)
        updates[target] = b.full(target.shape, walker.as_tensor(item), target.dtype)
    return Imported(walker.finish(outputs, result, updates=updates), walker.is_whole, program, result, assumptions)


def _state_name(target: str, layer_prefix: str, taken: set[str]) -> str:
    name = target.removeprefix(f"{layer_prefix}.")
    if name.rpartition(".")[2] in ("running_mean", "num_batches_tracked"):
        raise ConversionError(f"the model changes {name}, as in training. Call .eval() on it")
    return f"self.{name}" if name in taken else name


def _refuse_shared_state(program: ExportedProgram, changed: Sequence[str | None]) -> None:
    """A graph's inputs are separate, so a write to one could not show in another."""
    storages = {
        spec.target: weight.untyped_storage().data_ptr()
        for node, spec, weight in (_inputs(program) if changed else ())
        if node.users
        and type(weight) in (torch.Tensor, torch.nn.Parameter)
        and weight.layout is torch.strided
        and weight.numel()
    }
    for target in storages.keys() & set(changed):
        if others := [other for other, address in storages.items() if address == storages[target] and other != target]:
            raise ConversionError(f"the model changes {target} in place, which shares its memory with {others[0]}")


def leaf_kind(item: object) -> Literal["tensor", "number"] | None:
    if isinstance(item, torch.Tensor):
        return "tensor"
    return "number" if isinstance(item, torch.SymInt | torch.SymFloat | torch.SymBool) else None


def user_inputs(program: ExportedProgram) -> list[Any]:
    """The flat arguments, with fake tensors for the tensors."""
    return [
        spec.arg.value if hasattr(spec.arg, "value") else node.meta["val"]
        for node, spec, _ in _inputs(program)
        if spec.kind is InputKind.USER_INPUT
    ]


def tensor_inputs(program: ExportedProgram) -> list[Any]:
    return [each for each in user_inputs(program) if isinstance(each, torch.Tensor)]


def user_outputs(program: ExportedProgram) -> list[Any]:
    """The flat results, with fake tensors for the tensors."""
    pairs = zip(_returned(program), program.graph_signature.output_specs, strict=True)
    return [_example_of(each) for each, spec in pairs if spec.kind is OutputKind.USER_OUTPUT]


def _returned(program: ExportedProgram) -> list[Any]:
    returned: Any = program.graph.output_node().args[0]
    return list(returned)


def _example_of(item: Any) -> Any:
    return item.meta.get("val") if isinstance(item, fx.Node) else item


def _inputs(program: ExportedProgram) -> list[tuple[fx.Node, Any, Any]]:
    """Each placeholder, its spec, and its parameter, buffer or constant; None for the user's arguments."""
    stored: dict[Any, Any] = {**program.constants, **program.state_dict}
    pairs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    return [(node, spec, stored.get(spec.target)) for node, spec in pairs]
