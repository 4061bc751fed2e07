"""What a graph needs of a GPU."""

from __future__ import annotations

from collections.abc import Sequence

from trtcore import ops
from trtcore.errors import ConversionError
from trtcore.ir import DType, Graph
from trtcore.target.architectures import ADA, AMPERE, TURING

_FORMATS = {ADA: "fp8", AMPERE: "bfloat16 or int4"}  # the number formats that each architecture brought


def oldest_architecture(graph: Graph) -> int:
    nodes = list(graph.body.walk())
    formats = {node.op.format for node in nodes if isinstance(node.op, ops.QuantizeDequantize)}
    if "fp8" in formats:
        return ADA
    values = [*graph.inputs, *(value for node in nodes for value in node.results)]
    return AMPERE if "int4" in formats or any(value.dtype is DType.BFLOAT16 for value in values) else TURING


def misfit(architecture: int, oldest: int) -> str:
    """Why a GPU cannot run a graph that needs the `oldest` architecture."""
    return f"the model uses {_FORMATS[oldest]}, which GPUs have from sm{oldest} on, and not on sm{architecture}"


def refuse_older_gpus(graph: Graph, architectures: Sequence[int]) -> None:
    if architectures and min(architectures) < (oldest := oldest_architecture(graph)):
        raise ConversionError(
            f'{misfit(min(architectures), oldest)}; use precision="fp16" or "int8" with float32 or float16 inputs and '
            "outputs, or name later GPUs in BuildOptions.gpus"
        )
