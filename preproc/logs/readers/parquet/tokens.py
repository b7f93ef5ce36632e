"""Parquet's text as it is read, in Arrow's dictionaries or Polars' views, made into keys or plain strings.

A view has 16 bytes. The first four are the text's length, and up to 12 bytes of text follow it. Longer text lies
in one of the array's further buffers, whose number and offset are the view's last two int32.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import (
    is_list,
    is_null,
    list_offsets,
    plain_array,
    plain_type,
    to_numpy,
    validity,
    with_items,
)
from clickprep_core.kernels.intrinsics import (
    bytes_at,
    choose,
    copy_bytes,
    load8,
    load32,
    load64,
    store32,
    store64,
    wrapping_sum,
)
from clickprep_core.kernels.jit import inlined, kernel
from clickprep_core.text.arrow_keys import fill_keys, keys_of
from clickprep_core.text.dialect import MAX_LINE_BYTES, Columns
from clickprep_core.text.keys import ONE_PER_BYTE, long_key, low_bytes, short_key
from clickprep_core.text.reader import Block
from preproc.logs.raw_block import RawBlock
from preproc.logs.token_spelling import has_unusual_key
from preproc.logs.values import Findings, ValueRules, read_tokens

VIEW_BYTES, _INLINE_BYTES = 16, 12
_VIEW_TYPES = {getattr(pa, name)().id for name in ("string_view", "binary_view") if hasattr(pa, name)}
_QUOTE = ord('"')


def plain_block(block: RawBlock) -> RawBlock:
    return block.with_arrays(list(map(_without_views, block.arrays)), block.places)


class BlockMaker:
    """Does as `RawBlock.as_block` does. It keeps the keys of the last dictionaries, which many blocks share."""

    def __init__(self, columns: Columns, rules: ValueRules) -> None:
        self._columns, self._rules = columns, rules
        self._dictionaries: dict[int, pa.Array] = {}
        self._tables: dict[int, NDArray[np.int64]] = {}  # each entry's key; empty if any entry is bad
        self._text = np.empty(0, np.uint8)

    def block_of(self, stored: RawBlock) -> Block:
        columns, count = self._columns, len(stored.arrays) - len(self._columns.tokens)
        if not columns.signed_labels:
            values = plain_block(stored.with_arrays(stored.arrays[:count], stored.places[:count]))
            block, findings = values.as_block(replace(columns, tokens=())), Findings(rules=self._rules)
            keys, text = self._keys(stored.arrays[count:], len(stored), findings)
            if not findings.faults and not block.faults:  # a bad row is shown with all its fields
                return replace(block, keys=keys, text=text)
        return plain_block(stored).with_binary_labels(columns).as_block(columns)

    def _keys(self, tokens: Sequence[pa.Array], rows: int, findings: Findings) -> tuple[Any, Any]:
        encoded = {at: own for at, own in enumerate(tokens) if isinstance(own, pa.DictionaryArray)}
        self._set_dictionaries({at: own.dictionary for at, own in encoded.items()})
        keys, text, used = np.empty((len(tokens), rows), np.int64), self._text, len(self._text)
        views = {at: _Views.of(own) for at, own in enumerate(tokens) if is_view(own.type)}
        rooms = {at: room for at, own in views.items() if (room := own.room) <= MAX_LINE_BYTES}
        if rooms:
            text = np.empty(used + sum(rooms.values()), np.uint8)
            text[:used] = self._text
        others = {}
        for at, own in enumerate(tokens):
            if at in self._tables:
                _look_up(self._tables[at], own, keys[at])
            elif at in rooms and (end := self._from_views(views[at], keys[at], text, used)) is not None:
                used = end
            else:
                others[at] = read_tokens(_without_views(own), findings)
        return keys, fill_keys(keys, text, others) if others else text

    def _from_views(
        self, views: _Views, keys: NDArray[np.int64], text: NDArray[np.uint8], used: int
    ) -> int | None:
        """Do as `_Views.fill_keys` does, but also give None if a token has another spelling."""
        end = views.fill_keys(keys, text, used)
        if end is None or self._rules.is_exact:
            return end
        return None if has_unusual_key(keys, text, self._rules.decimal) else end

    def _set_dictionaries(self, dictionaries: dict[int, pa.Array]) -> None:
        if dictionaries == self._dictionaries:
            return
        findings = Findings(rules=self._rules)
        strings = [read_tokens(values, findings) for values in dictionaries.values()]
        keys, self._text = keys_of(strings)
        tables = np.split(keys, np.cumsum([len(own) for own in strings], dtype=np.intp))
        self._dictionaries = dictionaries
        self._tables = {} if findings.faults else dict(zip(dictionaries, tables, strict=False))


def _look_up(table: NDArray[np.int64], tokens: pa.DictionaryArray, keys: NDArray[np.int64]) -> None:
    if not len(table):
        keys[:] = 0
        return
    indices = to_numpy(tokens.indices)
    indices.flags.writeable = False  # or Numba would compile a kernel for each case
    _gather(table, indices, is_null(tokens), keys)


@kernel
def _gather(table: NDArray[Any], indices: NDArray[Any], nulls: NDArray[Any], keys: NDArray[Any]) -> None:
    """A null's index may be anything, and its key is 0."""
    for row in range(len(keys)):
        mask = load8(nulls, row) - 1
        store64(keys, 8 * row, load64(table, 8 * (load32(indices, 4 * row) & mask)) & mask)


