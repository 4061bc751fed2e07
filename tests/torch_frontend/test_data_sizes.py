"""Models whose sizes come from data, as people write them in torch."""

import pytest
import torch
from torch.testing import assert_close

import trtcore
from tests.support import EXACT_FLOAT32
from tests.torch_frontend.models import Function
from trtcore import Dim

torch.manual_seed(0)
WEIGHTS = torch.randn(3, 6, 6) / 3


def experts(x, n):
    out = torch.zeros_like(x)
    for number, weight in enumerate(WEIGHTS):
        (rows,) = torch.where(n % 3 == number)
        out.index_add_(0, rows, x[rows] @ weight)
    return out


def assigned(x, n):
    y, mask = x.clone(), n > 1
    y[mask] = x[mask].softmax(-1) + x[mask].shape[0]
    y[y < 0] *= 2
    return y


def cut_to_longest(x, n):
    longest = n.max().item()
    return x[:, :longest], torch.arange(longest) < n[:, None], x[longest:].sum(0)


def stated(x, n):
    count = n[0].item()
    torch._check(count >= 0)
    torch._check(count <= 6)
    return x.new_ones(count, 2), x.topk(count, 1)[0]


def edges(x, n):
    source, target = (x @ x.T > 1).nonzero().unbind(1)
    weights = (x[source] * x[target]).sum(1).div(9).exp()
    return torch.zeros_like(x).index_add(0, target, x[source] * weights[:, None]), torch.stack([source, target])


MODELS = {
    "experts": experts,
    "assigned": assigned,
    "cut_to_longest": cut_to_longest,
    "stated": stated,
    "edges": edges,
    "two_masks": lambda x, n: torch.cat([x[n > 2], -x[n == 1]]).flatten(),
    "best_of_the_chosen": lambda x, n: x[n > 0][x[n > 0][:, 0].argsort(descending=True)[:3]],
    "unique": lambda x, n: (*n.unique(return_inverse=True, return_counts=True), x.round().abs().unique()),
    "unique_rows": lambda x, n: (x[:, :2] > 0).long().unique(dim=0, return_inverse=True, return_counts=True),
    "runs": lambda x, n: (n // 2).unique_consecutive(return_inverse=True, return_counts=True),
    "durations": lambda x, n: x.repeat_interleave(n, 0).cumsum(0),
    "bincount": lambda x, n: (n.bincount(minlength=2), n.bincount(x[:, 0])),
    "static": lambda x, n: torch.nonzero_static(x > 1, size=5),
}


@pytest.mark.parametrize("name", MODELS)
def test_it_is_one_plan_and_right_for_none_some_and_all(place, name):
    def example(rows, low, high):
        return torch.randn(rows, 6), torch.randint(low, high, (rows,))

    torch.manual_seed(1)
    module, rows = Function(MODELS[name]), {0: Dim("rows", 2, 9, 40)}
    model = trtcore.compile(module, example(9, 0, 5), dynamic=[rows, rows], options=EXACT_FLOAT32)
    assert len(model.plans) == 1
    for args in (example(2, 0, 1), example(17, 0, 7), example(40, 3, 6)):
        got = place.run(model)(*(each.to(place.device) for each in args))
        assert_close(got, module(*args), rtol=1e-4, atol=1e-4, check_device=False)


def test_a_stated_bound_is_checked(place):
    model = trtcore.compile(Function(stated), (x := torch.randn(3, 6), torch.tensor([2])))
    with pytest.raises(trtcore.InputError, match="above 6"):
        place.run(model)(x, torch.tensor([7]))
