"""A compiled model as an nn.Module."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch


class CompiledLayer(torch.nn.Module):
    """For containers that take only modules, or to put in the place of a submodule. No gradient passes through it."""

    def __init__(self, model: Callable[..., Any]) -> None:
        super().__init__()
        self.model = model

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.model(*args, **kwargs)
