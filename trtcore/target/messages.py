"""TensorRT reports most errors only to its logger, and then carries on. This collects them."""

from __future__ import annotations

import contextlib
import functools
import logging
import threading
from collections.abc import Iterator
from typing import Any

from trtcore.target.library import load_tensorrt

_log = logging.getLogger("trtcore.tensorrt")
_log.addHandler(logging.NullHandler())
_collectors: dict[int, list[str]] = {}
_building: set[int] = set()  # the threads that wait for TensorRT's workers to build a plan

# With no driver, TensorRT follows every real error with this misleading one.
_DRIVER_PROBE = "catchCudaError"


@contextlib.contextmanager
def collect_errors() -> Iterator[list[str]]:
    """A list that receives every error that TensorRT logs for this thread's work."""
    thread = threading.get_ident()
    outer = _collectors.get(thread)
    errors = _collectors[thread] = []
    try:
        yield errors
    finally:
        if outer is None:
            del _collectors[thread]
        else:
            _collectors[thread] = outer


@contextlib.contextmanager
def collect_build_errors() -> Iterator[list[str]]:
    """The same, with the errors of the build's worker threads, which then reach no call that runs beside it."""
    _building.add(threading.get_ident())
    try:
        with collect_errors() as errors:
            yield errors
    finally:
        _building.discard(threading.get_ident())


@functools.cache
def tensorrt_logger() -> Any:
    """The one logger, since TensorRT keeps the first that it is given. All goes to `logging` as well."""
    trt = load_tensorrt()
    severities = trt.ILogger.Severity
    # Its INFO is dozens of lines a build, and some frameworks make the root logger show that level.
    levels = {severities.VERBOSE: logging.DEBUG, severities.INFO: logging.DEBUG, severities.WARNING: logging.WARNING}

    class Logger(trt.ILogger):  # type: ignore[misc, name-defined]
        def log(self, severity: Any, message: str) -> None:
            _log.log(levels.get(severity, logging.ERROR), "%s", message)
            if severity not in levels:
                _record(message)

    return Logger()


def _record(message: str) -> None:
    own, collectors = threading.get_ident(), _collectors.copy()
    # TensorRT's worker threads log too, and do not say whom they work for.
    threads = {own} if own in collectors else collectors.keys() & _building.copy() or collectors
    for errors in (collectors[thread] for thread in threads):
        if not (errors and _DRIVER_PROBE in message):
            errors.append(message)
