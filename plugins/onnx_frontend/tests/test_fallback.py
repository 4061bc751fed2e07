from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from model_texts import BATCH, X, model_of

import trtcore

W = np.float32([[1, 2, 0], [0, 1, -1], [2, 0, 1]])
GROWTH = """<domain: "local", opset_import: ["": 26]>
Growth (a) => (b) { axis = Constant<value_int = 1>() n = Neg(a) b = CumProd(n, axis) }"""
# Rows of 36 are more than `Unique` orders.
WIDE = "first = Constant<value_ints = [0, 1, 2]>() times = Constant<value_ints = [1, 12]>() wide = Tile(h, times)"

# From `h` to `m`, in ONNX and in NumPy.
MIDDLES = {
    "a_constant_operand": ("axis = Constant<value_int = 0>() m = CumProd(h, axis)", lambda h: h.cumprod(0)),
    "an_attribute": (
        "axis = Constant<value_int = 1>() m = CumProd<reverse = 1>(h, axis)",
        lambda h: h[:, ::-1].cumprod(1)[:, ::-1],
    ),
    "inside_a_function": ("d = local.Growth(h) m = Mul(h, d)", lambda h: h * (-h).cumprod(1)),
    "size_from_data": (
        f"{WIDE} u = Unique<axis = 0>(wide) m = Gather<axis = 1>(u, first)",
        lambda h: np.unique(h, axis=0),
    ),
    "only_its_size_is_read": (
        f"{WIDE} u = Unique<axis = 0>(wide) n = Size(u) f = Cast<to = 1>(n) m = Mul(h, f)",
        lambda h: h * len(np.unique(h, axis=0)) * 36,
    ),
    "a_result_left_out": (
        f'{WIDE} u, "", i = Unique<axis = 0>(wide) f = Cast<to = 1>(i) s = ReduceSum(f) '
        "v = Gather<axis = 1>(u, first) m = Mul(v, s)",
        lambda h: np.unique(h, axis=0) * np.unique(h, axis=0, return_inverse=True)[1].sum(),
    ),
}


def between_products(middle):
    model = model_of(f"h = MatMul(x, w) {middle} y = MatMul(m, w)", 26, GROWTH)
    model.graph.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    return model


def rows(count, seed=0):
    return np.random.default_rng(seed).integers(-1, 2, (count, 3)).astype(np.float32)


@pytest.mark.parametrize("batch", [4, BATCH], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", MIDDLES)
def test_a_refused_op_runs_in_onnx(name, batch):
    middle, in_numpy = MIDDLES[name]
    source, inputs = between_products(middle), [trtcore.Input((batch, 3))]
    with pytest.raises(trtcore.UnsupportedOpError, match="1 unsupported op"):
        trtcore.compile(source, inputs)
    model = trtcore.compile(source, inputs, fallback=True)
    assert model.partition.engine_count >= 1
    for run in [model.reference, model] if trtcore.gpu_count() else [model.reference]:
        for seed, count in enumerate((4, 4) if batch == 4 else (1, 5, 8)):
            x = rows(count, seed)
            expected = (in_numpy(x @ W) @ W).astype(np.float32)
            np.testing.assert_allclose(run(x), expected, 2e-3 if run is model else 1e-5, 1e-4, strict=True)


def test_sizes_that_onnx_infers_keep_what_follows_in_an_engine():
    report = trtcore.partition(between_products(MIDDLES["an_attribute"][0]), [trtcore.Input((BATCH, 3))])
    assert [part.in_engine for part in report.parts] == [True, False, True]
    assert report.parts[1].op_counts == {"CumProd": 1}


def test_several_threads():
    middle, in_numpy = MIDDLES["size_from_data"]
    model = trtcore.compile(between_products(middle), [trtcore.Input((BATCH, 3))], fallback=True)
    calls = [rows(seed % 8 + 1, seed) for seed in range(64)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(model.reference, calls))
    assert [each.tolist() for each in found] == [(in_numpy(x @ W) @ W).tolist() for x in calls]


def test_what_onnx_rejects_is_named():
    body = "s = ReduceMin<keepdims = 0>(x) axis = Cast<to = 7>(s) y = CumProd(x, axis)"
    model = trtcore.compile(model_of(body, 26), [trtcore.Input((BATCH, 3))], fallback=True)
    assert model.reference(W).tolist() == W.cumprod(-1).tolist()
    with pytest.raises(trtcore.InputError, match="ONNX could not run CumProd"):
        model.reference(X)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (model_of("y = local.Odd(x)"), "Odd"),
        (model_of("y = Relu<tint = 1>(x)"), "tint"),
        (model_of("y = CumProd(x, x, x)", 26), "CumProd"),
        (model_of("y = CumProd(missing, x)", 26), "CumProd"),
        (model_of("y = Relu(x)", 99), "newest opset"),
        (model_of("y = RandomNormalLike<dtype = 6>(x)"), "RandomNormalLike"),
        (model_of("s = Cast<to = 8>(x) y = Cast<to = 1>(s)"), "string"),
    ],
    ids=["unknown", "bad_attribute", "bad_operands", "no_operand", "new_opset", "random", "foreign_type"],
)
def test_what_stays_refused(model, message):
    with pytest.raises(trtcore.UnsupportedOpError, match=message):
        trtcore.compile(model, [X], fallback=True)


def test_an_op_whose_meaning_has_changed_stays_refused():
    """Opset 16 moved RoiAlign's default by half a pixel, and ONNX's evaluator knows only the new one."""
    body = """axes = Constant<value_ints = [0, 1]>() image = Unsqueeze(x, axes) index = Constant<value_ints = [0]>()
    box = Constant<value = float[1, 4] {0, 0, 2, 1}>() y = RoiAlign<mode = "max">(image, box, index)"""
    assert trtcore.compile(model_of(body, 16), [X], fallback=True).reference(X).shape == (1, 1, 1, 1)
    with pytest.raises(trtcore.UnsupportedOpError, match="RoiAlign"):
        trtcore.compile(model_of(body, 15), [X], fallback=True)
