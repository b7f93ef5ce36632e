"""A dictionary: one column's distinct tokens in one chunk of rows, on disk, ordered by hash.

So any range of hashes is one slice of every dictionary, and can be merged apart from the other ranges.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.kernels.intrinsics import copy_bytes, shift_right, wrapping_product
from clickprep_core.kernels.jit import kernel
from clickprep_core.text.arrow_keys import arrow_tokens
from clickprep_core.text.keys import is_long, long_length, long_start
from preproc.features.limits import TokenLimit
from preproc.vocabulary.table import TokenTable, signature_of
from preproc.work.arena import Arena
from preproc.work.files import ScratchFile, read_into
from preproc.work.receipts import TaskFolder

HASH_BITS = 12
HASHES = 1 << HASH_BITS
_MIX = 0x14D049BB133111EB  # not the table's, or a range's tokens would crowd into a few of its slots


class Dictionary(NamedTuple):
    """At `offset` lie the keys (int64), their counts (int32), the long tokens' text, the index, and the places.

    The index has a row for each hash that occurs: the hash, its first entry and its first byte of text.
    The chunk's rows hold a number for each token, and places[number] (int32) is that token's entry, from 1.
    """

    path: Path
    offset: int
    entries: int
    text_bytes: int
    index_rows: int

    @property
    def size(self) -> int:
        """Its bytes, without the places."""
        return 12 * self.entries + self.text_bytes + 12 * self.index_rows

    def places(self) -> NDArray[np.int32]:
        """Number 0 is the missing token, and has place 0."""
        return read_into(self.path, self.offset + self.size, np.empty(1 + self.entries, np.int32))  # type: ignore[no-any-return]

    def ranks(self, partitions: Sequence[EntryIds], from_end: int) -> NDArray[np.int32]:
        """Give each number's rank, or 0. This dictionary is at index `-from_end` among its column's."""
        by_place, filled = np.zeros(1 + self.entries, np.int32), 1
        for partition in partitions:
            filled += partition.read_of(partition.dictionaries - from_end, by_place[filled:])
        look_up(by_place, ranks := self.places())
        return ranks

    def tokens(self) -> pa.Array:
        """Give each number's token."""
        entries = read_entries([self], 0, range(HASHES), Arena("tokens"))
        return arrow_tokens(np.append(0, entries.keys)[self.places()], entries.text)

    def locate(self, hashes: range) -> tuple[int, int, int, int]:
        """Find where a range of hashes starts and stops among the entries, and then in the text."""
        if len(hashes) == HASHES:
            return 0, self.entries, 0, self.text_bytes
        index = np.empty((self.index_rows + 1, 3), np.int32)
        read_into(self.path, self.offset + 12 * self.entries + self.text_bytes, index[:-1])
        index[-1] = HASHES, self.entries, self.text_bytes
        first, last = index[np.searchsorted(index[:, 0], (hashes.start, hashes.stop))].tolist()
        return first[1], last[1], first[2], last[2]

    def with_counts(self, counts: NDArray[Any], append: Callable[[Any], int], path: Path) -> Dictionary:
        """Write a copy with other counts, which are indexed by number. It serves only merging, so has no places."""
        by_place = np.empty(1 + self.entries, np.int32)
        by_place[self.places()] = counts
        content = read_into(self.path, self.offset, np.empty(self.size, np.uint8))
        content[8 * self.entries : 12 * self.entries] = by_place[1:].view(np.uint8)
        return self._replace(path=path, offset=append(content))


@dataclass(frozen=True)
class EntryIds:
    """A file of int64 bounds, one more than there are dictionaries, then an int32 for each merged entry."""

    path: Path
    dictionaries: int

    def read_all(self) -> tuple[NDArray[np.int64], NDArray[np.int32]]:
        bounds = read_into(self.path, 0, np.empty(self.dictionaries + 1, np.int64))
        return bounds, read_into(self.path, bounds.nbytes, np.empty(bounds[-1], np.int32))

    def read_of(self, dictionary: int, target: NDArray[np.int32]) -> int:
        """Put one dictionary's ids at the front of `target`, and say how many there are."""
        with ScratchFile(self.path) as file:
            first, last = file.read_into(8 * dictionary, np.empty(2, np.int64)).tolist()
            return len(file.read_into(8 * (self.dictionaries + 1) + 4 * first, target[: last - first]))

    @classmethod
    def write(cls, bounds: NDArray[np.int64], ids: Iterable[NDArray[np.int32]], task: TaskFolder) -> EntryIds:
        with task.create("ids") as append:
            for array in itertools.chain([bounds], ids):
                append(array)
        return cls(task.final / "ids", len(bounds) - 1)


