import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention as attend

import trtcore
from tests.support import EXACT_FLOAT32, labels
from tests.torch_frontend.models import Function

BATCH = trtcore.Dim("batch", 1, 2, 4)
DYNAMIC = [{0: BATCH}, {0: BATCH}, None]
WRITES = {
    "index_copy": lambda cache, token, at: cache.index_copy_(2, at % 16, token),
    "index_put": lambda cache, token, at: torch.ops.aten.index_put_(cache, [None, None, at], token),
    "each_row_its_own": lambda cache, token, at: cache.scatter_(
        2, ((at + torch.arange(cache.shape[0])) % 16).view(-1, 1, 1, 1).expand_as(token), token
    ),
}


class Step(torch.nn.Module):
    def __init__(self, write):
        super().__init__()
        self.write = write

    def forward(self, cache, token, at):
        self.write(cache, token, at)
        return attend(token, cache, cache)


def arguments(batch, position=3, dtype=torch.float32):
    return torch.randn(batch, 4, 16, 32).to(dtype), torch.randn(batch, 4, 1, 32).to(dtype), torch.tensor([position])


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.float16, 4e-3)])
@pytest.mark.parametrize("write", WRITES)
def test_a_token_is_written_in_place(place, write, dtype, tolerance, tmp_path):
    module, options = Step(WRITES[write]), trtcore.BuildOptions(tf32=False, specialise=[{"batch": 3}])
    trtcore.compile(module, arguments(2, dtype=dtype), dynamic=DYNAMIC, options=options).save(tmp_path / "m")
    model = trtcore.load(tmp_path / "m")
    assert "cache_update" in labels(model.graph)
    assert [plan.in_place for plan in (model.contents().plan, *model.contents().statics)] == [((0, 1),)] * 2
    for batch, position in [(1, 0), (4, 15), (4, -2), (4, 7), (3, 1), (3, -16), (3, 5)]:
        theirs = arguments(batch, position, dtype)
        ours = [each.to(place.device, copy=True) for each in theirs]
        torch.testing.assert_close(place.run(model)(*ours).cpu(), module(*theirs), rtol=tolerance, atol=tolerance)
        assert torch.equal(ours[0].cpu(), theirs[0])


@pytest.mark.parametrize(
    "step",
    [
        lambda cache, token, at: cache.sum() + cache.index_copy_(2, at, token).sum(),
        lambda cache, token, at: cache.index_copy_(2, torch.cat([at, at + 1]), token.repeat(1, 1, 2, 1)).sum(),
        lambda cache, token, at: cache.index_copy(2, at, token).sum(),
    ],
    ids=["the_old_is_read", "two_tokens", "a_copy"],
)
def test_other_writes_stay_scatters(step):
    module, given = Function(step), arguments(2)
    model = trtcore.compile(module, given)
    assert "cache_update" not in labels(model.graph)
    assert trtcore.verify(model, module, given, reference=True).ok


def test_whoever_gets_the_plan_is_told(tmp_path):
    model = trtcore.compile(Step(WRITES["index_copy"]), arguments(2))
    with pytest.warns(UserWarning, match="give 'cache.new' the address of 'cache'"):
        trtcore.export_engine(model, tmp_path / "m.engine")
    with pytest.raises(trtcore.ConversionError, match="in place"):
        trtcore.export_triton(model, tmp_path, "m")


@pytest.mark.gpu
def test_binding_leaves_the_cache_and_each_run_writes_into_it():
    module, theirs = Step(WRITES["index_put"]), arguments(2)
    ours = [each.cuda() for each in theirs]
    run = trtcore.compile(module, theirs, options=EXACT_FLOAT32).bind(*ours)
    for position in (0, 1, 9):
        assert torch.equal(ours[0].cpu(), theirs[0])
        ours[1].copy_(theirs[1].normal_())
        ours[2].copy_(theirs[2].fill_(position))
        torch.testing.assert_close(run().cpu(), module(*theirs), rtol=1e-4, atol=1e-4)
    assert torch.equal(ours[0].cpu(), theirs[0])
