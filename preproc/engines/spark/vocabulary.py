"""Counting and ranking the tokens of all columns in one query.

A range-partitioned sort orders them, so no task ranks a whole column. Each task numbers its own tokens,
and the driver, which sees only how many each has, works out what to add to make ids of them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import pyarrow.parquet as pq
from pyspark.sql import DataFrame, Row, functions

from preproc.engines.contract import RankedColumn
from preproc.engines.spark.cluster import (
    FILE_NAME,
    Cluster,
    checksum_table,
    read_lookup,
    table_in,
    write_lookup,
    write_table,
)
from preproc.engines.spark.remote import KeptTokens
from preproc.features.limits import TokenLimit
from preproc.vocabulary.files import first_id
from preproc.work.receipts import TaskFolder

_RANKED = "position long, column int, count long, token string, tokens long"
_SHIFTS = ("part", "of_column", "shift", "stop")  # an id is a position below `stop`, plus `shift`
_PART_BITS = 33  # monotonically_increasing_id puts the partition above these
_BYTES_PER_ENTRY = 80  # in a join's hash table, beside the token


@dataclass(frozen=True)
class RankedVocabulary:
    folder: Path
    columns: list[RankedColumn]
    sizes: list[int]  # per column, its bytes as a hash table

    def frame(self, cluster: Cluster) -> DataFrame:
        """`column`, `token` and `id`."""
        ranked = cluster.read_parquet(_RANKED, table_in(self.folder))
        shifts = read_lookup(cluster, self.folder / "shifts.parquet", _SHIFTS)
        matches = functions.expr(f"part = shiftright(position, {_PART_BITS}) and of_column = column")
        kept = ranked.join(shifts, matches).where("position < stop")
        return kept.selectExpr("column", "token", "cast(position + shift as int) as id")


@dataclass(frozen=True)
class SavedVocabulary:
    files: Sequence[Path]
    columns: Sequence[RankedColumn] = ()

    @property
    def sizes(self) -> list[int]:
        return [_table_bytes(file) for file in self.files]

    def frame(self, cluster: Cluster) -> DataFrame:
        """The ids are ranks from 1, whatever id a file starts at."""
        frames = [
            cluster.read_parquet("token string, id int", file).selectExpr(
                f"{index} as column", "token", f"id - {first_id(file) - 1} as id"
            )
            for index, file in enumerate(self.files)
        ]
        return reduce(DataFrame.union, frames)


def explode_tokens(rows: DataFrame, columns: Sequence[int], *others: str) -> DataFrame:
    """A row of `others`, `column` and `token` for each token that is present."""
    tokens = ", ".join(f"token_{index}" for index in columns)
    exploded = rows.selectExpr(*others, f"posexplode(array({tokens})) as (place, token)")
    is_all = list(columns) == list(range(len(columns)))
    column = "place" if is_all else f"array({', '.join(map(str, columns))})[place]"
    return exploded.where("octet_length(token) > 0").selectExpr(*others, f"{column} as column", "token")


def rank_tokens(
    cluster: Cluster, rows: DataFrame, limits: Sequence[TokenLimit], task: TaskFolder
) -> RankedVocabulary:
    def rank() -> list[Row]:
        write_table(_ranked(rows, limits), task)
        ranked = cluster.read_parquet(_RANKED, table_in(task.draft)).selectExpr("*", f"{FILE_NAME} as file")
        measures = ("min(position) as first", "sum(tokens) as tokens", "sum(octet_length(token)) as bytes")
        return ranked.groupBy("file", "column", "count").agg(*map(functions.expr, measures)).collect()

    runs: list[list[Row]] = [[] for _ in limits]
    for run in sorted(cluster.query("count and rank", rank), key=lambda run: run["first"]):
        runs[run["column"]].append(run)
    columns, sizes, shifts = [], [], []
    for index, limit in enumerate(limits):
        ranges, size = _kept_ranges(runs[index], limit, table_in(task.final))
        histogram = Counter[int]()
        for run in runs[index]:
            histogram[run["count"]] += run["tokens"]
        columns.append(RankedColumn(dict(histogram), KeptTokens(ranges)))
        sizes.append(size)
        shifts += _shifts(index, ranges)
    write_lookup(task.draft / "shifts.parquet", _SHIFTS, shifts)
    checksum_table(cluster, task)
    return RankedVocabulary(task.final, columns, sizes)


def _ranked(rows: DataFrame, limits: Sequence[TokenLimit]) -> DataFrame:
    """In id order. Rare tokens matter only to the histogram, so those of one count share a nameless row."""
    counts = explode_tokens(rows, range(len(limits))).groupBy("column", "token").count()
    least = f"array({', '.join(f'{limit.min_count}L' for limit in limits)})[column]"
    named = counts.selectExpr("column", "count", f"if(count >= {least}, token, null) as token")
    merged = named.groupBy("column", "count", "token").agg(functions.expr("count(1) as tokens"))
    ordered = merged.orderBy("column", functions.desc("count"), "token")
    return ordered.selectExpr("monotonically_increasing_id() as position", "*")


def _kept_ranges(
    runs: Sequence[Row], limit: TokenLimit, table: Path
) -> tuple[list[tuple[Path, int, int]], int]:
    """The positions in each file that get ids, and their bytes as a hash table."""
    ranges: dict[str, tuple[Path, int, int]] = {}
    kept = size = 0
    for run in runs:
        taken = run["tokens"] if limit.max_tokens is None else min(run["tokens"], limit.max_tokens - kept)
        if run["count"] < limit.min_count or not taken:
            break
        start = ranges[run["file"]][1] if run["file"] in ranges else run["first"]
        ranges[run["file"]] = (table / run["file"], start, run["first"] + taken)
        kept += taken
        size += taken * (_BYTES_PER_ENTRY + run["bytes"] // run["tokens"])
    return list(ranges.values()), size


def _shifts(column: int, ranges: Sequence[tuple[Path, int, int]]) -> list[tuple[int, ...]]:
    shifts, next_id = {}, 1
    for _, start, stop in ranges:  # a partition's later files continue its positions, so they share its shift
        shifts[start >> _PART_BITS] = (start >> _PART_BITS, column, next_id - start, stop)
        next_id += stop - start
    return list(shifts.values())


def _table_bytes(file: Path) -> int:
    footer = pq.read_metadata(file)
    stored = sum(footer.row_group(index).total_byte_size for index in range(footer.num_row_groups))
    return int(stored + footer.num_rows * _BYTES_PER_ENTRY)
