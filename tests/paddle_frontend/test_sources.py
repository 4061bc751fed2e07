import contextlib
import re
from pathlib import Path

import numpy as np
import pytest

import trtcore
from tests.paddle_frontend.records import SHARED, check_ptq_record
from tests.support import assert_same, labels, normal
from trtcore import ConversionError, Dim, Input
from trtcore.conformance.cases import ENTRIES
from trtcore.sdk import NotExpressibleError
from trtcore_paddle.op_table import op_table
from trtcore_paddle.program import parse_program
from trtcore_paddle.saved import read_program
from trtcore_paddle.serialising import as_json

paddle = pytest.importorskip("paddle")
nn = paddle.nn
BATCH, LENGTH = Dim("batch", 1, 2, 4), Dim("length", 1, 5, 12)


def check(layer, shape, *shapes):
    layer.eval()
    model = trtcore.compile(layer, [Input(shape)])
    for each in shapes:
        report = trtcore.verify(model, layer, (paddle.to_tensor(normal(*each)),), tolerance=1e-4, reference=True)
        assert report.ok, report
    return model


@pytest.mark.parametrize(
    "name", ["resnet50", "mobilenet_v3_small", "shufflenet_v2_x1_0", "inception_v3", "densenet121"]
)
def test_vision_models(name):
    paddle.seed(0)
    layer, side = getattr(paddle.vision.models, name)(), Dim("side", 96, 224, 320)
    with paddle.no_grad():  # real statistics keep the signal alive through the random weights
        for norm in layer.sublayers():
            norm._momentum = 0.0
        layer(paddle.to_tensor(normal(4, 3, 128, 128, seed=1)))
    if "shufflenet" in name:  # Paddle cannot trace its channel shuffle with more than one dynamic size
        check(layer, (BATCH, 3, 96, 96), (1, 3, 96, 96), (2, 3, 96, 96))
    else:
        check(layer, (BATCH, 3, side, side), (1, 3, 96, 96), (2, 3, 130, 130))
    first, second = layer(paddle.to_tensor(normal(2, 3, 96, 96))).numpy()
    assert np.linalg.norm(first - second) > 1e-2 * np.linalg.norm(first)


class Collecting(nn.Layer):
    """Not with `for`: Paddle 3.3.1 now and then crashes while it traces `append` in one."""

    def forward(self, x):
        rows, step = [], paddle.zeros([], "int64")
        while step < paddle.shape(x)[1]:
            rows.append(x[:, step] * 2)
            step = step + 1
        return paddle.stack(rows, 1), paddle.concat(rows)


class Writing(nn.Layer):
    def forward(self, x):
        rows = paddle.tensor.create_array("float32")
        for step in range(paddle.shape(x)[1]):
            end = paddle.to_tensor([len(rows)]) if paddle.in_dynamic_mode() else paddle.tensor.array_length(rows)
            paddle.tensor.array_write(x[:, step] * 2, end, rows)
        return paddle.stack(rows, 1), paddle.concat(rows)


class Branching(nn.Layer):
    def forward(self, x):
        while x.abs().sum() < 50:
            x = x * 2
        if x.sum() > 0:
            x = x - 1
        return x


SEQUENCE_LAYERS = {
    "transformer": lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, activation="gelu"), 2),
    "bidirectional_lstm": lambda: nn.LSTM(8, 5, num_layers=2, direction="bidirect"),
    "gru": lambda: nn.GRU(8, 5),
    "loop_that_mutates_outer_values": lambda: nn.RNN(nn.LSTMCell(8, 5), is_reverse=True),
    "list_filled_in_a_loop": Collecting,
    "array_written_in_a_loop": Writing,
    "control_flow_on_data": Branching,
}


@pytest.mark.parametrize("name", SEQUENCE_LAYERS)
def test_sequence_models(name):
    paddle.seed(0)
    model = check(SEQUENCE_LAYERS[name](), (BATCH, LENGTH, 8), (1, 1, 8), (2, 5, 8), (4, 12, 8))
    assert ("loop" in labels(model.graph)) == (name != "transformer")


class Nested(nn.Layer):
    def __init__(self):
        super().__init__()
        self.linear, self.plain = nn.Linear(3, 2), paddle.to_tensor([1.0, 2.0])

    def forward(self, parts, negate, *, gain):
        y = self.linear(parts["b"] - parts["a"]) * gain + self.plain
        return {"z": -y if negate else y, "a": [parts["a"] + 1, None]}


