import pytest
import torch
import transformers

import trtcore
from tests.support import EXACT_FLOAT32, relative_error
from tests.torch_frontend.architectures import BATCH, ENCODER, LENGTH
from tests.torch_frontend.models import Function


@pytest.mark.parametrize("ends", [(2, 5, 8), (0, 0, 8), (8, 8, 8), (1, 1, 6)])
def test_each_group_of_rows_gets_its_own_weights(place, ends):
    x, weights = torch.randn(8, 16).bfloat16(), torch.randn(3, 16, 8).bfloat16()
    weights[2 if ends[1] == 8 else 1 if ends[0] == ends[1] else slice(0)] = torch.nan  # those of an empty group
    args = x, weights, torch.tensor(ends, dtype=torch.int32)
    module = Function(lambda x, weights, ends: torch._grouped_mm(x, weights, ends))
    # torch leaves the rows after the last group uninitialised, so the check gets an example that has none.
    example = x, torch.randn_like(weights), torch.tensor([2, 5, 8], dtype=torch.int32)
    result = place.run(trtcore.compile(module, example))(*args)
    torch.testing.assert_close(result[: ends[-1]], module(*args)[: ends[-1]])
    assert not result[ends[-1] :].any()


def test_other_groupings_are_refused():
    x, ends = torch.randn(16, 16).bfloat16(), torch.tensor([8, 16], dtype=torch.int32)
    with pytest.raises(trtcore.UnsupportedOpError, match="one matrix of weights for each group"):
        trtcore.compile(Function(lambda x, ends: torch._grouped_mm(x, x.T, ends)), (x, ends))


def test_a_mixture_of_experts_converts_whole(place):
    torch.manual_seed(0)
    settings = {"vocab_size": 100, "num_key_value_heads": 1, "num_local_experts": 4, "initializer_range": 0.2}
    module = transformers.MixtralForCausalLM(transformers.MixtralConfig(use_cache=False, **settings, **ENCODER)).eval()
    calls = [torch.randint(0, 100, shape) for shape in ((2, 7), (1, 1), (4, 24))]
    model = trtcore.compile(module, calls[:1], dynamic=[(BATCH, LENGTH)], options=EXACT_FLOAT32)
    with torch.no_grad():
        assert all(relative_error(place.run(model)(x).logits, module(x).logits) < 1e-4 for x in calls)
