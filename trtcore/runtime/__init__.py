"""Engines, buffers, streams, CUDA graphs and saved models."""

from trtcore.runtime.cuda import gpu_count
from trtcore.runtime.model import CompiledModel, load
from trtcore.runtime.plan import Plan

__all__ = ["CompiledModel", "Plan", "gpu_count", "load"]
