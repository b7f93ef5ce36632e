"""The local engine: the kernels of mapreduce/ on threads.

In a large job on many cores, each thread hands its tasks to a worker process.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from clickprep_core.tasks import Result, Stage
from clickprep_core.workers import WorkerPool
from preproc.engines.mapreduce.encoding import KernelEngine
from preproc.engines.placement import Placement


@dataclass(frozen=True)
class LocalEngine(KernelEngine):
    processes: WorkerPool | None = None

    def run(self, stage: Stage[Result]) -> list[Result]:
        return super().run(self.processes.taking(stage) if self.processes else stage)


def check(placement: Placement) -> None:
    """It needs nothing beyond the core dependencies."""


@contextmanager
def start(placement: Placement) -> Iterator[LocalEngine]:
    with closing(WorkerPool()) as pool:
        yield LocalEngine(placement.workers, placement.task_bytes, pool if placement.uses_processes else None)
