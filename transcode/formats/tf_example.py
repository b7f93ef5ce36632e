"""TFRecord's records, each with an Example whose features have fixed lengths.

Protobuf lets a varint be longer than it need be. A feature's all take the length of its largest value, so the
records of a layout are one template with other values in the same places.

A CRC is linear: a record's is a constant, XORed with what each 4-byte word that varies adds. Those words are
chained by tables that skip the bytes between them, so the time depends on the values and not on their names.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickprep_core.kernels.intrinsics import load8, load32, store8, store32
from clickprep_core.kernels.jit import inlined, kernel

_BUFFER_BYTES = 1 << 18  # records stay in cache from their first value to the write
_FLOAT_LIST, _INT64_LIST = 2, 3  # fields of a Feature
_HEAD_BYTES = 12  # the payload's length and the CRC of that
_POLYNOMIAL = 0x82F63B78  # Castagnoli's, reflected
_ALL_ONES = 0xFFFFFFFF


class Values(NamedTuple):
    """A feature of the Example."""

    name: str
    kind: int
    number: int
    width: int  # bytes per value

    @classmethod
    def floats(cls, name: str, number: int) -> Values:
        return cls(name, _FLOAT_LIST, number, 4)

    @classmethod
    def integers(cls, name: str, number: int, largest: int) -> Values:
        """The values lie from 0 to `largest`."""
        return cls(name, _INT64_LIST, number, len(_varint(largest)))


class Places(NamedTuple):
    """Where in a record each value begins. The arrays are of int64."""

    record_bytes: int
    floats: NDArray[Any]
    integers: NDArray[Any]
    widths: NDArray[Any]  # the bytes of each integer's varint


class CrcPlan(NamedTuple):
    words: NDArray[Any]  # int64 [words]: where each begins in the record
    skips: NDArray[Any]  # int64 [words]: the row of `tables` that leads from each to the next, or to the end
    tables: NDArray[Any]  # uint32 [distinct distances, 4 * 256]: by byte of the state, and its value
    constant: int


@dataclass(frozen=True)
class ExampleLayout:
    template: NDArray[np.uint8]  # a whole record, with zeros for its values and its last CRC
    fixed_bits: NDArray[np.uint8]  # per byte, the bits that are the same in every record
    places: Places  # in the order of the features
    crc: CrcPlan

    @property
    def buffer_rows(self) -> int:
        return _BUFFER_BYTES // self.places.record_bytes + 1


class ExampleWriter:
    """Appends records of one layout to a file."""

    def __init__(self, layout: ExampleLayout, write: Callable[[Any], object]) -> None:
        self._layout, self._write = layout, write
        self._records = np.tile(layout.template, layout.buffer_rows)
        self._crcs = np.empty(layout.buffer_rows, np.int64)

    def write(self, floats: NDArray[np.float32], integers: NDArray[Any]) -> None:
        """Write a record for each row of floats [rows, n], in C order, and column of integers [n, rows]."""
        layout, size = self._layout, self._layout.places.record_bytes
        assert floats.shape[1] == len(layout.places.floats) and len(integers) == len(layout.places.integers)
        for first in range(0, len(floats), layout.buffer_rows):
            crcs = self._crcs[: len(floats) - first]
            put_values(floats, integers, first, len(crcs), layout.places, self._records)
            compute_crcs(self._records, size, layout.crc, crcs)
            put_crcs(crcs, size, self._records)
            self._write(self._records[: len(crcs) * size])


def read_examples(
    layout: ExampleLayout,
    records: NDArray[np.uint8],
    first: int,
    floats: NDArray[Any],
    integers: NDArray[Any],
) -> int | None:
    """Undo `ExampleWriter.write` for `records` [rows, bytes], into the rows from `first` on.

    If a record is damaged, nothing is filled, and its position among `records` is returned.
    """
    data, crcs = records.ravel(), np.empty(len(records), np.int64)
    compute_crcs(data, layout.places.record_bytes, layout.crc, crcs)
    if (row := first_damaged(data, crcs, layout.template, layout.fixed_bits)) < len(records):
        return row
    take_values(data, first, len(records), layout.places, floats, integers)
    return None


def example_layout(features: Sequence[Values]) -> ExampleLayout:
    entries = [_entry(feature) for feature in features]
    payload = _field(1, b"".join(entries))  # Example.features
    length = struct.pack("<Q", len(payload))
    record = length + struct.pack("<I", masked_crc(crc32c(length))) + payload + bytes(4)
    template, fixed_bits = np.frombuffer(record, np.uint8).copy(), np.full(len(record), 0xFF, np.uint8)
    floats: list[int] = []
    integers: list[int] = []
    widths: list[int] = []
    end = len(record) - 4 - sum(map(len, entries))
    for feature, entry in zip(features, entries, strict=True):
        end += len(entry)  # an entry ends with its values
        starts = range(end - feature.number * feature.width, end, feature.width)
        if feature.kind == _FLOAT_LIST:
            floats += starts
            fixed_bits[starts.start : end] = 0
        else:
            integers += starts
            widths += [feature.width] * feature.number
            fixed_bits[starts.start : end] = 0x80
    crc = _plan_crc(template, _HEAD_BYTES, len(record) - 4, np.flatnonzero(fixed_bits != 0xFF).tolist())
    fixed_bits[-4:] = 0
    places = Places(len(record), _int64(floats), _int64(integers), _int64(widths))
    return ExampleLayout(template, fixed_bits, places, crc)


def _entry(feature: Values) -> bytes:
    """Encode an entry of the map from names to features, with packed values of 0."""
    zero = bytes(4) if feature.kind == _FLOAT_LIST else b"\x80" * (feature.width - 1) + b"\0"
    values = _field(1, zero * feature.number) if feature.number else b""
    return _field(1, _field(1, feature.name.encode()) + _field(2, _field(feature.kind, values)))


def _field(number: int, content: bytes) -> bytes:
    """Encode a length-delimited field."""
    return _varint(number << 3 | 2) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _int64(values: list[int]) -> NDArray[Any]:
    return np.array(values, np.int64)


def crc32c(data: bytes) -> int:
    """Compute a CRC-32C a byte at a time, which is quick enough for templates."""
    state, table = _ALL_ONES, _byte_table().tolist()
    for byte in data:
        state = table[(state ^ byte) & 0xFF] ^ (state >> 8)
    return state ^ _ALL_ONES


def _plan_crc(template: NDArray[np.uint8], start: int, stop: int, varying: Sequence[int]) -> CrcPlan:
    """Plan the CRC of bytes [start, stop) of records. Only the `varying` ones differ, and not the first three."""
    edges = [stop]
    for position in sorted(varying, reverse=True):
        if position < edges[-1]:
            edges.append(position - 3)
    edges.reverse()
    distances, skips = np.unique([after - word for word, after in pairwise(edges)], return_inverse=True)
    tables = np.stack([_skip_table(distance) for distance in distances.tolist()])
    plan, found = CrcPlan(_int64(edges[:-1]), skips.astype(np.int64), tables, 0), np.empty(1, np.int64)
    compute_crcs(template, len(template), plan, found)
    return plan._replace(constant=int(found[0]) ^ crc32c(template[start:stop].tobytes()))


@cache
def _byte_table() -> NDArray[np.uint32]:
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = np.where(table & 1, (table >> 1) ^ np.uint32(_POLYNOMIAL), table >> 1)
    return table


def _skip_table(distance: int) -> NDArray[np.uint32]:
    """Tabulate what each byte of the state has become after `distance` bytes of zeros."""
    states = np.concatenate([np.arange(256) << shift for shift in (0, 8, 16, 24)]).astype(np.uint32)
    for _ in range(distance):
        states = _byte_table()[states & 0xFF] ^ (states >> 8)
    return states


@inlined
def _skipped(tables: NDArray[Any], table: int, state: int) -> int:
    at = 4096 * table
    low = load32(tables, at + 4 * (state & 0xFF)) ^ load32(tables, at + 1024 + 4 * (state >> 8 & 0xFF))
    third = load32(tables, at + 2048 + 4 * (state >> 16 & 0xFF))
    return low ^ (third ^ load32(tables, at + 3072 + 4 * (state >> 24)))


@kernel
def compute_crcs(records: NDArray[Any], record_bytes: int, plan: CrcPlan, crcs: NDArray[Any]) -> None:
    """Fill `crcs`, of int64, for as many records. They advance together, as each step waits for the last."""
    for row in range(len(crcs)):
        crcs[row] = 0
    for index in range(len(plan.words)):
        word, table = plan.words[index], plan.skips[index]
        for row in range(len(crcs)):
            crcs[row] = _skipped(plan.tables, table, crcs[row] ^ load32(records, row * record_bytes + word))
    for row in range(len(crcs)):
        crcs[row] ^= plan.constant


@inlined
def masked_crc(crc: int) -> int:
    """Scramble a CRC as TFRecord stores it."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@kernel
