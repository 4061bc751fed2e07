"""The importer, as a frontend with no framework of its own uses it."""

import numpy as np
import pytest

import trtcore
from tests.plugin_support import examples, run_example
from trtcore import Dim, Input, sdk

ROWS = Dim("rows", max=4)
X = np.float32([[1, -2, 3], [0, 5, -6]])
converters = sdk.ConverterRegistry()
converters.register("abs")(lambda b, x: b.unary("abs", x))
converters.register("add")(lambda b, x, y: b.add(x, y))
converters.register("join")(lambda b, parts: b.concat(parts))
converters.register("if")(lambda b, test, *, branch: b.conditional(test, branch, branch))


def started(**settings):
    importer = sdk.Importer(converters, "the toy", **settings)
    (x,) = importer.inputs(sdk.bind_arguments(sdk.Request(None, (Input((ROWS, 3)),)), ["x"]))
    return importer, x


def refusals(graph, fallback=False):
    with pytest.raises(trtcore.UnsupportedOpError) as caught:
        trtcore.compile(graph, fallback=fallback)
    return {each.name: each.reason for each in caught.value.ops}


def with_fallback(importer, outputs):
    return trtcore.compile(importer.finish(outputs), fallback=True).reference


def test_the_examples_in_the_docs():
    traced, *others = examples("docs/importer.md")
    weight = np.random.default_rng(0).standard_normal((4, 6), np.float32)
    x = np.float32([[1, 2, 3, 4], [0, -1, 0, 2]])
    model = run_example(traced)["model"]
    result = model.reference(x, weights={"first": weight})
    np.testing.assert_allclose(result["hidden"], x @ weight, 1e-5, 1e-5)
    np.testing.assert_allclose(result["power"], abs(np.fft.fft(x @ weight)), 1e-5, 1e-5)
    assert model.partition.engine_count == 1
    for code in others:
        run_example(code)


def test_one_error_lists_each_refused_op_and_none_that_only_follows_one():
    importer, x = started()
    low, high = importer.convert("halve", [x], result_count=2)
    (joined,) = importer.convert("join", [[low, x]])
    (last,) = importer.convert("sort", [joined, high], location=sdk.Location(layer="head"))
    assert not importer.is_whole
    assert refusals(importer.finish([last])) == dict.fromkeys(["halve", "sort"], "no converter takes it")


@pytest.mark.parametrize(
    "types", [[("int32", (ROWS.size, 3))], [("float32", (5, 3))], [("float32", (3,))], [("float32", (1, 3))] * 2]
)
def test_a_converter_that_departs_from_the_framework_s_types_is_refused(types):
    importer, x = started()
    results = importer.convert("abs", [x], types=[importer.tensor_type(*each) for each in types])
    assert "but in the toy" in refusals(importer.finish(results))["abs"]


def test_only_a_file_s_ops_can_be_malformed():
    importer, _ = started(reads_files=True)
    assert "malformed (TypeError" in refusals(importer.finish(importer.convert("join", [3])))["join"]
    with pytest.raises(TypeError):
        started()[0].convert("join", [3])


def test_a_weight_and_a_result_of_a_type_that_the_ir_lacks_fall_back():
    importer, x = started()
    turn = np.complex64([1j, 2, -1j])
    (z,) = importer.convert("add", [x, importer.weight("turn", turn)], types=[None], run=lambda x, y: [x + y])
    outputs = importer.convert("abs", [z], types=[x.type], run=lambda z: [abs(z)])
    assert refusals(importer.finish(outputs)).keys() == {"weight"}
    np.testing.assert_allclose(with_fallback(importer, outputs)(X), abs(X + turn), 1e-6)
    assert refusals(importer.finish([z]), fallback=True) == {"output": "the type of this result is not supported"}


def test_an_op_that_cannot_be_run_is_named_though_it_only_follows_one_that_can():
    importer, x = started()
    (z,) = importer.convert("fft", [x], types=[None], run=lambda x: [np.fft.fft(x)])
    assert refusals(importer.finish(importer.convert("abs", [z], types=[x.type])), fallback=True).keys() == {"abs"}


