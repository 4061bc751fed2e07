"""What `accelerate` was asked for."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch

import trtcore
from trtcore_torch.modules import device_of

HELD_TYPES = {None: None, "fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}  # by precision


@dataclass(frozen=True)
class Settings:
    precision: str | None
    dynamic: Any
    options: trtcore.BuildOptions
    reference: bool
    # For static engines only: each shape's CUDA graph has a context for every engine between kernels.
    picks_kernels: bool = False

    def holds_layers_of(self, module: torch.nn.Module) -> bool:
        """Not where the precision or an option needs the weights in the engine."""
        options = self.options
        has_own_way = options.refittable or options.shared_weights or options.gpu_weight_bytes is not None
        is_in_reach = self.reference or device_of(module, ()).type == "cuda"
        return self.precision in HELD_TYPES and is_in_reach and not (has_own_way or options.keep_fp32)
