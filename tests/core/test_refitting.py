"""The part of `refit` that needs no GPU: from a source with new weights to the model's own final graph."""

import dataclasses

import pytest

import trtcore
from tests.core.test_convolution_forms import classifier
from tests.support import assert_same, graph_of, labels, normal
from trtcore.compiler import preparation
from trtcore.compiler.matching import matching_graph
from trtcore.passes import extend
from trtcore.passes.pipeline import Variants

X = normal(1, 32, 8, 8)
OLD, NEW = (graph_of(lambda b, x, seed=seed: classifier(b, x, seed), x=X.shape) for seed in (0, 100))


@pytest.fixture
def tuned(tmp_path, monkeypatch):
    """A saved model whose variants are not the usual ones."""
    monkeypatch.setattr(
        preparation, "fastest_variants", lambda *arguments: Variants(merged_shortcuts=False, row_sums=False)
    )
    model = trtcore.compile(OLD, precision="fp16", options=trtcore.BuildOptions(tune=True))
    assert labels(model.graph) != labels(trtcore.compile(OLD, precision="fp16").graph)
    model.save(tmp_path / "m.trtc")
    return trtcore.load(tmp_path / "m.trtc").contents()


@pytest.fixture
def pipelines(monkeypatch):
    runs, run = [], preparation.final_graph
    monkeypatch.setattr(preparation, "final_graph", lambda *arguments: runs.append(1) or run(*arguments))
    return runs


@pytest.mark.parametrize("has_recipe", [True, False], ids=["saved choices", "format 2"])
def test_the_saved_choices_take_one_run_of_the_passes(tuned, pipelines, has_recipe):
    pipelines.clear()
    _, new = matching_graph(tuned if has_recipe else dataclasses.replace(tuned, recipe=None), extend(NEW))
    assert (labels(new), len(pipelines) == 1) == (labels(tuned.graph), has_recipe)
    assert_same(trtcore.evaluate(new, X)[0], trtcore.evaluate(NEW, X)[0], 2e-2)


def test_another_model_is_refused_after_one_run_by_the_name_of_its_weight(pipelines):
    def layer(kept):
        return graph_of(
            lambda b, x: b.matmul(b.slice(x, 1, 0, kept), b.weight("fc.weight", normal(kept, 64))), x=(8, 64)
        )

    saved = trtcore.compile(layer(32)).contents()
    pipelines.clear()
    with pytest.raises(trtcore.ConversionError, match=r"more than its weights.*'fc\.weight'"):
        matching_graph(saved, extend(layer(48)))
    assert len(pipelines) == 1
