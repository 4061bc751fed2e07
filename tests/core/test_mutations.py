"""Seeded damage to all that trtcore parses itself. It must give a TrtcoreError or a valid result, quickly."""

import contextlib
import functools
import json
import operator
import random
import time
import tracemalloc
import warnings

import pytest
import typer

import trtcore
from tests.core.programs import masking_graph
from tests.kernels.cases import Case, depthwise, kernels_everywhere, residual
from tests.paddle_frontend.records import write_weights
from tests.paddle_frontend.test_files import RANGES, WEIGHTS, document
from tests.support import graph_of, normal
from trtcore.cli.shapes import parse_inputs
from trtcore.compiler.samples import random_arrays
from trtcore.ir import check_graph
from trtcore.sdk import Iterate, Scan
from trtcore.storage import saved_model

ROUNDS, MOST_SECONDS, MOST_BYTES = 500, 2, 64 << 20
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    1,
    3,
    2**31,
    10**30,
    0.5,
    float("nan"),
    "",
    "x",
    "float16",
    [],
    {},
    [[]],
    [-1],
    [10**12] * 2,
]
DEEP = json.loads("[" * 200 + "]" * 200)


def paths_in(item):
    for key in item if isinstance(item, dict) else range(len(item)) if isinstance(item, list) else ():
        yield (key,)
        yield from ((key, *path) for path in paths_in(item[key]))


def mutated_json(original, paths, generator):
    """Only the containers that lead to the damage are copied."""
    path, other_path = generator.choices(paths, k=2)
    item = holder = original.copy()
    for key in path[:-1]:
        holder[key] = holder[key].copy()
        holder = holder[key]
    if generator.random() < 0.15:
        del holder[path[-1]]
    else:
        other = functools.reduce(operator.getitem, other_path, original)
        holder[path[-1]] = generator.choice([other, generator.choice([*ODD_VALUES, DEEP])])
    return item


def mutated_bytes(data, generator):
    start = generator.randrange(len(data))
    end = generator.choice([start, start + 1, start + 1, start + 8, len(data)])
    return data[:start] + generator.choice([b"", b"\xff" * 8, generator.randbytes(1), data[:start]]) + data[end:]


def survives(write, read):
    """`write(generator)` makes each damaged input, and `read` takes it."""
    generator, accepted = random.Random(0), 0
    tracemalloc.start()
    try:
        for _ in range(ROUNDS):
            damaged, started = write(generator), time.process_time()
            with contextlib.suppress(trtcore.TrtcoreError), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                read(damaged)
                accepted += 1
            assert time.process_time() - started < MOST_SECONDS
        assert tracemalloc.get_traced_memory()[1] < MOST_BYTES
    finally:
        tracemalloc.stop()
    assert 0 < accepted < ROUNDS


def use(graph):
    """A valid graph passes the checker, prints, and runs at its smallest sizes if those are small."""
    check_graph(graph)
    assert str(graph)
    dims = {dim.name: dim.lowest for dim in graph.interface.dim_sources}
    if trtcore.CostReport(graph, dims).peak_memory < MOST_BYTES / 8:
        graph.signature.unflatten(arrays := random_arrays(graph.interface, dims))
        trtcore.evaluate(graph, *arrays)


@pytest.fixture(scope="module")
def graph():
    def build(b, x):
        rows = b.flatten(b.max_pool(b.conv(b.mark_int8(x, step=0.1), normal(2, 1, 3, 3), padding=1), 2), 1)
        last, sums = b.loop(
            lambda total, row: [b.add(total, row)] * 2, [b.full((18,), 0.0)], iterate=[Iterate(rows)], scans=[Scan()]
        )
        return {"last": b.softmax(b.slice(last, 0, 1)), "sums": [b.reduce("max", b.pad(sums, [(1, 0)]), 0), None]}

    return graph_of(build, x=(trtcore.Dim("n", 2, 4, 8, multiple_of=2), 1, 4, 4))


@pytest.mark.parametrize(
    "kind", ["model", *(pytest.param(x, marks=pytest.mark.long) for x in ("program", "kernels")), "graph"]
)
@pytest.mark.parametrize("level", ["bytes", "manifest"])
def test_saved_files(graph, kind, level, tmp_path):
    """A damaged manifest gets the right checksum, so that it reaches the decoder."""
    path, container = tmp_path / "saved", saved_model._GRAPH_CONTAINER if kind == "graph" else saved_model._CONTAINER
    if kind == "graph":
        trtcore.save_graph(graph, path)
    elif kind == "kernels":
        with kernels_everywhere():
            source = Case(residual(depthwise((3, 3), padding=1)), (1, 8, 4, 4), ()).graph()
            trtcore.compile(source, precision="fp16", options=trtcore.BuildOptions(kernels=True)).save(path)
    else:
        trtcore.compile(graph if kind == "model" else masking_graph(), fallback=kind == "program").save(path)
    whole = path.read_bytes()
    with container.reading(path) as (manifest, blobs):
        blobs = {name: blob[:64] if name.startswith("plan") else blob for name, blob in blobs.items()}
    paths = list(paths_in(manifest))

    def write(generator):
        if level == "bytes":
            path.write_bytes(
                mutated_bytes(whole[:600], generator) + whole[600:]
                if generator.random() < 0.5
                else mutated_bytes(whole, generator)
            )
        else:
            container.write(path, mutated_json(manifest, paths, generator), blobs, durable=False)

    def read(_):
        if kind != "graph":
            assert repr(trtcore.load(path))
        use(trtcore.load_graph(path))

    survives(write, read)


@pytest.mark.parametrize("target", ["program", "program bytes", "weights"])
def test_paddle_files(target, tmp_path):
    program, weights = tmp_path / "inference.json", tmp_path / "inference.pdiparams"
    program.write_text(text := json.dumps(document()))
    (tmp_path / "inference.yml").write_text(RANGES)
    write_weights(weights, WEIGHTS.values())
    whole = weights.read_bytes()
    paths = list(paths_in(original := json.loads(text)))
    writers = {
        "program": lambda generator: program.write_text(json.dumps(mutated_json(original, paths, generator))),
        "program bytes": lambda generator: program.write_bytes(mutated_bytes(text.encode(), generator)),
        "weights": lambda generator: weights.write_bytes(mutated_bytes(whole, generator)),
    }
    survives(writers[target], lambda _: use(trtcore.convert(program)))


def test_shape_specs():
    def write(generator):
        texts = ["x:1..8..32x3x224:float32", "y:1x3,z:scalar", "y:8x3,z:scalar"]
        place = generator.randrange(3)
        texts[place] = mutated_bytes(texts[place].encode(), generator).decode("utf-8", "surrogateescape")
        return texts

    def read(texts):
        try:
            inputs = parse_inputs(texts[:1], {"--minShapes": texts[1], "--optShapes": None, "--maxShapes": texts[2]})
        except typer.BadParameter as error:  # which the command line prints as wrong usage
            raise trtcore.InputError(str(error)) from None
        assert all(isinstance(each, trtcore.Input) for each in inputs.values())

    survives(write, read)
