"""What was measured on a GPU: the device itself, and layer times, which are matched to kernels by their names."""

from __future__ import annotations

import dataclasses
import json
import math
import re
from collections import defaultdict
from pathlib import Path

from trtcore import ops
from trtcore.cost import Device, Kernel, Latency
from trtcore.errors import FileError

_LAYER = re.compile(r"\s*(.*?) \[\d+\]")
_STEP = re.compile(r"(.*?): (.*) \(step \d+\)")  # as `layer_seconds` names what is no engine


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
        step = _STEP.fullmatch(name)
        measured[_kernel_of(step[1], step[2], latency) if step else next(filter(None, named), None)] += seconds
    return dict(measured)


def _kernel_of(layer: str, title: str, latency: Latency) -> Kernel | None:
    """The model's own kernel of that title, or else the costliest of the layer."""
    found = [each for each in latency.kernels if any(op.node.location.layer == layer for op in each.ops)]
    own = [each for each in found if isinstance(op := each.ops[0].node.op, ops.Kernel) and op.title == title]
    return max(own or found, key=lambda each: (each.flops, each.seconds), default=None)


def read_device(path: Path) -> Device:
    try:
        device = Device(**json.loads(path.read_bytes()))
        if all(0 < figure < math.inf for figure in dataclasses.astuple(device)[1:]):
            return dataclasses.replace(device, name=str(device.name))
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, TypeError, RecursionError):
        pass
    raise FileError(f"{path} does not describe a GPU; write one with `trtcore measure -o`")
