"""Opening a model, and binding its inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from trtcore.sdk import ConversionError, Dim, FileError, Graph, Input, Request, Size, bind_declared_inputs
from trtcore_onnx.converters.common import dtype_of
from trtcore_onnx.external_data import WeightFiles, external_tensors
from trtcore_onnx.importer import Walker, frozen
from trtcore_onnx.running import in_evaluator, in_onnxruntime

_NO_NAMES = ("", "?", "-1", "None")  # what exporters write for an axis that has none


def convert(request: Request) -> Graph:
    model = _opened(request.source)
    arguments = bind_declared_inputs(request, _declared_inputs(model), freezes=True)
    return Walker(model, arguments, WeightFiles(request.source)).graph()


def run(source: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    model = _opened(source)
    named = {**dict(zip(_declared_inputs(model), args, strict=False)), **kwargs}
    tensors = {each.name: each.type.tensor_type for each in model.graph.input}
    feeds = {
        name: frozen(x, tensors[name]) if type(x) in (bool, int, float) else np.asarray(x) for name, x in named.items()
    }
    results = in_onnxruntime(source, model, feeds)
    results = in_evaluator(source, model, feeds) if results is None else results
    return results[0] if len(results) == 1 else results


def _opened(source: Any) -> onnx.ModelProto:
    """Without the weights that are in other files."""
    if isinstance(source, onnx.ModelProto):
        if next(external_tensors(source), None) is not None:
            raise ConversionError("the model's external weights are not loaded; give the path of its file instead")
        return source
    assert isinstance(source, Path)
    try:
        model = onnx.load(source, format="protobuf", load_external_data=False)
    except Exception as error:
        raise FileError(f"cannot read {source} as an ONNX model: {error}") from error
    if not model.graph.output or not model.opset_import:
        raise FileError(f"{source} is no whole ONNX model: it lacks outputs or opsets")
    return model


def _declared_inputs(model: onnx.ModelProto) -> dict[str, Input]:
    weights = {each.name for each in model.graph.initializer}
    inputs = [each for each in model.graph.input if each.name not in weights]
    names = {size.dim_param for each in inputs for size in each.type.tensor_type.shape.dim} - set(_NO_NAMES)
    return {each.name: _declared_input(each, names) for each in inputs}


def _declared_input(info: onnx.ValueInfoProto, names: set[str]) -> Input:
    tensor = info.type.tensor_type
    if not tensor.HasField("shape"):
        raise ConversionError(f"the input {info.name!r} must be a tensor of known rank")

    def size_of(axis: int, size: onnx.TensorShapeProto.Dimension) -> Size | Dim:
        if size.HasField("dim_value") and size.dim_value >= 0:
            return int(size.dim_value)
        terms = [each.strip() for each in size.dim_param.split("+")]
        if len(terms) > 1 and names.issuperset(terms):
            return sum(Dim(each).size for each in terms)
        return Dim(size.dim_param if size.dim_param in names else f"{info.name}_{axis}")

    return Input([size_of(*each) for each in enumerate(tensor.shape.dim)], dtype_of(tensor.elem_type))
