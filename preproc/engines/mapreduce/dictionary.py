"""A dictionary: one column's distinct tokens in one chunk of rows, on disk, ordered by hash.

So any range of hashes is one slice of every dictionary, and can be merged apart from the other ranges.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickprep_core.kernels.intrinsics import copy_bytes, shift_right, wrapping_product
from clickprep_core.kernels.jit import kernel
from clickprep_core.text.keys import is_long, long_length, long_start
from preproc.engines.mapreduce.table import signature_of
from preproc.work.arena import Arena
from preproc.work.files import ScratchFile, read_into

HASH_BITS = 12
HASHES = 1 << HASH_BITS
_MIX = 0x14D049BB133111EB  # not the table's, or a range's tokens would crowd into a few of its slots


class Dictionary(NamedTuple):
    """At `offset`: the keys (int64), their counts (int32), the long tokens' text, and the index.

    The index has a row for each hash that occurs: the hash, its first entry and its first byte of text.
    """

    path: Path
    offset: int
    entries: int
    text_bytes: int
    index_rows: int

    @property
    def size(self) -> int:
        return 12 * self.entries + self.text_bytes + 12 * self.index_rows

    def locate(self, hashes: range) -> tuple[int, int, int, int]:
        """Where a range of hashes starts and stops: two entries, then two bytes of text."""
        if len(hashes) == HASHES:
            return 0, self.entries, 0, self.text_bytes
        index = np.empty((self.index_rows + 1, 3), np.int32)
        read_into(self.path, self.offset + 12 * self.entries + self.text_bytes, index[:-1])
        index[-1] = HASHES, self.entries, self.text_bytes
        first, last = index[np.searchsorted(index[:, 0], (hashes.start, hashes.stop))].tolist()
        return first[1], last[1], first[2], last[2]

    def with_counts(self, counts: NDArray[Any], append: Callable[[Any], int], path: Path) -> Dictionary:
        """A copy that has other counts."""
        content = read_into(self.path, self.offset, np.empty(self.size, np.uint8))
        content[8 * self.entries : 12 * self.entries] = counts.astype(np.int32).view(np.uint8)
        return self._replace(path=path, offset=append(content))


class Entries(NamedTuple):
    """Slices of many dictionaries, joined; those of dictionary d are at bounds[d]:bounds[d + 1]."""

    keys: NDArray[np.int64]
    counts: NDArray[np.int32]
    text: NDArray[np.uint8]
    bounds: NDArray[np.int64]


def write_dictionary(
    keys: NDArray[np.int64],
    counts: NDArray[np.int32],
    text: NDArray[np.uint8],
    append: Callable[[Any], int],
    path: Path,
    arena: Arena,
) -> tuple[Dictionary, NDArray[np.int32]]:
    """Also returns 0 and then each token's place in the dictionary, from 1. `text` holds the long tokens."""
    starts = np.zeros((HASHES + 1, 2), np.int32)
    places = arena.empty(1 + len(keys), np.int32)
    places[0] = 0
    _hash(keys, text, places[1:], starts)
    occurring = np.flatnonzero(starts[1:, 0])
    starts = np.cumsum(starts, axis=0, dtype=np.int32)
    index = np.column_stack([occurring, starts[occurring]]).astype(np.int32)
    ordered = [arena.empty(len(keys), own.dtype) for own in (keys, counts)]
    ordered.append(arena.empty(int(starts[-1, 1]), np.uint8))
    _order_by_hash(keys, counts, text, places[1:], starts, *ordered)
    offset, *_ = [append(array) for array in (*ordered, index)]
    return Dictionary(path, offset, len(keys), len(ordered[2]), len(index)), places


def read_entries(dictionaries: Sequence[Dictionary], counted: int, hashes: range, arena: Arena) -> Entries:
    """The entries in a range of hashes. Only the first `counted` dictionaries have counts above 0."""
    spans = np.array([dictionary.locate(hashes) for dictionary in dictionaries], np.int64).reshape(-1, 4)
    bounds, text_bounds = (np.cumsum([0, *(spans[:, i + 1] - spans[:, i])], dtype=np.int64) for i in (0, 2))
    keys, counts = arena.empty(bounds[-1], np.int64), arena.zeros(bounds[-1], np.int32)
    text = np.empty(text_bounds[-1], np.uint8)
    for number, (each, (first, _, first_byte, _)) in enumerate(
        zip(dictionaries, spans.tolist(), strict=True)
    ):
        own, own_text = (slice(*ends[number : number + 2]) for ends in (bounds, text_bounds))
        with ScratchFile(each.path) as file:
            file.read_into(each.offset + 8 * first, keys[own])
            if number < counted:
                file.read_into(each.offset + 8 * each.entries + 4 * first, counts[own])
            file.read_into(each.offset + 12 * each.entries + first_byte, text[own_text])
    _point_into_text(keys)
    return Entries(keys, counts, text, bounds)


@kernel
def _hash(keys: NDArray[Any], text: NDArray[Any], hashes: NDArray[Any], totals: NDArray[Any]) -> None:
    """totals[h + 1] gets the entries and the bytes of text that have hash h."""
    for index in range(len(keys)):
        key = keys[index]
        mixed = wrapping_product(signature_of(key, text), _MIX)
        hashed = shift_right(wrapping_product(mixed ^ shift_right(mixed, 32), _MIX), 64 - HASH_BITS)
        hashes[index] = hashed
        totals[hashed + 1, 0] += 1
        totals[hashed + 1, 1] += long_length(key) if is_long(key) else 0


@kernel
def _order_by_hash(
    keys: NDArray[Any],
    counts: NDArray[Any],
    text: NDArray[Any],
    places: NDArray[Any],
    starts: NDArray[Any],
    ordered_keys: NDArray[Any],
    ordered_counts: NDArray[Any],
    ordered_text: NDArray[Any],
) -> None:
    """`places` comes in holding the hashes."""
    for index in range(len(keys)):
        key, hashed = keys[index], places[index]
        place = starts[hashed, 0]
        ordered_keys[place], ordered_counts[place] = key, counts[index]
        starts[hashed, 0] = places[index] = place + 1
        if is_long(key):
            copy_bytes(ordered_text, starts[hashed, 1], text, long_start(key), long_length(key))
            starts[hashed, 1] += long_length(key)


@kernel
def _point_into_text(keys: NDArray[Any]) -> None:
    """The text is in the keys' order, so offsets follow from lengths."""
    at = 0
    for index in range(len(keys)):
        if is_long(keys[index]):
            keys[index] = (keys[index] & 0xFFFFFFFF) | at << 32
            at += long_length(keys[index])
