"""Forms that only torch has, beyond the conformance cases.

Each takes the inputs of `examples` that it names, whose first axis is dynamic.
"""

import inspect
import math

import torch
import torch.nn.functional as F
from torch import nn

import trtcore
from tests.support import EXACT_FLOAT32, assert_same
from tests.torch_frontend.models import Function

ROWS = trtcore.Dim("rows", min=1, opt=3, max=5)
torch.manual_seed(0)
WEIGHT, ROW = torch.randn(4, 6), torch.randn(6)


def examples(rows):
    return {
        "x": torch.randn(rows, 6),
        "y": torch.randn(rows, 6),
        "h": torch.randn(rows, 6).half(),
        "k": torch.randint(-9, 9, (rows, 6)),
        "small": torch.randint(0, 256, (rows, 6), dtype=torch.uint8),
        "on": torch.rand(rows, 6) > 0.5,
        "at": torch.rand(rows, 6).argsort()[:, :2],
        "line": torch.randn(rows, 4, 9),
        "image": torch.randn(rows, 4, 7, 8),
    }


def assigned(x, y, at):
    x = x.clone()
    x[:, 1::2] = y[:, :3]
    x[:, -1] += 1
    x[torch.arange(x.shape[0]), at[:, 0]] = 7.0
    x[y > 1] = -1.0
    return x


OP_CASES = {
    "add_operator": lambda x, y, k: (x + y, x + 2, 2.5 + x, k + 1, k + 0.5, x + k, x + ROW, x + x.shape[0]),
    "add_alpha": lambda x, y, k: [
        torch.add(x, other, alpha=alpha) for other in (y, k, 3, ROW) for alpha in (0, -2, 0.3)
    ],
    "add_alpha_on_integers": lambda k, small, on: (
        k.add(k, alpha=-3),
        small.add(200, alpha=2),
        on.add(~on, alpha=False),
        k.add(on, alpha=5),
    ),
    "add_halves": lambda h, x: (
        h + 0.1,
        h + x,
        h + x.sum(),
        torch.add(h * 9000, h * 9000, alpha=-1.5),
        h.add(3, alpha=0.25),
    ),
    "add_in_place": lambda x, y: x.clone().add_(y, alpha=2).add_(1),
    "arithmetic": lambda x, y, k: (
        x - y,
        1 - x,
        torch.sub(x, y, alpha=3),
        x * k,
        x / y,
        k / 4,
        -x,
        x**2,
        2**x,
        k**3,
        x / math.sqrt(2),
    ),
    "sizes": lambda x: (
        x / x.shape[0],
        x * x.shape[0] ** -0.5,
        x.new_ones(x.numel() // 2 - x.shape[0] % 2),
        x[:, -x.shape[0] :],
    ),
    "logic": lambda x, k, on: (
        x > k,
        x <= 0,
        k != 2,
        k >= 2.5,
        on & (k < 0),
        on ^ True,
        ~on,
        x.logical_or(k),
        x.isnan(),
    ),
    "bits": lambda k, small: (k & 6, k | small, small ^ 255, ~k, ~small),
    "choices": lambda x, y, k, on: (
        x.where(on, y),
        x.masked_fill(on, -math.inf),
        x.clamp(max=y),
        k.clamp(-1.5, 2),
        x.maximum(k),
        x.tril(),
    ),
    "activation_settings": lambda x: (
        F.softplus(x, 2, 1),
        F.hardtanh(x, -0.2, 0.4),
    ),
    "factories": lambda x: (
        torch.arange(x.shape[0]),
        torch.arange(1, 2, 0.25),
        torch.zeros_like(x),
        x.new_full((2,), 3),
        torch.tensor([1, 2]),
    ),
    "indexing": lambda x, at, image: (
        x.scatter(1, at, x),
        x.scatter(1, at, 2.0),
        image[:, [0, 2], :, [1, -1]],
        x.index_select(1, at[0]),
    ),
    "assignment": assigned,
    "reductions": lambda x, k, on: (
        x.sum(),
        x.mean(0),
        x.prod(1),
        x.amin((0, 1)),
        *k.max(1),
        k.argmin(),
        on.sum(1),
        on.any(0),
        on.all(),
        k.cumsum(1),
        k.diff(2, 1, prepend=k[:, :1], append=k),
        (k > 1).diff(),
    ),
    "statistics": lambda x: (
        x.var(1),
        x.std(1, correction=0),
        *torch.var_mean(x, 1),
        x.norm(dim=1),
        F.normalize(x),
        x.logsumexp(1),
        *x.topk(2),
        *x.sort(),
    ),
    "products": lambda x: (
        F.linear(x, WEIGHT, ROW[:4]),
        F.linear(x, ROW),
        torch.addmm(ROW, x[:, :4], WEIGHT, beta=2, alpha=-1),
    ),
    "pools_beyond_the_image": lambda image: (
        F.avg_pool2d(image, 1280, ceil_mode=True),
        F.avg_pool2d(image, (400, 2), padding=1, ceil_mode=True),
        F.max_pool2d(image, 640, padding=(1, 0), ceil_mode=True),
    ),
    "pools": lambda image, line: (
        F.max_pool2d(image, 2, 2, 1, ceil_mode=True),
        F.avg_pool2d(image, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(image, 2, divisor_override=3),
        F.avg_pool1d(line, 2),
        F.max_pool2d(image[0], 3),
        F.adaptive_avg_pool2d(image, (3, None)),
        F.adaptive_max_pool2d(image, 3),
    ),
    "resizes": lambda image: [
        F.interpolate(image + 5, scale_factor=1.7, mode=mode)
        for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")
    ],
    "pads": lambda image: [
        F.pad(image, (2, -1, 0, 3), mode) for mode in ("constant", "reflect", "replicate", "circular")
    ],
}
LAYERS = {
    "conv_same": (nn.Conv2d(4, 6, (2, 3), padding="same", dilation=(1, 2), groups=2), "image"),
    "conv_circular": (nn.Conv1d(4, 3, 3, 2, padding=2, padding_mode="circular"), "line"),
    "transformer_layer": (nn.TransformerEncoderLayer(9, 3, 16, batch_first=True), "line"),
}
NAMES = [*OP_CASES, *LAYERS]


def check_op_case(name, run):
    """`run(model)` gives the function to compare with torch."""
    if name in LAYERS:
        module, *names = LAYERS[name]
    else:
        module, names = Function(OP_CASES[name]), list(inspect.signature(OP_CASES[name]).parameters)
    torch.manual_seed(0)
    calls = [[examples(rows)[each] for each in names] for rows in (3, 1, 5)]
    model = trtcore.compile(module.eval(), calls[0], dynamic=[{0: ROWS}] * len(names), options=EXACT_FLOAT32)
    for args in calls:
        with torch.no_grad():
            results = [
                [each] if isinstance(each, torch.Tensor) else each for each in (run(model)(*args), module(*args))
            ]
        for actual, expected in zip(*results, strict=True):
            assert_same(actual, expected)
