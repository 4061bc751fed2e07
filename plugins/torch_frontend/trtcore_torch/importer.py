"""Walks an exported program's FX graph, and calls a converter for each node."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind, TensorArgument
from torch.utils import _pytree as pytree

from trtcore.sdk import (
    Arguments,
    Builder,
    ConversionError,
    DType,
    Graph,
    GraphError,
    Signature,
    TensorType,
    Tree,
    UnsupportedFormError,
    Value,
    bounds,
)
from trtcore_torch.assumptions import Path, require_assumptions
from trtcore_torch.converters import converters
from trtcore_torch.locations import location_of, op_name
from trtcore_torch.sizes import Condition, Symbols
from trtcore_torch.tensors import to_numpy

# They say where a tensor lives, which does not change its values.
_PLACEMENT_ARGUMENTS = {"device", "layout", "pin_memory", "memory_format", "non_blocking"}
_UNTYPED = TensorType(DType.BOOL, ())


@dataclass(frozen=True)
class Imported:
    graph: Graph
    is_whole: bool  # no node was refused
    program: ExportedProgram

    def run(self, inputs: Sequence[torch.Tensor]) -> list[Any]:
        """The flat results of the traced program, computed by torch."""
        remaining = iter(inputs)
        values = [next(remaining) if weight is None else weight for weight in _weights(self.program)]
        return list(self.program.graph_module(*values))


@dataclass(frozen=True)
class _Unknown:
    """A refused node's result that is no tensor of the IR. What uses it is refused too, but not reported."""

    stand_in: Value


def import_program(
    program: ExportedProgram,
    arguments: Arguments,
    paths: Sequence[Path],
    positional: Sequence[str],
    result: Tree,
    layer_prefix: str = "",
) -> Imported:
    """`paths` says what torch calls each of the tensor arguments."""
    program = _decomposed(program)
    _refuse_mutation(program, arguments, layer_prefix)
    importer = _Importer(layer_prefix)
    b = importer.b
    inputs = [b.input(each.name, each.shape, each.dtype or DType.FLOAT32) for each in arguments.tensors]
    require_assumptions(b, program, dict(zip(paths, arguments.tensors, strict=True)))
    outputs = importer.walk(program, inputs)
    signature = Signature.of(arguments.tree, positional, result, [x.dtype for x in inputs], [y.dtype for y in outputs])
    return Imported(b.finish(outputs, signature), importer.is_whole, program)


def leaf_kind(item: object) -> Literal["tensor", "number"] | None:
    if isinstance(item, torch.Tensor):
        return "tensor"
    return "number" if isinstance(item, torch.SymInt | torch.SymFloat | torch.SymBool) else None


