"""Measured layer times, matched to the predicted kernels by the layer names that trtcore gives TensorRT."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from pathlib import Path

from trtcore.cost import Kernel, Latency
from trtcore.errors import FileError

_LAYER = re.compile(r"\s*(.*?) \[\d+\]")


def read_profile(path: Path, latency: Latency) -> dict[Kernel | None, float]:
    """Seconds by kernel. A fused layer's time goes to the first op that it names, and None has what matches none."""
    try:
        entries = json.loads(path.read_bytes())
        times = [(str(each["name"]), float(each["averageMs"]) / 1e3) for each in entries if "name" in each]
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise FileError(f"{path} is not a JSON list of layers with `name` and `averageMs`") from error
    if not times:
        raise FileError(f"{path} lists no layer")
    kernels: dict[str, Kernel] = {}
    for kernel in latency.kernels:
        for each in kernel.ops:
            kernels.setdefault(f"{each.node.location.layer} {each.name}".strip(), kernel)
    measured: dict[Kernel | None, float] = defaultdict(float)
    for name, seconds in times:
        named = (kernels.get(each.lstrip("+. ")) for each in _LAYER.findall(name.removeprefix("{ForeignNode[")))
        measured[next(filter(None, named), None)] += seconds
    return dict(measured)
