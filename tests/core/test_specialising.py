import pickle

import numpy as np
import pytest

import trtcore
from tests.core.test_convolution_forms import classifier
from tests.graph_cases import CASES, VARIANTS
from tests.support import assert_same, graph_of, normal
from trtcore import BuildOptions, Dim
from trtcore.api.conversion import PRECISIONS
from trtcore.compiler import building
from trtcore.passes import prepare_for_lowering
from trtcore.passes.pipeline import retarget
from trtcore.storage.cache import key_of
from trtcore.storage.plan import Plan

ROWS, SIDE = Dim("rows", 1, 4, 8), Dim("side", 2, 2, 40)
GRAPH = graph_of(lambda b, x: b.reshape(b.linear(x, normal(3, 4)), (-1, 6)), x=(Dim("rows", 2, 4, 8), 4))


def test_named_shapes_get_static_engines_that_are_saved(place, tmp_path):
    trtcore.compile(GRAPH, options=BuildOptions(specialise=[{"rows": 2}, {"rows": 8}])).save(tmp_path / "m.trtc")
    model = trtcore.load(tmp_path / "m.trtc")
    assert (model.specialised_shapes, len(model.plans)) == ([((2, 4),), ((8, 4),)], 1)
    for x in (normal(rows, 4) for rows in (2, 4, 8, 2)):
        assert_same(place.run(model)(x), (x @ normal(3, 4).T).reshape(-1, 6), 5e-3)


@pytest.mark.parametrize(
    ("dims", "message"),
    [({"rows": 9}, "rows in 2..8"), ({"batch": 2}, "rows in 2..8"), ({}, "each dim"), ({"rows": 3}, "must reshape")],
)
def test_a_shape_that_the_model_cannot_take_is_refused(dims, message):
    with pytest.raises(trtcore.ConversionError, match=message):
        trtcore.compile(GRAPH, options=BuildOptions(specialise=[dims]))


@pytest.mark.parametrize("name", [name for name, variant in VARIANTS if variant == "dynamic"])
def test_a_final_graph_at_one_shape_gives_the_same_results(name):
    case = CASES[name]
    final = prepare_for_lowering(case.graph("dynamic"), PRECISIONS.get(case.precision))
    arrays = next(case.calls("dynamic"))
    static = retarget(final, final.interface.bind_dims([x.shape for x in (*arrays, *final.signature.state)]))
    assert not static.interface.dim_sources
    case.check(trtcore.evaluate(static, *arrays)[: len(case.graph("dynamic").signature.result_ports)], arrays)


@pytest.mark.parametrize("precision", [None, "fp16", "int8"])
def test_a_hot_shape_has_the_final_graph_of_specialise(precision, tmp_path, monkeypatch):
    """Also after a save or a pickle. The graphs are compared with their weights."""
    graph, dims = graph_of(lambda b, x: classifier(b, x, 0), x=(ROWS, 32, 8, 8)), {"rows": 1}
    settings = {"precision": precision, "calibration": [normal(2, 32, 8, 8)] if precision == "int8" else None}
    model = trtcore.compile(graph, **settings, options=BuildOptions(check=False, spare_sensitive=False))
    model.save(tmp_path / "m.trtc")
    built, build = [], building.build_plan
    monkeypatch.setattr(building, "build_plan", lambda final, *rest: built.append(final) or build(final, *rest))
    settings["calibration"] = model.scales
    trtcore.compile(graph, **settings, options=BuildOptions(check=False, specialise=[dims]))
    for each in (model, trtcore.load(tmp_path / "m.trtc"), pickle.loads(pickle.dumps(model))):
        each._engines[0]._rebuilds[0](dims)
    _, specialised, *hot = built
    assert [key_of(each) for each in hot] == [key_of(specialised)] * 3
    if precision == "fp16":  # whose variants for static shapes are beyond the final graph's reach
        assert str(specialised) != str(retarget(model.graph, dims))


def test_the_graph_for_hot_shapes_is_kept_only_where_needed_and_shares_its_weights(tmp_path):
    weight, sizes = normal(256, 256), []
    graph = graph_of(lambda b, x: b.matmul(x, weight), x=(ROWS, 256))
    for budget in (0, 1 << 30):
        model = trtcore.compile(graph, options=BuildOptions(hot_shape_bytes=budget))
        assert (model.contents().recipe.graph is not None) == bool(budget)
        model.save(tmp_path / "m.trtc")
        sizes.append((tmp_path / "m.trtc").stat().st_size)
    assert sizes[1] - sizes[0] < weight.nbytes / 10
    weight[:] = 0  # as training on would
    assert trtcore.evaluate(model.contents().recipe.graph, normal(1, 256))[0].any()


def test_a_tiny_image_never_comes_first():
    graph = graph_of(
        lambda b, x: b.conv(x, np.ones((2, 2, 5, 5), "float32"), strides=2, padding=2), x=(ROWS, 2, SIDE, 9)
    )
    plan = Plan.of(b"", graph, "")
    assert plan.primer({"rows": 1, "side": 2}) == {"rows": 8, "side": 16}
    assert plan.primer({"rows": 1, "side": 9}) is None


@pytest.mark.usefixtures("no_gpu")
@pytest.mark.parametrize("option", ["tune", "refittable"])
def test_what_needs_a_gpu_says_so(option):
    with pytest.raises(trtcore.NoGpuError, match="needs a CUDA GPU"):
        trtcore.compile(GRAPH, options=BuildOptions(**{option: True}))
