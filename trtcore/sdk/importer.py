"""What every frontend does with each op: convert it, or refuse it and go on, so that one error lists them all."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

from trtcore.builder import Builder
from trtcore.errors import GraphError, UnsupportedFormError
from trtcore.ir import Array, DType, Graph, Location, Signature, Size, SymbolicSize, TensorType, Tree, Value, bounds
from trtcore.sdk.arguments import Arguments, flatten_tensors
from trtcore.sdk.fallback import PLACEHOLDER, Absent, Deferred, FrameworkCall, NumberOperand, Run, leaves_of, map_leaves
from trtcore.sdk.kernel_calls import SourceCall
from trtcore.sdk.registry import ConverterRegistry
from trtcore.sdk.sizes import SizeCondition
from trtcore.sdk.tensors import TensorAdapter

T = TypeVar("T")

# What a converter raises if a file gives it operands or attributes of the wrong kind.
_MALFORMED = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, MemoryError)
_NO_TENSOR = "a result must be a tensor"


class Importer:
    """Makes one graph from a framework's ops. `convert` does all that an op needs; its steps are public too.

    `framework` is a name for messages. With `reads_files`, a converter that fails on a malformed op refuses it.
    With an `adapter`, fallback keeps tensors on their device; see `refuse`.
    """

    def __init__(
        self,
        converters: ConverterRegistry,
        framework: str = "the framework",
        *,
        reads_files: bool = False,
        adapter: TensorAdapter | None = None,
    ) -> None:
        self.b = Builder()
        self.is_whole = True  # no op was refused
        self.names: Mapping[str, Any] = {}  # where a user may end the graph: one result, or nested ones, by name
        self._converters, self._framework, self._adapter = converters, framework, adapter
        self.malformed = _MALFORMED if reads_files else ()  # the errors that refuse an op as malformed
        self._arguments: Arguments | None = None
        self._inputs: list[Value] = []
        self._state: dict[str, Array] = {}

    def inputs(self, arguments: Arguments) -> list[Value]:
        """The graph's inputs, one for each tensor argument. One with no dtype is float32."""
        if self._arguments is not None or self._inputs:
            raise GraphError("the arguments become inputs once, and before any state")
        self._arguments = arguments
        self._inputs = [self.b.input(each.name, each.shape, each.dtype or DType.FLOAT32) for each in arguments.tensors]
        return list(self._inputs)

    def state(self, name: str, initial: Array) -> Value:
        """An input that the compiled model keeps from call to call. Give `finish` its new value."""
        self._inputs.append(self.b.input(name, initial.shape, DType.of(initial.dtype)))
        self._state[name] = initial
        return self._inputs[-1]

    def weight(self, name: str, contents: Array, *, is_parameter: bool = True) -> Value | Absent:
        """A constant that the source stores. One of a dtype that the IR lacks is refused, and fallback can read it."""
        try:
            return self.b.weight(name, contents, is_parameter=is_parameter)
        except UnsupportedFormError as refusal:
            with self.b.at(Location("weight", name)):
                absent: Absent = self.refuse(str(refusal), run=lambda: [contents.copy()])[0]
            return absent

    def tensor_type(self, dtype: object, shape: Iterable[Size | None]) -> TensorType | None:
        """The type of a result, or None if the IR lacks its dtype. A size of None is found when the op has run."""
        try:
            element = DType.of(dtype)
        except UnsupportedFormError:
            return None
        return TensorType(element, tuple(self.b.size_from_data() if size is None else size for size in shape))

    def convert(
        self,
        op: str,
        operands: Sequence[Any],
        attributes: Mapping[str, Any] | None = None,
        *,
        types: Sequence[TensorType | None] | None = None,
        run: Run | None = None,
        location: Location | None = None,
        result_count: int = 1,
    ) -> list[Any]:
        """The results of one op: from its converter, or else from an opaque node.

        `types` are those that the framework gives the results, with None for one that the IR lacks. A converter
        that gives others is refused. Without `types`, a refused op has `result_count` absent results, and no fallback.
        """

        def converted() -> list[Any]:
            if op in self._converters:
                self.require_present(operands)
                if types is not None and not all(types):
                    raise UnsupportedFormError("it gives a type that trtcore lacks")
            result = self._converters.convert(op, self.b, operands, attributes or {})
            results = [] if result is None else list(result) if isinstance(result, tuple | list) else [result]
            if types is not None and not (len(results) == len(types) and all(map(_fits, results, types))):
                given = ", ".join(str(getattr(each, "type", each)) for each in results)
                raise UnsupportedFormError(f"it gives {given}, but in {self._framework} {', '.join(map(str, types))}")
            if run is not None:
                self.evaluate_by(run, operands, results)
            return results

        def refused(reason: str) -> list[Any]:
            if types is None:
                return self.refuse(reason, operands, [None] * result_count)
            return self.refuse(reason, operands, types, run)

        place = location or self.b.location
        with self.b.at(place if location and location.op else dataclasses.replace(place, op=op)):
            return self.attempt(op, converted, refused)

    def attempt(
        self,
        op: str,
        convert: Callable[[], T],
        refuse: Callable[[str], T],
        fall_back: Callable[[str], T | None] | None = None,
    ) -> T:
        """The result of `convert()`; or if that refuses the op, of `fall_back(reason)` or else `refuse(reason)`.

        `fall_back` is not asked about a malformed op, nor about one that only follows a refused one. The reason
        names `op` if that is not the op of the builder's location, as where the framework has decomposed that.
        """
        suffix = "" if op == self.b.location.op else f" (as {op})"
        try:
            return convert()
        except (UnsupportedFormError, GraphError) as refusal:
            reason = str(refusal) and f"{refusal}{suffix}"
        except self.malformed as error:
            return refuse(f"it is malformed ({type(error).__name__}: {error}){suffix}")
        results = fall_back(reason) if reason and fall_back else None
        return refuse(reason) if results is None else results

    def evaluate_by(self, run: Run, operands: Sequence[Any], results: Sequence[Any]) -> None:
        """If the op was converted to one kernel with no meaning, let the evaluator call `run`, as fallback would."""
        if (call := SourceCall.of(run, operands, results, self._framework, self._adapter)) is not None:
            op: Any = call.node.op
            call.node.op = dataclasses.replace(op, call=call)

    def inputs_behind(self, value: Value) -> list[str]:
        """The names of the arguments that a value is computed from, to say why it is no constant."""
        seen, pending = {value}, [value]
        while pending:
            producer = pending.pop().producer
            fresh = set(producer.reads() if producer else ()) - seen
            seen |= fresh
            pending += fresh
        tensors = self._arguments.tensors if self._arguments else ()
        return [tensor.name for tensor, each in zip(tensors, self._inputs, strict=False) if each in seen]

    def require_present(self, operands: Any) -> None:
        """Refuse the op, by raising, if an operand is absent. Lists, tuples and dicts are searched."""
        if reasons := [each.reason for each in leaves_of(operands) if isinstance(each, Absent)]:
            raise UnsupportedFormError(max(reasons))

    def refuse(
        self,
        reason: str,
        operands: Sequence[Any] = (),
        types: Sequence[TensorType | None] = (None,),
        run: Run | None = None,
        *,
        op: str | None = None,
    ) -> list[Any]:
        """The results of an opaque node: a Value for each type, and an Absent for each None.

        Fallback calls `run(*operands)` for a list of all results, and may do so again for each reader of an Absent.
        A Value arrives as a NumPy array of its own, a dynamic size as an int, and an Absent as what `run` gave for
        it. With an adapter, a Value is an array or the caller's kind of tensor, and results are the adapter's.
        The op is reported as `op`, or else as that of the builder's location.
        """
        self.is_whole = False
        op, leaves = op or self.b.location.op, list(leaves_of(operands))
        absent = [each for each in leaves if isinstance(each, Absent)]
        is_lost = not all(isinstance(each, Deferred) for each in absent)
        placeholders = [each or PLACEHOLDER for each in types or [None]]
        if run is None or is_lost or not types:
            # An empty reason leaves the report to an earlier op, and fallback would accept one that it can run.
            reason = reason or ("" if is_lost else "it cannot be converted, nor run outside TensorRT")
            # With no operands the node is outside every body, so it is still reported if an Absent refuses that body.
            tensors = [each for each in leaves if isinstance(each, Value)] if any(types) else []
            results = self.b.opaque(op, reason, tensors, placeholders)
            return [value if known else Absent() for value, known in zip(results, types, strict=False)]
        operands = map_leaves(self._for_fallback, operands)
        call = FrameworkCall(op, self._framework, run, operands, types, self._adapter)
        reason = reason or ("" if absent else "it cannot be converted")
        results = self.b.opaque(op, reason, [*call.inputs, *call.placeholders], placeholders, call)
        return [
            value if known else Deferred(call=call, index=index, placeholder=value)
            for index, (value, known) in enumerate(zip(results, types, strict=True))
        ]

    def body_results(self, results: Iterable[Any]) -> list[Value]:
        """The results of a branch or a loop's body. One that is no Value refuses the op that holds the body."""
        listed = list(results)
        absent = [each for each in listed if isinstance(each, Absent)]
        if any(isinstance(each, Deferred) for each in absent):
            raise UnsupportedFormError("its body gives a tensor of a type that is not supported")
        if absent:
            raise UnsupportedFormError(max(each.reason for each in absent) or "its body uses an op that is refused")
        if not all(isinstance(each, Value) for each in listed):
            raise UnsupportedFormError(_NO_TENSOR)
        return listed

    def output(self, item: Any, op: str = "output") -> Value:
        """A Value as it is. For anything else, the result of an opaque node that refuses it as an output."""
        if isinstance(item, Value):
            return item
        self.is_whole = False
        if isinstance(item, Deferred):
            return self.b.opaque(op, "the type of this result is not supported", [item.placeholder], [PLACEHOLDER])[0]
        return self.b.opaque(op, item.reason if isinstance(item, Absent) else _NO_TENSOR, [], [PLACEHOLDER])[0]

    def finish(
        self,
        outputs: Iterable[Any],
        result: Tree | None = None,
        *,
        updates: Mapping[Value, Any] | None = None,
        output_names: Sequence[str] | None = None,
    ) -> Graph:
        """The checked graph. `result` nests the flat `outputs`; by default one is bare, and several are a list.

        `updates` has the new value of each state, and of each argument that the model changes in place.
        `output_names` are the source's own, for the engine's tensors.
        """
        if self._arguments is None:
            raise GraphError("make the graph's inputs with `inputs` before it is finished")
        values, updates = list(map(self.output, outputs)), updates or {}
        if result is None:
            result = flatten_tensors(values[0] if len(values) == 1 else values)[1]
        if (count := len(list(result.leaf_paths()))) != len(values):
            raise GraphError(f"the result has {count} tensors, but there are {len(values)} outputs")
        if not set(updates) <= set(self._inputs):
            raise GraphError("only an input or a state can be updated")
        if output_names is not None and len(output_names) != count:
            raise GraphError(f"there are {count} outputs, but {len(output_names)} names")
        values += map(self.output, updates.values())
        signature = Signature.of(
            self._arguments.tree,
            self._arguments.positional,
            result,
            [each.dtype for each in self._inputs],
            [each.dtype for each in values],
            updates=list(map(self._inputs.index, updates)),
            state=self._state,
        )
        graph = self.b.finish(values, signature.with_result_names(output_names or ()))
        graph.names = _tensors_by_name(self.names, graph)
        return graph

    def _for_fallback(self, operand: Any) -> Any:
        if isinstance(operand, SizeCondition):
            return NumberOperand(operand.as_tensor(self.b))
        return NumberOperand(self.b.tensor(operand)) if isinstance(operand, SymbolicSize) else operand


def _tensors_by_name(names: Mapping[str, Any], graph: Graph) -> dict[str, tuple[Value | None, ...]]:
    """Sizes and numbers are left out. What is absent, or inside a body, is None."""
    defined = {*graph.inputs, *(value for node in graph.nodes for value in node.results)}
    tensors = {name: [x for x in leaves_of(item) if isinstance(x, Value | Absent)] for name, item in names.items()}
    return {
        name: tuple(x if isinstance(x, Value) and x in defined else None for x in found)
        for name, found in tensors.items()
        if found
    }


def _fits(result: Any, declared: TensorType | None) -> bool:
    """A size or a number may stand for a 0-d tensor. Two sizes fit unless they are sure to differ."""
    if declared is None or isinstance(result, Absent):
        return isinstance(result, Absent)
    if not isinstance(result, Value):
        return not declared.rank
    gaps = (bounds(own - size) for own, size in zip(result.shape, declared.shape, strict=True))
    return (result.dtype, result.rank) == (declared.dtype, declared.rank) and all(
        low <= 0 <= high for low, high in gaps
    )
