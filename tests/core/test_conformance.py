import ast
import json
import os
import subprocess
import sys

import numpy as np
import pytest

import trtcore
from tests.plugin_support import ROOT, TAPE_PLUGIN, examples
from trtcore import conformance
from trtcore.conformance import Level, Status
from trtcore.conformance.cases import ENTRIES, OPS
from trtcore.conformance.comparison import difference
from trtcore.conformance.vocabulary import op_table
from trtcore.ir import Dim, DType
from trtcore.sdk.plugins import plugins

FINISH = "return importer.finish([values[-1]])"
# What is replaced in the guide's frontend, by what, and a case that must then be wrong.
FAULTS = {
    "swapped operands": ("b.subtract(x, y)", "b.subtract(y, x)", "subtract/same_shape"),
    "swapped matrices": ("b.matmul(x, y)", "b.matmul(y, x)", "matmul/square"),
    "an ignored attribute": (", alpha=alpha", "", "leaky_relu/dynamic"),
    "a wrong axis": ("b.softmax(x, axis)", "b.softmax(x, -1)", "softmax/first_axis"),
    "an unnormalised axis": ("b.concat(parts, axis)", "b.concat(parts, max(axis, 0))", "concat/negative_axis"),
    "a wrong dtype": ("b.less(x, y)", "b.cast(b.less(x, y), 'int32')", "less/integers_broadcast"),
    "a narrow dtype inside": ("b.add(x, y)", "b.cast(b.cast(b.add(x, y), 'float32'), x.dtype)", "add/beyond_32_bits"),
    "NaN forgotten": ("b.less(x, y)", "b.logical_not(b.greater_equal(x, y))", "less/nan_and_infinity"),
    "a crash": ("b.add(x, y)", "b.add(x, y.missing)", "add/rank_0"),
    "an op left out in silence": (
        "values += importer.convert(",
        "values += operands[:1] if op not in converters else importer.convert(",
        "contract/names_an_unsupported_op",
    ),
    "a changed source": (
        FINISH,
        f"tape.steps.reverse(); tape.seen = 1; {FINISH}",
        "contract/leaves_the_source_unchanged",
    ),
    "a graph that varies": (
        FINISH,
        f"importer.b.constant(__import__('random').random()); {FINISH}",
        "contract/gives_the_same_graph_twice",
    ),
    "a greedy claim": ("isinstance(source, Tape)", "True", "contract/claims_no_foreign_source"),
    "a source that means something else": (
        "    def accepts(",
        "    def run(self, source, args, kwargs): return args[0] * args[1]\n    def accepts(",
        "add/same_shape",
    ),
}


def names(report, status):
    return [each.case for each in report.having(status)]


def test_the_cases_cover_what_they_promise():
    cases = [entry.case for entry in ENTRIES.values()]
    shapes = [each.shape for case in cases for each in case.inputs]
    arrays = [array for entry in ENTRIES.values() for call in entry.calls() for array in call.inputs]
    assert len(cases) >= 400
    assert {case.op for case in cases} == OPS.keys()
    assert {each.dtype for case in cases for each in case.inputs} == set(DType) - {DType.FLOAT64}
    assert () in shapes
    assert any(0 in shape for shape in shapes)
    assert sum(any(isinstance(size, Dim) for size in shape) for shape in shapes) > 100
    assert any((case.attributes.get("axis") or 0) < 0 for case in cases)
    assert all(any(test(array).any() for array in arrays) for test in (np.isnan, np.isinf))


def test_expected_values_owe_nothing_to_the_ir():
    for path in (ROOT / "trtcore/conformance/cases").glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and "trtcore" in node.module and "conformance" not in node.module:
                assert {each.name for each in node.names} <= {"Array", "DType"}, path


def test_the_table_of_ops_is_current():
    assert op_table() in (ROOT / "docs/conformance-ops.md").read_text()


@pytest.mark.parametrize(
    ("actual", "message"),
    [
        ([], "0 results"),
        ([np.float64([1, 2])], "float64"),
        ([np.float32([[1, 2]])], r"float32[1, 2]"),
        ([np.float32([1, np.nan])], "at [1] it is nan"),
        ([np.float32([1.001, 2])], "1 of 2"),
    ],
)
def test_differences_are_told(actual, message):
    assert message in difference(actual, [np.float32([1, 2])])


def test_a_source_that_cannot_be_pickled_is_told_what_to_do(install):
    install(tape_frontend=TAPE_PLUGIN.replace("class Tape:", "class Tape:\n    __reduce__ = None\n"))
    outcome = conformance.check_case("tape", "contract/leaves_the_source_unchanged", "imports")
    assert outcome.status is Status.WRONG
    assert "give TapeWriter a `snapshot` method" in str(outcome)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(install, fault):
    old, new, case = FAULTS[fault]
    assert TAPE_PLUGIN.count(old) == 1
    install(tape_frontend=TAPE_PLUGIN.replace(old, new))
    assert conformance.check_case("tape", case, "evaluates").status is Status.WRONG


