"""Walks a Paddle program, and calls a converter for each op."""

from __future__ import annotations

import itertools
from collections import ChainMap
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from trtcore.sdk import (
    Absent,
    Arguments,
    Array,
    Complex,
    ComplexImporter,
    ConversionError,
    DType,
    FileError,
    Graph,
    LayerOp,
    Location,
    Size,
    TensorType,
    Tree,
    UnsupportedFormError,
    Value,
    complex_numbers,
    layer_results,
)
from trtcore_paddle.control_flow import convert_if, convert_while
from trtcore_paddle.converters import converters
from trtcore_paddle.converters.complex_forms import convert_complex, is_complex_call
from trtcore_paddle.counting import COMPARISONS, margin_of
from trtcore_paddle.fallback import LoneOp, can_run_alone, flattened
from trtcore_paddle.program import Block, Operation, Result
from trtcore_paddle.variables import TensorArray, Variables

CONTROL_FLOW: dict[str, Callable[..., Sequence[Any]]] = {"pd_op.if": convert_if, "pd_op.while": convert_while}
_PORTS = {"pd_op.data", "pd_op.feed", "pd_op.fetch", "builtin.parameter", "builtin.shadow_output", "cf.yield"}


def import_program(
    program: Block, weights: Mapping[str, Array], arguments: Arguments, result: Tree | None, origin: str
) -> Graph:
    """A traced layer has a `result`. The outputs of any other program have the names that they are fetched by."""
    try:
        walker = Walker(program)
    except IndexError:
        raise FileError(f"{origin} is a damaged Paddle program: an in-place op lacks an operand or a result") from None
    inputs = dict(zip((each.name for each in arguments.tensors), walker.inputs(arguments), strict=True))
    given: dict[int, Any] = {each.results[0].id: inputs[each.attributes["name"]] for each in program.inputs}
    walker.has_declared_sizes = all(
        declared in (-1, size)
        for port in program.inputs
        for declared, size in zip(port.results[0].shape or (), given[port.results[0].id].shape, strict=False)
    )
    for parameter in program.named("builtin.parameter"):
        name = parameter.attributes["name"]
        given[parameter.results[0].id] = walker.weight(name, weights[name]) if name in weights else None
    _, scope = walker.run_block(program, given)
    for port in (*program.inputs, *program.named("builtin.parameter")):
        if scope[port.results[0].id] is not given[port.results[0].id]:
            raise ConversionError(f"{origin} changes {port.attributes['name']!r} in place, which an engine cannot")
    walker.names = layer_results(walker.converted, (walker.variables[each] for each in program.outputs))
    names = [str(each.attributes.get("name", "")) for each in program.fetches] if result is None else []
    outputs = (scope.get(walker.variables[each]) for each in program.outputs)
    return walker.finish(outputs, result, output_names=names if names and all(names) else None)


