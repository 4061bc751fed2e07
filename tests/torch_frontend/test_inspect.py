import json
import re
import shutil
import subprocess

import pytest
import torch
from torch import nn

from tests.torch_frontend.models import Function

HOSTILE = "<img src=x onerror=alert(1)>"
# Types into the search box, follows a link to a hidden op, and leaves what it saw in the title.
USER = """<script>
const shown = () => [...document.querySelectorAll(".op")].filter((op) => op.checkVisibility()).length;
const seen = {images: document.images.length, atFirst: shown()};
search.value = "RELU"; search.dispatchEvent(new Event("input"));
seen.found = [shown(), document.getElementById("count").textContent];
document.querySelector(".op:not([hidden]) a").click();
seen.linked = document.getElementById("n0").checkVisibility();
document.title = JSON.stringify(seen);
</script>"""


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    module = nn.Sequential(nn.Linear(8, 4), nn.ReLU(), Function(torch.lgamma))
    path = tmp_path_factory.mktemp("inspect") / f"{HOSTILE}.pt2"
    program = torch.export.export(module, (torch.ones(2, 8),), dynamic_shapes=({0: torch.export.Dim("rows")},))
    for node in program.graph.nodes:
        if "linear" in node.name:
            node.meta["nn_module_stack"] = {"key": (f'"{HOSTILE}', "torch.nn.Linear")}
    with path.open("wb") as file:
        torch.export.save(program, file)
    return path


def test_the_text_and_json_reports(source, command):
    text = command("inspect", source).out
    assert all(part in text for part in ("aten.lgamma.default (1 use)", "aten.linear.default", "leave out 1 ops"))
    report = json.loads(command("inspect", source, "--input", "input:16x8", "--json", "--device", "L4").out)
    assert (report["macs"], report["parameters"], report["inputs"][0]["shape"]) == (16 * 32, 36, [16, 8])
    assert [each["name"] for each in report["unsupported"]] == ["aten.lgamma.default"]


def test_the_page_escapes_names_and_shows_a_profile(source, command, tmp_path):
    layers = [{"count": 9}, {"name": "1 aten.relu.default [3]", "averageMs": 0.25}, {"name": "copy", "averageMs": 0.5}]
    (tmp_path / "times.json").write_text(json.dumps(layers))
    assert command("inspect", source, "--html", tmp_path / "m.html", "--profile", tmp_path / "times.json").code == 0
    page = (tmp_path / "m.html").read_text()
    assert ("<img" in page, "&quot;&lt;img" in page, "http" in page) == (False, True, False)
    assert "<td>250 µs</td>" in page
    assert "500 µs of the profile matches no layer" in page


@pytest.mark.parametrize("contents", ["", "{}", "[1]", '[{"name": "a"}]'])
def test_a_bad_profile_is_named(source, command, tmp_path, contents):
    (tmp_path / "times.json").write_text(contents)
    result = command("inspect", source, "--html", tmp_path / "m.html", "--profile", tmp_path / "times.json")
    assert (result.code, "times.json" in result.err, (tmp_path / "m.html").exists()) == (1, True, False)


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_in_a_browser(source, command, tmp_path):
    command("inspect", source, "--html", page := tmp_path / "m.html")
    page.write_text(page.read_text() + USER)
    flags = (
        "headless no-sandbox disable-gpu no-first-run disable-background-networking disable-component-update dump-dom"
    )
    arguments = [f"--{flag}" for flag in (*flags.split(), f"user-data-dir={tmp_path / 'profile'}")]
    dom = subprocess.run(["chromium", *arguments, page.as_uri()], capture_output=True, text=True, timeout=120).stdout
    seen = json.loads(re.search(r"<title>(.*?)</title>", dom)[1])
    assert seen == {"images": 0, "atFirst": 0, "found": [1, "1 found"], "linked": True}
