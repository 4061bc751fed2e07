import json
import re

import numpy as np
import pytest

import trtcore
from tests.plugin_support import HOOK, TAPE_PLUGIN, examples, run_example
from tests.support import graph_of, labels
from trtcore.sdk import Builder, ConverterRegistry, UnsupportedFormError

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
ADDING = """
from trtcore import sdk
converters = sdk.ConverterRegistry()
converters.register({name!r}, {settings})(lambda b, x, y: b.multiply(b.add(x, y), {factor}))
@sdk.hookimpl
def trtcore_converters(frontend):
    return converters if frontend == "tape" else None
"""
COMPOSITE = """
from dataclasses import dataclass
from trtcore import sdk
@dataclass(frozen=True)
class Twice(sdk.CompositeOp):
    name = "twice"
    def infer(self, guards, x): return x
    def evaluate(self, x): return x + x
    def cost(self, operands, results): return sdk.Cost(flops=results[0].element_count)
    {decompose}
@sdk.hookimpl
def trtcore_ops(): return [Twice]
"""
BROKEN = {
    "unimportable": ("import no_such_module", "No module named 'no_such_module'"),
    "exiting": ("raise SystemExit(3)", "SystemExit"),
    "hookless": ("def trtcore_frontend(): pass", "implements no hook"),
    "misdeclared": (HOOK + "def trtcore_frontend(surprise): pass", "surprise"),
    "misspelt": (HOOK + "def trtcore_front_end(): pass", "unknown hook 'trtcore_front_end'"),
    "raising": (HOOK + "def trtcore_frontend(): raise KeyError('oh')", "KeyError"),
    "mistyped": (HOOK + "def trtcore_frontend(): return 'tape'", "must give a Frontend"),
    "too_new": (
        HOOK + "def trtcore_requires_sdk(): return '>=2'\n" + HOOK + "def trtcore_next(): pass",
        "wants SDK >=2",
    ),
    "unfinished": (COMPOSITE.format(decompose=""), "lacks decompose"),
    "zealous": (HOOK + "def trtcore_converters(frontend): raise OSError('disk')", "OSError: disk"),
    "zz_twin": ("from tape_frontend import trtcore_frontend", "has a frontend named 'tape' already"),
}


def guide_model():
    return run_example(examples("docs/frontends.md")[4])["model"]


def result_of(op, dtype="float32"):
    from tape_frontend import Tape

    x = np.ones(1, dtype)
    return trtcore.evaluate(trtcore.convert(Tape(["x"], [], [(op, [0, 0], {})]), [x]), x)[0].item()


def test_the_frontend_in_the_guide_works(install):
    install(tape_frontend=TAPE_PLUGIN)
    assert guide_model().reference(np.float32([[-1, 2]])).tolist() == [[-0.5, 4]]
    from tape_frontend import Tape

    with pytest.raises(trtcore.UnsupportedOpError, match=r"fft \(2 uses\)"):
        trtcore.compile(Tape(["x"], [], [("fft", [0], {}), ("fft", [1], {})]), [trtcore.Input((2,))])


def test_a_plugin_s_tensors_come_back_as_its_tensors(install):
    spoiler = HOOK + "def trtcore_tensor_adapter(tensor_type): raise ValueError"
    install(tape_frontend=TAPE_PLUGIN, boxes=BOXES, spoiler=spoiler)
    from boxes import Box

    assert guide_model().reference(Box(np.float32([[1, 1]]))).array.tolist() == [[2, 2]]


def test_broken_plugins_are_reported_and_stop_no_other(install, command):
    install(tape_frontend=TAPE_PLUGIN, **{name: code for name, (code, _) in BROKEN.items()})
    assert guide_model().plans
    result = command("plugins", "--json")
    problems = {each["name"]: each["problem"] for each in json.loads(result.out)["plugins"] if each["problem"]}
    assert (result.code, problems.keys()) == (1, BROKEN.keys())
    assert all(cause in problems[name] for name, (_, cause) in BROKEN.items()), problems
    assert "tape_frontend (tape_frontend 1.0): ok" in command("plugins").out
    assert set(re.findall(r"error +(\w+) plugin", command("doctor").out)) == BROKEN.keys()
    with pytest.raises(trtcore.ConversionError, match="the plugin unimportable is broken"):
        trtcore.convert(object())