def put_values(
    floats: NDArray[Any], integers: NDArray[Any], first: int, rows: int, places: Places, records: NDArray[Any]
) -> None:
    """Store `rows` rows from `first` on in copies of the template: floats [rows, n], integers [n, rows]."""
    size = places.record_bytes
    for row in range(rows):
        for index in range(len(places.floats)):
            bits = load32(floats, 4 * ((first + row) * len(places.floats) + index))
            store32(records, row * size + places.floats[index], bits)
        for index in range(len(places.integers)):
            value, at = integers[index, first + row], row * size + places.integers[index]
            last = at + places.widths[index] - 1
            while at < last:
                store8(records, at, value | 0x80)
                value, at = value >> 7, at + 1
            store8(records, at, value)


@kernel
def put_crcs(crcs: NDArray[Any], record_bytes: int, records: NDArray[Any]) -> None:
    for row in range(len(crcs)):
        store32(records, (row + 1) * record_bytes - 4, masked_crc(crcs[row]))


@kernel
def first_damaged(
    records: NDArray[Any], crcs: NDArray[Any], template: NDArray[Any], fixed_bits: NDArray[Any]
) -> int:
    """Find a record that departs from the template or lacks its CRC; the number of `crcs` if none does."""
    size = len(template)
    for row in range(len(crcs)):
        differences = load32(records, (row + 1) * size - 4) ^ masked_crc(crcs[row])
        for at in range(size):
            differences |= (load8(records, row * size + at) ^ load8(template, at)) & load8(fixed_bits, at)
        if differences:
            return row
    return len(crcs)


@kernel
def take_values(
    records: NDArray[Any], first: int, rows: int, places: Places, floats: NDArray[Any], integers: NDArray[Any]
) -> None:
    """Undo `put_values`."""
    size = places.record_bytes
    for row in range(rows):
        for index in range(len(places.floats)):
            bits = load32(records, row * size + places.floats[index])
            store32(floats, 4 * ((first + row) * len(places.floats) + index), bits)
        for index in range(len(places.integers)):
            value, at = 0, row * size + places.integers[index]
            for byte in range(places.widths[index]):
                value |= (load8(records, at + byte) & 0x7F) << 7 * byte
            integers[index, first + row] = value
