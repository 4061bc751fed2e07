"""Opening a model, binding its inputs, and running it with ONNX's own evaluator."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from trtcore.sdk import ConversionError, Dim, FileError, Graph, Input, Request, bind_declared_inputs
from trtcore_onnx.converters.common import dtype_of
from trtcore_onnx.importer import Walker


def convert(request: Request) -> Graph:
    model = _opened(request.source)
    declared = {each.name: _declared_input(each) for each in _inputs_of(model)}
    return Walker(model, bind_declared_inputs(request, declared)).graph()


def run(source: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    model = _opened(source)
    named = {**dict(zip((each.name for each in _inputs_of(model)), args, strict=False)), **kwargs}
    with np.errstate(all="ignore"):
        results = list(ReferenceEvaluator(model).run(None, {name: np.asarray(each) for name, each in named.items()}))
    return results[0] if len(results) == 1 else results


def _opened(source: Any) -> onnx.ModelProto:
    if isinstance(source, onnx.ModelProto):
        if any(onnx.external_data_helper.uses_external_data(each) for each in source.graph.initializer):
            raise ConversionError("the model's external weights are not loaded; give the path of its file instead")
        return source
    assert isinstance(source, Path)
    try:
        model = onnx.load(source, format="protobuf")
    except Exception as error:
        raise FileError(f"cannot read {source} as an ONNX model: {error}") from error
    if not model.graph.output or not model.opset_import:
        raise FileError(f"{source} is no whole ONNX model: it lacks outputs or opsets")
    return model


def _inputs_of(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    weights = {each.name for each in model.graph.initializer}
    return [each for each in model.graph.input if each.name not in weights]


def _declared_input(info: onnx.ValueInfoProto) -> Input:
    tensor = info.type.tensor_type
    if not tensor.HasField("shape"):
        raise ConversionError(f"the input {info.name!r} must be a tensor of known rank")
    if tensor.elem_type == onnx.TensorProto.DOUBLE:
        raise ConversionError(f"the input {info.name!r} is float64, which TensorRT lacks; export the model in float32")
    shape = [
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else Dim(size.dim_param or f"{info.name}_{axis}")
        for axis, size in enumerate(tensor.shape.dim)
    ]
    return Input(shape, dtype_of(tensor.elem_type))
