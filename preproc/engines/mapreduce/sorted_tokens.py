"""Tokens in rank order (count descending, then bytes ascending), on disk."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import to_arrow, to_numpy
from clickprep_core.text.arrow_keys import arrow_tokens, long_bytes
from preproc.work.files import read_into
from preproc.work.receipts import TaskFolder

Rank = tuple[int, bytes]  # minus the count, and the token


@dataclass(frozen=True)
class SortedTokens:
    """A file of counts (int64), offsets (int32) and text. It is not mapped, as mapped pages count as memory."""

    path: Path
    tokens: int
    size: int  # bytes as a dictionary would hold them

    @classmethod
    def write(
        cls, counts: NDArray[np.int64], offsets: Any, text: Any, size: int, task: TaskFolder
    ) -> SortedTokens:
        with task.create("tokens") as append:
            for array in (counts, offsets, text):
                append(array)
        return cls(task.final / "tokens", len(counts), size)

    def text_before(self, place: int) -> int:
        """The bytes of text in so many of the first tokens."""
        return int(read_into(self.path, 8 * self.tokens + 4 * place, np.empty(1, np.int32))[0])

    def read(self, start: int = 0, stop: int | None = None) -> pa.RecordBatch:
        counts, offsets, text = self._arrays(start, self.tokens if stop is None else stop)
        tokens = pa.Array.from_buffers(pa.string(), len(counts), [None, *map(pa.py_buffer, (offsets, text))])
        return pa.RecordBatch.from_arrays([tokens, to_arrow(counts)], ["token", "count"])

    def quantiles(self, spans: int) -> list[Rank]:
        """The ranks that cut the tokens into spans of equal size; not number, as long ones may sort together."""
        counts, offsets, text = self._arrays(0, self.tokens)
        sizes = offsets + 12 * np.arange(len(offsets))
        places = np.searchsorted(sizes, sizes[-1] * np.arange(1, spans) // spans)
        return [_rank_at(counts, offsets, text, min(place, self.tokens - 1)) for place in places.tolist()]

    def places_of(self, ranks: Sequence[Rank]) -> list[int]:
        """How many tokens come before each of `ranks`."""
        counts, offsets, text = self._arrays(0, self.tokens if ranks else 0)
        rank_at = partial(_rank_at, counts.data, offsets.data, text.data)  # memoryviews index faster
        return [bisect_left(range(self.tokens), rank, key=rank_at) for rank in ranks]

    def _arrays(self, start: int, stop: int) -> tuple[Any, Any, Any]:
        counts = read_into(self.path, 8 * start, np.empty(stop - start, np.int64))
        offsets = read_into(self.path, 8 * self.tokens + 4 * start, np.empty(stop - start + 1, np.int32))
        first, last = int(offsets[0]), int(offsets[-1])
        text = read_into(self.path, 12 * self.tokens + 4 + first, np.empty(last - first, np.uint8))
        return counts, offsets - offsets[0], text


def rank_order(
    keys: NDArray[np.int64], text: NDArray[np.uint8], counts: NDArray[np.int64]
) -> NDArray[np.intp]:
    """The indices that put distinct tokens in rank order."""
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


def write_sorted(
    keys: NDArray[np.int64], text: NDArray[np.uint8], counts: NDArray[np.int64], task: TaskFolder
) -> SortedTokens:
    _, offsets, data = arrow_tokens(keys, text).buffers()
    return SortedTokens.write(counts, offsets, data, 12 * len(keys) + long_bytes(keys), task)


@dataclass(frozen=True)
class KeptTokens:
    pieces: Sequence[SortedTokens]

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return (piece.read() for piece in self.pieces)


def _rank_at(counts: Any, offsets: Any, text: Any, place: int) -> Rank:
    return -int(counts[place]), bytes(text[offsets[place] : offsets[place + 1]])
