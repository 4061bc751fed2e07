"""What people pass to `compile`: functions, methods, defaults, constants and dataclasses."""

import dataclasses
import functools

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import trtcore
from tests.support import EXACT_FLOAT32
from trtcore import ConversionError, InputError
from trtcore_torch import Constant
from trtcore_torch.layer import CompiledLayer


class Codec(nn.Module):
    width = 4

    def __init__(self):
        super().__init__()
        self.down, self.up = nn.Linear(4, 2), nn.Linear(2, 4)

    def forward(self, x, shift=None, *, scale=1.0, as_tuple=False):
        y = self.down(x if shift is None else x + shift) * scale
        return (y,) if as_tuple else y

    def decode(self, z, gain=2):
        return self.up(z) * gain


@pytest.mark.parametrize(
    "source_of",
    [lambda m: m.decode, lambda m: lambda z: m.decode(z).relu(), lambda m: functools.partial(m.decode, gain=3)],
    ids=["method", "function", "partial"],
)
def test_a_function_is_a_source(source_of, place):
    source = source_of(Codec().to(place.device))
    z = torch.randn(5, 2, device=place.device)
    model = trtcore.compile(source, (z[:3],), dynamic={"z": {0: trtcore.Dim("n", max=8)}}, options=EXACT_FLOAT32)
    assert_close(place.run(model)(z=z), source(z).detach(), rtol=1e-4, atol=1e-5)
    assert trtcore.verify(model, source, (z,)).ok


def test_a_function_that_knows_no_torch_is_left_to_other_frontends():
    with pytest.raises(ConversionError, match="no frontend takes a function"):
        trtcore.convert(dataclasses.replace, (torch.ones(2),))


def test_a_method_s_layers_keep_their_names():
    assert "up" in trtcore.convert(Codec().decode, (torch.randn(3, 2),)).names


def test_a_function_s_modules_are_left_as_they_were():
    norm = nn.BatchNorm1d(3)
    with pytest.raises(ConversionError, match=r"Call \.eval\(\)"):
        trtcore.compile(lambda x: norm(x) + 1, (torch.randn(4, 3),))
    assert type(norm.running_mean) is torch.Tensor
    assert not norm.running_mean.any()


def test_defaults_may_be_passed_or_left_out(tmp_path):
    module, x = Codec(), torch.randn(3, 4)
    trtcore.compile(module, (x,), kwargs={"as_tuple": False}).save(tmp_path / "m.trtc")
    model = trtcore.load(tmp_path / "m.trtc")
    for result in model.reference(x), model.reference(x, None), model.reference(x, scale=1.0, as_tuple=False):
        assert_close(result, module(x).detach())
    for wrong in {"scale": 2.0}, {"shift": x}, {"as_tuple": True}, {"scale": True}:
        with pytest.raises(InputError, match=next(iter(wrong))):
            model.reference(x, **wrong)


def test_an_argument_that_was_not_at_its_default_must_be_repeated():
    model = trtcore.compile(Codec(), (torch.randn(3, 4),), kwargs={"scale": 2.0})
    with pytest.raises(InputError, match="'scale' is missing"):
        model.reference(torch.randn(3, 4))


def by_segments(lengths, x):
    ends = torch.cat([torch.zeros(1, dtype=torch.long), lengths.cumsum(0)]).unique_consecutive().tolist()
    parts = [x[:, start:end].softmax(1) for start, end in zip(ends, ends[1:], strict=False)]  # noqa: RUF007
    return torch.cat(parts, 1) + torch.arange(len(lengths)).repeat_interleave(lengths)


def test_a_constant_may_steer_python(tmp_path):
    lengths, x = torch.tensor([2, 0, 4]), torch.randn(3, 6)
    with pytest.raises(ConversionError, match=r"test_functions\.py(.|\n)*lengths .*trtcore_torch\.Constant"):
        trtcore.compile(by_segments, (lengths, x))
    model = trtcore.compile(by_segments, (Constant(lengths), x), dynamic=[None, {0: trtcore.Dim("n", max=8)}])
    assert trtcore.verify(model, by_segments, (lengths, x)).ok
    model.save(tmp_path / "m.trtc")
    model = trtcore.load(tmp_path / "m.trtc")
    assert_close(model.reference(lengths, x[:1]), by_segments(lengths, x[:1]))
    with pytest.raises(InputError, match=r"lengths is the constant \[2, 0, 4\]"):
        model.reference(torch.tensor([3, 0, 3]), x)


@pytest.mark.parametrize(
    ("function", "constant", "message"),
    [
        (lambda n, x: x + n.add_(1), lambda: Constant(torch.ones(3)), "writes"),
        (lambda n, x: (n * 2).add_(x), lambda: Constant(torch.ones(3)), "writes"),
        (lambda n, x: x + n[0], lambda: [Constant(torch.ones(3))], "whole argument"),
        (lambda n, x: x + n, lambda: Constant(3), "holds a tensor"),
    ],
)
def test_a_misused_constant_is_refused(function, constant, message):
    with pytest.raises(ConversionError, match=message):
        trtcore.convert(function, (constant(), torch.randn(3)))


@dataclasses.dataclass(frozen=True)
class Doubled:
    values: torch.Tensor
    total: torch.Tensor = dataclasses.field(init=False)

    def __post_init__(self):
        object.__setattr__(self, "values", self.values * 2)
        object.__setattr__(self, "total", self.values.sum())


@dataclasses.dataclass(slots=True)
class Scaled:
    values: torch.Tensor
    factor: dataclasses.InitVar[float]

    def __post_init__(self, factor):
        self.values = self.values * factor


@pytest.mark.parametrize("function", [lambda x: Doubled(x + 1), lambda x: Scaled(x, 3.0)])
def test_a_result_may_be_any_dataclass(function):
    x = torch.randn(3)
    result, expected = trtcore.compile(function, (x,)).reference(x), function(x)
    assert type(result) is type(expected)
    assert_close(dataclasses.asdict(result), dataclasses.asdict(expected))


def test_a_compiled_layer_has_the_attributes_of_its_source():
    module = Codec()
    layer = CompiledLayer(trtcore.compile(module, (torch.randn(3, 4),)), like=module)
    assert layer.width == 4
    assert not list(layer.parameters())
