import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch

import trtcore
from tests.support import assert_same, normal


class Gated(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(4, 3)

    def forward(self, x, gate):
        return {"scores": self.linear(x) * gate}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, batch = tmp_path_factory.mktemp("my models"), {0: torch.export.Dim("batch", max=64)}
    for name in ("other.pt2", "m.pt2"):
        program = torch.export.export(Gated(), (torch.randn(2, 4), torch.randn(2, 1)), dynamic_shapes=(batch, batch))
        torch.export.save(program, folder / name)
    trtcore.compile(folder / "m.pt2").save(folder / "m.trtc")
    np.save(folder / "x.npy", normal(5, 4))
    np.save(folder / "gate.npy", normal(5, 1))
    np.savez(folder / "both.npz", gate=normal(5, 1), x=normal(5, 4))
    (folder / "text.pt2").write_text("not a model")
    torch.save(Gated().state_dict(), folder / "weights.pt2")
    return folder


@pytest.fixture(autouse=True)
def in_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("", (0, 2, 64)),
        ("--input x:1..8..32x4:float32 --precision fp16", (1, 8, 32)),
        ("-i x:4..16x4 -i gate:4..16x1 --no-tf32 --lean", (4, 8, 16)),
        ("--minShapes=x:1x4,gate:1x1 --optShapes=x:8x4,gate:8x1 --maxShapes='x':32x4,gate:32x1", (1, 8, 32)),
        ("--minShapes x:4x4 --maxShapes x:16x4", (4, 8, 16)),
        ("--optShapes x:6x4", None),
    ],
)
def test_convert_takes_both_spellings_of_ranges(command, tmp_path, flags, expected):
    result = command("convert", "m.pt2", "-o", tmp_path / "out.trtc", "--json", *flags.split())
    assert (result.code, result.err) == (0, "")
    assert [tuple(dim.values()) for dim in json.loads(result.out)["dims"].values()] == ([expected] if expected else [])
    assert trtcore.load(tmp_path / "out.trtc").precision == ("float16" if "fp16" in flags else None)


@pytest.mark.parametrize("inputs", ["-i gate=gate.npy -i x=x.npy", "-i x.npy -i gate.npy", "-i both.npz"])
def test_run_writes_the_outputs(command, tmp_path, inputs):
    expected = torch.export.load("m.pt2").module()(torch.tensor(normal(5, 4)), torch.tensor(normal(5, 1)))["scores"]
    for name in ("y.npz", "y.npy"):
        result = command("run", "m.trtc", "--reference", "-o", tmp_path / name, *inputs.split())
        assert "scores: float32[5, 3]" in result.out
    assert_same(np.load(tmp_path / "y.npz")["scores"], expected.detach())
    assert_same(np.load(tmp_path / "y.npy"), expected.detach())


def test_verify_tells_the_source_from_another_model(command):
    same, other = (command("verify", "m.trtc", name, "--json") for name in ("m.pt2", "other.pt2"))
    assert (same.code, json.loads(same.out)["ok"], other.code, json.loads(other.out)["ok"]) == (0, True, 1, False)
    assert [check["shapes"][0] for check in json.loads(same.out)["checks"]] == [[1, 4], [2, 4]]


def test_doctor(command):
    result = command("doctor", "--json")
    statuses = {finding["subject"]: finding["status"] for finding in json.loads(result.out)["findings"]}
    assert (result.code, statuses["TensorRT"], statuses["build"], statuses["torch frontend"]) == (0, "ok", "ok", "ok")


