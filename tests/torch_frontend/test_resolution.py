"""Values that half cannot hold stay in float32, by what they feed. Each element is held to torch's float32."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import trtcore
from tests.support import relative_error
from tests.torch_frontend.models import Function

torch.manual_seed(0)
HEAD, BOXES, FLOW, WIDE = nn.Linear(16, 16), nn.Linear(16, 4), nn.Conv2d(3, 2, 1), nn.Linear(64, 64)
PLACES = torch.arange(2000.0)[:, None] * torch.logspace(0, -3, 6)
ANCHORS = torch.rand(8, 4) * 3 + 1500
OFFSETS = torch.arange(4.0) * 0.3 + 1200
LABELS, COLOURS = torch.arange(2000.0, 6000.0).view(2000, 2), torch.randn(6000)
THETA = torch.tensor([[[1.0, 0.001, 0.0007], [0.0, 1.0, 0.0]]])
ROWS, IDS, STRIP = torch.randn(8, 16), torch.tensor([1999, 1234, 1501]), torch.randn(1, 3, 4, 900)


def warped(x):
    grid = F.affine_grid(THETA, x.shape, align_corners=False) + FLOW(x).permute(0, 2, 3, 1) / 900
    return F.grid_sample(x, grid, align_corners=False)


def direction(x):
    y = HEAD(x).relu() * (x[:, :1] > 0)
    return y / y.sum(1, keepdim=True).clamp(min=1e-9)


CASES = {
    "logit": (lambda x: torch.logit((HEAD(x) + 14).sigmoid(), eps=1e-5), ROWS),
    "log of a mixture": (lambda x: (HEAD(x) * 15).softmax(1).view(8, 8, 2).sum(2).log(), ROWS),
    "guarded arc": (lambda x: (HEAD(x) + 9).tanh().clamp(max=1 - 1e-4).acos(), ROWS),
    "guarded division": (direction, ROWS),
    "root of a remainder": (lambda x: (1 - (HEAD(x) + 10).sigmoid()).sqrt(), ROWS),
    "angles": (lambda ids: PLACES[ids].sin(), IDS),
    "phase": (lambda x: (BOXES(x) + OFFSETS).cos(), ROWS),
    "table of integers": (lambda ids: LABELS[ids].long(), IDS),
    "table of indices": (lambda ids: COLOURS[LABELS[ids].long()], IDS),
    "table that is compared": (lambda ids: LABELS[ids] > 5998.5, IDS),
    "sampling": (warped, STRIP),
}


@pytest.mark.parametrize("name", CASES)
def test_a_value_keeps_the_resolution_that_its_use_needs(place, name):
    function, x = CASES[name]
    with torch.no_grad():
        result, expected = place.run(trtcore.compile(Function(function), (x,), precision="fp16"))(x), function(x)
    assert relative_error(result, expected) < 1e-2 if expected.is_floating_point() else torch.equal(result, expected)


@pytest.mark.parametrize("anchors", [ANCHORS, OFFSETS], ids=["grid", "folded into the bias"])
def test_boxes_far_from_the_origin_keep_their_fractions(place, anchors):
    module = Function(lambda x: (BOXES(x) + anchors).clamp(0, 2000))
    with torch.no_grad():
        assert (place.run(trtcore.compile(module, (ROWS,), precision="fp16"))(ROWS) - module(ROWS)).abs().max() < 0.01


@pytest.mark.parametrize("size", [12, 16], ids=["products", "fused"])
@pytest.mark.parametrize("penalty", [torch.finfo(torch.float32).min, -1e9, -1e4, -torch.inf])
def test_a_row_with_every_key_penalised_is_as_in_float32(place, penalty, size):
    sees = torch.ones(6, 6, dtype=torch.bool).tril() & (torch.arange(6) >= 2)
    arguments = *torch.randn(3, 2, 2, 6, size), torch.where(sees, 0.0, penalty)
    module = Function(F.scaled_dot_product_attention)
    assert (
        relative_error(place.run(trtcore.compile(module, arguments, precision="fp16"))(*arguments), module(*arguments))
        < 3e-3
    )


def test_a_residual_stream_stays_in_half():
    shift = torch.randn(8, 64)

    def function(x):
        x = WIDE(x) + shift
        for _ in range(3):
            x = x + WIDE(x * (x.square().mean(1, keepdim=True) + 1e-6).rsqrt())
        return x

    graph = trtcore.compile(Function(function), (torch.randn(8, 64),), precision="fp16").graph
    sums = [node.results[0] for node in graph.nodes if node.op.label == "add" and node.results[0].shape == (8, 64)]
    assert {each.dtype for each in sums} == {"float16"}


def test_a_transform_of_points_is_kept_from_tf32(place):
    points, camera = torch.rand(500, 4) * 2000, torch.randn(4, 3)
    module = Function(lambda points: points @ camera)
    assert relative_error(place.run(trtcore.compile(module, (points,)))(points), module(points)) < 1e-6
