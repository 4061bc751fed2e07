"""Runs cases in other processes, so that one which crashes or hangs is reported and stops no other."""

from __future__ import annotations

import multiprocessing
import queue
import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any, Generic, TypeVar

Task = TypeVar("Task")
Result = TypeVar("Result")

_MOST_SECONDS = 300
_SECONDS_TO_END = 0.3


class Worker(Generic[Task, Result]):
    """One process, started again after it is stopped."""

    def __init__(self, work: Callable[[Task], Result]) -> None:
        self._work = work
        self._process: Any = None

    def run(self, task: Task) -> Result | str:
        """The result, or what became of the process."""
        if self._process is None:
            context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
            self._pipe, theirs = context.Pipe()
            self._process = context.Process(target=_serve, args=(self._work, theirs), daemon=True)
            self._process.start()
            theirs.close()
        process = self._process
        try:
            self._pipe.send(task)
            if self._pipe.poll(_MOST_SECONDS):
                result: Result = self._pipe.recv()
                return result
            fate = f"it did not end within {_MOST_SECONDS} s"
        except (EOFError, OSError):
            process.join()
            fate = f"its process died with exit code {process.exitcode}"
        self.stop()
        return fate

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is not None:
            self._pipe.close()  # on which an idle process ends by itself
            process.join(_SECONDS_TO_END)
            process.kill()
            process.join()


def _serve(work: Callable[[Any], Any], pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent stops its workers
    while True:
        try:
            task = pipe.recv()
        except EOFError:
            return
        pipe.send(work(task))


def in_workers(
    work: Callable[[Task], Result], tasks: Sequence[Task], jobs: int, spoils: Callable[[Result], bool]
) -> Iterator[Result | str]:
    """The results in order. A process is not used again after a result that `spoils` it."""
    workers = [Worker(work) for _ in range(jobs)]
    idle: queue.SimpleQueue[Worker[Task, Result]] = queue.SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(task: Task) -> Result | str:
        worker = idle.get()
        try:
            result = worker.run(task)
            if not isinstance(result, str) and spoils(result):
                worker.stop()
            return result
        finally:
            idle.put(worker)

    threads = ThreadPoolExecutor(jobs)
    try:
        yield from threads.map(run, tasks)
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        for worker in workers:
            worker.stop()
