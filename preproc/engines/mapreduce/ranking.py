"""Adding up a column's dictionaries by ranges of hashes, and ranking the tokens that are kept.

Each partition is sorted as it is merged. All are then cut at the same ranks into spans that fit in memory.
A span's first id is the number of tokens before its cuts, so spans are ranked independently.
"""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import strings_of, to_arrow, to_numpy
from clickprep_core.kernels.jit import kernel
from clickprep_core.text.arrow_keys import arrow_tokens, keys_of, long_bytes
from preproc.engines.mapreduce.shared import AnyIds
from preproc.features.limits import TokenLimit
from preproc.vocabulary.dictionary import Dictionary, EntryIds, look_up, read_entries
from preproc.vocabulary.table import TokenTables
from preproc.work.arena import Arena
from preproc.work.files import read_into
from preproc.work.receipts import TaskFolder

MEMORY_PER_DICTIONARY_BYTE = 16  # if all entries are distinct and kept
Rank = tuple[int, bytes]  # minus the count, and the token


@dataclass(frozen=True)
class SortedTokens:
    """Tokens in rank order: counts (int64), offsets (int32), text. The file is not mapped, as that counts as memory."""

    path: Path
    tokens: int
    size: int  # bytes as a dictionary would hold them

    @classmethod
    def write(
        cls,
        counts: Any,
        offsets: Any,
        text: Any,
        long_bytes: int,
        task: TaskFolder,
        as_buffers: Callable[[Any], Iterable[Any]] = lambda array: [array],
    ) -> SortedTokens:
        """`as_buffers` is for arrays that are not in the host's memory."""
        with task.create("tokens") as append:
            for array in (counts, offsets, text):
                for buffer in as_buffers(array):
                    append(buffer)
        return cls(task.final / "tokens", len(counts), 12 * len(counts) + long_bytes)

    def text_before(self, place: int) -> int:
        """Count the bytes of text in the tokens before `place`."""
        return int(read_into(self.path, 8 * self.tokens + 4 * place, np.empty(1, np.int32))[0])

    def read(self, start: int = 0, stop: int | None = None) -> pa.RecordBatch:
        counts, offsets, text = self._arrays(start, self.tokens if stop is None else stop)
        return pa.RecordBatch.from_arrays([strings_of(offsets, text), to_arrow(counts)], ["token", "count"])

    def quantiles(self, spans: int) -> list[Rank]:
        """Find the ranks that cut the tokens into spans of equal bytes, as long tokens may sort together."""
        counts, offsets, text = self._arrays(0, self.tokens)
        sizes = offsets + 12 * np.arange(len(offsets))
        places = np.searchsorted(sizes, sizes[-1] * np.arange(1, spans) // spans)
        return [_rank_at(counts, offsets, text, min(place, self.tokens - 1)) for place in places.tolist()]

    def places_of(self, ranks: Sequence[Rank]) -> list[int]:
        """Count the tokens that come before each of `ranks`."""
        counts, offsets, text = self._arrays(0, self.tokens if ranks else 0)
        rank_at = partial(_rank_at, counts.data, offsets.data, text.data)  # memoryviews index faster
        return [bisect_left(range(self.tokens), rank, key=rank_at) for rank in ranks]

    def _arrays(self, start: int, stop: int) -> tuple[Any, Any, Any]:
        counts = read_into(self.path, 8 * start, np.empty(stop - start, np.int64))
        offsets = read_into(self.path, 8 * self.tokens + 4 * start, np.empty(stop - start + 1, np.int32))
        first, last = int(offsets[0]), int(offsets[-1])
        text = read_into(self.path, 12 * self.tokens + 4 + first, np.empty(last - first, np.uint8))
        return counts, offsets - offsets[0], text


def _rank_at(counts: Any, offsets: Any, text: Any, place: int) -> Rank:
    return -int(counts[place]), bytes(text[offsets[place] : offsets[place + 1]])


@dataclass(frozen=True)
class KeptTokens:
    pieces: Sequence[SortedTokens]

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return (piece.read() for piece in self.pieces)


@dataclass(frozen=True)
class Partition(Generic[AnyIds]):
    kept: SortedTokens
    ranks: AnyIds  # each entry's place in `kept`, from 1, or 0 if it is not kept
    histogram: dict[int, int]


def merge_partition(
    dictionaries: Sequence[Dictionary],
    counted: int,
    hashes: range,
    limit: TokenLimit | None,
    task: TaskFolder,
) -> Partition[EntryIds]:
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
        _write_sorted(table.keys[kept], table.text, totals[kept], task),
        EntryIds.write(bounds, [numbers], task),
        dict(zip(counts.tolist(), tokens.tolist(), strict=True)),
    )