def test_structures_survive_and_the_layer_is_left_unchanged():
    def arguments(rows):
        a, b = (paddle.to_tensor(normal(rows, 3, seed=seed)) for seed in (1, 2))
        return ({"b": b, "a": a}, True), {"gain": paddle.to_tensor(normal(2))}

    layer, (args, kwargs) = Nested(), arguments(1)
    model = trtcore.compile(layer, args, kwargs=kwargs, dynamic={"parts": {"a": {0: BATCH}, "b": {0: BATCH}}})
    assert paddle.in_dynamic_mode()
    assert not any("forward" in vars(each) for each in layer.sublayers(include_self=True))
    args, kwargs = arguments(4)
    assert isinstance(model.reference(*args, **kwargs)["z"], paddle.Tensor)
    assert trtcore.verify(model, layer, args, kwargs=kwargs).ok


def test_bfloat16_weights_and_tensors():
    layer, ids = nn.Embedding(5, 3).to(dtype="bfloat16"), paddle.to_tensor([4, 0])
    result = trtcore.compile(layer, (ids,)).reference(ids)
    assert result.dtype == paddle.bfloat16
    assert_same(result.astype("float32").numpy(), layer.weight.astype("float32").numpy()[[4, 0]], 0)


@pytest.fixture
def saved(tmp_path):
    layer = nn.Sequential(nn.Linear(3, 2), nn.Tanh())
    paddle.jit.save(layer, str(tmp_path / "net.v1"), [paddle.static.InputSpec([None, 3], name="x")])
    return layer, tmp_path


@pytest.mark.parametrize("source", ["net.v1.json", "net.v1.pdiparams", "net.v1", ""])
def test_a_file_a_prefix_or_a_folder(saved, source):
    (layer, folder), x = saved, normal(3, 3)
    model = trtcore.compile(str(folder / source), dynamic={"x": {0: BATCH}})
    assert_same(model.reference(x), layer(paddle.to_tensor(x)).numpy())
    assert trtcore.verify(model, folder / source, (x,)).ok


def test_a_loaded_layer(saved):
    layer, x = paddle.jit.load(str(saved[1] / "net.v1")), normal(3, 3)
    assert_same(trtcore.compile(layer, [Input((BATCH, 3))]).reference(x), saved[0](paddle.to_tensor(x)).numpy())


def test_the_commands(saved, command):
    folder = saved[1]
    assert "has no upper limit" in command("convert", folder, "-o", folder / "m.trtc").err
    assert command("convert", folder, "-o", folder / "m.trtc", "--input", "x:1..8x3").code == 0
    assert command("verify", folder / "m.trtc", folder).code == 0


def test_a_program_in_memory():
    with paddle.pir_utils.IrGuard():
        program, startup = paddle.static.Program(), paddle.static.Program()
        with paddle.static.program_guard(program, startup):
            paddle.tanh(nn.Linear(3, 2)(paddle.static.data("x", [-1, 3])))
        with pytest.raises(ConversionError, match="run the startup program"):
            trtcore.convert(program)
        paddle.static.Executor(paddle.CPUPlace()).run(startup)
    assert trtcore.verify(trtcore.compile(program, [Input((BATCH, 3))]), program, (normal(4, 3),)).ok


class Function(nn.Layer):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def exotic(x):
    return paddle.lgamma(x) + paddle.digamma(paddle.lgamma(x * 2)) * paddle.nonzero(x).sum()


def loses_an_addition(x):
    y = x * 2
    y.add_(x)
    return y


def grows_with_data(x):
    rows = []
    while x.sum() < 9:
        x = x + 1
        rows.append(x)
    return paddle.stack(rows)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Function(exotic), r"(?s)2 unsupported ops.*lgamma \(2 uses\).*digamma"),
        (lambda: Function(loses_an_addition), "to_static changes the layer's result"),
        (lambda: Function(grows_with_data), "trips must follow from input shapes"),
        (lambda: nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1D(3)), r"(?s)call \.eval\(\).*in .*BatchNorm"),
        (lambda: nn.BatchNorm1D(3), r"call \.eval\(\)"),
        (lambda: nn.Linear(4, 2), "cannot trace Linear"),
    ],
)
def test_what_would_be_wrong_is_refused(make, message):
    with pytest.raises(ConversionError, match=message):
        trtcore.compile(make(), (normal(2, 3),))


