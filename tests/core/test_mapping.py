"""Saved models that are large enough to be mapped, and the names of their weights."""

import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy

import trtcore
from tests.support import assert_same, graph_of, normal
from trtcore import FileError, ops

SIDE = 2048
X = normal(2, SIDE, seed=9)


def compiled(seed):
    def build(b, x):
        return b.add(b.matmul(x, b.weight("fc.weight", normal(SIDE, SIDE, seed=seed))), b.weight("fc.bias", X[:1]))

    return trtcore.compile(graph_of(build, x=X.shape), options=trtcore.BuildOptions(check=False))


def assert_is_right(run, seed=0):
    assert_same(run(X), X @ normal(SIDE, SIDE, seed=seed) + X[:1], 5e-3)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mapped")
    for seed in (0, 1):
        compiled(seed).save(folder / str(seed))
    return folder / "0", folder / "1"


@pytest.fixture
def path(files, tmp_path):
    return shutil.copy(files[0], tmp_path / "m.trtc")


def test_weights_are_saved_under_their_names(path):
    entries = safetensors.numpy.load_file(path)
    assert entries["weight.fc.weight"].tobytes() == normal(SIDE, SIDE).tobytes()
    assert entries["weight.fc.bias"].tobytes() == X[:1].tobytes()


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_load_does_not_copy_the_file(path):
    script = """import re, sys, pathlib, trtcore
def peak(): return int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) * 1024
load, before = trtcore.load, peak()
assert load(sys.argv[1]).graph.nodes
print(peak() - before)"""
    growth = int(subprocess.run([sys.executable, "-c", script, path], capture_output=True, check=True).stdout)
    assert growth < path.stat().st_size / 4


def test_a_mapped_model_runs_saves_and_pickles(place, path, tmp_path):
    model = trtcore.load(path)
    model.save(tmp_path / "again.trtc")
    assert (tmp_path / "again.trtc").read_bytes() == path.read_bytes()
    assert all(node.op.value.flags.aligned for node in model.graph.nodes if isinstance(node.op, ops.Constant))
    for each in (model, pickle.loads(pickle.dumps(model))):
        assert type(each.plans[0]) is bytes
        assert_is_right(place.run(each))


@pytest.mark.parametrize("change", ["save", "delete", "touch"])
def test_a_model_outlives_the_name_of_its_file(place, files, path, change):
    model = trtcore.load(path)
    {"save": trtcore.load(files[1]).save, "delete": os.unlink, "touch": os.utime}[change](path)
    assert_is_right(place.run(model))


@pytest.mark.parametrize("kept", [None, 100], ids=["other weights", "cut short"])
def test_a_file_that_is_overwritten_in_place_is_refused(place, files, path, kept):
    model, graph = trtcore.load(path), trtcore.load_graph(path)
    path.write_bytes(files[1].read_bytes()[:kept])
    for use in (lambda: place.run(model)(X), lambda: model.plans, lambda: model.save(path)):
        with pytest.raises(FileError, match=r"m\.trtc was overwritten"):
            use()
    assert_is_right(lambda x: trtcore.evaluate(graph, x)[0])


def test_a_large_file_that_is_damaged_or_cut_short_is_refused(path):
    whole = np.frombuffer(path.read_bytes(), np.uint8).copy()
    path.write_bytes(whole[:-1])
    with pytest.raises(FileError, match="cut short"):
        trtcore.load(path)
    whole[whole.size * 3 // 4] ^= 1
    path.write_bytes(whole)
    with pytest.raises(FileError, match="checksum does not match"):
        trtcore.load(path)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_dropped_model_lets_go_of_its_file(path):
    before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    for _ in range(5):
        trtcore.load(path)
    assert len(os.listdir("/proc/self/fd")) <= before  # noqa: PTH208
