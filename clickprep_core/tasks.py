"""Independent tasks, and running them on threads."""

from __future__ import annotations

import pickle
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Generic, TypeVar

from clickprep_core.progress import progress

Item = TypeVar("Item")
Result = TypeVar("Result")

_SECONDS_BETWEEN_REPORTS = 0.5
_current = threading.local()


@dataclass(frozen=True)
class Stage(Generic[Result]):
    """Tasks that may run in any order, in any process and more than once. They and their results pickle."""

    name: str
    tasks: Sequence[Callable[[], Result]]
    weights: Sequence[int]  # each task's share of the progress, in `unit`
    unit: str = "rows"

    @classmethod
    def evenly(cls, name: str, tasks: Sequence[Callable[[], Result]], unit: str) -> Stage[Result]:
        """Make a stage in which each task is one `unit` of the progress."""
        return cls(name, tasks, [1] * len(tasks), unit)


class SharedItems(tuple[Item, ...]):
    """Items that many tasks refer to. They are pickled once, and unpickled once by a worker, not per task."""

    @cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps(tuple(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._pickled,)


@lru_cache(maxsize=1)
def _unpickled(items: bytes) -> SharedItems[Any]:
    return SharedItems(pickle.loads(items))


def heartbeat(done: int = 0) -> None:
    """Called by long tasks between steps: reports `done` more units, and ends the task if its run stopped."""
    report = getattr(_current, "report", None)
    if report is not None:
        report(done)


def send_heartbeats_to(report: Callable[[int], None]) -> None:
    """Set the receiver of heartbeats for the tasks that this thread runs from now on."""
    _current.report = report


@contextmanager
def tracked(name: str, total: int, unit: str) -> Iterator[None]:
    """Show the body's heartbeats as its progress. Within a task they go on counting towards its stage."""
    if getattr(_current, "report", None) is not None:
        yield
        return
    with progress(name, total, unit) as advance:
        send_heartbeats_to(advance)
        try:
            yield
        finally:
            _current.report = None


def throttled(send: Callable[[int], None]) -> Callable[[int], None]:
    """Send a task's heartbeats at most twice a second, as each message costs the main process time."""
    unsent, last_sent = 0, time.monotonic()

    def report(done: int) -> None:
        nonlocal unsent, last_sent
        unsent += int(done)
        if time.monotonic() - last_sent >= _SECONDS_BETWEEN_REPORTS:
            send(unsent)
            unsent, last_sent = 0, time.monotonic()

    return report


def run_on_threads(stage: Stage[Result], workers: int) -> list[Result]:
    """Results in task order. Of several failures the earliest task's is raised, whatever the timing."""
    last_wanted = len(stage.tasks)

    def run(index: int, advance: Callable[[int], None]) -> Result:
        nonlocal last_wanted
        unreported = stage.weights[index]

        def report(done: int) -> None:
            nonlocal unreported
            if index > last_wanted:
                raise CancelledError
            done = min(done, unreported)
            unreported -= done
            advance(done)

        send_heartbeats_to(report)
        try:
            report(0)
            result = stage.tasks[index]()
        except Exception:
            last_wanted = min(last_wanted, index)
            raise
        advance(unreported)
        return result

    with progress(stage.name, sum(stage.weights), stage.unit) as advance, ThreadPoolExecutor(workers) as pool:
        try:
            futures = [pool.submit(run, index, advance) for index in range(len(stage.tasks))]
            return [future.result() for future in futures]
        finally:
            last_wanted = -1


@dataclass(frozen=True)
class Runner:
    """Runs the tasks of a stage: on threads, unless a subclass has a cluster."""

    slots: int  # how many tasks run at once
    task_bytes: int  # the memory that one task may use

    def run(self, stage: Stage[Result]) -> list[Result]:
        """Results in task order. The earliest failing task's ClickprepError or OSError is raised as it is."""
        return run_on_threads(stage, self.slots)
