"""Small models, written in ONNX's text syntax."""

import numpy as np
import onnx.parser

import trtcore

BATCH = trtcore.Dim("batch", max=8)
X = np.float32([[1, -2, 3], [4, 5, -6]])


def model_of(body, opset=18, functions=""):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "local": 1]>'
    return onnx.parser.parse_model(f"{header} main (float[batch, 3] x) => (float[] y) {{ {body} }} {functions}")


def parsed(text, **constants):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> {text}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    return model
