"""Old opsets, unsigned integers, sequences and control flow, as exporters write them."""

import numpy as np
import onnx
import pytest
from against_runtime import check, compiled, integers, model_from, normal

import trtcore

IMAGE = "(float[1, 2, h, w] x) => (float[] y)"
IMAGES = [[normal(1, 2, *size)] for size in ((4, 6), (7, 9), (20, 33))]


@pytest.mark.parametrize("mode", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("opset", "op", "scales"),
    [(7, "Upsample", (2, 3)), (9, "Upsample", (1.5, 2)), (10, "Resize", (2, 2.5)), (10, "Resize", (0.75, 0.5))],
)
def test_old_resizes(opset, op, scales, mode):
    factors = np.float32([1, 1, *scales])
    call = f'<mode = "{mode}", scales = {factors.tolist()}>(x)' if opset == 7 else f'<mode = "{mode}">(x, scales)'
    check(model_from(f"{IMAGE} {{ y = {op}{call} }}", opset, scales=factors), *IMAGES)


@pytest.mark.parametrize(
    ("coordinates", "settings"),
    [
        ("tf_half_pixel_for_nn", 'nearest_mode = "floor"'),
        ("half_pixel", 'nearest_mode = "round_prefer_floor"'),
        ("asymmetric", 'nearest_mode = "ceil"'),
        ("half_pixel_symmetric", 'mode = "linear"'),
        ("half_pixel", 'mode = "cubic", cubic_coeff_a = -0.5, exclude_outside = 1'),
        ("half_pixel", 'mode = "linear", antialias = 1'),
    ],
)
def test_other_coordinates_and_kernels_at_dynamic_sizes(coordinates, settings):
    body = f'y = Resize<coordinate_transformation_mode = "{coordinates}", {settings}>(x, none, scales)'
    opset = 11 if coordinates.startswith("tf") else 19
    check(model_from(f"{IMAGE} {{ {body} }}", opset, none=np.float32([]), scales=np.float32([1, 1, 0.5, 2])), *IMAGES)


def test_a_length_from_data_is_scaled_up_and_down_as_in_a_vocoder():
    text = """(float[12] x) => (float[] y) { kept = Greater(x, zero) some = Compress(x, kept)
    row = Unsqueeze(some, axes)
    fine = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(row, , up)
    wave = CumSum(fine, last) y = Resize<mode = "linear">(wave, , down) }"""
    scales = {"up": np.float32([1, 1, 300]), "down": np.float32([1, 1, 1 / 300])}
    check(model_from(text, zero=np.float32(0), axes=[0, 1], last=np.int64(2), **scales), [normal(12)], tolerance=1e-4)


@pytest.mark.parametrize("opset", [7, 9, 15])
def test_old_prelu(opset):
    check(model_from(f"{IMAGE} {{ y = PRelu(x, slopes) }}", opset, slopes=normal(2, 1, 1)), *IMAGES)


def test_pooling_with_indices_and_back():
    text = """(float[n, 2, 8, 6] x) => (float[] y, int64[] overlapping) { shape = Shape(x)
    largest, places = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)
    y = MaxUnpool<kernel_shape = [2, 2], strides = [2, 2]>(largest, places, shape)
    unused, overlapping = MaxPool<kernel_shape = [3, 2], pads = [1, 1, 1, 0], dilations = [1, 2]>(x) }"""
    check(model_from(text), [normal(3, 2, 8, 6).round() - 2])


