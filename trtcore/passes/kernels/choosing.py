"""Which layers get a kernel, and why."""

from __future__ import annotations

from trtcore import ops
from trtcore.ir import Graph, Node, product
from trtcore.passes.kernels.idioms import Dense
from trtcore.passes.kernels.support import KernelSupport
from trtcore.passes.rewrite.policy import PLAIN, Policy, site_key
from trtcore.passes.variants import profit
from trtcore.target.architectures import ADA, AMPERE
from trtcore.target.libraries import CUBLASLT, NVRTC

_KERNEL = "kernel"
_BLOCK_REACH = 4  # matmuls gain only together, so their trial takes in a whole block


class Chooser:
    """Each method gives the reason for a kernel, or None to leave the layer to TensorRT."""

    def __init__(self, graph: Graph, support: KernelSupport, policy: Policy) -> None:
        self._graph, self._support, self._policy = graph, support, policy

    def for_layer(self, node: Node, pays: bool, library: str) -> str | None:
        what = node.op.name.replace("_", " ")
        if isinstance(node.op, ops.Conv):
            what = "convolution" if node.op.groups == 1 else "depthwise convolution"
        return self._reason(site_key("kernels", node), node, pays, what, self._support.obstacle(AMPERE, library), 1)

    def for_data(self, node: Node, pays: bool, library: str) -> str | None:
        """For a layer whose time depends on its data, so that made-up inputs cannot tune it."""
        if pays and (obstacle := self._support.obstacle(AMPERE, library)) is not None:
            self._policy.notes[f"TensorRT keeps the {node.op.name.replace('_', ' ')}: {obstacle}"] = None
            return None
        return "TensorRT has no layer for it" if pays else None

    def allows_decoding(self) -> bool:
        """Whether the kernels for shared weights and for caches can be used. They always pay."""
        if (obstacle := self._support.obstacle(AMPERE, NVRTC)) is not None:
            self._policy.notes[f"TensorRT keeps the decoding step: {obstacle}"] = None
        return obstacle is None

    def for_matmul(self, layer: Dense) -> str | None:
        """One choice serves all with as many rows."""
        if layer.is_gemv:
            return "it has few rows" if self.allows_decoding() else None
        is_fp8, rows = layer.scale is not None, product(layer.x.shape[:-1])
        what = f"matmuls of {rows} rows in {'fp8' if is_fp8 else layer.x.dtype}"
        obstacle = self._support.obstacle(ADA if is_fp8 else AMPERE, CUBLASLT, NVRTC)
        pays = layer.is_shared or profit.library_matmuls(layer.x, self._graph)
        return self._reason(f"kernels: {what}", layer.node, pays, what, obstacle, _BLOCK_REACH)

    def _reason(self, key: str, node: Node, pays: bool, what: str, obstacle: str | None, reach: int) -> str | None:
        policy, default = self._policy, _KERNEL if pays else PLAIN
        if obstacle is not None:
            if policy.findings.get(key, default) == _KERNEL:
                policy.notes[f"TensorRT keeps the {what}: {obstacle}"] = None
            return None
        if policy.choose(key, [_KERNEL], default, self._graph, node, reach) == PLAIN:
            return None
        return "timed as faster than TensorRT's" if key in policy.findings else "faster than TensorRT's at such sizes"
