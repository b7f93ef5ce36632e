"""Running stages of tasks that leave receipts, on any engine."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

from clickprep_core.tasks import Result, Runner, Stage
from preproc.work.receipts import RECEIPT, ResumableTask, TaskFolder
from preproc.work.scratch import Scratch
from preproc.work.shards import ShardReport, ShardResult, TokenSource, group_shards
from preproc.work.sizing import Sizing

AnyChunk = TypeVar("AnyChunk")


@dataclass(frozen=True)
class ShardsRead(Generic[AnyChunk]):
    """What a reading task gives: a report for each of its shards, and their rows in order."""

    reports: list[ShardReport]
    chunks: list[AnyChunk]


@dataclass(frozen=True)
class Stages:
    runner: Runner
    scratch: Scratch
    sizing: Sizing

    @classmethod
    def of(cls, runner: Runner, scratch: Scratch, rows: int, fields: int) -> Stages:
        return cls(runner, scratch, Sizing.choose(rows, fields, runner.slots, runner.task_bytes))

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
        results = iter(self.runner.run(stage) if tasks else ())
        return [list(itertools.islice(results, len(group))) for group in groups]

    def read(
        self, name: str, source: TokenSource, work: partial[ShardsRead[AnyChunk]], settings: object
    ) -> tuple[list[ShardResult], list[AnyChunk]]:
        """Run `work(shards, task)` over the whole source. `settings` are all that its results depend on."""
        groups = group_shards(source, self.sizing)
        # Receipts outlive a change to other logs, or to settings that act only after counting.
        settings = work.func.__module__, settings, self.sizing
        folders = [self.scratch.of_input(group, settings) for group in groups]
        self.scratch.keep_only_inputs(folders)
        unread = [
            shard
            for folder, group in zip(folders, groups, strict=True)
            if not (folder / RECEIPT).exists()
            for shard in group
        ]
        with source.unpacked(unread, self.runner, self.scratch) as with_unpacked_source:
            tasks = [
                ResumableTask(folder, partial(work, list(map(with_unpacked_source, group))))
                for folder, group in zip(folders, groups, strict=True)
            ]
            weights = [sum(shard.stored_bytes for shard in group) for group in groups]
            counted = self.runner.run(Stage(name, tasks, weights, "B"))
        results = [
            ShardResult(shard, report, folder)
            for group, folder, each in zip(groups, folders, counted, strict=True)
            for shard, report in zip(group, each.reports, strict=True)
        ]
        return results, [chunk for each in counted for chunk in each.chunks]
