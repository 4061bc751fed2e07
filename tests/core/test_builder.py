"""The builder's reference, and its methods for what frameworks leave implicit."""

import itertools
import math
import re

import numpy as np
import pytest

import trtcore
from tests.plugin_support import ROOT
from trtcore import Dim, sdk
from trtcore.builder.reference import reference
from trtcore.ops.elementwise import FLOAT_FUNCTIONS, FLOAT_TESTS, ROUNDINGS

LENGTHS = range(7, 14)
GEOMETRIES = list(itertools.product((1, 2, 3), (1, 2, 3), (1, 2)))  # window, stride, dilation


def signal():
    b = sdk.Builder()
    return b, b.input("x", (1, 1, Dim("n", LENGTHS[0], max=LENGTHS[-1])))


def test_the_reference_is_current_and_has_every_method():
    assert (ROOT / "docs/builder.md").read_text().endswith(reference())
    public = {name for name in dir(sdk.Builder) if not name.startswith("_")}
    assert set(re.findall(r"^- `(\w+)", reference(), re.MULTILINE)) == public
    assert set(re.findall(r"\w+", sdk.Builder.unary.__doc__)) >= FLOAT_FUNCTIONS | FLOAT_TESTS | ROUNDINGS


@pytest.mark.parametrize("lower", [False, True])
def test_same_padding_is_the_least_that_gives_a_result_for_each_stride(lower):
    b, x = signal()
    for (window, stride, gap), n in itertools.product(GEOMETRIES, LENGTHS):
        (pair,) = b.same_padding(x, [window], strides=stride, dilations=gap, lower=lower)
        total = next(each for each in range(9) if len(range(0, n + each - gap * (window - 1), stride)) >= n / stride)
        halves = [total // 2, math.ceil(total / 2)]
        assert [sdk.resolve(each, {"n": n}) for each in pair] == (halves[::-1] if lower else halves)


@pytest.mark.parametrize(("window", "stride", "gap"), GEOMETRIES)
def test_ceil_mode_keeps_a_last_window_unless_it_starts_in_the_padding(window, stride, gap):
    (b, x), amount = signal(), window // 2
    settings = {"strides": stride, "dilations": gap}
    padding = b.ceil_mode_padding(x, [window], padding=amount, **settings)
    graph = b.finish(b.max_pool(x, window, padding=padding, **settings))
    for n in LENGTHS:
        values = np.random.default_rng(n).standard_normal(n, np.float32)
        count = math.ceil((n + 2 * amount - gap * (window - 1) - 1) / stride) + 1
        starts = [start for start in range(-amount, count * stride - amount, stride) if start < n]
        expected = [max(values[i] for i in range(at, at + gap * window, gap) if 0 <= i < n) for at in starts]
        assert trtcore.evaluate(graph, values[None, None])[0].ravel().tolist() == expected


def test_a_strided_slice_is_python_s():
    b, array = sdk.Builder(), np.arange(60, dtype=np.float32).reshape(5, 4, 3)
    x = b.input("x", (Dim("n", max=5), 4, 3))
    graph = b.finish(
        [b.strided_slice(x, [1, None], [99, -1]), b.strided_slice(x, [-1, None], [0, None], [-1, -2], [-1, 0])]
    )
    for n in (1, 2, 5):
        first, second = trtcore.evaluate(graph, array[:n])
        np.testing.assert_array_equal(first, array[:n][1:99, :-1], strict=True)
        np.testing.assert_array_equal(second, array[:n][::-2, :, -1:0:-1], strict=True)
    with pytest.raises(sdk.GraphError, match="for each of its axes"):
        b.strided_slice(x, [0, 0], [1])


def test_a_call_is_refused_where_squeezing_would_change_the_rank():
    b = sdk.Builder()
    graph = b.finish(b.squeeze_ones(b.input("x", (Dim("n", max=3), 1, 2))))
    assert trtcore.evaluate(graph, np.ones((3, 1, 2), np.float32))[0].shape == (3, 2)
    with pytest.raises(trtcore.InputError, match="a rank cannot change"):
        trtcore.evaluate(graph, np.ones((1, 1, 2), np.float32))