class Walker(ComplexImporter):
    def __init__(self, program: Block) -> None:
        super().__init__(converters, "Paddle", reads_files=True)
        self.variables = Variables(program)
        self.scope: ChainMap[int, Any] = ChainMap({0: None})
        self.margins: dict[Value, Size] = {}  # for comparisons of sizes: positive where true
        self.has_declared_sizes = True  # not if the user has changed a size that the program fixes
        self._mistyped: set[int] = set()  # Paddle declares wrong types for some ops' results, and passes them on
        self._declared = {x.id: (x.dtype, x.shape) for each in program.walk() for x in each.results}
        self.converted: list[LayerOp] = []  # the main block's
        self._read = {*program.outputs, *(operand for each in program.walk() for operand in each.operands)}

    def run_block(self, block: Block, given: Mapping[int, Any]) -> tuple[list[Any], Mapping[int, Any]]:
        """What the block yields, and every variable as it is at its end."""
        outer = self.scope
        scope = self.scope = outer.new_child(dict(given))
        try:
            for number, operation in enumerate(block.operations):
                if operation.name not in _PORTS:
                    with self.b.at(Location(operation.name, operation.layer or f"operation {number}")):
                        self._convert(operation)
                    if len(scope.maps) == 2:
                        self.converted.append(self._layer_op(operation))
            is_yield = bool(block.operations) and block.operations[-1].name == "cf.yield"
            return self._operands(block.operations[-1]) if is_yield else [], scope
        finally:
            self.scope = outer

    def outer_writes(self, operation: Operation) -> list[int]:
        return [variable for variable in self.variables.written_in(*operation.blocks) if variable in self.scope]

    def number_in(self, item: Any) -> Size | None:
        """The known contents of an integer tensor of one element, or a tensor array's length."""
        if isinstance(item, TensorArray):
            return None if isinstance(item.length, Value) else item.length
        sizes = self.b.known_sizes(item) if isinstance(item, Value) else None
        return sizes[0] if sizes is not None and len(sizes) == 1 else None

    def _layer_op(self, operation: Operation) -> LayerOp:
        layers = list(itertools.accumulate(operation.layer.split("/"), "{}/{}".format))
        reads = [self.variables[x] for each in Block((), (operation,)).walk() for x in each.operands]
        written = [*(self.variables[each.id] for each in operation.results), *self.outer_writes(operation)]
        return LayerOp(layers, reads, {each: self.scope[each] for each in written})

    def _operands(self, operation: Operation) -> list[Any]:
        undefined = Absent("it reads a value that the program does not define")
        return [self.scope.get(self.variables[each], undefined) for each in operation.operands]

    def _convert(self, operation: Operation) -> None:
        operands = self._operands(operation)
        results = self.attempt(
            operation.name,
            lambda: self._results(operation, operands),
            lambda reason: self._refused(operation, operands, reason),
            lambda reason: self._left_to_paddle(operation, operands, reason),
        )
        for index, declared in enumerate(operation.results):
            absent = Absent(f"it reads result {index} of {operation.name}, which serves only training")
            self.scope[self.variables[declared.id]] = results[index] if index < len(results) else absent

    def _results(self, operation: Operation, operands: list[Any]) -> Sequence[Any]:
        absent = [each for each in operands if isinstance(each, Absent)]
        if absent and operation.name == "builtin.split":
            return absent * len(operation.results)
        if operation.name in converters or operation.name in CONTROL_FLOW:
            self.require_present(operands)
        if operation.name in CONTROL_FLOW:
            if complex_numbers.has_complex(operands):
                raise UnsupportedFormError("it carries a complex tensor; carry paddle.as_real of it")
            return CONTROL_FLOW[operation.name](self, operation, *operands)
        if is_complex_call(operation, operands):
            converted = convert_complex(self.b, operation, operands)
        else:
            converted = converters.convert(operation.name, self.b, operands, operation.attributes)
        results = converted if isinstance(converted, tuple) else (converted,)
        # Only the first result's declared type can be trusted.
        if operation.name in ("pd_op.viterbi_decode", "pd_op.unique") or not self._mistyped.isdisjoint(
            operation.operands
        ):
            self._mistyped.update(each.id for each in operation.results)
        elif isinstance(results[0], Value | Complex) and operation.results[0].dtype not in (None, results[0].dtype):
            raise UnsupportedFormError(f"it gives {results[0].dtype}, but in Paddle {operation.results[0].dtype}")
        if operation.name in COMPARISONS:
            left, right = map(self.number_in, operands)
            if left is not None and right is not None:
                self.margins[results[0]] = margin_of(operation.name, left, right)
        return results

    def _left_to_paddle(self, operation: Operation, operands: list[Any], reason: str) -> list[Any] | None:
        """The results of an opaque node that fallback can run. A size that is not declared is found when it has run."""
        wanted = {place: each for place, each in enumerate(operation.results) if each.id in self._read}
        are_tensors = all(each.shape is not None and each.dtype in list(DType) for each in wanted.values())
        if not (wanted and are_tensors and can_run_alone(operation, operands)):
            return None
        types = [self._true_type(operation, operands, each) for each in wanted.values()]
        if not self._mistyped.isdisjoint(operation.operands):
            self._mistyped.update(each.id for each in operation.results)
        results = iter(self.refuse(reason, flattened(operands), types, LoneOp(operation, operands, list(wanted))))
        return [next(results) if place in wanted else Absent() for place in range(len(operation.results))]

    def _true_type(self, operation: Operation, operands: list[Any], declared: Result) -> TensorType | None:
        """A result that is declared like a mistyped operand has that operand's true dtype and rank."""
        for name, operand in zip(operation.operands, operands, strict=True):
            if name in self._mistyped and self._declared[name] == (declared.dtype, declared.shape):
                return self.tensor_type(operand.dtype, [None] * operand.rank)
        return self.tensor_type(declared.dtype, map(self._size, declared.shape or ()))

    def _size(self, declared: int) -> int | None:
        return declared if declared >= 0 and self.has_declared_sizes else None

    def _refused(self, operation: Operation, operands: list[Any], reason: str) -> Sequence[Any]:
        types = [
            None if x.shape is None or -1 in x.shape else self.tensor_type(x.dtype, x.shape) for x in operation.results
        ]
        results = self.refuse(reason, self.in_pairs(operands), types)
        for block in operation.blocks:
            for inner in block.walk():
                if inner.name not in (*converters, *CONTROL_FLOW, *_PORTS):
                    with self.b.at(Location(inner.name, inner.layer)):
                        self.refuse("no converter takes it")
        self.scope.update(dict.fromkeys(self.outer_writes(operation), Absent()))
        return results
