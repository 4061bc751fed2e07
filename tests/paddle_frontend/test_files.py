"""Reading saved programs, which needs no Paddle."""

import json
import random
import struct
import sys

import numpy as np
import pytest

import trtcore
from tests.paddle_frontend.records import write_weights
from tests.support import assert_same, normal
from trtcore import FileError

WEIGHTS = {"B": normal(2), "a_10": normal(3, 2, seed=1)}
RANGES = "Hpi:\n  backend_configs:\n    tensorrt:\n      dynamic_shapes:\n        x: [[1, 3], [2, 3], [9, 3]]\n"


def result(number, *shape):
    return {"%": number, "TT": {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, list(shape), "NCHW", [], 0]}}


def op(kind, operands, output, **attributes):
    listed = [{"N": name, "AT": {"#": "0.a_any", "D": value}} for name, value in attributes.items()]
    return {"#": kind, "I": [{"%": each} for each in operands], "O": [output], "A": listed}


def document(version=4, *extra):
    ops = [
        {"#": "p", "A": [0, 1, 1, "a_10"], "O": result(1, 3, 2), "OA": [1, 0, 1]},
        {"#": "p", "A": [0, 1, 1, "B"], "O": result(2, 2), "OA": [1, 0, 1]},
        op("1.data", [], result(3, -1, 3), name="x"),
        op("1.matmul", [3, 1], result(4, -1, 2), transpose_x=False, transpose_y=False),
        op("1.add", [4, 2], result(5, -1, 2), struct_name="/tête/"),
        op("1.fetch", [5], result(6, -1, 2), name="y", col=0),
        *extra,
    ]
    return {
        "base_code": {"magic": "pir", "version": version},
        "program": {"regions": [{"blocks": [{"args": [], "ops": ops}]}]},
    }


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "mes modèles [1]"
    folder.mkdir()
    (folder / "inference.json").write_text(json.dumps(document()))
    (folder / "inference.yml").write_text(RANGES)
    write_weights(folder / "inference.pdiparams", WEIGHTS.values())
    return folder


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("version", [1, 2, 3, 4])
def test_versions_and_ways_of_saving_text_change_nothing(folder, version, encoding):
    text = json.dumps(document(version), indent=2, ensure_ascii=False)
    (folder / "inference.json").write_text(text, encoding, newline="\r\n")
    (folder / "inference.yml").write_text(RANGES, encoding, newline="\r\n")
    graph, x = trtcore.convert(folder), normal(9, 3)
    assert_same(trtcore.evaluate(graph, x)[0], x @ WEIGHTS["a_10"] + WEIGHTS["B"])
    assert list(graph.interface.dim_sources) == [trtcore.Dim("x_0", 1, 2, 9)]


def test_weights_are_mapped_not_copied(folder):
    constants = [node.op.value for node in trtcore.convert(folder).nodes if node.op.label == "constant"]
    while isinstance(constants[0], np.ndarray):
        constants[0] = constants[0].base
    assert type(constants[0].obj).__name__ == "mmap"


def nested(depth):
    loop = op("1.while", [], result(9))
    for _ in range(depth):
        loop = {**op("1.while", [], result(9)), "regions": [{"blocks": [{"args": [], "ops": [loop]}]}]}
    return loop


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not valid JSON"),
        (json.dumps(document())[:200], "not valid JSON"),
        ("[" * 200_000, "nested too deeply"),
        ('{"model_type": "bert"}', "no Paddle program"),
        ("[1, 2]", "no Paddle program"),
        (json.dumps(document(5)), "format version 5.*upgrade trtcore"),
        ('{"base_code": {"magic": "pir", "version": 1}}', "damaged Paddle program"),
        (json.dumps(document(4, nested(20))), "nested more than 8 deep"),
        (json.dumps(document(4, op("1.relu", [5], result(7, 2**40, 2**40)))), "absurd shape"),
    ],
    ids=lambda text: text[:24],
)
def test_a_bad_program_is_named(folder, text, message):
    (folder / "inference.json").write_text(text)
    with pytest.raises(FileError, match=rf"inference\.json .*{message}"):
        trtcore.convert(folder)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_bytes(b""), "cut short"),
        (lambda path: path.write_bytes(path.read_bytes()[:-3]), "cut short: it ends inside the parameter 'a_10'"),
        (lambda path: write_weights(path, [WEIGHTS["B"]]), "ends before the parameter 'a_10'"),
        (lambda path: write_weights(path, [*WEIGHTS.values(), normal(1)]), "another program: 28 bytes follow"),
        (
            lambda path: write_weights(path, [normal(2), normal(2, 3)]),
            r"another program: 'a_10' should be float32\[3, 2\]",
        ),
        (lambda path: write_weights(path, [np.zeros(2, np.int32), normal(3, 2)]), "but is int32"),
        (lambda path: path.write_bytes(struct.pack("<IQ", 0, 2**60) * 9), "damaged"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"), "Git LFS pointer"),
    ],
)
def test_bad_weights_are_named(folder, damage, message):
    damage(folder / "inference.pdiparams")
    with pytest.raises(FileError, match=rf"inference\.pdiparams .*{message}"):
        trtcore.convert(folder)


