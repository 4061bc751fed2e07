import gc
import os
import sys
from types import SimpleNamespace

import pytest

import trtcore
from trtcore.cli import main
from trtcore.ir import Op
from trtcore.sdk.plugins import plugins


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """The folder of an empty cache. All other tests run with none."""
    monkeypatch.delenv("TRTCORE_CACHE_BYTES")
    monkeypatch.setenv("TRTCORE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def pytest_configure():
    os.environ["TRTCORE_CACHE_BYTES"] = "0"


def pytest_collection_modifyitems(items):
    if not trtcore.gpu_count():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs a CUDA GPU; `make test-gpu` runs it on one"))


def pytest_collection_finish():
    gc.freeze()  # or every full sweep walks all of torch, Paddle and transformers


@pytest.fixture
def no_gpu():
    if trtcore.gpu_count():
        pytest.skip("checks what happens on a machine with no GPU")


@pytest.fixture
def command(capsys):
    """Runs `trtcore ARGUMENTS` in this process."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        return SimpleNamespace(code=stop.value.code, out=printed.out, err=printed.err)

    return run


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Installs each keyword's text as the module of a plugin of that name."""
    installed = []

    def install_modules(**sources):
        for name, source in sources.items():
            (tmp_path / f"{name}.py").write_text(source)
            record = tmp_path / f"{name}-1.0.dist-info"
            record.mkdir()
            (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
            (record / "entry_points.txt").write_text(f"[trtcore]\n{name} = {name}\n")
            installed.append(name)
        monkeypatch.syspath_prepend(tmp_path)
        plugins.cache_clear()

    declared = dict(Op.declared)
    yield install_modules
    for name in installed:
        sys.modules.pop(name, None)
    for name in Op.declared.keys() - declared.keys():
        del Op.declared[name]
    plugins.cache_clear()


@pytest.fixture(params=["reference", pytest.param("gpu", marks=pytest.mark.gpu)])
def place(request):
    """Where a test runs its model: `place.run(model)` is the function to call, on tensors of `place.device`."""
    on_gpu = request.param == "gpu"
    return SimpleNamespace(run=lambda model: model if on_gpu else model.reference, device="cuda" if on_gpu else "cpu")
