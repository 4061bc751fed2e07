"""What a model runs on the GPU, step by step."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from trtcore.runtime.steps.step import links_by_step as links_by_step
from trtcore.storage.chain import Chain, Link


@dataclass(frozen=True)
class StepInfo:
    """An engine, a kernel or a library call. `layer` is where it starts, and `reason` why it was chosen."""

    title: str
    layer: str = ""
    reason: str = ""

    @classmethod
    def of(cls, link: Link) -> StepInfo:
        return cls(link.title or "engine", link.layer, link.reason)

    def __str__(self) -> str:
        return self.title + f" in {self.layer}" * bool(self.layer) + f": {self.reason}" * bool(self.reason)


@dataclass(frozen=True)
class StepReport:
    """The steps in order. `notes` say what tuning changed, and which kernels were left out and why."""

    steps: tuple[StepInfo, ...]
    notes: tuple[str, ...]

    @classmethod
    def of(cls, chains: Iterable[Chain], notes: Iterable[str]) -> StepReport:
        steps = (StepInfo.of(links[0]) for chain in chains for links in links_by_step(chain))
        return cls(tuple(steps), tuple(dict.fromkeys(notes)))

    @property
    def is_plain(self) -> bool:
        """Whether there is nothing to say: no step but one engine, and no note."""
        return not self.notes and len(self.steps) <= 1 and not any(step.reason for step in self.steps)

    def __str__(self) -> str:
        numbered = (f"{number}. {step}" for number, step in enumerate(self.steps, 1))
        return "\n".join([*numbered, *(f"Note: {note}" for note in self.notes)])
