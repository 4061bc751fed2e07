"""Checkpoints that arrive quantised keep their format down to the engine."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import trtcore
from trtcore import Dim

K, N = 256, 160
FP8 = torch.float8_e4m3fn


class Layer(nn.Module):
    def __init__(self, function, **buffers):
        super().__init__()
        self.function, self.names = function, list(buffers)
        for name, each in buffers.items():
            self.register_buffer(name, each)

    def forward(self, x):
        return self.function(x, *(getattr(self, name) for name in self.names))


def check(module, formats, dtype=torch.float32, precision=None, tolerance=1e-5):
    """`formats` are those of the engine's Q/DQ layers."""
    calls = [torch.randn(rows, K).to(dtype) for rows in (3, 1, 40)]
    model = trtcore.compile(module.eval(), calls[:1], dynamic=[{0: Dim("rows", max=40)}], precision=precision)
    assert [node.op.format for node in model.graph.nodes if node.op.name == "quantize_dequantize"] == formats
    for run in [model.reference, model][: 1 + trtcore.gpu_count()]:
        for x in calls:
            expected = module(x).float()
            error = (run(x).float() - expected).norm() / expected.norm()
            assert error < (max(tolerance, 2e-3) if run is model else tolerance)


@pytest.fixture(autouse=True)
def seeded():
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(3)
        yield


def unpacked_by_hand(x, words, scales, zeros):
    """As GPTQ and AWQ layers do."""
    levels = ((words[..., None] >> torch.arange(0, 32, 4, dtype=torch.int32)) & 15).reshape(N, -1, 64)
    return x @ ((levels - zeros) * scales).reshape(N, K).T


def scaled_matmul(x, weight, scale):
    step = x.abs().amax().clamp(min=1e-6) / 448
    return torch._scaled_mm((x / step).to(FP8), weight.T, step, scale, out_dtype=torch.float32)


LAYERS = {
    "int8": lambda: Layer(torch._weight_int8pack_mm, w=torch.randint(-128, 128, (N, K)).char(), s=torch.rand(N) / 99),
    "fp8": lambda: Layer(
        lambda x, w, s: F.linear(x, w.to(x.dtype) * s), w=(torch.randn(N, K) * 40).to(FP8), s=torch.rand(N, 1) / 99
    ),
    "int4": lambda: Layer(
        lambda x, w, grid: torch.ops.aten._weight_int4pack_mm_for_cpu(x, w, 32, grid),
        w=torch.ops.aten._convert_weight_to_int4pack_for_cpu(torch.randint(0, 16, (N, K)).int(), 1),
        grid=torch.randn(K // 32, N, 2) / 20,
    ),
    "int4 by hand": lambda: Layer(
        unpacked_by_hand,
        words=torch.randint(-(2**31), 2**31, (N, K // 8)).int(),
        scales=torch.rand(N, K // 64, 1) / 20,
        zeros=torch.randint(0, 16, (N, K // 64, 1)).int(),
    ),
}


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize(("precision", "tolerance"), [(None, 1e-5), ("fp16", 3e-3)])
def test_packed_weights(name, precision, tolerance):
    check(LAYERS[name](), name.split()[:1], precision=precision, tolerance=tolerance)


def test_a_matmul_of_fp8_by_fp8():
    check(Layer(scaled_matmul, w=(torch.randn(N, K) * 40).to(FP8), s=torch.tensor(0.01)), ["fp8", "fp8"])


def test_other_float8_types_are_widened():
    check(Layer(lambda x, w: x @ w.T[:, ::2].float(), w=torch.randn(N, K).to(torch.float8_e5m2)), [])


def test_another_op_on_float8_is_refused_or_falls_back():
    module, x = Layer(lambda x, w: x + w.view(torch.uint8), w=torch.randn(4).to(FP8)), torch.randn(4)
    with pytest.raises(trtcore.UnsupportedOpError, match="not converted for float8"):
        trtcore.compile(module, (x,))
    torch.testing.assert_close(trtcore.compile(module, (x,), fallback=True).reference(x), module(x))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.bfloat16, 1e-2)])
@pytest.mark.parametrize("format", ["int8", "fp8", "int4"])
def test_torchao_s_weight_only_models(format, dtype, tolerance):
    ao = pytest.importorskip("torchao.quantization")
    configs = {
        "int8": ao.Int8WeightOnlyConfig,
        "fp8": ao.Float8WeightOnlyConfig,
        "int4": lambda: ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32), ao.MappingType.ASYMMETRIC),
    }
    module = nn.Sequential(nn.Linear(K, N)).to(dtype)
    ao.quantize_(module, configs[format]())
    check(module, [format], dtype, tolerance=tolerance)


@pytest.mark.gpu
def test_int4_as_torch_packs_it_on_a_gpu():
    packed = torch._convert_weight_to_int4pack(torch.randint(0, 256, (N, K // 2)).byte().cuda(), 8)
    grid, x = (torch.randn(K // 32, N, 2) / 20).bfloat16().cuda(), torch.randn(5, K).bfloat16().cuda()
    module = Layer(lambda x, w, grid: torch._weight_int4pack_mm(x, w, 32, grid), w=packed, grid=grid)
    expected = module(x).float()
    assert (trtcore.compile(module, (x,))(x).float() - expected).norm() < 1e-2 * expected.norm()


@pytest.fixture(scope="module")
def quantize_op():
    """Model Optimizer's op, by its documented arithmetic."""
    with torch.library._scoped_library("tensorrt", "FRAGMENT") as library:
        library.define(
            "quantize_op(Tensor x, Tensor amax, int bits, int exponent, bool unsigned, bool narrow) -> Tensor"
        )

        def rounded(x, amax, bits, exponent, unsigned, narrow):
            top = 448 if exponent else 2 ** (bits - 1) - 1
            scaled = (x * (top / amax)).clamp(-top - (not narrow and not exponent), top)
            return (scaled.to(FP8).float() if exponent else scaled.round()) * (amax / top)

        library.impl("quantize_op", rounded, "CompositeExplicitAutograd")
        yield torch.ops.tensorrt.quantize_op


@pytest.mark.parametrize(("form", "formats"), [((8, 0), ["int8"] * 2), ((8, 4), ["fp8"] * 2), ((4, 0), ["int4"])])
def test_model_optimizer_s_roundings(quantize_op, form, formats):
    def layer(x, weight, amax, weight_amax):
        blocks = quantize_op(weight.reshape(len(weight_amax), -1), weight_amax, *form, False, True)
        return F.linear(quantize_op(x, amax, *form, False, True) if form[0] == 8 else x, blocks.reshape(N, K))

    weight = torch.randn(N, K)
    largest = weight.reshape(-1, K if form[0] == 8 else 128).abs().amax(1, keepdim=True)
    check(Layer(layer, w=weight, amax=torch.tensor(2.5), weight_amax=largest), formats, tolerance=1e-3)
