"""Sizes from data in a compiled model: bounds, counts, reads between engines. graph_cases/data_sizes.py has the ops."""

import pickle

import numpy as np
import pytest

import trtcore
from tests.support import EXACT_FLOAT32, assert_same, graph_of, normal
from trtcore import BuildOptions, Dim, Input, InputError
from trtcore.ir import Signature, Tree
from trtcore.sdk import Builder

ROWS, COUNT = Dim("rows", 1, 8, 300), Input((), "int64")
WEIGHT = normal(16, 8, seed=3) / 3


def chosen(b, x):
    return b.gather(x, b.squeeze(b.nonzero(b.greater(b.select(x, 1, 0), 0)), 1))


def layer_on_chosen():
    return graph_of(lambda b, x: {"rows": b.linear(chosen(b, x), WEIGHT), "sum": b.reduce("sum", x)}, x=(ROWS, 8))


def calls():
    return [-np.abs(normal(5, 8)), normal(1, 8), normal(200, 8), normal(200, 8, seed=1), np.abs(normal(300, 8))]


def saved(model, folder, **settings):
    model.save(folder / "model.trtc", **settings)
    return trtcore.load(folder / "model.trtc")


def smoothed(b, x):
    """A convolution along the padded axis has no padded form."""
    signal = b.concat([b.masked_select(x, b.greater(x, 0)), b.constant([1.0])])
    smooth = b.flatten(b.conv(b.unsqueeze(signal, (0, 1)), np.float32([[[1, 2, 1]]]), padding=1))
    return b.masked_select(smooth, b.greater(smooth, 3))


def smoothed_in_numpy(x):
    smooth = np.convolve(np.append(x[x > 0], 1), [1, 2, 1])[1:-1].astype(np.float32)
    return smooth[smooth > 3]


@pytest.mark.parametrize("precision", [None, "fp16", "int8"])
def test_results_have_their_true_sizes_from_one_plan(place, precision, tmp_path):
    calibration = calls() if precision == "int8" else None
    model = trtcore.compile(layer_on_chosen(), precision=precision, calibration=calibration, options=EXACT_FLOAT32)
    assert (len(model.plans), model.partition) == (1, None)
    assert str(model.interface) == "(x: float32[rows, 8]) -> (rows: float32[found#0, 16], sum: float32[])"
    for each in (saved(model, tmp_path), pickle.loads(pickle.dumps(model)), trtcore.compile(model.graph)):
        for x in calls():
            got, expected = place.run(each)(x)["rows"], x[x[:, 0] > 0] @ WEIGHT.T
            assert got.shape == expected.shape
            assert np.linalg.norm(got - expected) <= (3e-2 if precision == "int8" else 3e-3) * np.linalg.norm(expected)


def test_an_update_through_a_mask_has_no_counts():
    def build(b, x):
        places = b.squeeze(b.nonzero(b.greater(b.select(x, 1, 0), 0)), 1)
        return b.index_put(x, [places], b.unary("exp", b.gather(x, places)))

    assert [port.name for port in trtcore.compile(graph_of(build, x=(ROWS, 8))).graph.signature.outputs] == ["output"]


@pytest.mark.parametrize(("options", "most"), [(BuildOptions(), 65536), (BuildOptions(max_data_size=10), 10)])
def test_a_size_beyond_its_bound_raises_and_leaves_the_model_usable(place, options, most):
    run = place.run(trtcore.compile(graph_of(lambda b, n: b.iota(b.as_size(n)), n=COUNT), options=options))
    for count in (most + 1, -1, 2**40):
        with pytest.raises(InputError, match=f"negative or above {most}; raise BuildOptions.max_data_size"):
            run(np.array(count))
        assert run(np.array(most)).tolist() == list(range(most))


def test_a_bound_that_follows_from_the_graph_is_not_cut_by_the_option(place):
    graph = graph_of(lambda b, x: b.iota(b.as_size(b.reduce("sum", b.greater(x, 0)))), x=(40,))
    model = trtcore.compile(graph, options=BuildOptions(max_data_size=3))
    assert len(place.run(model)(np.ones(40, np.float32))) == 40


@pytest.mark.parametrize(
    ("build", "problem"),
    [
        (lambda b, x: b.reduce("max", b.masked_select(x, b.greater(x, 5))), "max of no elements"),
        (lambda b, x: b.add(*(b.masked_select(x, b.greater(x, low)) for low in (0, 1))), "must broadcast"),
        (lambda b, x: b.reshape(b.masked_select(x, b.greater(x, 0)), (-1, 2)), "must reshape"),
    ],
)
def test_values_that_the_source_fails_on_raise(place, build, problem):
    graph = graph_of(build, x=(4,))
    for run in (place.run(trtcore.compile(graph)), lambda x: trtcore.evaluate(graph, x)[0]):
        assert run(np.float32([6, 7, -1, -1])).size
        with pytest.raises(InputError, match=problem):
            run(np.float32([0.5, 2, 3, -1]))


