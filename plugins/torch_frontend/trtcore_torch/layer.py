"""A compiled model as an nn.Module."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch


class CompiledLayer(torch.nn.Module):
    """For containers that take only modules, or to put in the place of a submodule. No gradient passes through it.

    It has the attributes of `like`, such as `config`, for the code around it to read.
    """

    def __init__(self, model: Callable[..., Any], like: object = None) -> None:
        super().__init__()
        self.model = model
        vars(self)["_like"] = like  # as no submodule

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError as error:
            if name.startswith("_"):
                raise
            if (like := vars(self).get("_like")) is None:
                raise AttributeError(f"{error}; CompiledLayer(model, like=source) has those of its source") from None
            return getattr(like, name)

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.model(*args, **kwargs)
