"""`refit` of a model of format 2 whose ops convert to other layers now."""

import dataclasses
import lzma
from pathlib import Path

import pytest
import torch
from torch import nn

import trtcore
from tests.support import assert_same
from trtcore.api.conversion import imported_like
from trtcore.compiler.matching import may_be_converted_anew

X = torch.randn(4, 8, generator=torch.Generator().manual_seed(0))


class Pooled(nn.Module):
    def __init__(self, seed, activation=torch.tanh, width=8):
        super().__init__()
        torch.manual_seed(seed)
        self.linear, self.activation = nn.Linear(8, width), activation

    def forward(self, x):
        x = self.activation(self.linear(x))
        return x.new_zeros(2, x.shape[1]).index_add(0, torch.tensor([0, 1, 1, 0]), x).sort(dim=1, stable=True)[0]


@pytest.fixture
def released(tmp_path):
    packed = Path(__file__).parents[1] / "fixtures" / "format-2-scatter.trtc.xz"
    (tmp_path / "m.trtc").write_bytes(lzma.decompress(packed.read_bytes()))
    return trtcore.load(tmp_path / "m.trtc")


@pytest.mark.parametrize(
    ("source", "is_the_same"), [(Pooled(1), True), (Pooled(1, torch.sigmoid), False), (Pooled(1, width=6), False)]
)
def test_only_the_same_model_is_converted_anew(released, source, is_the_same):
    assert may_be_converted_anew(released.contents(), imported_like(released, source.eval())) == is_the_same


@pytest.mark.gpu
def test_it_gets_new_weights_again_and_again(released):
    released.options = dataclasses.replace(released.options, refittable=True)  # the file was built with no GPU
    model = released
    for source in (Pooled(1).eval(), Pooled(2).eval()):
        model = trtcore.refit(model, source)
        assert_same(model(X), source(X).detach(), 5e-3)
    with pytest.raises(trtcore.ConversionError, match="more than its weights"):
        trtcore.refit(released, Pooled(1, torch.sigmoid).eval())
