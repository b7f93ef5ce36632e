"""Running Spark jobs with progress, prompt stops and plain errors; and the shared Python tasks, as a job a stage."""

from __future__ import annotations

import errno
import itertools
import re
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JError
from pyspark import SparkContext
from pyspark.errors import PySparkException

from clickprep_core.errors import ClickprepError, InputError
from clickprep_core.progress import log, progress
from clickprep_core.tasks import Result, Stage
from preproc.engines.mapreduce.encoding import KernelEngine
from preproc.engines.placement import require_usable, shared_folder, worker_probe
from preproc.engines.spark.remote import run_batch

# Tasks that are measured in these read or write rows, and each is worth a Spark task. Others may be tiny.
_HEAVY_UNITS = ("B", "rows")
_TASKS_PER_BATCH = 32  # at most, on average; so a large stage still shows progress and evens out
_SECONDS_BETWEEN_LOOKS = 0.5
_CAUSE = re.compile(r"\b[\w.$]*(?:Exception|Error)\b: .*")


@dataclass(frozen=True)
class Executors(KernelEngine):
    context: SparkContext
    scratch: Path  # absolute, and on the filesystem that all machines share

    def run(self, stage: Stage[Result]) -> list[Result]:
        """Run the stage as one job. Spark reruns a lost executor's tasks."""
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
            job = partial(run_job, failures)
            outcomes = run_jobs(self.context, stage.name, job, sum(stage.weights), stage.unit)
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
    """Choose the tasks that each Spark task runs: consecutive ones, of about equal weight together."""
    tasks = len(stage.tasks)
    count = max(slots, tasks // _TASKS_PER_BATCH)
    if stage.unit in _HEAVY_UNITS or tasks <= count:
        return [range(index, index + 1) for index in range(tasks)]
    *before, total = itertools.accumulate((weight + 1 for weight in stage.weights), initial=0)
    batch_of = [weight * count // total for weight in before]
    starts = [index for index in range(tasks) if index == 0 or batch_of[index] != batch_of[index - 1]]
    return [range(*ends) for ends in itertools.pairwise([*starts, tasks])]


def run_jobs(
    context: SparkContext, name: str, action: Callable[[], Result], total: int = 100, unit: str = "%"
) -> Result:
    """Call `action`, whose jobs Spark's event log and UI show as `name`. An interruption cancels them."""
    group = f"clickprep-{uuid.uuid4().hex}"

    def call() -> Result:  # on a thread of its own, as a job group belongs to a thread
        context.setJobGroup(group, f"clickprep: {name}", interruptOnCancel=True)
        return action()

    try:
        with progress(name, total, unit) as advance, ThreadPoolExecutor(1) as pool:
            future, shown = pool.submit(call), 0
            try:
                while not wait([future], _SECONDS_BETWEEN_LOOKS).done:
                    # Short of the total, as a query may have more to do after its largest stage.
                    if (done := int(0.99 * total * _share_done(context, group))) > shown:
                        advance(done - shown)
                        shown = done
                return future.result()
            finally:
                _cancel(context, group, future)
    except (Py4JError, PySparkException, ConnectionError) as error:
        log.debug(str(error))  # now, as it cannot be printed once the JVM has stopped
        raise _plain_error(name, error) from None


def _cancel(context: SparkContext, group: str, future: Future[Result]) -> None:
    while not future.done():  # a query may start another job after one is cancelled
        with suppress(Py4JError, ConnectionError):
            context.cancelJobGroup(group)
        wait([future], _SECONDS_BETWEEN_LOOKS)


def _share_done(context: SparkContext, group: str) -> float:
    """Give the progress of the Spark stage with the most tasks so far. In a query, that one reads the rows."""
    tracker = context.statusTracker()
    jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(group)))
    stages = list(filter(None, (tracker.getStageInfo(stage) for job in jobs for stage in job.stageIds)))
    most = max((stage.numTasks for stage in stages), default=0)
    return max((s.numCompletedTasks / most for s in stages if s.numTasks == most > 1), default=0)


@contextmanager
def refused_settings_explained() -> Iterator[None]:
    try:
        yield
    except (Py4JError, PySparkException) as error:
        raise InputError(f"Spark refuses a setting: {root_cause(error)}") from None


def root_cause(error: BaseException | str) -> str:
    """Pick the innermost exception's line out of a Java or Python trace."""
    text = str(error).strip()
    return (_CAUSE.findall(text) or text.splitlines() or [type(error).__name__])[-1][:500]


def _plain_error(name: str, error: BaseException) -> Exception:
    text = str(error)
    if re.search("No space left on device|Disk quota exceeded|File too large", text):
        return OSError(errno.ENOSPC, f"Spark ran out of disk space in stage `{name}`")
    advice = ""
    if "OutOfMemoryError" in text:
        advice = "; raise --memory-limit, or on a cluster spark.executor.memory"
    elif "ModuleNotFoundError" in text:
        advice = "; install clickprep for the executors' Python, which PYSPARK_PYTHON names"
    elif "FileNotFoundException" in text or "FILE_NOT_EXIST" in text:
        advice = "; input, scratch and output must have the same paths on every machine"
    return ClickprepError(f"Spark failed in stage `{name}`: {root_cause(error)}{advice}")
