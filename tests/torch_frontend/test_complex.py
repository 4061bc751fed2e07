import pickle

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import trtcore
from tests.support import EXACT_FLOAT32
from tests.torch_frontend.models import Function
from trtcore import Dim

ROWS = Dim("rows", min=1, max=6)
CLOSE = {"rtol": 1e-4, "atol": 1e-4, "check_device": False}


def numbers(*shape, dtype=torch.complex64):
    return torch.randn(*shape, dtype=dtype)


def written(z, x):
    out = torch.zeros(z.shape[0], 6, dtype=torch.cfloat, device=z.device)
    out[:, :4] = z.conj()
    out[:, 5] = 2 - 1j
    out[:, 1:5] += x
    out.real.mul_(2)
    out.imag[:, 0] = 1
    return out


# Each takes a complex and a real tensor of [rows, 4].
FUNCTIONS = {
    "arithmetic": lambda z, x: [
        z * z.conj() + x,
        (2 - z) / (z + 1j),
        x / z,
        -z * 0.5j,
        torch.sub(x, z, alpha=2j),
        1 / z,
    ],
    "functions": lambda z, x: [z.exp(), z.log(), z.sqrt(), z.rsqrt(), z.sin(), z.cos(), z.sgn(), (1j * x).exp()],
    "powers": lambda z, x: [z**2, z**-3, z**0, z**0.3, z**z, 2**z, z**x, (z * 0) ** 1.5, z.square()],
    "parts": lambda z, x: [
        z.abs(),
        z.angle(),
        z.real,
        z.conj().imag,
        x.angle(),
        torch.polar(x, x),
        torch.complex(x, x),
    ],
    "layout": lambda z, x: [z.mH, z.flip(1).roll(1, 1), torch.cat([z, x], 1), *z.chunk(2, 1), z.repeat(1, 2).flatten()],
    "indexing": lambda z, x: [z[:, [3, 0]], z.where(x > 0, x), z.masked_fill(x > 0, 1j), F.pad(z, (1, 2), value=3)],
    "products": lambda z, x: [z.mT @ z, torch.einsum("ab,ac->bc", z, z.conj()), F.linear(z, z[:1], z[0, :1])],
    "convolution": lambda z, x: F.conv1d(z[:, None], z[:1, None, :3], z[0, :1], padding=1),
    "reductions": lambda z, x: [
        z.sum(1),
        z.mean(),
        z.cumsum(1),
        z.norm(dim=1),
        z.var(1),
        z.diff(),
        (z * (x > 0)).any(),
    ],
    "casts": lambda z, x: [
        x.to(z.dtype),
        (z * 1j).bool(),
        z.new_ones(2),
        torch.full_like(z, 2j),
        z == z.real,
        z.isnan(),
    ],
    "written": written,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_ops_on_complex_tensors(place, name):
    torch.manual_seed(0)
    module = Function(FUNCTIONS[name])
    model = trtcore.compile(module, (numbers(3, 4), torch.randn(3, 4)), dynamic=[{0: ROWS}] * 2, options=EXACT_FLOAT32)
    for rows in (1, 6):
        args = numbers(rows, 4), torch.randn(rows, 4)
        assert_close(place.run(model)(*(each.to(place.device) for each in args)), module(*args), **CLOSE)


def test_extreme_magnitudes_neither_overflow_nor_vanish(place):
    z = torch.tensor([3e30 + 4e30j, 3e-30 - 4e-30j, 0, -1, complex(-1, -0.0), complex(torch.inf, 1), torch.nan])
    module = Function(lambda z: [z.abs(), z.angle(), z[:2] / z[:2].conj(), z[:5].sqrt()])
    results = place.run(trtcore.compile(module, (z,)))(z.to(place.device))
    assert_close(results, module(z), rtol=1e-5, atol=0, equal_nan=True, check_device=False)


class Filter(nn.Module):
    def __init__(self):
        super().__init__()
        self.response = nn.Parameter(numbers(4))

    def forward(self, z, gain):
        return {"spectrum": torch.fft.fft(z) * self.response * gain, "level": z.abs().sum()}


@pytest.mark.parametrize("exported", [False, True])
def test_complex_arguments_and_results_are_saved_and_verified(place, exported, tmp_path):
    module, args = Filter(), (numbers(3, 4), torch.tensor(2.0))
    if exported:
        rows = torch.export.Dim("rows", max=6)
        model = trtcore.compile(torch.export.export(module, args, dynamic_shapes=({0: rows}, None)))
    else:
        model = trtcore.compile(module, (trtcore.Input((ROWS, 4), "complex64"), trtcore.Input(())))
    assert model.interface.inputs[0].shape[1:] == (4, 2)
    model.save(tmp_path / "m.trtc")
    loaded = pickle.loads(pickle.dumps(trtcore.load(tmp_path / "m.trtc")))
    run, gain = place.run(loaded), args[1].to(place.device)
    for z in (numbers(5, 4), numbers(4, 2).mH):
        assert_close(run(z.to(place.device), gain), module(z, args[1]), **CLOSE)
    z = numbers(4, 2).T
    assert_close(run(z.numpy(), np.float32(2))["spectrum"], module(z, 2)["spectrum"].detach().numpy(), **CLOSE)
    assert trtcore.verify(loaded, module, args).ok
    other = Filter()
    assert not trtcore.verify(loaded, other, args, locate=not exported).ok
    with pytest.raises(trtcore.InputError, match="'z' must be complex64, but is float32"):
        run(torch.randn(3, 4, 2), gain)


def test_complex128_is_computed_in_float32(place):
    z = numbers(5, dtype=torch.complex128)
    with pytest.warns(UserWarning, match="no float64"):
        model = trtcore.compile(Function(torch.fft.ifft), (z,))
    assert_close(place.run(model)(z.to(place.device)), torch.fft.ifft(z), **CLOSE)


def test_complex_state_and_arguments_are_written_back(place):
    class Oscillator(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("phase", numbers(4))

        def forward(self, z):
            self.phase.mul_(z)
            return z.add_(self.phase).real

    module, z = Oscillator(), numbers(4)
    run, given = place.run(trtcore.compile(module, (z,))), z.clone().to(place.device)
    for _ in range(2):
        assert_close((run(given), given), (module(z), z), **CLOSE)
    with pytest.raises(trtcore.InputError, match="cannot be written"):
        run(given.conj())


def test_an_op_with_no_complex_form_is_refused_by_name_or_falls_back(place):
    module, z = Function(lambda z: torch.fft.ifft(torch.fft.fft(z).acosh() * 2)), numbers(64, 512)
    with pytest.raises(trtcore.UnsupportedOpError, match=r"(?s)aten.acosh.*no form for complex tensors"):
        trtcore.compile(module, (z,))
    model = trtcore.compile(module, (z,), fallback=True)
    assert len(model.plans) == 2
    assert_close(place.run(model)(z.to(place.device)), module(z), **CLOSE)


@pytest.mark.gpu
def test_a_bound_call_reads_and_writes_the_caller_s_complex_tensors():
    z, out = numbers(8, 1024).cuda(), numbers(8, 1024).cuda()
    model = trtcore.compile(Function(torch.fft.fft), (z,))
    call = model.bind(z, out=out)
    z.copy_(numbers(8, 1024))
    assert call().data_ptr() == out.data_ptr()
    assert_close(out, torch.fft.fft(z), rtol=0, atol=2e-3)
    with pytest.raises(trtcore.InputError, match="must be contiguous"):
        model.bind(z.conj())
