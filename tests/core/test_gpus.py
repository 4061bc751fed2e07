"""Plans for GPUs, and flavours of TensorRT, that are not at hand."""

import dataclasses
import re
import threading

import pytest

import trtcore
from tests.graph_cases import CASES, VARIANTS
from tests.plugin_support import ROOT
from tests.support import graph_of, labels, normal
from trtcore import BuildOptions
from trtcore.lowering import build
from trtcore.passes import prepare_for_lowering
from trtcore.runtime.engine.loaded_plan import LoadedPlan
from trtcore.target import architectures, collect_errors, load_tensorrt, tensorrt_logger, workarounds
from trtcore.target.capability_table import capabilities_of
from trtcore.target.library import RTX, STANDARD
from trtcore.target.messages import collect_build_errors

GPUS = ("sm75", "sm86", "sm89", "sm120")
X = normal(32, 64)
LINEAR = graph_of(lambda b, x: b.linear(x, normal(64, 64)), x=X.shape)


def built_for(gpu, name, variant):
    case, options = CASES[name], BuildOptions(gpus=[gpu], check=False)
    graph = case.graph(variant)
    values = [*graph.inputs, *(value for node in graph.body.walk() for value in node.results)]
    formats = {node.op.format for node in graph.nodes if node.op.name == "quantize_dequantize"}
    is_bfloat16 = case.precision == "bf16" or any(value.dtype == "bfloat16" for value in values)
    if "fp8" in formats and gpu in ("sm75", "sm86"):
        with pytest.raises(trtcore.ConversionError, match="uses fp8, which GPUs have from sm89 on"):
            trtcore.compile(graph, options=options)
    elif gpu == "sm75" and (is_bfloat16 or "int4" in formats):
        with pytest.raises(trtcore.ConversionError, match="uses bfloat16 or int4, which GPUs have from sm80 on"):
            trtcore.compile(graph, precision=case.precision, options=options)
    else:
        plan = trtcore.compile(graph, precision=case.precision, options=options).contents().plan
        assert [f"sm{each}" for each in plan.architectures] == [gpu]


@pytest.mark.parametrize(("name", "variant"), VARIANTS)
def test_each_op_case_builds_for_turing_and_for_one_later_gpu(name, variant):
    for gpu in ("sm75", GPUS[1 + VARIANTS.index((name, variant)) % 3]):
        built_for(gpu, name, variant)


@pytest.mark.long
@pytest.mark.parametrize("gpu", GPUS[1:])
def test_all_op_cases_build_for_each_later_gpu(gpu):
    for name, variant in VARIANTS:
        built_for(gpu, name, variant)


@pytest.mark.parametrize("gpu", GPUS)
@pytest.mark.parametrize(("precision", "oldest"), [("fp16", 75), ("int8", 75), ("int4", 80), ("bf16", 80), ("fp8", 89)])
def test_a_format_builds_or_is_refused_by_name(gpu, precision, oldest):
    settings = {"precision": precision, "calibration": [X], "options": BuildOptions(gpus=[gpu, "12.0"])}
    if int(gpu[2:]) < oldest:
        with pytest.raises(trtcore.ConversionError, match=f"from sm{oldest} on, and not on {gpu}"):
            trtcore.compile(LINEAR, **settings)
    else:
        assert trtcore.compile(LINEAR, **settings).contents().plan.oldest_architecture == oldest


def test_the_gpus_are_saved_and_tell_cached_plans_apart(cache, tmp_path):
    default, named = (trtcore.compile(LINEAR, options=BuildOptions(gpus=gpus)) for gpus in ([], ["SM_75", "8.6"]))
    named.save(tmp_path / "m.trtc", lean=True)
    loaded = trtcore.load(tmp_path / "m.trtc")
    assert (loaded.options.gpus, loaded.plans != default.plans) == (("sm75", "sm86"), True)
    fits = [[model.contents().plan.is_built_for(each) for each in (75, 86, 90)] for model in (default, loaded)]
    assert fits == [[False, True, True], [True, True, False]]


