import itertools
import random

import numpy as np
import pytest

import trtcore
from tests.support import graph_of, labels, normal
from trtcore import Dim, GraphError, Input, InputError, ops
from trtcore.ir import (
    Cost,
    Graph,
    Location,
    TensorType,
    bounds,
    check_graph,
    provably_equal,
    resolve,
    size_max,
    size_min,
)
from trtcore.sdk import Builder, DType, Iterate, Scan

N, M = Dim("n", 1, 4, 8), Dim("m", 2, 4, 9)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"min": -1}, "min must be an integer of 0 or more"),
        ({"max": 2.5}, "max must be an integer"),
        ({"min": 5, "max": 4}, "no size fits"),
        ({"opt": 9, "max": 8}, "opt=9 is outside"),
        ({"min": 33, "max": 63, "multiple_of": 32}, "no size fits"),
    ],
)
def test_a_bad_dim_is_refused(settings, message):
    with pytest.raises(trtcore.ConversionError, match=message):
        Dim("n", **settings)


@pytest.mark.parametrize("dim", [Dim("n", 1000, max=1200), Dim("n", max=2), Dim("n", 40, max=700, multiple_of=32)])
def test_a_chosen_optimum_is_an_allowed_size(dim):
    assert dim.allows(dim.optimum)


@pytest.mark.parametrize("highest", [9, 10**6], ids=["enumerated", "intervals"])
def test_random_size_expressions_agree_with_python_integers(highest):
    generator = random.Random(0)
    operators = [
        (lambda a, b: a + b,) * 2,
        (lambda a, b: a - b,) * 2,
        (lambda a, b: a * b,) * 2,
        (lambda a, b: a // size_max(b, 2), lambda a, b: a // max(b, 2)),
        (lambda a, b: (a + b) // -3,) * 2,
        (lambda a, b: a % size_max(b, 3), lambda a, b: a % max(b, 3)),
        (size_min, min),
        (size_max, max),
    ]
    points = list(itertools.product((1, 2, 5, 9), (4, 8)))
    leaves = [(Dim("n", max=highest).size, [n for n, _ in points])]
    leaves += [(Dim("m", max=highest, multiple_of=4).size, [m for _, m in points])]
    leaves += [(number, [number] * len(points)) for number in (-2, 3, 4)]

    def expression(depth):
        if depth == 0:
            return generator.choice(leaves)
        (symbolic, plain), (a, xs), (b, ys) = generator.choice(operators), expression(depth - 1), expression(depth - 1)
        return symbolic(a, b), list(map(plain, xs, ys))

    for _ in range(150):
        size, expected = expression(3)
        assert [resolve(size, {"n": n, "m": m}) for n, m in points] == expected
        assert bounds(size)[0] <= min(expected) <= max(expected) <= bounds(size)[1]


def test_equal_sizes_are_recognised():
    n, m, h = N.size, M.size, Dim("h", max=10**7, multiple_of=32).size
    assert n * m * 6 // (2 * m) == 3 * n
    assert ((h - 1) // 2 + 1 - 1) // 2 + 1 == h // 4
    assert provably_equal(n // 2 + (n + 1) // 2, n)
    assert not provably_equal(n // 2 * 2, n)
    assert str(h // 4) == "h/4"


def test_what_cannot_be_proved_becomes_a_guard_that_names_the_inputs():
    graph = graph_of(lambda b, x, y: b.add(x, y), x=(N,), y=(M,))
    assert trtcore.evaluate(graph, normal(3), normal(3))[0].shape == (3,)
    with pytest.raises(InputError, match=r"input 'x' of shape \[1\] and input 'y' of shape \[3\].*n == m"):
        trtcore.evaluate(graph, normal(1), normal(3))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (((9, 2), (9,)), r"'x' has shape \[9, 2\].*n in 1\.\.8"),
        (((0, 2), (0,)), r"'x' has shape \[0, 2\].*n in 1\.\.8"),
        (((3, 5), (3,)), "axis 1 must be 2"),
        (((3, 2), (4,)), r"'y' has shape \[4\].*must be 3 to agree with input 'x'"),
        (((3,), (3,)), "must have 2 axes"),
    ],
)
def test_a_shape_that_does_not_fit_is_named(shapes, message):
    graph = graph_of(lambda b, x, y: [x, y], x=(N, 2), y=(N,))
    with pytest.raises(InputError, match=message):
        trtcore.evaluate(graph, *(normal(*shape) for shape in shapes))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda b, x: b.add(x, normal(3)), "must broadcast"),
        (lambda b, x: b.reshape(x, (5, 5)), "must reshape"),
        (lambda b, x: b.matmul(x, x), "inner sizes"),
        (lambda b, x: b.softmax(x, 2), "axis 2 does not exist"),
        (lambda b, x: b.select(x, 0, 2), "must lie inside"),
        (lambda b, x: b.activation("swish", x), "no activation 'swish'"),
        (lambda b, x: b.activation("relu", x, alpha=1), "has no alpha"),
        (lambda b, x: b.gather(x, x), "indices must be int32 or int64"),
        (lambda b, x: b.loop(lambda v: [v], [x]), "needs a trip count"),
        (lambda b, x: b.loop(lambda v: [b.concat([v, v])], [x], trips=2), "must keep its type"),
        (lambda b, x: b.loop(lambda v: [v, v], [x], condition=lambda v: True, scans=[Scan()]), "needs a limit"),
        (lambda b, x: b.loop(lambda u, v: [u], iterate=[Iterate(x), Iterate(x, 1)], scans=[Scan()]), "as long as"),
        (lambda b, x: b.conditional(True, lambda: [x], lambda: [b.cast(x, "int32")]), "same types"),
    ],
)
def test_a_broken_type_rule_is_an_error(build, message):
    with pytest.raises(GraphError, match=message):
        graph_of(build, x=(2, 4))


def test_the_checker_finds_malformed_graphs():
    def fresh():
        return graph_of(lambda b, x, y: b.unary("exp", b.add(x, y)), x=(N,), y=(M,))

    reordered, mistyped, repeated, whole = fresh(), fresh(), fresh(), fresh()
    reordered.nodes.reverse()
    mistyped.outputs[0].type = TensorType(DType.INT32, (3,))
    repeated.nodes.append(repeated.nodes[-1])
    unguarded = Graph(whole.body, whole.signature)
    broken = {
        "before its definition": reordered,
        "not int32": mistyped,
        "twice": repeated,
        "lacks the guard": unguarded,
    }
    for message, graph in broken.items():
        with pytest.raises(GraphError, match=message):
            check_graph(graph)


def test_a_value_cannot_leave_its_region():
    def build(b, x):
        inside = []
        b.loop(lambda v: [inside.append(b.add(v, 1)) or inside[0]], [x], trips=2)
        return b.add(inside[0], 1)

    with pytest.raises(GraphError, match="outside its region"):
        graph_of(build, x=(2,))


def test_the_text_form():
    def build(b, x):
        with b.at(Location("rnn", "encoder")):
            return b.loop(lambda total, row: [b.add(total, row)], [np.float32([1, 2])], iterate=[Iterate(x)])[0]

    assert str(graph_of(build, x=(N, 2))).splitlines() == [
        "dim n: 1..8, opt 4",
        "graph(%x: float32[n, 2]) {",
        "  %0: float32[2] = constant(value=[1.0, 2.0])  # encoder rnn",
        "  %1: float32[2] = loop(%0, %x, trips=n, iterators=[[0, False]], scans=[])  # encoder rnn",
        "    region(%2: float32[2], %3: float32[2]) {",
        "      %4: float32[2] = add(%2, %3)  # encoder rnn",
        "      return %4",
        "    }",
        "  return %1",
        "}",
    ]


def test_shape_tensors_fold_when_known():
    b = Builder()
    x, k = b.input("x", (N, 6)), b.input("k", (2,), "int64")
    shape = b.multiply(b.shape_of(x), 2)
    assert b.known_sizes(shape) == (2 * N.size, 12)
    assert ops.constant_of(b.gather(shape, 1)) == 12
    assert b.known_sizes(b.add(shape, k)) is None
    assert b.known_sizes(b.cast(b.multiply(shape, 100), "int8")) is None
    assert labels(graph_of(lambda b, x: b.multiply(b.shape_of(x), 2), x=(3, 6))) == ["multiply"]


def test_the_evaluator_rounds_to_each_result_type():
    graph = graph_of(lambda b, x: b.divide(b.multiply(x, x), x), x=Input((2,), "float16"))
    assert trtcore.evaluate(graph, np.float16([2, 300]))[0].tolist() == [2, np.inf]


@pytest.mark.parametrize("arrange", [lambda x: x, np.transpose, lambda x: x[:0], lambda x: x[60, 0, ...]])
def test_the_evaluator_widens_every_float16_exactly(arrange):
    x = arrange(np.resize(np.arange(1 << 16, dtype=np.uint16), (300, 256)).view(np.float16))
    graph = graph_of(lambda b, x: b.cast(x, "float32"), x=Input(x.shape, "float16"))
    np.testing.assert_array_equal(trtcore.evaluate(graph, x)[0], x.astype(np.float32), strict=True)


def test_the_evaluator_refuses_an_index_out_of_range_and_returns_no_views():
    graph = graph_of(lambda b, x, i: [b.gather(x, i), x], x=(3,), i=Input((), "int64"))
    x = normal(3)
    assert not np.shares_memory(trtcore.evaluate(graph, x, np.int64(0))[1], x)
    with pytest.raises(InputError, match="index 3 is out of bounds"):
        trtcore.evaluate(graph, x, np.int64(3))


def cost_of(node):
    return node.op.cost([value.type for value in node.operands], [value.type for value in node.results])


@pytest.mark.parametrize(
    ("build", "per_batch"),
    [
        (lambda b, x: b.add(b.narrow(x, 1, 0, 1), normal(4, 1, 1)), Cost(4 * 64)),
        (lambda b, x: b.matmul(x, normal(8, 3)), Cost(2 * 768, 768, 2 * 768)),
        (lambda b, x: b.linear(x, normal(3, 8), normal(3)), Cost(2 * 768 + 96, 768, 2 * 768)),
        (lambda b, x: b.conv(x, normal(6, 2, 3, 3), groups=2), Cost(2 * 3888, 3888, 2 * 3888)),
        (lambda b, x: b.conv_transpose(x, normal(4, 5, 2, 2), strides=2), Cost(2 * 5120, 5120, 2 * 5120)),
        (lambda b, x: b.attention(x, x, x), Cost(2 * 4096 + 6 * 256, 4096, 2 * 4096)),
        (lambda b, x: b.transpose(x, (0, 1, 3, 2)), Cost()),
    ],
)
def test_costs_are_symbolic_in_the_batch(build, per_batch):
    cost = cost_of(graph_of(build, x=(N, 4, 8, 8)).nodes[-1])
    assert cost == Cost(*(N.size * count for count in (per_batch.flops, per_batch.macs, per_batch.matrix_flops)))


def test_a_size_that_depends_on_data_evaluates_and_builds():
    def build(b, x):
        positive = b.gather(x, b.squeeze(b.nonzero(b.greater(x, 0)), 1))
        return [positive, b.tensor(positive.shape[0]), b.reshape(positive, (-1, 2))]

    graph = graph_of(build, x=(N,))
    for values, expected in (([1, -2, 3], [[1, 3], 2, [[1, 3]]]), ([-1], [[], 0, []])):
        assert [each.tolist() for each in trtcore.evaluate(graph, np.float32(values))] == expected
    with pytest.raises(InputError, match="cannot take these values"):
        trtcore.evaluate(graph, np.float32([1, 2, 3]))
    assert trtcore.compile(graph).reference(np.float32([1, -2, 3]))[2].tolist() == [[1, 3]]
