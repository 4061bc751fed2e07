"""Patterns, and the rules that are written with them."""

import importlib

import numpy as np
import pytest

import trtcore
from tests.support import graph_of, labels, normal
from trtcore import Input, ops, passes
from trtcore.errors import UnsupportedFormError
from trtcore.passes.pipeline import fuse
from trtcore.passes.rewrite.applying import apply_rules
from trtcore.passes.rewrite.patterns import Const, OneOf, P, Sole, Through, uncast
from trtcore.passes.rewrite.rules import rule
from trtcore.passes.rewrite.uses import Uses
from trtcore.sdk import Iterate


def in_half(b, x):
    return b.cast(b.cast(x, "float16"), "float32")


def read_on_each_trip(b, x, y):
    sine = b.unary("sin", x)
    return b.add(sine, y), b.loop(lambda total, row: [b.add(total, sine)], [y], iterate=[Iterate(y)])


@pytest.mark.parametrize(
    ("pattern", "build", "names"),
    [
        (P("add", "a", Const("c")), lambda b, x, y: b.add(2.0, x), "ac"),
        (P("subtract", "a", Const("c")), lambda b, x, y: b.subtract(2.0, x), None),
        (P("multiply", "a", "a"), lambda b, x, y: b.multiply(x, x), "a"),
        (P("multiply", "a", "a"), lambda b, x, y: b.multiply(x, y), None),
        (P("multiply", "_", "_"), lambda b, x, y: b.multiply(x, y), ""),
        (P("divide", "a", 2**0.5), lambda b, x, y: b.divide(x, 1.41421), "a"),
        (P("divide", "a", 2**0.5), lambda b, x, y: b.divide(x, 1.4), None),
        (P(ops.Softmax, axis=1, name="s"), lambda b, x, y: b.softmax(x, 1), "s"),
        (P(ops.Softmax, axis=1), lambda b, x, y: b.softmax(x, 0), None),
        (P(ops.Softmax(1)), lambda b, x, y: b.softmax(x, 0), None),
        (P(ops.Concat, "a", ...), lambda b, x, y: b.concat([x, y, x]), "a"),
        (P(ops.Concat, "a", "b"), lambda b, x, y: b.concat([x, y, x]), None),
        (P("sin", where=lambda node: node.results[0].rank == 1), lambda b, x, y: b.unary("sin", x), None),
        (OneOf(P("sin", "a"), P("cos", "b")), lambda b, x, y: b.unary("cos", x), "b"),
        (P("exp", P("sin", "a")), lambda b, x, y: b.unary("exp", in_half(b, b.unary("sin", x))), None),
        (P("exp", uncast(P("sin", "a"))), lambda b, x, y: b.unary("exp", in_half(b, b.unary("sin", x))), "a"),
        (uncast(P("sin")), lambda b, x, y: b.cast(b.cast(b.unary("sin", x), "int32"), "float32"), None),
        (Through(P("exp"), P("sin", "a")), lambda b, x, y: b.unary("exp", b.unary("exp", b.unary("sin", x))), "a"),
        (P("add", Sole(P("sin")), "a"), lambda b, x, y: b.add(b.unary("sin", x), y), "a"),
        (P("add", Sole(P("sin")), "a"), lambda b, x, y: (b.add(sine := b.unary("sin", x), y), sine), None),
        (P("add", Sole(P("sin")), "a"), read_on_each_trip, None),
    ],
)
def test_what_a_pattern_fits(pattern, build, names):
    graph = graph_of(build, x=(2, 3), y=(2, 3))
    found = pattern.match(graph.outputs[0], Uses(graph))
    assert (found if found is None else "".join(sorted(found))) == names


@rule(
    P("log", Sole(P("exp", "x"))),
    check=lambda match: match["x"].dtype.is_float,
    pays=lambda match: match["x"].shape[0] > 2,
)
def log_of_exp(b, op, exp, *, x):
    return x


def twice(b, x):
    for _ in range(2):
        x = b.unary("log", b.unary("exp", x))
    return b.unary("sin", x)


def test_a_rule_gets_its_values_as_earlier_rewrites_have_left_them():
    rewritten, x = passes.remove_dead_code(apply_rules(graph_of(twice, x=(3,)), [log_of_exp])), normal(3)
    assert labels(rewritten) == ["sin"]
    np.testing.assert_allclose(trtcore.evaluate(rewritten, x)[0], np.sin(x), rtol=1e-6)


def test_a_rule_that_is_valid_and_does_not_pay_is_applied_only_on_request():
    graph = graph_of(twice, x=(2,))
    assert apply_rules(graph, [log_of_exp]) is graph
    assert labels(passes.remove_dead_code(apply_rules(graph, [log_of_exp], everywhere=True))) == ["sin"]


def test_a_rule_may_decline_or_refuse_and_a_broken_one_is_named():
    @rule(P("sin"))
    def declining(b, op, x):
        return None

    @rule(P("sin"))
    def refusing(b, op, x):
        raise UnsupportedFormError("no sines")

    @rule(P("sin"))
    def broken(b, op, x):
        return b.reshape(x, (5,))

    graph = graph_of(twice, x=(3,))
    assert apply_rules(graph, [declining]) is graph
    with pytest.raises(trtcore.UnsupportedOpError, match="no sines"):
        passes.refuse_unbuildable(apply_rules(graph, [declining, refusing]))
    with pytest.raises(trtcore.ConversionError) as caught:
        apply_rules(graph, [broken])
    assert caught.value.__notes__ == ["in the rule broken, at sin"]


def test_heads_that_are_repeated_and_then_widened_are_grouped():
    def build(b, query, heads):
        repeated = b.cast(b.reshape(b.broadcast_to(b.unsqueeze(heads, 2), (1, 2, 2, 5, 8)), (1, 4, 5, 8)), "float32")
        return b.attention(query, repeated, repeated)

    fused = fuse(graph_of(build, query=(1, 4, 5, 8), heads=Input((1, 2, 5, 8), "float16")), None)
    assert fused.outputs[0].producer.operands[1].shape == (1, 2, 5, 8)
    query, heads = normal(1, 4, 5, 8), normal(1, 2, 5, 8, seed=1).astype(np.float16)
    repeated = np.repeat(heads, 2, 1).astype(np.float32)
    weights = np.exp(query @ repeated.mT / 8**0.5)
    expected = weights / weights.sum(-1, keepdims=True) @ repeated
    np.testing.assert_allclose(trtcore.evaluate(fused, query, heads)[0], expected, atol=1e-5)


def test_the_released_helpers_work():
    patterns, convolutions = (importlib.import_module(f"trtcore.passes.{x}") for x in ("patterns", "convolutions"))
    graph = graph_of(lambda b, x: b.add(1.0, in_half(b, b.unary("sin", x))), x=(3,))
    assert patterns.match(graph.outputs[0], ("cos", "x"), ("add", ("sin:sine", "x"), 1))["x"] is graph.inputs[0]

    weight, x = normal(4, 8, 1, 1).astype(np.float16), normal(2, 8, 1, 1).astype(np.float16)
    graph = graph_of(lambda b, x: b.conv(x, weight), x=Input(x.shape, "float16"))
    reformed = convolutions.reform_convolutions(graph, [convolutions.split_depth, convolutions.pixel_product])
    assert "linear" in labels(reformed)
    expected = x[..., 0, 0].astype(np.float32) @ weight[..., 0, 0].T
    np.testing.assert_allclose(trtcore.evaluate(reformed, x)[0][..., 0, 0], expected, atol=1e-2)
