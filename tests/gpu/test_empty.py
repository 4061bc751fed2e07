import pytest
import torch
import torch.nn.functional as F
from torch import nn

import trtcore
from tests.support import relative_error

pytestmark = pytest.mark.gpu
PAST, NEW = trtcore.Dim("past", min=0, max=512), trtcore.Dim("new", max=64)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.projection = nn.Linear(512, 1024)

    def forward(self, x, past, mask):
        query, key = self.projection(x).view(2, x.shape[1], 16, 64).transpose(1, 2).chunk(2, 1)
        keys = torch.cat([past, key], 2)
        return F.scaled_dot_product_attention(query, keys, keys, mask[:, None, None]), keys, past * 2


def call(past, new):
    return torch.randn(2, new, 512), torch.randn(2, 8, past, 64), (torch.arange(past + new) % 3 != 1).repeat(2, 1)


@pytest.mark.parametrize("precision", [None, "fp16"])
def test_a_decoder_starts_from_an_empty_cache(precision):
    module, dynamic = Decoder(), [{1: NEW}, {2: PAST}, {1: PAST + NEW}]
    model = trtcore.compile(module, call(20, 8), dynamic=dynamic, precision=precision)
    for past, new in ((0, 33), (33, 1), (0, 1), (512, 64)):
        arguments = call(past, new)
        on_gpu, expected = [each.cuda() for each in arguments], module(*arguments)
        for actual in (model(*arguments), model(*on_gpu), model(*on_gpu), model.bind(*on_gpu)()):
            assert actual[2].shape == expected[2].shape
            assert max(map(relative_error, actual[:2], expected[:2])) < 5e-3


@pytest.mark.parametrize("kernels", [False, True])
def test_an_empty_batch_comes_before_and_between_others(kernels):
    module = nn.Sequential(nn.Linear(256, 512), nn.GELU(), nn.Linear(512, 256), nn.LayerNorm(256))
    dynamic, options = [{0: torch.export.Dim("batch", max=8)}], trtcore.BuildOptions(kernels=kernels, check=False)
    model = trtcore.compile(module, (torch.randn(4, 128, 256),), dynamic=dynamic, precision="fp16", options=options)
    for batch in (0, 0, 0, 4, 0, 1):
        x = torch.randn(batch, 128, 256)
        for actual in (model(x), model(x.cuda()), model.bind(x.cuda())()):
            assert actual.shape == x.shape
            assert not batch or relative_error(actual, module(x)) < 5e-3


def test_empty_tensors_go_through_dlpack():
    cupy = pytest.importorskip("cupy")
    model = trtcore.compile(nn.ReLU(), [trtcore.Input((3, PAST))])
    for width in (0, 0, 5):
        assert cupy.array_equal(model(-cupy.ones((3, width), "float32")), cupy.zeros((3, width)))
