import subprocess
import sys

import numpy as np
import pytest

import trtcore
from tests.support import assert_same, graph_of, normal
from trtcore.api.verification import compare


@pytest.fixture(scope="module")
def model():
    return trtcore.compile(graph_of(lambda b, x, y: b.subtract(x, y), x=(2, 3), y=(3,)))


def python(script):
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout


def test_importing_is_quick():
    script = "import time; t = time.process_time(); import trtcore; print(time.process_time() - t)"
    assert float(python(script)) < 0.3


def test_a_static_graph_compiles_with_no_framework_and_no_sympy():
    script = (
        "import sys, numpy, trtcore, trtcore.sdk\n"
        "b = trtcore.sdk.Builder(); model = trtcore.compile(b.finish(b.add(b.input('x', (2,)), 1)))\n"
        "model.reference(numpy.zeros(2, 'float32'))\n"
        "print(sorted({'torch', 'paddle', 'sympy', 'scipy'} & sys.modules.keys()))"
    )
    assert python(script) == "[]\n"


def test_every_exported_name_exists():
    assert all(getattr(trtcore, name) for name in trtcore.__all__)
    assert all(issubclass(getattr(trtcore, name), trtcore.TrtcoreError) for name in trtcore.__all__ if "Error" in name)


@pytest.mark.usefixtures("no_gpu")
def test_a_call_with_no_gpu_names_the_reference(model):
    with pytest.raises(trtcore.NoGpuError, match=r"\.reference"):
        model(normal(2, 3), normal(3))


def test_arguments_bind_by_position_or_name(model):
    x, y = normal(3, 2).T, normal(3)
    for result in (model.reference(x, y), model.reference(x, y=y), model.reference(y=y, x=x)):
        assert_same(result, x - y)


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((normal(2, 3),), {}, "'y' is missing"),
        ((normal(2, 3), normal(3), 1), {}, "at most 2 positional"),
        ((normal(2, 3), normal(3)), {"z": 1}, "'z' was not given at conversion"),
        ((normal(2, 3), normal(3)), {"x": 1}, "both by position and by keyword"),
        ((normal(2, 3), [1, 2, 3]), {}, "'y' must be a tensor or a NumPy array, not a list"),
        ((normal(2, 3), np.zeros(3)), {}, "'y' must be float32, but is float64"),
    ],
)
def test_a_bad_call_is_refused(model, args, kwargs, message):
    with pytest.raises(trtcore.InputError, match=message):
        model.reference(*args, **kwargs)


def test_another_byte_order_is_converted(model):
    x, y = normal(2, 3), normal(3)
    assert_same(model.reference(x.astype(">f4"), y), x - y)


def test_host_tensors_of_any_dlpack_library(model):
    class Foreign:
        def __init__(self, array):
            self.__dlpack_device__, self._array = array.__dlpack_device__, array

        def __dlpack__(self, **settings):
            return self._array.__dlpack__(**settings)

    x, y = normal(3, 2).T, normal(3)[::-1]
    assert_same(np.from_dlpack(model.reference(Foreign(x), Foreign(y))), x - y)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda graph: trtcore.compile(graph, precision="half"), "precision must be None or one of"),
        (lambda graph: trtcore.compile(graph, options={"tf32": False}), "must be a trtcore.BuildOptions"),
        (lambda graph: trtcore.compile(graph, (normal(2),)), "has its inputs already"),
        (lambda graph: trtcore.convert(len, (normal(2),)), "no frontend takes a builtin.*torch frontend takes"),
        (lambda graph: trtcore.convert("no/such/model.bin"), "does not exist"),
        (lambda graph: trtcore.evaluate(graph), "takes 2 inputs"),
        (lambda graph: trtcore.Input((-1, 3)), "sizes and trtcore.Dims"),
        (lambda graph: trtcore.Input((3,), "int16"), "int16 is not supported"),
    ],
)
def test_bad_arguments_are_refused(model, call, message):
    with pytest.raises(trtcore.TrtcoreError, match=message):
        call(model.graph)


def test_verify_against_a_graph(model):
    arrays = normal(2, 3), normal(3)
    assert trtcore.verify(model, model.graph, arrays).ok
    report = trtcore.verify(model, graph_of(lambda b, x, y: b.add(x, y), x=(2, 3), y=(3,)), arrays, reference=True)
    assert (report.ok, report.ran_on, report.outputs[0].name) == (False, "reference", "output")
    assert "Does NOT match" in str(report)


@pytest.mark.parametrize(
    ("actual", "expected", "ok"),
    [
        ([1.0, np.nan, np.inf], [1.0001, np.nan, np.inf], True),
        ([1.0, np.nan], [1.0, 2.0], False),
        ([np.inf], [-np.inf], False),
        ([0.1], [0.0], False),
        ([[1.0]], [1.0], False),
        ([1], [1.0], False),
        ([2**60 + 1], [2**60], False),
    ],
)
def test_what_verify_counts_as_a_match(actual, expected, ok):
    assert compare("y", np.array(actual), np.array(expected), 1e-3).ok == ok
