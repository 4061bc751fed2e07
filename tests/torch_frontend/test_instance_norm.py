import pytest
import torch
from torch import nn
from torch.testing import assert_close

import trtcore
from tests.support import labels
from tests.torch_frontend.models import Function


@pytest.mark.parametrize("affine", [False, True])
@pytest.mark.parametrize("tracks", [False, True])
def test_instance_norm_is_group_norm_unless_it_keeps_statistics(affine, tracks):
    module, x = nn.InstanceNorm2d(4, affine=affine, track_running_stats=tracks).eval(), torch.randn(2, 4, 5, 6)
    for each in (*module.parameters(), *(each for each in module.buffers() if each.dim())):
        each.data.uniform_(0.5, 2)
    graph = trtcore.convert(module, (x,), dynamic=[{0: trtcore.Dim("batch", max=4)}])
    assert labels(graph)[-1] == ("batch_norm" if tracks else "group_norm")
    assert_close(trtcore.compile(graph).reference(x), module(x))


def test_instance_norm_takes_any_number_of_channels():
    module, x = Function(nn.functional.instance_norm), torch.randn(2, 4, 5, 6)
    model = trtcore.compile(module, (x,), dynamic=[{1: trtcore.Dim("channels", max=8)}])
    assert_close(model.reference(x[:, :3]), module(x[:, :3]))


def test_instance_norm_that_updates_its_statistics_is_refused():
    with pytest.raises(trtcore.ConversionError, match=r"\.eval\(\)"):
        trtcore.compile(nn.InstanceNorm1d(4, track_running_stats=True), (torch.randn(2, 4, 5),))