def test_the_report_keeps_the_outcomes_apart(install, command, tmp_path):
    install(tape_frontend=TAPE_PLUGIN.replace(*FAULTS["an ignored attribute"][:2]))
    options = "conformance", "tape", "-j", 0, "--level", "builds", "-k", "*relu", "-k", "sort", "-k", "softmax/vector"
    result = command(*options, "--json", "--markdown", tmp_path / "report.md")
    report = json.loads(result.out)
    counts = {"cases": 13, "imports": 3, "evaluates": 1, "builds": 1, "runs": None}
    counts |= {"not expressible": 8, "unsupported": 2, "wrong": 2}
    assert (result.code, report["ok"], report["pass_rate"], report["matrix"]["all cases"]) == (1, False, 0.2, counts)
    assert "| all cases | 13 | 3 | 1 | 1 | - | 8 | 2 | 2 |" in (tmp_path / "report.md").read_text()
    text = command(*options).out
    assert 'leaky_relu/dynamic: wrong at "evaluates"' in text
    assert 'sort/ascending: unsupported at "imports": sort: no converter takes it' in text
    assert "no engine has run" in text


def test_a_record_replays_without_its_frontend(install, tmp_path, monkeypatch):
    install(tape_frontend=TAPE_PLUGIN.replace(*FAULTS["swapped matrices"][:2]))
    cases, record = ["less", "sort", "abs", "matmul/square", "contract"], tmp_path / "tape.record"
    direct = conformance.run("tape", level="builds", cases=cases, record=record)
    monkeypatch.setenv("TRTCORE_IGNORE_PLUGINS", "tape_frontend")
    plugins.cache_clear()
    assert conformance.replay("tape", record, level="builds") == direct
    assert names(conformance.replay("tape", record, level="evaluates", cases=["products"]), Status.WRONG) == [
        "matmul/square"
    ]
    with pytest.raises(trtcore.FileError, match="a record of the tape frontend, not of torch"):
        conformance.replay("torch", record)
    record.write_bytes(record.read_bytes()[:-9])
    with pytest.raises(trtcore.FileError, match="cut short"):
        conformance.replay("tape", record)


def test_a_record_of_format_version_1_still_replays():
    report = conformance.replay("onnx", ROOT / "tests/fixtures/record-1", level="builds")
    assert [(each.case, each.status) for each in report.outcomes] == [("fibonacci/states_swap", Status.PASSED)]


def test_a_case_that_kills_its_process_stops_no_other(install):
    install(tape_frontend=TAPE_PLUGIN.replace("b.less(x, y)", "b.less(x, y) if y.rank else __import__('os')._exit(9)"))
    report = conformance.run("tape", level=Level.EVALUATES, cases=["less"], jobs=1)
    assert names(report, Status.WRONG) == ["less/rank_0_constant", "less/beyond_32_bits"]
    assert len(names(report, Status.PASSED)) == 2
    assert "died with exit code 9" in str(report)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["nothing"], 1, "no frontend named 'nothing'"),
        (["tape", "-k", "nothing"], 1, "no case, op or family matches"),
        (["tape", "--replay", "missing"], 1, "missing does not exist"),
        (["tape", "--record", "no/folder"], 1, "does not exist"),
        (["tape", "--record", "a", "--replay", "b"], 2, "only one"),
        (["tape", "--level", "flies"], 2, "flies"),
        (["tape"], 1, "no plugin writes the cases"),
    ],
)
def test_bad_arguments_are_refused(install, command, arguments, code, message):
    install(tape_frontend=TAPE_PLUGIN.replace('== "tape"', '== "other"') if len(arguments) == 1 else TAPE_PLUGIN)
    result = command("conformance", *arguments)
    assert (result.code, message in result.err) == (code, True), result.err


def test_the_gpu_level_needs_a_gpu(no_gpu):
    with pytest.raises(trtcore.NoGpuError, match="replay them on one"):
        conformance.run("torch", level="runs")


def test_the_guide_leads_from_an_empty_folder_to_passing_tests(tmp_path):
    (tmp_path / "pyproject.toml").write_text(examples("docs/frontends.md", "toml")[0])
    (tmp_path / "tape_frontend.py").write_text(TAPE_PLUGIN)
    (tmp_path / "test_tape.py").write_text(examples("docs/frontends.md")[3])
    site = tmp_path / "site"
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(site), os.environ.get("PYTHONPATH", "")])}

    def run(*arguments):
        done = subprocess.run(
            [sys.executable, "-m", *arguments], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("pip", "install", "--no-index", "--no-deps", "--no-build-isolation", "--target", site, ".")
    assert "the tape frontend" in run("trtcore", "plugins")
    assert "0 wrong" in run("trtcore", "conformance", "tape", "-k", "contract", "-k", "sort")
    assert " passed, " in (summary := run("pytest", "-q", "test_tape.py"))
    assert "2 xfailed" in summary
