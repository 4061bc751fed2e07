"""The TensorRT shape ranges that PaddleX and PaddleOCR list in inference.yml."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

from trtcore.sdk import ConversionError, Dim, FileError

_LARGEST_BYTES = 16 << 20
_PLACES = (("tensorrt", "dynamic_shapes"), ("paddle_infer", "trt_dynamic_shapes"))


def read_ranges(path: Path) -> dict[str, list[int | Dim]]:
    """The shape of each listed input."""
    if not path.is_file():
        return {}
    if path.stat().st_size > _LARGEST_BYTES:
        raise FileError(f"{path} is too large to be a model's settings")
    try:
        backends = _entry(_entry(yaml.safe_load(path.read_bytes()), "Hpi"), "backend_configs")
        listed: dict[str, Any] = next(
            filter(None, (_entry(_entry(backends, backend), key) for backend, key in _PLACES)), {}
        )
        return {name: _shape(name, shapes) for name, shapes in listed.items()}
    except (yaml.YAMLError, OSError, ConversionError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise FileError(
            f"cannot read the shape ranges in {path} ({error}); mend it, or give each input's shape"
        ) from None


def _entry(mapping: Any, key: str) -> Any:
    return mapping.get(key) if isinstance(mapping, dict) else None


def _shape(name: str, shapes: list[list[int]]) -> list[int | Dim]:
    if len(shapes) != 3 or len(set(map(len, shapes))) != 1:
        raise ValueError(
            f"{name!r} needs three shapes of one rank, the smallest, the optimum and the largest, not {shapes!s:.100}"
        )
    lowest, optimum, highest = shapes
    if not all(isinstance(size, int) for shape in (lowest, optimum, highest) for size in shape):
        raise ValueError(f"the sizes of {name!r} are not all integers")
    return [Dim(f"{name}_{axis}", *sizes) for axis, sizes in enumerate(zip(lowest, optimum, highest, strict=True))]
