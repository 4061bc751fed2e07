"""Compares conversions with onnxruntime: on the evaluator, and on the GPU if there is one."""

import numpy as np
import onnx
import onnx.parser

import trtcore
from trtcore_onnx.running import in_onnxruntime

GENERATOR = np.random.default_rng(0)
_LIMITS = {"n": (1, 4), "s": (1, 24), "t": (1, 48), "p": (0, 24), "h": (2, 40), "w": (2, 40)}


def normal(*shape, scale=1.0):
    return np.asarray(GENERATOR.standard_normal(shape) * scale, np.float32)


def integers(dtype, *shape, low=None, high=None):
    limits = np.iinfo(dtype)
    return np.asarray(GENERATOR.integers(limits.min if low is None else low, high or limits.max, shape, dtype))


def model_from(text, opset=21, **constants):
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "trt": 1]>'
    model = onnx.parser.parse_model(f"{header} main {text.replace('ms.', 'com.microsoft.')}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items())
    return model


def in_runtime(model, arrays):
    results = in_onnxruntime(model, model, {each.name: x for each, x in zip(model.graph.input, arrays, strict=True)})
    assert results is not None, "onnxruntime cannot run the model"
    return results


def compiled(model, precision=None, tf32=True):
    """An axis named in `_LIMITS` has that range."""
    dynamic = {
        each.name: {
            axis: trtcore.Dim(size.dim_param, _LIMITS[size.dim_param][0], max=_LIMITS[size.dim_param][1])
            for axis, size in enumerate(each.type.tensor_type.shape.dim)
            if size.dim_param
        }
        for each in model.graph.input
    }
    options = trtcore.BuildOptions(check=False, tf32=tf32)
    return trtcore.compile(model, dynamic=dynamic, precision=precision, options=options)


def check(model, *calls, expected=None, tolerance=1e-5, levels=0, precision=None, tf32=True):
    """Floats may differ by `tolerance` of the largest, and a few integers by `levels`. Gives the compiled model."""
    built = compiled(model, precision, tf32)
    for arrays in calls:
        wanted = in_runtime(model, arrays) if expected is None else expected(*arrays)
        for run in [built.reference, built] if trtcore.gpu_count() else [built.reference]:
            results = run(*arrays)
            for actual, each in zip(results if len(model.graph.output) > 1 else [results], wanted, strict=True):
                assert (actual.dtype, actual.shape) == (each.dtype, each.shape)
                if each.dtype.kind == "f":
                    share = max(tolerance, 3e-3) if run is built and tf32 else tolerance
                    np.testing.assert_allclose(actual, each, 0, share * np.abs(each).max(initial=0))
                elif levels:
                    assert np.abs(actual.astype(int) - each).max() <= levels
                    assert (actual != each).mean() < 0.02
                else:
                    np.testing.assert_array_equal(actual, each)
    return built


def formats_in(model):
    """Those of the weights that the engine holds as levels."""
    rounded = (node for node in model.graph.nodes if node.op.name == "quantize_dequantize")
    return {node.op.format for node in rounded if trtcore.sdk.constant_of(node.operands[0]) is not None}
