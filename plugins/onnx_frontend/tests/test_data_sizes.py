"""Sizes from data, and whole models that have them. Each runs on the GPU if there is one."""

import warnings

import numpy as np
import pytest
from model_texts import parsed
from onnx.reference import ReferenceEvaluator

import trtcore

EXACT = trtcore.BuildOptions(tf32=False)
TEXTS = {
    "range": "(int64[n] y) { top = ReduceMax<keepdims = 0>(counts) y = Range(one, top, one) }",
    "slice": "(float[n] y) { a = Slice(counts, first, second) z = Slice(counts, second, third) y = Slice(x, a, z) }",
    "top_k": "(float[n] y) { k = Slice(counts, first, second) j = Add(k, second) y, i = TopK(x, j) }",
    "filled": "(float[] y) { k = Slice(counts, first, second) s = Concat<axis = 0>(k, third) y = ConstantOfShape(s) }",
    "unique": "(int64[n] y, int64[n] i, int64[4] j, int64[n] c) { y, i, j, c = Unique<sorted = 0>(counts) }",
    "compress": "(float[n] y) { m = Cast<to = 9>(counts) y = Compress(x, m) }",
}


def run(model, *arrays):
    results = (model if trtcore.gpu_count() else model.reference)(*arrays)
    return list(results) if isinstance(results, list | tuple) else [results]


@pytest.mark.parametrize("name", TEXTS)
def test_an_op_with_a_size_from_data(name):
    source = parsed(f"main (float[6] x, int64[4] counts) => {TEXTS[name]}", one=1, first=[0], second=[1], third=[2])
    model, x = trtcore.compile(source), np.float32([3, -1, 4, 1, -5, 9])
    for counts in map(np.int64, ([0, 0, 0, 0], [2, 5, 0, 2], [5, -1, 3, 1])):
        expected = ReferenceEvaluator(source).run(None, {"x": x, "counts": counts})
        assert [each.tolist() for each in run(model, x, counts)] == [each.tolist() for each in expected]


@pytest.mark.parametrize("kind", ["RetinaNet", "FasterRCNN"])
def test_torchvision_s_detectors_are_one_plan_each(kind, tmp_path):
    torch, detection = pytest.importorskip("torch"), pytest.importorskip("torchvision.models.detection")
    torch.manual_seed(0)
    backbone = detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    settings = (
        {"score_thresh": 0.0105} if kind == "RetinaNet" else {"box_score_thresh": 0.24, "rpn_post_nms_top_n_test": 200}
    )
    module = getattr(detection, kind)(backbone, 5, min_size=160, max_size=224, **settings).eval().requires_grad_(False)
    image = torch.rand(1, 3, 160, 224)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(module, (image,), tmp_path / "model.onnx", dynamo=False, opset_version=17)
    trtcore.compile(tmp_path / "model.onnx", options=EXACT).save(tmp_path / "model.trtc")
    model, counts = trtcore.load(tmp_path / "model.trtc"), []
    assert len(model.plans) == 1
    for x in (image * 0 + 0.45, image, image * 2):
        (expected,) = module(x)
        actual = dict(zip(expected, run(model, x.numpy()), strict=True))
        rows = [np.column_stack([each["boxes"], each["scores"] * 1e3, each["labels"]]) for each in (actual, expected)]
        assert rows[0].shape == rows[1].shape
        # As sets, since near ties may come in either order.
        distances = np.abs(rows[0][:, None] - rows[1]).max(2).min(0, initial=np.inf)
        assert (distances < 0.05).all(), np.sort(distances)[-5:].tolist()
        counts.append(len(rows[0]))
    assert 0 == counts[0] < counts[1] < counts[2]


@pytest.mark.long
def test_a_piper_voice_speaks_as_in_onnxruntime():
    runtime, hub = pytest.importorskip("onnxruntime"), pytest.importorskip("huggingface_hub")
    path = hub.hf_hub_download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    inputs = trtcore.Input((1, trtcore.Dim("phonemes", 2, 50, 400)), "int64"), trtcore.Input((1,), "int64")
    model, session = (
        trtcore.compile(path, (*inputs, trtcore.Input((3,))), options=EXACT),
        runtime.InferenceSession(path),
    )
    for count in (9, 31):
        feeds = {"input": np.random.default_rng(count).integers(1, 100, (1, count)), "input_lengths": np.array([count])}
        feeds["scales"] = np.float32([0, 1, 0])
        np.testing.assert_allclose(run(model, *feeds.values())[0], session.run(None, feeds)[0], atol=1e-3)