@pytest.mark.parametrize("dtype", [np.uint16, np.uint32, np.uint64])
def test_a_hash_in_unsigned_integers(dtype):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    text = f"""(int64[n, 16] x) => (int64[] y, int64[] q, bool[] less, float[] f) {{ u = Cast<to = {code}>(x)
    a = Mul(u, odd) r = BitShift<direction = "RIGHT">(a, by) l = BitShift<direction = "LEFT">(a, by)
    b = BitwiseXor(r, l) c = Sub(b, odd) top = Max(c, a) m = Mod(top, buckets) y = Cast<to = 7>(m)
    d = Div(c, odd) q = Cast<to = 7>(d) less = Less(a, c) f = Cast<to = 1>(c) }}"""
    odd, by = integers(dtype, 16) | dtype(1), np.linspace(0, np.iinfo(dtype).bits - 1, 16).astype(dtype)

    def expected(x):
        a = x.astype(dtype) * odd
        c = ((a >> by) ^ (a << by)) - odd
        return [(np.maximum(c, a) % dtype(1009)).astype(np.int64), (c // odd).astype(np.int64), a < c, c.astype("f")]

    check(model_from(text, odd=odd, by=by, buckets=dtype(1009)), [integers(np.int64, 4, 16)], expected=expected)


def test_sequences_of_known_length():
    text = """(float[n, 7] x, int64 place) => (float[] y, float[] z, int64 count) {
    parts = SplitToSequence<axis = 1>(x, three) last = SequenceAt(parts, back) fewer = SequenceErase(parts)
    z = SequenceAt(fewer, place) more = SequenceInsert(fewer, last, back) count = SequenceLength(more)
    y = ConcatFromSequence<axis = -1>(more) }"""
    check(model_from(text, three=np.int64(3), back=np.int64(-1)), *([normal(3, 7), np.array(at)] for at in (0, -1)))


def test_a_sequence_is_an_output():
    text = "(float[2, 3] x) => (seq(float[]) rows) { rows = SplitToSequence<keepdims = 0>(x) }"
    model, x = compiled(model_from(text)), normal(2, 3)
    np.testing.assert_array_equal(model.reference(x), x)
    assert [port.name for port in model.interface.signature.outputs] == ["rows.0", "rows.1"]


def test_a_loop_that_appends_is_unrolled():
    text = """(float[n, 2] x) => (float[] y, float[] z) { none = SequenceEmpty()
    items, z = Loop(trips, yes, none, x) <body = step (int64 i, bool on, seq(float[]) old, float[] a)
        => (bool still, seq(float[]) new, float[] b)
        { still = Identity(on) t = Tanh(a) new = SequenceInsert(old, t) b = Concat<axis = 1>(t, x) }>
    y = ConcatFromSequence<axis = 1>(items) }"""
    check(model_from(text, trips=np.int64(3), yes=True), [normal(3, 2)])
    with pytest.raises(trtcore.UnsupportedOpError, match="at most 1024"):
        compiled(model_from(text, trips=np.int64(10**12), yes=True))


def test_a_loop_that_stops_early_has_short_scans():
    text = """(float x) => (float last, float[] all) { last, all = Loop(trips, yes, x)
    <body = step (int64 i, bool on, float a) => (bool still, float b, float item)
        { b = Add(a, a) still = Less(b, limit) item = Identity(a) }> }"""
    model = model_from(text, trips=np.int64(8), yes=True, limit=np.float32(50))
    check(model, *([np.array(x, np.float32)] for x in (0.01, 3, 60)))


MERGED = model_from(
    """(float[n, p, 8] past, float[n, s, 8] new, float[n, t, 1] mask, bool[1] use_cache_branch)
    => (float[] y, float[] present) {
    y, present = If(use_cache_branch) <
        then_branch = cached () => (float[] a, float[] b)
            { b = Concat<axis = 1>(past, new) m = Mul(b, mask) r = ReduceSum(m, axes) a = Add(new, r) },
        else_branch = first () => (float[] c, float[] d)
            { d = Identity(new) k = Mul(new, mask) q = ReduceSum(k, axes) c = Add(new, q) }> }""",
    axes=[1],
)


def test_a_merged_decoder_takes_both_branches():
    calls = ((1, 5, 5, False), (0, 3, 3, False), (5, 1, 6, True), (4, 3, 7, True))
    check(MERGED, *([normal(2, p, 8), normal(2, s, 8), normal(2, t, 1), np.array([on])] for p, s, t, on in calls))


def test_a_merged_decoder_is_fixed_to_one_branch():
    past, new = trtcore.Dim("p", 0, max=9), trtcore.Dim("s", max=4)
    inputs = [trtcore.Input((2, *shape)) for shape in ((past, 8), (new, 8), (past + new, 1))]
    model, arguments = trtcore.compile(MERGED, [*inputs, True]), [normal(2, 0, 8), normal(2, 3, 8), normal(2, 3, 1)]
    assert trtcore.verify(model, MERGED, [*arguments, True]).ok
    with pytest.raises(trtcore.InputError, match="fixed in the model"):
        model.reference(*arguments, False)
    with pytest.raises(trtcore.ConversionError, match="cannot stand for"):
        trtcore.convert(MERGED, [*inputs, 2])


def test_a_merged_decoder_checks_the_shapes_of_the_branch_that_it_takes():
    with pytest.raises(trtcore.InputError, match="if the condition is true"):
        compiled(MERGED).reference(normal(2, 4, 8), normal(2, 3, 8), normal(2, 3, 1), np.array([True]))


def test_the_phase_of_silence_is_0():
    text = """(float[1, 32, 1] x) => (float[] y) { z = STFT(x, hop, window)
    real = Gather<axis = 3>(z, zero) imaginary = Gather<axis = 3>(z, one)
    slope = Div(imaginary, real) y = Atan(slope) }"""
    model = model_from(text, hop=np.int64(8), window=np.ones(16, np.float32), zero=np.int64(0), one=np.int64(1))
    check(model, [np.zeros((1, 32, 1), np.float32)], expected=lambda x: [np.zeros((1, 3, 9), np.float32)])
