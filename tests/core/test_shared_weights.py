"""Weights outside the engines: one copy for all shapes, and one engine for like blocks."""

import mmap
import pickle

import numpy as np
import pytest

import trtcore
from tests.support import assert_same, graph_of, labels, normal
from trtcore import BuildOptions, Dim, Input, ops
from trtcore.ir.pages import owner_of
from trtcore.passes.sharing import spool
from trtcore.passes.sharing.packing import packed
from trtcore.storage.chain import Chain

WIDTH, ROWS = 512, Dim("rows", 1, 40, 64)
IDS = np.arange(40) * 7 % 300


def network(blocks=2, seed=0):
    """An embedding that is also the last layer, and both ways of holding a layer's weight."""

    def build(b, ids):
        table = b.weight("table", normal(1000, WIDTH, seed=seed))
        x = b.gather(table, ids)
        for i in range(blocks):
            up, down = (normal(WIDTH, WIDTH, seed=seed + 1 + 2 * i + j) / WIDTH**0.5 for j in (0, 1))
            hidden = b.linear(x, b.weight(f"{i}.up", up), b.weight(f"{i}.bias", normal(WIDTH, seed=i)))
            x = b.add(x, b.matmul(b.unary("sin", hidden), b.weight(f"{i}.down", down)))
        return b.linear(x, table)

    return graph_of(build, ids=Input((ROWS,), "int64"))


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def compiled(graph, precision="fp16", **options):
    return trtcore.compile(graph, precision=precision, options=BuildOptions(shared_weights=True, **options))


@pytest.mark.parametrize("kernels", [False, True])
@pytest.mark.parametrize(
    ("precision", "limit"),
    [(None, 2e-3), ("fp16", 2e-3), ("bf16", 2e-2), ("int8", 2e-2), ("fp8", 5e-2), ("int4", 0.12)],
)
def test_all_shapes_match_the_source(precision, limit, kernels, place, tmp_path):
    graph = network()
    compiled(graph, precision, kernels=kernels, specialise=[{"rows": 2}]).save(tmp_path / "m.trtc")
    model = pickle.loads(pickle.dumps(trtcore.load(tmp_path / "m.trtc")))
    for ids in (IDS, IDS[:2]):
        assert relative_error(place.run(model)(ids), trtcore.evaluate(graph, ids)[0]) < limit


@pytest.mark.parametrize(("precision", "layer_bytes"), [("fp16", 2), ("int8", 1), ("int4", 0.5625)])
@pytest.mark.parametrize("lean", [False, True])
def test_a_file_holds_the_weights_once(precision, layer_bytes, lean, tmp_path):
    shapes = [{"rows": 1}, {"rows": 2}]
    compiled(network(16), precision, kernels=True, specialise=shapes).save(tmp_path / "m.trtc", lean=lean)
    saved = trtcore.load(tmp_path / "m.trtc").contents(lean=lean)
    held = {x.ctypes.data: x.nbytes for chain in (saved.plan, *saved.statics) for x in chain.weights if x.ndim == 2}
    assert sum(held.values()) == pytest.approx(2 * 1000 * WIDTH + 32 * WIDTH**2 * layer_bytes, rel=0.01)
    assert (tmp_path / "m.trtc").stat().st_size < sum(held.values()) + (4 << 20)


def test_like_blocks_are_built_and_saved_once(tmp_path):
    counts = []
    for blocks in (3, 12):
        compiled(network(blocks), kernels=True, specialise=[{"rows": 1}]).save(tmp_path / "m.trtc")
        plans = trtcore.load(tmp_path / "m.trtc").contents().statics[0].plans
        counts.append(len({id(each.data) for each in plans}))
    assert counts[0] == counts[1] < 12 < len(plans)


def test_two_models_with_one_table_hold_it_once_and_another_table_is_their_own():
    chains = [compiled(network(blocks, seed)).contents().plan for blocks, seed in ((1, 0), (2, 0), (1, 5))]
    first, same, other = (next(x for x in chain.weights if len(x) == 1000) for chain in chains)
    assert np.shares_memory(first, same)
    assert_same(other, normal(1000, WIDTH, seed=5).astype(np.float16))


