"""One row of the table: every route to one model at one batch, made and checked, and then timed."""

import copy
import functools
import gc
import importlib.util
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import fp8
import routes
import starts
import torch
from catalogue import DYNAMIC, ENTRIES, FP8_ROUTES, OCR, OURS
from torch import Tensor

import trtcore
from trtcore.cost import DEVICES, predict_latency
from trtcore.ir import Graph
from trtcore.runtime.engine.kernel_cache import forget_idle_kernels
from trtcore.runtime.timing import seconds_per_call

DYNAMIC_BATCHES = 1, 8, 32
TOLERANCE, FP8_TOLERANCE = 2e-2, 0.15
_SLOW_TO_MAKE = ("reduce-overhead", "max-autotune", "torch-tensorrt", "fp8-compile")


@dataclass(frozen=True)
class Settings:
    folder: Path
    device: str
    routes: tuple[str, ...]
    ocr: Path | None
    tune_seconds: float | None
    seconds_to_prepare: float
    times_starts: bool


@dataclass
class Result:
    name: str
    batch: int
    routes: dict[str, dict[str, Any]] = field(default_factory=dict)
    figures: dict[str, float] = field(default_factory=dict)


class Row:
    def __init__(self, name: str, batch: int, settings: Settings) -> None:
        self.result = Result(name, batch)
        self._settings, self._started = settings, time.perf_counter()
        self._calls: dict[str, routes.Calls] = {}
        self._reloads: dict[str, Callable[[], Any]] = {}
        self._stem = settings.folder / str(os.getpid())
        torch.set_grad_enabled(False)
        torch.cuda.set_stream(torch.cuda.Stream())

    def prepare(self) -> None:
        {OCR: self._prepare_ocr, DYNAMIC: self._prepare_dynamic}.get(self.result.name, self._prepare_module)()

    def measure(self) -> Result:
        """The GPU must be idle. A route's GPU memory is what dropping it frees."""
        keys = [(route, way) for route, calls in self._calls.items() for way in calls]
        # Torch-TensorRT records its CUDA graph anew after each call without one, so the two cannot take turns.
        apart = [key for key in keys if key == ("torch-tensorrt", "default")]
        for group in filter(None, (apart, [key for key in keys if key not in apart])):
            times = seconds_per_call([self._calls[route][way] for route, way in group], torch.cuda.synchronize)
            for (route, way), seconds in zip(group, times, strict=True):
                self.result.routes[route][way] = seconds
        if self.result.batch == 1 and "trtcore" in self._calls and "onnx 20" in self._calls:
            self.result.figures["host_call"] = _host_seconds(self._calls["trtcore"]["default"])
            self.result.figures["host_launch"] = _host_seconds(self._calls["onnx 20"]["replay"])
        for route in [each for each in self._calls if each.split()[0] in ("trtcore", "kernels", "onnx")]:
            if route in OURS:
                del self._calls[route]["replay"]  # `bind` has memory of its own
            before = _free_gpu_bytes()
            del self._calls[route]
            self.result.routes[route]["gpu_bytes"] = _free_gpu_bytes() - before
        forget_idle_kernels()  # so that they are read from the disk
        for route, reload in self._reloads.items():
            started = time.perf_counter()
            reload()
            torch.cuda.synchronize()
            self.result.routes[route]["cached"] = time.perf_counter() - started
        return self.result

    def _prepare_module(self) -> None:
        name = self.result.name
        module, inputs, expected = _in_half(name, self.result.batch)
        graph = functools.cache(lambda: trtcore.convert(module, inputs))
        self._add_ours(graph, inputs, expected)
        self._add(
            "onnx 20", expected, lambda: self._parsed(inputs, lambda path: routes.export_onnx(module, inputs, path, 20))
        )
        self._add("fp8", expected, lambda: self._compiled(graph(), inputs, "fp8", kernels=True, spare_sensitive=False))
        self._add(
            "fp8-compile", expected, lambda: routes.inductor(fp8.quantised(module, inputs), inputs, "reduce-overhead")
        )
        self._add("eager", expected, lambda: routes.eager(module, inputs))

        def with_attention_op() -> routes.Calls:
            path = routes.export_onnx(module, inputs, self._stem.with_suffix(".onnx"), 23)
            return routes.ParserEngine(routes.parsed_plan(path), inputs).calls()

        if ENTRIES[name].has_attention:
            self._add("onnx 23", expected, with_attention_op)
        for mode in ("reduce-overhead", "max-autotune"):
            self._add(mode, expected, functools.partial(routes.inductor, module, inputs, mode))
        if importlib.util.find_spec("torch_tensorrt"):
            self._add("torch-tensorrt", expected, lambda: routes.torch_tensorrt(module, inputs))

    def _prepare_ocr(self) -> None:
        """No framework is at hand for the expected result, so the evaluator gives it, for the first image."""
        folder = self._settings.ocr
        assert folder is not None
        x = starts.ocr_images(self.result.batch)
        image = x[:1].float().cpu()
        expected = torch.tensor(trtcore.evaluate(trtcore.convert(folder, [image]), image)[0]).cuda()
        self._add_ours(
            functools.cache(lambda: trtcore.convert(folder, [trtcore.Input(x.shape)])), [x.float()], expected, folder
        )
        export = functools.partial(routes.with_input_shape, folder / "model.onnx", x.shape)
        self._add("onnx 20", expected, lambda: self._parsed([x], export, folder))

    def _prepare_dynamic(self) -> None:
        module, (x,), expected = _in_half("ResNet-50", max(DYNAMIC_BATCHES))
        shapes = [(batch, *x.shape[1:]) for batch in (1, 8, 64)]
        options = trtcore.BuildOptions(specialise=tuple({"batch": batch} for batch in DYNAMIC_BATCHES))
        model = trtcore.compile(
            module, (x[:8],), dynamic=[{0: trtcore.Dim("batch", 1, 8, 64)}], precision="fp16", options=options
        )
        plain = trtcore.CompiledModel([model.contents().plan], None, options, model.precision)
        marks = (({0: torch.export.Dim("batch", max=64)},),)
        plan = routes.parsed_plan(
            routes.export_onnx(module, (x[:8],), self._stem.with_suffix(".onnx"), 20, dynamic_shapes=marks),
            [tuple(shapes)],
        )
        kernels = b""
        for batch in DYNAMIC_BATCHES:
            engine = routes.ParserEngine(plan, [x[:batch]], kernels)
            self._add(f"onnx {batch}", expected[:batch], engine.calls)
            kernels = bytes(engine.kernels.serialize())
            for name, ours in (("static", model), ("dynamic", plain)):
                self._add(f"{name} {batch}", expected[:batch], functools.partial(routes.calls_of, ours, [x[:batch]]))

    def _add_ours(
        self, graph: Callable[[], Graph], inputs: Sequence[Tensor], expected: Tensor, ocr: Path | None = None
    ) -> None:
        def plain() -> routes.Calls:
            self._predict(graph())
            if not self._settings.times_starts:
                return self._compiled(graph(), inputs)
            self._start("trtcore", starts.of_trtcore, ocr)
            path = self._stem.with_suffix(".trtc")
            self._reloads["trtcore"] = lambda: trtcore.load(path)(*inputs)
            return routes.calls_of(trtcore.load(path), inputs)

        self._add("trtcore", expected, plain)
        tuning = {"tune": True, "tune_seconds": seconds} if (seconds := self._settings.tune_seconds) else {}
        self._add("kernels", expected, lambda: self._compiled(graph(), inputs, kernels=True, **tuning))

    @staticmethod
    def _compiled(graph: Graph, inputs: Sequence[Tensor], precision: str = "fp16", **options: Any) -> routes.Calls:
        calibration = [inputs] if precision == "fp8" else None
        settings = trtcore.BuildOptions(check=False, **options)  # each route is checked here
        return routes.calls_of(
            trtcore.compile(graph, precision=precision, calibration=calibration, options=settings), inputs
        )

    def _parsed(
        self, inputs: Sequence[Tensor], export: Callable[[Path], Path], ocr: Path | None = None
    ) -> routes.Calls:
        if not self._settings.times_starts:
            return routes.ParserEngine(routes.parsed_plan(export(self._stem.with_suffix(".onnx"))), inputs).calls()

        def loaded() -> routes.Calls:
            plan, kernels = (self._stem.with_suffix(suffix).read_bytes() for suffix in (".plan", ".kernels"))
            return routes.ParserEngine(plan, inputs, kernels).calls()

        self._start("onnx 20", starts.of_onnx, ocr)
        self._reloads["onnx 20"] = lambda: loaded()["default"]()
        return loaded()

    def _start(self, route: str, start: Callable[..., starts.Notes], ocr: Path | None) -> None:
        result = self.result
        result.routes[route] |= starts.in_new_process(start, result.name, result.batch, ocr, self._stem)

    def _predict(self, graph: Graph) -> None:
        report, device = trtcore.estimate(graph), DEVICES[self._settings.device]
        latency = predict_latency(report, device, "fp16")
        limits = (
            max(each.flops / latency.peak_flops_per_second, each.bytes_moved / device.terabytes_per_second / 1e12)
            for each in latency.kernels
        )
        self.result.figures |= {"predicted": latency.seconds, "roofline": sum(limits)}

    def _add(self, route: str, expected: Tensor, make: Callable[[], routes.Calls]) -> None:
        """A route that fails, or whose result is wrong, is reported and not timed."""
        if route.split()[0] not in ("static", "dynamic", *self._settings.routes):
            return
        notes = self.result.routes[route] = {}
        started = time.perf_counter()
        if route in _SLOW_TO_MAKE and started - self._started > self._settings.seconds_to_prepare:
            notes["problem"] = "out of time"
            return
        try:
            calls = make()
            calls["default"]()
            notes["seconds"] = time.perf_counter() - started
            notes["error"] = (
                torch.stack([_error(call(), expected) for call in calls.values() for _ in range(4)]).max().item()
            )
        except Exception as error:
            notes["problem"] = f"{type(error).__name__}: {str(error)[:200]}"
        if "problem" not in notes and not notes["error"] < (FP8_TOLERANCE if route in FP8_ROUTES else TOLERANCE):
            notes["problem"] = f"wrong, by {notes['error']:.2g}"
        outcome = notes.get("problem") or f"off by {notes['error']:.2e}"
        print(f"{self.result.name} at batch {self.result.batch}, {route}: {outcome}", file=sys.stderr, flush=True)
        if "problem" in notes:
            self._reloads.pop(route, None)
        else:
            self._calls[route] = calls


def _in_half(name: str, batch: int) -> tuple[torch.nn.Module, list[Tensor], Tensor]:
    """The module and its inputs in fp16, and what torch makes of those same numbers in float32."""
    module, halves = starts.in_half(name, batch)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        expected = copy.deepcopy(module).float()(*(x.float() if x.is_floating_point() else x for x in halves))
    return module, halves, expected if isinstance(expected, Tensor) else expected[0]


def _error(result: Any, expected: Tensor) -> Tensor:
    first = result if isinstance(result, Tensor) else result[0]
    error: Tensor = (first[: len(expected)].float() - expected).norm() / expected.norm()
    return error


def _host_seconds(call: Callable[[], Any]) -> float:
    """Until a call returns, with so few queued that none waits for the GPU."""
    rounds = []
    for _ in range(25):
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(8):
            call()
        rounds.append((time.perf_counter() - started) / 8)
    return sorted(rounds)[len(rounds) // 2]


def _free_gpu_bytes() -> int:
    gc.collect(1)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info()[0]
