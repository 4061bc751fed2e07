import gc
import subprocess
import sys
import time

import pytest
import torch
import transformers
from torch import nn
from torch._higher_order_ops import scan, while_loop

import trtcore
from tests.support import graph_of
from tests.torch_frontend.models import Function
from trtcore.cost import DEVICES, predict_latency

ROWS = trtcore.Dim("rows", max=64)
IMAGE = (1, 3, 224, 224), torch.float32
# torch's FlopCounterMode gives these on the meta device.
MODELS = {
    "resnet": (
        lambda: transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000)),
        IMAGE,
        8_178_368_512,
    ),
    "bert": (lambda: transformers.BertModel(transformers.BertConfig()), ((1, 128), torch.int64), 22_348_431_360),
    "vit": (
        lambda: transformers.ViTForImageClassification(transformers.ViTConfig(num_labels=1000)),
        IMAGE,
        35_127_656_448,
    ),
}
LLAMA = """
import torch, transformers, trtcore
with torch.device("meta"):
    module = transformers.LlamaForCausalLM(transformers.LlamaConfig()).eval()
    ids = torch.zeros(1, 128, dtype=torch.int64)
report = trtcore.estimate(module, (ids,), kwargs={"use_cache": False})
peak = open("/proc/self/status").read().split("VmHWM:")[1].split()[0]  # getrusage counts the parent's peak too
print(report.parameters, len(report.uncosted), int(peak) * 1024)
"""


def estimate(function, *shapes, **settings):
    return trtcore.estimate(Function(function), [torch.ones(shape) for shape in shapes], **settings)


@pytest.mark.parametrize("name", MODELS)
def test_matrix_flops_and_parameters_on_the_meta_device(name):
    make, (shape, dtype), flops = MODELS[name]
    with torch.device("meta"):
        module, x = make().eval(), torch.zeros(shape, dtype=dtype)
    report = trtcore.estimate(module, (x,))
    assert (report.matrix_flops, report.macs, report.uncosted) == (flops, flops // 2, [])
    assert report.parameters == sum(each.numel() for each in module.parameters())
    with pytest.raises(trtcore.UnsupportedOpError, match="it has no values"):
        trtcore.compile(report.graph)


def test_a_llama_of_seven_billion_parameters_is_costed_in_little_memory():
    printed = subprocess.run([sys.executable, "-c", LLAMA], capture_output=True, text=True, check=True).stdout
    parameters, uncosted, peak = map(int, printed.split())
    assert (parameters, uncosted) == (6_738_415_616, 0)
    assert peak < 1.5e9


@pytest.mark.parametrize(
    "function", [torch.add, torch.sub, torch.mul, torch.floor_divide, torch.eq, torch.ne, torch.ge, torch.maximum]
)
def test_an_elementwise_op_is_one_flop_per_broadcast_element(function):
    report = estimate(function, (3, 1, 5), (4, 1))
    assert (report.flops, report.macs, report.matrix_flops) == (60, 0, 0)


@pytest.mark.parametrize(
    ("function", "shapes", "flops", "macs"),
    [
        (torch.abs, [(3, 5)], 15, 0),
        (lambda x: torch.var_mean(x, 1), [(3, 5)], 45, 0),
        (torch.matmul, [(2, 1, 3, 5), (4, 5, 7)], 2 * 840, 840),
        (torch.matmul, [(5,), (4, 5, 7)], 2 * 140, 140),
        (torch.matmul, [(5,), (5,)], 10, 5),
        (torch.bmm, [(2, 3, 5), (2, 5, 7)], 2 * 210, 210),
        (lambda x: scan(lambda state, row: (state + row, state * row), x[0].clone(), x), [(6, 5)], 60, 0),
    ],
)
def test_the_conventions(function, shapes, flops, macs):
    report = estimate(function, *shapes)
    assert (report.flops, report.macs, report.is_per_trip) == (flops, macs, False)


def test_traffic_memory_and_modules():
    block = nn.Sequential(nn.Linear(8, 32, bias=False), nn.ReLU())
    module = nn.Sequential(block, nn.Flatten(0), nn.Unflatten(0, (-1, 32)), nn.Linear(32, 2, bias=False))
    report = trtcore.estimate(module, (torch.ones(4, 8),), dynamic=[{0: ROWS}])
    assert report.bytes_moved == 4 * ((32 + 256 + 128) + (128 + 128) + (128 + 64 + 8))
    assert report.peak_memory == 4 * (32 + 128 + 128)
    assert report.intensity == report.flops / report.bytes_moved
    assert {name: totals.parameters for name, totals in report.by_module().items() if totals.parameters} == {
        "": 320,
        "0": 256,
        "0.0": 256,
        "3": 64,
    }
    assert report.by_op()["aten.linear.default"].macs == 4 * 320
    assert (str(report.symbolic.macs), report.at(rows=1000).macs) == ("320*rows", 320_000)
    with pytest.raises(trtcore.InputError, match="columns=2 is no size"):
        report.at(columns=2)


def test_what_is_not_known_is_said():
    report = estimate(lambda x: while_loop(lambda x: x.sum() < 9, lambda x: (x * 2,), (x,)), (5,))
    assert (report.flops, report.is_per_trip) == (5 + 1 + 5, True)
    with pytest.warns(UserWarning, match="leave out ops whose cost is unknown: aten.lgamma"):
        assert len(estimate(lambda x: x.lgamma() + 1, (5,)).uncosted) == 1


def test_ten_thousand_nodes_take_under_a_second():
    def chain(b, x):
        for _ in range(5000):
            x = b.add(b.activation("relu", x), x)
        return x

    graph = graph_of(chain, x=(ROWS, 8))
    gc.collect()  # or the time may include a sweep of all that earlier tests left
    started = time.process_time()
    report = trtcore.estimate(graph)
    assert (report.flops, report.peak_memory) == (10_000 * 8 * ROWS.optimum, 4 * 4 * 8 * ROWS.optimum)
    assert time.process_time() - started < 1


def test_latency_follows_the_roofline_and_fusion():
    with torch.device("meta"):
        module, x = nn.Sequential(nn.Linear(8192, 8192), nn.ReLU()), torch.ones(2, 8192)
    report = trtcore.estimate(module, (x,), dynamic=[{0: ROWS}])

    def seconds(rows, device, precision="fp16"):
        latency = predict_latency(report.at(rows=rows), device, precision)
        assert len(latency.kernels) == 1
        return latency.seconds

    assert seconds(1, "H200") < seconds(1, "H100") < seconds(1, "H100", "fp32")
    assert seconds(1, "L4") > 2 * 8192**2 / (DEVICES["L4"].terabytes_per_second * 1e12)
    assert seconds(8192, "H200") == seconds(8192, "H100") > 2 * 8192**3 / 989e12
