"""The progress bar of a build."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from rich import progress as bars
from rich.console import Console

from trtcore.lowering import Progress


@contextlib.contextmanager
def progress_bar() -> Iterator[Progress]:
    """Drawn on standard error if that is a terminal, and gone afterwards."""
    console = Console(stderr=True)
    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TimeElapsedColumn(),
    )
    with bars.Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Starting", total=None)

        def show(step: str, done: float | None) -> None:
            # A full bar would stop the clock, and other steps follow.
            bar.update(task, description=step, total=None if done is None else 1, completed=min(done or 0, 0.99))

        yield show
