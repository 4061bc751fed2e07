"""Plugins are installed here as a user's would be: a module and its entry points on the path."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest

import trtcore
from trtcore.sdk import Builder, ConverterRegistry, UnsupportedFormError
from trtcore.sdk.plugins import plugins

GUIDE = (Path(__file__).parents[2] / "docs/frontends.md").read_text()
PLUGIN, USAGE = re.findall(r"```python\n(.*?)```", GUIDE, re.DOTALL)[:2]

BOXES = """
from trtcore.sdk import TensorAdapter, TensorInfo, hookimpl

class Box:
    def __init__(self, array):
        self.array = array

class BoxAdapter(TensorAdapter):
    def describe(self, tensor):
        return TensorInfo(tensor.array.shape, tensor.array.dtype.name, None)
    def to_numpy(self, tensor):
        return tensor.array
    def from_numpy(self, array, like):
        return Box(array)

@hookimpl
def trtcore_tensor_adapter(tensor_type):
    return BoxAdapter() if tensor_type is Box else None
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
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

    yield install_modules
    for name in installed:
        sys.modules.pop(name, None)
    plugins.cache_clear()


def run_the_guide():
    names = {}
    exec(USAGE, names)
    return names["model"]


def test_the_frontend_in_the_guide_works(install):
    install(steps_frontend=PLUGIN)
    assert run_the_guide().reference(np.float32([[-1, 2]])).tolist() == [[0, 6]]
    from steps_frontend import Steps

    with pytest.raises(trtcore.UnsupportedOpError, match=r"fft \(2 uses\)"):
        trtcore.compile(Steps([("fft", {}), ("fft", {})]), [trtcore.Input((2,))])


def test_a_plugin_s_tensors_come_back_as_its_tensors(install):
    install(steps_frontend=PLUGIN, boxes=BOXES)
    from boxes import Box

    assert run_the_guide().reference(Box(np.float32([[1, 1]]))).array.tolist() == [[3, 3]]


def test_broken_plugins_are_reported_and_stop_no_other(install, command):
    hook = "from trtcore.sdk import hookimpl\n@hookimpl\n"
    install(
        steps_frontend=PLUGIN,
        unimportable="import no_such_module",
        misdeclared=hook + "def trtcore_frontend(surprise): pass",
        raising=hook + "def trtcore_frontend(): raise KeyError('oh')",
    )
    assert run_the_guide().plans
    result = command("doctor")
    assert result.code == 1
    assert set(re.findall(r"error +(\w+) plugin", result.out)) == {"unimportable", "misdeclared", "raising"}


def test_two_frontends_cannot_claim_one_source(install):
    rival = "import steps_frontend\nfrom trtcore.sdk import hookimpl\n"
    rival += (
        "class Rival(steps_frontend.StepsFrontend): name = 'rival'\n@hookimpl\ndef trtcore_frontend(): return Rival()"
    )
    install(steps_frontend=PLUGIN, rival=rival)
    with pytest.raises(trtcore.ConversionError, match="all claim a Steps"):
        run_the_guide()


def test_the_registry_refuses_clashes_and_unknown_attributes():
    converters = ConverterRegistry()
    converters.register("double", "twice")(lambda b, x: 2 * x)
    assert (list(converters), converters.convert("twice", Builder(), [4], {})) == (["double", "twice"], 8)
    with pytest.raises(UnsupportedFormError, match="axis"):
        converters.convert("twice", Builder(), [4], {"axis": 1})
    with pytest.raises(ValueError, match="already has a converter"):
        converters.register("twice")(lambda b, x: x)
    converters.register("twice", replace=True)(lambda b, x: x + x + 1)
    assert converters.convert("twice", Builder(), [4], {}) == 9
