"""A declared range is covered, or the conversion says which sizes are lost and where."""

import itertools
import warnings

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

import trtcore
from tests.torch_frontend.models import Function
from trtcore import ConversionError, Dim, InputError
from trtcore_torch import RangeWarning

ROWS = Dim("rows", max=8)
pytestmark = pytest.mark.filterwarnings("error::trtcore_torch.RangeWarning")


def assert_takes(model, module, shapes):
    for shape in shapes:
        x = torch.randn(shape)
        assert_close(model.reference(x), module(x).detach(), rtol=1e-4, atol=1e-5)


class Positions(nn.Module):
    """As in a ViT, whose table is resized unless the image has the size that it was trained at."""

    def __init__(self):
        super().__init__()
        self.patches, self.table = nn.Conv2d(3, 4, 4, 4), nn.Parameter(torch.randn(1, 4, 3, 3))

    def forward(self, x):
        x = self.patches(x)
        is_native = x.shape[2] * x.shape[3] == 9 and x.shape[2] == x.shape[3]
        return x + (self.table if is_native else F.interpolate(self.table, x.shape[2:], mode="bilinear"))


@pytest.mark.parametrize("example", [(12, 12), (12, 20)])
def test_a_branch_that_only_spares_work_on_weights_loses_no_size(example):
    module, sides = Positions(), {axis: Dim(f"side{axis}", min=8, max=24, multiple_of=4) for axis in (2, 3)}
    model = trtcore.compile(module, (torch.randn(2, 3, *example),), dynamic=[{0: ROWS, **sides}])
    assert_takes(model, module, ((1, 3, *each) for each in itertools.product(range(8, 25, 4), repeat=2)))


def test_int_and_len_leave_a_size_dynamic():
    def function(x):
        assert isinstance(3, int)
        return F.interpolate(x, (int(x.shape[2] // 4 * 2), int("6") + len(x[0, 0]) + len("ab")), mode="bilinear")

    model = trtcore.compile(function, (torch.randn(1, 1, 16, 5),), dynamic=[{2: Dim("height", min=8, max=40)}])
    assert_takes(model, function, ((1, 1, height, 5) for height in (8, 13, 40)))
    assert not globals().keys() & {"int", "len"}


def test_what_torch_assumes_about_strides_loses_no_batch_of_one():
    class Attends(nn.Module):
        def __init__(self):
            super().__init__()
            self.attention, self.down = nn.MultiheadAttention(4, 1, batch_first=True), nn.Conv2d(4, 4, 3, 2, 1)

        def forward(self, x):
            x = F.pad(self.down(x), (1, 1, 1, 1)).flatten(2).mT
            return x + self.attention(x, x, x, need_weights=False)[0]

    module, sides = Attends().eval(), {axis: Dim(f"side{axis}", min=8, max=16, multiple_of=4) for axis in (2, 3)}
    model = trtcore.compile(module, (torch.randn(2, 4, 8, 12),), dynamic=[{0: ROWS, **sides}])
    assert_takes(model, module, [(1, 4, 8, 8), (1, 4, 16, 12), (5, 4, 12, 8)])


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1 if x.shape[0] % 2 == 0 else x - 1,
        # These give the same values on the examples, and others elsewhere.
        lambda x: x + 1 if x.shape[0] % 2 == 0 else x.clamp(max=100) + 1,
        lambda x: x.clamp(max=100 if x.shape[0] % 2 == 0 else 200),
    ],
)
def test_lost_sizes_are_told_with_their_line(function):
    told = (
        r"refuse 4 of the 8 sizes of rows \(rows = 3; rows = 5.* is a multiple of 2 at .*test_ranges\.py:\d+ \(lambda"
    )
    with pytest.warns(RangeWarning, match=told) as caught:
        model = trtcore.compile(Function(function), (torch.randn(4, 3),), dynamic=[{0: ROWS}])
    assert [each.filename for each in caught if each.category is RangeWarning] == [__file__]
    with pytest.raises(InputError, match=r"of shape \[3, 3\]: the model was traced assuming \S+ is a multiple of 2"):
        model.reference(torch.randn(3, 3))


def test_a_branch_that_the_examples_do_not_reach_is_not_taken_for_harmless():
    def function(x):
        return -x if x.shape[0] == 5 and x.shape[1] > 6 else x + 0

    with pytest.warns(RangeWarning, match="rows = 5"):
        model = trtcore.compile(function, (torch.randn(4, 3),), dynamic=[{0: ROWS, 1: Dim("columns", max=9)}])
    with pytest.raises(InputError):
        model.reference(torch.randn(5, 8))


def test_the_remedy_for_lost_sizes_works():
    module = Function(lambda x: x + 1 if x.shape[0] % 2 == 0 else x - 1)
    model = trtcore.compile(module, (torch.randn(4, 3),), dynamic=[{0: Dim("rows", max=8, multiple_of=2)}])
    assert_takes(model, module, [(2, 3), (8, 3)])


def test_sizes_that_the_module_cannot_take_are_no_loss():
    with warnings.catch_warnings(action="error", category=RangeWarning):
        model = trtcore.compile(lambda x: x.view(-1, 2) * 2, (torch.randn(6),), dynamic=[{0: Dim("n", min=4, max=12)}])
    assert model.reference(torch.ones(8)).shape == (4, 2)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: sum(x[i] * i for i in range(len(x))), r"fixes it at 4 at .*test_ranges\.py:\d+ \(.*range\(len"),
        (lambda x: x * 2 if x.shape[0] == 4 else x, r"fixes it at 4 at .*test_ranges\.py"),
        (lambda x: x * 2 if x.shape[0] // 2 * 2 == x.shape[0] == 4 else x, r"fixes it at 4 at .*test_ranges\.py"),
        (lambda x: x * 2 if x.shape[0] < 6 else x, r"test_ranges\.py.*narrow the range to 1\.\.5"),
    ],
)
def test_a_refusal_names_the_line(function, message):
    with pytest.raises(ConversionError, match=message):
        trtcore.convert(function, (torch.randn(4, 3),), dynamic=[{0: ROWS}])


def test_assertions_on_data_are_dropped():
    def function(x, sizes):
        torch._check_tensor_all(sizes.sum() == x.shape[0])
        torch._check((sizes > 0).all().item())
        return x * 2

    model = trtcore.compile(function, (torch.randn(5, 3), torch.tensor([2, 3])), dynamic=[{0: ROWS}])
    assert_close(model.reference(torch.ones(2, 3), torch.tensor([0, 9])), torch.full((2, 3), 2.0))
