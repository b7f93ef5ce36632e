"""A log (one input file with its reader and columns), the shards in which it is read, and their bad rows."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar, cast

import numpy as np
import pyarrow as pa

from clickprep_core.arrow_arrays import plain_array
from clickprep_core.errors import InputError, column_place
from clickprep_core.tasks import heartbeat
from clickprep_core.text.dialect import Columns
from clickprep_core.text.lines import lines_before
from clickprep_core.text.reader import Block
from clickprep_core.text.source import Source
from preproc.logs.discovery.patterns import partition_of
from preproc.logs.raw_block import RawBlock
from preproc.logs.values import Findings, ValueRules
from preproc.work.stages import ShardReport

SAMPLED_ROWS = 32_000  # of all logs, for guesses and checks
_BAD_ROWS_BEFORE_GIVING_UP = 10_000

AnyBlock = TypeVar("AnyBlock", bound=Block | RawBlock)
Converted = TypeVar("Converted")


class LogReader(ABC):
    """Reads one file of some form. It is a frozen dataclass of what was found out about that file."""

    may_be_empty = False  # whether a file without rows is usual for the form
    footer_bytes = 0  # the memory that every task needs for the file's description of itself

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...] | None:
        """The names of all the file's columns, if it has any."""

    @property
    def width(self) -> int:
        return len(self.names or ())

    @abstractmethod
    def describe(self) -> str:
        """Name the form for the user."""

    @abstractmethod
    def extent(self, source: Source) -> range:
        """Give the places at which a shard may begin, such as bytes or row groups. Empty if there is only the start."""

    @abstractmethod
    def arrays(self, shard: Shard, positions: Sequence[int]) -> Generator[RawBlock]:
        """Read these columns as they are stored. Lines are numbered within the shard."""

    def blocks(self, shard: Shard) -> Generator[Block]:
        """Read the log's labels, numbers and tokens. None of them is a folder's key. Faults are not yet handled."""
        return _as_blocks(self.arrays(shard, shard.log.positions), shard.log.columns)

    def lines_before(self, shard: Shard) -> int:
        return lines_before(shard.log.source, shard.start)

    def carried(self, position: int, array: pa.Array, findings: Findings) -> pa.Array:
        """Give a column the one type that it has in all blocks."""
        return array


@dataclass(frozen=True)
class BadRowRule:
    skips: bool = False
    gives_up: bool = True  # on a shard in which most rows are bad


@dataclass(frozen=True)
class ReadBudget:
    """What each task may spend on reading more quickly, beyond its usual buffers."""

    bytes: int = 0
    threads: int = 1  # of all the tasks in its process


@dataclass(frozen=True)
class Log:
    source: Source
    reader: LogReader
    estimated_rows: int
    rules: ValueRules
    # The wanted positions: in the file and, from `width` on, in `partition`.
    columns: Columns = field(default_factory=Columns)
    bad_rows: BadRowRule = field(default_factory=BadRowRule)
    day: str | None = None
    split: str | None = None  # if the user named one for it
    max_rows: int | None = None  # read no more than this
    marks_missing: bool = False  # whether reading notes which tokens are missing: see ShardReport
    read_budget: ReadBudget = field(default_factory=ReadBudget, repr=False)  # the rows do not depend on it

    @property
    def form(self) -> str:
        """Its compression and form, in words for the user."""
        layers = (layer for layer in self.source.packing if layer != "parquet")
        return " ".join([*layers, self.reader.describe()])

    @property
    def width(self) -> int:
        return self.reader.width

    @property
    def positions(self) -> tuple[int, ...]:
        return *self.columns.labels, *self.columns.numbers, *self.columns.tokens

    @property
    def partition(self) -> dict[str, str]:
        """All `key=value` folders of its path, outermost first. A missing value is empty."""
        return partition_of(self.source.name)

    @property
    def reads_partition(self) -> bool:
        return any(at >= self.width for at in self.positions)

    def column_name(self, position: int) -> str:
        if position >= self.width:
            return f"folder key {list(self.partition)[position - self.width]}"
        return column_place(position, self.reader.names)

    def first_block(self, position: int) -> RawBlock | None:
        """Read the start of one column, as a sample."""
        shard = Shard(replace(self, columns=Columns(tokens=(position,))), 0)
        with closing(self.reader.arrays(shard, [position])) as blocks:
            return next(blocks, None)


