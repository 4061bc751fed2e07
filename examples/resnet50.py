"""Builds an engine from pretrained ResNet-50, saves it, loads it, and checks it against torch."""

import sys
import time
from pathlib import Path

import torch
from transformers import AutoModelForImageClassification

import trtcore


def main() -> int:
    print("Loading microsoft/resnet-50")
    module = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50", dtype=torch.float32).eval()
    images = torch.rand(2, 3, 224, 224, generator=torch.Generator().manual_seed(0))

    print("Building an fp16 engine for batches of 1 to 32")
    started = time.perf_counter()
    batch = trtcore.Dim("batch", min=1, opt=8, max=32)
    model = trtcore.compile(module, (images,), dynamic={"pixel_values": {0: batch}}, precision="fp16")
    path = Path("resnet50.trtc")
    model.save(path)
    print(f"Saved {path} ({path.stat().st_size / 1e6:.0f} MB) after {time.perf_counter() - started:.0f} s")

    report = trtcore.verify(trtcore.load(path), module, (images,))
    print(report)
    return 0 if report.ok else 1


if __name__ == "__main__":
    sys.exit(main())
