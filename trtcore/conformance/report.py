"""The outcomes of a run, as a matrix of families and levels."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from trtcore.conformance.contracts import FAMILY as CONTRACT
from trtcore.conformance.outcomes import Level, Outcome, Status

_FAILURES = (Status.NOT_EXPRESSIBLE, Status.UNSUPPORTED, Status.WRONG)
_COLUMNS = ("cases", *Level, *_FAILURES)


@dataclass(frozen=True)
class Report:
    frontend: str
    level: Level  # the highest that was tried
    outcomes: tuple[Outcome, ...]

    @property
    def ok(self) -> bool:
        return not self.having(Status.WRONG)

    @property
    def pass_rate(self) -> float:
        """Of the cases that the framework can express. Contract checks are not among them."""
        counted = [each.status for each in self._cases if each.status is not Status.NOT_EXPRESSIBLE]
        return counted.count(Status.PASSED) / max(len(counted), 1)

    def having(self, status: Status) -> list[Outcome]:
        return [each for each in self.outcomes if each.status is status]

    def matrix(self) -> dict[str, dict[str, int | None]]:
        """For each family, the cases that passed each level (None if not tried), and how the others ended."""
        families = dict.fromkeys(each.family for each in self._cases)
        rows = {name: self._row([each for each in self._cases if each.family == name], self.level) for name in families}
        rows["all cases"] = self._row(self._cases, self.level)
        contracts = [each for each in self.outcomes if each.family == CONTRACT]
        return rows | ({CONTRACT: self._row(contracts, Level.IMPORTS)} if contracts else {})

    def as_json(self) -> dict[str, Any]:
        summary = {"frontend": self.frontend, "level": self.level, "ok": self.ok, "pass_rate": self.pass_rate}
        return summary | {"matrix": self.matrix(), "cases": list(map(dataclasses.asdict, self.outcomes))}

    def as_markdown(self) -> str:
        heading, *rows = self._cells()
        lines = [f"# Conformance of the {self.frontend} frontend", "", self._verdict(), ""]
        lines += [f"| {' | '.join(row)} |" for row in (heading, ["---", *["---:"] * len(_COLUMNS)], *rows)]
        for status in reversed(_FAILURES):
            if outcomes := self.having(status):
                lines += ["", f"## {status.capitalize()}", "", "```text", *map(str, outcomes), "```"]
        return "\n".join(lines) + "\n"

    def __str__(self) -> str:
        cells = self._cells()
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        table = ["  ".join([name.ljust(widths[0]), *map(str.rjust, counts, widths[1:])]) for name, *counts in cells]
        listed = [str(each) for status in (Status.UNSUPPORTED, Status.WRONG) for each in self.having(status)]
        return "\n\n".join(filter(None, ["\n".join(listed), "\n".join(table), self._verdict()]))

    @property
    def _cases(self) -> list[Outcome]:
        return [each for each in self.outcomes if each.family != CONTRACT]

    @staticmethod
    def _row(outcomes: Sequence[Outcome], tried: Level) -> dict[str, int | None]:
        levels = [sum(each.passed(level) for each in outcomes) if tried.includes(level) else None for level in Level]
        failures = [sum(each.status is status for each in outcomes) for status in _FAILURES]
        return dict(zip(map(str, _COLUMNS), [len(outcomes), *levels, *failures], strict=True))

    def _cells(self) -> list[list[str]]:
        rows = [
            [name, *("-" if count is None else str(count) for count in row.values())]
            for name, row in self.matrix().items()
        ]
        return [["family", *_COLUMNS], *rows]

    def _verdict(self) -> str:
        confirmed = sum(each.confirmed_by_framework for each in self._cases)
        caveat = "" if self.level is Level.RUNS else "; no engine has run"
        return (
            f"{len(self.having(Status.WRONG))} wrong. Of the expressible cases, {self.pass_rate:.1%} pass at "
            f'"{self.level}"{caveat}. The framework itself confirmed {confirmed} cases.'
        )
