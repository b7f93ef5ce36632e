"""Encoded rows to runs: files of int64 bucket starts, followed by records sorted by bucket."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from clickprep_core.errors import ClickprepError
from clickprep_core.tasks import heartbeat
from preproc.features.fused import Values
from preproc.shuffle import records as kernels
from preproc.shuffle.permutation import positions_of
from preproc.shuffle.records import OVERRUN, RecordLayout, ShufflePlan
from preproc.work.arena import Arena
from preproc.work.receipts import TaskFolder

_WRITE_BYTES = 1 << 21  # the page cache takes large writes at half the cost
_GUIDES_PER_BUCKET = 32


@dataclass(frozen=True)
class EncodedRows:
    """Up to some tens of thousands of rows, in any order. The arrays may be reused for the next."""

    ordinals: NDArray[np.int64]  # [rows]; see TokenSource
    values: Values  # as the job's FusedPlan made them
    ids: NDArray[np.int32]  # [tokens, at least rows]: a token's rank from 1, or 0 if it has none


class StoredPart(Protocol):
    """Some of the rows, before they are shuffled. Each row is in exactly one part."""

    @property
    def rows(self) -> int: ...

    def release(self) -> None:
        """Free the disk space: the rows have been shuffled, and will not be read again."""


class EncodedPart(StoredPart, Protocol):
    def read(self) -> Iterator[EncodedRows]:
        """Rows that carry no values should come in long runs of consecutive ordinals."""


@dataclass(frozen=True)
class Scattered:
    runs: list[Path]
    tallies: NDArray[np.int64]  # of the values


def scatter(
    parts: Sequence[EncodedPart], plan: ShufflePlan, layout: RecordLayout, run_rows: int, task: TaskFolder
) -> Scattered:
    """`run_rows` is as many records as fit in memory."""
    total, size = int(plan.bounds[-1]), layout.size
    shift = (total // (_GUIDES_PER_BUCKET * len(plan.bounds))).bit_length()
    guide = np.searchsorted(plan.bounds, np.arange(0, total, 1 << shift), side="right") - 1
    capacity = max(1, min(run_rows, sum(part.rows for part in parts)))
    arena = Arena.of_thread("shuffle")
    records, buckets = arena.empty(capacity * size + OVERRUN, np.uint8), arena.empty(capacity, np.int32)
    result = Scattered([], np.zeros(layout.features.tally_count, np.int64))
    held = 0
    for ordinals, values, ids in _read(parts, capacity, result.tallies):
        if held + len(ordinals) > capacity:
            result.runs.append(_write_run(records, size, buckets[:held], plan, task, len(result.runs)))
            held = 0
        if ordinals.min() < 0 or ordinals.max() >= total:
            raise ClickprepError("the engine gave a row an ordinal beyond the rows that it counted")
        places = positions_of(ordinals, plan.shuffled_rows, plan.seed)
        kernels.find_buckets(places, plan.bounds, guide, shift, buckets[held:])
        ids = np.require(ids, np.int32, ["C", "W"])
        kernels.pack(places, values, ids, layout.offsets, records[held * size :])
        held += len(places)
        heartbeat(len(places))
    result.runs.append(_write_run(records, size, buckets[:held], plan, task, len(result.runs)))
    return result


def _read(
    parts: Sequence[EncodedPart], most: int, tallies: NDArray[np.int64]
) -> Iterator[tuple[NDArray[Any], ...]]:
    """The ordinals, values and ids of all parts' rows, at most `most` at a time and never none."""
    for part in parts:
        for rows in part.read():
            tallies += rows.values.tallies
            for first in range(0, len(rows.ordinals), most):
                own = slice(first, first + most)
                yield rows.ordinals[own], rows.values.bytes[own], rows.ids[:, first:]


def _write_run(
    records: NDArray[np.uint8],
    size: int,
    buckets: NDArray[np.int32],
    plan: ShufflePlan,
    task: TaskFolder,
    number: int,
) -> Path:
    name = f"run-{number}"
    starts, order = np.zeros(len(plan.bounds) + 1, np.int64), np.empty(len(buckets), np.int32)
    kernels.sort_by_bucket(buckets, starts, order)
    step = max(1, _WRITE_BYTES // size)
    staged = np.empty(step * size, np.uint8)
    with task.create(name) as append:
        append(starts[:-1])
        for first in range(0, len(order), step):
            own = order[first : first + step]
            kernels.take(records, size, own, staged)
            append(staged[: len(own) * size])
    return task.final / name
