import pytest
import torch
import torch.nn.functional as F
from torch import nn

import trtcore
from tests.torch_frontend.models import Function
from trtcore import Dim, Input

PAST, NEW = Dim("past", min=0, max=40), Dim("new", max=16)


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.projection = nn.Linear(32, 64)

    def forward(self, x, past, mask):
        query, key = self.projection(x).view(2, x.shape[1], 8, 8).transpose(1, 2).chunk(2, 1)
        keys = torch.cat([past, key], 2)
        causal = torch.arange(keys.shape[2]) <= torch.arange(past.shape[2], keys.shape[2])[:, None]
        return F.scaled_dot_product_attention(query, keys, keys, causal & mask[:, None, None]), keys


def call(past, new):
    return torch.randn(2, new, 32), torch.randn(2, 4, past, 8), (torch.arange(past + new) % 3 != 1).repeat(2, 1)


def check(model, module):
    for past, new in ((0, 1), (0, 16), (1, 1), (40, 3)):
        assert trtcore.verify(model, module, call(past, new))


@pytest.mark.parametrize("example", [(5, 3), (0, 3), (0, 1)])
def test_a_decoder_takes_an_empty_cache_and_a_mask_of_past_plus_new(example):
    module = Decoder()
    check(trtcore.compile(module, call(*example), dynamic=[{1: NEW}, {2: PAST}, {1: PAST + NEW}]), module)


def test_an_input_takes_a_sum():
    module = Decoder()
    inputs = Input((2, NEW, 32)), Input((2, 4, PAST, 8)), Input((2, PAST + NEW), "bool")
    check(trtcore.compile(module, inputs, precision="fp16"), module)


def test_an_exported_program_takes_a_sum():
    module, free = Decoder(), torch.export.Dim.DYNAMIC
    program = torch.export.export(module, call(5, 3), dynamic_shapes=[{1: free}, {2: free}, {1: free}])
    check(trtcore.compile(program, dynamic=[{1: NEW}, {2: PAST}, {1: PAST + NEW}]), module)


@pytest.mark.parametrize("is_exported", [False, True])
def test_torchs_range_from_zero_stays_so(is_exported):
    class Joined(nn.Module):
        def forward(self, past, new):
            return torch.cat([past, new]).softmax(0)

    example, dynamic = (torch.randn(3, 4), torch.randn(2, 4)), [{0: torch.export.Dim("past", min=0, max=9)}, None]
    if is_exported:
        model = trtcore.compile(torch.export.export(Joined(), example, dynamic_shapes=dynamic))
    else:
        model = trtcore.compile(Joined(), example, dynamic=dynamic)
    assert trtcore.verify(model, Joined(), (torch.randn(0, 4), example[1]))


@pytest.mark.parametrize(
    "function", [lambda x: x.view(x.shape[0], -1), lambda x: x.sum(0) + (1 if x.shape[0] > 0 else 5)]
)
def test_a_model_that_treats_zero_apart_is_refused_there(function):
    x = torch.randn(3, 2, 2)
    with pytest.raises(trtcore.ConversionError, match=r"where n is 0.*min=1"):
        trtcore.convert(Function(function), (x,), dynamic=[{0: Dim("n", min=0, max=8)}])
    model = trtcore.compile(Function(function), (x,), dynamic=[{0: torch.export.Dim("n", max=8)}])
    assert trtcore.verify(model, Function(function), (x[:1],))
    with pytest.raises(trtcore.InputError, match="where n is 0"):
        model.reference(x[:0])


@pytest.mark.parametrize(
    ("dynamic", "message"),
    [
        ([{1: NEW}, {2: PAST}, {1: PAST + NEW + 1}], "size 8 on axis 1, which is not"),
        ([None, None, {1: PAST + NEW}], "does not follow from the input shapes"),
        ([{1: NEW}, {2: PAST}, {1: PAST - NEW}], "can be negative"),
    ],
)
def test_a_sum_that_does_not_fit_is_refused(dynamic, message):
    with pytest.raises(trtcore.ConversionError, match=message):
        trtcore.convert(Decoder(), call(5, 3), dynamic=dynamic)
