import torch
from torch import nn

from tests.torch_frontend import accelerating
from trtcore_torch.weight_watch import WriteWatch

seeded = accelerating.seeded_with_no_gradients


def test_the_watch_sees_any_write_and_another_watch_does_not_hide_it(place):
    weight = nn.Parameter(torch.randn(4, 4, device=place.device))
    watch = WriteWatch([weight])
    assert torch._C._is_cow_tensor(weight)
    assert nn.functional.linear(torch.ones_like(weight), weight).shape == (4, 4)
    assert watch.is_untouched()
    with torch.inference_mode():
        weight.data[0, 0] = 7
    assert not watch.is_untouched()
    assert WriteWatch([weight]).is_untouched()
    assert not watch.is_untouched()


def test_the_watch_sees_a_write_through_numpy():
    weight = torch.randn(4)
    view, watch = weight.numpy(), WriteWatch([weight])
    view[0] += 1
    assert not watch.is_untouched()
