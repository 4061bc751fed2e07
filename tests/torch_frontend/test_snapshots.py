import collections

import pytest
import torch
from torch import nn

from trtcore_torch.acceleration.snapshots import Contents

EQUALS = {
    "_forward_hooks": collections.OrderedDict,
    "scale": lambda: 1.0,
    "sizes": lambda: [2, 3],
    "offset": lambda: torch.zeros(1),
}


@pytest.mark.parametrize("name", EQUALS)
def test_an_equal_object_is_not_the_same(name):
    """It may have another type, or be changed later."""
    net = nn.Sequential(nn.Linear(2, 2), nn.ReLU())
    table = vars(net[1])
    table.update(scale=1, sizes=[2, 3], offset=torch.zeros(1))
    contents, own = Contents(net), table[name]
    table[name] = EQUALS[name]()
    assert table[name] == own
    assert not contents.is_same()
    table[name] = own
    assert contents.is_same()
