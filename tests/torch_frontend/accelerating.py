"""What the tests of `accelerate` share."""

import copy
import warnings

import pytest
import torch

import trtcore
import trtcore_torch
from tests.support import EXACT_FLOAT32
from trtcore_torch.acceleration import building


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def quietly():
    return warnings.catch_warnings(action="error", category=UserWarning)


def original(module, *args, **kwargs):
    return copy.deepcopy(module)(*args, **kwargs)


@pytest.fixture(autouse=True)
def seeded_with_no_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


@pytest.fixture
def builds(monkeypatch):
    made, compile_model = [], trtcore.compile
    monkeypatch.setattr(trtcore, "compile", lambda *a, **k: made.append(compile_model(*a, **k)) or made[-1])
    return made


@pytest.fixture
def fast(place, monkeypatch):
    """Accelerates on the evaluator or the GPU. Such small engines need not be faster, so all calls take as long."""
    monkeypatch.setattr(building, "_seconds", lambda run, call: 1.0)
    settings = {"reference": place.device == "cpu", "options": EXACT_FLOAT32}
    return lambda target, run, **more: trtcore_torch.accelerate(target, run, **settings | more)
