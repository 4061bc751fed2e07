import numpy as np
import pytest

import trtcore
from tests.support import assert_same, graph_of, labels, normal
from trtcore.passes.workarounds import group_norms

SHAPE = (1, 64, 32, 32)
MIXING, SCALE, SHIFT = normal(64, 64, 1, 1) / 8, normal(64, seed=1), normal(64, seed=2)
X = normal(*SHAPE, seed=3)


def native(b, x, groups=32, epsilon=1e-5):
    return b.group_norm(x, groups, SCALE, SHIFT, epsilon=epsilon)


def exported(b, x, groups=32, inner_scale=1):
    normed = b.group_norm(b.reshape(x, (1, groups, -1)), groups, np.full(groups, inner_scale, "f"))
    return b.add(b.multiply(b.reshape(normed, SHAPE), SCALE[:, None, None]), SHIFT[:, None, None])


def between(norm, **settings):
    return graph_of(lambda b, x: b.conv(b.activation("relu", norm(b, b.conv(x, MIXING), **settings)), MIXING), x=SHAPE)


@pytest.mark.parametrize(
    ("graph", "is_native"),
    [
        (between(native), True),
        (between(native, epsilon=0.5), True),
        (between(native, epsilon=0), False),
        (between(exported), True),
        (between(exported, inner_scale=2), False),
        (between(native, groups=1), False),
        (graph_of(lambda b, x: b.conv(native(b, x), MIXING), x=SHAPE), False),
        (graph_of(lambda b, x: native(b, b.conv(x, MIXING)), x=SHAPE), False),
    ],
)
def test_tensorrts_layer_is_used_only_where_it_is_sound(graph, is_native, place):
    model = trtcore.compile(graph, options=trtcore.BuildOptions(tf32=False))
    assert ("group_norm" in labels(model.graph)) == is_native
    assert_same(place.run(model)(X), trtcore.evaluate(graph, X)[0], 1e-3)


def test_a_plan_that_has_the_failing_kernel_is_built_again(monkeypatch, place, tmp_path):
    monkeypatch.setattr(group_norms, "_has_a_sound_kernel", lambda node, uses: True)
    graph = graph_of(lambda b, x: b.group_norm(x, 32), x=trtcore.Input((2, 128, 64, 64), "float16"))
    trtcore.compile(graph).save(tmp_path / "model.trtc")
    model, x = trtcore.load(tmp_path / "model.trtc"), normal(2, 128, 64, 64).astype(np.float16)
    assert model.contents().plan.has_decomposed_norms
    assert group_norms.FAILING_KERNEL not in model.plans[0]
    assert_same(place.run(model)(x), trtcore.evaluate(graph, x)[0], 4e-3)


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize(("epsilon", "spread"), [(1e-6, 2e-3), (1e-3, 3e-2), (1e-6, 1e4)])
def test_its_epsilon_counts_and_large_values_do_not_overflow(epsilon, spread, precision, place):
    def build(b, x):
        normed = native(b, b.conv(x, MIXING * np.float32(spread)), epsilon=epsilon)
        return b.conv(b.multiply(normed, b.activation("sigmoid", normed)), MIXING)

    graph = graph_of(build, x=SHAPE)
    model = trtcore.compile(graph, precision=precision)
    assert {node.op.epsilon for node in model.graph.nodes if node.op.label == "group_norm"} == {1e-5}
    (expected,) = trtcore.evaluate(graph, X)
    assert np.linalg.norm(place.run(model)(X) - expected) < 3e-3 * np.linalg.norm(expected)