def test_fallback_gets_lists_sizes_and_conditions_and_finds_a_size():
    def run(parts, settings):
        assert [type(each) for each in settings.values()] == [int, bool, str]
        return [np.unique(np.concatenate(parts))[settings["skip"] + settings["more"] :]]

    importer, x = started()
    settings = {"skip": x.shape[0], "more": sdk.SizeCondition.compare("gt", x.shape[0], 1), "mode": "up"}
    operands = [[x, importer.b.multiply(x, 2)], settings]
    model = with_fallback(
        importer, importer.convert("top", operands, types=[importer.tensor_type("float32", [None])], run=run)
    )
    assert model(X).tolist() == np.unique([X, X * 2])[3:].tolist()
    assert model(X[:1]).tolist() == np.unique([X[0], X[0] * 2])[1:].tolist()


def test_fallback_cannot_write_into_the_caller_s_array():
    importer, x = started()
    outputs = importer.convert("flip", [x], types=[x.type], run=lambda x: [np.negative(x, out=x)])
    given = X.copy()
    assert with_fallback(importer, outputs)(given).tolist() == (-X).tolist()
    assert given.tolist() == X.tolist()


@pytest.mark.parametrize(
    ("run", "message"),
    [
        (lambda x: [x.astype(float)], "odd gave float64"),
        (lambda x: [x, x], "odd gave 2 results"),
        (lambda x: [x.T], r"odd computed shape \[3, 2\]"),
        (lambda x: [x[9]], "the toy could not run odd"),
    ],
)
def test_what_fallback_gives_is_checked(run, message):
    importer, x = started()
    model = with_fallback(importer, importer.convert("odd", [x], types=[x.type], run=run))
    with pytest.raises(trtcore.TrtcoreError, match=message):
        model(X)


def test_an_op_in_a_refused_body_is_named_too():
    importer, x = started()
    branch = {"branch": lambda: importer.body_results(importer.convert("sort", [x]))}
    outputs = importer.convert("if", [importer.b.reduce("any", x)], branch)
    assert refusals(importer.finish(outputs)) == {
        "sort": "no converter takes it",
        "if": "its body uses an op that is refused",
    }


def test_states_and_arguments_are_updated():
    importer, x = started()
    b, total = importer.b, importer.state("total", np.zeros((), np.float32))
    updates = {total: b.add(total, b.reduce("sum", x)), x: b.multiply(x, 2)}
    model, given = trtcore.compile(importer.finish([total], updates=updates)), X.copy()
    assert [model.reference(given).item() for _ in range(3)] == [0, X.sum(), 3 * X.sum()]
    assert given.tolist() == (X * 8).tolist()


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda importer, x: importer.finish([x], sdk.flatten_tensors([x, x])[1]), "2 tensors, but there are 1"),
        (lambda importer, x: importer.finish([x], updates={importer.b.add(x, 1): x}), "only an input or a state"),
        (lambda importer, x: importer.finish([x], updates={x: importer.b.less(x, 0)}), "must keep its type"),
        (lambda importer, x: importer.inputs(sdk.bind_arguments(sdk.Request(None), [])), "once"),
    ],
)
def test_a_frontend_s_mistakes_are_named(misuse, message):
    with pytest.raises(sdk.GraphError, match=message):
        misuse(*started())


def declared(*args, resizable=False, **kwargs):
    inputs = {"x": Input((ROWS, 3), "float32"), "ids": Input((2,), "int64")}
    bound = sdk.bind_declared_inputs(sdk.Request(None, args, kwargs), inputs, resizable=resizable)
    return [(each.name, each.shape, each.dtype) for each in bound.tensors]


def test_declared_inputs_are_the_default_and_can_be_narrowed():
    assert declared(ids=Input((2,))) == declared() == [("x", (ROWS.size, 3), "float32"), ("ids", (2,), "int64")]
    assert declared(X)[0] == ("x", (2, 3), "float32")
    assert declared(X.T, resizable=True)[0] == ("x", (3, 2), "float32")


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"x": X.T}, r"float32\['rows', 3\] in the model"),
        ({"x": X[0], "resizable": True}, r"given as float32\[3\]"),
        ({"ids": np.int32([1, 2])}, "given as int32"),
        ({"y": X}, "no input 'y'"),
        ({"x": [X, X]}, "one tensor or trtcore.Input for each"),
    ],
)
def test_what_does_not_fit_the_declared_inputs_is_refused(kwargs, message):
    with pytest.raises(trtcore.ConversionError, match=message):
        declared(**kwargs)
