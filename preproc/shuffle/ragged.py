"""The shuffle for rows of no fixed size, such as those with lists or carried text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import batch_of, list_offsets, lists_of, offsets_of, to_arrow, to_numpy
from clickprep_core.kernels.intrinsics import bytes_at, copy_bytes, prefetch
from clickprep_core.kernels.jit import kernel
from clickprep_core.tasks import heartbeat
from preproc.features.feature import stored_list
from preproc.shuffle.host import Scattered, order_of_places
from preproc.shuffle.permutation import positions_of
from preproc.shuffle.records import ShufflePlan
from preproc.work.receipts import TaskFolder
from preproc.work.runs import Runs, sorted_by_bucket, write_run
from preproc.work.sizing import Sizing, group_by_size
from transcode.batch import Batch, MultiHot

_COPIES = 6  # a task holds its rows this often: as read, joined, sorted and serialised, and in Arrow's pool
_AHEAD, _PREFETCHED_BYTES = 16, 192  # rows between a list's prefetch and its use, and how much of it
_POSITION, _IDS = "position", "ids "
CARRIED = "carried "


@dataclass(frozen=True)
class RaggedShuffler:
    """A part holds consecutive rows from its `first_ordinal`, and `read` yields `as_columns` batches with tallies."""

    sizing: Sizing
    row_bytes: int  # on average, where the rows are largest

    def divide(self, part_rows: Sequence[int]) -> tuple[list[slice], int]:
        groups = group_by_size(part_rows, self.sizing.next_task_rows)
        runs = len(groups) + sum(part_rows) * self.row_bytes // self._run_bytes(sum(part_rows))
        return groups, max(1, self.sizing.gathered_bytes(runs, _COPIES) // self.row_bytes)

    def scatter(self, parts: Sequence[Any], plan: ShufflePlan, task: TaskFolder) -> Scattered:
        runs: list[Path] = []
        held: list[pa.RecordBatch] = []
        tallies: Any = 0
        room = most = self._run_bytes(int(plan.bounds[-1]))
        for part in parts:
            ordinal = part.first_ordinal
            for table, own in part.read():
                ordinals = np.arange(ordinal, ordinal + len(table))
                positions = to_arrow(positions_of(ordinals, plan.shuffled_rows, plan.seed))
                names = [*table.schema.names, _POSITION]
                held.append(pa.RecordBatch.from_arrays([*table.columns, positions], names))
                ordinal, tallies, room = ordinal + len(table), tallies + own, room - held[-1].nbytes
                heartbeat(len(table))
                if room <= 0:
                    runs.append(_write_run(held, plan, task, f"run-{len(runs)}"))
                    room = most
        if held:
            runs.append(_write_run(held, plan, task, f"run-{len(runs)}"))
        pa.default_memory_pool().release_unused()  # or the next stage's memory would add to what the pool keeps
        return Scattered(runs, tallies)

    def gather(self, runs: Sequence[Path], plan: ShufflePlan, start: int, stop: int) -> Iterator[Batch]:
        return map(_as_batch, gather_columns(runs, plan, start, stop, is_carried=False))

    def _run_bytes(self, rows: int) -> int:
        return self.sizing.run_bytes(rows * self.row_bytes, _COPIES)


def gather_columns(
    runs: Sequence[Path], plan: ShufflePlan, start: int, stop: int, is_carried: bool
) -> Iterator[pa.RecordBatch]:
    """Yield the carried columns, or all others, of the rows at positions start:stop, a bucket at a time."""
    buckets = plan.buckets_of(start, stop)
    stored = Runs(runs, plan.buckets)
    names = [own for own in stored.schema.names if own != _POSITION and own.startswith(CARRIED) == is_carried]
    for at, bucket, rows in zip(buckets, stored.read(buckets), plan.bucket_sizes(start, stop), strict=True):
        slices = list(bucket)
        yield _taken(slices, names, order_of_places(_positions(slices) - plan.bounds[at], rows))
        heartbeat(rows)


def _write_run(held: list[pa.RecordBatch], plan: ShufflePlan, task: TaskFolder, name: str) -> Path:
    """Sort the held rows into a run. `held` is emptied before the run is written, to free its memory."""
    buckets = np.empty(sum(map(len, held)), np.int32)
    plan.find_buckets(_positions(held), buckets)
    order, starts = sorted_by_bucket(buckets, plan.buckets)
    batch = _taken(held, held[0].schema.names, order)
    held.clear()
    return write_run(batch, starts, task, name)


def _positions(batches: Sequence[pa.RecordBatch]) -> NDArray[np.int64]:
    return np.concatenate([np.empty(0, np.int64), *(to_numpy(own[_POSITION]) for own in batches)])


def _taken(batches: Sequence[pa.RecordBatch], names: Sequence[str], order: NDArray[Any]) -> pa.RecordBatch:
    """Join the batches' columns, with the rows in this order."""
    arrays = []
    for name in names:
        parts = [own[name] for own in batches]
        if name.startswith(_IDS) and parts[0].type == pa.list_(pa.int32()):
            arrays.append(_taken_lists(parts, order))
        else:
            arrays.append(pa.concat_arrays(parts).take(to_arrow(order)))
    return pa.RecordBatch.from_arrays(arrays, names)


