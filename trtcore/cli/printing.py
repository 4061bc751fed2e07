"""Reports on standard output, as text or as JSON."""

from __future__ import annotations

import json
import math
import warnings
from typing import Annotated, Any

import typer

from trtcore.api.verify.checking import Check
from trtcore.errors import AccuracyWarning

AsJson = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]


def print_report(as_json: bool, lines: list[str], data: Any) -> None:
    typer.echo(json.dumps(_finite(data), indent=2) if as_json else "\n".join(lines))


def _finite(data: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(data, dict):
        return {key: _finite(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return list(map(_finite, data))
    return None if isinstance(data, float) and not math.isfinite(data) else data


def report_check(check: Check) -> list[str]:
    """Warns of its problems, and gives the lines that say what it covered."""
    for problem in check.problems:
        warnings.warn(problem, AccuracyWarning, stacklevel=2)
    return [f"  {note}" for note in check.notes] + ["  It did NOT pass; see the warning"] * bool(check.problems)