def test_every_registered_op_is_tested_against_paddle(tmp_path):
    from tests.paddle_frontend.op_cases import OP_CASES, record_op_case
    from tests.paddle_frontend.test_random import COUNT, DRAWS, Noise
    from trtcore_paddle.conformance import PaddleCaseWriter

    used = {"pd_op.dequantize_linear", "pd_op.sync_batch_norm_"}  # by the next test, and in test_more_ops.py
    for entry in ENTRIES.values():
        with contextlib.suppress(NotExpressibleError):
            used |= {each.name for each in parse_program(as_json(PaddleCaseWriter().write(entry.case)), "").walk()}
    for name in OP_CASES:
        record_op_case(name, True, tmp_path)
        used |= {each.name for each in read_program(tmp_path / "inference.json").walk()}
    for name in ("loop_that_mutates_outer_values", "list_filled_in_a_loop"):
        paddle.jit.save(SEQUENCE_LAYERS[name](), str(tmp_path / name), [paddle.static.InputSpec([None, None, 8])])
        used |= {each.name for each in read_program(tmp_path / f"{name}.json").walk()}
    for draw in DRAWS:
        paddle.jit.save(Noise(draw), str(tmp_path / "noise"), [paddle.static.InputSpec([COUNT])])
        used |= {each.name for each in read_program(tmp_path / "noise.json").walk()}
    # These files call their ops by name, with inputs that suit them.
    own_tests = "".join(
        (Path(__file__).parent / f"test_{each}.py").read_text() for each in ("boxes", "detection", "more_ops")
    )
    used |= {f"pd_op.{name}" for name in re.findall(r"\.(\w+)\(", own_tests)}
    assert {f"pd_op.{name}" for name in re.findall(r"`(\w+)`", op_table())} - used == set()


@pytest.mark.parametrize(("scales", "axis"), [([3.0], -1), ([1.0, 2.0, 4.0], 1)])
def test_dequantising_matches_paddle_s_eager_kernel(scales, axis):
    layer, levels = (
        paddle.nn.quant.format.LinearDequanter(scales, [0.0] * len(scales), axis),
        np.float32([[-128, 5, 127]]),
    )
    with paddle.pir_utils.IrGuard(), paddle.static.program_guard(program := paddle.static.Program()):
        operands = paddle.static.data("x", [1, 3]), paddle.assign(np.float32(scales)), *[paddle.zeros([1])] * 3
        paddle._pir_ops.fetch(paddle._C_ops.dequantize_linear(*operands, axis, 8, -128, 127, 0, True, False)[0], "y", 0)
    np.testing.assert_allclose(trtcore.compile(program).reference(levels), layer(paddle.to_tensor(levels)), rtol=1e-6)


def test_the_table_in_the_docs_is_the_registry_s():
    assert op_table() in (Path(__file__).parents[2] / "docs/paddle.md").read_text()


@pytest.mark.skipif(not SHARED.is_dir(), reason="needs the op lists in ../shared/ops")
def test_breadth():
    def rows(name):
        return [line.split() for line in (SHARED.parent / "ops" / name).read_text().splitlines() if line[0] != "#"]

    converted = {f"pd_op.{name}" for name in re.findall(r"`(\w+)`", op_table())}
    assert sum(name in converted for (name,) in rows("paddle-tensorrt.txt")) >= 160
    missing = {name.removeprefix("pd_op.") for name, _ in rows("paddle-models.txt")} - {
        name.removeprefix("pd_op.") for name in converted
    }
    assert missing == {
        "bce_loss",
        "huber_loss",
        "sigmoid_cross_entropy_with_logits",
        "cross_entropy_with_softmax",
    }  # for training


def test_resnet_50_costs_what_it_costs_in_torch():
    report = trtcore.estimate(paddle.vision.models.resnet50().eval(), [trtcore.Input((1, 3, 224, 224))])
    assert (report.matrix_flops, report.parameters) == (8_178_368_512, 25_557_032)


def test_a_ptq_model_keeps_its_arithmetic(tmp_path):
    from tests.paddle_frontend.ptq import record_ptq_model  # it imports Paddle

    record_ptq_model(tmp_path)
    check_ptq_record(tmp_path, lambda model: model.reference)
