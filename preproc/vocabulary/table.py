"""Growing tables that number distinct tokens from 1 in the order in which they come, and count them.

A slot is 16 bytes: the token's signature in 12, then its id. A token of up to 12 bytes is its own signature, with
1 added to each byte, as in a key. A longer one has a hash and the low half of its key, and a match is confirmed byte
for byte. An empty slot has signature and id 0, so the missing token finds one and gets id 0.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.kernels.intrinsics import (
    bytes_at,
    choose,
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
    wrapping_sum,
)
from clickprep_core.kernels.jit import inlined, kernel, outlined
from clickprep_core.text.arrow_keys import keys_of
from clickprep_core.text.keys import ONE_PER_BYTE, is_long, long_length, long_start
from preproc.work.arena import Arena

# Probing costs most while a table fits in the cache, and memory once it does not.
_FEWEST_SLOTS, _MOST_SPARSE_SLOTS, _MOST_HALF_FULL_SLOTS = 1 << 8, 1 << 16, 1 << 17
# A table's state is a row of int64: its tokens, its bytes of text, then each array's address and length.
SIZE, USED, SLOTS, ENTRIES, COUNTS, SPELLED, STATE_WIDTH = 0, 1, 2, 4, 6, 8, 10
_SIGNATURE_BYTES = 12
_STEP = 1 << 15  # tokens whose keys stay in the cache between the table's passes
_AHEAD = 48  # tokens between a slot's prefetch and its use
_SLOT_MIX, _HIGH_MIX, _BYTE_MIX = 0x1E3779B97F4A7C15, 0x2545F491, 0x3F58476D1CE4E5B9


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
        """Give the most memory that the arena and the tables can hold after each column has had `tokens` more."""
        total = self._arena.used
        for state, more in zip(self._states.tolist(), tokens, strict=False):
            total += 2 * state[USED]
            if state[SIZE] + more >= state[ENTRIES + 1]:
                slots, capacity = _shape(state[SIZE] + more)
                total += 16 * slots + 12 * capacity
        return total

    def assign(
        self, keys: NDArray[np.int64], text: NDArray[np.uint8], ids: NDArray[np.int32], first: int = 0
    ) -> None:
        """Fill `ids` [columns, rows] with the ids of `keys` [columns, at least rows], in the tables from `first` on."""
        signatures, states = np.empty(2 * ids.shape[1], np.int64), self._states[first : first + len(ids)]
        column = row = 0
        while True:
            column, row = _assign_ids(keys, text, ids, signatures, states, column, row)
            if column == len(ids):
                return
            self.columns[first + column].grow()

    def numbers_of(self, tokens: pa.Array, table: int) -> NDArray[np.int32]:
        """Give the ids of Arrow strings in one table."""
        numbers = np.empty(len(tokens), np.int32)
        for start in range(0, len(tokens), _STEP):
            keys, text = keys_of([tokens[start : start + _STEP]])
            self.assign(keys[None], text, numbers[None, start : start + _STEP], table)
        return numbers


class TokenTable:
    """One column's table. It keeps alive the arrays whose addresses the kernel finds in `state`."""

    def __init__(self, arena: Arena, expected: int, state: NDArray[np.int64]) -> None:
        self._arena, self._state = arena, state
        self._text = np.empty(0, np.uint8)
        self._slots, self._entries = np.empty(0, np.int64), np.zeros(1, np.int64)
        self._counts = np.zeros(1, np.int32)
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

    @property
    def counts(self) -> NDArray[np.int32]:
        """By id, from 1."""
        return self._counts[1 : self.size + 1]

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
        counts = self._arena.empty(capacity, np.int32)
        entries[: self.size + 1], counts[1 : self.size + 1] = self.keys, self.counts
        _move_slots(self._slots, slots)
        for old in (self._slots, self._entries, self._counts):
            self._arena.give_back(old)
        self._slots, self._entries, self._counts = slots, entries, counts

    def _point_to_arrays(self) -> None:
        arrays: tuple[NDArray[Any], ...] = self._slots, self._entries, self._counts, self._text
        for at, array in zip((SLOTS, ENTRIES, COUNTS, SPELLED), arrays, strict=True):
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
def signature_of(key: int, text: NDArray[Any]) -> tuple[int, int]:
    """Give the first eight bytes of a token's signature, and the last four. `text` has eight bytes at least."""
    # Ids of about eight bytes are long or short at random, and a branch on that would double their cost.
    mask = choose(is_long(key), -1, 0)
    first, length = long_start(key) & mask, long_length(key) & mask
    last = first + ((length - 8) & mask)
    if length <= _SIGNATURE_BYTES:
        rest = shift_right(wrapping_sum(load64(text, last), ONE_PER_BYTE), 8 * (-length & 7))
        return choose(is_long(key), wrapping_sum(load64(text, first), ONE_PER_BYTE), key), rest & mask
    state = wrapping_product(load64(text, last), _BYTE_MIX)
    for at in range(first, last, 8):
        state = wrapping_product(state ^ shift_right(state, 32) ^ load64(text, at), _BYTE_MIX)
    return state | 1, key & 0xFFFFFFFF


