"""What earlier releases saved must open, and what they offered must stay.

Each fixture holds `{"y": relu(x @ [[1, 2], [3, -4]].T), "sums": a loop's running sums of x}` for x of [1..4, 2].
"""

import importlib
import lzma
import pickle
from pathlib import Path

import numpy as np
import pytest

import trtcore
from tests import public_api
from tests.support import labels
from trtcore import conformance, sdk

FIXTURES = Path(__file__).parents[1] / "fixtures"
X, Y, SUMS = np.float32([[1, 1], [2, 0]]), [[3, 0], [2, 6]], [[1, 1], [3, 1]]
INT8_ERROR = 7 * 2 / 127  # a step of x, times the larger row of weights


@pytest.mark.parametrize(
    ("version", "precision", "error", "static_shapes"),
    [(1, None, 0, []), (2, "int8", INT8_ERROR, [((2, 2),)]), (3, "float16", 0, [])],
)
def test_a_model_of_each_format_version_opens(tmp_path, version, precision, error, static_shapes):
    (tmp_path / "old.trtc").write_bytes(lzma.decompress((FIXTURES / f"format-{version}.trtc.xz").read_bytes()))
    model = trtcore.load(tmp_path / "old.trtc")
    assert (model.precision, model.specialised_shapes) == (precision, static_shapes)
    assert (model.options.float32_sums, model.options.gpus) == ((None, ("sm86",)) if version == 3 else (False, ()))
    assert (model.contents().recipe is not None) == (version == 3)
    result = model.reference(X)
    np.testing.assert_allclose(result["y"], Y, rtol=0, atol=error)
    assert result["sums"].tolist() == SUMS


def test_a_program_of_format_3_opens(tmp_path):
    """Its `y` has only the rows whose running sum starts above zero, which NumPy finds between two engines."""
    (tmp_path / "old.trtc").write_bytes(lzma.decompress((FIXTURES / "format-3-program.trtc.xz").read_bytes()))
    model = trtcore.load(tmp_path / "old.trtc")
    assert ([part.in_engine for part in model.partition.parts], len(model.plans)) == ([True, False, True], 2)
    assert {name: each.tolist() for name, each in model.reference(X).items()} == {"y": Y, "sums": SUMS}
    assert model.reference(-X)["y"].shape == (0, 2)


def test_a_graph_and_scales_of_version_1_open():
    graph = trtcore.load_graph(FIXTURES / "graph-1.trtg")
    assert [each.tolist() for each in trtcore.evaluate(graph, X)] == [Y, SUMS]
    model = trtcore.compile(graph, precision="int8", calibration=FIXTURES / "scales-1.json")
    assert "quantize_dequantize" in labels(model.graph)
    np.testing.assert_allclose(model.reference(X)["y"], Y, rtol=0, atol=INT8_ERROR)


def test_a_plugin_for_sdk_1_1_works(install):
    install(old_plugin=(FIXTURES / "plugin_sdk_1_1.py").read_text())
    from old_plugin import Chain

    batch, x = [{"x": trtcore.Input((trtcore.Dim("rows", max=4), 2))}], np.float32([[2, -1], [0, 3]])
    whole = trtcore.compile(Chain(["negative", "negative", "twice", "relu"]), batch)
    assert "negative" not in labels(whole.graph)
    assert whole.reference({"x": x})["y"].tolist() == [[4, 0], [0, 6]]
    with pytest.raises(trtcore.UnsupportedOpError, match=r"(?s)sort.*step 1"):
        trtcore.compile(Chain(["twice", "sort"]), batch)
    mixed = trtcore.compile(Chain(["twice", "sort"]), batch, fallback=True)
    assert mixed.reference({"x": x})["y"].tolist() == [[-2, 4], [0, 6]]
    report = conformance.run("chain", level="evaluates", cases=["relu", "contract"], jobs=0)
    assert not report.having(conformance.Status.WRONG)
    assert len(report.having(conformance.Status.PASSED)) > 5


def test_a_pickle_of_the_first_release_opens():
    pickled = lzma.decompress((FIXTURES / "model-2.pickle.xz").read_bytes())
    assert b"trtcore.runtime.model" in pickled
    result = pickle.loads(pickled).reference(X)
    assert (result["y"].tolist(), result["sums"].tolist()) == (Y, SUMS)


def test_every_released_module_and_name_imports():
    """Each line has a module, and the public names that it defined. One that moves needs a line in `_moved.py`."""
    missing = []
    for module, *names in map(str.split, (FIXTURES / "released-names.txt").read_text().splitlines()):
        imported = importlib.import_module(module)
        missing += [f"{module}.{name}" for name in names if not hasattr(imported, name)]
    assert missing == []


def test_a_preparation_takes_variants_in_the_released_way():
    from trtcore.api.preparation import Preparation

    from trtcore.passes.pipeline import Forms

    def negated(shape):
        b = sdk.Builder()
        return b.finish([b.multiply(b.input("x", shape), -1)])

    preparation = Preparation(negated((2,)), None, None, trtcore.BuildOptions())
    assert preparation.in_forms(forms=Forms()).outputs[0].shape == (2,)
    assert preparation.in_forms(Forms(), graph=negated((3,))).outputs[0].shape == (3,)


def test_the_public_api_is_the_pinned_one():
    """Lines may be added, and so may parameters with defaults: write the file again with `tests.public_api`."""
    assert list(public_api.lines()) == (FIXTURES / "public-api.txt").read_text().splitlines()
