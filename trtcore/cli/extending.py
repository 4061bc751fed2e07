"""The commands for people who write plugins."""

from __future__ import annotations

import dataclasses
import os
from pathlib import Path
from typing import Annotated, Literal

import typer

from trtcore.cli.plugin_list import summarise_plugins
from trtcore.cli.printing import AsJson, print_report
from trtcore.cli.progress import progress_bar
from trtcore.sdk import SDK_VERSION
from trtcore.storage.atomic import check_writable, replacing

_MOST_DEFAULT_JOBS = 8


def plugins(as_json: AsJson = False) -> None:
    """List the installed plugins. Exits with 1 if one is broken."""
    summaries = summarise_plugins()
    ok = not any(summary.problem for summary in summaries)
    data = {"ok": ok, "sdk": SDK_VERSION, "plugins": list(map(dataclasses.asdict, summaries))}
    print_report(as_json, [f"SDK {SDK_VERSION}", *map(str, summaries)], data)
    raise typer.Exit(0 if ok else 1)


def conformance(
    frontend: Annotated[str, typer.Argument(help="The name of a frontend, as `trtcore plugins` gives it.")],
    level: Annotated[
        Literal["imports", "evaluates", "builds", "runs"] | None,
        typer.Option(help="How far to go. Default: runs if there is a GPU, else builds."),
    ] = None,
    cases: Annotated[
        list[str] | None, typer.Option("--cases", "-k", help="A case, op or family, with * as a wildcard; repeatable.")
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option("--jobs", "-j", min=0, help="Processes to run cases in; 0 for this one. Default: up to 8."),
    ] = None,
    record: Annotated[Path | None, typer.Option(help="Save the imported cases to this file, for --replay.")] = None,
    replay: Annotated[Path | None, typer.Option(help="Run the cases of a record. This needs no framework.")] = None,
    markdown: Annotated[Path | None, typer.Option(help="Also write the report to this Markdown file.")] = None,
    as_json: AsJson = False,
) -> None:
    """Run the conformance suite on a frontend. Exits with 1 if a case is wrong."""
    from trtcore import conformance as suite  # making the cases takes a moment

    files = [each.resolve() for each in (record, replay, markdown) if each is not None]
    if (record and replay) or len(set(files)) < len(files):
        raise typer.BadParameter("give only one of --record and --replay, and another file to --markdown")
    if markdown is not None:
        check_writable(markdown)
    jobs = min(os.cpu_count() or 1, _MOST_DEFAULT_JOBS) if jobs is None else jobs
    with progress_bar() as bar:

        def show(outcome: suite.Outcome, done: float) -> None:
            bar(outcome.family.capitalize(), done)

        if replay is None:
            report = suite.run(frontend, level=level, cases=cases or (), jobs=jobs, record=record, progress=show)
        else:
            report = suite.replay(frontend, replay, level=level, cases=cases or (), jobs=jobs, progress=show)
    print_report(as_json, [str(report)], report.as_json())
    if markdown is not None:
        with replacing(markdown) as partial:
            partial.write_text(report.as_markdown(), "utf-8")
    raise typer.Exit(0 if report.ok else 1)
