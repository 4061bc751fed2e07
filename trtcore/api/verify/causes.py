"""The likely cause of a departure that `compile` has seen, and its remedy."""

from __future__ import annotations

import math

from trtcore.api.model import CompiledModel
from trtcore.api.verify.comparison import OutputReport
from trtcore.ir import DType
from trtcore.ops.quantisation import LEVELS

_LOCATE = "trtcore.verify(..., locate=True) finds the layer"
_MOST_ROUNDING = 10  # times the tolerance

IMPORT = (
    "The imported graph differs already, so the frontend has misread the model, or the model gives other results when "
    "it is traced. Do not use this conversion; compare trtcore.evaluate with the source to find the part."
)
PASSES = (
    "The imported graph is right, and the first passes change it: the likely cause is a plugin's pass. Leave plugins "
    f"out with TRTCORE_IGNORE_PLUGINS; {_LOCATE}."
)


def is_lower(precision: DType | str | None) -> bool:
    return precision not in (None, DType.FLOAT32)


def of_graph(model: CompiledModel, report: OutputReport) -> str:
    """Where the evaluator departs too."""
    if not is_lower(model.precision):
        return f"The likely cause is a fault in trtcore's rewriting, or float64 that became float32; {_LOCATE}."
    if report.relative_error == math.inf and model.precision is not DType.BFLOAT16:
        return (
            'The likely cause is a value beyond fp16\'s range. Give calibration= typical calls, use precision="bf16", '
            f"or keep layers in float32 with BuildOptions(keep_fp32=...); {_LOCATE}."
        )
    remedy = "Use a higher precision"
    if model.precision in LEVELS and model.scales is not None:
        remedy = "Calibrate on calls like the examples, use a higher precision"
    elif any(getattr(node.op, "accumulation", None) is DType.FLOAT16 for node in model.graph.body.walk()):
        remedy = "Accumulate in float32 with BuildOptions(float32_sums=True), use a higher precision"
    return (
        f"The likely cause is rounding to {model.precision}. {remedy}, or keep layers in float32 with "
        f"BuildOptions(keep_fp32=...); {_LOCATE}."
    )


def of_engine(model: CompiledModel, report: OutputReport, tolerance: float) -> str:
    """Where the evaluator is right."""
    if report.relative_error <= _MOST_ROUNDING * tolerance:
        dtypes = {value.dtype for node in model.graph.body.walk() for value in node.results}
        if DType.FLOAT16 in dtypes and model.options.float32_sums is not True:
            return "The likely cause is that TensorRT accumulates in half. Use BuildOptions(float32_sums=True)."
        if not is_lower(model.precision) and model.options.tf32:
            return "The likely cause is that this model magnifies TF32's rounding. Use BuildOptions(tf32=False)."
    return (
        "The engine differs from the graph that it was built from, so the likely cause is a fault in TensorRT. Do not "
        f"use it; {_LOCATE}, and another precision or TensorRT release may avoid the fault."
    )


def guessed(model: CompiledModel, report: OutputReport, tolerance: float) -> str:
    """Where the model is too large to evaluate."""
    if is_lower(model.precision):
        return f"{of_graph(model, report)} It may also be a fault in TensorRT, or a near tie that fell the other way."
    return f"{of_engine(model, report, tolerance)} It may also be a near tie that fell the other way."
