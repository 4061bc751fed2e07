import importlib
import re

import pytest
import torch

import trtcore
from tests.gpu import test_timm
from tests.plugin_support import ROOT, examples, run_example
from tests.support import labels, relative_error
from tests.torch_frontend.architectures import ARCHITECTURES
from tests.torch_frontend.models import Function
from trtcore_torch.op_table import op_table

PAGES = ("builder", "data-sizes", "deployment", "fallback", "migrating", "precision", "random", "sizes")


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


def test_adding_an_op_that_writes(install):
    install(mylib_writing="\n".join(examples("docs/custom-ops.md")[1::2]))
    module = Function(importlib.import_module("mylib_writing").add_and_clip)
    total, x = torch.randn(2, 8)
    expected, model = total + x, trtcore.compile(module, (total.clone(), x.clone()))
    torch.testing.assert_close(model.reference(total, x.clone()), expected.tanh())
    torch.testing.assert_close(total, expected)


@pytest.mark.pretrained
def test_the_hugging_face_quick_start(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = run_example(examples("docs/hugging-face.md")[0])
    expected = names["module"](**names["tokens"]("Any other text, of any length up to the maximum."))
    assert relative_error(names["states"], expected.last_hidden_state.detach()) < 1e-2


def test_the_list_of_models_has_each_tested_one():
    listed = set(re.findall(r"`(\w+)`", (ROOT / "docs/models.md").read_text()))
    assert listed == {*ARCHITECTURES, *test_timm.MODELS, *test_timm.SENSITIVE}


def test_each_link_leads_to_a_page_and_its_heading():
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        for path, anchor in re.findall(r"\]\((?!http)([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
            text = (page.parent / path if path else page).read_text(errors="ignore")  # some are pictures
            headings = {re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in re.findall(r"# (.*)", text)}
            assert not anchor or anchor in headings, f"{page.name}: {path}#{anchor}"


def test_the_cost_example():
    assert run_example(examples("docs/cost.md")[0])["report"].macs == 8 * 512 * 2048


def test_the_table_of_ops_is_current():
    assert (ROOT / "docs/torch-ops.md").read_text().endswith(f"\n\n{op_table()}\n")
