"""The records of Norm and Raw: packing batches into them, and taking them apart.

Keys are held slot after slot in one int64 array, and `cursors` says where each slot's next key is.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickprep_core.kernels.intrinsics import load8, load32, load64, store8, store32, store64
from clickprep_core.kernels.jit import inlined, kernel
from transcode.batch import Ids, MultiHot, Schema
from transcode.formats.base import key_offsets
from transcode.formats.options import FormatOptions
from transcode.formats.ragged import values_of

FRAME_BYTES = 5  # an int32 length and a check byte
_STEP_BYTES = 1 << 20
_SPARE_BYTES = 16  # the kernel stores whole words past a record's end
INCOMPLETE, BAD_CHECK_BYTE, BAD_COUNTS = range(1, 4)  # the faults that `scan_records` finds


class RecordShape(NamedTuple):
    labels: int
    dense: int
    slots: int
    key_bytes: int
    is_counted: bool  # Norm: an int32 count stands before each slot's keys
    is_framed: bool  # Norm with checksums: an int32 length before the record, a check byte after it

    @classmethod
    def of(cls, schema: Schema, options: FormatOptions, *, is_counted: bool) -> RecordShape:
        sizes = len(schema.labels), len(schema.dense), len(schema.slots), (options.key_bits or 32) // 8
        return cls(*sizes, is_counted, bool(options.checksum))

    def size(self, keys: int) -> int:
        """The bytes of a record with so many keys."""
        size = 4 * (self.labels + self.dense) + keys * self.key_bytes
        if self.is_counted:
            size += 4 * self.slots
        return size + FRAME_BYTES if self.is_framed else size


class RecordColumns(NamedTuple):
    labels: NDArray[Any]  # 4 bytes a value, [rows * labels]
    dense: NDArray[Any]  # 4 bytes a value, [rows * dense]
    keys: NDArray[Any]  # int64
    cursors: NDArray[Any]  # int64 [slots]
    counts: NDArray[Any]  # int32 [slots, at least rows]


class Packer:
    """Packs at most `step` rows at a time. It reuses the arrays that it returns."""

    def __init__(self, schema: Schema, options: FormatOptions, *, is_counted: bool) -> None:
        self._shape = RecordShape.of(schema, options, is_counted=is_counted)
        self._offsets = np.array(key_offsets(schema, options), np.int64)
        self._is_one_hot = schema.is_one_hot
        most_bytes = self._shape.size(schema.most_ids)
        self.step = _STEP_BYTES // most_bytes | 1  # odd, so that slots do not share cache sets
        self._keys = np.empty(self.step * schema.most_ids, np.int64)
        self._counts = np.ones((len(schema.slots), 1 if self._is_one_hot else self.step), np.int32)
        self._cursors = np.empty(len(schema.slots), np.int64)
        self._records = np.empty(self.step * most_bytes + _SPARE_BYTES, np.uint8)

    def pack(
        self, labels: NDArray[Any], dense: NDArray[Any], ids: tuple[Ids, ...]
    ) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """Return the records and all their keys. Values are stored as float32, unless they are int32."""
        rows, held = len(labels), 0
        for slot, column in enumerate(ids):
            values = values_of(column)
            keys = self._keys[held : held + len(values)]
            np.add(values, self._offsets[slot], out=keys, dtype=np.int64, casting="unsafe")
            if isinstance(column, MultiHot):
                self._counts[slot, :rows] = np.diff(column.offsets)
            self._cursors[slot] = held
            held += len(values)
        columns = RecordColumns(_words(labels), _words(dense), self._keys, self._cursors, self._counts)
        size = pack_records(columns, rows, self._is_one_hot, self._shape, self._records)
        return self._records[:size], self._keys[:held]


def _words(values: NDArray[Any]) -> NDArray[np.int32]:
    stored = np.require(values, np.int32 if values.dtype == np.int32 else np.float32, ["C", "W", "A"])
    return stored.reshape(-1).view(np.int32)


@inlined
def check_byte(data: NDArray[Any], start: int, stop: int) -> int:
    total = np.uint8(0)
    for at in range(start, stop):
        total = np.uint8(total + load8(data, at))
    return int(total)


@kernel
def pack_records(
    columns: RecordColumns, rows: int, is_one_hot: bool, shape: RecordShape, out: NDArray[Any]
) -> int:
    """Write records to `out`, and return their size. If `is_one_hot`, counts and cursors are not read."""
    keys, cursors, key_bytes = columns.keys, columns.cursors, shape.key_bytes
    count_bytes = 4 if shape.is_counted else 0
    length_bytes = 4 if shape.is_framed else 0
    at = 0
    for row in range(rows):
        start = at = at + length_bytes
        for index in range(row * shape.labels, (row + 1) * shape.labels):
            store32(out, at, load32(columns.labels, 4 * index))
            at += 4
        for index in range(row * shape.dense, (row + 1) * shape.dense):
            store32(out, at, load32(columns.dense, 4 * index))
            at += 4
        # Counts and whole words are stored whether or not they belong: what follows overwrites them.
        if is_one_hot:
            for slot in range(shape.slots):
                store32(out, at, 1)
                store64(out, at + count_bytes, load64(keys, 8 * (slot * rows + row)))
                at += count_bytes + key_bytes
        else:
            for slot in range(shape.slots):
                count = columns.counts[slot, row]
                store32(out, at, count)
                at += count_bytes
                for index in range(cursors[slot], cursors[slot] + count):
                    store64(out, at, load64(keys, 8 * index))
                    at += key_bytes
                cursors[slot] += count
        if shape.is_framed:
            store32(out, start - 4, at - start)
            at += 1
    if shape.is_framed:  # a second pass, as reading bytes just stored would stall
        start = 0
        while start < at:
            stop = start + 4 + load32(out, start)
            store8(out, stop, check_byte(out, start + 4, stop))
            start = stop + 1
    return at


@kernel
def scan_records(
    data: NDArray[Any], end: int, most: int, shape: RecordShape, counts: NDArray[Any]
) -> tuple[int, int, int]:
    """Check up to `most` Norm records, and fill `counts`. Returns good rows, their bytes, a fault or 0."""
    length_bytes, check_bytes = (4, 1) if shape.is_framed else (0, 0)
    done = 0
    for row in range(most):
        start, stop = done + length_bytes, end
        if shape.is_framed:
            if start > end or start + load32(data, done) >= end:
                return row, done, INCOMPLETE
            stop = start + load32(data, done)
            if check_byte(data, start, stop) != load8(data, stop):
                return row, done, BAD_CHECK_BYTE
        at = start + 4 * (shape.labels + shape.dense)
        for slot in range(shape.slots):
            count = load32(data, at) if at + 4 <= stop else 0
            if count >= 1 << 31:
                return row, done, BAD_COUNTS
            counts[slot, row] = count
            at += 4 + count * shape.key_bytes
        if shape.is_framed and at != stop:
            return row, done, BAD_COUNTS
        if at > stop:
            return row, done, INCOMPLETE
        done = at + check_bytes
    return most, done, 0


@kernel
def unpack_records(
    data: NDArray[Any], rows: int, shape: RecordShape, offsets: NDArray[Any], columns: RecordColumns
) -> None:
    """Fill `columns` from Norm records that `scan_records` passed, taking each slot's offset off its keys."""
    cursors = columns.cursors
    length_bytes, check_bytes = (4, 1) if shape.is_framed else (0, 0)
    at = 0
    for row in range(rows):
        at += length_bytes
        for index in range(row * shape.labels, (row + 1) * shape.labels):
            store32(columns.labels, 4 * index, load32(data, at))
            at += 4
        for index in range(row * shape.dense, (row + 1) * shape.dense):
            store32(columns.dense, 4 * index, load32(data, at))
            at += 4
        for slot in range(shape.slots):
            cursor, count = cursors[slot], load32(data, at)
            cursors[slot] = cursor + count
            at += 4
            while count > 0:
                key = load32(data, at) if shape.key_bytes == 4 else load64(data, at)
                store64(columns.keys, 8 * cursor, key - offsets[slot])
                at, cursor, count = at + shape.key_bytes, cursor + 1, count - 1
        at += check_bytes
