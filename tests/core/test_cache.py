import os
import random
import subprocess
import sys
import time

import pytest

import trtcore
from tests.support import assert_same, graph_of, normal
from trtcore import BuildOptions, Dim
from trtcore.compiler import building
from trtcore.storage import cache as store


def compiled(seed=0, most=8, **settings):
    return trtcore.compile(
        graph_of(lambda b, x: b.linear(x, normal(64, 64, seed=seed)), x=(Dim("n", max=most), 64)), **settings
    )


@pytest.fixture
def builds(monkeypatch):
    found, build = [], building.build_plan
    monkeypatch.setattr(building, "build_plan", lambda *arguments: found.append(1) or build(*arguments))
    return found


def test_an_engine_is_built_once(cache, builds):
    assert compiled().plans == compiled().plans
    assert (len(builds), cache.stat().st_mode & 0o777) == (1, 0o700)
    compiled(options=BuildOptions(cache=False))
    assert len(builds) == 2


def test_the_cache_tells_apart_weights_shapes_settings_release_and_gpu(cache, builds, monkeypatch):
    options = [{"options": BuildOptions(optimization_level=1)}, {"options": BuildOptions(tf32=False)}]
    for settings in [{}, {"seed": 1}, {"most": 9}, {"precision": "fp16"}, *options]:
        compiled(**settings)
    for name in ("tensorrt_release", "_gpu_name"):
        monkeypatch.setattr(building, name, lambda: "another")
        compiled()
    assert len(builds) == len(list(cache.iterdir())) == 8


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-1], lambda data: data[:-1] + bytes([data[-1] ^ 1]), lambda data: b""]
)
def test_a_damaged_entry_is_built_again(cache, builds, damage):
    plans = compiled().plans
    (entry,) = cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert compiled().plans == compiled().plans == plans
    assert len(builds) == 2


def test_the_size_is_bounded_and_other_files_stay(cache, monkeypatch):
    monkeypatch.setenv("TRTCORE_CACHE_BYTES", "35000")
    for age, key in enumerate("abc"):
        store.store(key, bytes(10_000))
        os.utime(cache / f"{key}.trtcache", (age, age))
    for name in ("notes.txt", ".left.partial"):
        (cache / name).touch()
        os.utime(cache / name, (0, 0))
    assert store.fetch("a")
    store.store("d", bytes(10_000))
    store.store("too large", bytes(40_000))
    assert sorted(path.stem for path in cache.iterdir()) == ["a", "c", "d", "notes"]


def test_a_cache_that_cannot_be_written_is_no_error(cache, caplog):
    cache.touch()
    assert compiled().plans
    assert "cannot write to the cache" in caplog.text


WRITER = """
import itertools, sys, trtcore
from trtcore.storage import cache
models = [trtcore.load(path) for path in sys.argv[2:]]
print(flush=True)
for model in itertools.cycle(models):
    model.save(sys.argv[1])
    cache.store("shared", model.plans[0])
"""


def test_writers_that_are_killed_leave_whole_files(cache, tmp_path):
    """Two at once, each at a random point of saving a model or of filling the cache."""
    x, generator = normal(2, 512), random.Random(0)
    models = [
        trtcore.compile(graph_of(lambda b, x, seed=seed: b.linear(x, normal(512, 512, seed=seed)), x=x.shape))
        for seed in range(2)
    ]
    paths = [tmp_path / name for name in ("target", "first", "second")]
    for model, path in zip([models[0], *models], paths, strict=True):
        model.save(path)
    store.store("shared", models[0].plans[0])
    for _ in range(12):
        writers = [subprocess.Popen([sys.executable, "-c", WRITER, *paths], stdout=subprocess.PIPE) for _ in range(2)]
        assert [writer.stdout.readline() for writer in writers] == [b"\n"] * 2
        for writer in writers:
            time.sleep(generator.uniform(0, 0.05))
            writer.kill()
            writer.communicate()
        assert [writer.returncode for writer in writers] == [-9] * 2
        loaded = trtcore.load(paths[0])
        (twin,) = (model for model in models if model.plans == loaded.plans)
        assert_same(loaded.reference(x), twin.reference(x), 0)
        assert store.fetch("shared") in [model.plans[0] for model in models]


def test_a_tilde_in_the_cache_s_folder_is_the_home(cache, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("TRTCORE_CACHE_DIR", "~/plans")
    trtcore.compile(graph_of(lambda b, x: b.add(x, 1), x=(2,)))
    assert list((tmp_path / "plans").iterdir())
