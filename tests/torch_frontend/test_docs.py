import pytest
import torch

import trtcore
from tests.plugin_support import ROOT, examples, run_example
from tests.support import labels
from trtcore_torch.op_table import op_table

PAGES = ("builder", "deployment", "fallback", "migrating", "precision")


@pytest.mark.parametrize("page", ["README.md", *(f"docs/{name}.md" for name in PAGES)])
def test_the_first_example_builds_a_model(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run_example(examples(page)[0])["model"].plans


@pytest.mark.parametrize(("sections", "imported"), [(1, "scaled_tanh"), (2, "mylib.soft_clip")])
def test_adding_an_op(install, sections, imported):
    model, *plugin = examples("docs/custom-ops.md")
    module, x = run_example(model)["Model"](), torch.randn(8)
    with pytest.raises(trtcore.UnsupportedOpError, match="soft_clip"):
        trtcore.compile(module, (x,))
    install(mylib_trtcore="\n".join(plugin[:sections]))
    graph = trtcore.convert(module, (x,))
    assert labels(graph) == [imported, "add"]
    torch.testing.assert_close(torch.from_numpy(trtcore.evaluate(graph, x)[0]), module(x))
    assert trtcore.verify(trtcore.compile(graph), module, (x,)).ok


def test_the_cost_example():
    assert run_example(examples("docs/cost.md")[0])["report"].macs == 8 * 512 * 2048


def test_the_table_of_ops_is_current():
    assert (ROOT / "docs/torch-ops.md").read_text().endswith(f"\n\n{op_table()}\n")