@kernel
def _add_up(numbers: NDArray[Any], counts: NDArray[Any], totals: NDArray[Any]) -> None:
    for index in range(len(numbers)):
        totals[numbers[index]] += counts[index]


@dataclass(frozen=True)
class Span:
    kept: SortedTokens
    ids_path: Path  # int32: the ids of the span's tokens, partition after partition


def choose_cuts(runs: Sequence[SortedTokens], span_bytes: int) -> NDArray[np.int64]:
    """Give the cuts as [spans + 1, partitions]. Each partition is a random sample, so one gives the quantiles."""
    largest = max(runs, key=lambda run: run.tokens)
    spans = max(1, min(largest.tokens, -(-sum(run.size for run in runs) // span_bytes)))
    ranks = largest.quantiles(spans)
    return np.array([[0, *run.places_of(ranks), run.tokens] for run in runs], np.int64).T


def rank_span(
    runs: Sequence[SortedTokens], cuts: NDArray[np.int64], limit: TokenLimit, task: TaskFolder
) -> Span:
    """`cuts` is [2, partitions]: where the span starts and stops in each run."""
    slices = [run.read(start, stop) for run, start, stop in zip(runs, *cuts.tolist(), strict=True)]
    keys, text = keys_of([piece["token"] for piece in slices])
    counts = np.concatenate([to_numpy(piece["count"]) for piece in slices])
    del slices
    before = int(cuts[0].sum())
    room = None if limit.max_tokens is None else max(limit.max_tokens - before, 0)
    order = rank_order(keys, text, counts)[:room]
    ids = Arena.of_thread("rank").zeros(len(keys), np.int32)
    ids[order] = np.arange(before + 1, before + 1 + len(order), dtype=np.int32)
    with task.create("ids") as append:
        append(ids)
    return Span(_write_sorted(keys[order], text, counts[order], task), task.final / "ids")


def resolve_ids(
    partition: Partition[EntryIds],
    spans: Sequence[Span],
    cuts: NDArray[np.int64],
    firsts: NDArray[np.int64],
    task: TaskFolder,
) -> EntryIds:
    """Turn a partition's ranks into ids. In span s its tokens cuts[s]:cuts[s + 1] come from place firsts[s]."""
    ids = np.zeros(partition.kept.tokens + 1, np.int32)
    for span, start, stop, first in zip(spans, cuts, cuts[1:], firsts, strict=False):
        read_into(span.ids_path, 4 * int(first), ids[1 + start : 1 + stop])
    bounds, ranks = partition.ranks.read_all()
    look_up(ids, ranks)
    return EntryIds.write(bounds, [ranks], task)


def rank_order(
    keys: NDArray[np.int64], text: NDArray[np.uint8], counts: NDArray[np.int64]
) -> NDArray[np.intp]:
    """Give the indices that sort distinct tokens by falling count, and then by their bytes."""
    if long_bytes(keys):
        import pyarrow.compute as pc

        order = to_numpy(pc.array_sort_indices(arrow_tokens(keys, text))).view(np.intp)
    else:
        order = np.argsort(keys.view(np.uint64).byteswap())  # big-endian keys compare as their bytes do
    below_top = counts.max(initial=0) - counts[order]
    # Sixteen bits at a time, for which NumPy has a radix sort.
    for shift in range(0, int(below_top.max(initial=0)).bit_length(), 16):
        step = np.argsort((below_top >> shift).astype(np.uint16), kind="stable")
        order, below_top = order[step], below_top[step]
    return order


def _write_sorted(
    keys: NDArray[np.int64], text: NDArray[np.uint8], counts: NDArray[np.int64], task: TaskFolder
) -> SortedTokens:
    _, offsets, data = arrow_tokens(keys, text).buffers()
    return SortedTokens.write(counts, offsets, data, long_bytes(keys), task)
