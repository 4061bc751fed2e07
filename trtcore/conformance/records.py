"""Imported cases in a file, for a GPU host that lacks the framework. See docs/file-format.md."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from trtcore.conformance.catalogue import Call
from trtcore.conformance.outcomes import Level, Outcome, Status
from trtcore.conformance.trials import Trial
from trtcore.ir import Array
from trtcore.ir.codec import Decoder, Encoder
from trtcore.storage.container import Container

_CONTAINER = Container("trtcore-conformance", 1, "a conformance record", "record it again")


@dataclass(frozen=True)
class Recorded:
    """A case's outcome at the first level and, if it got through, its trial as JSON and blobs."""

    outcome: Outcome
    encoded: Any = None
    blobs: Sequence[Array] = ()

    @classmethod
    def of(cls, outcome: Outcome, trial: Trial | None) -> Recorded:
        if trial is None:
            return cls(outcome)
        encoder = Encoder()
        calls = tuple((tuple(inputs), tuple(expected)) for inputs, expected in trial.calls)
        return cls(outcome, encoder.encode((trial.graph, calls)), encoder.blobs)

    def trial(self) -> Trial | None:
        if self.encoded is None:
            return None
        graph, calls = Decoder(self.blobs).decode(self.encoded)
        return Trial(graph, [Call(list(inputs), list(expected)) for inputs, expected in calls])


def write_record(path: Path, frontend: str, cases: Sequence[Recorded]) -> None:
    listed = [
        {"outcome": dataclasses.asdict(each.outcome), "trial": each.encoded, "blobs": len(each.blobs)} for each in cases
    ]
    blobs = {f"{place}.{index}": blob for place, each in enumerate(cases) for index, blob in enumerate(each.blobs)}
    _CONTAINER.write(path, {"frontend": frontend, "cases": listed}, blobs)


def read_record(path: Path) -> tuple[str, list[Recorded]]:
    with _CONTAINER.reading(path) as (manifest, blobs):
        cases = []
        for place, each in enumerate(manifest["cases"]):
            fields = each["outcome"]
            outcome = Outcome(**fields | {"status": Status(fields["status"]), "level": Level(fields["level"])})
            cases.append(Recorded(outcome, each["trial"], [blobs[f"{place}.{i}"] for i in range(each["blobs"])]))
        return manifest["frontend"], cases
