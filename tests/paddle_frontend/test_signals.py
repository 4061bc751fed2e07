import numpy as np
import pytest

import trtcore

paddle = pytest.importorskip("paddle")
fft, signal = paddle.fft, paddle.signal


def spectra(layer, x):
    z = fft.rfft(x, norm="ortho")
    return [z.abs(), z.angle(), z.real(), z.conj().imag(), fft.irfft(z * z), fft.ifftn(x), fft.hfft(fft.ihfft(x) * 2j)]


def arithmetic(layer, x):
    z = fft.fft2(paddle.as_complex(x.reshape([2, -1, 2])), s=[3, 5], norm="forward")
    joined = paddle.concat([z[:, 1:3] + 1, (z / (z + 2j)).exp() / 2], 1)
    return [paddle.as_real(fft.fftshift(joined)), paddle.matmul(z, z, transpose_y=True).sum(0), *paddle.unbind(z)]


def short_time(layer, x):
    return [signal.stft(x, 16, 4, window=layer.window, normalized=True)]


def in_one_op(layer, x):
    return [paddle._C_ops.stft(x, layer.window, 16, 5, each, each).abs() for each in (True, False)]


def round_trip(layer, x):
    return [signal.istft(signal.stft(x, 16, 4, window=layer.window) * layer.response, 16, 4, window=layer.window)]


def frames(layer, x):
    first, last = signal.frame(x.transpose([1, 0]), 5, 2, axis=0), signal.frame(x, 4, 3)
    return [first, last, signal.overlap_add(first, 3, axis=0), signal.overlap_add(last, 4), signal.frame(x[0], 5, 2, 0)]


def filtered(layer, z):
    return [fft.ifft(z * layer.response)]


class Net(paddle.nn.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("window", paddle.to_tensor(np.hamming(16).astype("float32")))
        self.register_buffer("response", paddle.to_tensor(np.exp(1j * np.arange(9))[:, None].astype("complex64")))

    def forward(self, x):
        return self.function(self, x)


def check(model, net, x):
    for actual, wanted in zip(model.reference(paddle.to_tensor(x)), net(paddle.to_tensor(x)), strict=True):
        np.testing.assert_allclose(actual.numpy(), wanted.numpy(), 1e-4, 1e-4, strict=True)


@pytest.mark.parametrize(
    ("function", "lengths"),
    [
        (spectra, [17, 22, 60]),
        (short_time, [17, 22, 60]),
        (frames, [17, 60]),
        (arithmetic, [22]),
        (round_trip, [22]),
    ],
)
def test_signals_match_paddle(function, lengths):
    net, generator = Net(function).eval(), np.random.default_rng(0)
    model = trtcore.compile(net, [trtcore.Input((2, trtcore.Dim("t", min=lengths[0], max=lengths[-1])))])
    for length in lengths:
        check(model, net, generator.standard_normal((2, length), np.float32))


def test_a_saved_program_has_complex_inputs_weights_and_results(tmp_path):
    net, z = Net(filtered).eval(), (np.random.default_rng(0).standard_normal((9, 6, 2)) @ [1, 1j]).astype("complex64")
    check(trtcore.compile(net, [paddle.to_tensor(z)]), net, z)
    paddle.jit.save(Net(filtered), str(tmp_path / "m"), [paddle.static.InputSpec([9, 6], "complex64")])
    actual = trtcore.compile(tmp_path / "m.json").reference(z)
    np.testing.assert_allclose(actual, net(paddle.to_tensor(z))[0].numpy(), 1e-4, 1e-4, strict=True)


def test_the_stft_op_gives_what_the_function_does(tmp_path):
    """Paddle's own kernel for it fails on a CPU."""
    net, x = Net(in_one_op), np.random.default_rng(0).standard_normal((2, 33), np.float32)
    paddle.jit.save(net, str(tmp_path / "m"), [paddle.static.InputSpec(x.shape)])
    for actual, each in zip(trtcore.compile(tmp_path / "m.json").reference(x), (True, False), strict=True):
        wanted = signal.stft(paddle.to_tensor(x), 16, 5, None, net.window, False, normalized=each, onesided=each)
        np.testing.assert_allclose(actual, wanted.abs().numpy(), 1e-4, 1e-4, strict=True)


def tangent(layer, x):
    return fft.fft(x).tan().abs()


def test_an_op_with_no_complex_form_is_refused_by_name():
    with pytest.raises(trtcore.UnsupportedOpError, match=r"(?s)pd_op.tan.*no form for complex tensors"):
        trtcore.compile(Net(tangent), [trtcore.Input((4,))])
