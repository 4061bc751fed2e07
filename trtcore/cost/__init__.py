"""What a graph costs. It needs no GPU and no weights."""

from trtcore.cost.report import CostReport, OpCost, Totals
from trtcore.cost.roofline import DEVICES, Device, Kernel, Latency, predict_latency

__all__ = ["DEVICES", "CostReport", "Device", "Kernel", "Latency", "OpCost", "Totals", "predict_latency"]
