import numpy as np
import pytest

import trtcore
from tests.differential.draws import Draws
from tests.kernels.cases import CASES, Case, depthwise, pointwise
from tests.support import labels
from trtcore.compiler import preparation, trials
from trtcore.compiler.final_graphs import final_graph
from trtcore.compiler.neighbourhoods import neighbourhood
from trtcore.compiler.rebuilding import Rebuilder
from trtcore.ir import DType
from trtcore.passes.pipeline import Variants, extend, fuse, in_precision
from trtcore.passes.rewrite.policy import Policy
from trtcore.passes.variants import profit

KERNELS = trtcore.BuildOptions(kernels=True)


def stack(b, draws, x):
    for window in (7, 3, 7):
        x = depthwise((window, window), "relu", padding=window // 2)(b, draws, pointwise(b, draws, x))
    return pointwise(b, draws, x)


def sites_of(graph, options=KERNELS):
    prepared = in_precision(fuse(extend(graph), DType.FLOAT16), DType.FLOAT16, (), None)
    final_graph(prepared, Variants(), options, None, policy := Policy(records=True))
    return policy.sites


def titles(model):
    return [step.title for step in model.steps.steps if not step.title.startswith("engine")]


def test_layers_that_are_alike_are_one_site_with_all_its_valid_variants():
    sites = sites_of(Case(stack, (1, 64, 8, 8), ()).graph())
    assert sorted(site.count for key, site in sites.items() if key.startswith("kernels")) == [1, 2]
    (layer,) = (site for key, site in sites.items() if key.startswith("layers") and "[64, 64, 1, 1]" in key)
    assert (layer.count, layer.chosen) == (4, "plain")
    assert {"im2col", "transposed_convolution"} < set(layer.options)  # beyond their thresholds


def test_a_site_is_timed_between_its_neighbours_with_channels_last():
    (site,) = (
        x for key, x in sites_of(Case(stack, (1, 64, 8, 9), ()).graph()).items() if "3, 3]" in key and "ker" in key
    )
    part = neighbourhood(site.graph, site.node, site.reach)
    assert labels(part).count("conv") == 3
    assert [x.shape for x in (*part.inputs, *part.outputs)] == [(1, 8, 9, 64)] * 2


def test_findings_hold_for_their_site_alone_and_are_saved(monkeypatch, tmp_path):
    graph = Case(stack, (trtcore.Dim("batch", 1, 1, 4), 64, 8, 8), ()).graph()
    options = trtcore.BuildOptions(kernels=True, tune=True, check=False, specialise=[{"batch": 2}])

    def fastest(prepared, *_):
        final_graph(prepared, Variants(), options, None, policy := Policy(records=True))
        return Variants(sites={key: "kernel" for key in policy.sites if key.startswith("kernels") and "3, 3]" in key})

    monkeypatch.setattr(preparation, "fastest_variants", fastest)
    monkeypatch.setattr(profit, "depthwise_kernel", lambda *arguments: False)
    trtcore.compile(graph, precision="fp16", options=options).save(tmp_path / "model.trtc")
    model = trtcore.load(tmp_path / "model.trtc")
    (step,) = (step for step in model.steps.steps if step.reason)
    assert (step.title, step.reason) == ("depthwise convolution + relu", "timed as faster than TensorRT's")
    assert "Tuning found kernel faster than plain" in str(model.steps)
    saved = model.contents()
    hot = Rebuilder(saved.graph, saved.recipe, options, None)({"batch": 2})
    assert [link.title for link in hot.links] == [link.title for link in saved.statics[0].links]
    assert hot.calls == saved.statics[0].calls


def test_variants_agree_only_if_their_numbers_do():
    expected = np.array([1, -np.inf, 2, 3], np.float16)
    assert trials.agree(expected * np.float16(1.001), expected, 2e-2)
    assert not trials.agree(expected * np.float16(1.1), expected, 2e-2)
    assert not trials.agree(np.array([np.nan, -np.inf, 2, 3], np.float16), expected, 2e-2)
    assert not trials.agree(np.arange(4), np.arange(4)[::-1], 2e-2)


@pytest.mark.parametrize("seconds", [0, -1, float("inf"), "9"])
def test_a_budget_must_be_a_time(seconds):
    with pytest.raises(trtcore.ConversionError, match="tune_seconds must be a positive number"):
        trtcore.BuildOptions(tune_seconds=seconds)


@pytest.mark.gpu
def test_tuning_finds_a_kernel_that_the_default_misses_and_remembers_it(monkeypatch, cache):
    monkeypatch.setattr(profit, "depthwise_kernel", lambda *arguments: False)
    graph, x, steps = Case(stack, (32, 96, 56, 56), ()).graph(), Draws(1).normal(32, 96, 56, 56), []
    options = trtcore.BuildOptions(kernels=True, tune=True, check=False)
    model = trtcore.compile(graph, precision="fp16", options=options, progress=lambda step, done: steps.append(step))
    assert titles(model).count("depthwise convolution + relu") >= 2
    assert any(step.startswith("Tuning kernels: conv") for step in steps)
    (expected,) = trtcore.evaluate(Case(stack, (1, 96, 56, 56), ()).graph(), x[-1:])
    assert trials.agree(model(x)[-1:], expected, 3e-3)
    monkeypatch.setattr(trials, "launch_seconds", None)
    assert titles(trtcore.compile(graph, precision="fp16", options=options)) == titles(model)


@pytest.mark.gpu
def test_tuning_stops_at_its_budget(monkeypatch):
    monkeypatch.setattr(trials, "launch_seconds", None)
    case, options = CASES["encoder"], trtcore.BuildOptions(kernels=True, tune=True, tune_seconds=0.01)
    assert not trtcore.compile(case.graph(), precision="fp16", options=options).contents().recipe.sites
