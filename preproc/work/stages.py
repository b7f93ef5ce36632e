"""The stages of a map-reduce over scratch files, whatever device does the work in its tasks."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from clickprep_core.errors import InputError
from clickprep_core.tasks import Result, Stage
from preproc.engines.contract import Engine
from preproc.job import Job
from preproc.logs.log import Log, Shard, cut_into_shards, group_by_size
from preproc.logs.reading import ShardReport, ShardResult
from preproc.logs.unpacking import unpacking
from preproc.work.receipts import RECEIPT, ResumableTask, TaskFolder
from preproc.work.scratch import Scratch
from preproc.work.sizing import Sizing

MAX_ID = np.iinfo(np.int32).max - 2

AnyChunk = TypeVar("AnyChunk")


@dataclass(frozen=True)
class Counted(Generic[AnyChunk]):
    """What a count task gives: a report for each of its shards, and their rows in order."""

    reports: list[ShardReport]
    chunks: list[AnyChunk]


@dataclass(frozen=True)
class Stages:
    engine: Engine
    scratch: Scratch
    sizing: Sizing

    @classmethod
    def of(cls, job: Job, scratch: Scratch, engine: Engine) -> Stages:
        rows = sum(log.estimated_rows for log in job.logs)
        return cls(engine, scratch, Sizing.choose(rows, job.field_count, engine.slots, engine.task_bytes))

    def run(
        self,
        name: str,
        groups: Sequence[Sequence[Callable[[TaskFolder], Result]]],
        weights: Sequence[int] = (),
    ) -> list[list[Result]]:
        """Run groups of tasks as one stage, each task with a receipt; the results keep the grouping."""
        works = list(itertools.chain(*groups))
        tasks = [ResumableTask(self.scratch.of_job(name, index), work) for index, work in enumerate(works)]
        stage = Stage(name, tasks, weights or [1] * len(tasks), "tokens" if weights else "tasks")
        results = iter(self.engine.run(stage) if tasks else ())
        return [list(itertools.islice(results, len(group))) for group in groups]

    def count_only_first(
        self, rows: int, chunks: Sequence[Any], ordinals: Sequence[int], recount: Callable[..., Any]
    ) -> tuple[list[Any], int]:
        """Each chunk's dictionaries, and how many chunks hold the first `rows`.

        If those end inside a chunk, `recount(chunk, its rows)` makes the task that counts that one again.
        """
        by_chunk = [chunk.dictionaries for chunk in chunks]
        counted = sum(ordinal < rows for ordinal in ordinals[:-1])
        if ordinals[counted] > rows:
            task = recount(chunks[counted - 1], rows - ordinals[counted - 1])
            [[by_chunk[counted - 1]]] = self.run("count train", [[task]])
        return by_chunk, counted

    def read_logs(
        self, name: str, logs: Sequence[Log], work: partial[Counted[AnyChunk]], settings: object
    ) -> tuple[list[ShardResult], list[AnyChunk]]:
        """Run `work(shards, task)` over all logs. `settings` are all that its results depend on."""
        groups = group_shards(logs, self.sizing)
        # Receipts outlive a change to other logs, or to settings that act only after counting.
        settings = work.func.__module__, settings, self.sizing
        folders = [
            self.scratch.of_input([replace(shard, log_index=0) for shard in group], settings)
            for group in groups
        ]
        self.scratch.keep_only_inputs(folders)
        unread = [
            shard
            for folder, group in zip(folders, groups, strict=True)
            if not (folder / RECEIPT).exists()
            for shard in group
        ]
        with unpacking(unread, self.scratch, self.engine.run, self.engine.slots) as quickened:
            tasks = [
                ResumableTask(folder, partial(work, list(map(quickened, group))))
                for folder, group in zip(folders, groups, strict=True)
            ]
            weights = [sum(shard.stored_bytes for shard in group) for group in groups]
            counted = self.engine.run(Stage(name, tasks, weights, "B"))
        results = [
            ShardResult(shard, report, folder)
            for group, folder, each in zip(groups, folders, counted, strict=True)
            for shard, report in zip(group, each.reports, strict=True)
        ]
        return results, [chunk for each in counted for chunk in each.chunks]


def joined_histogram(histograms: Iterable[dict[int, int]]) -> dict[int, int]:
    joined: Counter[int] = Counter()
    for histogram in histograms:
        joined.update(histogram)
    return dict(joined)


def require_ids_fit(column: int, tokens: int) -> None:
    if tokens > MAX_ID:
        raise InputError(
            f"token column {column} keeps more tokens than int32 ids allow; raise its frequency limit"
        )


def group_shards(logs: Sequence[Log], sizing: Sizing) -> list[list[Shard]]:
    """What each count task reads."""
    shards, left = [], sum(log.estimated_rows for log in logs)
    for shard in cut_into_shards(logs, sizing.task_rows):
        left -= shard.estimated_rows
        rows = sizing.next_task_rows(left)
        shards += shard.cut(rows) if rows < sizing.task_rows else [shard]
    return [shards[at] for at in group_by_size([s.estimated_rows for s in shards], sizing.next_task_rows)]
