"""The CPU's path: Spark only hands out the map-reduce tasks that the embedded engine runs."""

from __future__ import annotations

from dataclasses import dataclass

from clickprep_core.tasks import Result, Stage
from preproc.engines.contract import Encoding, Job
from preproc.engines.spark.executors import Executors
from preproc.work.scratch import Scratch


@dataclass(frozen=True)
class TaskEngine:
    executors: Executors

    @property
    def task_bytes(self) -> int:
        return self.executors.task_bytes

    @property
    def slots(self) -> int:
        return self.executors.slots

    def run(self, stage: Stage[Result]) -> list[Result]:
        return self.executors.run(stage)

    def encode(self, job: Job, scratch: Scratch) -> Encoding:
        from preproc.engines.mapreduce.encoding import encode_with_kernels

        return encode_with_kernels(job, scratch, self)
