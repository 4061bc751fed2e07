"""Runs a model for `verify`: in onnxruntime where that can, since ONNX's own evaluator is wrong for some opsets."""

from __future__ import annotations

import importlib
import importlib.util
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from trtcore.sdk import Array, ConversionError
from trtcore_onnx.external_data import WeightFiles, external_tensors


def in_onnxruntime(source: Path | onnx.ModelProto, feeds: Mapping[str, Array]) -> list[Any] | None:
    """None if it is not installed, or lacks the model's opset, one of its ops or one of its types."""
    if importlib.util.find_spec("onnxruntime") is None:
        return None
    try:
        runtime = importlib.import_module("onnxruntime")
        options = runtime.SessionOptions()
        # Its fusions change roundings, and on some CPUs its fastest 8-bit kernels saturate.
        options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.add_session_config_entry("session.x64quantprecision", "1")
        options.log_severity_level = 4
        contents = str(source) if isinstance(source, Path) else source.SerializeToString()
        return list(runtime.InferenceSession(contents, options, ["CPUExecutionProvider"]).run(None, feeds))
    except Exception:  # it has a class for each status, and no base of them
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
