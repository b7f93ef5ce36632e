"""TFRecord files of one Example a row, as the ranking model of tensorflow/models reads them.

That reader drops ids of 0. So every id is stored plus one, and short lists are filled up with 0.

Protobuf lets a varint be longer than it need be. Each slot's take the length of its largest id, so all records
of a dataset are one template with other values in the same places.
"""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickprep_core.kernels.intrinsics import load8, load32, store8, store32
from clickprep_core.kernels.jit import inlined, kernel
from transcode.batch import Batch, Ids, MultiHot, Schema
from transcode.formats import base
from transcode.formats.crc32c import CrcPlan, compute_crcs, crc32c, plan_crc
from transcode.formats.files import Part, Piece, whole_file
from transcode.formats.ragged import first_fault, padded, require_paddable, unpadded
from transcode.formats.ranges import FixedRecords
from transcode.formats.registry import FORMATS

_BUFFER_BYTES = 1 << 18  # records stay in cache from their first value to the write
_STEP_VALUES = 1 << 17
_FLOAT_LIST, _INT64_LIST = 2, 3  # fields of a Feature
_HEAD_BYTES = 12  # the payload's length and the CRC of that


def _buffer_rows(layout: ExampleLayout) -> int:
    return _BUFFER_BYTES // layout.places.record_bytes + 1


class Writer(base.FormatWriter):
    suffix = "tfrecord"

    def check_schema(self) -> None:
        require_paddable(self.format, self.schema)

    @property
    def bytes_per_row(self) -> int:
        return record_layout(self.schema).places.record_bytes

    def dtypes(self) -> tuple[str, str, Sequence[str]]:
        return "int64", *super().dtypes()[1:]

    def write(self, part: Part, batches: Iterable[Batch]) -> list[Piece]:
        layout = record_layout(self.schema)
        places, held = layout.places, _buffer_rows(layout)
        # Odd, to spread over cache sets.
        step = _STEP_VALUES // (len(places.integers) + len(places.floats)) | 1
        integers = np.empty((len(places.integers), step), np.int64)
        records, crcs = np.tile(layout.template, held), np.empty(held, np.int64)
        with whole_file(self.folder, part.file_name(self.suffix)) as file:
            for row, batch in base.in_steps(part, batches, step):
                integers[0, : len(batch)] = self.clicks(batch, part.split, row)[:, 0]
                self._fill_ids(batch, integers[1:, : len(batch)])
                floats = np.require(batch.dense, np.float32, ["C", "W", "A"])
                for first in range(0, len(batch), held):
                    rows = min(held, len(batch) - first)
                    put_values(floats, integers, first, rows, places, records)
                    compute_crcs(records, places.record_bytes, layout.crc, crcs[:rows])
                    put_crcs(crcs[:rows], places.record_bytes, records)
                    file.write(records[: rows * places.record_bytes])
        return [file.piece]

    def _fill_ids(self, batch: Batch, integers: NDArray[np.int64]) -> None:
        at = 0
        for slot, ids in zip(self.schema.slots, batch.ids, strict=True):
            if isinstance(ids, MultiHot):
                shifted = MultiHot(ids.values.astype(np.int64) + 1, ids.offsets)
                integers[at : at + slot.max_hot] = padded(shifted, slot.max_hot).T
            else:
                np.add(ids, 1, out=integers[at], dtype=np.int64, casting="unsafe")
            at += slot.max_hot


class Reader(base.FormatReader):
    @property
    def rows(self) -> int:
        return self._records.rows

    def read(self, start: int, stop: int, size: int) -> Iterator[Batch]:
        for first in range(start, stop, size):
            floats, integers = self._values(first, min(size, stop - first))
            ids: list[Ids] = []
            at = 1
            for slot in self.schema.slots:
                if slot.is_one_hot:
                    ids.append(integers[at] - 1)
                else:
                    lists = unpadded(integers[at : at + slot.max_hot].T)
                    ids.append(MultiHot(lists.values - 1, lists.offsets))
                if fault := first_fault(slot, ids[-1]):
                    raise self._records.fault(first + fault[0], fault[1])
                at += slot.max_hot
            yield Batch(integers[:1].T.astype(np.float32), floats, tuple(ids))

    def _values(self, start: int, count: int) -> tuple[NDArray[np.float32], NDArray[Any]]:
        """Read and check some records; gives floats [rows, n] and integers [n, rows]."""
        layout, held = self._layout, _buffer_rows(self._layout)
        floats = np.empty((count, len(layout.places.floats)), np.float32)
        integers = np.empty((len(layout.places.integers), count + 8), np.int64)  # off a power of two
        for first in range(0, count, held):
            rows = min(held, count - first)
            records, crcs = (
                self._records.read(start + first, start + first + rows).ravel(),
                np.empty(rows, np.int64),
            )
            compute_crcs(records, layout.places.record_bytes, layout.crc, crcs)
            if (row := first_damaged(records, crcs, layout.template, layout.fixed_bits)) < rows:
                cause = "bad checksum or layout; the file is damaged, or clickprep did not write it from this spec"
                raise self._records.fault(start + first + row, cause)
            take_values(records, first, rows, layout.places, floats, integers)
        return floats, integers[:, :count]

    @cached_property
    def _layout(self) -> ExampleLayout:
        self.require_one_chunk()
        base.require_held(FORMATS["tfrecord"], self.schema)
        require_paddable(FORMATS["tfrecord"], self.schema)
        return record_layout(self.schema)

    @cached_property
    def _records(self) -> FixedRecords:
        advice = ", or clickprep did not write it from this spec"
        return FixedRecords(self.files, np.dtype(np.uint8), self._layout.places.record_bytes, advice)


class _Values(NamedTuple):
    """A feature of the Example."""

    name: str
    kind: int
    number: int
    width: int  # bytes per value


@dataclass(frozen=True)
class ExampleLayout:
    template: NDArray[np.uint8]  # a whole record, with zeros for its values and its last CRC
    fixed_bits: NDArray[np.uint8]  # per byte, the bits that are the same in every record
    places: Places  # integers are the label, then each slot's ids
    crc: CrcPlan


def _features(schema: Schema) -> list[_Values]:
    """List the features under the names that the ranking model reads, which number them as Criteo does."""
    features = [_Values("label", _INT64_LIST, 1, 1)]
    features += [_Values(f"dense-feature-{i + 1}", _FLOAT_LIST, 1, 4) for i in range(len(schema.dense))]
    for number, slot in enumerate(schema.slots, len(schema.dense) + 1):
        width = len(_varint(int(slot.cardinality)))
        features.append(_Values(f"sparse-feature-{number}", _INT64_LIST, int(slot.max_hot), width))
    return features


@lru_cache(maxsize=4)
def record_layout(schema: Schema) -> ExampleLayout:
    features = _features(schema)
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
    crc = plan_crc(template, _HEAD_BYTES, len(record) - 4, np.flatnonzero(fixed_bits != 0xFF).tolist())
    fixed_bits[-4:] = 0
    places = Places(len(record), _int64(floats), _int64(integers), _int64(widths))
    return ExampleLayout(template, fixed_bits, places, crc)


def _entry(feature: _Values) -> bytes:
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


class Places(NamedTuple):
    """Where in a record each value begins. The arrays are of int64."""

    record_bytes: int
    floats: NDArray[Any]
    integers: NDArray[Any]
    widths: NDArray[Any]  # the bytes of each integer's varint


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
