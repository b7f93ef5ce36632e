"""The serial share of a job that is cut for 64 workers, and what it leaves of 64 cores.

Tasks run in worker processes, as they would there, but only as many at once as this machine has cores.
"""

from __future__ import annotations

import heapq
import shutil
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import clickprep
from benchmarks.cases import warm_up_this_process
from benchmarks.measure import with_cpu_seconds
from benchmarks.workload import arguments, day_files
from clickprep_core.machine import worker_count
from clickprep_core.tasks import Stage
from preproc.engines.local import LocalEngine
from preproc.work import scratch
from preproc.work.files import MOST_PENDING, delete_folder

_WORKERS = 64
_MEMORY_LIMIT = "64GB"  # the default on a machine of 128 GB
_DISK_BYTES_PER_ROW = 420  # text, scratch and output


@dataclass
class Trace:
    """In CPU seconds, but for the last."""

    tasks: dict[str, list[float]] = field(default_factory=dict)  # by stage
    main: float = 0  # all threads of the main process
    handing_out: float = 0  # of that, during stages
    freeing: float = 0  # of that, on the threads that free scratch files at the end
    freeing_by_clock: float = 0


def trace_job(days: Path, output: Path) -> Trace:
    trace, run = Trace(), LocalEngine.run

    def run_traced(engine: LocalEngine, stage: Stage[Any]) -> list[Any]:
        timed = replace(stage, tasks=[partial(with_cpu_seconds, task) for task in stage.tasks])
        fitting = replace(engine, slots=min(worker_count(None), _WORKERS))
        results, seconds = with_cpu_seconds(partial(run, fitting, timed))
        trace.handing_out += seconds
        trace.tasks[stage.name] = [seconds for _, seconds in results]
        return [result for result, _ in results]

    def delete_traced(folder: Path) -> None:
        started, own_before = time.perf_counter(), time.thread_time()
        _, seconds = with_cpu_seconds(partial(delete_folder, folder))
        trace.freeing = seconds - (time.thread_time() - own_before)
        trace.freeing_by_clock = time.perf_counter() - started

    with patch.object(LocalEngine, "run", run_traced), patch.object(scratch, "delete_folder", delete_traced):
        job = partial(clickprep.prepare, days, output, workers=_WORKERS, memory_limit=_MEMORY_LIMIT)
        _, trace.main = with_cpu_seconds(job)
    return trace


def replayed_seconds(tasks: Sequence[float]) -> float:
    """Each task goes, in order, to the worker that is free first."""
    free_at = [0.0] * _WORKERS
    for seconds in tasks:
        heapq.heapreplace(free_at, free_at[0] + seconds)
    return max(free_at)


def print_trace(trace: Trace) -> None:
    rows = [
        (f"{name}, {len(own)} tasks", sum(own), replayed_seconds(own)) for name, own in trace.tasks.items()
    ]
    rows.append((f"free scratch, {MOST_PENDING} threads", trace.freeing, trace.freeing / MOST_PENDING))
    serial = {
        "handing out tasks": trace.handing_out,
        "the rest": trace.main - trace.handing_out - trace.freeing,
    }
    rows += [(f"Serial: {name}", seconds, seconds) for name, seconds in serial.items()]
    total, replayed = sum(row[1] for row in rows), sum(row[2] for row in rows)
    print(f"| | CPU time | Replayed on {_WORKERS} cores |\n|---|---|---|")
    for name, measured, own in [*rows, ("All", total, replayed)]:
        print(f"| {name} | {measured:.2f} s | {own:.2f} s |")
    print(
        f"\nSerial share: {sum(serial.values()) / total:.2%}; the replay is {total / replayed:.0f} times one core"
    )
    print(f"By the clock, freeing scratch took {trace.freeing_by_clock:.1f} s")


def main() -> None:
    options = arguments(__doc__, rows=100_000_000)
    folder, rows, output = options.folder, options.rows, options.folder / "output"
    folder.mkdir(parents=True, exist_ok=True)
    if shutil.disk_usage(folder).free < (need := rows * _DISK_BYTES_PER_ROW):
        print(f"Serial share: not measured, as it needs {need / 1e9:.0f} GB of disk")
        return
    days = day_files(folder, rows)
    if not clickprep.plan(
        days, output, workers=_WORKERS, memory_limit=_MEMORY_LIMIT
    ).placement.uses_processes:
        print(f"Serial share: not measured, as {rows:,} rows are too few for {_WORKERS} worker processes")
        return
    warm_up_this_process(day_files(folder, 10_000), output)
    print_trace(trace_job(days, output))
    shutil.rmtree(output)


if __name__ == "__main__":
    main()
