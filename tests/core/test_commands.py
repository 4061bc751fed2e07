"""The commands on trtcore's own files, which need no framework."""

import json
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import trtcore
from tests.core.programs import assert_close, pooling_graph, pooling_result
from tests.support import assert_same, graph_of, normal

GRAPH = graph_of(lambda b, x: b.linear(x, normal(16, 32)), x=(trtcore.Dim("n", 1, 4, 8), 32))
# Each with its input as FILE, and with its output as OUT if it has one.
COMMANDS = [
    "convert FILE -o OUT",
    "convert m.trtg -o OUT --precision int8 --calibration FILE",
    "run FILE --reference -o OUT",
    "run m.trtc --reference -i FILE",
    "verify FILE m.trtg",
    "verify m.trtc FILE",
    "inspect FILE --html OUT",
    "inspect m.trtg --html OUT --profile FILE",
    "bench FILE --profile OUT",
    "export FILE --engine OUT",
    "export FILE --triton OUT",
    "conformance torch --replay FILE --markdown OUT",
]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    trtcore.save_graph(GRAPH, "m.trtg")
    trtcore.compile(GRAPH).save("m.trtc")
    np.save("x.npy", normal(4, 32))
    (tmp_path / "notes.txt").write_text("no model")
    return tmp_path


def assert_one_message(result, code, part):
    assert (result.code, result.out) == (code, "")
    assert part in result.err
    assert "Traceback" not in result.err
    assert result.err.lower().count("error: ") == 1


@pytest.mark.parametrize("file", ["missing.bin", "notes.txt", "."])
@pytest.mark.parametrize("line", COMMANDS)
def test_a_missing_file_or_one_of_another_kind(command, folder, line, file):
    before = set(folder.iterdir())
    assert_one_message(command(*line.replace("FILE", file).replace("OUT", "out").split()), 1, file)
    assert set(folder.iterdir()) == before


@pytest.mark.parametrize("output", ["missing/out", "notes.txt/out"])
@pytest.mark.parametrize(
    "line", [each for each in COMMANDS if "OUT" in each and "triton" not in each] + ["measure -o OUT"]
)
def test_an_output_that_cannot_be_written(command, line, output):
    assert_one_message(
        command(*line.replace("FILE", "m.trtc").replace("OUT", output).split()), 1, f"cannot write {output}"
    )


def test_a_triton_repository_that_cannot_be_written(command):
    assert_one_message(command("export", "m.trtc", "--triton", "notes.txt"), 1, "cannot write in notes.txt")


@pytest.mark.parametrize("line", ["convert m.trtg -o out", "inspect m.trtg"])
def test_a_bad_shape_spec(command, line):
    assert_one_message(command(*line.split(), "-i", "x:1,,3"), 2, "as in x:1..8..32x3x224x224")


@pytest.mark.usefixtures("no_gpu")
@pytest.mark.parametrize("line", ["bench m.trtc", "measure", "convert m.trtg -o out --tune"])
def test_what_needs_a_gpu_says_what_to_do_without(command, line):
    result = command(*line.split())
    assert_one_message(result, 1, "CUDA GPU")
    assert ";" in result.err


def test_from_a_graph_to_int8_and_on_to_other_programs(command, folder):
    for line in [
        "convert m.trtc -o again.trtg --graph-only",
        "run again.trtg --reference -i x.npy -o y.npy",
        "convert m.trtg -o q.trtc --precision int8 --calibration x.npy --method minmax",
        "export q.trtc --scales q.json",
        "convert m.trtg -o r.trtc --precision int8 --calibration q.json",
    ]:
        assert command(*line.split()).code == 0
    assert_same(np.load("y.npy"), normal(4, 32) @ normal(16, 32).T)
    assert json.loads(command("export", "q.trtc", "--engine", "q.engine", "--json").out)["written"] == ["q.engine"]
    assert trtcore.load("r.trtc").plans == [(folder / "q.engine").read_bytes()]


def test_ctrl_c_stops_a_build_promptly_and_leaves_no_file(folder, cache):
    def long_chain(b, x):
        for index in range(2500):
            x = b.activation("tanh", b.add(x, index))
        return x

    trtcore.save_graph(graph_of(long_chain, x=(64,)), "long.trtg")
    script = (
        "import logging, signal, sys; from trtcore.cli import main\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a shell's background job starts deaf to it
        "logging.basicConfig(level='DEBUG', stream=sys.stdout); main('convert long.trtg -o out'.split())"
    )
    before = set(folder.iterdir())
    with subprocess.Popen([sys.executable, "-uc", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert any(b"Original: " in line for line in process.stdout)  # TensorRT has begun
        time.sleep(1)
        process.send_signal(signal.SIGINT)
        sent = time.perf_counter()
        errors = process.communicate()[1]
    assert time.perf_counter() - sent < 3
    assert (process.returncode, b"Traceback" in errors, set(folder.iterdir())) == (130, False, before)


def test_fallback_saves_a_model_of_several_steps(command):
    trtcore.save_graph(pooling_graph(), "pool.trtg")
    assert_one_message(command("convert", "pool.trtg", "-o", "pool.trtc"), 1, "--fallback")
    result = command("convert", "pool.trtg", "-o", "pool.trtc", "--fallback", "--json")
    assert {part["in_engine"] for part in json.loads(result.out)["parts"]} == {True, False}
    assert "average_pool" in command("convert", "pool.trtg", "-o", "pool.trtc", "--fallback").out
    x = normal(6, 16)
    assert_close(trtcore.load("pool.trtc").reference(x), pooling_result(x))
    assert command("verify", "pool.trtc", "pool.trtg", "--reference").code == 0
    assert_one_message(command("convert", "m.trtg", "-o", "out", "--fallback", "--graph-only"), 2, "builds nothing")
