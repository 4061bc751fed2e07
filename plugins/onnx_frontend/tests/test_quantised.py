"""Models that arrive quantised."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from against_runtime import check, compiled, formats_in, in_runtime, integers, model_from, normal
from onnxruntime import quantization

import trtcore

K, N = 256, 128
ROWS = f"(float[n, s, {K}] x) => (float[] y)"
CALLS = [normal(1, 1, K)], [normal(3, 7, K)]
FP8 = ml_dtypes.float8_e4m3fn


def steps(*shape):
    return np.abs(normal(*shape, scale=0.01)) + np.float32(0.001)


@pytest.mark.parametrize("weights", [np.int8, np.uint8])
@pytest.mark.parametrize("precision", [None, "fp16"])
def test_an_integer_matmul_is_exact_and_in_int8(weights, precision):
    text = f"(uint8[n, s, {K}] x, uint8 zero) => (int32[] y) {{ y = MatMulInteger(x, m, zero, zeros) }}"
    model = model_from(text, m=integers(weights, K, N), zeros=integers(weights, N))
    assert formats_in(check(model, [integers(np.uint8, 3, 7, K), integers(np.uint8)], precision=precision)) == {"int8"}


def test_dynamic_quantisation_whole_and_fused():
    text = f"""(float[n, s, {K}] x) => (float[] y, float[] z) {{ q, step, zero = DynamicQuantizeLinear(x)
    y = ms.MatMulIntegerToFloat(q, m, step, steps, zero, zeros, c) z = ms.DynamicQuantizeMatMul(x, other, steps) }}"""
    model = model_from(text, m=integers(np.int8, K, N), steps=steps(N), zeros=integers(np.int8, N), c=normal(N))
    model.graph.initializer.append(onnx.numpy_helper.from_array(integers(np.int8, K, N), "other"))
    check(model, *CALLS, [np.zeros((1, 2, K), np.float32)], [np.abs(CALLS[1][0])])
    check(model, *CALLS, precision="fp16", tolerance=2e-2)


def test_an_integer_convolution_does_not_overflow_fp16():
    text = """(uint8[n, 32, h, w] x) => (float[] y)
    { sums = ConvInteger<pads = [1, 0, 1, 2], strides = [2, 1]>(x, k, zero, zero) y = Cast<to = 1>(sums) }"""
    model = model_from(text, k=integers(np.uint8, 16, 32, 3, 3), zero=np.uint8(7))
    check(model, [integers(np.uint8, 2, 32, 9, 6)], tolerance=0)
    check(model, [integers(np.uint8, 2, 32, 9, 6)], precision="fp16", tolerance=5e-3)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize(
    "body",
    [
        "y = ms.QLinearAdd(x, a, za, v, b, zb, a, zb)",
        "y = ms.QLinearMul(x, a, za, v, b, zb, a, zb)",
        "y = ms.QLinearSigmoid(x, a, za, fine, zb)",
        "y = ms.QLinearLeakyRelu<alpha = 0.2>(x, a, za, b, zb)",
        "y = ms.QLinearSoftmax<opset = 13, axis = 1>(x, a, za, unit, lowest)",
        "y = ms.QLinearSoftmax<opset = 11, axis = 2>(x, a, za, unit, lowest)",
        "y = ms.QLinearGlobalAveragePool<channels_last = 1>(x, a, za, b, zb)",
        "y = ms.QLinearAveragePool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x, a, za, b, zb)",
        "y = ms.QLinearConcat<axis = 1>(a, zb, x, a, za, v, b, zb)",
        "y = ms.QLinearWhere(mask, x, a, za, v, b, zb, a, zb)",
        "y = QLinearConv<pads = [1, 1, 1, 1]>(x, a, za, k, ks, kz, coarse, zb, c)",
        "y = QLinearMatMul(x, a, za, v, b, zb, coarse, zb)",
        "f = Flatten<axis = 3>(x) y = ms.QGemm<transB = 1, alpha = 0.5>(f, a, za, m, ks, kz, c, coarse, zb)",
    ],
)
def test_ops_on_levels(body, dtype):
    name, lowest = np.dtype(dtype).name, np.iinfo(dtype).min
    scales = {"a": 0.031, "b": 0.0173, "fine": 0.0091, "unit": 1 / 256, "coarse": 0.37}
    model = model_from(
        f"({name}[n, 8, 16, 16] x, {name}[n, 8, 16, 16] v) => ({name}[] y) {{ {body} }}",
        **{key: np.float32(each) for key, each in scales.items()},
        za=dtype(lowest + 120),
        zb=dtype(lowest + 101),
        lowest=dtype(lowest),
        mask=normal(16) > 0,
        k=integers(np.int8, 8, 8, 3, 3),
        m=integers(np.int8, 8, 16),
        c=integers(np.int32, 8) >> 20,
        ks=steps(8),
        kz=np.zeros(8, np.int8),
    )
    check(model, list(integers(dtype, 2, 3, 8, 16, 16)), levels=1)


@pytest.mark.parametrize(
    ("bits", "block", "width", "zeros"),
    [
        (4, 32, K, None),
        (4, 128, K, "packed"),
        (4, 64, 160, "float"),
        (4, 32, 70, "packed"),
        (8, 32, K, "packed"),
        (2, 16, K, None),
    ],
)
def test_matmuls_of_few_bits_keep_their_levels(bits, block, width, zeros):
    blocks = -(-width // block)
    constants = {
        "m": integers(np.uint8, N, blocks, block * bits // 8),
        "steps": normal(N, blocks, scale=0.01),
        "c": normal(N),
    }
    if zeros:
        constants["zeros"] = (
            normal(N, blocks) + 8 if zeros == "float" else integers(np.uint8, N, -(-blocks * bits // 8))
        )
    text = f"""(float[n, s, {width}] x) => (float[] y) {{ y = ms.MatMulNBits<K = {width}, N = {N}, bits = {bits},
    block_size = {block}>(x, m, steps, {"zeros" * bool(zeros)}, , c) }}"""
    model, calls = model_from(text, **constants), ([normal(1, 1, width)], [normal(3, 7, width)])
    assert formats_in(check(model, *calls)) == (set() if width % 16 else {"int8" if bits == 8 else "int4"})
    check(model, calls[1], precision="fp16", tolerance=1e-2)


@pytest.mark.parametrize(
    ("dtype", "settings", "grid", "format"),
    [
        (ml_dtypes.int4, "axis = 0, block_size = 64", (K // 64, N), "int4"),
        (ml_dtypes.uint4, "axis = 0, block_size = 32", (K // 32, N), "int4"),
        (ml_dtypes.int4, "axis = 1", (N,), "int4"),
        (np.int8, "axis = 1", (N,), "int8"),
        (np.uint8, "axis = 1", (N,), "int8"),
        (FP8, "axis = 1", (), "fp8"),
        (ml_dtypes.float8_e5m2, "axis = 1", (N,), None),
    ],
)
@pytest.mark.parametrize("transposed", [False, True])
def test_dequantised_weights_keep_their_levels(dtype, settings, grid, format, transposed):
    is_unsigned = "uint" in np.dtype(dtype).name
    levels, scales = (integers(np.int8, K, N, low=-8, high=8) + 8 * is_unsigned).astype(dtype), steps(*grid)
    zeros = (integers(np.int8, *grid, low=0, high=16) * is_unsigned).astype(dtype)
    step, zero = (
        x.astype(np.float32).repeat(K // grid[0], 0) if len(grid) == 2 else x.astype(np.float32)
        for x in (scales, zeros)
    )
    weight, constants = (levels.astype(np.float32) - zero) * step, {"m": levels, "steps": scales, "zeros": zeros}
    if transposed:
        settings = settings.replace("= 0", "= -1").replace("axis = 1", "axis = 0")
        constants = {name: each.T.copy() for name, each in constants.items()}
    body = f"d = DequantizeLinear<{settings}>(m, steps, zeros) e = {'Transpose' if transposed else 'Identity'}(d)"
    model = check(
        model_from(f"{ROWS} {{ {body} y = MatMul(x, e) }}", **constants), *CALLS, expected=lambda x: [x @ weight]
    )
    assert formats_in(model) == {format} - {None}


@pytest.mark.parametrize(
    ("quantize", "dequantize", "zero"),
    [
        ("QuantizeLinear", "DequantizeLinear", ", zero"),
        ("trt.TRT_FP8QuantizeLinear", "trt.TRT_FP8DequantizeLinear", ""),
    ],
)
def test_fp8_pairs_reach_the_engine(quantize, dequantize, zero):
    weight, step = normal(K, N), np.float32(1 / 256)
    pairs = " ".join(f"q{x} = {quantize}({x}, step{zero}) d{x} = {dequantize}(q{x}, step{zero})" for x in "xm")
    model = model_from(f"{ROWS} {{ {pairs} y = MatMul(dx, dm) }}", m=weight, step=step, zero=np.zeros((), FP8))

    def rounded(x):
        return (x / step).clip(-448, 448).astype(FP8).astype(np.float32) * step

    built = check(model, *CALLS, expected=lambda x: [rounded(x) @ rounded(weight)])
    assert [node.op.format for node in built.graph.nodes if node.op.name == "quantize_dequantize"] == ["fp8"] * 2


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, ml_dtypes.int4, ml_dtypes.float8_e5m2])
def test_pairs_of_other_types(dtype):
    text = f"{ROWS} {{ q = QuantizeLinear(x, step, zero) y = DequantizeLinear(q, step, zero) }}"
    zero = np.array(3 * ("int" in np.dtype(dtype).name)).astype(dtype)
    check(model_from(text, step=np.float32(0.25 if dtype is ml_dtypes.int4 else 2**-14), zero=zero), *CALLS)


@pytest.mark.parametrize(("dtype", "has_zeros"), [(np.uint8, False), (np.uint8, True), (ml_dtypes.int4, True)])
def test_a_table_in_blocks(dtype, has_zeros):
    table, zeros = (integers(np.uint8, 50, width // (2 if dtype is np.uint8 else 1)).astype(dtype) for width in (64, 2))
    text = f"""(int64[n, s] ids) => (float[] y)
    {{ y = ms.GatherBlockQuantized<block_size = 32>(table, ids, steps{", zeros" * has_zeros}) }}"""
    check(model_from(text, table=table, steps=normal(50, 2), zeros=zeros), [integers(np.int64, 2, 9, low=-50, high=50)])


@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_a_table_of_bytes_stays_small(dtype):
    table = integers(dtype, 4000, 254)
    text = f"(int64[n, s] ids) => ({table.dtype}[] y) {{ y = Gather(table, ids) }}"
    model = check(model_from(text, table=table), [integers(np.int64, 2, 9, low=0, high=4000)])
    assert len(model.plans[0]) < 2 * table.size


class Batches(quantization.CalibrationDataReader):
    def __init__(self):
        self._batches = ({"x": normal(4, 3, 16, 16)} for _ in range(4))

    def get_next(self):
        return next(self._batches, None)


@pytest.mark.parametrize("tool", ["dynamic", "QDQ", "QOperator"])
def test_what_onnx_runtime_s_quantisers_make_of_a_classifier(tmp_path, tool):
    text = """(float[n, 3, 16, 16] x) => (float[n, 32] y) { a = Conv<pads = [1, 1, 1, 1]>(x, k, c) r = Relu(a)
    d = Conv<pads = [1, 1, 1, 1]>(r, deep, c) e = Add(d, r) p = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(e)
    g = GlobalAveragePool(p) f = Flatten(g) y = Gemm<transB = 1>(f, m, c) }"""
    weights = {"k": normal(32, 3, 3, 3), "deep": normal(32, 32, 3, 3, scale=0.1), "m": normal(32, 32), "c": normal(32)}
    model = model_from(text, 17, **weights)
    del model.opset_import[1:]
    paths = tmp_path / "float.onnx", tmp_path / "levels.onnx"
    onnx.save(model, paths[0])
    if tool == "dynamic":
        quantization.quantize_dynamic(*paths, weight_type=quantization.QuantType.QUInt8)
    else:
        settings = {"quant_format": quantization.QuantFormat[tool], "activation_type": quantization.QuantType.QUInt8}
        quantization.quantize_static(*paths, Batches(), per_channel=True, **settings)
    # One level of the result is 1/255 of its range.
    assert formats_in(check(onnx.load(paths[1]), [normal(3, 3, 16, 16)], tolerance=1e-2)) == {"int8"}


def test_a_dynamically_quantised_lstm_has_the_results_of_its_weights_in_floats():
    text = """(float[s, n, 32] x) => (float[] y) { y = ms.DynamicQuantizeLSTM<hidden_size = 16,
    direction = "bidirectional">(x, wi, wh, c, , , , , steps, zeros, steps, zeros) }"""
    weights = {"wi": integers(np.uint8, 2, 32, 64), "wh": integers(np.uint8, 2, 16, 64), "c": normal(2, 128)}
    model = model_from(text, steps=np.float32([0.002, 0.003]), zeros=np.uint8([128, 120]), **weights)
    step, zero = np.float32([0.002, 0.003])[:, None, None], np.float32([128, 120])[:, None, None]
    floats = {name: ((weights[name] - zero) * step).mT.copy() for name in ("wi", "wh")}
    plain = model_from(
        text.replace("ms.DynamicQuantize", "").replace(", , , , , steps, zeros, steps, zeros", ""),
        c=weights["c"],
        **floats,
    )
    check(model, [normal(5, 2, 32)], expected=lambda x: in_runtime(plain, [x]))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = ms.MatMulNBits<K = 32, N = 2, block_size = 32, bits = 3>(x, m, steps)", "2, 4 or 8 bits"),
        ("y = ms.MatMulNBits<K = 32, N = 2, block_size = 16>(x, m, steps)", "must have shape"),
        ("y = ms.MatMulNBits<K = 32, N = 2, block_size = 32, weight_prepacked = 1>(x, m, steps)", "packed for one"),
        ("y = MatMulInteger(x, m)", "8-bit integers"),
    ],
)
def test_other_forms_are_refused(body, message):
    model = model_from(f"(float[1, 32] x) => (float[] y) {{ {body} }}", m=integers(np.uint8, 2, 1, 16), steps=steps(2))
    with pytest.raises(trtcore.UnsupportedOpError, match=message):
        compiled(model)
