import pytest
import torch
from torch import nn

import trtcore
from tests.plugin_support import HOOK
from tests.support import EXACT_FLOAT32
from tests.torch_frontend.models import Function
from trtcore import ops
from trtcore.api.conversion import build_model
from trtcore.api.diagnosis import first_departure
from trtcore.lowering import LOWERINGS

pytestmark = pytest.mark.filterwarnings("ignore::trtcore.AccuracyWarning")  # these models are wrong on purpose

ROWS = trtcore.Dim("rows", max=8)
SPOILING_PASS = f"""{HOOK}def trtcore_passes(): return [lambda graph: Spoiler().run(graph)]
class Spoiler(sdk.Rewriter):
    def replace(self, node, operands):
        return self.b.multiply(self.copy(node, operands)[0], 2) if node.location.layer == "31.linear" else None
"""


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(8, 8)

    def forward(self, x):
        return x + self.linear(x).tanh() / 4


@pytest.fixture
def deep():
    torch.manual_seed(0)
    return nn.Sequential(*(Residual() for _ in range(50))), torch.randn(4, 8)


def diagnosis(module, x, source=None, **settings):
    model = trtcore.compile(module, (x,), dynamic=[{0: ROWS}], options=EXACT_FLOAT32, **settings)
    return trtcore.verify(model, source or module, (x,), locate=True).diagnosis


def test_a_right_model_has_no_diagnosis(deep):
    assert diagnosis(*deep) is None


def test_a_fault_in_one_layer_of_fifty_is_named(deep, install):
    install(spoiler=SPOILING_PASS)
    found = diagnosis(*deep)
    assert (found.cause, found.location.layer, found.location.file) == ("rewriting", "31.linear", __file__)
    assert "first at aten.linear.default" in str(found)
    assert found.pass_name == "extend.plugins"
    assert "changes the result in the pass extend.plugins" in str(found)


def test_an_overflow_is_put_down_to_precision(deep):
    module, x = deep
    module[17].linear.weight.data *= 5e4
    module[17].forward = lambda x: x + module[17].linear(x * 99) / 1e7
    found = diagnosis(module, x, precision="fp16")
    assert (found.cause, found.location.layer) == ("precision", "17.linear")
    assert found.keep_fp32 == ("17.linear",)
    assert found.pass_name == "precision.set_precision"
    options = trtcore.BuildOptions(tf32=False, keep_fp32=found.keep_fp32)
    assert trtcore.verify(trtcore.compile(module, (x,), precision="fp16", options=options), module, (x,)).ok


def test_a_wrong_converter_is_put_down_to_the_import(install):
    converters = "converters = sdk.ConverterRegistry()\nconverters.register('aten.tanh')(lambda b, x: x)"
    install(wrong=f"{HOOK}def trtcore_converters(frontend): return converters\n{converters}")
    assert diagnosis(Function(torch.tanh), torch.randn(4, 8)).cause == "import"


def test_every_cut_of_a_final_graph_builds_and_agrees(deep, place):
    graph, x = trtcore.compile(deep[0][:3], deep[1], dynamic=[{0: ROWS}], options=EXACT_FLOAT32).graph, deep[1].numpy()

    def run(part):
        results = place.run(build_model(part, EXACT_FLOAT32))(x)
        return [each + any(node.location.layer == "2.linear" for node in part.nodes) for each in results]

    location, _ = first_departure(graph, run, lambda part: trtcore.evaluate(part, x), 1e-3)
    assert location.layer == "2.linear"


@pytest.mark.gpu
def test_an_engine_that_differs_from_its_graph_is_put_down_to_tensorrt(deep, monkeypatch):
    def spoilt(net, op, x):
        return activation(net, ops.Activation("relu") if net.node.location.layer == "31" else op, x)

    activation = LOWERINGS[ops.Activation]
    monkeypatch.setitem(LOWERINGS, ops.Activation, spoilt)
    module, x = deep
    model = trtcore.compile(module, (x,))
    found = trtcore.verify(model, module, (x,), locate=True).diagnosis
    assert (found.cause, found.location.layer) == ("tensorrt", "31")
