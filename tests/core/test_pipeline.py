"""The list of passes: what it replays, and how it is watched."""

import re
from pathlib import Path

import numpy as np
import pytest

import trtcore
from tests.support import graph_of, labels, normal
from trtcore import Dim, Input, ops, passes
from trtcore.ir import DType, check_graph
from trtcore.passes.pipeline import PIPELINE, Forms, Variants, extend, fuse, in_precision, in_variants
from trtcore.sdk import Builder, Iterate

UNCHECKED = trtcore.BuildOptions(check=False)


def self_attention(b, x):
    def layer(x, seed):
        return b.linear(x, normal(64, 64, seed=seed) / 8, normal(64, seed=seed))

    heads = (b.move_axis(b.reshape(layer(x, seed), (*x.shape[:2], 4, 16)), 2, 1) for seed in range(3))
    return layer(b.reshape(b.move_axis(b.attention(*heads), 1, 2), x.shape), 3)


def vision_transformer(b, x):
    patches = b.conv(x, normal(64, 3, 4, 4) / 7, normal(64), strides=4)
    tokens = b.concat([b.constant(normal(1, 1, 64)), b.move_axis(b.flatten(patches, 2), 1, 2)], 1)
    for _ in range(2):
        tokens = b.layer_norm(b.add(tokens, self_attention(b, tokens)), b.constant(normal(64)), b.constant(normal(64)))
        tokens = b.add(tokens, b.activation("gelu_erf", b.linear(tokens, normal(64, 64) / 8, normal(64))))
    return b.linear(b.narrow(tokens, 1, 0, 1), normal(10, 64) / 8)


def small():
    return graph_of(lambda b, x: b.activation("relu", b.linear(x, normal(8, 8), normal(8))), x=(2, 8))


@pytest.mark.parametrize(("precision", "most"), [(None, 7), ("fp16", 14)])
def test_a_transformer_is_replayed_only_by_passes_that_change_it(precision, most, monkeypatch):
    graph, replays, runs = graph_of(vision_transformer, x=(1, 3, 56, 56)), [], []
    finish = Builder.finish
    monkeypatch.setattr(Builder, "finish", lambda *arguments: replays.append(1) or finish(*arguments))
    with passes.watching(runs.append):
        trtcore.compile(graph, precision=precision, options=UNCHECKED)
    assert 0 < len(replays) <= min(most, sum(run.changed for run in runs))


def test_a_watcher_sees_the_passes_in_the_order_of_the_list_and_each_one_s_graphs():
    graph, runs = graph_of(vision_transformer, x=(1, 3, 56, 56)), []
    with passes.watching(runs.append):
        model = trtcore.compile(graph, precision="fp16", options=UNCHECKED)
    names = [run.name for run in runs]
    assert names == [name for name in PIPELINE.names if name in names]
    assert [run.before for run in runs] == [graph, *(run.after for run in runs[:-1])]
    assert runs[-1].after is model.graph
    assert all(run.seconds > 0 for run in runs)
    changing = {run.name for run in runs if run.changed}
    assert {"precision.set_precision", "variants.slice_pushdown", "variants.pad_tokens", "legalise.ops"} <= changing
    assert "legalise.widen_bytes" in set(names) - changing
    passes.prepare_for_lowering(graph)
    assert len(runs) == len(names)


def test_passes_are_timed_and_printed_on_request(monkeypatch, capsys):
    passes.prepare_for_lowering(small())
    assert capsys.readouterr().err == ""

    monkeypatch.setenv("TRTCORE_PRINT_AFTER", "*.widen_bytes, legalise.ops")
    passes.prepare_for_lowering(small())
    unchanged, changed, *text = capsys.readouterr().err.splitlines()
    assert re.fullmatch(r"legalise.widen_bytes +[\d.]+ ms  no change", unchanged)
    assert re.fullmatch(r"legalise.ops +[\d.]+ ms  4 -> \d+ nodes", changed)
    assert sum("= matmul(" in line for line in text) == 1

    monkeypatch.delenv("TRTCORE_PRINT_AFTER")
    monkeypatch.setenv("TRTCORE_TIME_PASSES", "1")
    runs = []
    with passes.watching(runs.append):
        passes.prepare_for_lowering(small())
    assert [line.split()[0] for line in capsys.readouterr().err.splitlines()] == [run.name for run in runs]


def test_an_error_names_its_pass():
    graph = graph_of(lambda b, x: b.linear(x, normal(8, 8)), x=(2, 8))
    with pytest.raises(trtcore.TrtcoreError) as caught:
        passes.prepare_for_lowering(graph, DType.FLOAT16, calibration=[[normal(3, 3)]])
    assert caught.value.__notes__ == ["in the pass precision.set_precision"]


def test_a_pass_s_warning_points_at_the_caller():
    graph = graph_of(lambda b, x: b.add(x, 1), x=Input((2,), "float64"))
    for run in (trtcore.compile, passes.prepare_for_lowering):
        with pytest.warns(UserWarning, match="no float64") as caught:
            run(graph)
        assert [each.filename for each in caught] == [__file__]


def test_one_shape_of_a_dynamic_graph_gets_the_static_variants():
    precise = in_precision(
        fuse(extend(graph_of(self_attention, x=(Dim("n", 1, 2, 4), 8, 64))), None), "float16", (), None
    )
    assert "attention" in labels(in_variants(precise, Variants(), tf32=True))
    static = in_variants(precise, Variants(), tf32=True, dims={"n": 3})
    assert (static.inputs[0].shape, "attention" in labels(static)) == ((3, 8, 64), False)
    assert Forms is Variants


def test_dead_code_goes_from_regions_too():
    def build(b, x):
        def step(total, row):
            b.unary("exp", row)
            return [b.add(total, row)]

        b.unary("sin", x)
        return b.loop(step, [b.full((3,), 0.0)], iterate=[Iterate(x)])

    live, x = passes.remove_dead_code(graph_of(build, x=(4, 3))), normal(4, 3)
    check_graph(live)
    assert not {"sin", "exp"} & set(labels(live))
    (loop,) = (node for node in live.nodes if isinstance(node.op, ops.Loop))
    assert live.outputs[0].producer is loop
    assert passes.remove_dead_code(live) is live
    np.testing.assert_allclose(trtcore.evaluate(live, x)[0], x.sum(0), rtol=1e-6)


def test_the_guide_lists_every_pass():
    guide = (Path(__file__).parents[2] / "docs/contributing/passes.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| (`.*?`) \|", guide, re.M)
    listed = [f"{stage}.{name}" for stage, names in rows for name in re.findall(r"`(\w+)`", names)]
    assert listed == PIPELINE.names
