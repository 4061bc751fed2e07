"""The parts of the latency benchmark that need no GPU."""

import importlib

import pytest

from tests.plugin_support import ROOT


@pytest.fixture
def imported(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    return importlib.import_module


def test_a_third_of_the_rows_is_held_out(imported):
    catalogue = imported("catalogue")
    everything, tuned, held_out = (
        catalogue.rows_for(catalogue.ENTRIES, split, with_ocr=True, with_onnx=True)
        for split in (None, "tuned", "held-out")
    )
    assert sorted(tuned + held_out) == sorted(everything)
    assert 3 * len(held_out) >= len(everything)
    assert {name for name, _ in held_out} == set(imported("held_out").MODELS)
    assert set(catalogue.ENTRIES) == set(imported("models").MODELS)


def test_each_split_has_its_own_mean(imported):
    def row(name, theirs):
        ours = {"default": 1.0, "replay": 1.0, "cold": 1.0}
        routes = {"trtcore": ours, "onnx 20": {"default": theirs, "replay": theirs}}
        return {"name": name, "batch": 1, "routes": routes, "figures": {"roofline": 0.5, "predicted": 1.0}}

    lines = list(imported("tables").lines([row("ResNet-50", 2.0), row("DETR", 0.5), row("BERT-base", 8.0)]))
    assert [each for each in lines if each.startswith(("The ", "| bind, against the fastest"))] == [
        "The tuned rows:",
        "| bind, against the fastest replay | 2 | 4.00x | 2.00x |",
        "The held-out rows:",
        "| bind, against the fastest replay | 1 | 0.50x | 0.50x |",
    ]
