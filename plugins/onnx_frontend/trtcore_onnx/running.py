"""Runs a model for `verify`: in onnxruntime where that can, since ONNX's own evaluator is wrong for some opsets."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from trtcore.sdk import Array, ConversionError
from trtcore_onnx.external_data import WeightFiles, external_tensors

_ON_LEVELS = re.compile("Integer|DynamicQuantize|^Q(Linear|Gemm|Attention)")


def in_onnxruntime(source: Any, model: onnx.ModelProto, feeds: Mapping[str, Array]) -> list[Any] | None:
    """None if it is not installed, or lacks the model's opset, one of its ops or one of its types."""
    if importlib.util.find_spec("onnxruntime") is None:
        return None
    # Its fusions change roundings. But on some CPUs 8-bit sums saturate without one, which not all models allow.
    has_levels = any(_ON_LEVELS.search(node.op_type) for node in model.graph.node)
    for level in ("ORT_ENABLE_EXTENDED", "ORT_DISABLE_ALL")[not has_levels :]:
        with contextlib.suppress(Exception):  # it has a class for each status, and no base of them
            runtime = importlib.import_module("onnxruntime")
            options = runtime.SessionOptions()
            options.graph_optimization_level = getattr(runtime.GraphOptimizationLevel, level)
            options.add_session_config_entry("session.x64quantprecision", "1")
            options.log_severity_level = 4
            contents = str(source) if isinstance(source, Path) else source.SerializeToString()
            return list(runtime.InferenceSession(contents, options, ["CPUExecutionProvider"]).run(None, feeds))
    return None


def in_evaluator(source: Any, model: onnx.ModelProto, feeds: Mapping[str, Array]) -> list[Any]:
    files = WeightFiles(source)
    for tensor in external_tensors(model):
        tensor.raw_data, tensor.data_location = bytes(files.bytes_of(tensor)), onnx.TensorProto.DEFAULT
    try:
        evaluator = ReferenceEvaluator(model)
    except (NotImplementedError, RuntimeError) as error:
        advice = "" if importlib.util.find_spec("onnxruntime") else "; install onnxruntime"
        raise ConversionError(f"ONNX's evaluator cannot run the model{advice}: {str(error)[:200]}") from error
    with np.errstate(all="ignore"):
        return list(evaluator.run(None, dict(feeds)))
