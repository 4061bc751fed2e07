"""Rewrites a graph so that all its shapes follow from those of its inputs."""

from __future__ import annotations

import dataclasses

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter, as_list
from trtcore.errors import UnsupportedFormError
from trtcore.ir import Dim, DType, Graph, Guard, Guards, Node, Region, Size, Value, dims_in
from trtcore.ir.graph import infer_types
from trtcore.ir.trimming import PaddedSignature, Trimming
from trtcore.passes.padding import indexing, layers, layout  # noqa: F401  (they fill the table of forms)
from trtcore.passes.padding.bounding import bound_data_sizes
from trtcore.passes.padding.builder import PaddingBuilder
from trtcore.passes.padding.forms import all_sizes, form_of
from trtcore.passes.padding.limits import Limits, finders_in, found_dims
from trtcore.passes.simplify.dead_code import remove_dead_code


def pad_to_bounds(graph: Graph, max_data_size: int) -> Graph:
    """If a result is padded or a size must be checked, the graph gets a `PaddedSignature`.

    An op with no padded form becomes opaque.
    """
    if not any(node.op.finds for node in graph.body.walk()):
        return graph
    return remove_dead_code(_Padder(graph := bound_data_sizes(graph, max_data_size)).run(graph))


def exact_sizes(node: Node) -> list[Size]:
    """Those that the node itself cannot have padded."""
    if isinstance(node.op, ops.If | ops.Loop):
        return [] if (trips := getattr(node.op, "trips", None)) is None else [trips]
    found = form_of(node.op)
    return all_sizes(node) if found is None else list(found.exact(node))


