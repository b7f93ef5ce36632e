"""What the map-reduce does alike with kernels and with tensors."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from clickprep_core.errors import InputError
from clickprep_core.tasks import Runner
from preproc.engines.contract import Job
from preproc.work.scratch import Scratch
from preproc.work.stages import Stages, estimated_rows

MAX_ID = np.iinfo(np.int32).max - 2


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


def count_only_first(
    stages: Stages, rows: int, chunks: Sequence[Any], ordinals: Sequence[int], recount: Callable[..., Any]
) -> tuple[list[Any], int]:
    """Each chunk's dictionaries, and how many chunks hold the first `rows`.

    If those end inside a chunk, `recount(chunk, its rows)` makes the task that counts that one again.
    """
    by_chunk = [chunk.dictionaries for chunk in chunks]
    counted = sum(ordinal < rows for ordinal in ordinals[:-1])
    if ordinals[counted] > rows:
        task = recount(chunks[counted - 1], rows - ordinals[counted - 1])
        [[by_chunk[counted - 1]]] = stages.run("count train", [[task]])
    return by_chunk, counted


def stages_for(job: Job, scratch: Scratch, runner: Runner) -> Stages:
    return Stages.of(runner, scratch, estimated_rows(job.source), job.field_count)