def test_a_call_that_raises_leaves_the_state_as_it_was(place):
    b = Builder()
    count, total = b.input("count", (), "int64"), b.input("total", (), "int64")
    arguments, dtypes = Tree("dict", ("count",), (Tree("tensor"),)), [count.dtype] * 2
    signature = Signature.of(
        arguments, ["count"], Tree("tensor"), dtypes, dtypes, updates=[1], state={"total": np.array(0)}
    )
    graph = b.finish([b.add(b.iota(b.as_size(count, 5)), total), b.add(total, count)], signature)
    run = place.run(trtcore.compile(graph))
    assert run(np.array(2)).tolist() == [0, 1]
    with pytest.raises(InputError, match="above 5"):
        run(np.array(6))
    assert run(np.array(1)).tolist() == [2]


def test_a_size_that_an_op_needs_is_read_between_engines(place, tmp_path):
    model = trtcore.compile(graph_of(smoothed, x=(ROWS,)), options=EXACT_FLOAT32)
    assert [part.in_engine for part in model.partition.parts] == [True, True]
    for each in (saved(model, tmp_path), trtcore.compile(model.graph, options=EXACT_FLOAT32)):
        for x in (-np.ones(3, np.float32), normal(1), normal(250) * 2, np.full(300, 2, np.float32)):
            assert_same(place.run(each)(x), smoothed_in_numpy(x))


@pytest.mark.parametrize(("most", "plans"), [(65536, 2), (64, 1)])
def test_a_size_is_read_where_padding_would_cost_too_much(place, most, plans):
    def build(b, n):
        places = b.cast(b.arange_by_data(0, n), "float32")
        return b.reduce("sum", b.unary("abs", b.subtract(b.unsqueeze(places, 1), places)), 1)

    model = trtcore.compile(graph_of(build, n=COUNT), options=BuildOptions(max_data_size=most))
    assert len(model.plans) == plans
    for count in (1, 50, 0, -3):
        places = np.arange(count, dtype=np.float32)
        assert_same(place.run(model)(np.array(count)), np.abs(places[:, None] - places).sum(1))


def test_a_size_that_a_branch_finds_and_an_op_needs_is_refused_or_falls_back():
    graph = graph_of(lambda b, x: b.conditional(b.reduce("any", x), lambda: [smoothed(b, x)], lambda: [x]), x=(9,))
    with pytest.raises(trtcore.UnsupportedOpError, match="a loop or a branch finds in data"):
        trtcore.compile(graph)
    assert_same(trtcore.compile(graph, fallback=True).reference(x := normal(9) * 3)[0], smoothed_in_numpy(x))


def test_an_exported_plan_says_how_to_cut_its_results(tmp_path):
    with pytest.warns(UserWarning, match=r"cut axis 0 of 'rows' to counts\[0\]"):
        trtcore.export_engine(trtcore.compile(layer_on_chosen()), tmp_path / "model.plan")


def test_verify_compares_the_true_results(place):
    graph, x = layer_on_chosen(), normal(50, 8)
    model = trtcore.compile(graph)
    assert trtcore.verify(model, model.graph, (x,), reference=place.device == "cpu").ok
    other = graph_of(lambda b, x: {"rows": b.linear(x, WEIGHT), "sum": b.reduce("sum", x)}, x=(ROWS, 8))
    assert not trtcore.verify(model, other, (x,), reference=place.device == "cpu").ok


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_results_stay_on_the_gpu_and_a_bound_call_gives_counts(library, tmp_path):
    module = pytest.importorskip(library)
    on_gpu = module.asarray if library == "cupy" else lambda x: module.tensor(x, device="cuda")
    options = BuildOptions(tf32=False, specialise=[{"rows": 200}])
    model = saved(trtcore.compile(layer_on_chosen(), options=options), tmp_path, lean=True)
    for x in calls() * 3:
        got = model(on_gpu(x))["rows"]
        assert (type(got), got.device) == (type(like := on_gpu(x)), like.device)
        assert_same(np.float32(got.tolist()).reshape(-1, 16), x[x[:, 0] > 0] @ WEIGHT.T)
    bound = model.bind(buffer := on_gpu(calls()[2]))
    for x in calls()[2:4]:
        buffer[:] = on_gpu(x)
        padded, counts = bound()
        expected = x[x[:, 0] > 0] @ WEIGHT.T
        assert counts.tolist() == [len(expected), 0]
        assert_same(np.float32(padded["rows"].tolist()), np.pad(expected, [(0, 200 - len(expected)), (0, 0)]))


def test_a_bounded_float_that_is_nan_is_no_size(place):
    graph = graph_of(lambda b, x: b.iota(b.as_size(b.cast(b.minimum(b.maximum(x, 0), 9), "int64"))), x=())
    model = trtcore.compile(graph, options=BuildOptions(max_data_size=2))
    assert len(place.run(model)(np.array(70, np.float32))) == 9
    with pytest.raises(InputError, match="negative or above 9"):
        model.reference(np.array(np.nan, np.float32))
