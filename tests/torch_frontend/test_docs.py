import re
from pathlib import Path

import pytest
import torch

import trtcore
from tests.torch_frontend.models import Function

ROOT = Path(__file__).parents[2]


def run_example(page, index):
    names = {}
    exec(re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[index], names)
    return names


@pytest.mark.parametrize("page", ["README.md", "docs/builder.md"])
def test_the_first_example_builds_a_model(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_example(page, 0)["model"].plans


@torch.library.custom_op("mylib::soft_clip", mutates_args=())
def soft_clip(x: torch.Tensor, limit: float) -> torch.Tensor:
    return limit * torch.tanh(x / limit)


soft_clip.register_fake(lambda x, limit: torch.empty_like(x))


def test_adding_a_torch_op():
    run_example("docs/frontends.md", 2)
    module, x = Function(lambda x: soft_clip(x, 0.7)), torch.randn(8)
    assert trtcore.verify(trtcore.compile(module, (x,)), module, (x,)).ok
