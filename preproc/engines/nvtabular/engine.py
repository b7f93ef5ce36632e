"""The stages in order: convert, count, rank, encode. Each leaves receipts, which a rerun keeps."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from distributed import Client

from clickprep_core.progress import log
from clickprep_core.tasks import Stage
from preproc.engines.clean_parquet import SHARD_ROWS, token_names
from preproc.engines.contract import Encoding, Job
from preproc.engines.dask_cluster import await_workers, check_workers, failures_explained, run_on_cluster
from preproc.engines.nvtabular import devices, workflows
from preproc.engines.nvtabular.devices import Settings
from preproc.engines.nvtabular.partitions import (
    CleanShard,
    Partition,
    Spelling,
    clean_shard,
    cut_into_partitions,
    first_rows,
)
from preproc.engines.nvtabular.workflows import CategorifyVocabulary, EncodedPartition, Encoder
from preproc.engines.placement import Placement
from preproc.engines.token_streams import StreamingEngine
from preproc.work.receipts import ResumableTask, TaskFolder, release
from preproc.work.scratch import Scratch
from preproc.work.stages import ShardResult, cut_into_shards

_MOST_PARTITION_BYTES = 2_000_000_000  # cuDF and Arrow index a string column with 32 bits


@dataclass(frozen=True)
class NVTabularEngine(StreamingEngine):
    """Only the Workflows use the cluster. Other tasks run on threads, as cores outnumber GPUs."""

    placement: Placement
    settings: Settings

    def encode(self, job: Job, scratch: Scratch) -> Encoding:
        shards, clean = self._convert(job, scratch)
        counted_rows = job.counted_rows(shards)

        def encode(folder: TaskFolder) -> Encoding:
            size = self.settings.partition_fraction * devices.worker_bytes(self.placement)
            partitions = cut_into_partitions(clean, min(int(size), _MOST_PARTITION_BYTES))
            with devices.workers(self.placement, self.settings, folder.draft) as client:
                await_workers(client)
                check_workers(client, scratch.root)
                run = _Run(job, scratch, client, self.placement.device, _choose_spellings(job, clean))
                vocabularies = run.vocabularies(first_rows(partitions, counted_rows))
                parts = run.encode(partitions, vocabularies)
            return Encoding(shards, [found.ranked for found in vocabularies if found.ranked], parts)

        # With this receipt no rerun needs the clean files, however its settings would cut them.
        encoding = scratch.run_once("workflows", encode)
        release(*(shard.file for shard in clean))
        return encoding

    def _convert(self, job: Job, scratch: Scratch) -> tuple[list[ShardResult], list[CleanShard]]:
        shards = cut_into_shards(job.source, SHARD_ROWS)
        folders = [scratch.of_input("nvtabular", shard) for shard in shards]
        scratch.keep_only_inputs(folders)
        tasks = [
            ResumableTask(folder, partial(clean_shard, shard, job.features.number_count, job.token_count))
            for shard, folder in zip(shards, folders, strict=True)
        ]
        clean = self.run(Stage("convert", tasks, [shard.stored_bytes for shard in shards], "B"))
        return list(map(ShardResult, shards, (each.report for each in clean), folders)), clean


@dataclass(frozen=True)
class _Run:
    """The stages of one job that run on the cluster."""

    job: Job
    scratch: Scratch
    client: Client
    device: str
    spellings: dict[str, Spelling]

    def vocabularies(self, counted: Sequence[Partition]) -> list[CategorifyVocabulary]:
        columns = self.spellings.items()
        works: list[Callable[[TaskFolder], CategorifyVocabulary]]
        if self.job.saved_vocabulary is not None:
            saved = zip(self.job.saved_vocabulary, columns, strict=True)
            works = [partial(workflows.load_saved, file, *column) for file, column in saved]
        else:
            count = partial(self._count, counted)
            categories = self.scratch.run_once("count", count) if counted and columns else None
            limited = zip(self.job.limits, columns, strict=True)
            works = [
                partial(workflows.rank, categories, *column, limit.max_tokens) for limit, column in limited
            ]
        tasks = self.scratch.tasks("rank", works)
        return run_on_cluster(Stage.evenly("rank", tasks, "columns"), self.client)

    def encode(
        self, partitions: Sequence[Partition], vocabularies: Sequence[CategorifyVocabulary]
    ) -> list[EncodedPartition]:
        files = {name: found.for_categorify for name, found in zip(self.spellings, vocabularies, strict=True)}
        encoder = Encoder(self.job.features, self.spellings, files, self.device)
        # Folders are named by their rows, as a rerun with other settings cuts other partitions.
        folders = (self.scratch.of_job("encode", f"{part.first_ordinal}+{part.rows}") for part in partitions)
        tasks = [
            ResumableTask(folder, partial(encoder.encode, part))
            for folder, part in zip(folders, partitions, strict=True)
        ]
        return run_on_cluster(Stage("encode", tasks, [part.rows for part in partitions]), self.client)

    def _count(self, counted: Sequence[Partition], folder: TaskFolder) -> Path:
        log.info(f"count: fitting Categorify to {sum(part.rows for part in counted):,} rows")
        limits = {name: limit.min_count for name, limit in zip(self.spellings, self.job.limits, strict=True)}
        with failures_explained("count"):
            workflows.fit(counted, self.spellings, limits, self.device, self.client, folder.draft)
        return folder.final / "categories"


def _choose_spellings(job: Job, clean: Sequence[CleanShard]) -> dict[str, Spelling]:
    lengths = [shard.longest_tokens for shard in clean]
    if job.saved_vocabulary is not None:
        lengths.append(tuple(map(workflows.longest_saved, job.saved_vocabulary)))
    spellings = (Spelling.for_longest(max(column)) for column in zip(*lengths, strict=True))
    return dict(zip(token_names(job.token_count), spellings, strict=True))
