"""Cuts a graph into the engines that lie between its kernels."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from trtcore import ops
from trtcore.builder.buffers import stored
from trtcore.errors import ConversionError
from trtcore.ir import Graph, Node, Region, Value
from trtcore.passes.rewrite.assembly import Assembler
from trtcore.passes.rewrite.extraction import extract, is_source
from trtcore.passes.simplify.dead_code import remove_dead_code

_FREE = ops.Reshape | ops.Transpose | ops.Broadcast | ops.QuantizeDequantize  # TensorRT fuses these into their readers
_CHANNELS_LAST = ops.Conv | ops.ConvTranspose | ops.Pool | ops.GroupNorm  # as TensorRT holds their results in half
_KEEP_THE_LAYOUT = ops.Elementwise | ops.Cast | ops.Concat | ops.Pad | ops.Resize | ops.Slice


def has_kernels(graph: Graph) -> bool:
    """Whether it runs as a chain: a shared weight, too, lies outside the engines."""
    return any(isinstance(node.op, ops.Kernel | ops.SharedWeight) for node in graph.body.walk())


def branches_on_data(graph: Graph) -> bool:
    found = (node.op for node in graph.body.walk())
    return any(isinstance(op, ops.If) or (isinstance(op, ops.Loop) and op.trips is None) for op in found)


def cut_at_kernels(graph: Graph, finish: Callable[[Graph], Graph]) -> Graph:
    """A graph of `kernel` nodes, `segment` nodes that hold what `finish` makes of each engine's part, and reshapes."""
    _refuse_control_flow(graph)
    cuts, assembler = _Cuts(remove_dead_code(graph)), Assembler(finish)
    nodes: list[Node] = []
    for number, stage in sorted(cuts.stages.items()):
        if number % 2:
            nodes += [each for kernel in stage for each in (*_handing_over(kernel.operands), kernel)]
        else:
            nodes.append(assembler.stand_in(extract(*cuts.engine(number)), stage[0].location))
    body = Region(cuts.graph.inputs, [*dict.fromkeys([*nodes, *_handing_over(cuts.graph.outputs)])], cuts.graph.outputs)
    body.nodes[:0] = [x.producer for x in body.captures() if x.producer is not None]  # weights, and constants
    return remove_dead_code(assembler.run(Graph(body, graph.signature, graph.guards)))


def _handing_over(values: Iterable[Value]) -> Iterator[Node]:
    for value in values:
        if value.producer is not None and isinstance(value.producer.op, ops.Reshape):
            yield from _handing_over(value.producer.operands)
            yield value.producer


def _refuse_control_flow(graph: Graph) -> None:
    outer = set(graph.nodes)
    for node in graph.body.walk():
        if isinstance(node.op, ops.Kernel) and node not in outer:
            raise ConversionError(
                f"the kernel {node.op.title} is inside a loop or a branch, which TensorRT runs; give it a meaning, or "
                f"move it out ({node.location})"
            )
    if any(isinstance(node.op, ops.Loop) and node.op.trips is None for node in graph.body.walk()):
        raise ConversionError("a model with a while loop cannot have kernels; give each kernel a meaning")


class _Cuts:
    """Even stages are engines and odd ones kernels. A node joins the first stage of its kind that has all its needs.

    A floating node has no stage: it is made again in each engine that reads it.
    """

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.stages: dict[int, list[Node]] = defaultdict(list)
        self._places = {node: place for place, node in enumerate(graph.nodes)}
        operands = (x for node in graph.nodes if isinstance(node.op, ops.Kernel) for x in node.operands)
        self._handed = set(map(stored, (*operands, *graph.outputs)))
        self._floating: set[Node] = set()
        self._ready: dict[Value, int] = {}
        self._varying, self._images = set(graph.inputs), set[Value]()
        self._transposed: dict[Value, Node] = {}
        for node in graph.nodes:
            if not isinstance(node.op, ops.SharedWeight):
                self._place(node)
        self._readings = {number: self._with_floating(stage) for number, stage in self.stages.items() if not number % 2}
        self._crossing = {x for nodes in self._readings.values() for x in Region(nodes=nodes).captures()}

    def engine(self, number: int) -> tuple[list[Node], list[Value]]:
        """Its nodes and its outputs. An image crosses a cut channels last, which spares a copy on each side."""
        nodes, made = self._readings[number], [y for node in self.stages[number] for y in node.results]
        arriving = (x for x in Region(nodes=nodes).captures() if x in self._transposed)
        undoing = [_undone(self._transposed[x]) for x in arriving]
        leaving = [self._transposed[y] for y in made if y in self._crossing and y in self._transposed]
        plain = (y for y in made if y in self._handed or (y in self._crossing and y not in self._transposed))
        outputs = [*plain, *(node.results[0] for node in leaving)]
        return [*dict.fromkeys([*undoing, *nodes, *leaving])], [*dict.fromkeys(outputs)]

    def _place(self, node: Node) -> None:
        reads, is_kernel = node.reads(), isinstance(node.op, ops.Kernel)
        stage = max((self._ready.get(each, 0) for each in reads), default=0)
        if is_kernel or not self._varying.isdisjoint(reads):
            self._varying.update(node.results)
        if self._floats(node):
            self._floating.add(node)
        else:
            stage += stage % 2 != is_kernel
            self.stages[stage].append(node)
        self._ready |= dict.fromkeys(node.results, stage)
        self._note_layout(node)

    def _floats(self, node: Node) -> bool:
        if isinstance(node.op, ops.Constant):
            return True
        if isinstance(node.op, ops.Kernel) or not self._handed.isdisjoint(node.results):
            return False
        if isinstance(node.op, _FREE) or self._varying.isdisjoint(node.results):
            return True
        return isinstance(node.op, ops.Slice | ops.Cast) and self._ready.get(node.operands[0], 0) % 2 == 1

    def _note_layout(self, node: Node) -> None:
        op, result = node.op, node.results[0]
        if isinstance(op, ops.Transpose) and result in self._handed and node.operands[0] in self._transposed:
            self._transposed[node.operands[0]] = node  # a kernel reads it so anyway
        if result.rank < 4 or not result.dtype.is_half:
            return
        last = ops.Transpose((0, *range(2, result.rank), 1))
        follows = isinstance(op, _KEEP_THE_LAYOUT) and not self._images.isdisjoint(node.operands)
        if follows or isinstance(op, _CHANNELS_LAST) or op == _inverse(last):
            self._images.add(result)
            if node not in self._floating:
                move = self._transposed[result] = Node(last, (result,), node.location)
                move.results = (Value(result.type.with_shape(result.shape[x] for x in last.permutation), move),)

    def _with_floating(self, stage: list[Node]) -> list[Node]:
        found, pending = set(stage), list(stage)
        while pending:
            producers = {each.producer for each in pending.pop().reads()}
            new = [
                x for x in producers if x is not None and x in self._floating and x not in found and not is_source(x)
            ]
            found.update(new)
            pending += new
        return sorted(found, key=self._places.__getitem__)


def _inverse(op: ops.Transpose) -> ops.Transpose:
    return ops.Transpose(tuple(map(op.permutation.index, range(len(op.permutation)))))


def _undone(move: Node) -> Node:
    assert isinstance(move.op, ops.Transpose)
    return Node(_inverse(move.op), move.results, move.location, (), move.operands)
