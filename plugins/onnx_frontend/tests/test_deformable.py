import numpy as np
import onnx.parser
import pytest
from onnx.reference import ReferenceEvaluator

import trtcore

HEADER = '<ir_version: 10, opset_import: ["": 22]>'


def check(text, shapes):
    source, generator = onnx.parser.parse_model(HEADER + text), np.random.default_rng(0)
    inputs = [trtcore.Input((trtcore.Dim("n", 1, 2, 3), *shape[1:]) if shape[0] is None else shape) for shape in shapes]
    model = trtcore.compile(source, inputs, options=trtcore.BuildOptions(tf32=False))
    for batch in (1, 3):
        arrays = [generator.standard_normal((shape[0] or batch, *shape[1:]), np.float32) for shape in shapes]
        feeds = {each.name: array for each, array in zip(source.graph.input, arrays, strict=True)}
        (expected,) = ReferenceEvaluator(source).run(None, feeds)
        for run in [model.reference, model] if trtcore.gpu_count() else [model.reference]:
            np.testing.assert_allclose(run(*arrays), expected, 1e-4, 1e-4, strict=True)


@pytest.mark.parametrize("optional", ["", ", b", ', "", m'])
def test_deformable_convolution(optional):
    check(
        f"""main (float[n, 4, 5, 6] x, float[2, 2, 2, 3] w, float[n, 24, 4, 3] o, float[2] b, float[n, 12, 4, 3] m)
        => (float[] y) {{
            y = DeformConv<group = 2, offset_group = 2, pads = [1, 0, 0, 2], strides = [1, 2], dilations = [2, 1]>(
                x, w, o{optional})
        }}""",
        [(None, 4, 5, 6), (2, 2, 2, 3), (None, 24, 4, 3), (2,), (None, 12, 4, 3)],
    )


def test_determinants():
    check("main (float[n, 2, 5, 5] x) => (float[] y) { y = Det(x) }", [(None, 2, 5, 5)])
