"""A job that is under way."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from preproc.engines.contract import Encoding, Engine
from preproc.job import Job
from preproc.work.receipts import ResumableTask
from preproc.work.scratch import Scratch
from preproc.work.sizing import Sizing


@dataclass(frozen=True)
class Run:
    engine: Engine
    scratch: Scratch
    staging: Path
    sync: bool  # whether the parts of the dataset are synced as they finish

    def encode(self, job: Job, name: str = "encoding") -> Encoding:
        return ResumableTask(self.scratch.of_job(name), lambda _: self.engine.encode(job, self.scratch))()

    def within(self, name: str) -> Run:
        return replace(self, scratch=self.scratch.within(name))

    def sizing(self, rows: int, fields: int) -> Sizing:
        return Sizing.choose(rows, fields, self.engine.slots, self.engine.task_bytes)
