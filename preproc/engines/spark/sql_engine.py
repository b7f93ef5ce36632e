"""The GPU's path: SQL plans. Each leaves a table and a receipt, so a rerun starts after the last that finished.

Small vocabularies are broadcast to give tokens their ids; the others share one shuffled join.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow.parquet as pq
from pyspark.sql import DataFrame, functions

from clickprep_core.errors import ClickprepError
from clickprep_core.tasks import Result, Stage
from preproc.engines.clean_parquet import number_names
from preproc.engines.contract import Encoding, Job
from preproc.engines.spark.cluster import Cluster, checksum_table, table_files, table_in, write_table
from preproc.engines.spark.remote import EncodedFile
from preproc.engines.spark.rows import CleanRows, read_rows
from preproc.engines.spark.vocabulary import RankedVocabulary, SavedVocabulary, explode_tokens, rank_tokens
from preproc.engines.token_streams import StreamingEngine
from preproc.work.receipts import ResumableTask, TaskFolder
from preproc.work.scratch import Scratch
from preproc.work.stages import estimated_rows

_MOST_BROADCAST_COLUMNS = 64  # each is a join, and Spark plans a long chain of them slowly
_RUN_BITS = 20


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
            return self._encode(job, scratch)

    def _encode(self, job: Job, scratch: Scratch) -> Encoding:
        rows = read_rows(self.cluster, job, scratch)
        counted = job.counted_rows(rows.shards)
        vocabulary = self._vocabulary(job, rows, counted, scratch) if job.token_count else None
        parts = ResumableTask(
            scratch.of_job("encode"), partial(encode_rows, self.cluster, job, rows, vocabulary)
        )()
        rows.release()
        return Encoding(rows.shards, vocabulary.columns if vocabulary else (), parts)

    def _vocabulary(
        self, job: Job, rows: CleanRows, counted: int, scratch: Scratch
    ) -> RankedVocabulary | SavedVocabulary:
        if job.saved_vocabulary is not None:
            return SavedVocabulary(job.saved_vocabulary)

        def rank(task: TaskFolder) -> RankedVocabulary:
            frame = rows.frame(self.cluster, job).where(f"ordinal < {counted}")
            return rank_tokens(self.cluster, frame, job.limits, task)

        return ResumableTask(scratch.of_job("count and rank"), rank)()


def encode_rows(
    cluster: Cluster,
    job: Job,
    rows: CleanRows,
    vocabulary: RankedVocabulary | SavedVocabulary | None,
    task: TaskFolder,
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
    expected = sum(shard.report.rows for shard in rows.shards)
    if sum(counts.values()) != expected:
        raise ClickprepError(
            f"Spark encoded {sum(counts.values())} of {expected} rows; do all machines share the scratch?"
        )
    checksum_table(cluster, task)
    shape = (job.features, job.token_count)
    return [
        EncodedFile(table_in(task.final) / name, count, *shape) for name, count in counts.items() if count
    ]


def _in_runs(rows: DataFrame) -> DataFrame:
    """Long runs of consecutive ordinals, for ids that are read back by ordinal. No join on a GPU keeps order."""
    return rows.repartition(functions.shiftright("ordinal", _RUN_BITS)).sortWithinPartitions("ordinal")


def _choose_broadcast(sizes: Sequence[int], budget: int) -> list[int]:
    """The columns with the smallest vocabularies, as many as fit in `budget` bytes together."""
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
    found = explode_tokens(rows, columns, "ordinal").join(wanted, ["column", "token"])
    ids = (functions.expr(f"max(if(column = {index}, id, null)) as id_{index}") for index in columns)
    return found.groupBy("ordinal").agg(*ids)
