"""Running the suite: on a frontend, or from a record."""

from __future__ import annotations

import dataclasses
import fnmatch
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from trtcore.conformance.cases import ENTRIES
from trtcore.conformance.contracts import CONTRACTS, FAMILY, check_contract
from trtcore.conformance.outcomes import Level, Outcome, Status
from trtcore.conformance.records import Recorded, read_record, write_record
from trtcore.conformance.report import Report
from trtcore.conformance.subject import Subject
from trtcore.conformance.trials import run_trial, stopped_by
from trtcore.conformance.workers import in_workers
from trtcore.errors import ConversionError, FileError, NoGpuError
from trtcore.runtime import gpu_count
from trtcore.storage.atomic import check_writable
from trtcore.target import load_tensorrt

FAMILIES = {name: entry.op.family for name, entry in ENTRIES.items()} | dict.fromkeys(CONTRACTS, FAMILY)
Checked = tuple[Outcome, Recorded]
Progress = Callable[[Outcome, float], None]  # each outcome, and the part of the cases that is done


def case_names(patterns: Sequence[str] = ()) -> list[str]:
    """Every case and contract check; or those whose name, op or family matches a pattern such as "conv*"."""
    return _selected(FAMILIES, patterns)


def check_case(frontend: str, name: str, level: Level | str | None = None) -> Outcome:
    """Run one case in this process, by default as far as this machine allows."""
    if name not in FAMILIES:
        raise ConversionError(f"there is no case named {name!r}")
    return _check(frontend, _usable(level), name)[0]


def run(
    frontend: str,
    *,
    level: Level | str | None = None,
    cases: Sequence[str] = (),
    jobs: int = 0,
    record: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> Report:
    """With `jobs`, cases run in that many other processes, and a crash is a wrong case. `record` is for `replay`."""
    highest, names = _usable(level), case_names(cases)
    Subject.named(frontend)
    if record is not None:
        check_writable(Path(record))
    blanks = [Outcome(name, FAMILIES[name], Status.PASSED, Level.IMPORTS) for name in names]
    checked = _gather(functools.partial(_check, frontend, highest), names, blanks, jobs, progress)
    if record is not None:
        write_record(Path(record), frontend, [recorded for _, recorded in checked])
    return Report(frontend, highest, tuple(outcome for outcome, _ in checked))


def replay(
    frontend: str,
    record: str | os.PathLike[str],
    *,
    level: Level | str | None = None,
    cases: Sequence[str] = (),
    jobs: int = 0,
    progress: Progress | None = None,
) -> Report:
    """Go on from the graphs that `run` recorded. This needs neither the frontend nor its framework."""
    highest = _usable(level)
    recorded_for, recorded = read_record(Path(record))
    if recorded_for != frontend:
        raise FileError(f"{record} is a record of the {recorded_for} frontend, not of {frontend}")
    names = set(_selected({each.outcome.case: each.outcome.family for each in recorded}, cases))
    tasks = [each for each in recorded if each.outcome.case in names]
    checked = _gather(functools.partial(_resume, highest), tasks, [each.outcome for each in tasks], jobs, progress)
    return Report(frontend, highest, tuple(outcome for outcome, _ in checked))


def _check(frontend: str, highest: Level, name: str) -> Checked:
    subject = Subject.named(frontend)
    imported, trial = (check_contract(subject, name), None) if name in CONTRACTS else subject.import_case(ENTRIES[name])
    return imported if trial is None else run_trial(trial, imported, highest), Recorded.of(imported, trial)


def _resume(highest: Level, recorded: Recorded) -> Checked:
    try:
        trial = recorded.trial()
    except Exception as error:
        return stopped_by(error, recorded.outcome), recorded
    return recorded.outcome if trial is None else run_trial(trial, recorded.outcome, highest), recorded


def _gather(
    work: Callable[..., Checked],
    tasks: Sequence[object],
    blanks: Sequence[Outcome],
    jobs: int,
    progress: Progress | None,
) -> list[Checked]:
    results: Iterable[Checked | str] = (
        in_workers(work, tasks, jobs, _may_have_spoilt_cuda) if jobs else map(work, tasks)
    )
    gathered: list[Checked] = []
    for result, blank in zip(results, blanks, strict=True):
        if isinstance(result, str):
            died = dataclasses.replace(blank, status=Status.WRONG, detail=result)
            result = died, Recorded(died)
        gathered.append(result)
        if progress is not None:
            progress(result[0], len(gathered) / len(tasks))
    return gathered


def _may_have_spoilt_cuda(checked: Checked) -> bool:
    return checked[0].level is Level.RUNS and checked[0].detail.startswith("ExecutionError")


def _selected(families: Mapping[str, str], patterns: Sequence[str]) -> list[str]:
    chosen = set() if patterns else set(families)
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        hits = {
            name for name, family in families.items() if fnmatch.filter((name, name.split("/")[0], family), pattern)
        }
        if not hits:
            raise ConversionError(f"no case, op or family matches {pattern!r}")
        chosen |= hits
    return [name for name in families if name in chosen]


def _usable(level: Level | str | None) -> Level:
    if level is not None and level not in list(Level):
        raise ConversionError(f"the level must be one of {', '.join(Level)}, not {level!r}")
    highest = Level(level or (Level.RUNS if gpu_count() else Level.BUILDS))
    if highest is Level.RUNS and not gpu_count():
        raise NoGpuError('the level "runs" needs a CUDA GPU; record the cases here, and replay them on one')
    if highest.includes(Level.BUILDS):
        load_tensorrt()
    return highest
