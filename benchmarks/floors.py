"""CPU time that a GPU cannot take from Spark or NVTabular. Each is a lower bound, and needs no GPU."""

from __future__ import annotations

import shutil
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import clickprep
from benchmarks.cases import warm_up_this_process
from benchmarks.measure import with_cpu_seconds
from benchmarks.workload import arguments, day_files
from clickprep_core.tasks import run_on_threads
from preproc.engines.clean_parquet import SHARD_ROWS, number_names, token_names
from preproc.engines.nvtabular.partitions import Spelling, clean_shard, cut_into_partitions
from preproc.engines.spark.sql_engine import SqlEngine
from preproc.pipeline.fused import fused_job
from preproc.planning.planner import plan
from preproc.work.receipts import ResumableTask
from preproc.work.stages import cut_into_shards

_PARTITION_BYTES = 200_000_000


def _local(days: Path, output: Path) -> float:
    return with_cpu_seconds(lambda: clickprep.prepare(days, output, workers=1))[1]


def _spark(days: Path, output: Path) -> float:
    """The Python tasks after the queries, run here so that they can be timed apart from the JVM."""
    seconds = []

    def run_here(_: SqlEngine, stage: Any) -> Any:
        results, spent = with_cpu_seconds(lambda: run_on_threads(stage, 1))
        seconds.append(spent)
        return results

    with patch.object(SqlEngine, "run", run_here):
        clickprep.prepare(days, output, engine="spark", conf={"spark.clickprep.plans": "sql"})
    return sum(seconds)


def _nvtabular(days: Path, output: Path) -> float:
    """The conversion, one read to count and one to encode, and the dense rule."""
    job = fused_job(plan(days, output).pipeline)
    numbers = number_names(job.features.number_count)
    spellings = dict.fromkeys(token_names(job.token_count), Spelling.KEYS)

    def work() -> None:
        shards = enumerate(cut_into_shards(job.source, SHARD_ROWS))
        clean = [
            ResumableTask(output / str(at), partial(clean_shard, shard, len(numbers), job.token_count))()
            for at, shard in shards
        ]
        for partition in cut_into_partitions(clean, _PARTITION_BYTES):
            partition.read(list(spellings), spellings)
            table = partition.read([*numbers, *spellings], spellings)
            job.features.values_of_columns([table[name].to_numpy() for name in numbers], len(table))

    return with_cpu_seconds(work)[1]


def main() -> None:
    options = arguments(__doc__, rows=1_000_000)
    days, output, rows = day_files(options.folder, options.rows), options.folder / "output", options.rows
    cases = {
        "Local: the whole job": _local,
        "Spark's SQL plans: vocabulary files, shuffle and write": _spark,
        "NVTabular: conversion, reads, keys and dense rule": _nvtabular,
    }
    warm_up_this_process(days, output)
    print("| | CPU time for a million rows |\n|---|---|")
    for name, case in cases.items():
        try:
            case(days / "day_0", output)  # loads or compiles its kernels
            shutil.rmtree(output)
            print(f"| {name} | {case(days, output) / rows * 1e6:.2f} s |", flush=True)
        finally:
            shutil.rmtree(output, ignore_errors=True)


if __name__ == "__main__":
    main()
