"""Folds batch normalisation into the weights of the layer before it."""

from __future__ import annotations

from collections import Counter

import numpy as np

from trtcore import ops
from trtcore.builder.rewriter import Replacement, Rewriter
from trtcore.ir import Array, Graph, Node, Value


def fold_batch_norms(graph: Graph) -> Graph:
    return _BatchNormFolder(graph).run(graph)


class _BatchNormFolder(Rewriter):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self._use_counts = Counter([*graph.outputs, *(value for node in graph.body.walk() for value in node.reads())])

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if not isinstance(node.op, ops.BatchNorm) or self._use_counts[node.operands[0]] > 1:
            return None
        layer = operands[0].producer
        if layer is None or not _has_channel_weights(layer):
            return None
        parameters = [ops.constant_of(value) for value in (*operands[1:], *layer.operands[1:])]
        arrays = [array.astype(np.float64) for array in parameters if array is not None]
        if len(arrays) < len(parameters):
            return None
        mean, variance, scale, shift, weight, *bias = arrays
        dtype = operands[0].dtype
        with np.errstate(all="ignore"):
            factor = scale / np.sqrt(variance + node.op.epsilon)
            folded = [_scale_outputs(layer, weight, factor), (sum(bias) - mean) * factor + shift]
            folded = [array.astype(dtype.numpy) for array in folded]
        if not all(np.isfinite(array).all() for array in folded):
            return None
        with self.b.at(layer.location):
            return self.b.emit(layer.op, layer.operands[0], *map(self.b.constant, folded))


def _has_channel_weights(layer: Node) -> bool:
    is_flat_linear = isinstance(layer.op, ops.Linear) and layer.results[0].rank == 2
    return is_flat_linear or isinstance(layer.op, ops.Conv | ops.ConvTranspose)


def _scale_outputs(layer: Node, weight: Array, factor: Array) -> Array:
    if isinstance(layer.op, ops.ConvTranspose):
        groups = layer.op.groups
        grouped = weight.reshape(groups, len(weight) // groups, weight.shape[1], -1)
        return np.asarray(grouped * factor.reshape(groups, 1, -1, 1)).reshape(weight.shape)
    return np.asarray(weight * factor.reshape(-1, *[1] * (weight.ndim - 1)))