def rival(body):
    return f"import tape_frontend\nclass Rival(tape_frontend.TapeFrontend):\n name = 'rival'\n {body}\n{HOOK}" + (
        "def trtcore_frontend(): return Rival()"
    )


def test_two_frontends_cannot_claim_one_source(install, monkeypatch):
    install(tape_frontend=TAPE_PLUGIN, rival=rival("pass"))
    with pytest.raises(trtcore.ConversionError, match=r"rival and tape each claim a Tape.*TRTCORE_IGNORE_PLUGINS"):
        guide_model()
    monkeypatch.setenv("TRTCORE_IGNORE_PLUGINS", "other, rival")
    install()
    assert guide_model().plans


def test_a_frontend_that_fails_to_answer_stops_no_other(install):
    install(tape_frontend=TAPE_PLUGIN, rival=rival("def accepts(self, source): return source.missing"))
    assert guide_model().plans


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("new", "", {"float32": 20}),
        ("plus", "", {"float32": 20}),
        ("plus", "priority=1", {"float32": 20}),
        ("plus", "priority=-1", {"float32": 2}),
        ("plus", "priority=1, supports=lambda x, y: None if x.dtype.is_float else 'no'", {"float32": 20, "int32": 2}),
        ("plus", "priority=1, tensorrt='>=1,<99'", {"float32": 20}),
        ("plus", "priority=1, tensorrt='>=99'", {"float32": 2}),
    ],
)
def test_a_plugin_adds_and_overrides_converters(install, name, settings, expected):
    install(tape_frontend=TAPE_PLUGIN, adding=ADDING.format(name=name, settings=settings, factor=10))
    assert {dtype: result_of(name, dtype) for dtype in expected} == expected


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("", "", "the plugins first and second both convert it"),
        ("supports=lambda x, y: 'too wet'", "tensorrt='>=99'", r"too wet; its converter needs TensorRT >=99, not 1\."),
    ],
)
def test_a_node_that_no_one_converter_gets_is_refused_with_the_reasons(install, first, second, message):
    first, second = (ADDING.format(name="new", settings=each, factor=3) for each in (first, second))
    install(tape_frontend=TAPE_PLUGIN, first=first, second=second)
    with pytest.raises(trtcore.UnsupportedOpError, match=message):
        result_of("new")


def test_the_pass_in_the_reference_runs(install):
    graph = graph_of(lambda b, x: b.unary("exp", b.unary("negative", b.unary("negative", x))), x=(2,))
    assert labels(trtcore.compile(graph).graph) == ["negative", "negative", "exp"]
    install(negations=examples("docs/sdk.md")[0])
    assert labels(trtcore.compile(graph).graph) == ["exp"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("None", "not a Graph"),
        ("(b := sdk.Builder()).finish(b.input('x', (3,)))", "changed"),
    ],
)
def test_a_faulty_pass_is_named(install, body, message):
    install(faulty=f"def spoil(graph): return {body}\n{HOOK}def trtcore_passes(): return [spoil]")
    with pytest.raises(trtcore.PluginError, match=f"the pass spoil of the plugin faulty failed.*{message}"):
        trtcore.compile(graph_of(lambda b, x: b.add(x, 1), x=(2,)))


def test_a_composite_op_is_decomposed_in_regions_too(install, tmp_path):
    install(twice=COMPOSITE.format(decompose="def decompose(self, b, x): return b.multiply(x, 2)"))
    from twice import Twice

    graph = graph_of(lambda b, x: b.loop(lambda y: [b.emit(Twice(), y)], [x], trips=3), x=(2,))
    model, x = trtcore.compile(graph), np.float32([1, 2])
    assert ("twice" in labels(graph), "twice" in labels(model.graph)) == (True, False)
    assert trtcore.evaluate(graph, x)[0].tolist() == model.reference(x)[0].tolist() == [8, 16]


def test_a_decomposition_of_another_type_is_named(install):
    install(twice=COMPOSITE.format(decompose="def decompose(self, b, x): return b.concat([x, x])"))
    from twice import Twice

    with pytest.raises(trtcore.PluginError, match="the op twice cannot be decomposed"):
        trtcore.compile(graph_of(lambda b, x: b.emit(Twice(), x), x=(2,)))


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
