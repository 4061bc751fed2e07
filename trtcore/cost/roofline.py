"""Latency from a roofline: each fused kernel is bound by its arithmetic or by its memory traffic, plus a launch."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import resources

from trtcore import ops
from trtcore.cost import traffic
from trtcore.cost.report import CostReport, OpCost
from trtcore.errors import InputError
from trtcore.ir import Value

# The shares of the data sheet's figures that kernels reach, and the cost of one kernel in a CUDA graph.
# docs/cost.md says what they were fitted to.
_COMPUTE_SHARE, _BANDWIDTH_SHARE, _KERNEL_SECONDS = 0.49, 0.51, 3.5e-6
_FUSED_INTO_OTHERS = ops.Elementwise | ops.Cast | ops.BatchNorm


@dataclass(frozen=True)
class Device:
    """The dense figures of a data sheet. `float_tflops` is for TF32."""

    name: str
    half_tflops: float
    float_tflops: float
    terabytes_per_second: float
    gigabytes: float

    @property
    def flops_per_byte(self) -> float:
        """The intensity at which arithmetic takes as long as memory traffic."""
        return self.half_tflops / self.terabytes_per_second


DEVICES = {
    name: Device(name, **figures)
    for name, figures in json.loads(resources.files(__package__).joinpath("devices.json").read_text()).items()
}


@dataclass(eq=False)
class Kernel:
    """Ops that are taken to run as one. The first is the one that the others are fused into."""

    ops: list[OpCost[int]] = field(default_factory=list)
    bytes_moved: int = 0
    seconds: float = 0

    @property
    def flops(self) -> int:
        return sum(each.totals.flops for each in self.ops)


@dataclass(frozen=True)
class Latency:
    device: Device
    peak_flops_per_second: float
    kernels: tuple[Kernel, ...]

    @property
    def seconds(self) -> float:
        return sum(kernel.seconds for kernel in self.kernels)


def predict_latency(report: CostReport, device: Device | str = "H100", precision: str | None = None) -> Latency:
    """Of one replay of a CUDA graph. With "fp16" or "bf16", all floats count as halves."""
    if not isinstance(device, Device) and device not in DEVICES:
        raise InputError(f"the device must be a Device or one of {', '.join(DEVICES)}, not {device!r}")
    if precision not in (None, "fp32", "fp16", "bf16"):
        raise InputError(f"the precision must be None, 'fp32', 'fp16' or 'bf16', not {precision!r}")
    device = device if isinstance(device, Device) else DEVICES[device]

    def size_of(value: Value) -> int:
        width = (
            value.dtype.itemsize if precision is None or not value.dtype.is_float else 4 if precision == "fp32" else 2
        )
        return report.bytes_of(value) // value.dtype.itemsize * width

    products = [each for each in report.ops if each.totals.matrix_flops]
    is_half = precision != "fp32" and (
        precision is not None or any(each.node.results[0].dtype.is_half for each in products)
    )
    peak = 1e12 * (device.half_tflops if is_half else device.float_tflops)
    kernels = _fused(report, size_of)
    for kernel in kernels:
        arithmetic = kernel.flops / (peak * _COMPUTE_SHARE)
        memory = kernel.bytes_moved / (1e12 * device.terabytes_per_second * _BANDWIDTH_SHARE)
        kernel.seconds = max(arithmetic, memory) + kernel.ops[0].runs * _KERNEL_SECONDS
    return Latency(device, peak, tuple(kernels))


def _fused(report: CostReport, size_of: Callable[[Value], int]) -> list[Kernel]:
    """Elementwise ops and data movement join the latest kernel among their operands'. Products of one input, such
    as query, key and value, are one kernel. Only what crosses between kernels is traffic.
    """
    numbers: dict[Kernel, int] = {}
    homes: dict[Value, Kernel] = {}
    siblings: dict[tuple[Value, int], Kernel] = {}
    for each in report.ops:
        node = each.node
        if node in report.meant_by:
            homes[report.meant_by[node].results[0]].ops.append(each)
        if node in report.meant_by or each.is_folded or (node.regions and not isinstance(node.op, ops.Kernel)):
            continue
        earlier = [homes[value] for value in node.operands if value in homes and homes[value].ops[0].runs == each.runs]
        earlier = [kernel for kernel in earlier if not isinstance(kernel.ops[0].node.op, ops.Kernel)]
        is_fused = isinstance(node.op, _FUSED_INTO_OTHERS) or node.op.moves_data
        if isinstance(node.op, ops.Kernel):
            kernel = Kernel()
        elif earlier and is_fused:
            kernel = max(earlier, key=numbers.__getitem__)
        elif traffic.is_view(node) or not node.operands:
            continue
        else:
            kernel = (
                siblings.setdefault((node.operands[0], each.runs), Kernel())
                if isinstance(node.op, ops.Linear)
                else Kernel()
            )
        numbers.setdefault(kernel, len(numbers))
        kernel.ops.append(each)
        homes.update(dict.fromkeys(node.results, kernel))
    stored = set(report.graph.outputs)
    for kernel in numbers:
        read = {
            value: traffic.bytes_read(each.node, value, size_of)
            for each in kernel.ops
            for value in each.node.operands
            if homes.get(value) is not kernel and each.node not in report.meant_by
        }
        stored.update(read)
        kernel.bytes_moved = kernel.ops[0].runs * sum(read.values())
    for value in stored & homes.keys():
        homes[value].bytes_moved += homes[value].ops[0].runs * size_of(value)
    return list(numbers)