def _taken_lists(parts: Sequence[pa.Array], order: NDArray[Any]) -> pa.Array:
    """Each row's ids move in one copy. Arrow would join the parts first, and then move id by id."""
    items, offsets = [to_numpy(own.flatten()) for own in parts], list(map(list_offsets, parts))
    addresses = [
        own.ctypes.data + 4 * ends[:-1].astype(np.int64) for own, ends in zip(items, offsets, strict=True)
    ]
    new_offsets = offsets_of(np.concatenate(list(map(np.diff, offsets)))[order])
    new_items = np.empty(new_offsets[-1], np.int32)
    _copy_rows(np.concatenate(addresses)[order], new_offsets, new_items)
    return lists_of(new_offsets, new_items)


@kernel
def _copy_rows(addresses: NDArray[Any], offsets: NDArray[Any], items: NDArray[Any]) -> None:
    for row in range(len(addresses)):
        for line in range(0, _PREFETCHED_BYTES, 64):
            prefetch(bytes_at(addresses[min(row + _AHEAD, len(addresses) - 1)], 0), line)
        size = 4 * (offsets[row + 1] - offsets[row])
        copy_bytes(items, 4 * offsets[row], bytes_at(addresses[row], size), 0, size)


def as_columns(batch: Batch, carried: Mapping[str, pa.Array]) -> pa.RecordBatch:
    """Give rows the form in which they are shuffled. The names of `carried` begin with CARRIED."""
    columns = {"labels": _packed(batch.labels)}
    if batch.dense.shape[1]:
        columns["dense"] = _packed(batch.dense)
    if batch.weights is not None:
        columns["weights"] = to_arrow(batch.weights)
    for index, ids in enumerate(batch.ids):
        if isinstance(ids, MultiHot):
            columns[f"{_IDS}{index}"] = lists_of(ids.offsets.astype(np.int32), ids.values)
        else:
            columns[f"{_IDS}{index}"] = to_arrow(ids)
    return batch_of({**columns, **carried})


def _as_batch(rows: pa.RecordBatch) -> Batch:
    columns = dict(zip(rows.schema.names, rows.columns, strict=True))
    dense = _unpacked(columns["dense"]) if "dense" in columns else np.empty((len(rows), 0), np.float32)
    slots = [array for name, array in columns.items() if name.startswith(_IDS)]
    ids = tuple(stored_list(array) if pa.types.is_list(array.type) else to_numpy(array) for array in slots)
    weights = to_numpy(columns["weights"]) if "weights" in columns else None
    return Batch(_unpacked(columns["labels"]), dense, ids, weights)


def _packed(numbers: NDArray[np.float32]) -> pa.Array:
    """Make each row of numbers one value, which Arrow moves with one copy."""
    return pa.Array.from_buffers(pa.binary(4 * numbers.shape[1]), len(numbers), [None, pa.py_buffer(numbers)])


def _unpacked(rows: pa.Array) -> NDArray[Any]:
    width = rows.type.byte_width // 4
    values = np.frombuffer(rows.buffers()[1], np.float32, len(rows) * width, 4 * width * rows.offset)
    return values.reshape(-1, width)
