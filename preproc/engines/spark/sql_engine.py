"""The GPU's path: SQL plans. Each leaves a table and a receipt, so a rerun starts after the last that finished.

One query counts and ranks the tokens of all columns. A range-partitioned sort orders them, so no task ranks a
whole column. Each task numbers its own tokens, and the driver, which sees only how many each has, works out what
to add to make ids of them.

A second query gives tokens their ids. Small vocabularies are broadcast; the others share one shuffled join.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path

import pyarrow.parquet as pq
from pyspark.sql import DataFrame, Row, functions

from clickprep_core.errors import ClickprepError
from clickprep_core.tasks import Result, Stage
from preproc.engines.clean_parquet import number_names
from preproc.engines.contract import Encoding, Job, RankedColumn
from preproc.engines.spark.cluster import FILE_NAME, Cluster, table_files, table_in, write_lookup, write_table
from preproc.engines.spark.remote import EncodedFile, KeptTokens
from preproc.engines.spark.rows import CleanRows, read_rows
from preproc.engines.token_streams import StreamingEngine
from preproc.features.limits import TokenLimit
from preproc.vocabulary.files import first_id
from preproc.work.receipts import TaskFolder
from preproc.work.scratch import Scratch
from preproc.work.stages import estimated_rows

_RANKED = "position long, column int, count long, token string, tokens long"
_SHIFTS = ("part", "of_column", "shift", "stop")  # an id is a position below `stop`, plus `shift`
_PART_BITS = 33  # monotonically_increasing_id puts the partition above these
_BYTES_PER_ENTRY = 80  # in a join's hash table, beside the token
_MOST_BROADCAST_COLUMNS = 64  # each is a join, and Spark plans a long chain of them slowly
_RUN_BITS = 20  # see `_in_runs`


@dataclass(frozen=True)
class SqlEngine(StreamingEngine):
    cluster: Cluster

    @classmethod
    def on(cls, cluster: Cluster) -> SqlEngine:
        return cls(cluster.executors.slots, cluster.executors.task_bytes, cluster)

    def run(self, stage: Stage[Result]) -> list[Result]:
        return self.cluster.executors.run(stage)

    def encode(self, job: Job, scratch: Scratch) -> Encoding:
        with self.cluster.shuffles_sized_for(estimated_rows(job.source) * job.token_count):
            rows = read_rows(self.cluster, job, scratch)
            counted = job.counted_rows(rows.shards)
            vocabulary = self._vocabulary(job, rows, counted, scratch) if job.token_count else None
            parts = scratch.run_once("encode", partial(encode_rows, self.cluster, job, rows, vocabulary))
        rows.release()
        return Encoding(rows.shards, vocabulary.columns if vocabulary else (), parts)

    def _vocabulary(self, job: Job, rows: CleanRows, counted: int, scratch: Scratch) -> _Vocabulary:
        if job.saved_vocabulary is not None:
            return SavedVocabulary(job.saved_vocabulary)

        def rank(task: TaskFolder) -> RankedVocabulary:
            frame = rows.frame(self.cluster, job).where(f"ordinal < {counted}")
            return rank_tokens(self.cluster, frame, job.limits, task)

        return scratch.run_once("count and rank", rank)


@dataclass(frozen=True)
class RankedVocabulary:
    folder: Path
    columns: list[RankedColumn]
    sizes: list[int]  # per column, its bytes as a hash table

    def frame(self, cluster: Cluster) -> DataFrame:
        """Give `column`, `token` and `id`."""
        ranked = cluster.read_parquet(_RANKED, table_in(self.folder))
        shifts = cluster.read_lookup(self.folder / "shifts.parquet", _SHIFTS)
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


_Vocabulary = RankedVocabulary | SavedVocabulary


def _explode_tokens(rows: DataFrame, columns: Sequence[int], *others: str) -> DataFrame:
    """Give a row of `others`, `column` and `token` for each token that is present."""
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
    cluster.checksum_table(task)
    return RankedVocabulary(task.final, columns, sizes)


def _ranked(rows: DataFrame, limits: Sequence[TokenLimit]) -> DataFrame:
    """Sort the counts into id order. Rare tokens matter only to the histogram, so those of one count share a row."""
    counts = _explode_tokens(rows, range(len(limits))).groupBy("column", "token").count()
    least = f"array({', '.join(f'{limit.min_count}L' for limit in limits)})[column]"
    named = counts.selectExpr("column", "count", f"if(count >= {least}, token, null) as token")
    merged = named.groupBy("column", "count", "token").agg(functions.expr("count(1) as tokens"))
    ordered = merged.orderBy("column", functions.desc("count"), "token")
    return ordered.selectExpr("monotonically_increasing_id() as position", "*")


def _kept_ranges(
    runs: Sequence[Row], limit: TokenLimit, table: Path
) -> tuple[list[tuple[Path, int, int]], int]:
    """Find the positions in each file that get ids, and their bytes as a hash table."""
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


def encode_rows(
    cluster: Cluster, job: Job, rows: CleanRows, vocabulary: _Vocabulary | None, task: TaskFolder
) -> list[EncodedFile]:
    def encode() -> None:
        frame = rows.frame(cluster, job)
        if vocabulary is not None:
            budget = cluster.bytes_setting("spark.sql.autoBroadcastJoinThreshold")
            frame = _with_ids(frame, vocabulary.frame(cluster), vocabulary.sizes, budget)
        names = number_names(job.features.number_count)
        numbers = (f"coalesce({name}, double('NaN')) as {name}" for name in names)
        ids = (f"coalesce(id_{index}, 0) as id_{index}" for index in range(job.token_count))
        encoded = frame.selectExpr("ordinal", *numbers, *ids)
        write_table(encoded if job.features.value_bytes else _in_runs(encoded), task)

    cluster.query("encode", encode)
    counts = {file.name: pq.read_metadata(file).num_rows for file in table_files(task.draft)}
    found, expected = sum(counts.values()), sum(shard.report.rows for shard in rows.shards)
    if found != expected:
        raise ClickprepError(f"Spark encoded {found} of {expected} rows; do all machines share the scratch?")
    cluster.checksum_table(task)
    table, shape = table_in(task.final), (job.features, job.token_count)
    return [EncodedFile(table / name, count, *shape) for name, count in counts.items() if count]


def _in_runs(rows: DataFrame) -> DataFrame:
    """Sort rows into long runs of consecutive ordinals, as a token stream needs. No join on a GPU keeps order."""
    return rows.repartition(functions.shiftright("ordinal", _RUN_BITS)).sortWithinPartitions("ordinal")


def _choose_broadcast(sizes: Sequence[int], budget: int) -> list[int]:
    """Choose the columns with the smallest vocabularies, as many as fit in `budget` bytes together."""
    chosen = []
    for column in sorted(range(len(sizes)), key=sizes.__getitem__)[:_MOST_BROADCAST_COLUMNS]:
        budget -= sizes[column]
        if budget >= 0:
            chosen.append(column)
    return sorted(chosen)


def _with_ids(rows: DataFrame, vocabulary: DataFrame, sizes: Sequence[int], budget: int) -> DataFrame:
    small = _choose_broadcast(sizes, budget)
    large = sorted(set(range(len(sizes))) - set(small))
    encoded = _join_broadcast(rows, vocabulary, small) if small else rows
    if large:
        encoded = encoded.join(_shuffled_ids(rows, vocabulary, large).hint("merge"), "ordinal", "left")
    return encoded


def _join_broadcast(rows: DataFrame, vocabulary: DataFrame, columns: Sequence[int]) -> DataFrame:
    """All the joins use one table, which is built and sent once.

    A hash finds the entry, as Spark looks numbers up faster than text, and the token itself decides. Adding
    the column keeps one token's keys apart; two comparisons keep Spark from making the token part of the key.
    """
    table = vocabulary.where(functions.col("column").isin(*columns))
    table = table.selectExpr("xxhash64(token) + column", "token", "id")
    for index in columns:
        rows = rows.selectExpr("*", f"xxhash64(token_{index}) + {index} as key")
        named = table.toDF("known_key", "known", f"id_{index}").hint("broadcast")
        matches = functions.expr(f"key = known_key and known <= token_{index} and known >= token_{index}")
        rows = rows.join(named, matches, "left").drop("key", "known_key", "known")
    return rows


def _shuffled_ids(rows: DataFrame, vocabulary: DataFrame, columns: Sequence[int]) -> DataFrame:
    """Missing tokens never enter the join; adaptive execution splits the partitions of very common ones."""
    wanted = vocabulary.where(functions.col("column").isin(*columns)).hint("merge")
    found = _explode_tokens(rows, columns, "ordinal").join(wanted, ["column", "token"])
    ids = (functions.expr(f"max(if(column = {index}, id, null)) as id_{index}") for index in columns)
    return found.groupBy("ordinal").agg(*ids)
