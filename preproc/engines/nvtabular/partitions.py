"""Logs as clean Parquet in scratch, and the partitions in which the Workflow takes them."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from clickprep_core.tasks import heartbeat
from preproc.engines.clean_parquet import convert_shard, token_names
from preproc.engines.nvtabular.spelling import Spelling, longest
from preproc.work.receipts import TaskFolder
from preproc.work.shards import ShardReport, TokenShard
from preproc.work.sizing import group_by_size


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
                tables.append(
                    source.read_row_groups([group.index for group in groups], columns, use_threads=False)
                )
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
    return [
        Partition(
            partition.row_groups, partition.first_ordinal, min(partition.rows, rows - partition.first_ordinal)
        )
        for partition in partitions
        if partition.first_ordinal < rows
    ]
