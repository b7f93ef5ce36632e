"""The GPU's path: SQL plans. Each leaves a table and a receipt, so a rerun starts after the last that finished."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from clickprep_core.tasks import Result, Stage
from preproc.engines.contract import Encoding, Job
from preproc.engines.spark.cluster import Cluster
from preproc.engines.spark.encoding import encode_rows
from preproc.engines.spark.rows import CleanRows, read_rows
from preproc.engines.spark.vocabulary import RankedVocabulary, SavedVocabulary, rank_tokens
from preproc.work.receipts import ResumableTask, TaskFolder
from preproc.work.scratch import Scratch
from preproc.work.shards import estimated_rows


@dataclass(frozen=True)
class SqlEngine:
    cluster: Cluster

    @property
    def task_bytes(self) -> int:
        return self.cluster.executors.task_bytes

    @property
    def slots(self) -> int:
        return self.cluster.executors.slots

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
