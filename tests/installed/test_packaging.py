"""From a wheel and from a git URL, in new environments outside the checkout."""

import shutil
import subprocess
import sys
import venv
import zipfile
from importlib import metadata

import pytest

import trtcore
from tests.installed.support import install, run
from tests.plugin_support import ROOT, examples
from tests.support import graph_of

# The framework's distribution, and the page whose first example is the main job.
EXTRAS = {"torch": ("torch", "README.md"), "paddle": ("paddlepaddle", "docs/paddle.md")}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, with what is not committed yet."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    for command in ("init", "add .", "-c user.name=test -c user.email= -c commit.gpgsign=false commit -m test"):
        run("git", *command.split(), cwd=folder)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--wheel-dir", folder, repository)
    return next(folder.iterdir())


@pytest.fixture
def python(tmp_path):
    venv.create(tmp_path / "environment", symlinks=True)
    yield tmp_path / "environment/bin/python"
    shutil.rmtree(tmp_path / "environment")


def test_the_wheel_is_typed_and_has_its_data_and_no_tests(wheel):
    names, packages = set(zipfile.ZipFile(wheel).namelist()), {"trtcore", "trtcore_torch", "trtcore_paddle"}
    assert names >= {"trtcore/cost/devices.json", "trtcore/cli/page.html", *(f"{each}/py.typed" for each in packages)}
    assert {name.split("/")[0] for name in names if ".dist-info" not in name} == packages


def test_bare_it_evaluates_a_saved_graph_and_names_the_extras(wheel, python, tmp_path):
    install(wheel, python=python)
    trtcore.save_graph(graph_of(lambda b, x: b.multiply(x, 2), x=(2,)), tmp_path / "m.trtg")
    script = "import numpy, trtcore; print(*trtcore.evaluate(trtcore.load_graph('m.trtg'), numpy.float32([1, 2])))"
    assert run(python, "-c", script, cwd=tmp_path) == "[2. 4.]\n"
    for name in ("m.pt2", "m.pdmodel"):
        (tmp_path / name).write_bytes(b"\n")
    for line, extra in {
        "convert m.trtg -o out": "rtx",
        "inspect m.pt2": "torch",
        "inspect m.pdmodel": "paddle",
    }.items():
        result = subprocess.run(
            [python.with_name("trtcore"), *line.split()], cwd=tmp_path, capture_output=True, text=True
        )
        assert (result.returncode, result.stderr.count("\n")) == (1, 1), result.stderr
        assert f"[{extra}]" in result.stderr


@pytest.mark.parametrize("extra", EXTRAS)
def test_the_main_job_runs_with_an_extra(wheel, repository, python, tmp_path, extra):
    framework, page = EXTRAS[extra]
    # The release under test, which is at hand; torch's newest may be a download of gigabytes.
    pin = f"{framework}=={metadata.version(framework).partition('+')[0]}"
    for url in (wheel.as_uri(), f"git+file://localhost{repository}"):
        install(f"trtcore[{extra}] @ {url}", pin, python=python)
        run(python, "-c", examples(page)[0], cwd=tmp_path)
        (saved,) = tmp_path.glob("*.trtc")
        assert trtcore.load(saved).plans
        saved.unlink()
        run(sys.executable, "-m", "pip", "--python", python, "uninstall", "--yes", "trtcore")
