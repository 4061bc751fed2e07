"""Conversions beside other threads, and sources that cannot be traced."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import trtcore
from tests.torch_frontend.models import Function

X = torch.randn(3, 8)


def stack():
    return nn.Sequential(*(nn.Linear(8, 8) for _ in range(4))).eval()


@pytest.mark.parametrize("is_shared", [False, True])
def test_threads_compile_at_once_and_leave_modules_and_flags_alone(is_shared):
    modules = [stack()] * 3 if is_shared else [stack() for _ in range(3)]
    with ThreadPoolExecutor(3) as pool:
        models = list(pool.map(lambda module: trtcore.compile(module, (X,), precision="fp16"), modules))
    assert (torch.backends.mkldnn.enabled, torch.compiler.is_exporting()) == (True, False)
    for module, model in zip(modules, models, strict=True):
        assert {type(each) for each in module.parameters()} == {nn.Parameter}
        assert_close(model.reference(X), module(X), rtol=1e-2, atol=1e-2)


def test_a_module_serves_while_it_is_traced():
    is_traced, has_served = threading.Event(), threading.Event()

    def pause(x):
        if threading.current_thread() is not threading.main_thread():
            is_traced.set()
            has_served.wait(30)
        return x

    module = nn.Sequential(stack(), Function(pause))
    expected = module(X)
    with ThreadPoolExecutor(1) as pool:
        graph = pool.submit(trtcore.convert, module, (X,))
        assert is_traced.wait(60)
        try:
            served = module(X)
        finally:
            has_served.set()
    assert torch.equal(served, expected)
    assert_close(torch.tensor(trtcore.evaluate(graph.result(), X)[0]), expected)


def test_a_forward_that_closes_over_its_module_keeps_its_state():
    module = nn.Module()
    module.register_buffer("count", torch.zeros(()))
    module.forward = lambda x: x + module.count.add_(1)
    model = trtcore.compile(module, (X,))
    assert ([(model.reference(X) - X).mean().round() for _ in range(2)], module.count) == ([1, 2], 0)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.jit.script(stack()), "the model is TorchScript"),
        (lambda: torch.jit.trace(stack(), X), "the model is TorchScript"),
        (lambda: nn.Sequential(torch.jit.script(stack())), "the layer '0' is TorchScript"),
        (lambda: torch.jit.trace(torch.tanh, X), "the function is TorchScript"),
        (lambda: stack().to("meta"), "no values for 8 of its weights, as on a meta device"),
        (lambda: nn.Sequential(stack(), nn.Linear(8, 8, device="meta")), "'1.weight' is on the meta device"),
        (lambda: Function(lambda x: torch.linalg.inv(x[0, :1].expand(300, 300))), r"aten\.linalg_inv.*limit is 256"),
        (lambda: Function(lambda x: torch.linalg.ldl_factor(x[:, :3])), r"aten\.linalg_ldl_factor"),
    ],
)
def test_a_refusal_names_the_true_cause(make, message):
    with pytest.raises(trtcore.ConversionError, match=message):
        trtcore.compile(make(), (X,))


def test_an_op_that_checks_its_result_falls_back():
    module = Function(lambda x: torch.linalg.ldl_factor(x[:, :3] + 4 * torch.eye(3))[0] + 1)
    assert_close(trtcore.compile(module, (X,), fallback=True).reference(X), module(X))


def test_autocast_is_named():
    with torch.autocast("cpu"), pytest.raises(trtcore.ConversionError, match=r"torch\.autocast is on.*precision="):
        trtcore.compile(stack(), (X,))
