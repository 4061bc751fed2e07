"""Cold starts. Each is in a new process, since a route would gain from the kernels that an earlier one compiled."""

import contextlib
import multiprocessing
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import routes
import torch
from models import example
from torch import Tensor

import trtcore

Notes = dict[str, Any]


def in_new_process(start: Callable[..., Notes], *arguments: Any) -> Notes:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(start, *arguments).result()


def of_trtcore(name: str, batch: int, ocr: Path | None, stem: Path) -> Notes:
    """It leaves the saved model at `stem`, and its kernels in the cache."""
    source, inputs = _source(name, batch, ocr, stem)
    tiny, ones = _tiny()
    trtcore.compile(tiny, ones)(*ones)
    examples = [trtcore.Input(x.shape) for x in inputs] if ocr else inputs
    inputs = [x.float() for x in inputs] if ocr else inputs
    with _measured() as notes:
        model = trtcore.compile(source, examples, precision="fp16")
        model(*inputs)
    model.save(stem.with_suffix(".trtc"), lean=True)
    return notes


def of_onnx(name: str, batch: int, ocr: Path | None, stem: Path) -> Notes:
    """At opset 20. It leaves the plan and its kernels at `stem`."""
    (source, inputs), path = _source(name, batch, ocr, stem), stem.with_suffix(".onnx")
    tiny, ones = _tiny()
    routes.ParserEngine(routes.parsed_plan(routes.export_onnx(tiny, ones, path, 20)), ones).calls()["default"]()
    with _measured() as notes:
        if ocr:
            routes.with_input_shape(ocr / "model.onnx", inputs[0].shape, path)
        else:
            routes.export_onnx(source, inputs, path, 20)
        engine = routes.ParserEngine(plan := routes.parsed_plan(path), inputs)
        engine.calls()["default"]()
    stem.with_suffix(".plan").write_bytes(plan)
    stem.with_suffix(".kernels").write_bytes(bytes(engine.kernels.serialize()))
    return notes


def in_half(name: str, batch: int) -> tuple[torch.nn.Module, list[Tensor]]:
    module, inputs = example(name, batch)
    return module.cuda().half(), [x.cuda().half() if x.is_floating_point() else x.cuda() for x in inputs]


def ocr_images(batch: int) -> Tensor:
    return torch.randn(batch, 3, 640, 640).half().cuda()


def _source(name: str, batch: int, ocr: Path | None, stem: Path) -> tuple[Any, Sequence[Tensor]]:
    os.environ["CUDA_CACHE_PATH"] = f"{stem}-driver-{os.getpid()}"
    torch.set_grad_enabled(False)
    torch.cuda.set_stream(torch.cuda.Stream())
    return (ocr, [ocr_images(batch)]) if ocr else in_half(name, batch)


def _tiny() -> tuple[torch.nn.Module, list[Tensor]]:
    """Converting it loads a route's libraries, which is not timed."""
    return torch.nn.Linear(8, 8).cuda().half().eval(), [torch.ones(1, 8).cuda().half()]


@contextlib.contextmanager
def _measured() -> Iterator[Notes]:
    """The time, and how far the resident size rises, sampled every 20 ms."""

    def resident() -> int:
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

    def watch() -> None:
        while not done.wait(0.02):
            sizes.append(resident())

    notes: Notes = {}
    sizes, done, started = [resident()], threading.Event(), time.perf_counter()
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield notes
        torch.cuda.synchronize()
    finally:
        done.set()
    notes |= {"cold": time.perf_counter() - started, "host_bytes": max(sizes) - sizes[0]}
