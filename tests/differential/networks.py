"""From a seed to a network, its mode and its calls."""

import itertools
from dataclasses import dataclass

from tests.differential.blocks import ImageBlocks, TokenBlocks
from tests.differential.draws import Draws
from trtcore import Dim, ops
from trtcore.passes import remove_dead_code
from trtcore.sdk import Builder, Graph

FEWEST_OPS, MOST_OPS = 10, 40
MODES = {  # `precision`, and the options
    "tf32": (None, {}),
    "fp32": (None, {"tf32": False}),
    "fp16": ("fp16", {}),
    "fp16 half sums": ("fp16", {"float32_sums": False}),
    "fp16 float32 sums": ("fp16", {"float32_sums": True}),
    "bf16": ("bf16", {}),
    "int8": ("int8", {"spare_sensitive": False}),
    "fp8": ("fp8", {"spare_sensitive": False}),
    "int4": ("int4", {}),
}
# With those at which the variants fire: a large stem, a million elements to average, deep layers at few positions,
# 197 tokens, and single rows.
_IMAGES = [(1, 3, 224, 224), (2, 3, 64, 96), (4, 3, 128, 128), (16, 3, 224, 224), (1, 4, 97, 61), (8, 64, 56, 56)]
_IMAGES += [(1, 512, 7, 7), (1, 1024, 14, 14), (2, 384, 8, 8), (24, 256, 14, 14), (3, 32, 33, 17), (2, 64, 28, 28)]
_IMAGES += [(1, 128, 40, 40), (8, 16, 8, 8), (4, 256, 1, 1), (2, 96, 16, 16), (48, 512, 7, 7), (1, 256, 20, 20)]
_LENGTHS = (1, 2, 4, 8, 8, 16, 33, 49, 64, 77, 128, 128, 197, 256, 300, 512)


@dataclass(frozen=True)
class Network:
    graph: Graph
    mode: str
    calls: list  # of flat arrays
    is_hot: bool = False  # it is built as the static engine of a hot shape is
    has_kernels: bool = False  # wherever they are valid
    shares_weights: bool = False

    def __str__(self):
        kind = "hot shape" if self.is_hot else "dynamic" if self.graph.interface.dim_sources else "static"
        return f"{self.mode}, {kind}, {op_count(self.graph)} ops, at {[list(call[0].shape) for call in self.calls]}"


def op_count(graph):
    """Those that compute floats, and slices and joins of them."""
    idle = ops.Constant | ops.Reshape | ops.Transpose | ops.Broadcast | ops.Cast
    return sum(not isinstance(node.op, idle) and node.results[0].dtype.is_float for node in graph.nodes)


def network(seed):
    draws = Draws(seed)
    mode, kind = (
        draws.pick(*MODES, "fp16", "fp16", "fp16", "tf32"),
        draws.pick(*["static"] * 6, *["dynamic"] * 3, "hot"),
    )
    while not FEWEST_OPS <= op_count(graph := _graph(draws, kind != "static")) <= MOST_OPS:
        pass
    dims = list(graph.interface.dim_sources)
    sizes = [
        {dim.name: draws.pick(dim.lowest, dim.max, draws.randint(dim.lowest, dim.max)) for dim in dims} for _ in "ab"
    ]
    sizes.insert(draws.randrange(3), graph.interface.optimum)
    calls = [[draws.normal(*shape) for shape in graph.interface.input_shapes(each)] for each in sizes]
    return Network(graph, mode, calls if kind == "dynamic" else calls[:1], kind == "hot")


def _length(draws):
    """Mostly short, since compiling kernels takes most of the time, and faults span a few ops."""
    return draws.randint(FEWEST_OPS, MOST_OPS - 8) if draws.chance(0.15) else FEWEST_OPS


def _graph(draws, is_dynamic):
    b, has_images = Builder(), draws.chance(0.45)
    if has_images:
        shape = list(draws.choice(_IMAGES))
    else:
        length = draws.choice(_LENGTHS)
        batch = draws.choice([n for n in (1, 1, 2, 3, 4, 8, 16) if n * length <= 1100])
        shape = [batch, length, draws.pick(24, 32, 64, 96, 128, 192, 256, 384, 512, 768)]
    for axis in draws.pick([0], *([[2, 3], [0, 2, 3], [3]] if has_images else [[1], [0, 1]])) if is_dynamic else ():
        top = max(shape[axis], 3)
        shape[axis] = Dim(
            f"axis{axis}", 1 if axis < 2 else draws.pick(1, max(top // 2, 1)), draws.randint(top // 2 + 1, top), top
        )
    x = b.input("x", shape)
    blocks = (ImageBlocks if has_images else TokenBlocks)(b, draws, b.input("flags", (shape[0], 37)))
    values, wanted = [blocks.stem(x) if has_images and shape[1] <= 4 else x], _length(draws)
    for _ in itertools.takewhile(lambda _: op_count(remove_dead_code(b.finish(values[-1]))) < wanted, range(MOST_OPS)):
        y = blocks.any(values[-1])
        skips = [each for each in values[:-1] if each.shape == y.shape]
        values.append(b.add(y, draws.choice(skips)) if skips and draws.chance(0.2) else y)
    outputs = [blocks.head(values[-1]) if draws.chance(0.3) else values[-1]]
    return remove_dead_code(b.finish(outputs + [draws.choice(values[1:] or values)] * draws.chance(0.2)))
