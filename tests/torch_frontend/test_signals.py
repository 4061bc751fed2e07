import pytest
import torch
from torch import nn
from torch.testing import assert_close

import trtcore
from tests.support import labels, relative_error
from tests.torch_frontend.models import Function
from trtcore import Dim, ops

fft = torch.fft
HANN = torch.hann_window(16)


def as_real(x):
    return torch.view_as_real(x.resolve_conj()) if x.is_complex() else x


def round_trip(x):
    z = torch.stft(x, 16, 5, window=HANN.to(x.device), return_complex=True)
    return torch.istft(z * z.abs().sigmoid(), 16, 5, window=HANN.to(x.device), length=x.shape[-1])


def short_window(x):
    window = torch.hamming_window(11, device=x.device)
    z = torch.stft(x, 15, 4, 11, window, pad_mode="constant", normalized=True, onesided=False, return_complex=True)
    return z, torch.istft(z * 2j, 15, 4, 11, window, normalized=True, return_complex=True)


# Each takes [3, length].
TRANSFORMS = {
    "long_convolution": lambda x: fft.irfft(fft.rfft(x, 2 * x.shape[1]) * fft.rfft(x[0], 2 * x.shape[1]))[:, :9],
    "whole_spectrum": lambda x: fft.fftshift(fft.fft2(x, norm="ortho")) * fft.fftfreq(x.shape[1], device=x.device),
    "cut_or_padded": lambda x: fft.ifftshift(fft.hfft(fft.ihfft(x, 21, norm="forward") * 1j, 30), 1),
    "odd_inverse": lambda x: fft.irfftn(fft.rfftn(x).conj(), x.shape) + fft.rfftfreq(x.shape[1], 0.5).sum().to(x),
    "windowed": lambda x: fft.rfft(x * torch.hann_window(x.shape[1], False, device=x.device), 64).mean(0),
    "fixed_length": lambda x: torch.istft(torch.stft(x, 8, return_complex=True), 8, length=50),
    "round_trip": round_trip,
    "short_window": short_window,
    "uncentred": lambda x: torch.stft(x[0], 8, 3, 6, torch.kaiser_window(6).to(x), center=False, return_complex=True),
    "to_the_window": lambda x: torch.stft(
        x, 8, 3, 4, torch.bartlett_window(4).to(x), center=False, return_complex=True, align_to_window=True
    ),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_transforms_of_dynamic_length(place, name):
    torch.manual_seed(0)
    function = TRANSFORMS[name]
    model = trtcore.compile(Function(function), (torch.randn(3, 40),), dynamic=[{1: Dim("t", min=16, max=150)}])
    for length in (16, 37, 150):
        x = torch.randn(3, length)
        expected = function(x)
        scale = max(each.abs().max().item() for each in (expected if isinstance(expected, tuple) else [expected]))
        assert_close(place.run(model)(x.to(place.device)), expected, rtol=0, atol=1e-5 * scale, check_device=False)


class LogMel(nn.Module):
    """Whisper's front end, with triangles in place of its stored filters."""

    def __init__(self):
        super().__init__()
        edges = torch.logspace(0, 2.3, 82)[:, None]
        rise, fall = (torch.arange(201) - edges[:-2]) / edges.diff(dim=0)[:-1], edges[2:] - torch.arange(201)
        self.register_buffer("filters", torch.minimum(rise, fall / edges.diff(dim=0)[1:]).clamp(min=0) / 40)

    def forward(self, audio):
        z = torch.stft(audio, 400, 160, window=torch.hann_window(400, device=audio.device), return_complex=True)
        levels = (self.filters @ z[..., :-1].abs() ** 2).clamp(min=1e-10).log10()
        return (torch.maximum(levels, levels.max() - 8) + 4) / 4


@pytest.mark.parametrize("precision", [None, "fp16"])
def test_a_log_mel_front_end_keeps_80_decibels_below_a_tone(place, precision, tmp_path):
    torch.manual_seed(0)
    module, samples = LogMel(), Dim("samples", min=400, max=480_000)
    model = trtcore.compile(module, (torch.randn(1, 16_000),), dynamic=[{1: samples}], precision=precision)
    model.save(tmp_path / "m.trtc")
    run = place.run(trtcore.load(tmp_path / "m.trtc"))
    for length, volume in ((400, 1), (16_001, 1e-3), (480_000, 30)):
        audio = volume * ((torch.arange(length).double() * 0.17).sin().float() + 3e-4 * torch.randn(1, length))
        assert_close(run(audio.to(place.device)).cpu(), module(audio), rtol=0, atol=2e-3)


@pytest.mark.parametrize("length", [4096, 10_007, 44_100, Dim("t", min=2, max=70_000)], ids=str)
def test_long_transforms_are_precise_and_far_from_quadratic(place, length):
    torch.manual_seed(0)
    module = Function(lambda x: (z := fft.rfft(x), fft.irfft(z * z, x.shape[-1])))
    model = trtcore.compile(module, (trtcore.Input((2, length)),), precision="fp16")
    assert {node.results[0].dtype for node in model.graph.nodes if node.op.label == "matmul"} == {"float32"}
    assert max(node.operands[1].shape[0] for node in model.graph.nodes if node.op.label == "matmul") <= 6 * 256
    for size in (2, 997, 70_000) if isinstance(length, Dim) else (length,):
        x = torch.randn(2, size)
        for result, expected in zip(place.run(model)(x.to(place.device)), module(x.double()), strict=True):
            assert relative_error(as_real(result), as_real(expected)) < 2e-5


def test_a_transform_loses_nothing_where_matmuls_drop_the_bits_that_tf32_lacks(monkeypatch):
    x = torch.randn(4, 3000, generator=torch.Generator().manual_seed(0))
    module = Function(lambda x: [fft.rfft(x[:, :400]), fft.rfft(x), x @ x.T])
    model, exact = trtcore.compile(module, (x,)), ops.MatMul.evaluate
    monkeypatch.setattr(
        ops.MatMul, "evaluate", lambda op, *pair: exact(op, *((y.view("int32") & -8192).view("float32") for y in pair))
    )
    errors = [relative_error(*map(as_real, pair)) for pair in zip(model.reference(x), module(x.double()), strict=True)]
    assert max(errors[:2]) < 2e-6 < 1e-4 < errors[2]


def test_the_angles_of_the_real_terms_do_not_flip(place):
    x = -1 + torch.randn(64, 600, generator=torch.Generator().manual_seed(0))
    module = Function(lambda x: fft.rfft(x).angle()[:, ::300])
    assert_close(place.run(trtcore.compile(module, (x,)))(x.to(place.device)).cpu(), module(x))


def test_a_transform_of_constants_is_folded():
    kernel = torch.randn(40)
    assert labels(trtcore.compile(Function(lambda x: x * fft.fft(kernel).abs()), (kernel.clone(),)).graph) == [
        "multiply"
    ]


def test_what_has_no_answer_or_is_too_long_is_refused():
    with pytest.raises(trtcore.UnsupportedOpError, match="at most 4194304 points"):
        trtcore.compile(Function(fft.rfft), (trtcore.Input((2**22 + 1,)),))
    module = Function(lambda z: torch.istft(z, 16, 4, window=HANN, center=False))
    with pytest.raises(trtcore.UnsupportedOpError, match="leave a sample uncovered"):
        trtcore.compile(module, (trtcore.Input((9, 5), "complex64"),))
