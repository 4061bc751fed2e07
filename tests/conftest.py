from types import SimpleNamespace

import pytest

import trtcore
from trtcore.cli import main


def pytest_collection_modifyitems(items):
    if not trtcore.gpu_count():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs a CUDA GPU; `make test-gpu` runs it on one"))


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
