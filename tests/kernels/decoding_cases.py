"""Graphs with shared weights that take each kernel of a decoding step, at real widths and at awkward ones."""

from dataclasses import dataclass

import numpy as np

from tests.differential.draws import Draws
from tests.kernels.cases import ACTIVATIONS
from trtcore import BuildOptions, Dim, ops
from trtcore.ir import Signature, Tree
from trtcore.sdk import Builder

OPTIONS = BuildOptions(kernels=True, shared_weights=True, check=False)
ROWS, TOKENS = Dim("rows", 1, 3, 19), Dim("tokens", 1, 7, 48)


@dataclass
class Case:
    """`build` adds its own inputs. It gives its results, and then the new contents of each input named `cache...`."""

    build: object
    titles: tuple
    precision: str = "fp16"

    def graph(self):
        b, inputs = Builder(), {}

        def given(name, shape, dtype="float32"):
            return inputs.setdefault(name, b.input(name, shape, dtype))

        outputs = self.build(b, Draws(0), given)
        updates = [place for place, name in enumerate(inputs) if name.startswith("cache")]
        count = len(outputs) - len(updates)
        trees = (
            Tree("dict", tuple(inputs), (Tree("tensor"),) * len(inputs)),
            Tree("list", (*range(count),), (Tree("tensor"),) * count),
        )
        dtypes = ([each.dtype for each in side] for side in (inputs.values(), outputs))
        return b.finish(outputs, Signature.of(trees[0], list(inputs), trees[1], *dtypes, updates=updates))

    def calls(self, graph):
        """At the optimum, the smallest and the largest sizes."""
        dims = graph.interface.dim_sources
        sizes = {tuple((x.name, int(getattr(x, end))) for x in dims) for end in ("optimum", "lowest", "highest")}
        for seed, each in enumerate(sorted(sizes)):
            shapes, random = graph.interface.input_shapes(dict(each)), np.random.default_rng(seed)
            ports = zip(graph.signature.inputs, shapes, strict=True)
            yield [_contents(port.name, shape, random).astype(port.dtype.numpy) for port, shape in ports]


def _contents(name, shape, random):
    if name == "starts":
        return random.integers(0, 12, shape)
    if name not in ("mask", "bias"):
        return random.standard_normal(shape)
    first, last = np.sort(random.integers(0, shape[-1], (2, *shape[:-1], 1)), 0)
    seen = (first <= np.arange(shape[-1])) & (np.arange(shape[-1]) <= last) & (random.random(shape) < 0.9)
    seen[2:3] = False  # a query that sees nothing
    return seen if name == "mask" else np.where(seen, random.standard_normal(shape), -np.inf)


def layers(rows, inputs, *outputs, bias=False, activation=None):
    def build(b, draws, given):
        x = given("x", (rows, inputs))
        biases = [draws.normal(each) / 4 if bias else None for each in outputs]
        made = (b.linear(x, draws.weights(n, inputs), each) for n, each in zip(outputs, biases, strict=True))
        return [ACTIVATIONS[activation](b, each) for each in made]

    return build


def rotated(b, x, cos, sin):
    first, second = b.split(x, [x.shape[-1] // 2] * 2, -1)
    return b.add(b.multiply(x, cos), b.multiply(b.concat([b.unary("negative", second), first], -1), sin))


def attending(batch, heads, key_heads, size, length, tokens=1, mask="mask", half="float16"):
    """Projections, a rotary embedding, the caches' writes and attention, as in a decoder."""

    def build(b, draws, given):
        x, starts = given("x", (batch, tokens, 64), half), given("starts", (batch,), "int32")
        cos, sin = (given(name, (batch, 1, tokens, size), half) for name in ("cos", "sin"))

        def split(count):
            rows = b.linear(x, b.constant(draws.weights(count * size, 64) * 0.7, half))
            return b.move_axis(b.reshape(rows, (*x.shape[:2], count, size)), 1, 2)

        query, key, value = rotated(b, split(heads), cos, sin), rotated(b, split(key_heads), cos, sin), split(key_heads)
        caches = [
            b.emit(ops.CacheUpdate(), given(f"cache_{i}", (batch, key_heads, length, size), half), each, starts)
            for i, each in enumerate((key, value))
        ]
        masks = {"mask": ((batch, 1, tokens, length), "bool"), "bias": ((batch, heads, tokens, length), half)}
        return [b.attention(query, *caches, mask and given(mask, *masks[mask])), *caches]

    return build


def lone_write(b, draws, given):
    cache, x = given("cache", (2, 3, 40, 24)), given("x", (2, 5, 72))
    tokens = b.move_axis(b.reshape(b.linear(x, draws.weights(72, 72)), (2, 5, 3, 24)), 1, 2)
    new = b.emit(ops.CacheUpdate(), cache, b.divide(b.slice(tokens, 2, 4, None, -2), 3), given("starts", (2,), "int64"))
    return [b.reduce("sum", new, 2), new]


ONE_QUERY = "cache write", "attention of one query"
CASES = {
    "three layers": Case(layers(1, 2048, 2048, 512, 512), ("GEMV",)),
    "deep layer": Case(layers(16, 8192, 2048), ("GEMV",)),
    "awkward layers": Case(layers(ROWS, 584, 1003, 17, 40, 250, bias=True), ("GEMV",)),
    "32 rows with gelu": Case(layers(32, 768, 3072, bias=True, activation="gelu_erf"), ("GEMV + gelu",)),
    "layer in bf16": Case(layers(5, 576, 6000), ("GEMV",), "bf16"),
    **{f"{x} layers": Case(layers(1, 4096, 1024, 256), (f"{x} GEMV",), x) for x in ("int4", "int8", "fp8")},
    **{f"awkward {x}": Case(layers(ROWS, 608, 333, bias=True), (f"{x} GEMV",), x) for x in ("int4", "int8", "fp8")},
    **{f"{x}, many rows": Case(layers(70, 608, 336), (f"unpack {x}",), x) for x in ("int4", "int8", "fp8")},
    "one query": Case(attending(1, 32, 8, 64, 2048), ONE_QUERY),
    "16 queries": Case(attending(16, 32, 8, 128, 600), ONE_QUERY),
    "dynamic queries": Case(attending(ROWS, 18, 6, 96, 77), ONE_QUERY),
    "split keys": Case(attending(3, 4, 1, 256, 9000), ONE_QUERY),
    "position bias": Case(attending(ROWS, 16, 8, 8, 100, mask="bias"), ONE_QUERY),
    "no mask in bf16": Case(attending(2, 6, 6, 64, 1500, mask=None, half="bfloat16"), ONE_QUERY, "bf16"),
    "a prompt": Case(attending(Dim("batch", 1, 2, 3), 8, 2, 64, 128, TOKENS), ("cache write",)),
    "a write in float32": Case(lone_write, ("cache write",), "fp32"),
}
