"""What a model runs on the GPU, step by step."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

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

    def __str__(self) -> str:
        numbered = (f"{number}. {step}" for number, step in enumerate(self.steps, 1))
        return "\n".join([*numbered, *(f"Note: {note}" for note in self.notes)])


def links_by_step(chain: Chain) -> list[list[Link]]:
    """A kernel may take several launches."""
    return [list(links) for _, links in itertools.groupby(chain.links, lambda link: (link.inputs, link.outputs))]
