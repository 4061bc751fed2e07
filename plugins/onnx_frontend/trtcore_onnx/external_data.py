"""Weights in files beside a model. They are mapped, so a model may be larger than protobuf's 2 GB."""

from __future__ import annotations

import math
from collections.abc import Iterator
from pathlib import Path, PurePath

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.external_data_helper import uses_external_data

from trtcore.sdk import Array, FileError


def external_tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    pending: list[onnx.GraphProto | onnx.FunctionProto] = [model.graph, *model.functions]
    while pending:
        owner = pending.pop()
        attributes = [each for node in owner.node for each in node.attribute]
        pending += [each.g for each in attributes if each.HasField("g")]
        yield from filter(uses_external_data, (*getattr(owner, "initializer", ()), *(each.t for each in attributes)))


class WeightFiles:
    def __init__(self, model_path: Path) -> None:
        self._model_path = model_path
        self._maps: dict[str, Array] = {}

    def array(self, tensor: onnx.TensorProto) -> Array:
        data, dtype = self.bytes_of(tensor), helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if len(data) == math.prod(tensor.dims) * dtype.itemsize and dtype.isbuiltin == 1:
            return np.require(data.view(dtype).reshape(tuple(tensor.dims)), requirements="A")
        return numpy_helper.to_array(
            onnx.TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=bytes(data))
        )

    def bytes_of(self, tensor: onnx.TensorProto) -> Array:
        entries = {each.key: each.value for each in tensor.external_data}
        location, numbers = entries.get("location", ""), [entries.get(key) or "0" for key in ("offset", "length")]
        if location not in self._maps:
            self._maps[location] = self._mapped(location)
        whole = self._maps[location]
        if not all(each.isdecimal() for each in numbers) or sum(map(int, numbers)) > len(whole):
            raise FileError(f"{location} is too short for the weight {tensor.name!r} of {self._model_path}")
        start, length = map(int, numbers)
        return whole[start : start + length if entries.get("length") else None]

    def _mapped(self, location: str) -> Array:
        """A model may not name any file that it likes. Links may lead into a store of blobs, as Hugging Face's do."""
        model, relative = self._model_path, PurePath(location)
        try:
            path = (model.parent / relative).resolve()
            is_near = any(path.is_relative_to(each) for each in (model.parent.resolve(), model.resolve().parent))
            if relative.is_absolute() or ".." in relative.parts or not (is_near or "blobs" in path.parts[-3:-1]):
                raise FileError(f"{model} takes weights from {location!r}, which is outside its folder; copy it there")
            if not path.is_file():
                raise FileError(f"{model} takes weights from {location!r}, and its folder has no such file")
            return np.asarray(np.memmap(path, np.uint8, "r")) if path.stat().st_size else np.zeros(0, np.uint8)
        except (OSError, ValueError, RuntimeError) as error:
            raise FileError(f"cannot read the weights of {model} in {location!r}: {error}") from error
