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
    assert [each for each in lines if each.startswith(("The ", "| one engine, against the fastest"))] == [
        "The tuned rows:",
        "| one engine, against the fastest peer | 2 | 4.00x | 2.00x |",
        "The held-out rows:",
        "| one engine, against the fastest peer | 1 | 0.50x | 0.50x |",
    ]


def test_a_large_row_is_shared_out_and_put_together_again(imported):
    routes = "trtcore", "kernels", "onnx", "eager", "fp8"
    shares = imported("catalogue").shares_of("DiT-L/2", 16, routes)
    assert shares == [("trtcore", "kernels", "eager"), ("onnx",), ("fp8", "fp8-compile")]
    assert imported("catalogue").shares_of("ResNet-50", 1, routes) == [routes[:-1]]
    results = [{"name": "DiT-L/2", "batch": 16, "routes": {each: {} for each in x}, "figures": {}} for x in shares]
    (row,) = imported("tables").merged(results)
    assert set(row["routes"]) == {*routes, "fp8-compile"}
