"""Sizes and scales at which torch's kernels read other pixels than its formula says."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import trtcore
from tests.torch_frontend.models import Function


@pytest.mark.parametrize(
    ("shape", "settings"),
    [
        ((1, 2, 30), {"scale_factor": 1.02, "mode": "linear"}),
        ((1, 2, 20, 9), {"scale_factor": (1.03, 2.5), "mode": "bilinear"}),
        ((1, 1, 5, 6, 7), {"scale_factor": 1.1, "mode": "trilinear"}),
        ((1, 2, 20, 9), {"scale_factor": 1.03, "mode": "bicubic"}),
        ((1, 2, 9, 9), {"scale_factor": (1.1, 2.1), "mode": "nearest"}),
        ((1, 2, 90, 9), {"scale_factor": (1.01, 7), "mode": "nearest"}),
        ((1, 3, 2), {"size": 47, "mode": "nearest-exact"}),
        ((1, 3, 2, 4), {"size": (97, 94), "mode": "nearest-exact"}),
        ((1, 3, 2, 4), {"size": (41, 82), "mode": "nearest-exact"}),
        ((1, 1, 2, 2, 4), {"size": (55, 3, 82), "mode": "nearest-exact"}),
    ],
)
def test_a_resize_reads_the_pixels_that_torch_does(place, shape, settings):
    module, x = Function(lambda x: F.interpolate(x, **settings)), torch.randn(shape, device=place.device)
    assert_close(place.run(trtcore.compile(module, (x,)))(x), module(x), rtol=1e-4, atol=1e-4)


def test_a_dynamic_axis_is_copied_at_the_sizes_that_a_scale_leaves_alone(place):
    module = Function(lambda x: F.interpolate(x, scale_factor=1.125, mode="linear"))
    model = trtcore.compile(module, (torch.randn(1, 2, 20),), dynamic=[{2: trtcore.Dim("length", 2, 20, 40)}])
    for x in (torch.randn(1, 2, length) for length in (3, 7, 8, 33)):
        assert_close(place.run(model)(x), module(x), rtol=1e-4, atol=1e-4)
