"""Models that other converters get wrong. They are kept outside the repository, and these tests skip without them."""

import runpy

import pytest
import torch
from torch.testing import assert_close
from torch.utils import _pytree as pytree

import trtcore
from tests.paddle_frontend.records import RECORDS, SHARED
from tests.support import EXACT_FLOAT32

FILES = [path for path in (SHARED.parent / "cases/torch_cases.py", RECORDS / "torch_cases.py") if path.exists()]
CASES = runpy.run_path(str(FILES[0]))["CASES"] if FILES else {}


@pytest.mark.parametrize("name", CASES)
def test_a_case_matches_torch(place, name):
    (module, args, dynamic, more), (twin, twin_args, _, twin_more) = CASES[name](), CASES[name]()
    is_half = name.startswith("fp16")
    settings = {
        "precision": "fp16" if is_half else None,
        "fallback": name == "bool_mask_select",
        "options": EXACT_FLOAT32,
    }
    model, tolerance = trtcore.compile(module, args, dynamic=dynamic, **settings), 4e-3 if is_half else 1e-4
    for ours, theirs in zip([args, *more], [twin_args, *twin_more], strict=True):
        ours = pytree.tree_map_only(torch.Tensor, lambda each: each.to(place.device), ours)
        with torch.no_grad():
            found, wanted = (place.run(model)(*ours), ours), (twin(*theirs), theirs)
        assert_close(found, wanted, rtol=tolerance, atol=tolerance, equal_nan=True, check_device=False)
