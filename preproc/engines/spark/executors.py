"""Running the shared Python tasks on Spark's executors, as one Spark job a stage."""

from __future__ import annotations

import itertools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyspark import SparkContext

from clickprep_core.tasks import Result, Stage
from preproc.engines.mapreduce.encoding import KernelEngine
from preproc.engines.placement import require_usable, shared_folder, worker_probe
from preproc.engines.spark.batch import run_batch
from preproc.engines.spark.jobs import run_jobs

# Tasks that are measured in these read or write rows, and each is worth a Spark task. Others may be tiny.
_HEAVY_UNITS = ("B", "rows")
_TASKS_PER_BATCH = 32  # at most, on average; so a large stage still shows progress and evens out


@dataclass(frozen=True)
class Executors(KernelEngine):
    context: SparkContext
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

        with shared_folder(self.scratch) as failures:
            outcomes = run_jobs(
                self.context, stage.name, lambda: run_job(failures), sum(stage.weights), stage.unit
            )
        for _, error in outcomes:
            if error is not None:
                raise error
        return [result for results, _ in outcomes for result in results]

    def check(self) -> None:
        """Refuse executors that lack clickprep or see another filesystem."""
        with shared_folder(self.scratch) as folder:
            count = min(self.slots, self.context.defaultParallelism)
            probes = self.context.parallelize([str(folder)] * count, count).map(worker_probe())
            for found in run_jobs(self.context, "start", probes.collect):
                advice = ", or name another Python in PYSPARK_PYTHON"
                require_usable(f"the Spark executor on {found['host']}", found, self.scratch, advice)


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
