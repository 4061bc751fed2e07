"""The benchmark's rows. It imports no framework, since a row sets its caches' folders first."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

OCR, DYNAMIC = "PP-OCRv5 det", "ResNet-50, batch 1..64"
SPLITS = TUNED, HELD_OUT = "tuned", "held-out"
OURS = "trtcore", "kernels", "fp8"
AUTOTUNE = "max-autotune"
PEERS = "onnx", "reduce-overhead", AUTOTUNE, "torch-tensorrt", "eager"
FP8_ROUTES = "fp8", "fp8-compile"


@dataclass(frozen=True)
class Entry:
    batches: tuple[int, ...]
    has_attention: bool = False  # then ONNX's opset 23, which has an op for it, is tried too
    split: str = TUNED
    is_large: bool = False  # then its routes are made in several processes
    fp8_batch: int | None = None  # at which it has 4,096 rows or more


ENTRIES = {
    "ResNet-50": Entry((1, 32)),
    "MobileNetV3": Entry((1, 32)),
    "ConvNeXt-T": Entry((1, 32)),
    "ViT-B/16": Entry((1, 32), True, fp8_batch=32),
    "BERT-base": Entry((1, 32), True, fp8_batch=32),
    "GPT-2 prefill": Entry((1, 32), True),
    "Llama step": Entry((1, 32), True),
    "VAE decoder": Entry((1,)),
    "SD 1.5 UNet": Entry((2,), True, is_large=True),
    "DINOv2-B": Entry((1,), True),
    "RoBERTa-base": Entry((8,), True),
    "EfficientNet-B0": Entry((64,)),
    "DeepLabV3": Entry((1,)),
    # Never profile these or fit a threshold to them: they tell whether a gain carries over to other models.
    "DiT-L/2": Entry((2, 16), True, HELD_OUT, is_large=True, fp8_batch=16),
    "DETR": Entry((1, 8), True, HELD_OUT),
    "Whisper encoder": Entry((1, 8), True, HELD_OUT, fp8_batch=8),
    "Qwen3 prefill": Entry((1,), True, HELD_OUT, is_large=True),
    "EDSR": Entry((1,), False, HELD_OUT),
    "R3D-18": Entry((1, 8), False, HELD_OUT),
    "Swin-T": Entry((1, 32), True, HELD_OUT),
}
_OCR_BATCHES = 1, 8


def split_of(name: str) -> str:
    return ENTRIES[name].split if name in ENTRIES else TUNED


def rows_for(names: Iterable[str], split: str | None, with_ocr: bool, with_onnx: bool) -> list[tuple[str, int]]:
    """Each row's model and batch. The dynamic row has a batch of 0."""
    rows = [(name, batch) for name in dict.fromkeys(names) for batch in ENTRIES[name].batches]
    rows += [(OCR, batch) for batch in _OCR_BATCHES if with_ocr]
    rows += [(DYNAMIC, 0)] * (("ResNet-50", 1) in rows and with_onnx)
    return [row for row in rows if split in (None, split_of(row[0]))]


def shares_of(name: str, batch: int, routes: Collection[str]) -> list[tuple[str, ...]]:
    """The routes of a row that each process makes. Only those of one process take turns when they are timed."""
    entry, half = ENTRIES.get(name, Entry(())), [each for each in routes if each not in (*FP8_ROUTES, AUTOTUNE)]
    shares = [tuple(half)]
    if entry.is_large:
        shares = [tuple(x for x in half if x in (*OURS, "eager")), *((x,) for x in half if x not in (*OURS, "eager"))]
    shares += [(AUTOTUNE,)] * (AUTOTUNE in routes and name in ENTRIES)
    return shares + [FP8_ROUTES] * (entry.fp8_batch == batch and "fp8" in routes)
