"""A detector's post-processing against torchvision's, and a large scatter against torch's. Every result is checked.

Run it from the repository's root, on a GPU: `python -m benchmarks.detection [detector] [scatter]`.
"""

import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

import trtcore
from tests import detector_data, detectors
from trtcore import BuildOptions

ROWS, PLACES, WIDTH = 1_000_000, 100_000, 64


def microseconds(call: Callable[[], Any], calls: int = 50, rounds: int = 7) -> float:
    """The median over rounds of the time of a call, with one synchronise in each round."""
    times = []
    for _ in range(rounds + 1):
        torch.cuda.synchronize()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) / calls * 1e6)
    return statistics.median(times[1:])


def detector() -> None:
    module, example = detectors.Detector().eval().cuda(), (detectors.image("few").cuda(),)
    network, with_kernels, plain = (
        trtcore.compile(source, example, precision="fp16", options=BuildOptions(kernels=kernels, check=False))
        for source, kernels in ((module.network, True), (module, True), (module, False))
    )
    for name in detector_data.BLOBS:
        time_detections(name, module, network, with_kernels, plain)


def time_detections(name: str, module: nn.Module, network: Any, with_kernels: Any, plain: Any) -> None:
    x = detectors.image(name).cuda()
    for model in (with_kernels, plain):
        if not (report := trtcore.verify(model, module, (x,))):
            sys.exit(str(report))
    alone, whole, looped = (microseconds(lambda model=model: model(x)) for model in (network, with_kernels, plain))
    theirs = microseconds(lambda: detectors.post_process(*network(x)))
    added = microseconds(with_kernels.bind(x)) - microseconds(network.bind(x))
    print(
        f"{name} detections ({len(with_kernels(x)[0])}): the network {alone:.0f} us; "
        f"with torchvision {theirs:.0f}; whole {looped:.0f}; whole with kernels {whole:.0f}, which is "
        f"{theirs / whole:.2f}x as fast, and adds {whole - alone:.0f} us to a call and {added:.0f} us when bound"
    )


class IndexAdd(nn.Module):
    def forward(self, places: Tensor, rows: Tensor) -> Tensor:
        return rows.new_zeros(PLACES, WIDTH).index_add_(0, places, rows)


class ScatterAdd(nn.Module):
    def forward(self, places: Tensor, rows: Tensor) -> Tensor:
        return rows.new_zeros(PLACES, WIDTH).scatter_add_(0, places[:, None].expand(-1, WIDTH), rows)


def scatter() -> None:
    torch.manual_seed(0)
    args = torch.randint(0, PLACES, (ROWS,), device="cuda"), torch.randn(ROWS, WIDTH, device="cuda")
    for module in (IndexAdd(), ScatterAdd()):
        for kernels in (True, False):
            time_scatter(module, args, kernels)


def time_scatter(module: nn.Module, args: tuple[Tensor, Tensor], kernels: bool) -> None:
    model = trtcore.compile(module, args, options=BuildOptions(kernels=kernels, check=False))
    bound, expected = model.bind(*args), module(args[0], args[1].double()).float()
    theirs, called, direct = (microseconds(each, 10) for each in (lambda: module(*args), lambda: model(*args), bound))
    for result in (model(*args), bound.outputs):
        torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-4)
    print(
        f"{type(module).__name__}, kernels={kernels}: torch {theirs:.0f} us; "
        f"a call {called:.0f} ({called / theirs:.2f} of torch's time); bound {direct:.0f} ({direct / theirs:.2f})"
    )


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    with torch.no_grad():
        for part in sys.argv[1:] or ("detector", "scatter"):
            {"detector": detector, "scatter": scatter}[part]()