class Entries(NamedTuple):
    """Slices of many dictionaries, joined; those of dictionary d are at bounds[d]:bounds[d + 1]."""

    keys: NDArray[np.int64]
    counts: NDArray[np.int32]
    text: NDArray[np.uint8]
    bounds: NDArray[np.int64]


@dataclass(frozen=True)
class CountedColumn:
    """The dictionaries of all chunks for one vocabulary."""

    dictionaries: Sequence[Dictionary]
    counted: int  # how many of the first dictionaries add to the counts; the others only get ids
    limit: TokenLimit | None  # None if the counted dictionaries are a saved vocabulary


def write_dictionary(
    keys: NDArray[np.int64],
    counts: NDArray[np.int32],
    text: NDArray[np.uint8],
    append: Callable[[Any], int],
    path: Path,
    arena: Arena,
) -> Dictionary:
    """keys[i] is the token of number i + 1, and `text` holds the long tokens."""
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
    offset, *_ = [append(array) for array in (*ordered, index, places)]
    return Dictionary(path, offset, len(keys), len(ordered[2]), len(index))


def write_dictionaries(
    tables: Iterable[TokenTable], append: Callable[[Any], int], path: Path, arena: Arena
) -> tuple[Dictionary, ...]:
    """Write a finished chunk's tables, and note their sizes as a guess for the next chunk."""
    dictionaries = []
    for table in tables:
        with arena.temporary_arrays():
            written = write_dictionary(table.keys[1:], table.counts, table.text, append, path, arena)
        dictionaries.append(written)
    arena.table_sizes = [each.entries for each in dictionaries]
    return tuple(dictionaries)


def read_entries(dictionaries: Sequence[Dictionary], counted: int, hashes: range, arena: Arena) -> Entries:
    """Read the entries in a range of hashes. Only the first `counted` dictionaries have counts above 0."""
    spans = np.array([dictionary.locate(hashes) for dictionary in dictionaries], np.int64).reshape(-1, 4)
    bounds, text_bounds = (np.cumsum([0, *(spans[:, i + 1] - spans[:, i])], dtype=np.int64) for i in (0, 2))
    keys, counts = arena.empty(bounds[-1], np.int64), arena.zeros(bounds[-1], np.int32)
    text = np.empty(text_bounds[-1], np.uint8)
    for number, each in enumerate(dictionaries):
        first, _, first_byte, _ = spans[number].tolist()
        own, own_text = (slice(*ends[number : number + 2]) for ends in (bounds, text_bounds))
        with ScratchFile(each.path) as file:
            file.read_into(each.offset + 8 * first, keys[own])
            if number < counted:
                file.read_into(each.offset + 8 * each.entries + 4 * first, counts[own])
            file.read_into(each.offset + 12 * each.entries + first_byte, text[own_text])
    _point_into_text(keys)
    return Entries(keys, counts, text, bounds)


@kernel
def look_up(table: NDArray[Any], values: NDArray[Any]) -> None:
    """Replace each value by table[value]. NumPy's `take` would first copy them to 64 bits."""
    for index in range(len(values)):
        values[index] = table[values[index]]


@kernel
def _hash(keys: NDArray[Any], text: NDArray[Any], hashes: NDArray[Any], totals: NDArray[Any]) -> None:
    """totals[h + 1] gets the entries and the bytes of text that have hash h."""
    for index in range(len(keys)):
        key = keys[index]
        low, high = signature_of(key, text) if is_long(key) else (key, 0)
        mixed = wrapping_product(low, _MIX) ^ high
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
