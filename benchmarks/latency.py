"""The plain call `model(x)` in fp16 against the ONNX parser's engine, in one run on one GPU.

Needs a CUDA build of torch, transformers, onnx and onnxscript. docs/performance.md gives the method.
"""

import argparse
import multiprocessing
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import tensorrt_rtx as trt
import torch
import transformers

import trtcore

MODELS = ("ResNet-50", "BERT-base")
TARGETS = {1: 1.25, 32: 0.97}  # by batch: how many times as fast as the bare enqueue the plain call must be
OPSETS = (20, 23)  # 23 has an Attention op; the faster engine counts
ROUNDS, CALLS, TOLERANCE = 15, 50, 1e-2
LOGGER = trt.Logger(trt.Logger.ERROR)


class FirstOutput(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.model(*inputs)[0]


def make_model(name: str, batch: int) -> tuple[torch.nn.Module, tuple[torch.Tensor, ...]]:
    """Seeded, so that every process gets the same weights and inputs."""
    torch.manual_seed(0)
    if name == "ResNet-50":
        model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
        return FirstOutput(model).eval(), (torch.randn(batch, 3, 224, 224),)
    model = transformers.BertModel(transformers.BertConfig(), add_pooling_layer=False)
    mask = (torch.arange(128) < torch.randint(64, 128, (batch, 1))).long()
    return FirstOutput(model).eval(), (torch.randint(0, 30_000, (batch, 128)), mask)


def halved(inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
    return tuple(each.half() if each.is_floating_point() else each for each in inputs)


def build_with_trtcore(name: str, batch: int, path: Path) -> None:
    trtcore.compile(*make_model(name, batch), precision="fp16").save(path, lean=True)


def build_with_onnx(name: str, batch: int, opset: int, path: Path) -> None:
    module, inputs = make_model(name, batch)
    exported = path.with_suffix(".onnx")
    torch.onnx.export(module.half(), halved(inputs), exported, opset_version=opset, dynamo=True, verbose=False)
    builder = trt.Builder(LOGGER)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, LOGGER)
    config = builder.create_builder_config()
    if parser.parse_from_file(str(exported)) and (plan := builder.build_serialized_network(network, config)):
        path.write_bytes(plan)


class ParserEngine:
    """Bound once to fp16 buffers, so that a call is the enqueue and nothing else."""

    def __init__(self, path: Path, inputs: tuple[torch.Tensor, ...]) -> None:
        self.engine = trt.Runtime(LOGGER).deserialize_cuda_engine(path.read_bytes())
        self.context = self.engine.create_execution_context()
        names = [self.engine.get_tensor_name(index) for index in range(self.engine.num_io_tensors)]
        self.output = torch.empty(tuple(self.engine.get_tensor_shape(names[-1])), dtype=torch.half, device="cuda")
        self.buffers = (*halved(inputs), self.output)
        for name, buffer in zip(names, self.buffers, strict=True):
            self.context.set_tensor_address(name, buffer.data_ptr())
        self.stream = torch.cuda.current_stream().cuda_stream
        self.enqueue()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph, stream=torch.cuda.current_stream()):
            self.enqueue()

    def enqueue(self) -> torch.Tensor:
        if not self.context.execute_async_v3(self.stream):
            raise RuntimeError("the parser's engine failed to launch")
        return self.output

    def replay(self) -> torch.Tensor:
        self.graph.replay()
        return self.output


def milliseconds(routes: dict[str, Callable[[], torch.Tensor]]) -> dict[str, float]:
    """The routes take turns, so that a change in clock speed meets them all."""
    samples: dict[str, list[float]] = {name: [] for name in routes}
    for _ in range(ROUNDS + 1):
        for name, call in routes.items():
            torch.cuda.synchronize()
            started = time.perf_counter()
            for _ in range(CALLS):
                call()
            torch.cuda.synchronize()
            samples[name].append((time.perf_counter() - started) / CALLS * 1e3)
    return {name: statistics.median(times[1:]) for name, times in samples.items()}


def measure(name: str, batch: int, folder: Path) -> bool:
    module, inputs = make_model(name, batch)
    inputs = tuple(each.cuda() for each in inputs)
    with torch.no_grad():
        expected = module.cuda()(*inputs)
    model = trtcore.load(folder / f"{name}-{batch}.trtc")
    routes = {"trtcore": lambda: model(*inputs)}
    for path in sorted(folder.glob(f"{name}-{batch}-*.plan")):
        engine = ParserEngine(path, inputs)
        routes |= {f"enqueue {path.stem}": engine.enqueue, f"replay {path.stem}": engine.replay}
    for route, call in routes.items():
        for _ in range(3):
            error = ((call().float() - expected).norm() / expected.norm()).item()
            if not error < TOLERANCE:
                sys.exit(f"{route} is off by {error:.1e} on {name} at batch {batch}")
    times = milliseconds(routes)
    enqueue, replay = (min(t for route, t in times.items() if route.startswith(kind)) for kind in ("enqueue", "replay"))
    ratio = enqueue / times["trtcore"]
    cells = f"{times['trtcore']:.3f} | {enqueue:.3f} | {ratio:.2f}x | {TARGETS[batch]}x | {replay:.3f}"
    print(f"| {name} | {batch} | {cells} |", flush=True)
    return ratio >= TARGETS[batch]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=4, help="engines to build at once")
    jobs = parser.parse_args().jobs
    if not torch.cuda.is_available():
        sys.exit("error: the benchmark needs a CUDA GPU and a CUDA build of torch")
    torch.backends.cudnn.allow_tf32 = False
    rows = [(name, batch) for name in MODELS for batch in TARGETS]
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn")) as pool:
            builds = [pool.submit(build_with_trtcore, *row, folder / f"{row[0]}-{row[1]}.trtc") for row in rows]
            for opset in OPSETS:
                builds += [
                    pool.submit(build_with_onnx, *row, opset, folder / f"{row[0]}-{row[1]}-{opset}.plan")
                    for row in rows
                ]
            for build in builds:
                build.result()
        print(f"{torch.cuda.get_device_name()}, TensorRT-RTX {trt.__version__}, torch {torch.__version__}; ms per call")
        print(f"ONNX engines that built: {', '.join(sorted(path.stem for path in folder.glob('*.plan')))}\n")
        print("| Model | Batch | trtcore call | ONNX enqueue | Speed-up | Target | ONNX graph replay |")
        print("|---|--:|--:|--:|--:|--:|--:|")
        with torch.cuda.stream(torch.cuda.Stream()):
            met = [measure(*row, folder) for row in rows]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
