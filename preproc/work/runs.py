"""Runs: scratch files in which Arrow rows lie ordered by bucket, so that a bucket is one read from each.

A run is a schema, a record batch for each bucket that has rows, and the int64 offsets of all buckets.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import empty_batch, joined_batches, to_arrow
from clickprep_core.kernels.jit import kernel
from preproc.work.files import read_into
from preproc.work.receipts import TaskFolder


@dataclass(frozen=True)
class Bucket:
    schema: pa.Schema
    spans: Sequence[tuple[Path, int, int]]  # of bytes, in the order of the runs

    @property
    def size(self) -> int:
        return sum(stop - start for _, start, stop in self.spans)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return (pa.ipc.read_record_batch(_read(*span), self.schema) for span in self.spans)

    def whole(self) -> pa.RecordBatch:
        return joined_batches(list(self) or [empty_batch(self.schema)])


@dataclass(frozen=True)
class Runs:
    paths: Sequence[Path]  # at least one
    buckets: int

    @property
    def schema(self) -> pa.Schema:
        return pa.ipc.read_schema(_read(self.paths[0], 0, self._offsets(self.paths[0], range(0))[0]))

    def read(self, buckets: range) -> Iterator[Bucket]:
        schema, offsets = self.schema, [self._offsets(path, buckets) for path in self.paths]
        for at in range(len(buckets)):
            spans = ((path, own[at], own[at + 1]) for path, own in zip(self.paths, offsets, strict=True))
            yield Bucket(schema, [(path, start, stop) for path, start, stop in spans if start < stop])

    def _offsets(self, path: Path, buckets: range) -> list[int]:
        at = path.stat().st_size - 8 * (self.buckets + 1 - buckets.start)
        return read_into(path, at, np.empty(len(buckets) + 1, np.int64)).tolist()  # type: ignore[no-any-return]


class RunWriter:
    """Collects rows, and writes a run whenever they take `room` bytes. Within a bucket they keep their order."""

    def __init__(self, task: TaskFolder, name: str, buckets: int, room: int) -> None:
        self._task, self._name, self._buckets, self._room = task, name, buckets, room
        self._held: list[tuple[pa.RecordBatch, NDArray[np.int32]]] = []
        self._size, self._paths = 0, list[Path]()

    def add(self, batch: pa.RecordBatch, buckets: NDArray[np.int32]) -> None:
        self._held.append((batch, buckets))
        self._size += batch.nbytes
        if self._size >= self._room:
            self.finish()

    def finish(self) -> list[Path]:
        if self._held:
            batches, buckets = zip(*self._held, strict=True)
            order, starts = sorted_by_bucket(np.concatenate(buckets), self._buckets)
            batch = joined_batches(batches).take(to_arrow(order))
            self._paths.append(write_run(batch, starts, self._task, f"{self._name}-{len(self._paths)}"))
            self._held, self._size = [], 0
        return self._paths


def write_run(batch: pa.RecordBatch, starts: NDArray[np.int64], task: TaskFolder, name: str) -> Path:
    """`batch` is in the order of the buckets, which begin at `starts`."""
    with task.create(name) as append:
        append(batch.schema.serialize())
        offsets = [append(batch[a:b].serialize() if a < b else b"") for a, b in pairwise(starts.tolist())]
        append(np.array([*offsets, append(b"")], np.int64))
    return task.final / name


def sorted_by_bucket(buckets: NDArray[np.int32], count: int) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """Give the rows in the order of their buckets, and where each bucket starts and the last one ends."""
    starts, order = np.zeros(count + 2, np.int64), np.empty(len(buckets), np.int32)
    _sort_by_bucket(buckets, starts, order)
    return order, starts[:-1]


def _read(run: Path, start: int, stop: int) -> pa.Buffer:
    return pa.py_buffer(read_into(run, start, np.empty(stop - start, np.uint8)))


@kernel
def _sort_by_bucket(buckets: NDArray[Any], starts: NDArray[Any], order: NDArray[Any]) -> None:
    """`starts` comes in as zeros, [buckets + 2]; bucket b ends up at order[starts[b]:starts[b + 1]]."""
    for row in range(len(buckets)):
        starts[buckets[row] + 2] += 1
    for bucket in range(2, len(starts)):
        starts[bucket] += starts[bucket - 1]
    for row in range(len(buckets)):
        order[starts[buckets[row] + 1]] = row
        starts[buckets[row] + 1] += 1