@pytest.mark.parametrize("least", [0, 1 << 40], ids=["in a file", "in memory"])
def test_the_weights_are_the_model_s_own(least, monkeypatch):
    monkeypatch.setattr(spool, "_LEAST_SPOOLED", least)
    weight, x = normal(64, 64), normal(3, 64)
    model, expected = compiled(graph_of(lambda b, x: b.linear(x, weight), x=x.shape), None), x @ weight.T
    weight[:] = 0
    assert_same(model.reference(x), expected)
    assert isinstance(owner_of(model.contents().plan.weights[0]), mmap.mmap) == (least == 0)


def test_a_folder_with_no_room_is_named(monkeypatch, tmp_path):
    monkeypatch.setattr(spool, "_LEAST_SPOOLED", 0)
    monkeypatch.setattr(spool.tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(trtcore.ConversionError, match=r"absent.*set TMPDIR"):
        compiled(network())


def test_a_weight_that_half_cannot_hold_or_is_pinned_stays_in_float32():
    def build(b, x):
        with b.at(trtcore.sdk.Location("linear", "pinned")):
            x = b.linear(x, normal(64, 64))
        return b.linear(b.multiply(x, 1e-4), normal(64, 64, seed=1) * 1e5)

    graph, x = graph_of(build, x=(3, 64)), normal(3, 64)
    model = compiled(graph, "int4", keep_fp32=["pinned"])
    assert {each.dtype.name for each in model.contents().plan.weights} == {"float32"}
    assert relative_error(model.reference(x), trtcore.evaluate(graph, x)[0]) < 1e-5


@pytest.mark.parametrize(("format", "levels"), [("int4", 8), ("int8", 127), ("fp8", 14)])
def test_packing_rounds_each_weight_to_a_near_level(format, levels):
    weight = normal(6, 96) * np.float32([0, 1e-9, 1e-3, 1, 100, 1e4])[:, None]
    error = np.abs(ops.PackedWeight(format, *packed(weight, format)).evaluate() - weight)
    assert (error.max(1) <= 1.01 * np.abs(weight).max(1) / levels + 1e-7).all()


def test_an_exported_plan_holds_its_weights(tmp_path):
    model = compiled(network(), "int8", kernels=True)
    trtcore.export_engine(model, tmp_path / "m.engine")
    assert (tmp_path / "m.engine").stat().st_size > 2 * (1000 * WIDTH + 4 * WIDTH**2)
    assert "shared_weight" not in labels(trtcore.compile(compiled(network()).graph).graph)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shared_weights": True, "refittable": True}, "one plain engine"),
        ({"shared_weights": True, "gpu_weight_bytes": 0}, "one plain engine"),
        ({"gpu_weight_bytes": -1}, "0 or more"),
        ({"shared_weights": 1}, "True or False"),
    ],
)
def test_options_that_do_not_fit_are_refused(options, message):
    with pytest.raises(trtcore.ConversionError, match=message):
        BuildOptions(**options)


def test_weight_only_formats_take_no_calibration():
    with pytest.raises(trtcore.ConversionError, match="only weights"):
        trtcore.compile(network(), precision="int8", calibration=[(IDS,)], options=BuildOptions(shared_weights=True))


@pytest.mark.gpu
def test_the_shapes_of_a_model_read_one_copy_on_the_gpu():
    model = compiled(network(), kernels=True, specialise=[{"rows": 2}])
    for ids in (IDS, IDS[:2]):
        model(ids)
    places = [
        {at for at, x in zip(each._loaded.weight_addresses, each.chain.weights, strict=True) if x.ndim == 2}
        for each in model._engines[0].loaded
    ]
    assert (len(places), len(places[0]), places[0]) == (2, 5, places[1])


def test_streamed_weights_give_the_same_results(place, tmp_path):
    graph, options = network(8), BuildOptions(gpu_weight_bytes=1 << 20)
    trtcore.compile(graph, precision="fp16", options=options).save(tmp_path / "m.trtc")
    model = trtcore.load(tmp_path / "m.trtc")
    assert Chain.of(model.contents().plan).plans[0].gpu_weight_bytes == 1 << 20
    for _ in range(3):
        assert relative_error(place.run(model)(IDS), trtcore.evaluate(graph, IDS)[0]) < 5e-3
    if place.device != "cpu":
        engine = model._engines[0].loaded[0]._loaded.engines[0].engine
        assert engine.weight_streaming_budget_v2 == 1 << 20 < engine.streamable_weights_size