@dataclass(frozen=True)
class Shard:
    """Part of a log: the lines that begin in a range of bytes, or a range of Parquet row groups."""

    log: Log
    log_index: int = field(repr=False)  # the rows do not depend on it
    start: int = 0
    stop: int | None = None
    share: float = 1.0  # of the log

    @property
    def stored_bytes(self) -> int:
        return int(self.log.source.size * self.share)

    @property
    def estimated_rows(self) -> int:
        return int(self.log.estimated_rows * self.share)

    def cut(self, rows: int) -> list[Shard]:
        """Give pieces of about `rows` rows, in order. Compressed text cannot be cut, so it stays whole."""
        log, extent = self.log, self.log.reader.extent(self.log.source)
        first = max(self.start, extent.start)
        length = (self.stop or extent.stop) - first
        count = 1 if log.max_rows is not None else max(1, min(length, round(self.estimated_rows / rows)))
        cuts = [first + length * number // count for number in range(1, count)]
        ranges = zip([self.start, *cuts], [*cuts, self.stop], strict=True)
        return [Shard(log, self.log_index, *ends, self.share / count) for ends in ranges]

    def blocks(self, report: ShardReport, bad_rows_file: Path) -> Generator[Block]:
        """Read the good rows as labels, numbers and tokens."""
        log, is_whole = self.log, not self.log.reads_partition  # the file holds all the columns
        blocks = log.reader.blocks(self) if is_whole else _as_blocks(self._with_partition(), log.columns)
        for block in self.good_rows(blocks, report, bad_rows_file):
            if log.marks_missing:
                report.missing_file = f"{bad_rows_file.name}.missing"
                with bad_rows_file.with_name(report.missing_file).open("ab") as file:
                    file.write(np.packbits(block.keys[:, : len(block)].T == 0, axis=1).tobytes())
            yield block

    def raw_blocks(self) -> Generator[RawBlock]:
        """Read the wanted columns as arrays. Pass the blocks through `good_rows`, which handles their faults."""

        def plain(block: RawBlock) -> RawBlock:
            arrays = list(map(plain_array, block.arrays))
            return block.with_arrays(arrays, block.places).with_binary_labels(self.log.columns)

        return map_blocks(plain, self._with_partition())

    def good_rows(
        self, blocks: Generator[AnyBlock], report: ShardReport, bad_rows_file: Path
    ) -> Generator[AnyBlock]:
        """The one read loop: it reports each block, deals with its bad rows, and stops at `max_rows`."""
        wanted, offset = self.log.max_rows, self.start
        with closing(blocks):
            for block in blocks:
                if wanted is not None and report.rows + len(block) >= wanted:
                    block = cast(AnyBlock, block.first_rows(wanted - report.rows))
                self.add_to_report(block, report, bad_rows_file)
                heartbeat(block.stored_offset - offset)
                offset = block.stored_offset
                if len(block):
                    yield block
                if report.rows == wanted:
                    return

    def add_to_report(self, block: Block | RawBlock, report: ShardReport, bad_rows_file: Path) -> None:
        """A bad row is an InputError, or under `skip` is appended to `bad_rows_file`."""
        report.rows += len(block)
        report.clicks += block.clicks
        report.lines = block.next_line - 1
        report.bad_rows += len(block.faults)
        if not block.faults:
            return
        rule, first = self.log.bad_rows, block.faults[0]
        if not rule.skips:
            raise self.error_at(first.line, first.reason)
        if fatal := next((fault for fault in block.faults if fault.is_fatal), None):
            raise self.error_at(fatal.line, fatal.reason)
        # The share over all logs is checked later; this only ends a hopeless run early.
        if rule.gives_up and report.bad_rows > max(_BAD_ROWS_BEFORE_GIVING_UP, report.rows):
            reason = f"{first.reason}; most rows here are bad, which is too many to skip"
            raise self.error_at(first.line, reason)
        report.bad_rows_file = bad_rows_file.name
        with bad_rows_file.open("a", encoding="utf-8") as file:
            for fault in block.faults:
                text = fault.text.decode(errors="backslashreplace")
                file.write(json.dumps({"line": fault.line, "reason": fault.reason, "text": text}) + "\n")

    def error_at(self, line: int, reason: str) -> InputError:
        """`line` is counted within the shard."""
        return InputError(f"{self.log.source.name}:{line + self.log.reader.lines_before(self)}: {reason}")

    def _with_partition(self) -> Generator[RawBlock]:
        """Read the wanted columns. Every row gets the values of its `key=value` folders."""
        log = self.log
        values = (pa.scalar(value or None, pa.string()) for value in log.partition.values())
        keys = dict(enumerate(values, log.width))
        blocks = log.reader.arrays(self, [at for at in log.positions if at < log.width])
        return with_constants(blocks, log, log.positions, keys)


def with_constants(
    blocks: Generator[RawBlock], log: Log, positions: Sequence[int], constants: Mapping[int, pa.Scalar]
) -> Generator[RawBlock]:
    """Insert constant columns into blocks that hold the other columns at `positions`."""
    if constants.keys().isdisjoint(positions):
        return blocks
    places = list(map(log.column_name, positions))

    def completed(block: RawBlock) -> RawBlock:
        stored = iter(block.arrays)
        arrays = [
            pa.repeat(constants[at], len(block)) if at in constants else next(stored) for at in positions
        ]
        return block.with_arrays(arrays, places)

    return map_blocks(completed, blocks)


def map_blocks(convert: Callable[[AnyBlock], Converted], blocks: Generator[AnyBlock]) -> Generator[Converted]:
    """Do as `map` does, but closing the result also closes `blocks`, and with them the file."""
    with closing(blocks):
        yield from map(convert, blocks)


def _as_blocks(blocks: Generator[RawBlock], columns: Columns) -> Generator[Block]:
    return map_blocks(lambda block: block.with_binary_labels(columns).as_block(columns), blocks)
