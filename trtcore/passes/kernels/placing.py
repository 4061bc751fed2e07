"""Puts kernels in the place of the layers that they are chosen for."""

from __future__ import annotations

from trtcore import ops
from trtcore.builder.rewriter import Replacement
from trtcore.ir import DType, Graph, Node, Value
from trtcore.kernels import attention, convolution, depthwise, group_norm, nms, scatter
from trtcore.kernels.activations import IDENTITY
from trtcore.ops.detection import NonMaxSuppression
from trtcore.ops.scattering import ScatterReduce
from trtcore.passes.kernels.choosing import Chooser
from trtcore.passes.kernels.cutting import branches_on_data
from trtcore.passes.kernels.decoding import DecodePlacer
from trtcore.passes.kernels.idioms import activation_after, activation_of
from trtcore.passes.kernels.support import KernelSupport
from trtcore.passes.rewrite.masks import is_causal, known_visibility, narrowest
from trtcore.passes.rewrite.policy import Policy
from trtcore.passes.simplify.dead_code import remove_dead_code
from trtcore.passes.simplify.deduplication import deduplicate_and_fold
from trtcore.passes.variants import profit
from trtcore.target.libraries import CUDNN, NVRTC


def place_kernels(graph: Graph, support: KernelSupport, policy: Policy) -> Graph:
    is_a_chain = any(ops.is_shared(node.results[0]) for node in graph.nodes)
    if (graph.signature.updates and not is_a_chain) or branches_on_data(graph):
        what = "branches on its data" if branches_on_data(graph) else "changes its inputs or its state"
        policy.notes[f"TensorRT keeps all layers: a model that {what} runs best as one engine"] = None
        return graph
    placer = _Placer(graph, Chooser(graph, support, policy))
    return remove_dead_code(deduplicate_and_fold(remove_dead_code(placer.run(graph)))) if placer.has_work else graph


class _Placer(DecodePlacer):
    def __init__(self, graph: Graph, chooser: Chooser) -> None:
        super().__init__(graph, chooser)
        self._reasons = {node: reason for node in graph.nodes if (reason := self._reason(node, chooser))}

    @property
    def has_work(self) -> bool:
        return bool(self._reasons or self.layers or self.decodes)

    def replace(self, node: Node, operands: list[Value]) -> Replacement:
        if (reason := self._reasons.get(node)) is None:
            return super().replace(node, operands)
        if isinstance(node.op, ops.Attention):
            operands = self.after_writes(node, operands)
            return self._attention(node.op, reason, *operands)
        if isinstance(node.op, ops.Conv) and node.op.groups == 1:
            self._convolution(node, node.op, reason, operands)
            return super().replace(node, operands)
        if isinstance(node.op, NonMaxSuppression):
            return nms.non_max_suppression(self.b, node.op, *operands, reason=reason)
        if isinstance(node.op, ScatterReduce):
            return scatter.scatter_reduce(self.b, node.op, *operands, reason=reason)
        activation, result = activation_after(node.results[0], self.uses)
        if isinstance(node.op, ops.Conv):
            self.made[result] = depthwise.depthwise(self.b, node.op, *operands, activation=activation, reason=reason)
        elif isinstance(node.op, ops.GroupNorm):
            self.made[result] = group_norm.group_norm(self.b, node.op, *operands, activation=activation, reason=reason)
        return super().replace(node, operands)

    def _reason(self, node: Node, chooser: Chooser) -> str | None:
        if isinstance(node.op, ops.Conv) and depthwise.is_supported(node):
            return chooser.for_layer(node, profit.depthwise_kernel(node, self.uses.graph), NVRTC)
        if isinstance(node.op, ops.Conv) and convolution.is_supported(node):
            return chooser.for_layer(node, profit.cudnn_convolution(node, self._is_beside_relu(node)), CUDNN)
        if isinstance(node.op, ops.GroupNorm) and group_norm.is_supported(node):
            return chooser.for_layer(node, profit.group_norm_kernel(node, self.uses.graph), NVRTC)
        if nms.is_supported(node):
            return chooser.for_data(node, True, NVRTC)
        if scatter.is_supported(node):
            return chooser.for_data(node, profit.scatter_kernel(node), NVRTC)
        if attention.is_supported(node) and (len(node.operands) == 3 or self._takes_its_mask(node)):
            return chooser.for_layer(node, self.feeds_a_matmul(node) or profit.cudnn_attention(node), CUDNN)
        return None

    def _convolution(self, node: Node, op: ops.Conv, reason: str, operands: list[Value]) -> None:
        """Of two convolutions that are summed, the later one adds the other's result."""
        result, residual = node.results[0], None
        if (adding := self.uses.sole_reader(result)) is not None and adding.op.label == "add":
            other = adding.operands[adding.operands[0] is result]
            if other.type == result.type and other in self._new:
                result, residual = adding.results[0], self._new[other]
        activation, activated = activation_after(result, self.uses)
        if activation not in convolution.EPILOGUES:
            activation, activated = IDENTITY, result
        self.made[activated] = convolution.convolution(
            self.b, op, *operands, residual=residual, activation=activation, reason=reason
        )

    def _is_beside_relu(self, node: Node) -> bool:
        """Whether the layer reads a ReLU's result, or one reads its own, perhaps after a sum."""
        result = node.results[0]
        if (adding := self.uses.sole_reader(result)) is not None and adding.op.label == "add":
            result = adding.results[0]
        return "relu" in (activation_of(node.operands[0], self.uses)[0], activation_after(result, self.uses)[0])

    def _takes_its_mask(self, node: Node) -> bool:
        query, key, _, mask = node.operands
        visible = known_visibility(self.b, mask)
        is_needless = visible is not None and (bool(visible.all()) or is_causal(visible, query, key))
        return is_needless or attention.takes_a_mask(key)

    def _attention(
        self, op: ops.Attention, reason: str, query: Value, key: Value, value: Value, mask: Value | None = None
    ) -> Value:
        b = self.b
        visible = None if mask is None else known_visibility(b, mask)
        if visible is not None and (visible.all() or is_causal(visible, query, key)):
            op, mask = ops.Attention(op.scale, op.causal or not visible.all()), None
        if mask is not None:
            mask = b.with_rank(narrowest(b, mask), 4)
            mask = b.where(mask, b.constant(0, query.dtype), float("-inf")) if mask.dtype is DType.BOOL else mask
            mask = b.broadcast_to(mask, (*mask.shape[:3], key.shape[2]))
        return attention.attention(b, op, query, key, value, mask, reason)
