"""The shuffle of records on the host: encoded rows to runs, and runs back to batches in their final order."""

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
from preproc.shuffle.records import OVERRUN, TILE_ROWS, RecordLayout, ShufflePlan
from preproc.work.arena import Arena
from preproc.work.files import read_into
from preproc.work.receipts import TaskFolder
from preproc.work.runs import sorted_by_bucket
from preproc.work.sizing import Sizing, group_by_size
from transcode.batch import Batch, narrowest_id_type

_WRITE_BYTES = 1 << 21  # the page cache takes large writes at half the cost
_BATCH_BYTES = 12 << 20  # room for a usual bucket, as each column of a batch becomes one write
_INDEX_BYTES = 8  # per record, while it is sorted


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


def _read(
    parts: Sequence[EncodedPart], most: int, tallies: NDArray[np.int64]
) -> Iterator[tuple[NDArray[Any], ...]]:
    """Yield the ordinals, values and ids of all parts, 1 to `most` rows at a time, and add to `tallies`."""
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
    order, starts = sorted_by_bucket(buckets, plan.buckets)
    step = max(1, _WRITE_BYTES // size)
    staged = np.empty(step * size, np.uint8)
    with task.create(name) as append:
        append(starts)
        for first in range(0, len(order), step):
            own = order[first : first + step]
            kernels.take(records, size, own, staged)
            append(staged[: len(own) * size])
    return task.final / name


class Unpacker:
    """Turns records into batches of up to `rows` rows, in arrays that it reuses."""

    def __init__(self, layout: RecordLayout, rows: int, arena: Arena) -> None:
        self._offsets = layout.offsets
        self._tile = arena.empty(TILE_ROWS * layout.size + OVERRUN, np.uint8)
        types = [narrowest_id_type(cardinality) for cardinality in layout.cardinalities]
        sizes = np.array([kind.itemsize for kind in types], np.int64)
        spans = sizes * (rows + -rows % 64)  # keeps every column aligned
        self._columns = np.column_stack([np.cumsum(spans) - spans, sizes])
        self._ids = arena.empty(int(spans.sum()), np.uint8)
        self._id_views = [
            np.frombuffer(self._ids, kind, rows, at)
            for kind, at in zip(types, self._columns[:, 0], strict=True)
        ]
        self._features = layout.features
        self._values = arena.empty(rows * layout.features.value_bytes, np.uint8).reshape(rows, -1)

    def unpack(self, records: NDArray[np.uint8], order: NDArray[np.int32]) -> Batch:
        kernels.unpack(records, order, self._offsets, self._tile, self._values, self._ids, self._columns)
        rows = len(order)
        return self._features.batch(self._values[:rows], tuple(ids[:rows] for ids in self._id_views))


def locate_buckets(
    runs: Sequence[Path], plan: ShufflePlan, start: int, stop: int
) -> Iterator[tuple[int, list[tuple[int, int]]]]:
    """For each bucket of positions start:stop, give its rows, and which records of each run are its own."""
    first, sizes = int(np.searchsorted(plan.bounds, start)), plan.bucket_sizes(start, stop)
    starts = [read_into(run, 8 * first, np.empty(len(sizes) + 1, np.int64)).tolist() for run in runs]
    for bucket, rows in enumerate(sizes):
        spans = [(own[bucket], own[bucket + 1]) for own in starts]
        require_each_row_once(sum(last - first for first, last in spans) == rows)
        yield rows, spans


def require_each_row_once(holds: bool | np.bool_) -> None:
    if not holds:
        raise ClickprepError("the engine lost or repeated rows; nothing was published")


def order_of_places(places: NDArray[Any], rows: int) -> NDArray[np.intp]:
    """Give the order that brings each of a bucket's rows to its place there."""
    order = np.full(rows, -1)
    order[places] = np.arange(len(places))
    require_each_row_once(len(places) == rows and order.min() >= 0)
    return order


class Shuffler(Protocol):
    """Moves rows to their positions through runs in scratch. The order itself is the plan's."""

    def divide(self, part_rows: Sequence[int]) -> tuple[list[slice], int]:
        """Choose the parts that each task scatters, and the most rows in a bucket."""

    def scatter(self, parts: Sequence[Any], plan: ShufflePlan, task: TaskFolder) -> Scattered: ...

    def gather(self, runs: Sequence[Path], plan: ShufflePlan, start: int, stop: int) -> Iterator[Batch]: ...


@dataclass(frozen=True)
class HostShuffler:
    sizing: Sizing
    layout: RecordLayout

    def divide(self, part_rows: Sequence[int]) -> tuple[list[slice], int]:
        groups = group_by_size(part_rows, self.sizing.next_task_rows)
        runs = len(groups) + sum(part_rows) // self._run_rows
        return groups, max(1, self.sizing.gathered_bytes(runs) // (self.layout.size + _INDEX_BYTES))

    def scatter(self, parts: Sequence[EncodedPart], plan: ShufflePlan, task: TaskFolder) -> Scattered:
        total, size = int(plan.bounds[-1]), self.layout.size
        capacity = max(1, min(self._run_rows, sum(part.rows for part in parts)))
        arena = Arena.of_thread("shuffle")
        records, buckets = arena.empty(capacity * size + OVERRUN, np.uint8), arena.empty(capacity, np.int32)
        result = Scattered([], np.zeros(self.layout.features.tally_count, np.int64))
        held = 0
        for ordinals, values, ids in _read(parts, capacity, result.tallies):
            if held + len(ordinals) > capacity:
                result.runs.append(_write_run(records, size, buckets[:held], plan, task, len(result.runs)))
                held = 0
            if ordinals.min() < 0 or ordinals.max() >= total:
                raise ClickprepError("the engine gave a row an ordinal beyond the rows that it counted")
            places = positions_of(ordinals, plan.shuffled_rows, plan.seed)
            plan.find_buckets(places, buckets[held:])
            ids = np.require(ids, np.int32, ["C", "W"])
            kernels.pack(places, values, ids, self.layout.offsets, records[held * size :])
            held += len(places)
            heartbeat(len(places))
        result.runs.append(_write_run(records, size, buckets[:held], plan, task, len(result.runs)))
        return result

    def gather(self, runs: Sequence[Path], plan: ShufflePlan, start: int, stop: int) -> Iterator[Batch]:
        """Yield the rows at positions start:stop, which are bounds of buckets. Batches reuse their arrays."""
        most, size = max(plan.bucket_sizes(start, stop)), self.layout.size
        step = min(most, _BATCH_BYTES // (size + len(self.layout.cardinalities)))
        arena = Arena.of_thread("write")
        records, unpacker = arena.empty(most * size + OVERRUN, np.uint8), Unpacker(self.layout, step, arena)
        for rows, spans in locate_buckets(runs, plan, start, stop):
            held = 0
            for run, (first, last) in zip(runs, spans, strict=True):
                target = records[held : held + size * (last - first)]
                held += len(read_into(run, plan.bounds.nbytes + size * first, target))
            order = np.full(rows, -1, np.int32)
            kernels.sort_by_place(records, size, order)
            require_each_row_once(order.min() >= 0)
            for at in range(0, rows, step):
                yield unpacker.unpack(records, order[at : at + step])
            heartbeat(rows)

    @property
    def _run_rows(self) -> int:
        """Half of a task's memory; the rest is for reading parts."""
        return max(1, self.sizing.working_bytes // 2 // (self.layout.size + _INDEX_BYTES))
