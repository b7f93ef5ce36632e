"""How work is cut into tasks that fit in memory and keep all workers busy. The output never depends on it."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Tasks of the usual size are best: smaller ones lengthen the merge, and larger ones outgrow the cache.
_FEWEST_TASK_FIELDS, _USUAL_TASK_FIELDS, _MOST_TASK_FIELDS = 4_000_000, 50_000_000, 300_000_000
_FEWEST_TASK_ROWS = 16_384  # a task pays for each column, however few its rows
_FEWEST_TASKS_PER_SLOT, _MOST_TASKS_PER_SLOT = 2, 8
_FIELD_BYTES = 16  # of a task's memory, at most, for each field of its rows
_MOST_SHRINKING = 4
_BUFFER_BYTES = 60_000_000  # a task's reader or writer
_CACHE_BYTES = 7 << 20  # random access within this much is cheap
_USUAL_RUN_BYTES = 64 << 20  # sorting more leaves the cache, and gains little
_SLICE_BYTES = 64 << 10  # a read of less is mostly overhead


@dataclass(frozen=True)
class Sizing:
    task_rows: int  # rows that a count or shuffle task aims for
    working_bytes: int  # a task's memory, less its buffers
    slots: int
    fewest_rows: int  # the least that is worth a task

    @classmethod
    def choose(cls, rows: int, fields: int, slots: int, task_bytes: int) -> Sizing:
        fewest, most = (_power_of_two(size // fields) for size in (_FEWEST_TASK_FIELDS, _MOST_TASK_FIELDS))
        fewest = max(fewest, min(_FEWEST_TASK_ROWS, _power_of_two(task_bytes // (_FIELD_BYTES * fields))))
        smallest, largest = (rows // (slots * n) for n in (_MOST_TASKS_PER_SLOT, _FEWEST_TASKS_PER_SLOT))
        wanted = _power_of_two(min(max(_USUAL_TASK_FIELDS // fields, smallest), largest))
        task_rows = min(max(wanted, fewest), most)
        return cls(task_rows, task_bytes - _BUFFER_BYTES, slots, max(task_rows // _MOST_SHRINKING, fewest))

    def next_task_rows(self, rows_left: int) -> int:
        """Tasks shrink towards the end of a stage, so that the slots finish together."""
        if self.slots == 1:
            return self.task_rows
        return min(max(_power_of_two(rows_left // self.slots), self.fewest_rows), self.task_rows)

    def chunk_goes_on(self, rows: int, table_bytes: int) -> bool:
        """Say whether a chunk of `rows` may take another block, which would bring its tables to `table_bytes`."""
        # A third of the memory is for turning a table into a dictionary.
        return not rows or (rows < 2 * self.task_rows and table_bytes <= self.working_bytes * 2 // 3)

    def run_bytes(self, size: int, overhead: int) -> int:
        """How much of `size` a task should sort at once. Large jobs get large runs, or a bucket would have too many."""
        return min(self.working_bytes // overhead, max(_USUAL_RUN_BYTES, size // 256))

    def gathered_bytes(self, files: int, overhead: float = 1) -> int:
        """How much a task should collect, a slice from each of `files`, if it needs `overhead` times that."""
        return max(1, int(min(max(_CACHE_BYTES, files * _SLICE_BYTES), self.working_bytes / overhead)))


def _power_of_two(rows: int) -> int:
    """Round down, so that mending one input leaves the cuts of the others, and their receipts, valid."""
    return 1 << max(rows.bit_length() - 1, 0)


def group_by_size(sizes: Sequence[int], target: int | Callable[[int], int]) -> list[slice]:
    """Group consecutive items so that their sizes add up to about `target`, and tiny ones share a task.

    If `target` is a function, it gives each group's target from the total size of the items that are left.
    """
    cuts, total, left = [0], 0, sum(sizes)
    for index, size in enumerate(sizes):
        if total and total + size > 1.25 * (target(left) if callable(target) else target):
            cuts.append(index)
            total, left = 0, left - total
        total += size
    return [slice(*ends) for ends in itertools.pairwise([*cuts, len(sizes)])]


def cut_by_size(sizes: NDArray[np.integer[Any]], room: int, most_rows: int = sys.maxsize) -> Iterator[slice]:
    """Cut rows into runs whose `sizes` add up to no more than `room`. A larger row is a run of its own."""
    ends, start = np.cumsum(sizes), 0
    while start < len(ends):
        fitting = int(np.searchsorted(ends, ends[start] - sizes[start] + room, "right"))
        stop = min(max(fitting, start + 1), start + most_rows)
        yield slice(start, stop)
        start = stop
