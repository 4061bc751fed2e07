"""Folds the padding before a convolution, and the scale and bias after a layer, into the layer."""

from __future__ import annotations

import dataclasses

import numpy as np

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Array, DType, Graph, Node, Value, resolve
from trtcore.passes.precision.half import fits_half
from trtcore.passes.rewrite.patterns import number_in
from trtcore.passes.rewrite.replaying import replayed
from trtcore.passes.rewrite.uses import Uses

_SMALLEST_FOLDED = 2.0**-12  # below it, weights would lose their digits in fp16


def fold_into_weights(graph: Graph, half: DType | None = None) -> Graph:
    """If the layers will run in `half`, their new weights are held in it, so no float32 copy of them all is made."""
    return replayed(graph, _WeightFolder(graph, half), if_any=_may_start_a_fold)


def _may_start_a_fold(node: Node) -> bool:
    if isinstance(node.op, ops.Conv):
        return (pad := node.operands[0].producer) is not None and isinstance(pad.op, ops.Pad)
    if isinstance(node.op, ops.Attention):
        return node.op.scale != 1
    if not isinstance(node.op, ops.BatchNorm) and node.op.label not in ("add", "multiply"):
        return False
    has_constant = any(ops.constant_of(x) is not None for x in node.operands)
    return has_constant and any(_channel_axis(x) is not None for x in node.operands)


class _WeightFolder(Rewriter):
    """No set of rules, since each fold starts from the layer that the one before it made."""

    def __init__(self, graph: Graph, half: DType | None) -> None:
        super().__init__()
        self._half = half
        # Each narrowed weight's original and factors, so that a further fold does not round twice.
        self._narrowed: dict[Value, tuple[Array, Array]] = {}
        self._uses = Uses(graph)

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if isinstance(node.op, ops.Conv):
            return self._with_padding(node.op, *operands)
        if isinstance(node.op, ops.Attention) and node.op.scale != 1:
            query = self._scaled_query(node.operands[0], node.op.scale)
            return query and self.b.emit(dataclasses.replace(node.op, scale=1.0), query, *operands[1:])
        if isinstance(node.op, ops.BatchNorm) and self._uses.is_sole(node.operands[0]):
            return self._with_batch_norm(node.op, *operands)
        if node.op.label in ("add", "multiply"):
            for place, x in enumerate(operands):
                amounts = _per_channel(operands[1 - place], x)
                if amounts is not None and self._uses.is_sole(node.operands[place]):
                    return self._affine(x, *((1, amounts) if node.op.label == "add" else (amounts, 0)))
        return None

    def _with_padding(self, op: ops.Conv, x: Value, *parameters: Value) -> Value | None:
        pad = x.producer
        if pad is None or not isinstance(pad.op, ops.Pad) or pad.op.mode != "constant" or pad.op.is_symbolic:
            return None
        if number_in(pad.operands[1]) != 0 or pad.op.padding[:2] != ((0, 0), (0, 0)):
            return None
        pairs = zip(op.padding, pad.op.padding[2:], strict=True)
        padding = tuple((own[0] + more[0], own[1] + more[1]) for own, more in pairs)
        return self.b.emit(dataclasses.replace(op, padding=padding), pad.operands[0], *parameters)

    def _with_batch_norm(self, op: ops.BatchNorm, x: Value, *parameters: Value) -> Value | None:
        arrays = [array.astype(np.float64) for array in map(ops.constant_of, parameters) if array is not None]
        if len(arrays) < len(parameters) or _channel_axis(x) != 1:
            return None
        mean, variance, scale, shift = arrays
        with np.errstate(all="ignore"):
            factor = scale / np.sqrt(variance + op.epsilon)
            return self._affine(x, factor, shift - mean * factor)

    def _scaled_query(self, old: Value, scale: float) -> Value | None:
        """The query times the scale, if it is a linear layer's result, rearranged and used for nothing else."""
        steps: list[Node] = []
        while self._uses.is_sole(old) and old.producer and isinstance(old.producer.op, ops.Reshape | ops.Transpose):
            steps.append(old.producer)
            old = old.producer.operands[0]
        query = self._affine(self._new[old], scale, 0) if self._uses.is_sole(old) else None
        for step in reversed(steps):
            query = query and self.b.emit(step.op, query)
        return query

    def _affine(self, x: Value, factor: Array | float, shift: Array | float) -> Value | None:
        """`x * factor + shift` from x's own layer, if its weights are constants and stay finite."""
        layer = x.producer
        if layer is None or _channel_axis(x) is None:
            return None
        source, weight, *bias = layer.operands
        original, earlier = self._narrowed.get(weight, (ops.constant_of(weight), 1))
        biases = [array for array in map(ops.constant_of, bias) if array is not None]
        if original is None or len(biases) < len(bias):
            return None
        factors = np.full(resolve(x.shape[_channel_axis(x) or 0], {}), factor, np.float64)
        with np.errstate(all="ignore"):
            shifts = np.asarray(sum(biases) * factors + shift).astype(x.dtype.numpy)
            half = self._half if self._half and x.dtype is DType.FLOAT32 and fits_half(shifts, self._half) else None
            is_scaled = not (factors == 1).all() or (weight in self._narrowed and not half)
            factors = factors * earlier
            scaled = _scale_outputs(layer, original, factors) if is_scaled else original
            scaled = scaled.astype(x.dtype.numpy, copy=False)
        is_tiny = is_scaled and max(scaled.max(initial=0), -scaled.min(initial=0)) < _SMALLEST_FOLDED
        if is_tiny or not (np.isfinite(scaled).all() and np.isfinite(shifts).all()):
            return None
        with self.b.at(layer.location):
            if is_scaled and half and fits_half(scaled, half):
                weight = self.b.cast(self.b.constant(scaled.astype(half.numpy)), x.dtype)
                self._narrowed[weight] = original, factors
            elif is_scaled or weight not in self._narrowed:
                weight = self.b.constant(scaled)
            needs_bias = bias or not isinstance(shift, int)
            return self.b.emit(layer.op, source, weight, *([self.b.constant(shifts)] if needs_bias else []))


def _channel_axis(x: Value) -> int | None:
    """The axis of a layer's result that its weights' outputs lie along."""
    op = x.producer and x.producer.op
    return x.rank - 1 if isinstance(op, ops.Linear) else 1 if isinstance(op, ops.Conv | ops.ConvTranspose) else None


def _per_channel(operand: Value, x: Value) -> Array | None:
    """The operand's contents, if it is a constant that varies at most along the channels of x's layer."""
    array, axis = ops.constant_of(operand), _channel_axis(x)
    if array is None or axis is None or array.ndim > x.rank:
        return None
    shape = (1,) * (x.rank - array.ndim) + array.shape
    fits = shape[axis] == array.size and array.size in (1, x.shape[axis])
    return array.reshape(-1).astype(np.float64) if fits else None


def _scale_outputs(layer: Node, weight: Array, factors: Array) -> Array:
    factors = factors if weight.dtype == np.float64 else factors.astype(np.float32)
    if isinstance(layer.op, ops.ConvTranspose):
        groups = layer.op.groups
        grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
        return np.asarray(grouped * factors.reshape(groups, 1, -1, 1)).reshape(weight.shape)
    return np.asarray(weight * factors.reshape(-1, *[1] * (weight.ndim - 1)))
