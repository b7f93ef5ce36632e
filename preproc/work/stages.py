"""Running a job in stages that resume, and the `TokenSource` whose shards the first stage reads."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, Protocol, TypeVar

from clickprep_core.tasks import Result, Runner, Stage
from clickprep_core.text.reader import Block
from preproc.work.receipts import RECEIPT, ResumableTask, TaskFolder
from preproc.work.scratch import Scratch
from preproc.work.sizing import Sizing, group_by_size

AnyChunk = TypeVar("AnyChunk")


@dataclass
class ShardReport:
    """What reading a shard found. It is complete once the last block has been read."""

    rows: int = 0
    clicks: int = 0
    lines: int = 0  # with blank lines, and any header
    bad_rows: int = 0
    bad_rows_file: str | None = None  # JSON lines, numbered within the shard
    missing_file: str | None = None  # a bit for each token of each row, if the log asks for that


class TokenShard(Protocol):
    """Consecutive rows that one task can read. Its `repr` says all that they depend on."""

    @property
    def estimated_rows(self) -> int: ...

    @property
    def stored_bytes(self) -> int: ...

    def cut(self, rows: int) -> Sequence[TokenShard]:
        """Give pieces of about `rows` rows in order, as far as it can be cut."""

    def blocks(self, report: ShardReport, bad_rows_file: Path) -> Generator[Block]:
        """Read the good rows. A bad row is an InputError, or is appended to `bad_rows_file`."""


@dataclass(frozen=True)
class ShardResult:
    shard: Any  # one of the source's own
    report: ShardReport
    folder: Path  # holds the report's files


class TokenSource(Protocol):
    """What an engine counts. A row's ordinal is its place, from 0, among the good rows of all shards in order."""

    @property
    def shards(self) -> Sequence[TokenShard]: ...

    def counted_rows(self, results: Sequence[ShardResult]) -> int:
        """Check what reading found, and say how many of the first rows a vocabulary is counted over."""

    def unpacked(
        self, shards: Sequence[Any], runner: Runner, scratch: Scratch
    ) -> AbstractContextManager[Callable[[Any], Any]]:
        """Yield a function that gives any of `shards` in a form that is quicker to read, while the body lasts."""


def estimated_rows(source: TokenSource) -> int:
    return sum(shard.estimated_rows for shard in source.shards)


def cut_into_shards(source: TokenSource, rows: int) -> list[TokenShard]:
    return [piece for shard in source.shards for piece in shard.cut(rows)]


def group_shards(source: TokenSource, sizing: Sizing) -> list[list[TokenShard]]:
    """Choose what each task reads."""
    shards, left = list[TokenShard](), estimated_rows(source)
    for shard in cut_into_shards(source, sizing.task_rows):
        left -= shard.estimated_rows
        rows = sizing.next_task_rows(left)
        shards += shard.cut(rows) if rows < sizing.task_rows else [shard]
    return [shards[at] for at in group_by_size([s.estimated_rows for s in shards], sizing.next_task_rows)]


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
        tasks = self.scratch.tasks(name, itertools.chain(*groups))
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
