"""Growing tables that number distinct tokens from 1 in the order in which they come, and count them.

A slot is 16 bytes: the token's signature, then its id and how often it was seen, in 32 bits each. A short
token's signature is its key; a long one's has a hash in place of the offset, and a match is confirmed
byte for byte. An empty slot has signature and id 0, so the missing token finds one and gets id 0.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.kernels.intrinsics import (
    bytes_at,
    copy_bytes,
    load32,
    load64,
    prefetch,
    shift_right,
    store32,
    store64,
    trailing_zeros,
    words_at,
    wrapping_product,
)
from clickprep_core.kernels.jit import inlined, kernel, outlined
from clickprep_core.text.keys import is_long, long_length, long_start
from preproc.work.arena import Arena

# Probing costs most while a table fits in the cache, and memory once it does not.
_FEWEST_SLOTS, _MOST_SPARSE_SLOTS, _MOST_HALF_FULL_SLOTS = 1 << 8, 1 << 16, 1 << 17
# A table's state is a row of int64: its tokens, its bytes of text, then each array's address and length.
SIZE, USED, SLOTS, ENTRIES, SPELLED, STATE_WIDTH = 0, 1, 2, 4, 6, 8
_AHEAD = 24  # tokens between a slot's prefetch and its use
_SLOT_MIX, _BYTE_MIX = 0x1E3779B97F4A7C15, 0x3F58476D1CE4E5B9


class TokenTables:
    """A table for each column. One kernel call fills them all, as threads queue for the GIL between calls."""

    def __init__(self, arena: Arena, expected: Sequence[int]) -> None:
        self._arena, self._states = arena, np.zeros((len(expected), STATE_WIDTH), np.int64)
        self.columns = [TokenTable(arena, *own) for own in zip(expected, self._states, strict=True)]

    @classmethod
    def of_chunk(cls, arena: Arena, columns: int) -> TokenTables:
        """The last chunk's sizes are a good guess, and save growing the tables step by step."""
        return cls(arena, arena.table_sizes if len(arena.table_sizes) == columns else [0] * columns)

    @property
    def sizes(self) -> list[int]:
        return self._states[:, SIZE].tolist()  # type: ignore[no-any-return]

    def bytes_after(self, tokens: Iterable[int]) -> int:
        """Give the most that the arena and the tables hold, once each column has had so many more tokens."""
        total = self._arena.used
        for state, more in zip(self._states.tolist(), tokens, strict=False):
            total += 2 * state[USED]
            if state[SIZE] + more >= state[ENTRIES + 1]:
                slots, capacity = _shape(state[SIZE] + more)
                total += 16 * slots + 8 * capacity
        return total

    def assign(
        self, keys: NDArray[np.int64], text: NDArray[np.uint8], ids: NDArray[np.int32], first: int = 0
    ) -> None:
        """Fill `ids` [columns, rows] with the ids of `keys` [columns, at least rows], in the tables from `first` on."""
        spare, column, row = np.empty(ids.shape[1], np.int64), 0, 0
        while True:
            column, row = assign_ids(
                keys, text, ids, spare, self._states[first : first + len(ids)], column, row
            )
            if column == len(ids):
                return
            self.columns[first + column].grow()


class TokenTable:
    """Owns the arrays that `state` points to."""

    def __init__(self, arena: Arena, expected: int, state: NDArray[np.int64]) -> None:
        self._arena, self._state = arena, state
        self._text = np.empty(0, np.uint8)
        self._slots, self._entries = np.empty(0, np.int64), np.zeros(1, np.int64)
        self._make_room(expected)
        self._point_to_arrays()

    @property
    def size(self) -> int:
        return int(self._state[SIZE])

    @property
    def keys(self) -> NDArray[np.int64]:
        """By id, with the missing token at 0."""
        return self._entries[: self.size + 1]

    @property
    def text(self) -> NDArray[np.uint8]:
        return self._text[: self._state[USED]]

    def counts(self) -> NDArray[np.int32]:
        """By id, from 1."""
        counts = self._arena.empty(self.size + 1, np.int32)
        read_counts(self._slots, counts)
        return counts[1:]

    def grow(self) -> None:
        """Double whichever is full: the entries, or the text."""
        if self.size + 1 == len(self._entries):
            self._make_room(self.size + 1)
        else:
            self._text, text_before = np.empty(max(2 * len(self._text), 1 << 12), np.uint8), self.text
            self._text[: len(text_before)] = text_before
        self._point_to_arrays()

    def _make_room(self, tokens: int) -> None:
        count, capacity = _shape(tokens)
        slots, entries = self._arena.zeros(2 * count, np.int64), self._arena.empty(capacity, np.int64)
        entries[: self.size + 1] = self.keys
        move_slots(self._slots, slots)
        self._arena.give_back(self._slots)
        self._arena.give_back(self._entries)
        self._slots, self._entries = slots, entries

    def _point_to_arrays(self) -> None:
        for at, array in ((SLOTS, self._slots), (ENTRIES, self._entries), (SPELLED, self._text)):
            self._state[at : at + 2] = array.ctypes.data, len(array)


