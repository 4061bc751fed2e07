"""How far a case got, and why it stopped."""

from __future__ import annotations

import enum
from dataclasses import dataclass


class Level(enum.StrEnum):
    IMPORTS = "imports"
    EVALUATES = "evaluates"
    BUILDS = "builds"
    RUNS = "runs"

    def includes(self, other: Level) -> bool:
        return list(Level).index(other) <= list(Level).index(self)


class Status(enum.StrEnum):
    PASSED = "passed"
    NOT_EXPRESSIBLE = "not expressible"
    UNSUPPORTED = "unsupported"
    WRONG = "wrong"


@dataclass(frozen=True)
class Outcome:
    """`level` is the one that stopped the case, or the last that was tried."""

    case: str
    family: str
    status: Status
    level: Level
    detail: str = ""
    confirmed_by_framework: bool = False  # the framework itself ran the case, and gave the expected values

    def passed(self, level: Level) -> bool:
        return self.level.includes(level) and (self.status is Status.PASSED or level is not self.level)

    def __str__(self) -> str:
        where = "" if self.status is Status.NOT_EXPRESSIBLE else f' at "{self.level}"'
        return f"{self.case}: {self.status}{where}{': ' if self.detail else ''}{self.detail}"
