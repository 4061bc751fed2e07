"""Patches, rearrangements, rarer functions and loops that grow, against Paddle."""

import re

import numpy as np
import pytest

import trtcore
from tests.paddle_frontend.records import write_weights
from tests.paddle_frontend.test_boxes import Function, H, N, check
from tests.support import normal

paddle = pytest.importorskip("paddle")
F = paddle.nn.functional
PATCHES = {"kernel_sizes": [3, 2], "strides": [2, 1], "paddings": [1, 0, 2, 3], "dilations": [1, 2]}
EVEN_PATCHES = PATCHES | {"paddings": [1, 2], "strides": [2, 3]}


def greedy(x):
    ids, step = paddle.zeros([x.shape[0], 1], "int64"), paddle.full([], 0, "int64")
    while step < 5:
        ids = paddle.concat([ids, paddle.sin(x * (ids[:, -1:] + 1).astype("float32")).argmax(-1, keepdim=True)], 1)
        step += 1
    return [ids]


def until_large(x):
    rows, step = x[:, :1], paddle.full([], 0, "int64")
    while paddle.logical_and(step < 6, rows.abs().max() < 5):
        rows = paddle.concat([rows, rows[:, -1:] * 2], 1)
        step += 1
    return [rows, step]


def unbounded(x):
    while x.sum() < 100:
        x = paddle.concat([x, x[:1].abs()])
    return x


def once_for_each_column(x):
    rows, step = x[:, :1], paddle.full([], 1, "int64")
    while step < paddle.shape(x)[1]:
        rows = paddle.concat([rows, rows.sum(1, keepdim=True).cos()], 1)
        step += 1
    return [rows]


CASES = {
    "unfold": (lambda x: [F.unfold(x, **PATCHES), F.unfold(x, 1)], [(N, 2, H, 6)]),
    "fold": (lambda x: [F.fold(x, [7, 6], **EVEN_PATCHES)], [(2, 12, 12)]),
    "shuffles": (
        lambda x: [F.pixel_unshuffle(F.channel_shuffle(x, 2, layout), 2, layout) for layout in ("NCHW", "NHWC")],
        [(N, 4, 6, 8)],
    ),
    "affine_grid": (
        lambda x, y: [F.affine_grid(x, [2, 1, 4, 5], True), F.affine_grid(y, [2, 1, 2, 3, 4], False)],
        [(2, 2, 3), (2, 3, 4)],
    ),
    "lists": (lambda x: [*paddle.unstack(x, -1), *paddle.broadcast_tensors([x, x[:1, :1]])], [(N, H, 2)]),
    "reductions": (
        lambda x: [paddle.amax(x, 1), paddle.amin(x, keepdim=True), paddle.cumprod(x, 1), paddle._C_ops.mean_all(x)],
        [(N, H, 3)],
    ),
    "functions": (
        lambda x, y: [
            *(paddle.isfinite(x.log() / y.round()), paddle.atan2(x, y), paddle.lerp(x, y, 0.3)),
            *(paddle.logit(x, 0.1), paddle.logit(F.sigmoid(x)), F.hardshrink(x), F.softshrink(x, 0.3)),
            *(paddle.incubate.nn.functional.swiglu(x), paddle.incubate.nn.functional.swiglu(x, y)),
        ],
        [(N, 6), (N, 6)],
    ),
    "matrices": (
        lambda x, y: [
            paddle.addmm(x, x, y + paddle.eye(3), 0.5, 2),
            paddle.dot(x, x),
            paddle.mv(x, y[0]),
            x @ paddle.eye(3, 5),
        ],
        [(N, 3), (3, 3)],
    ),
    "scatter_nd_add": (
        lambda x, at, new: [paddle.scatter_nd_add(x, (at > 0).astype("int64"), new)],
        [(3, H, 4), (N, 5, 2), (N, 5, 4)],
    ),
    "greedy": (greedy, [(N, 8)]),
    "until_large": (until_large, [(N, 3)]),
    "once_for_each_column": (once_for_each_column, [(2, H)]),
}


