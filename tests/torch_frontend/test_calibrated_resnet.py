"""Calibrated int8 on pretrained ResNet-50, on the evaluator. docs/precision.md gives the method."""

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import trtcore

pytestmark = [pytest.mark.pretrained, pytest.mark.long]

CALIBRATION_PHOTOGRAPHS = ("astronaut.png", "motorcycle_left.png", "camera.png", "coins.png")
TEST_PHOTOGRAPHS = ("chelsea.png", "coffee.png", "rocket.jpg", "clock_motion.png")
MEAN, SPREAD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def crops(names, count):
    """Seeded squares of 60% to 100% of a photograph's shorter side."""
    folder, generator = pytest.importorskip("skimage.data").data_dir, np.random.default_rng(0)
    photographs = [Image.open(f"{folder}/{name}").convert("RGB") for name in names]
    pixels = []
    for photograph in photographs * (count // len(names)):
        side = int(min(photograph.size) * generator.uniform(0.6, 1))
        left, top = (generator.integers(0, size - side + 1) for size in photograph.size)
        pixels.append(photograph.resize((224, 224), box=(left, top, left + side, top + side)))
    return torch.tensor((np.float32(pixels) / 255 - MEAN) / SPREAD).permute(0, 3, 1, 2).contiguous()


def test_int8_agrees_with_float32(record_property):
    module = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    calibration, images = crops(CALIBRATION_PHOTOGRAPHS, 16).split(4), crops(TEST_PHOTOGRAPHS, 200)
    model = trtcore.compile(
        module, calibration[:1], dynamic=[{0: trtcore.Dim("batch", max=8)}], precision="int8", calibration=calibration
    )
    with torch.no_grad():
        probability, expected = torch.cat([module(batch).logits for batch in images.split(8)]).softmax(1).max(1)
    is_sure = probability >= 0.5
    found = torch.cat([model.reference(batch).logits for batch in images[is_sure].split(8)]).argmax(1)
    agreement = (found == expected[is_sure]).float().mean().item()
    record_property("spared", model.scales.spared)
    record_property("crops", len(found))
    record_property("agreement", agreement)
    assert len(model.scales.spared) <= len(model.scales.cut_offs) // 4  # it must still be an int8 model
    assert len(found) >= 100
    assert agreement >= 0.95
