import collections
import copy
import dataclasses
import gc
import os
import random
import tracemalloc

import pytest
import safetensors.numpy

import trtcore
from tests.support import assert_same, graph_of, normal
from trtcore import BuildOptions, Dim, FileError
from trtcore.storage import saved_model

Pair = collections.namedtuple("Pair", "total parts")


@pytest.fixture(scope="module")
def model():
    def build(b, x):
        return Pair(b.reduce("sum", b.linear(x, normal(3, 4)), 1), {"x": x, 7: None})

    graph = graph_of(build, x=(Dim("n", 2, 4, 8, multiple_of=2), 4))
    return trtcore.compile(graph, precision="fp16", options=BuildOptions(max_cuda_graphs=3))


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "modèle 1.trtc")
    return tmp_path / "modèle 1.trtc"


def test_a_model_loads_whole(model, saved):
    loaded, x = trtcore.load(str(saved)), normal(6, 4)
    assert (loaded.plans, loaded.options, loaded.precision) == (model.plans, model.options, "float16")
    assert (str(loaded.graph), loaded.interface) == (str(model.graph), model.interface)
    result = loaded.reference(x=x)
    assert isinstance(result, Pair)
    assert_same(result.total, model.reference(x).total, 0)
    assert result.parts[7] is None
    with pytest.raises(trtcore.InputError, match=r"n in 2\.\.8 in multiples of 2"):
        loaded.reference(normal(3, 4))


def test_a_loaded_graph_builds_again(model, saved):
    rebuilt, x = trtcore.compile(trtcore.load(saved).graph), normal(2, 4)
    assert_same(rebuilt.reference(x).total, model.reference(x).total, 0)


def test_an_unknown_container_comes_back_as_a_dict(saved, monkeypatch):
    monkeypatch.delitem(globals(), "Pair")
    assert list(trtcore.load(saved).reference(normal(2, 4))) == ["total", "parts"]


def test_a_lean_file_has_the_plan_but_no_graph(model, tmp_path):
    model.save(tmp_path / "lean.trtc", lean=True)
    lean = trtcore.load(tmp_path / "lean.trtc")
    assert (lean.plans, lean.interface) == (model.plans, model.interface)
    with pytest.raises(FileError, match="lean=True"):
        lean.reference(normal(2, 4))


def test_a_damaged_file_is_refused(saved):
    whole, generator = saved.read_bytes(), random.Random(0)
    for place in [0, 9, *(generator.randrange(len(whole)) for _ in range(60))]:
        for damaged in (whole[:place], whole[:place] + bytes([whole[place] ^ 0x15]) + whole[place + 1 :]):
            saved.write_bytes(damaged)
            with pytest.raises(FileError, match="modèle 1"):
                trtcore.load(saved)


def test_other_files_are_told_apart(model, tmp_path, monkeypatch):
    safetensors.numpy.save_file({"w": normal(2)}, tmp_path / "weights")
    with monkeypatch.context() as patch:
        patch.setattr(saved_model, "_CONTAINER", dataclasses.replace(saved_model._CONTAINER, version=99))
        model.save(tmp_path / "newer")
    expected = {
        "weights": "not a model saved by trtcore",
        "newer": "version 99.*upgrade",
        "none": "does not exist",
        "": "is a folder",
    }
    for name, message in expected.items():
        with pytest.raises(FileError, match=message):
            trtcore.load(tmp_path / name)


def test_a_failed_save_keeps_the_old_file_and_leaves_nothing(model, saved, monkeypatch):
    def full_disk(descriptor):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(FileError, match="No space left"):
        model.save(saved, lean=True)
    assert (saved.read_bytes(), list(saved.parent.iterdir())) == (before, [saved])


def test_a_saved_file_has_the_usual_permissions(saved):
    (saved.parent / "plain").touch()
    assert saved.stat().st_mode == (saved.parent / "plain").stat().st_mode


def test_dropping_a_loaded_model_frees_its_weights_with_no_collection_of_cycles(tmp_path):
    weight, x = normal(512, 512), normal(2, 512)
    model = trtcore.compile(graph_of(lambda b, x: b.linear(x, weight), x=x.shape))
    model.save(path := tmp_path / "m.trtc")
    gc.disable()
    tracemalloc.start()
    try:
        for _ in range(20):
            trtcore.load(path)
        assert tracemalloc.get_traced_memory()[0] < weight.nbytes
    finally:
        tracemalloc.stop()
        gc.enable()
    graph = trtcore.load(path).graph
    for each in (copy.deepcopy(graph), graph):
        assert str(each) == str(model.graph)


def test_saving_follows_a_link_and_keeps_the_file_s_mode(tmp_path):
    model = trtcore.compile(graph_of(lambda b, x: b.add(x, 1), x=(2,)))
    (target := tmp_path / "v1.trtc").write_text("old")
    target.chmod(0o640)
    (link := tmp_path / "current.trtc").symlink_to(target.name)
    model.save(link)
    assert (link.is_symlink(), target.stat().st_mode & 0o777, trtcore.load(target).plans) == (True, 0o640, model.plans)
