import numpy as np
import onnx.parser
import pytest

import trtcore
from trtcore import Dim, Input

PAST, NEW = Dim("past", min=0, max=63), Dim("new", max=32)
SOURCE = onnx.parser.parse_model("""
    <ir_version: 10, opset_import: ["": 18]>
    main (float[p, 4] past, float[s, 4] new, float["p + s", 1] mask) => (float[] y, float[] total) {
        all = Concat<axis=0>(past, new)  y = Mul(all, mask)  total = ReduceSum(past)
    }
""")


def call(past, new):
    return [np.random.default_rng(0).random(shape, "f") for shape in ((past, 4), (new, 4), (past + new, 1))]


@pytest.mark.parametrize("total", [PAST + NEW, Dim("total", max=64)])
@pytest.mark.parametrize("has_examples", [False, True])
def test_the_first_step_has_no_past(total, has_examples):
    if has_examples:
        model = trtcore.compile(SOURCE, call(0, 3), dynamic=[{0: PAST}, {0: NEW}, {0: total}])
    else:
        model = trtcore.compile(SOURCE, [Input((PAST, 4)), Input((NEW, 4)), Input((total, 1))])
    for past, new in ((0, 1), (0, 32), (63, 1)):
        assert trtcore.verify(model, SOURCE, call(past, new))
