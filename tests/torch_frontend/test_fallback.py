import pytest
import torch
from torch import nn
from torch.testing import assert_close

import trtcore
from tests.support import EXACT_FLOAT32, labels, relative_error
from tests.torch_frontend.models import Function

ROWS = trtcore.Dim("rows", max=8)
torch.manual_seed(0)


class Between(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.first, self.function, self.last = nn.Linear(8, 8), function, nn.Linear(8, 2)

    def forward(self, x):
        return self.last(self.function(self.first(x)))


def in_a_branch(x):
    return torch.cond(x.sum() > 0, lambda x: x.abs().lgamma() * 2, lambda x: x.digamma().tanh(), (x,))


def distinct_rows(x):
    """Of 40 elements, which is more than `unique` orders."""
    return x.round().repeat(1, 5).unique(dim=0)


# Each with the number of engines around it.
MIDDLES = {
    "no_converter": (lambda x: x.exp().lgamma(), 2),
    "two_side_by_side": (lambda x: x.exp().lgamma() + x.exp().digamma(), 2),
    "complex_between": (lambda x: torch.fft.ifft(torch.fft.fft(x).asinh() * 1j).imag, 2),
    "sizes_as_arguments": (lambda x: torch.special.zeta(x.exp() + 2, x.shape[0] + 1), 2),
    "mask": (lambda x: x[x[:, 0] > 0.3].exp().lgamma(), 2),
    "mask_of_nothing": (lambda x: x[x[:, 0] > 99].lgamma(), 2),
    "size_without_limit": (lambda x: distinct_rows(x)[:, :8], 1),
    "only_a_count_is_read": (lambda x: x * (x.exp().lgamma() > 0).nonzero().shape[0] / 8, 2),
    "only_an_unlimited_size_is_read": (lambda x: x * distinct_rows(x).shape[0], 2),
    "in_a_branch": (in_a_branch, 2),
    "beyond_tensorrt": (lambda x: torch.linalg.inv(x[:, :1, None].square() + 2 * torch.eye(257))[:, 0, :8], 2),
    "too_little_between": (lambda x: (x.exp().lgamma() + 2).lgamma(), 2),
}


@pytest.mark.parametrize("name", MIDDLES)
def test_what_tensorrt_cannot_run_goes_outside(place, name):
    torch.manual_seed(0)
    function, engine_count = MIDDLES[name]
    module, settings = Between(function), {"args": (torch.randn(3, 8),), "dynamic": [{0: ROWS}]}
    model = trtcore.compile(module, **settings, fallback=True, options=EXACT_FLOAT32)
    assert len(model.plans) == model.partition.engine_count == labels(model.graph).count("segment") == engine_count
    assert not model.partition.is_whole
    for rows in (1, 8):
        x = torch.randn(rows, 8)
        assert_close(place.run(model)(x.to(place.device)), module(x).to(place.device), rtol=1e-4, atol=1e-4)
    assert_close(place.run(model)(x.numpy()), module(x).detach().numpy(), rtol=1e-4, atol=1e-4)


WHOLE = {
    "mask": lambda x: x[x[:, 0] > 0.3],
    "mask_of_nothing": lambda x: x[x[:, 0] > 99],
    "only_a_count_is_read": lambda x: x * (x > 0).nonzero().shape[0] / 8,
    "long_sort": lambda x: x.repeat(1, 500).sort(1).values[:, ::500],
}


@pytest.mark.parametrize("name", WHOLE)
def test_a_model_with_no_step_in_its_framework_saves(place, name, tmp_path):
    torch.manual_seed(0)
    module, settings = Between(WHOLE[name]), {"args": (torch.randn(3, 8),), "dynamic": [{0: ROWS}]}
    trtcore.compile(module, **settings, fallback=True, options=EXACT_FLOAT32).save(tmp_path / "m.trtc")
    run, x = place.run(trtcore.load(tmp_path / "m.trtc")), torch.randn(8, 8)
    assert_close(run(x.to(place.device)), module(x).to(place.device), rtol=1e-4, atol=1e-4)


def test_a_model_with_a_framework_s_step_calibrates_and_specialises(place):
    torch.manual_seed(0)
    module, x = Between(MIDDLES["two_side_by_side"][0]), torch.randn(8, 8) / 2
    options = trtcore.BuildOptions(specialise=[{"rows": 8}])
    model = trtcore.compile(
        module, (x,), dynamic=[{0: ROWS}], precision="fp16", calibration=[x], fallback=True, options=options
    )
    assert len(model.specialised_shapes) == 2
    largest = module.first(x).abs().max().item()
    assert any(size == pytest.approx(largest, rel=5e-3) for size in model.scales.largest.values())
    assert relative_error(place.run(model)(x.to(place.device)), module(x)) < 1e-2


def test_the_dry_run_gives_the_same_report_and_saving_is_refused(tmp_path):
    module, x = Between(MIDDLES["too_little_between"][0]), torch.randn(3, 8)
    model, report = trtcore.compile(module, (x,), fallback=True, precision="fp16"), trtcore.partition(module, (x,))
    assert report == model.partition
    assert [part.in_engine for part in report.parts] == [True, False, True]
    assert all(text in str(report) for text in ("aten.lgamma.default (2 uses)", "too little work", __file__))
    assert trtcore.verify(model, module, (x,)).ok
    with pytest.raises(trtcore.FileError, match=r"(?s)cannot be saved.*lgamma"):
        model.save(tmp_path / "m.trtc")
    assert not list(tmp_path.iterdir())


def test_a_model_that_converts_whole_is_one_engine(tmp_path):
    model = trtcore.compile(Function(torch.relu), (torch.ones(2),), fallback=True)
    assert (model.partition.is_whole, labels(model.graph)) == (True, ["relu"])
    model.save(tmp_path / "m.trtc")


def test_results_share_no_memory_and_arguments_are_written_back(place):
    def function(x, y):
        return y.copy_(x.exp().lgamma()), x

    x, y = torch.rand(2, device=place.device), torch.zeros(2, device=place.device)
    results = place.run(trtcore.compile(Function(function), (x, y), fallback=True))(x, y)
    assert_close((y, *results), (x.exp().lgamma(), y, x), rtol=1e-4, atol=1e-5)
    assert results[1].data_ptr() != x.data_ptr()


def test_a_weight_that_the_ir_cannot_hold_follows_the_caller_s_device(place):
    class Filter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("response", torch.arange(8, dtype=torch.int16))

        def forward(self, x):
            return x * self.response.flip(0)

    module, x = Between(Filter()), torch.randn(3, 8)
    model = trtcore.compile(module, (x,), fallback=True, options=EXACT_FLOAT32)
    assert_close(place.run(model)(x.to(place.device)), module(x).to(place.device), rtol=1e-4, atol=1e-4)


def test_a_result_that_the_ir_cannot_hold_is_still_refused():
    with pytest.raises(trtcore.UnsupportedOpError, match="the type of this result"):
        trtcore.compile(Function(torch.Tensor.short), (torch.ones(2),), fallback=True)


def test_torchvision_s_detection_ops(place):
    ops = pytest.importorskip("torchvision.ops")

    def detect(image, boxes, scores):
        pooled = ops.roi_align(image, [boxes], 2, 0.5, aligned=True)
        return pooled, pooled[ops.nms(boxes, scores, 0.3)]

    torch.manual_seed(0)
    args = torch.rand(1, 3, 9, 9), (torch.rand(6, 2, 2) * 16).sort(1).values.flatten(1), torch.rand(6)
    model = trtcore.compile(Function(detect), args, fallback=True, options=EXACT_FLOAT32)
    results = place.run(model)(*(each.to(place.device) for each in args))
    assert_close(results, detect(*args), check_device=False, rtol=1e-4, atol=1e-5)


@torch.library.custom_op("tests::with_a_spare", mutates_args=())
def with_a_spare(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return x.exp(), x.new_empty(0)


with_a_spare.register_fake(lambda x: (torch.empty_like(x), x.new_empty(x.shape[0])))


def test_an_unread_result_need_not_have_its_traced_shape(place):
    """As with `unique`, whose spare results are empty on a GPU and filled on the CPU."""
    module, x = Between(lambda x: with_a_spare(x)[0]), torch.randn(3, 8)
    model = trtcore.compile(module, (x,), dynamic=[{0: ROWS}], fallback=True, options=EXACT_FLOAT32)
    assert_close(place.run(model)(x.to(place.device)), module(x).to(place.device), rtol=1e-4, atol=1e-4)
