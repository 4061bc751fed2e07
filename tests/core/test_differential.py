"""The differential tests themselves, and a few of their seeds."""

import dataclasses

import pytest

from tests.differential.__main__ import main
from tests.differential.networks import FEWEST_OPS, MODES, MOST_OPS, network, op_count
from tests.differential.shrinking import shrunk
from tests.differential.trials import trial
from tests.support import labels
from trtcore import ops
from trtcore.ir import evaluate_graph


def test_seeds_give_the_same_networks_again_in_every_mode():
    networks = [network(seed) for seed in range(60)]
    assert all(FEWEST_OPS <= op_count(each.graph) <= MOST_OPS for each in networks)
    assert {each.mode for each in networks} == set(MODES)
    assert str(network(7).graph) == str(networks[7].graph)
    assert (network(7).calls[0][0] == networks[7].calls[0][0]).all()


def test_the_command_runs_a_range(capfd):
    assert main(["0", "12", "--reference", "--jobs", "1"]) == 0
    assert "12 right" in capfd.readouterr().out


def test_a_failure_shrinks_to_the_node_that_shows_it():
    whole = next(each for each in map(network, range(99)) if "softmax" in labels(each.graph) and len(each.calls) > 1)
    part = shrunk(whole, lambda each: "softmax" in labels(each.graph))
    assert (labels(part.graph), len(part.calls)) == (["softmax"], 1)
    assert evaluate_graph(part.graph, part.calls[0])[0].sum(-1) == pytest.approx(1, rel=1e-5)


def test_a_wrong_rewrite_is_found(monkeypatch):
    whole = next(each for each in map(network, range(99)) if "rms_norm" in labels(each.graph))
    monkeypatch.setattr(ops.RmsNorm, "evaluate", lambda op, x, scale: x)
    assert trial(dataclasses.replace(whole, mode="tf32"), on_gpu=False).kind == "graph"
