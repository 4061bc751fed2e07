"""A built plan, and what must be known to run it."""

from __future__ import annotations

from dataclasses import dataclass, field

from trtcore.ir import Interface


@dataclass(frozen=True)
class Plan:
    data: bytes = field(repr=False)
    interface: Interface
    tensorrt_release: str
    branches_on_data: bool  # a CUDA graph would replay the path that it saw