@pytest.mark.parametrize(
    ("gpus", "message"), [("sm75", "must be a list"), (["T4"], "A T4 .* is sm75"), (["sm70"], "not for sm70")]
)
def test_a_gpu_that_is_not_known_is_refused(gpus, message):
    with pytest.raises(trtcore.ConversionError, match=message):
        trtcore.compile(LINEAR, options=BuildOptions(gpus=gpus))


def test_the_default_follows_the_gpu_at_hand(monkeypatch):
    assert [architectures.architectures_for((), at_hand) for at_hand in (None, 75, 90)] == [(), (75,), ()]
    monkeypatch.setattr(architectures, "capabilities", lambda: capabilities_of(STANDARD, "11.0"))
    assert architectures.architectures_for((), 90) == (90,)
    with pytest.raises(trtcore.ConversionError, match="only for the GPU at hand, which is sm90"):
        architectures.architectures_for(["sm86"], 90)


def test_standard_tensorrt_is_spared_the_workarounds_for_run_time_kernels(monkeypatch):
    graph = graph_of(lambda b, x: b.add(x, b.conv(x, normal(8, 8, 1, 1))), x=(1, 8, 4, 4))
    assert {"isnan", "subtract"} <= set(labels(prepare_for_lowering(graph, tf32=False)))
    monkeypatch.setattr(workarounds, "release_in_use", lambda: (STANDARD, "11.0"))
    assert labels(prepare_for_lowering(graph, tf32=False)) == ["conv", "add"]


def test_a_workaround_ends_with_its_range_of_releases(monkeypatch):
    retired, needed = workarounds.Workaround.EARLY_READS, workarounds.workarounds_of.__wrapped__
    assert needed(RTX, "1.4.0.76") == needed(RTX, "2.0") == set(workarounds.Workaround)
    monkeypatch.setitem(workarounds.RELEASES, retired, {RTX: ">=1.4,<1.8"})
    assert needed(RTX, "1.7.1") - needed(RTX, "1.8.0") == {retired}


def test_each_workaround_is_in_the_table_of_faults():
    table = (ROOT / "docs/contributing/faults.md").read_text().partition("\n## ")[0]
    listed = re.findall(r"^\| `([A-Z0-9_]+)`(\\\*)? ", table, re.MULTILINE)
    assert {name: bool(star) for name, star in listed} == {
        each.name: STANDARD not in releases for each, releases in workarounds.RELEASES.items()
    }


def test_a_lean_plan_of_the_other_flavour_names_the_setting():
    plan = dataclasses.replace(trtcore.compile(LINEAR).contents().plan, tensorrt_release="TensorRT 11.0.0")
    with pytest.raises(trtcore.ExecutionError, match="set TRTCORE_TENSORRT=standard"):
        LoadedPlan(plan, None)


def log_error(message):
    tensorrt_logger().log(load_tensorrt().ILogger.Severity.ERROR, message)


def test_an_error_that_is_logged_in_a_build_which_gives_a_plan_is_not_fatal():
    """Standard TensorRT logs each tactic that it skips so."""
    progress = []
    assert trtcore.compile(
        LINEAR, progress=lambda step, done: progress.append(done is None or log_error("Skipping tactic"))
    )
    assert None in progress


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_timing_cache_that_does_not_fit_is_replaced():
    timings = bytearray(stale := b"of another driver" * 10)
    assert build.build_plan(prepare_for_lowering(LINEAR), BuildOptions(), timings=timings)
    assert timings != stale


def test_a_build_worker_s_error_reaches_no_call_beside_it():
    found = []

    def building():
        with collect_build_errors() as errors:
            worker = threading.Thread(target=log_error, args=["of the build"])
            worker.start()
            worker.join()
        found.extend(errors)

    with collect_errors() as of_a_call:
        thread = threading.Thread(target=building)
        thread.start()
        thread.join()
    assert (found, of_a_call) == (["of the build"], [])
