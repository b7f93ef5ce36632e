"""What the first stage of a job reads: a source of rows, in shards. Logs are one source, and derived tokens another."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from clickprep_core.tasks import Runner
from clickprep_core.text.reader import Block
from preproc.work.scratch import Scratch
from preproc.work.sizing import Sizing, group_by_size


@dataclass
class ShardReport:
    """What reading a shard found; complete once its blocks are exhausted."""

    rows: int = 0
    clicks: int = 0
    lines: int = 0  # with blank lines, and any header
    bad_rows: int = 0
    bad_rows_file: str | None = None  # JSON lines, numbered within the shard
    cut_token: str | None = None  # the last line has no newline, and ends in this unusually short token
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
