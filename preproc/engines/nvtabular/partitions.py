"""Logs as clean Parquet in scratch, and the partitions in which the Workflow takes them.

A column of tokens up to 8 bytes long becomes exact 64-bit keys: they group several times faster than
strings, and escape cuDF's limit of 2 GB per string column. Other columns stay strings, with NUL escaped,
as pandas compares only what precedes it. Missing is 0 or the empty string, because Categorify fails on a
column of nulls.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from clickprep_core.tasks import heartbeat
from clickprep_core.text.arrow_keys import SLACK, arrow_tokens, keys_of
from preproc.engines.clean_parquet import convert_shard, token_names
from preproc.work.receipts import TaskFolder
from preproc.work.sizing import group_by_size
from preproc.work.stages import ShardReport, TokenShard

_KEY_BYTES = 8
_ESCAPES = (("\x01", "\x01b"), ("\x00", "\x01a"))


@dataclass(frozen=True)
class RowGroup:
    file: Path
    index: int
    rows: int
    size: int  # bytes in memory


@dataclass(frozen=True)
class CleanShard:
    report: ShardReport
    file: Path
    row_groups: tuple[RowGroup, ...]
    longest_tokens: tuple[int, ...]  # bytes, per token column


@dataclass(frozen=True)
class Partition:
    """Consecutive rows; there is at least one."""

    row_groups: tuple[RowGroup, ...]
    first_ordinal: int
    rows: int  # fewer than the row groups hold, where the counted rows end

    def read(self, columns: list[str], spellings: dict[str, Spelling]) -> pa.Table:
        tables = []
        for file, groups in itertools.groupby(self.row_groups, lambda group: group.file):
            with pq.ParquetFile(file) as source:
                indexes = [group.index for group in groups]
                tables.append(source.read_row_groups(indexes, columns, use_threads=False))
        table = pa.concat_tables(tables).slice(0, self.rows)
        return pa.table({n: spellings[n].spell(table[n]) if n in spellings else table[n] for n in columns})


def clean_shard(shard: TokenShard, numbers: int, tokens: int, folder: TaskFolder) -> CleanShard:
    report = convert_shard(shard, numbers, tokens, folder.draft, "rows")
    file = folder.final / "rows.parquet"
    names = token_names(tokens)
    groups, lengths = [], [0] * len(names)
    with pq.ParquetFile(folder.draft / file.name) as source:
        for index in range(source.num_row_groups):
            heartbeat()
            table = source.read_row_group(index, names, use_threads=False)
            lengths = [max(length, longest(table[name])) for length, name in zip(lengths, names, strict=True)]
            rows = source.metadata.row_group(index).num_rows
            groups.append(RowGroup(file, index, rows, table.nbytes + 8 * rows * (1 + numbers)))
    return CleanShard(report, file, tuple(group for group in groups if group.rows), tuple(lengths))


def cut_into_partitions(shards: Sequence[CleanShard], size: int) -> list[Partition]:
    groups = [group for shard in shards for group in shard.row_groups]
    partitions, ordinal = [], 0
    for run in group_by_size([group.size for group in groups], size):
        partitions.append(Partition(tuple(groups[run]), ordinal, sum(group.rows for group in groups[run])))
        ordinal += partitions[-1].rows
    return partitions


def first_rows(partitions: Sequence[Partition], rows: int) -> list[Partition]:
    wanted = (each for each in partitions if each.first_ordinal < rows)
    return [replace(each, rows=min(each.rows, rows - each.first_ordinal)) for each in wanted]


class Spelling(Enum):
    """The form in which Categorify gets a column. A member's value is that of a missing token."""

    KEYS = 0
    STRINGS = ""

    @classmethod
    def for_longest(cls, token_bytes: int) -> Spelling:
        return cls.KEYS if token_bytes <= _KEY_BYTES else cls.STRINGS

    @property
    def type(self) -> pa.DataType:
        return pa.int64() if self is Spelling.KEYS else pa.string()

    def spell(self, tokens: pa.ChunkedArray) -> pa.ChunkedArray:
        tokens = pc.fill_null(tokens, "")
        if self is Spelling.KEYS:
            return pa.chunked_array([pa.array(keys_of([chunk])[0]) for chunk in tokens.chunks], self.type)
        for plain, escaped in _ESCAPES:
            tokens = pc.replace_substring(tokens, plain, escaped)
        return tokens

    def tokens(self, values: pa.Array) -> pa.Array:
        """The inverse of `spell`, for tokens that are not missing."""
        if self is Spelling.KEYS:
            return arrow_tokens(np.array(values, np.int64), np.zeros(SLACK, np.uint8))
        for plain, escaped in reversed(_ESCAPES):
            values = pc.replace_substring(values, escaped, plain)
        return values


def longest(tokens: pa.Array) -> int:
    return pc.max(pc.binary_length(tokens)).as_py() or 0
