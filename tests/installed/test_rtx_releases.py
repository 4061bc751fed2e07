"""The releases of TensorRT-RTX on either side of 1.6, which all other tests use."""

import json
import re
import sys
from xml.etree import ElementTree

import pytest

from tests.graph_cases import VARIANTS
from tests.installed.support import install, run
from tests.plugin_support import ROOT

BUILDING_TEST = "tests/core/test_graph_cases.py::test_imported_and_final_graphs_are_right_and_an_engine_builds"
# 1.4 refuses these, some of them only where there is no GPU.
QUANTISED = {"marked_linear", "integers_int8", "promotion", "cast_from_int8", "casts_truncate_and_wrap", "bitwise_int8"}
QUANTISED |= {"max_pool_int8"} | {name for name, _ in VARIANTS if name.startswith(("integer_matmul_", "stored_"))}
QUANTISED -= {"stored_int4_of_odd_width"}  # its weight is held in floats
CONVOLUTION = """
import json, trtcore
from tests.support import graph_of, labels, normal
graph, x = graph_of(lambda b, x: b.conv(x, normal(256, 256, 3, 3)), x=(1, 256, 8, 8)), normal(1, 256, 8, 8)
half, int8 = trtcore.compile(graph, precision="fp16"), trtcore.compile(graph, precision="int8", calibration=[x])
(conv,) = (node for node in int8.graph.nodes if node.op.name == "conv")
print(json.dumps([[each.producer.op.name for each in conv.operands], len(half.plans[0]) - len(int8.plans[0])]))
"""


@pytest.fixture(scope="module", params=["1.4", "1.7"])
def release(request, tmp_path_factory):
    """Its number, and a function that runs Python with it."""
    folder = tmp_path_factory.mktemp("rtx")
    install(
        "--no-deps",
        "--target",
        folder,
        *(f"tensorrt-rtx-cu12{part}=={request.param}.*" for part in ("", "-libs", "-bindings")),
    )

    def python(*arguments):
        return run(sys.executable, *arguments, cwd=ROOT, PYTHONPATH=str(folder), TRTCORE_TENSORRT="rtx")

    assert python("-c", "import tensorrt_rtx; print(tensorrt_rtx.__version__)").startswith(request.param)
    return request.param, python


@pytest.mark.parametrize("stride", [7, pytest.param(1, marks=pytest.mark.long)])
def test_the_op_cases_build(release, stride, tmp_path):
    number, python = release
    chosen = [f"{BUILDING_TEST}[{name}-{variant}]" for name, variant in VARIANTS[::stride]]
    arguments = ["-q", "--numprocesses=2", f"--junitxml={tmp_path / 'cases.xml'}", *chosen]
    python("-c", f"import pytest; pytest.main({arguments})")
    cases = list(ElementTree.parse(tmp_path / "cases.xml").iter("testcase"))
    problems = {re.search(r"\[(.*)-", case.get("name"))[1]: each.text for case in cases for each in case}
    assert len(cases) == len(chosen)
    assert problems.keys() <= (QUANTISED if number == "1.4" else set()), problems
    assert all("BuildError" in message and "install TensorRT-RTX 1.6" in message for message in problems.values())


def test_a_convolution_builds_as_int8_from_1_7(release):
    """The plan then holds a byte less for each weight."""
    number, python = release
    makers, saved_bytes = json.loads(python("-c", CONVOLUTION))
    is_int8 = number == "1.7"
    assert (makers == ["quantize_dequantize"] * 2) == is_int8
    assert (saved_bytes > 0.9 * 256 * 256 * 9) == is_int8