@pytest.mark.parametrize("text", ["a: [", RANGES.replace("[9, 3]", "[0, 3]"), RANGES.replace(", [9, 3]", "")])
def test_bad_ranges_are_named_unless_the_user_gives_shapes(folder, text):
    (folder / "inference.yml").write_text(text)
    with pytest.raises(FileError, match=r"inference\.yml"):
        trtcore.convert(folder)
    assert trtcore.convert(folder, [trtcore.Input((2, 3))]).inputs[0].shape == (2, 3)


def test_a_folder_of_two_programs_and_a_legacy_file_without_paddle(folder, monkeypatch):
    (folder / "old.pdmodel").write_bytes(b"\x0a")
    with pytest.raises(FileError, match="holds 2 programs"):
        trtcore.convert(folder)
    monkeypatch.setitem(sys.modules, "paddle", None)
    with pytest.raises(trtcore.MissingDependencyError, match=r"\[paddle\] extra"):
        trtcore.convert(folder / "old")


def test_any_one_changed_value_gives_a_graph_or_a_clear_error(folder):
    generator = random.Random(0)
    for _ in range(400):
        changed = place = document()
        while isinstance(place, dict | list) and place and generator.random() < 0.97:
            parent, key = place, generator.choice(list(place) if isinstance(place, dict) else range(len(place)))
            place = parent[key]
        parent[key] = generator.choice([None, -1, 7, 1e999, "x", [], {}, [[]], True])
        (folder / "inference.json").write_text(json.dumps(changed))
        try:
            assert trtcore.convert(folder).outputs
        except trtcore.TrtcoreError:
            continue


def test_a_graph_ends_at_a_layer_as_that_left_its_result(folder):
    program = document()
    program["program"]["regions"][0]["blocks"][0]["ops"][3:] = [
        op("1.matmul", [3, 1], result(4, -1, 2), transpose_x=False, transpose_y=False, struct_name="/Net/Block/Fc/"),
        op("1.add", [4, 2], result(5, -1, 2), struct_name="/Net/Block/"),
        op("1.relu_", [5], result(6, -1, 2), struct_name="/Net/Block/ReLU/"),
        op("1.tanh_", [5], result(7, -1, 2), struct_name="/Net/Block_1/"),
        op("1.no_such_op", [7], result(8, -1, 2), struct_name="/Net/Head/"),
        op("1.relu", [8], result(9, -1, 2), struct_name="/Net/Last/"),
        op("1.fetch", [9], result(10, -1, 2), name="y", col=0),
    ]
    (folder / "inference.json").write_text(json.dumps(program))
    graph, x = trtcore.convert(folder), normal(5, 3)
    product, block = trtcore.evaluate(trtcore.end_at(graph, ["Net/Block/Fc", "Net/Block"]), x)
    np.testing.assert_allclose(product, x @ WEIGHTS["a_10"], atol=1e-6)
    np.testing.assert_allclose(block, np.maximum(product + WEIGHTS["B"], 0), atol=1e-6)
    with pytest.raises(trtcore.UnsupportedOpError, match="no_such_op"):
        trtcore.compile(trtcore.end_at(graph, "Net/Last"))


def test_outputs_have_the_names_that_they_are_fetched_by(folder):
    assert [port.name for port in trtcore.convert(folder).signature.outputs] == ["y"]


@pytest.mark.parametrize(
    ("text", "message", "dim"),
    [
        (RANGES.replace("x:", "img:"), "gets its ranges for 'img'", trtcore.Dim("x_0", 1, 2, 9)),
        (RANGES.replace("x:", "img:").replace("3]", "4]"), r"\['img'\], which are not used", trtcore.Dim("x_0")),
    ],
)
def test_ranges_under_another_name_are_used_or_reported(folder, text, message, dim):
    (folder / "inference.yml").write_text(text)
    with pytest.warns(UserWarning, match=message):
        assert list(trtcore.convert(folder).interface.dim_sources) == [dim]


def test_two_shapes_are_too_few(folder):
    (folder / "inference.yml").write_text(RANGES.replace(", [9, 3]", ""))
    with pytest.raises(FileError, match="'x' needs three shapes"):
        trtcore.convert(folder)