def _shape(tokens: int) -> tuple[int, int]:
    """The slots and entries of the smallest table for so many tokens, and the missing one."""
    slots = max(1 << tokens.bit_length(), _FEWEST_SLOTS)
    while True:
        quarters = 1 if slots <= _MOST_SPARSE_SLOTS else 2 if slots <= _MOST_HALF_FULL_SLOTS else 3
        if tokens < slots * quarters // 4:
            return slots, slots * quarters // 4
        slots *= 2


@inlined
def signature_of(key: int, text: NDArray[Any]) -> int:
    if not is_long(key):
        return key
    last = long_start(key) + long_length(key) - 8
    state = wrapping_product(load64(text, last), _BYTE_MIX)
    for at in range(long_start(key), last, 8):
        state = wrapping_product(state ^ shift_right(state, 32) ^ load64(text, at), _BYTE_MIX)
    state = wrapping_product(state ^ shift_right(state, 32), _BYTE_MIX)
    return (state & ~0xFFFFFFFF) | (key & 0xFFFFFFFF)


@inlined
def _home(signature: int, shift: int) -> int:
    """The byte offset of the first slot to try."""
    return shift_right(wrapping_product(signature ^ shift_right(signature, 29), _SLOT_MIX), shift) << 4


@inlined
def _same_bytes(text: NDArray[Any], key: int, spelled: NDArray[Any], start: int) -> bool:
    own, last = long_start(key), long_length(key) - 8
    difference = load64(text, own + last) ^ load64(spelled, start + last)
    for at in range(0, last, 8):
        difference |= load64(text, own + at) ^ load64(spelled, start + at)
    return difference == 0


@kernel
def assign_ids(
    keys: NDArray[Any],
    text: NDArray[Any],
    ids: NDArray[Any],
    signatures: NDArray[Any],
    states: NDArray[Any],
    column: int,
    row: int,
) -> tuple[int, int]:
    """From a column and row on, until that column's table is full or all is done. Returns where it stopped."""
    while column < len(states):
        state = states[column]
        done, state[SIZE], state[USED] = _assign_column(
            keys[column][row : ids.shape[1]],
            text,
            ids[column][row:],
            signatures,
            words_at(state[SLOTS], state[SLOTS + 1]),
            words_at(state[ENTRIES], state[ENTRIES + 1]),
            bytes_at(state[SPELLED], state[SPELLED + 1]),
            state[SIZE],
            state[USED],
        )
        if row + done < ids.shape[1]:
            return column, row + done
        column, row = column + 1, 0
    return column, 0


@outlined
def _assign_column(
    keys: NDArray[Any],
    text: NDArray[Any],
    ids: NDArray[Any],
    signatures: NDArray[Any],
    slots: NDArray[Any],
    entries: NDArray[Any],
    spelled: NDArray[Any],
    size: int,
    used: int,
) -> tuple[int, int, int]:
    """Stops early if `entries` or `spelled` is full. Returns the keys done, and the new `size` and `used`."""
    count = len(keys)
    has_long = False
    for index in range(count):
        has_long |= is_long(load64(keys, 8 * index))
    if has_long:
        for index in range(count):
            store64(signatures, 8 * index, signature_of(load64(keys, 8 * index), text))
    else:
        signatures = keys
    shift, mask = 65 - trailing_zeros(len(slots)), 8 * len(slots) - 1
    for index in range(count):
        prefetch(slots, _home(load64(signatures, 8 * min(index + _AHEAD, count - 1)), shift))
        signature = load64(signatures, 8 * index)
        at = _home(signature, shift)
        while True:
            found = load64(slots, at)
            if found == signature:
                if not (has_long and is_long(found)):
                    break
                start = long_start(load64(entries, 8 * load32(slots, at + 8)))
                if _same_bytes(text, load64(keys, 8 * index), spelled, start):
                    break
            elif found == 0:
                key = load64(keys, 8 * index)
                length = long_length(key) if is_long(key) else 0
                if size + 1 == len(entries) or used + length > len(spelled):
                    return index, size, used
                size += 1
                store64(slots, at, signature)
                store64(slots, at + 8, size)
                if length:
                    copy_bytes(spelled, used, text, long_start(key), length)
                    key = (key & 0xFFFFFFFF) | used << 32
                    used += length
                store64(entries, 8 * size, key)
                break
            at = (at + 16) & mask
        value = load64(slots, at + 8)
        store64(slots, at + 8, value + (1 << 32))
        store32(ids, 4 * index, value)
    return count, size, used


@kernel
def move_slots(old: NDArray[Any], slots: NDArray[Any]) -> None:
    """Into larger, empty slots. Homes keep their order, so both tables are walked from front to back."""
    shift, mask = 65 - trailing_zeros(len(slots)), 8 * len(slots) - 1
    for source in range(0, 8 * len(old), 16):
        signature = load64(old, source)
        if signature != 0:
            at = _home(signature, shift)
            while load64(slots, at) != 0:
                at = (at + 16) & mask
            copy_bytes(slots, at, old, source, 16)


@kernel
def read_counts(slots: NDArray[Any], counts: NDArray[Any]) -> None:
    """By id; counts[0] gets nothing of use."""
    for at in range(8, 8 * len(slots), 16):
        store32(counts, 4 * load32(slots, at), load32(slots, at + 4))
