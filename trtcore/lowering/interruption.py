"""Lets Ctrl-C end a build at once. TensorRT hears a cancellation only between its steps, which can take minutes."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from typing import TypeAlias

from trtcore.target.devices import with_current_context

# Called with the name of the current step, and the part of it that is done if that is known.
Progress: TypeAlias = Callable[[str, float | None], None]

_THREAD_NAME = "trtcore-tensorrt"


def interruptibly(build: Callable[[Progress], bytes], progress: Progress) -> bytes:
    """Builds in another thread while this one calls `progress`. Whatever is raised here cancels the build."""
    if threading.current_thread() is not threading.main_thread():  # no signal comes to it
        return build(progress)
    steps: queue.SimpleQueue[tuple[str, float | None] | None] = queue.SimpleQueue()
    cancelled = threading.Event()
    outcome: Future[bytes] = Future()

    def report(step: str, done: float | None) -> None:
        if cancelled.is_set():
            raise CancelledError
        steps.put((step, done))

    def run() -> None:
        try:
            outcome.set_result(build(report))
        except BaseException as error:
            outcome.set_exception(error)
        steps.put(None)

    # Not a daemon: TensorRT aborts the process if it logs while Python shuts down.
    threading.Thread(target=with_current_context(run), name=_THREAD_NAME, daemon=False).start()
    try:
        while (step := steps.get()) is not None:
            progress(*step)
    finally:
        cancelled.set()
    return outcome.result()


def is_still_building() -> bool:
    return any(thread.name == _THREAD_NAME for thread in threading.enumerate())
