"""The engine's time in each precision, for three stacks of layers. It needs an idle GPU, and no framework."""

import warnings
from collections.abc import Callable

import numpy as np

import trtcore
from trtcore.compiler.calibration import CALIBRATED
from trtcore.runtime.tensors import CallTensors
from trtcore.runtime.timing import launch_seconds
from trtcore.sdk import Array, Builder, Graph, Value

PRECISIONS = ("fp16", "int8", "fp8", "int4")
_WHOLE = trtcore.BuildOptions(spare_sensitive=False, check=False)
_GENERATOR = np.random.default_rng(0)


def weights(*shape: int) -> Array:
    return (_GENERATOR.standard_normal(shape, np.float32) / np.sqrt(np.prod(shape[1:]))).astype(np.float16)


def feed_forward(b: Builder, x: Value) -> Value:
    return b.add(x, b.linear(b.activation("gelu_erf", b.linear(x, weights(3072, 768))), weights(768, 3072)))


def wide_product(b: Builder, x: Value) -> Value:
    return b.activation("tanh", b.linear(x, weights(4096, 4096)))


def convolutions(b: Builder, x: Value) -> Value:
    inner = b.activation("relu", b.conv(x, weights(128, 128, 3, 3), padding=1))
    return b.activation("relu", b.add(b.conv(inner, weights(128, 128, 3, 3), padding=1), x))


STACKS: dict[str, tuple[Callable[[Builder, Value], Value], tuple[int, ...]]] = {
    "BERT's feed-forward block on 4096 rows": (feed_forward, (4096, 768)),
    "A 4096x4096 product on one row": (wide_product, (1, 4096)),
    "A residual pair of 3x3 convolutions on 32x128x28x28": (convolutions, (32, 128, 28, 28)),
}


def four_of(layer: Callable[[Builder, Value], Value], shape: tuple[int, ...]) -> Graph:
    b = Builder()
    x = b.input("x", shape, "float16")
    for _ in range(4):
        x = layer(b, x)
    return b.finish(x)


def microseconds(models: list[trtcore.CompiledModel], graph: Graph, arrays: list[Array]) -> list[str]:
    """An engine that `verify` finds wrong gets no time."""
    reports = [trtcore.verify(model, graph, arrays) for model in models]
    engines = [model.engine_for(CallTensors(model.interface, arrays)) for model in models]
    pairs = zip(launch_seconds(engines, arrays), reports, strict=True)
    return [f"{seconds * 1e6:.0f}" if report.ok else f"wrong ({report.outputs[0]})" for seconds, report in pairs]


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # of the int8 convolution that may be missing
    print(f"| Four times, in µs | {' | '.join(PRECISIONS)} |\n|---|{'--:|' * len(PRECISIONS)}")
    for name, (layer, shape) in STACKS.items():
        graph, sample = four_of(layer, shape), _GENERATOR.standard_normal(shape).astype(np.float16)
        built = [
            trtcore.compile(graph, precision=each, calibration=[sample] if each in CALIBRATED else None, options=_WHOLE)
            for each in PRECISIONS
        ]
        print(f"| {name} | {' | '.join(microseconds(built, graph, [sample]))} |")