class _Padder(Rewriter):
    b: PaddingBuilder
    opens_kernels = True

    def __init__(self, graph: Graph) -> None:
        super().__init__(PaddingBuilder(Limits(graph)))
        self._limits, self._finders = self.b.limits, finders_in(graph)
        self._waiting: list[Guard] = []  # until their dims are found
        self._found: set[Dim] = set(graph.interface.dim_sources)
        self._in_loop: list[Guard] | None = None  # the needs of the body at hand

    def run(self, graph: Graph) -> Graph:
        b, signature = self.b, graph.signature
        for guard in graph.guards:
            if self._found.issuperset(dims_in(guard.left, guard.right)):
                b.guards.keep(guard)
            else:
                self._waiting.append(guard)
        inputs = [b.input(port.name, x.shape, x.dtype) for port, x in zip(signature.inputs, graph.inputs, strict=True)]
        outputs, count = self.inline(graph.body, *inputs), len(signature.result_ports)
        types = tuple(y.type for y in graph.outputs[:count])
        sizes = tuple(dict.fromkeys(size for each in types for size in each.shape if self._limits.is_padded(size)))
        if not sizes and not b.failures:
            return b.finish(outputs, signature)
        status = b.constant(0)
        for number, (has_failed, _) in reversed(list(enumerate(b.failures, 1))):
            status = b.where(has_failed, number, status)
        results = [b.masked(y, each.shape, 0) for y, each in zip(outputs, types, strict=False)]
        trimming = Trimming(types, sizes, tuple(problem for _, problem in b.failures))
        counts = b.stack([*map(b.count, sizes), status])
        return b.finish([*results, counts, *outputs[count:]], PaddedSignature.around(signature, trimming))

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        b, is_padded = self.b, bool(node.op.finds) or self._limits.is_padded(*all_sizes(node))
        found = form_of(node.op)
        if isinstance(node.op, ops.Kernel) and not is_padded:
            return self._sealed(node, operands)
        if not is_padded and (b.is_taken is None or found is None):
            return None
        try:
            if self._limits.is_padded(*exact_sizes(node)):
                raise UnsupportedFormError("it needs the true value of a size that a loop or a branch finds in data")
            if isinstance(node.op, ops.If):
                results = self._both_branches(node, *operands)
            elif isinstance(node.op, ops.Loop):
                results = self._loop(node, node.op, operands)
            elif found is None:
                results = self.copy(node, operands)
            else:
                self._check_own_guards(node)
                results = as_list(found.build(b, node, node.op, *operands))
        except UnsupportedFormError as refusal:
            return self._refused(node, operands, str(refusal))
        self._check_waiting_guards(node)
        return [b.fit(new, self._limits.shape(old.shape)) for new, old in zip(results, node.results, strict=True)]

    def _loop(self, node: Node, op: ops.Loop, operands: list[Value]) -> list[Value]:
        """A body cannot report a failure, so its needs are checked outside, where their sizes must be known."""
        b, outer, failures = self.b, self._in_loop, len(self.b.failures)
        needs = self._in_loop = list[Guard]()
        try:
            regions = [self._body(each, len(operands) - len(op.iterators)) for each in node.regions]
        finally:
            self._in_loop = outer
        inner = {dim for each in Region(nodes=[node]).walk() for dim in found_dims(each)}
        unchecked = [x.reason for x in needs if inner.intersection(dims_in(x.left, x.right))]
        if unchecked := [*unchecked, *(problem for _, problem in b.failures[failures:])]:
            del b.failures[failures:]
            raise UnsupportedFormError(f"a size from data cannot be checked inside a loop: {unchecked[0]}")
        for guard in needs:
            self._check(guard)
        self._check_own_guards(node)
        scans = tuple((axis, reverse, self._limits.shape(shape)) for axis, reverse, shape in op.scans)
        return b.emit_all(dataclasses.replace(op, scans=scans), operands, regions)

    def _body(self, region: Region, state_count: int) -> Region:
        """What is computed inside cannot be used outside."""
        b, types = self.b, [x.type.with_shape(self._limits.shape(x.shape)) for x in region.parameters]

        def build(*arguments: Value) -> list[Value]:
            results = self.inline(region, *arguments)
            states = zip(results[:state_count], types, strict=False)
            return [*(b.fit(y, x.shape) if y.rank == x.rank else y for y, x in states), *results[state_count:]]

        counts, b.counts = b.counts, dict(b.counts)
        try:
            return b.region(types, build)
        finally:
            b.counts = counts

    def _check(self, guard: Guard) -> None:
        if self._in_loop is None:
            self.b.check(guard)
        elif not self._limits.proves(guard):
            self._in_loop.append(guard)

    def _both_branches(self, node: Node, flag: Value) -> list[Value]:
        """Padded, neither can fail, and so their sizes can be chosen as their results are."""
        b, outer, sides = self.b, self.b.is_taken, []
        conditions = [b.in_branch(each) for each in (flag, b.logical_not(flag))]
        for region, b.is_taken in zip(node.regions, conditions, strict=True):
            sides.append(self.inline(region))
        b.is_taken = outer
        results = []
        for place, result in enumerate(node.results):
            for axis, size in enumerate(result.shape):
                if self._limits.is_padded(size) and size not in b.counts:
                    first, second = (b.count(region.results[place].shape[axis]) for region in node.regions)
                    b.counts[size] = b.where(flag, first, second)
            results.append(b.where(flag, *(b.fit(side[place], self._limits.shape(result.shape)) for side in sides)))
        return results

    def _check_own_guards(self, node: Node) -> None:
        """The graph holds none of those about data inside its regions."""
        if self._in_loop is not None or self.b.is_taken is not None:
            guards = Guards()
            guards.location = node.location
            infer_types(node.op, node.operands, node.regions, guards)
            for guard in guards.unproved:
                if self._limits.is_padded(guard.left, guard.right):
                    self._check(guard)

    def _check_waiting_guards(self, node: Node) -> None:
        if node.op.finds:
            self._found.update(dim for dim, finder in self._finders.items() if finder is node)
            ready = [each for each in self._waiting if self._found.issuperset(dims_in(each.left, each.right))]
            self._waiting = [each for each in self._waiting if each not in ready]
            for guard in ready:
                self._check(guard)

    def _refused(self, node: Node, operands: list[Value], reason: str) -> list[Value]:
        for dim in (dim for dim, finder in self._finders.items() if finder is node):
            self.b.counts[dim.size - 1] = self.b.constant(0, DType.INT64)
        types = [y.type.with_shape(self._limits.shape(y.shape)) for y in node.results]
        return self.b.opaque(node.location.op or node.op.label, reason, operands, types)