@inlined
def _home(low: int, high: int, shift: int) -> int:
    """The byte offset of the first slot to try."""
    return shift_right(wrapping_product(low ^ shift_right(low, 29) ^ high * _HIGH_MIX, _SLOT_MIX), shift) << 4


@inlined
def _same_bytes(text: NDArray[Any], key: int, spelled: NDArray[Any], start: int) -> bool:
    own, last = long_start(key), long_length(key) - 8
    difference = load64(text, own + last) ^ load64(spelled, start + last)
    for at in range(0, last, 8):
        difference |= load64(text, own + at) ^ load64(spelled, start + at)
    return difference == 0


@kernel
def _assign_ids(
    keys: NDArray[Any],
    text: NDArray[Any],
    ids: NDArray[Any],
    signatures: NDArray[Any],
    states: NDArray[Any],
    column: int,
    row: int,
) -> tuple[int, int]:
    """Go on from a column and row until a table is full or all is done, and return where it stopped."""
    while column < len(states):
        state = states[column]
        done, state[SIZE], state[USED] = _assign_column(
            keys[column][row : ids.shape[1]],
            text,
            ids[column][row:],
            signatures,
            words_at(state[SLOTS], state[SLOTS + 1]),
            words_at(state[ENTRIES], state[ENTRIES + 1]),
            bytes_at(state[COUNTS], 4 * state[COUNTS + 1]),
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
    counts: NDArray[Any],
    spelled: NDArray[Any],
    size: int,
    used: int,
) -> tuple[int, int, int]:
    """Return how many keys were done, and the new `size` and `used`. Stop early if `entries` or `spelled` is full.

    `spelled` holds the text of the table's long tokens, of which `used` bytes are filled.
    """
    count = len(keys)
    has_long = used > 0  # in the table, or among the keys
    for index in range(count):
        has_long |= is_long(load64(keys, 8 * index))
    arrays = keys, text, ids, signatures, slots, entries, counts, spelled
    if not has_long:  # this case is compiled separately, into a much shorter loop
        return _probe(arrays, False, size, used)
    for index in range(count):
        low, high = signature_of(load64(keys, 8 * index), text)
        store64(signatures, 16 * index, low)
        store64(signatures, 16 * index + 8, high)
    return _probe(arrays, True, size, used)


@inlined
def _signature_at(
    keys: NDArray[Any], signatures: NDArray[Any], has_long: bool, index: int
) -> tuple[int, int]:
    if has_long:
        return load64(signatures, 16 * index), load64(signatures, 16 * index + 8)
    return load64(keys, 8 * index), 0


@inlined
def _probe(arrays: tuple[NDArray[Any], ...], has_long: bool, size: int, used: int) -> tuple[int, int, int]:
    keys, text, ids, signatures, slots, entries, counts, spelled = arrays
    count, shift, mask = len(keys), 65 - trailing_zeros(len(slots)), 8 * len(slots) - 1
    for index in range(count):  # a loop of its own, to run as vector code; `ids` holds the homes meanwhile
        low, high = _signature_at(keys, signatures, has_long, index)
        store32(ids, 4 * index, _home(low, high, shift))
    for index in range(count):
        prefetch(slots, load32(ids, 4 * min(index + _AHEAD, count - 1)))
        low, high = _signature_at(keys, signatures, has_long, index)
        at = load32(ids, 4 * index)
        while True:
            found, number = load64(slots, at), load32(slots, at + 12)
            if (found ^ low) | (load32(slots, at + 8) ^ high if has_long else 0) == 0:
                if not is_long(high):
                    break
                if _same_bytes(
                    text, load64(keys, 8 * index), spelled, long_start(load64(entries, 8 * number))
                ):
                    break
            elif found == 0:
                key = load64(keys, 8 * index)
                length = long_length(key) if has_long and is_long(key) else 0
                if size + 1 == len(entries) or used + length > len(spelled):
                    return index, size, used
                size = number = size + 1
                store64(slots, at, low)
                store64(slots, at + 8, high | number << 32)
                if length:
                    copy_bytes(spelled, used, text, long_start(key), length)
                    key = (key & 0xFFFFFFFF) | used << 32
                    used += length
                store64(entries, 8 * number, key)
                store32(counts, 4 * number, 0)
                break
            at = (at + 16) & mask
        store32(counts, 4 * number, load32(counts, 4 * number) + 1)
        store32(ids, 4 * index, number)
    return count, size, used


@kernel
def _move_slots(old: NDArray[Any], slots: NDArray[Any]) -> None:
    """Rehash into larger, empty slots. Homes keep their order, so both tables are walked from front to back."""
    shift, mask = 65 - trailing_zeros(len(slots)), 8 * len(slots) - 1
    for source in range(0, 8 * len(old), 16):
        if load64(old, source) != 0:
            at = _home(load64(old, source), load32(old, source + 8), shift)
            while load64(slots, at) != 0:
                at = (at + 16) & mask
            copy_bytes(slots, at, old, source, 16)
