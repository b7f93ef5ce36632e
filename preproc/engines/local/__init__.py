"""The embedded engine: compiled kernels on threads. `encoding.py` shows the steps."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial

from clickprep_core.tasks import Result, Stage, run_on_threads
from preproc.engines.contract import Encoding, Job
from preproc.engines.local.processes import WorkerPool
from preproc.engines.mapreduce.encoding import encode_with_kernels
from preproc.engines.placement import Placement
from preproc.work.scratch import Scratch


@dataclass(frozen=True)
class LocalEngine:
    slots: int
    task_bytes: int
    processes: WorkerPool | None = None

    def run(self, stage: Stage[Result]) -> list[Result]:
        if self.processes is not None:
            stage = replace(stage, tasks=[partial(self.processes.call, task) for task in stage.tasks])
        return run_on_threads(stage, self.slots)

    def encode(self, job: Job, scratch: Scratch) -> Encoding:
        return encode_with_kernels(job, scratch, self)


def check(placement: Placement) -> None:
    """It needs nothing beyond the core dependencies."""


@contextmanager
def start(placement: Placement) -> Iterator[LocalEngine]:
    with closing(WorkerPool()) as pool:
        yield LocalEngine(placement.workers, placement.task_bytes, pool if placement.uses_processes else None)
