"""Merging one range of hashes from all of a column's dictionaries into a partition of its vocabulary."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.kernels.jit import kernel
from preproc.engines.mapreduce.dictionary import Dictionary, read_entries
from preproc.engines.mapreduce.sorted_tokens import SortedTokens, rank_order, write_sorted
from preproc.engines.mapreduce.table import TokenTables
from preproc.features.limits import TokenLimit
from preproc.work.arena import Arena
from preproc.work.files import ScratchFile, read_into
from preproc.work.receipts import TaskFolder

MEMORY_PER_DICTIONARY_BYTE = 16  # if all entries are distinct and kept


@dataclass(frozen=True)
class EntryIds:
    """A file of int64 bounds, one more than there are dictionaries, then an int32 for each merged entry."""

    path: Path
    dictionaries: int

    def read_all(self) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
        bounds = read_into(self.path, 0, np.empty(self.dictionaries + 1, np.int64))
        return bounds, read_into(self.path, bounds.nbytes, np.empty(bounds[-1], np.int32))

    def read_of(self, dictionary: int, target: NDArray[np.int32]) -> int:
        """Put one dictionary's ids at the front of `target`; returns how many."""
        with ScratchFile(self.path) as file:
            first, last = file.read_into(8 * dictionary, np.empty(2, np.int64)).tolist()
            return len(file.read_into(8 * (self.dictionaries + 1) + 4 * first, target[: last - first]))

    @classmethod
    def write(cls, bounds: NDArray[np.int64], ids: NDArray[np.int32], task: TaskFolder) -> EntryIds:
        with task.create("ids") as append:
            append(bounds)
            append(ids)
        return cls(task.final / "ids", len(bounds) - 1)


@dataclass(frozen=True)
class Partition:
    kept: SortedTokens
    ranks: EntryIds  # each entry's place in `kept`, from 1, or 0 if it is not kept
    histogram: dict[int, int]


def merge_partition(
    dictionaries: Sequence[Dictionary],
    counted: int,
    hashes: range,
    limit: TokenLimit | None,
    task: TaskFolder,
) -> Partition:
    """Without a `limit` the counted dictionaries are a saved vocabulary, whose made-up counts need no histogram."""
    arena = Arena.of_thread("merge")
    entries = read_entries(dictionaries, counted, hashes, arena)
    tables = TokenTables(arena, expected=[len(entries.keys)])
    [table], numbers = tables.columns, arena.empty(len(entries.keys), np.int32)
    tables.assign(entries.keys[None], entries.text, numbers[None])
    totals = arena.zeros(table.size + 1, np.int64)
    _add_up(numbers, entries.counts, totals)
    bounds = entries.bounds
    del entries

    kept = np.flatnonzero(totals >= (limit.min_count if limit else 1))
    kept = kept[rank_order(table.keys[kept], table.text, totals[kept])][: limit and limit.max_tokens]
    ranks = np.zeros(len(totals), np.int32)
    ranks[kept] = np.arange(1, len(kept) + 1, dtype=np.int32)
    look_up(ranks, numbers)
    counts, tokens = np.unique(totals[totals > 0] if limit else totals[:0], return_counts=True)
    return Partition(
        write_sorted(table.keys[kept], table.text, totals[kept], task),
        EntryIds.write(bounds, numbers, task),
        dict(zip(counts.tolist(), tokens.tolist(), strict=True)),
    )


@kernel
def look_up(table: NDArray[Any], values: NDArray[Any]) -> None:
    """Replace each value by table[value]. NumPy's `take` would first copy them to 64 bits."""
    for index in range(len(values)):
        values[index] = table[values[index]]


@kernel
def _add_up(numbers: NDArray[Any], counts: NDArray[Any], totals: NDArray[Any]) -> None:
    for index in range(len(numbers)):
        totals[numbers[index]] += counts[index]
