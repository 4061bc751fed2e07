import numpy as np
import onnx.parser
import onnx.reference
import pytest
from onnx import numpy_helper

import trtcore


def model_of(body, parts, opset=20, **weights):
    header = f'<ir_version: 10, opset_import: ["": {opset}]>'
    proto = onnx.parser.parse_model(f"{header} g (float[2,T,{parts}] x) => (float[] y) {{ {body} }}")
    proto.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return proto


def mel(bands=10, length=64, rate=8000, low=30, high=3800):
    settings = {"bands": bands, "n": length, "rate": rate, "low": np.float32(low), "high": np.float32(high)}
    body = "m = MelWeightMatrix(bands, n, rate, low, high) s = ReduceMean<keepdims=0>(x) y = Add(m, s)"
    return model_of(body, 1, **settings)


MODELS = {
    "real": model_of("y = DFT(x)", 1),
    "real_inverse": model_of("y = DFT<inverse=1>(x, n)", 1, n=23),
    "onesided": model_of("y = DFT<onesided=1>(x, n, axis)", 1, n=700, axis=1),
    "complex_over_the_batch": model_of("y = DFT<axis=0, inverse=1>(x)", 2, 17),
    "to_real": model_of("y = DFT<onesided=1, inverse=1>(x)", 2),
    "short_time": model_of("w = HannWindow(n) y = STFT(x, step, w)", 1, n=12, step=5),
    "short_time_complex": model_of(
        "w = BlackmanWindow<periodic=0>(n) y = STFT<onesided=0>(x, step, w, n)", 2, n=9, step=2
    ),
    "short_time_rectangular": model_of('y = STFT(x, step, "", n)', 1, n=16, step=16),
    "mel": mel(),
    "mel_with_narrow_bands": mel(80, 400, 16000, 0, 8000),
}


@pytest.mark.parametrize("name", MODELS)
def test_signals_of_dynamic_length_match_onnx(name):
    proto, generator = MODELS[name], np.random.default_rng(0)
    model = trtcore.compile(proto, dynamic={"x": {1: trtcore.Dim("T", min=16, max=90)}})
    for length in (16, 37, 90):
        x = generator.standard_normal((2, length, model.interface.inputs[0].shape[2]), np.float32)
        (expected,) = onnx.reference.ReferenceEvaluator(proto).run(None, {"x": x})
        for run in (model.reference, model) if trtcore.gpu_count() else (model.reference,):
            np.testing.assert_allclose(run(x), expected, 1e-4, 1e-4, strict=True)


@pytest.mark.parametrize(
    ("proto", "message"),
    [
        (model_of("y = DFT(x)", 3), "last axis of 1, or of 2"),
        (model_of("y = DFT(x, n)", 1, n=0), "one point or more"),
        (model_of("y = DFT(x, n, axis)", 2, n=2, axis=-1), "axis 2 does not exist"),
        (model_of('y = STFT(x, step, "", n)', 1, n=4, step=0), "hop of 1 or more"),
        (model_of('y = STFT(x, step, "", n)', 1, n=40, step=1), "must hold one frame"),
        (mel(high=7000), "beyond half the sample rate"),
        (mel(bands=2**30), "weights at most"),
    ],
)
def test_impossible_settings_are_refused(proto, message):
    with pytest.raises(trtcore.UnsupportedOpError, match=message):
        trtcore.compile(proto, [trtcore.Input((2, 20, proto.graph.input[0].type.tensor_type.shape.dim[2].dim_value))])
