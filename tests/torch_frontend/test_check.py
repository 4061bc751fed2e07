"""`compile` checks its own work."""

import json
import warnings

import numpy as np
import pytest
import torch
from torch import nn

import trtcore
from tests.plugin_support import HOOK
from tests.support import graph_of
from tests.torch_frontend.models import Function
from trtcore import AccuracyWarning, BuildOptions
from trtcore.api.verify import checking

pytestmark = pytest.mark.filterwarnings("error::trtcore.AccuracyWarning")

DOUBLING_PASS = f"""{HOOK}def trtcore_passes(): return [lambda graph: Spoiler().run(graph)]
class Spoiler(sdk.Rewriter):
    def replace(self, node, operands):
        return self.b.multiply(self.copy(node, operands)[0], -2) if node.op.label == "linear" else None
"""


@pytest.fixture(autouse=True, params=["as it is", pytest.param("gpu", marks=pytest.mark.gpu)])
def machine(request):
    """The check takes the GPU wherever there is one; the mark has these tests run there too."""
    torch.manual_seed(0)


class Heads(nn.Module):
    def __init__(self, gain=1):
        super().__init__()
        self.first, self.second = nn.Linear(32, 32), nn.Linear(32, 32)
        self.first.weight.data *= gain

    def forward(self, x):
        return {"fine": self.second(x), "scores": self.first(x * 50)}


def test_an_overflow_names_the_output_the_cause_and_a_remedy_that_works():
    module, x = Heads(4000).eval(), torch.randn(8, 32)
    with pytest.warns(AccuracyWarning, match=r"'scores' departs.*beyond fp16's range.*calibration=") as seen:
        trtcore.compile(module, (x,), precision="fp16")
    assert [(each.filename, "'fine'" in str(each.message)) for each in seen] == [(__file__, False)]
    assert trtcore.verify(trtcore.compile(module, (x,), precision="fp16", calibration=[x]), module, (x,)).ok
    assert not trtcore.compile(module, (x,), precision="fp16", options=BuildOptions(check=False)).options.check


def test_lost_digits_are_put_down_to_rounding():
    layer = nn.Linear(32, 32, bias=False)
    with pytest.warns(AccuracyWarning, match="rounding to float16.*keep_fp32"):
        trtcore.compile(
            Function(lambda x: layer(x + 500) - layer(x * 0 + 500)), (torch.randn(8, 32),), precision="fp16"
        )


def test_a_model_that_traces_otherwise_is_put_down_to_the_import():
    module = Function(lambda x: x + 1 if torch.compiler.is_exporting() else x - 1)
    with pytest.warns(AccuracyWarning, match="imported graph differs already"):
        trtcore.compile(module, (torch.randn(8, 4),), precision="fp16")


def test_wrong_classes_are_seen_and_near_ties_are_not(install):
    layer, x = nn.Linear(64, 200), torch.randn(2000, 64)
    module = Function(lambda x: (layer(x).argmax(1), x[layer(x)[:, 0].topk(50).indices]))
    assert not trtcore.verify(trtcore.compile(module, (x,), precision="fp16"), module, (x,)).ok
    install(spoiler=DOUBLING_PASS)
    with pytest.warns(AccuracyWarning, match="'output.0' departs.*of its 2000 values differ.*a plugin's pass"):
        trtcore.compile(module, (x,), precision="fp16")


def test_a_model_beyond_the_evaluator_s_limit_is_checked_only_on_a_gpu(monkeypatch):
    monkeypatch.setattr(checking, "MOST_FLOPS", 1000)
    with warnings.catch_warnings(record=True, action="always") as seen:
        trtcore.compile(Heads(4000), (torch.randn(8, 32),), precision="fp16")
    assert any(each.category is AccuracyWarning for each in seen) == bool(trtcore.gpu_count())


@pytest.mark.parametrize(("found", "warns"), [(1e-7, False), (1e-3, True), (float("nan"), True)])
def test_an_output_of_subnormal_halves_is_no_fault_of_the_engine(found, warns, monkeypatch):
    graph = graph_of(lambda b, x: b.multiply(b.unary("abs", x), 3e-7), x=(8, 32))
    model = trtcore.compile(graph, precision="fp16", options=trtcore.BuildOptions(check=False))
    checker = checking._Checker(model, graph)
    monkeypatch.setattr(checker, "_calls", lambda arguments: [[np.full((8, 32), found, np.float32)]])
    checker._against_evaluator(None, [{}])
    assert bool(checker.check.problems) == warns


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.steps = nn.Linear(4, 4), nn.Parameter(torch.zeros(4), requires_grad=False)
        self.register_buffer("total", torch.zeros(4))

    def forward(self, x):
        self.total += self.linear(x.mul_(2)).sum(0)
        self.steps += 1
        return self.total * self.steps


def test_the_check_changes_no_argument_and_no_state():
    module, x = Stateful().eval(), torch.ones(2, 4)
    generator = torch.get_rng_state()
    model = trtcore.compile(module, (x,), precision="fp16")
    assert (x.sum(), module.total.abs().sum(), module.steps.sum(), model.captured_shapes) == (8, 0, 0, [])
    assert torch.equal(generator, torch.get_rng_state())
    with torch.no_grad():
        torch.testing.assert_close(model.reference(x.clone()), module(x), rtol=1e-2, atol=1e-2)


def test_a_random_op_that_falls_back_is_no_departure():
    module = Function(lambda x: x.tanh() + torch.poisson(x.abs()))
    assert not trtcore.compile(module, (torch.randn(8, 4),), precision="fp16", fallback=True).partition.is_whole


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("nan", [np.nan, -np.nan])
def test_nan_weights_are_named_and_do_not_verify(dtype, nan):
    module, x = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 2)).to(dtype), torch.randn(3, 4, dtype=dtype)
    module[0].weight.data[0, 0] = nan
    with pytest.warns(AccuracyWarning) as seen:
        model = trtcore.compile(module, (x,))
    assert "0_weight' has NaN" in str(seen[0].message)
    report = trtcore.verify(model, module, (x,))
    assert (report.ok, "all NaN" in str(report)) == (False, True)


def test_a_source_that_fails_on_the_inputs_says_so():
    module, x = nn.Linear(4, 2).half(), torch.randn(3, 4)
    with pytest.raises(trtcore.ConversionError, match=r"the source itself fails on these inputs.*dtype"):
        trtcore.verify(trtcore.compile(module, (x,)), module, (x,))


@pytest.mark.parametrize(("gain", "flags", "passes"), [(1, [], True), (4000, [], False), (4000, ["--no-check"], None)])
def test_the_command_says_what_it_checked(command, tmp_path, gain, flags, passes):
    torch.export.save(torch.export.export(Heads(gain), (torch.randn(8, 32),)), tmp_path / "m.pt2")
    arguments = "convert", tmp_path / "m.pt2", "-o", tmp_path / "m.trtc", "--precision", "fp16", *flags
    with warnings.catch_warnings(record=True, action="always") as seen:
        text, check = command(*arguments).out, json.loads(command(*arguments, "--json").out)["check"]
    assert ("against the source at [8, 32], on the file's example inputs" in text) == (passes is not None)
    assert ("Not checked" in text) == (passes is None)
    has_warned = any(each.category is AccuracyWarning for each in seen)
    assert [has_warned, "did NOT pass" in text, bool(check["problems"])] == [passes is False] * 3
