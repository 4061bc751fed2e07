"""The graphs of a generator's model, made from those that a frontend traces.

A step reads a chunk of tokens and gives `logits`, [batch, vocabulary], for one of them. Its inputs are int32, and it
may leave out any but the first:

    tokens, positions    [batch, tokens]
    start                [1], the chunk's first place in the caches
    last                 [1], the token of the chunk whose logits are wanted; beyond the chunk, its last
    mask                 [batch, max_length], 0 for padding
    source_mask          [batch, source length], the same for an encoder's input

Its `cache.*` inputs are [batch, heads, max_length, size]. As traced, each is read by one scatter of the chunk. An
encoder reads `source` and for text its `encoder_mask`, and its `cross.*` results are inputs of the step.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence

from trtcore import ops
from trtcore.builder import Builder
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.errors import ConversionError
from trtcore.ir import DType, Graph, Node, Op, Signature, Tree, Value
from trtcore.passes.fuse.recognition import grouped_attention
from trtcore.passes.rewrite.applying import apply_rules
from trtcore.passes.rewrite.patterns import P
from trtcore.passes.rewrite.rules import rule
from trtcore.passes.rewrite.uses import Uses
from trtcore.passes.simplify.dead_code import remove_dead_code

CACHE, CROSS = "cache.", "cross."
_SMALL_INPUTS = ("tokens", "positions", "start", "last", "mask", "source_mask")


def step_graph(traced: Graph, cache_type: DType | None) -> Graph:
    """The step with caches of that type, which it updates, and with only the inputs that it reads."""
    if len(traced.signature.state) or traced.signature.updates:
        raise ConversionError("the model draws random numbers or changes its own tensors, so it cannot be a generator")
    traced = remove_dead_code(traced)
    read = _read_inputs(traced, also="start")
    if unknown := [name for name in read if name not in _SMALL_INPUTS and not name.startswith((CACHE, CROSS))]:
        raise ConversionError(f"the model's step reads {unknown[0]!r}, which a generator does not keep")
    writer = _CacheWriter(traced, read, cache_type)
    (logits,) = writer.results()
    graph = _finished(writer.b, writer.inputs, {"logits": writer.b.cast(logits, DType.FLOAT32)}, writer.updates)
    return remove_dead_code(apply_rules(apply_rules(graph, [grouped_attention]), [_undone_reshape]))


def encoder_graph(traced: Graph, step: Graph) -> Graph:
    """The encoder with its results as the step takes them: in the caches' type, and padded to the longest source."""
    traced = remove_dead_code(traced)
    copier = _Copier(traced, _read_inputs(traced), None)
    b, wanted, results = copier.b, _by_name(step), {}
    for port, value in zip(traced.signature.outputs, copier.results(), strict=True):
        if (target := wanted.get(port.name)) is not None:
            value, room = b.cast(value, target.dtype), target.shape[2] - value.shape[2]
            if room != 0 and not ("source_mask" in wanted and "encoder_mask" in copier.inputs):
                raise ConversionError("the model does not mask the padding of its encoder's input")
            results[port.name] = value if room == 0 else b.pad(value, [(0, 0), (0, 0), (0, room), (0, 0)])
    return _finished(b, copier.inputs, results, {})


@rule(P(ops.Reshape, P(ops.Reshape, "x")), check=lambda match: match["x"].shape == match.result.shape)
def _undone_reshape(b: Builder, op: Op, reshaped: Value, *, x: Value) -> Value:
    """What is left where heads were repeated."""
    return x


def _by_name(graph: Graph) -> dict[str, Value]:
    return {port.name: value for port, value in zip(graph.signature.inputs, graph.inputs, strict=True)}


def _read_inputs(graph: Graph, also: str = "") -> dict[str, Value]:
    uses = Uses(graph)
    return {name: value for name, value in _by_name(graph).items() if uses.readers(value) or name == also}


class _Copier(Rewriter):
    """Copies a graph with only these of its inputs. Keys and values among them get the caches' type."""

    def __init__(self, graph: Graph, kept: Mapping[str, Value], cache_type: DType | None) -> None:
        super().__init__()
        self._graph, self._kept = graph, kept
        self.inputs = {
            name: self.b.input(name, x.shape, cache_type if cache_type and name.startswith((CACHE, CROSS)) else x.dtype)
            for name, x in kept.items()
        }

    def results(self) -> Sequence[Value]:
        for guard in self._graph.guards:
            self.b.guards.keep(guard)
        body = dataclasses.replace(self._graph.body, parameters=list(self._kept.values()))
        return self.inline(body, *(self.b.cast(self.inputs[name], x.dtype) for name, x in self._kept.items()))


class _CacheWriter(_Copier):
    def __init__(self, graph: Graph, kept: Mapping[str, Value], cache_type: DType | None) -> None:
        super().__init__(graph, kept, cache_type)
        self.updates: dict[str, Value] = {}
        self._writes: dict[Node, str] = {}
        uses = Uses(graph)
        for name in (each for each in kept if each.startswith(CACHE)):
            write = uses.sole_reader(kept[name])
            if write is None or write.op != ops.ScatterElements(2):
                ops.refuse_opaque_nodes(graph)
                raise ConversionError(f"the model's step must write to {name!r} once, and read only the result")
            self._writes[write] = name
        self._starts = self.b.broadcast_to(self.inputs["start"], self.inputs["tokens"].shape[:1])

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if (name := self._writes.get(node)) is None:
            return None
        b, cache = self.b, self.inputs[name]
        self.updates[name] = b.emit(ops.CacheUpdate(), cache, b.cast(operands[2], cache.dtype), self._starts)
        return b.cast(self.updates[name], node.results[0].dtype)


def _finished(
    b: Builder, inputs: Mapping[str, Value], results: Mapping[str, Value], updates: Mapping[str, Value]
) -> Graph:
    arguments, result = (Tree("dict", tuple(each), (Tree("tensor"),) * len(each)) for each in (inputs, results))
    outputs, names = [*results.values(), *updates.values()], list(inputs)
    dtypes = ([value.dtype for value in values] for values in (inputs.values(), outputs))
    signature = Signature.of(arguments, names, result, *dtypes, updates=[names.index(each) for each in updates])
    return b.finish(outputs, signature)
