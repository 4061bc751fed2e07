"""Linear layers by cuBLASLt, with the norms and activations between them as kernels, so that no engine lies between."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Graph, Node, Value, resolve
from trtcore.kernels import gemv, matmul, row_norm
from trtcore.kernels.activations import IDENTITY
from trtcore.kernels.pointwise import pointwise
from trtcore.passes.kernels import idioms
from trtcore.passes.kernels.choosing import Chooser
from trtcore.passes.kernels.idioms import Dense
from trtcore.passes.rewrite.transposes import TransposeMerger
from trtcore.passes.rewrite.uses import Uses

_BESIDE = "it lies between matmuls that are kernels"
_MOVES = ops.Reshape | ops.Transpose | ops.QuantizeDequantize


class DensePlacer(Rewriter):
    """A kernel is made at the first node that it stands for. The others are copied, and are then dead."""

    def __init__(self, graph: Graph, chooser: Chooser) -> None:
        super().__init__(TransposeMerger())  # a kernel's own layout often undoes the model's
        self.uses = Uses(graph)
        self.made: dict[Value, Value] = {}  # a kernel's result for each old value, in any shape
        found = filter(None, (Dense.of(node, self.uses) for node in graph.nodes))
        self._matmul_reasons = {layer: reason for layer in found if (reason := chooser.for_matmul(layer))}
        self.layers = {layer.node: layer for layer in self._matmul_reasons}
        self._siblings: dict[Value, list[Dense]] = defaultdict(list)  # by their input
        for layer in self.layers.values():
            self._siblings[layer.input].append(layer)
        self._groups = {each[0].node: each for layers in self._siblings.values() for each in _merged(layers)}
        self.overlaps = False  # whether its small kernels start before the one before them ends
        self._codes: dict[Value, Value] = {}  # the bits of each value that is rounded to fp8
        self._outer = set(graph.nodes) if self.layers else set()

    def feeds_a_matmul(self, node: Node | None) -> bool:
        readers = self.uses.readers(node.results[0]) if node else ()
        return any(x in self.layers or (x and isinstance(x.op, _MOVES) and self.feeds_a_matmul(x)) for x in readers)

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        result = node.results[0]
        if node in self._groups:
            self._matmul(self._groups[node])
        elif node in self._outer and isinstance(node.op, ops.LayerNorm | ops.RmsNorm | ops.Binary):
            self._norm(idioms.as_norm(node, self.uses))
        return self.b.reshape(self.made[result], result.shape) if result in self.made else None

    def matrix(self, weight: Value, x: Value) -> Value:
        """A shared weight as a matmul of `x` reads it."""
        return weight

    def _matmul(self, layers: list[Dense]) -> None:
        b, first, reason = self.b, layers[0], self._matmul_reasons[layers[0]]
        x = b.reshape(self._input(first), first.x.shape)
        if len(layers) > 1:
            weight, bias = (np.concatenate([getattr(each, name) for each in layers]) for name in ("weight", "bias"))
            whole = matmul.linear(b, x, weight, bias, input_scale=first.scale, reason=reason)
            parts = b.split(whole, [resolve(each.result.shape[-1], {}) for each in layers], -1)
            self.made |= zip((each.result for each in layers), parts, strict=True)
            return
        activation, result = idioms.activation_after(idioms.after_reshapes(first.result, self.uses), self.uses)
        if activation not in matmul.EPILOGUES:
            activation, result = IDENTITY, first.result
        rounding, has_other_uses = self._rounding_of(result)
        following = None if rounding is None or has_other_uses or first.scale is None else rounding
        scale = None if following is None else following.scale
        matrix = self.matrix(self._new[first.node.operands[1]], x) if first.weight is None else first.weight
        vector = self._new[first.bias] if isinstance(first.bias, Value) else first.bias
        made = matmul.linear(
            b, x, matrix, vector, activation, input_scale=first.scale, output_scale=scale, reason=reason
        )
        if following is None:
            self.made[result] = made
        else:
            self._codes[following.input] = made

    def _input(self, layer: Dense) -> Value:
        if layer.input in self._codes:
            return self._codes[layer.input]
        source = idioms.before_reshapes(layer.x)
        is_private = source not in self.made and len(list(idioms.row_readers(source, self.uses))) == 1
        activation, x, other = (is_private and self._between_matmuls(source)) or (IDENTITY, layer.x, None)
        if x is layer.x and layer.scale is None:
            return self._new[x]
        return pointwise(
            self.b, activation, self._new[x], other and self._new[other], layer.scale, _BESIDE, self.overlaps
        )

    def _between_matmuls(self, result: Value) -> tuple[str, Value, Value | None] | None:
        """The activation, its operand and the other half of a gate, if the value is so made from matmuls' results."""
        forms: list[tuple[Value, Value | None]] = [(result, None)]
        if result.producer is not None and result.producer.op.label == "multiply":
            forms += [result.producer.operands, result.producer.operands[::-1]]  # type: ignore[list-item]
        for activated, other in forms:
            name, x = (IDENTITY, activated) if activated in self.made else idioms.activation_of(activated, self.uses)
            operands = [x] if other is None else [x, other]
            if (name != IDENTITY or other) and all(y.shape == result.shape and self._is_computed(y) for y in operands):
                return name, x, other
        return None

    def _is_computed(self, x: Value) -> bool:
        """Whether a kernel has written it."""
        node = self._new[x].producer
        while node is not None and isinstance(node.op, ops.Reshape | ops.Slice):
            node = node.operands[0].producer
        return node is not None and isinstance(node.op, ops.Kernel)

    def _rounding_of(self, x: Value) -> tuple[Dense | None, bool]:
        """A layer that takes the value in fp8, and whether the value has any use that those bits do not serve."""
        readers = list(idioms.row_readers(x, self.uses))
        for reader in filter(None, readers):
            if isinstance(reader.op, ops.QuantizeDequantize) and (layers := self._siblings.get(reader.results[0])):
                return layers[0], len(readers) > 1 or len(self.uses.readers(reader.results[0])) > len(layers)
        return None, True

    def _norm(self, node: Node) -> None:
        op, (x, *parameters), result = node.op, node.operands, node.results[0]
        if not isinstance(op, ops.LayerNorm | ops.RmsNorm) or not row_norm.is_supported(node):
            return
        if not x.dtype.is_half and (cast := self.uses.sole_reader(result)) and isinstance(cast.op, ops.Cast):
            result = cast.results[0]
        adding = x.producer if x.producer is not None and x.producer.op.label == "add" else None
        terms = adding.operands if adding and all(each.type == x.type for each in adding.operands) else (x,)
        terms = tuple(idioms.unwidened(each, result.dtype) for each in terms)
        if not result.dtype.is_half or not any(map(self._is_computed, terms)):
            return
        rounding, has_other_uses = self._rounding_of(result)
        keeps_the_sum = len(terms) == 2 and not self.uses.is_sole(x)
        wanted = [row_norm.SUM] * keeps_the_sum + [row_norm.NORMED] * has_other_uses + [row_norm.CODES] * bool(rounding)
        vectors = [self.b.flatten(self._new[each]) for each in parameters]
        scale = (rounding and rounding.scale) or 1
        made = row_norm.row_norm(
            self.b,
            op,
            [self._new[each] for each in terms],
            vectors,
            result.dtype,
            wanted,
            scale,
            _BESIDE,
            self.overlaps,
        )
        if keeps_the_sum:
            self._new[x] = made[row_norm.SUM]
        if has_other_uses:
            self.made[result] = made[row_norm.NORMED]
        if rounding is not None:
            self._codes[rounding.input] = made[row_norm.CODES]


def _merged(siblings: list[Dense]) -> Iterator[list[Dense]]:
    """Those that are one kernel. Constant weights can be joined; others cannot, but a GEMV takes a few."""
    kinds: dict[object, list[Dense]] = defaultdict(list)
    for layer in siblings:
        shared_kind = gemv.format_of(layer.node.operands[1]) if layer.is_gemv else layer
        kinds[shared_kind if layer.weight is None else "constant"].append(layer)
    for layers in kinds.values():
        most = gemv.MOST_LAYERS if layers[0].is_gemv else len(layers)
        yield from (layers[start : start + most] for start in range(0, len(layers), most))
