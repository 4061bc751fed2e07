"""TensorRT's own group norm has several kernels, and picks one by the sizes and by the layers around it."""

import numpy as np
import pytest

from tests.differential.draws import Draws
from tests.differential.networks import Network
from tests.differential.trials import trial
from tests.kernels.cases import ACTIVATIONS, pointwise
from trtcore import Dim
from trtcore.sdk import Builder

SIDE = Dim("side", 4, 32, 48)
SIZES = {  # the shape, and the groups
    "usual": ((2, 128, 64, 64), 32),
    "groups of ten": ((2, 320, 33, 31), 32),
    "tiny": ((1, 128, 2, 2), 32),
    "odd channels": ((1, 12, 33, 33), 3),
    "groups of two": ((3, 64, 40, 40), 32),
    "one group": ((2, 64, 50, 50), 1),
    "instances": ((4, 64, 50, 50), 64),
    "many channels": ((2, 2560, 8, 8), 32),
    "large batch": ((40, 256, 14, 14), 32),
    "volume": ((2, 64, 8, 20, 20), 8),
    "dynamic batch": ((Dim("batch", 1, 2, 5), 128, 32, 32), 32),
    "dynamic image": ((2, 128, SIDE, SIDE), 32),
}


def verdict(shape, groups, mode, before=pointwise, after=pointwise):
    b, draws = Builder(), Draws(0)
    x = before(b, draws, b.input("x", shape))
    normed = b.group_norm(x, groups, draws.normal(x.shape[1]), draws.normal(x.shape[1]))
    graph = b.finish(after(b, draws, ACTIVATIONS["silu"](b, normed)))
    ends = {tuple((x.name, int(getattr(x, end))) for x in graph.interface.dim_sources) for end in ("lowest", "highest")}
    calls = [[draws.normal(*graph.interface.input_shapes(dict(dims))[0])] for dims in sorted(ends)]
    return trial(Network(graph, mode, calls), on_gpu=True)


@pytest.mark.gpu
@pytest.mark.parametrize("mode", ["fp16", "fp32", "bf16"])
@pytest.mark.parametrize("name", SIZES)
def test_it_is_right_between_convolutions(name, mode):
    found = verdict(*SIZES[name], mode)
    assert found.kind == "right", found.detail


@pytest.mark.gpu
@pytest.mark.parametrize(("mode", "scale", "offset"), [("fp16", 4000, 0), ("fp16", 1, 8), ("fp32", 1, 100)])
@pytest.mark.parametrize("name", ["usual", "instances", "odd channels"])
def test_its_sums_neither_overflow_nor_cancel(name, mode, scale, offset):
    def before(b, draws, x):
        return b.conv(x, np.eye(x.shape[1], dtype="f")[..., None, None] * scale, np.full(x.shape[1], offset, "f"))

    found = verdict(*SIZES[name], mode, before)
    assert found.kind == "right", found.detail


@pytest.mark.gpu
@pytest.mark.parametrize("side", ["before", "after"])
def test_it_loads_at_the_border_of_an_engine(side):
    found = verdict((1, 512, 64, 64), 32, "fp16", **{side: lambda b, draws, x: x})
    assert found.kind == "right", found.detail