def user_inputs(program: ExportedProgram) -> list[Any]:
    """The flat arguments, with fake tensors for the tensors."""
    pairs = zip(program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs, strict=True)
    return [
        spec.arg.value if hasattr(spec.arg, "value") else node.meta["val"]
        for node, spec in pairs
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


def _weights(program: ExportedProgram) -> list[Any]:
    """For each placeholder, its parameter, buffer or constant; None for the user's arguments."""
    stored: dict[Any, Any] = {**program.constants, **program.state_dict}
    return [stored.get(spec.target) for spec in program.graph_signature.input_specs]


def _converter_names(name: str) -> list[str]:
    """A converter is registered for one overload, or for all of an op's."""
    return [each for each in (name, name.rpartition(".")[0]) if each in converters]


def _decomposed(program: ExportedProgram) -> ExportedProgram:
    """Without in-place ops, and with torch's own decomposition of every op that has no converter."""
    table = torch.export.default_decompositions()
    for op in list(table):
        if _converter_names(str(op)):
            del table[op]
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # torch trips its own deprecation
            decomposed: ExportedProgram = program.run_decompositions(table)
            return decomposed
    except Exception as error:
        raise ConversionError(
            f"torch cannot decompose the exported program: {type(error).__name__}: {error}"
        ) from error


def _refuse_mutation(program: ExportedProgram, arguments: Arguments, layer_prefix: str) -> None:
    signature = program.graph_signature
    given = [spec.arg for spec in signature.input_specs if spec.kind is InputKind.USER_INPUT]
    placeholders = [each.name for each in given if isinstance(each, TensorArgument)]
    names = dict(zip(placeholders, (each.name for each in arguments.tensors), strict=False))
    targets = [str(spec.target) for spec in signature.output_specs if spec.kind is not OutputKind.USER_OUTPUT]
    if targets:
        first = names.get(targets[0]) or targets[0].removeprefix(f"{layer_prefix}.")
        others = f" and {len(targets) - 1} more" if len(targets) > 1 else ""
        raise ConversionError(
            f"the model changes {first}{others} in place, which an engine cannot. Call .eval() if it is in training "
            "mode; otherwise clone before writing, and return the result"
        )


class _Importer:
    def __init__(self, layer_prefix: str) -> None:
        self.b = Builder()
        self.is_whole = True
        self._layer_prefix = layer_prefix
        self._symbols = Symbols()
        self._values: dict[fx.Node, Any] = {}

    def walk(self, program: ExportedProgram, inputs: Sequence[Value]) -> list[Value]:
        remaining = iter(inputs)
        for node, weight in zip(program.graph.find_nodes(op="placeholder"), _weights(program), strict=True):
            if weight is not None:
                self._values[node] = self._weight(node, weight) if node.users else None
            elif isinstance(node.meta.get("val"), torch.Tensor):
                self._values[node] = value = next(remaining)
                for traced, size in zip(node.meta["val"].shape, value.shape, strict=True):
                    self._symbols.learn(traced, size)
            else:
                self._values[node] = node.meta.get("val")
        for node in program.graph.nodes:
            if node.op == "call_function":
                with self.b.at(location_of(node, self._layer_prefix)):
                    self._values[node] = self._call(node)
        return [self._as_tensor(self._values[each]) for each in _returned(program) if leaf_kind(_example_of(each))]

    def _weight(self, node: fx.Node, weight: Any) -> Any:
        try:
            is_plain = type(weight) in (torch.Tensor, torch.nn.Parameter) and weight.layout is torch.strided
            if not is_plain or weight.is_meta:
                raise UnsupportedFormError("weights must be plain dense tensors that hold their values")
            DType.of(weight.dtype)
            return self.b.constant(to_numpy(weight))
        except UnsupportedFormError as refusal:
            return self._refuse(node, node.name, str(refusal), [])

    def _as_tensor(self, item: Any) -> Value:
        if isinstance(item, Condition):
            return self.b.less(-1, item.margin)
        return item.stand_in if isinstance(item, _Unknown) else self.b.tensor(item)

    def _call(self, node: fx.Node) -> Any:
        name = op_name(node)
        args, kwargs = fx.node.map_arg(_full_arguments(node), self._values.get)
        given = pytree.tree_leaves((args, kwargs))
        operands = [self._as_tensor(each) for each in given if isinstance(each, Value | _Unknown)]
        try:
            if name != "operator.getitem" and _converter_names(name):
                if any(isinstance(each, _Unknown) for each in given):
                    return self._refuse(node, name, "", operands)
                for example in pytree.tree_leaves(node.meta.get("val")):
                    if isinstance(example, torch.Tensor):
                        DType.of(example.dtype)
            args, kwargs = pytree.tree_map_only(torch.dtype, DType.of, (args, kwargs))
            result = converters.convert(_converter_names(name), self.b, args, kwargs)
            self._check_against_torch(result, node.meta.get("val"))
        except (UnsupportedFormError, GraphError) as refusal:
            origin = self.b.location.op
            return self._refuse(node, origin, f"{refusal}{'' if origin == name else f' (as {name})'}", operands)
        return result

    def _check_against_torch(self, result: Any, example: Any) -> None:
        if isinstance(example, tuple | list):
            for part, expected in zip(result, example, strict=False):
                self._check_against_torch(part, expected)
        elif isinstance(example, torch.Tensor) and isinstance(result, Value):
            ranges = zip(map(bounds, result.shape), example.shape, strict=False)
            fits = all(low <= size <= high for (low, high), size in ranges if isinstance(size, int))
            if not fits or result.rank != example.dim() or result.dtype != DType.of(example.dtype):
                raise UnsupportedFormError(f"it gives {result.type}, but in torch {example.dtype}{list(example.shape)}")

    def _refuse(self, node: fx.Node, name: str, reason: str, operands: Sequence[Value]) -> Any:
        self.is_whole = False
        examples, structure = pytree.tree_flatten(node.meta.get("val"))
        types = list(map(self._type_of, examples))
        values = self.b.opaque(name, reason, operands, [each or _UNTYPED for each in types])
        return pytree.tree_unflatten(
            [v if known else _Unknown(v) for v, known in zip(values, types, strict=True)], structure
        )

    def _type_of(self, example: Any) -> TensorType | None:
        if not isinstance(example, torch.Tensor):
            return None
        try:
            return TensorType(DType.of(example.dtype), tuple(map(self._symbols.size_of, example.shape)))
        except UnsupportedFormError:
            return None


def _full_arguments(node: fx.Node) -> Any:
    """With the schema's defaults, and the result's dtype where torch would choose it."""
    args, kwargs = list(node.args), dict(node.kwargs)
    schema = getattr(node.target, "_schema", None)
    for position, parameter in enumerate(schema.arguments if schema else ()):
        if parameter.kwarg_only:
            kwargs.setdefault(parameter.name, parameter.default_value)
        elif position >= len(args):
            args.append(kwargs.pop(parameter.name, parameter.default_value))
    if kwargs.get("dtype", ...) is None and isinstance(node.meta.get("val"), torch.Tensor):
        kwargs["dtype"] = node.meta["val"].dtype
    return args, {name: value for name, value in kwargs.items() if name not in _PLACEMENT_ARGUMENTS}
