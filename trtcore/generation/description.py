"""What a generator knows of its model, besides the graphs."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, kw_only=True)
class Description:
    """All of it is JSON, and is saved."""

    defaults: dict[str, Any] = field(default_factory=dict)  # for the arguments of `generate`
    input_name: str = "input_ids"  # the keyword of `generate`'s first argument
    source_vocabulary: int = 0  # of an encoder of text
    has_own_generate: bool = False  # the model's class does more around the loop
    frontend: dict[str, Any] = field(default_factory=dict)  # the core does not read it

    @property
    def transcribes(self) -> bool:
        return self.has_own_generate and self.input_name == "input_features"
