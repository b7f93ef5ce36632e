"""Running the shared Python tasks on Spark's executors, as one Spark job a stage."""

from __future__ import annotations

import itertools
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspark import SparkContext

from clickprep_core.errors import InputError
from clickprep_core.tasks import Result, Stage
from preproc.engines.contract import Encoding, Job
from preproc.engines.spark.batch import run_batch
from preproc.engines.spark.jobs import run_jobs
from preproc.work.scratch import Scratch

# Tasks that are measured in these read or write rows, and each is worth a Spark task. Others may be tiny.
_HEAVY_UNITS = ("B", "rows")
_TASKS_PER_BATCH = 32  # at most, on average; so a large stage still shows progress and evens out


@dataclass(frozen=True)
class Executors:
    context: SparkContext
    slots: int
    task_bytes: int
    scratch: Path  # absolute, and on the filesystem that all machines share

    def run(self, stage: Stage[Result]) -> list[Result]:
        """Results in task order; the earliest task's failure is raised. Spark reruns a lost executor's tasks."""
        if not stage.tasks:
            return []
        batches, folder = cut_into_batches(stage, self.slots), Path.cwd()

        def run_job(failures: Path) -> list[tuple[list[Result], Exception | None]]:
            # Broadcast, so that what the tasks have in common travels to each worker once.
            tasks = self.context.broadcast(list(stage.tasks))
            try:
                spread = self.context.parallelize(batches, len(batches))
                return spread.map(lambda batch: run_batch(tasks.value, batch, folder, failures)).collect()
            finally:
                tasks.destroy()

        with self._shared_folder() as failures:
            outcomes = run_jobs(
                self.context, stage.name, lambda: run_job(failures), sum(stage.weights), stage.unit
            )
        for _, error in outcomes:
            if error is not None:
                raise error
        return [result for results, _ in outcomes for result in results]

    def check(self) -> None:
        """Refuse executors that lack clickprep or see another filesystem."""

        # A nested function travels by value, so it runs even where clickprep is missing.
        def look(path: str) -> dict[str, Any]:
            import socket
            import sys
            from importlib.metadata import distributions
            from importlib.util import find_spec

            return {
                "host": socket.gethostname(),
                "python": sys.executable,
                "has_code": find_spec("clickprep_core") is not None,
                "version": next((found.version for found in distributions(name="clickprep")), None),
                "sees_scratch": Path(path).exists(),
            }

        with self._shared_folder() as probe:
            count = min(self.slots, self.context.defaultParallelism)
            spread = self.context.parallelize([str(probe)] * count, count)
            ours, theirs = look(str(probe)), run_jobs(self.context, "start", spread.map(look).collect)
        for found in theirs:
            _require_usable(found, ours["version"], self.scratch)

    @contextmanager
    def _shared_folder(self) -> Iterator[Path]:
        """Not a TemporaryDirectory, which executors that run as another user could not enter."""
        folder = self.scratch / f"spark-stage-{uuid.uuid4().hex}"
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


def cut_into_batches(stage: Stage[Any], slots: int) -> list[range]:
    """The tasks that each Spark task runs: consecutive ones, of about equal weight together."""
    tasks = len(stage.tasks)
    count = max(slots, tasks // _TASKS_PER_BATCH)
    if stage.unit in _HEAVY_UNITS or tasks <= count:
        return [range(index, index + 1) for index in range(tasks)]
    *before, total = itertools.accumulate((weight + 1 for weight in stage.weights), initial=0)
    batch_of = [weight * count // total for weight in before]
    starts = [index for index in range(tasks) if index == 0 or batch_of[index] != batch_of[index - 1]]
    return [range(*ends) for ends in itertools.pairwise([*starts, tasks])]


def _require_usable(found: dict[str, Any], version: str | None, scratch: Path) -> None:
    """Code that came by PYTHONPATH or --py-files has no version, and is taken on trust."""
    executor = f"the Spark executor on {found['host']}"
    wanted = f"clickprep {version}" if version else "clickprep"
    remedy = f"install {wanted} for it, or name another Python in PYSPARK_PYTHON"
    if not found["has_code"]:
        raise InputError(f"{executor} runs {found['python']}, which has no clickprep; {remedy}")
    if version and found["version"] not in (None, version):
        raise InputError(
            f"{executor} runs {found['python']}, which has clickprep {found['version']}; {remedy}"
        )
    if not found["sees_scratch"]:
        raise InputError(
            f"{executor} cannot see {scratch}; input, output and scratch must lie on a filesystem "
            "that every machine mounts at the same path"
        )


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
