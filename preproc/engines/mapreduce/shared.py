"""The count stage and the rules that the map-reduce has in common with the torch engine."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import numpy as np

from clickprep_core.errors import InputError
from clickprep_core.tasks import Result
from preproc.engines.contract import Job
from preproc.work.stages import AnyChunk, ShardResult, Stages

MAX_ID = np.iinfo(np.int32).max - 2
AnyIds = TypeVar("AnyIds")


def joined_histogram(histograms: Iterable[dict[int, int]]) -> dict[int, int]:
    joined: Counter[int] = Counter()
    for histogram in histograms:
        joined.update(histogram)
    return dict(joined)


def require_ids_fit(column: int, tokens: int) -> None:
    if tokens > MAX_ID:
        raise InputError(
            f"token column {column} keeps more tokens than int32 ids allow; raise its frequency limit"
        )


@dataclass(frozen=True)
class NumberedChunk(Generic[AnyChunk, AnyIds]):
    """A chunk, with the ids of the entries in its dictionaries."""

    chunk: AnyChunk
    rows: int
    first_ordinal: int
    from_end: (
        int  # its dictionary is at index `-from_end` of a column's, as a saved vocabulary's may come first
    )
    ids: Sequence[Sequence[AnyIds]]  # per column, per partition


@dataclass(frozen=True)
class Count:
    shards: list[ShardResult]
    chunks: list[Any]
    ordinals: list[int]  # of each chunk's first row, and of the end
    dictionaries: list[list[Any]]  # per column, per chunk
    counted_chunks: int  # how many of the first chunks hold the rows that the vocabulary is counted over

    def parts(self, kind: Callable[..., Result], ids: Sequence[Sequence[AnyIds]]) -> list[Result]:
        """`kind` is a NumberedChunk that can read its rows."""
        end = len(self.chunks)
        return [
            kind(each, each.rows, self.ordinals[at], end - at, ids) for at, each in enumerate(self.chunks)
        ]


def count_chunks(job: Job, stages: Stages, count: partial[Any], recount: Callable[..., Any]) -> Count:
    """Read the source into chunks. If the counted rows end inside one, `recount(chunk, rows, task)` is run."""
    shards, chunks = stages.read("count", job.source, count, job.features)
    ordinals = list(itertools.accumulate((chunk.rows for chunk in chunks), initial=0))
    rows, by_chunk = job.counted_rows(shards), [chunk.dictionaries for chunk in chunks]
    counted = sum(ordinal < rows for ordinal in ordinals[:-1])
    if ordinals[counted] > rows:
        task = partial(recount, chunks[counted - 1], rows - ordinals[counted - 1])
        [[by_chunk[counted - 1]]] = stages.run("count train", [[task]])
    by_column = [[each[column] for each in by_chunk] for column in range(job.token_count)]
    return Count(shards, chunks, ordinals, by_column, counted)
