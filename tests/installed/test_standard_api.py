"""All that trtcore would use of standard TensorRT exists in its Python bindings. Nothing of it is run.

Its libraries are not on the package index. The bindings import beside libraries that hold only the symbols below,
and then their classes and signatures can be read.
"""

import json
import shutil
import sys
from pathlib import Path

import pytest

from tests.graph_cases import CASES, VARIANTS
from tests.graph_cases.decoding import decoding_step
from tests.installed.api_uses import RECEIVERS, Watched, uses_in_source
from tests.installed.support import install, run
from tests.plugin_support import ROOT
from trtcore import BuildOptions
from trtcore.api.conversion import PRECISIONS
from trtcore.lowering import attention, build, network
from trtcore.passes import prepare_for_lowering
from trtcore.passes.legalise import quantisation
from trtcore.passes.precision.accumulation import clear_accumulation
from trtcore.target import collect_errors, load_tensorrt
from trtcore.target.capability_table import capabilities_of
from trtcore.target.library import STANDARD

SYMBOLS = """createInferBuilder_INTERNAL createInferRefitter_INTERNAL createInferRuntime_INTERNAL getPluginRegistry
createNvOnnxParserRefitter_INTERNAL createNvOnnxParser_INTERNAL getBuilderPluginRegistry getNvOnnxParserVersion
initLibNvInferPlugins"""

pytestmark = pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")


@pytest.fixture(scope="module", params=["10.16.1.11", "11.4.0.106"])
def version(request):
    return request.param


@pytest.fixture(scope="module")
def missing(version, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bindings")
    install("--no-deps", "--target", folder, f"tensorrt-cu13-bindings=={version}")
    (folder / "symbols.c").write_text("".join(f"void {name}(void) {{}}\n" for name in SYMBOLS.split()))
    for name in (f"lib{each}.so.{version[:2]}" for each in ("nvinfer", "nvinfer_plugin", "nvonnxparser")):
        run("gcc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", name, "symbols.c", cwd=folder)

    def among(uses):
        (folder / "uses.json").write_text(json.dumps(list(uses)))
        command = sys.executable, Path(__file__).with_name("missing_uses.py"), folder / "uses.json"
        return run(*command, PYTHONPATH=str(folder), LD_LIBRARY_PATH=str(folder)).splitlines()

    return among


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_what_lowering_uses(version, missing, monkeypatch):
    """As seen while TensorRT-RTX defines every op case in the form that this release would get."""
    uses = set()
    for module in (build, network):
        monkeypatch.setattr(module, "load_tensorrt", lambda: Watched(load_tensorrt(), uses))
    for module in (attention, build, quantisation):
        monkeypatch.setattr(module, "capabilities", lambda: capabilities_of(STANDARD, version))
    for name, variant in VARIANTS:
        with collect_errors() as errors:
            final = prepare_for_lowering(CASES[name].graph(variant), PRECISIONS.get(CASES[name].precision))
            for float32_sums in (None, False):
                build.define_network(clear_accumulation(final), errors, float32_sums)
    dynamic = prepare_for_lowering(decoding_step())
    assert build.build_plan(dynamic, BuildOptions(tf32=False, workspace_bytes=1 << 30), timings=bytearray())
    uses |= {("BuilderFlag", "REFIT", None), ("INetworkDefinition", "set_weights_name", ("Weights", ""))}  # need a GPU
    names = {name for _, name, _ in uses}
    assert names >= {"add_loop", "add_dequantize", "set_shape", "set_timing_cache", "set_preview_feature", "mask"}
    assert missing(uses) == []


def test_what_the_runtime_uses(missing):
    uses = set(uses_in_source())
    assert {owner for owner, _, _ in uses} >= {owner for each in RECEIVERS.values() for owner in each.values()}
    users = {path for path in ROOT.glob("trtcore/runtime/**/*.py") if "load_tensorrt()" in path.read_text()}
    assert users - {ROOT / "trtcore" / file for file in RECEIVERS} == {ROOT / "trtcore/runtime/engine/kernel_cache.py"}
    assert missing(uses) == []


def test_the_check_finds_what_is_not_there(missing):
    wrong = [
        ("IRuntimeConfig", "create_runtime_cache", None),
        ("ComputeCapability", "SM80", None),
        ("INetworkDefinition", "add_unary", ("ITensor",)),
        ("INetworkDefinition", "add_unary", ("ITensor", "ActivationType")),
    ]
    assert len(missing([*wrong, ("INetworkDefinition", "add_unary", ("ITensor", "UnaryOperation"))])) == len(wrong)