@pytest.mark.parametrize("is_dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("name", CASES)
def test_ops_match_paddle(name, is_dynamic):
    check(*CASES[name], lambda *arrays: arrays, is_dynamic)


def test_a_synchronised_batch_norm_is_a_plain_one(tmp_path):
    """Paddle cannot trace one on a CPU. Its op has the same operands and attributes."""
    layer, x = paddle.nn.BatchNorm2D(3), normal(2, 3, 4, 4)
    layer(paddle.to_tensor(x))
    layer.eval()
    paddle.jit.save(layer, str(tmp_path / "m"), [paddle.static.InputSpec(x.shape)])
    text, count = re.subn(r'"1\.batch_norm_?"', '"1.sync_batch_norm_"', (tmp_path / "m.json").read_text())
    (tmp_path / "m.json").write_text(text)
    assert count == 1
    np.testing.assert_allclose(trtcore.compile(tmp_path).reference(x), layer(paddle.to_tensor(x)), 1e-5, 1e-6)


def test_a_loop_that_grows_without_a_count_is_refused():
    with pytest.raises(trtcore.UnsupportedOpError, match="must count its trips"):
        trtcore.compile(Function(unbounded), [trtcore.Input((3,))])


@pytest.mark.parametrize("joint", ["__params__", None])
def test_a_folder_of_paddle_1(tmp_path, joint):
    weights = {"scale": normal(3, 2), "shift": normal(2, seed=1)}
    with paddle.pir_utils.OldIrGuard():
        block = paddle.base.framework.Program().global_block()
        kinds = paddle.base.core.VarDesc.VarType
        for name, kind in {"feed": kinds.FEED_MINIBATCH, "fetch": kinds.FETCH_LIST}.items():
            block.create_var(name=name, type=kind, persistable=True)
        for name, shape in {"x": (-1, 3), "scale": (3, 2), "shift": (2,), "h": (-1, 2), "y": (-1, 2)}.items():
            block.create_var(name=name, shape=shape, dtype="float32", persistable=name in weights)
        for op, inputs, result, attributes in (
            ("feed", {"X": "feed"}, "x", {"col": 0}),
            ("matmul_v2", {"X": "x", "Y": "scale"}, "h", {}),
            ("elementwise_add", {"X": "h", "Y": "shift"}, "y", {}),
            ("fetch", {"X": "y"}, "fetch", {"col": 0}),
        ):
            block.append_op(type=op, inputs=inputs, outputs={"Out": result}, attrs=attributes)
        (tmp_path / "__model__").write_bytes(block.program.desc.serialize_to_string())
    for file, arrays in ({joint: weights} if joint else {name: {name: w} for name, w in weights.items()}).items():
        write_weights(tmp_path / file, arrays.values())
    model, x = trtcore.compile(tmp_path, [trtcore.Input((N, 3))]), normal(2, 3)
    np.testing.assert_allclose(model.reference(x), x @ weights["scale"] + weights["shift"], 1e-5)
    assert trtcore.verify(model, tmp_path / "__model__", [x]).ok
    (tmp_path / (joint or "shift")).unlink()
    with pytest.raises(trtcore.FileError, match="is missing"):
        trtcore.convert(tmp_path)


def test_fallback_after_an_op_whose_type_paddle_declares_wrongly():
    def tags(x, lengths):
        path = paddle.text.viterbi_decode(x, paddle.ones([5, 5]), lengths, False)[1]
        return paddle.fmax(path, 4 - path) * 2

    arrays = normal(2, 6, 5), np.array([6, 3])
    model = trtcore.compile(Function(tags), arrays, fallback=True)
    np.testing.assert_array_equal(model.reference(*arrays), tags(*map(paddle.to_tensor, arrays)).numpy(), strict=True)