class _Views(NamedTuple):
    views: NDArray[np.uint8]  # of the array's own rows
    is_null: NDArray[np.bool_]  # a null's view may hold anything
    addresses: NDArray[np.int64]  # of the further buffers, which the array keeps alive

    @classmethod
    def of(cls, array: pa.Array) -> _Views:
        _, views, *further = array.buffers()
        own = np.frombuffer(views or b"", np.uint8, VIEW_BYTES * len(array), VIEW_BYTES * array.offset)
        own.flags.writeable = False  # or Numba would compile a kernel for each case
        return cls(own, is_null(array), np.array([each.address for each in further], np.int64))

    @property
    def lengths(self) -> Any:
        """Bound each row's bytes of text. If no text lies outside the views, one number stands for all rows."""
        return self.views.view(np.int32)[::4].astype(np.int64) if len(self.addresses) else _INLINE_BYTES

    @property
    def room(self) -> int:
        """The bytes that the text needs, with the slack for copying whole views."""
        return VIEW_BYTES + (int(self.lengths.sum()) if len(self.addresses) else len(self.views))

    def fill_keys(self, keys: NDArray[np.int64], text: NDArray[np.uint8], used: int) -> int | None:
        """Append the long tokens to `text`, and return its bytes now used.

        Gives None if any token has a space, a quote or a byte beyond ASCII, and so must be checked and trimmed.
        """
        used, is_plain = _make_keys(*self, keys, text, used)
        return used if is_plain else None


def is_view(kind: pa.DataType) -> bool:
    return kind.id in _VIEW_TYPES


def spelled_bytes(array: pa.Array) -> Any:
    """Bound each row's size as plain strings, for views or lists of them. One number may stand for all rows."""
    if not is_list(array.type):
        return 4 + _Views.of(array).lengths
    items, offsets = spelled_bytes(array.flatten()), list_offsets(array).astype(np.int64)
    return np.diff(np.append(0, np.cumsum(items))[offsets] if np.ndim(items) else items * offsets)


def _without_views(array: pa.Array) -> pa.Array:
    """Do as `plain_array` does, which for views is slow or, in an older Arrow, impossible."""
    if is_list(array.type) and is_view(array.type.value_type):
        return with_items(array, _without_views(array.flatten()))
    if not is_view(array.type):
        return plain_array(array)
    views = _Views.of(array)
    offsets, text = np.empty(len(array) + 1, np.int32), np.empty(views.room, np.uint8)
    _spell(*views, offsets, text)
    buffers = [validity(~views.is_null), pa.py_buffer(offsets), pa.py_buffer(text[: offsets[-1]])]
    return pa.Array.from_buffers(plain_type(array.type), len(array), buffers)


@inlined
def _length(views: NDArray[Any], nulls: NDArray[Any], row: int) -> int:
    return load32(views, VIEW_BYTES * row) & (load8(nulls, row) - 1)


@inlined
def _copy(
    views: NDArray[Any], addresses: NDArray[Any], row: int, length: int, text: NDArray[Any], to: int
) -> None:
    at = VIEW_BYTES * row
    if length <= _INLINE_BYTES:
        copy_bytes(text, to, views, at + 4, _INLINE_BYTES)
    else:
        address = load64(addresses, 8 * load32(views, at + 8)) + load32(views, at + 12)
        copy_bytes(text, to, bytes_at(address, length), 0, length)


@kernel
def _spell(
    views: NDArray[Any],
    nulls: NDArray[Any],
    addresses: NDArray[Any],
    offsets: NDArray[Any],
    text: NDArray[Any],
) -> None:
    used = offsets[0] = 0
    for row in range(len(offsets) - 1):
        length = _length(views, nulls, row)
        _copy(views, addresses, row, length, text, used)
        used += length
        store32(offsets, 4 * row + 4, used)


@inlined
def _unusual_bits(word: int, mask: int) -> int:
    """Set the top bit of some byte within `mask` if any is a quote, below one, or beyond ASCII."""
    return (word | wrapping_sum(word, -(_QUOTE + 1) * ONE_PER_BYTE)) & mask


@kernel
def _make_keys(
    views: NDArray[Any],
    nulls: NDArray[Any],
    addresses: NDArray[Any],
    keys: NDArray[Any],
    text: NDArray[Any],
    used: int,
) -> tuple[int, bool]:
    first, longest, bits = used, 0, 0
    for row in range(len(keys)):
        length = _length(views, nulls, row)
        word, mask = load64(views, VIEW_BYTES * row + 4), choose(length > 8, 0, low_bytes(length & 15))
        store64(keys, 8 * row, short_key(word, length))
        longest, bits = max(longest, length), bits | _unusual_bits(word, mask)
    for row in range(len(keys) if longest > 8 else 0):
        length = _length(views, nulls, row)
        _copy(views, addresses, row, length, text, used)
        store64(keys, 8 * row, choose(length > 8, long_key(used, length), load64(keys, 8 * row)))
        used += choose(length > 8, length, 0)
    for at in range(first, used, 8):
        bits |= _unusual_bits(load64(text, at), low_bytes(min(used - at, 8)))
    return used, bits & (ONE_PER_BYTE << 7) == 0
