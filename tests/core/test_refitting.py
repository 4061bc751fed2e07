"""`refit`: from a source with new weights to the model's own final graph, and the names of its weights."""

import dataclasses
import itertools

import numpy as np
import pytest

import trtcore
from tests.core.test_convolution_forms import classifier
from tests.support import assert_same, graph_of, labels, normal
from trtcore.compiler import preparation
from trtcore.compiler.matching import matching_graph
from trtcore.lowering import weight_names
from trtcore.lowering.build import define_network
from trtcore.lowering.weight_names import weight_places
from trtcore.passes import extend
from trtcore.passes.pipeline import Variants
from trtcore.sdk import Location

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


ROWS = normal(8, 16)
AWKWARD_NAMES = [
    ("fc", "fc"),
    ("fc", "fc #2"),
    ("a\0b", "a\0c"),
    ("w" * 5000 + "1", "w" * 5000 + "2"),
    ("gewicht.ä", "gewicht.\ud800"),
    ("weights 1", "weights 0"),
    ("", ""),
]


def two_layers(seed, names=("left", "right"), order=(0, 1)):
    def build(b, x):
        results = {i: b.matmul(x, b.weight(names[i], normal(16, 16, seed=seed + i))) for i in order}
        return b.subtract(b.activation("tanh", results[0]), results[1])

    return graph_of(build, x=ROWS.shape)


def two_layers_in_numpy(seed):
    return np.tanh(ROWS @ normal(16, 16, seed=seed)) - ROWS @ normal(16, 16, seed=seed + 1)


def weights_of(graph):
    return {name: memory for name, (memory, _) in define_network(graph, [])[1].all_weights.items()}


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_weights_have_their_source_s_names_in_any_order(order):
    weights = weights_of(two_layers(0, order=order))
    assert weights.keys() == {"weight.left", "weight.right"}
    assert_same(weights["weight.right"], normal(16, 16, seed=1))


@pytest.mark.parametrize("precision", ["fp16", "int4"])
def test_converted_weights_are_named_after_their_layers(precision):
    def build(b, x):
        with b.at(Location("conv2d", "stem")):
            x = b.conv(x, b.weight("stem.weight", normal(128, 32, 3, 3)), b.weight("stem.bias", normal(128)), strides=3)
        with b.at(Location("linear", "head")):
            return b.linear(b.flatten(x, 1, 3), b.weight("head.weight", normal(64, 512)))

    weights = weights_of(trtcore.compile(graph_of(build, x=(8, 32, 8, 8)), precision=precision).graph)
    large = [name.partition(" #")[0] for name, memory in weights.items() if memory.size > 1000]
    assert large == ["weight.stem conv2d", "weight.head linear"]


@pytest.mark.parametrize("names", AWKWARD_NAMES, ids=range(len(AWKWARD_NAMES)))
def test_tensorrt_takes_a_name_of_its_own_for_each_weight(names):
    _builder, network = define_network(trtcore.compile(two_layers(0, names)).graph, [])
    assert sum(memory.shape == (16, 16) for memory, _ in network.all_weights.values()) == 2
    for name, (_, weights) in network.all_weights.items():
        assert (name.isascii(), name.isprintable(), len(name) < 256) == (True, True, True)
        assert network.definition.set_weights_name(weights, name)


def test_a_plan_s_weights_are_found_by_name_or_by_the_numbers_of_earlier_releases():
    names = list(weights_of(two_layers(0, ("weights 1", "weights 0"))))
    assert weight_places([names[1], "TensorRT's own", names[0]], names) == {names[1]: 1, names[0]: 0}
    assert weight_places(["weights 1", "TensorRT's own", "weights 0"], names) == {"weights 1": 1, "weights 0": 0}


@pytest.mark.parametrize("names", [("left", "right"), ("fc", "fc")])
def test_a_source_in_another_order_and_with_other_names_fills_the_saved_graph(names):
    saved = trtcore.compile(two_layers(0, names)).contents()
    _, new = matching_graph(saved, extend(two_layers(10, ("right", "left"), order=(1, 0))))
    assert (str(new), list(weights_of(new))) == (str(saved.graph), list(weights_of(saved.graph)))
    assert_same(trtcore.evaluate(new, ROWS)[0], two_layers_in_numpy(10))


@pytest.mark.gpu
@pytest.mark.parametrize("names", [("left", "right"), *AWKWARD_NAMES], ids=range(len(AWKWARD_NAMES) + 1))
def test_a_saved_model_is_refitted_again_and_again_from_sources_in_any_order(tmp_path, names):
    model = trtcore.compile(two_layers(0, names), options=trtcore.BuildOptions(refittable=True, tf32=False))
    for seed, order in ((10, (1, 0)), (20, (0, 1))):
        model.save(tmp_path / f"{seed}.trtc")
        model = trtcore.refit(trtcore.load(tmp_path / f"{seed}.trtc"), two_layers(seed, ("p", "q"), order))
        assert_same(model(ROWS), two_layers_in_numpy(seed), 1e-3)


@pytest.mark.gpu
def test_a_plan_with_numbered_weights_is_refitted(monkeypatch):
    options, numbers = trtcore.BuildOptions(refittable=True, tf32=False, cache=False), itertools.count()
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(weight_names.WeightNames, "take", lambda *arguments: f"weights {next(numbers)}")
        model = trtcore.compile(two_layers(0), options=options)
    for seed, order in ((10, (0, 1)), (20, (1, 0))):
        model = trtcore.refit(model, two_layers(seed, order=order))
        assert_same(model(ROWS), two_layers_in_numpy(seed), 1e-3)