@pytest.mark.usefixtures("no_gpu")
def test_run_with_no_gpu_names_the_flag(command):
    result = command("run", "m.trtc")
    assert (result.code, "--reference" in result.err) == (1, True)


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("convert none.pt2 -o o", 1, "none.pt2 does not exist"),
        ("convert text.pt2 -o o", 1, "not a whole .pt2 archive"),
        ("convert weights.pt2 -o o", 1, "not torch.save"),
        ("convert x.npy -o o", 1, "no frontend takes x.npy"),
        ("convert m.pt2 -o no/folder/o", 1, "does not exist"),
        ("convert m.pt2 -o m.pt2", 1, "would overwrite"),
        ("convert m.pt2 -o o -i y:1x4", 1, "no input 'y'"),
        ("convert m.pt2 -o o -i x:1..99x4", 1, "exported for sizes 0..64"),
        ("convert m.pt2 -o o -i x:2x1..8", 1, "fixed size 4"),
        ("convert m.pt2 -o o -i x:1..8x4 -i gate:1..4x1", 1, "tied to another axis"),
        ("convert m.pt2 -o o -i x:2x4:int32", 1, "as float32"),
        ("convert m.pt2 -o o -i x:2,4", 2, "NAME:SHAPE"),
        ("convert m.pt2 -o o -i x:8..2x4", 2, "no size fits"),
        ("convert m.pt2 -o o -i x:2x4:real", 2, "not supported"),
        ("convert m.pt2 -o o -i x:2x4 --optShapes x:2x4", 2, "given twice"),
        ("convert m.pt2 -o o --minShapes x:1x4", 2, "together"),
        ("convert m.pt2 -o o --minShapes x:1x4 --maxShapes x:8", 2, "one rank"),
        ("convert m.pt2 -o o --precision fp7", 2, "fp16"),
        ("run m.pt2 --reference", 1, "not a model saved by trtcore"),
        ("run m.trtc --reference -i x.npy", 1, "takes the inputs ['x', 'gate']"),
        ("run m.trtc --reference -i text.pt2", 1, "not a whole .npy or .npz"),
        ("run m.trtc --reference -i gate.npy -i x.npy", 1, "input 'x' has shape [5, 1]"),
    ],
)
def test_refusals(command, line, code, message):
    result = command(*line.split())
    assert (result.code, result.out) == (code, "")
    assert message in result.err


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_shows_a_progress_bar(tmp_path):
    reader, terminal = os.openpty()
    arguments = [sys.executable, "-m", "trtcore", "convert", "m.pt2", "-o", tmp_path / "out.trtc"]
    with subprocess.Popen(arguments, stdout=terminal, stderr=terminal, env={**os.environ, "TERM": "xterm"}) as process:
        os.close(terminal)
        shown = b""
        while b"Saved" not in shown:
            shown += os.read(reader, 4096)
    os.close(reader)
    assert process.returncode == 0
    assert "Importing the model" in shown.decode(errors="replace")
    assert "━" in shown.decode(errors="replace")


def test_repeated_shape_flags_add_up(command, tmp_path):
    flags = ["--minShapes=x:2x4", "--minShapes=gate:2x1", "--maxShapes=x:9x4", "--maxShapes=gate:9x1"]
    result = command("convert", "m.pt2", "-o", tmp_path / "out.trtc", "--json", *flags)
    assert [(dim["min"], dim["max"]) for dim in json.loads(result.out)["dims"].values()] == [(2, 9)]
    assert "gives 'x' twice" in command("convert", "m.pt2", "-o", tmp_path / "o", *flags, "--minShapes=x:3x4").err


def test_outputs_go_only_into_numpy_s_formats(command, tmp_path):
    result = command("run", "m.trtc", "--reference", "-o", tmp_path / "y.csv")
    assert (result.code, "name an .npz or .npy file" in result.err, list(tmp_path.iterdir())) == (1, True, [])


def test_a_damaged_compressed_input_is_named(command, tmp_path):
    np.savez_compressed(path := tmp_path / "in.npz", x=normal(50, 4), gate=normal(50, 1))
    path.write_bytes(path.read_bytes()[:60] + b"\xff" * 12 + path.read_bytes()[72:])
    result = command("run", "m.trtc", "--reference", "--input", path)
    assert (result.code, "is not a whole .npy or .npz" in result.err) == (1, True)
