"""HugeCTR's Norm: part files of a header and records with a key count per slot, a file list and a keyset."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickprep_core.errors import InputError
from clickprep_core.kernels.intrinsics import load8, load32, load64, store32
from clickprep_core.kernels.jit import kernel
from transcode.batch import Batch, Ids
from transcode.formats import base
from transcode.formats.files import Part, Piece, whole_file
from transcode.formats.keyset import Keyset
from transcode.formats.ragged import column_of, first_fault, in_steps
from transcode.formats.ranges import file_size, overlaps
from transcode.formats.records import (
    BAD_CHECK_BYTE,
    BAD_COUNTS,
    FRAME_BYTES,
    INCOMPLETE,
    Packer,
    RecordColumns,
    RecordShape,
    check_byte,
    scan_records,
    unpack_records,
)
from transcode.formats.side_files import require_listable, write_file_list

_HEADER = struct.Struct("<8q")
_HEADER_FRAME = struct.pack("<i", _HEADER.size)
_MOST_COLUMNS = 1 << 16  # more than a feature spec can list
_MOST_BUFFER_BYTES = 32 << 20  # a longer record is taken for damage
_BUFFER_BYTES = 1 << 18  # for one-hot records
_TILE_ROWS = 64  # each slot is taken while these records are in the first cache


def _header_bytes(is_framed: bool) -> int:
    return _HEADER.size + FRAME_BYTES if is_framed else _HEADER.size


class NormHeader(NamedTuple):
    checksum: int  # 0 or 1
    records: int
    labels: int
    dense: int
    slots: int

    def packed(self) -> bytes:
        payload = _HEADER.pack(*self, 0, 0, 0)
        return _HEADER_FRAME + payload + bytes([sum(payload) % 256]) if self.checksum else payload

    @classmethod
    def of_file(cls, path: Path) -> NormHeader:
        size = file_size(path)
        with path.open("rb") as file:
            data = file.read(_header_bytes(is_framed=True))
        is_framed = data.startswith(_HEADER_FRAME)
        if size < _header_bytes(is_framed):
            raise InputError(f"{path}: header: the file ends after {size} bytes; it is cut")
        payload = data.removeprefix(_HEADER_FRAME)[: _HEADER.size]
        if is_framed and sum(payload) % 256 != data[-1]:
            raise InputError(f"{path}: header: bad checksum; the file is damaged")
        header = cls(*_HEADER.unpack(payload)[:5])
        if header.checksum != is_framed or min(header) < 0:
            raise InputError(f"{path}: header: damaged, or not that of a Norm file")
        if (columns := sum(header[2:])) > _MOST_COLUMNS:
            cause = f"gives {columns:,} features, and at most {_MOST_COLUMNS:,} are read"
            raise InputError(f"{path}: header: {cause}; it is damaged, or not that of a Norm file")
        return header


class Writer(base.FormatWriter):
    suffix = "data"

    def check_schema(self) -> None:
        self.require_keys_fit()
        require_listable(self.listed_folder)

    @property
    def bytes_per_row(self) -> int:
        keys = self.schema.most_ids
        record = RecordShape.of(self.schema, self.options, is_counted=True).size(keys)
        return record + keys * self.key_type.itemsize  # every key might be new to the keyset

    def write(self, part: Part, batches: Iterable[Batch]) -> list[Piece]:
        packer = Packer(self.schema, self.options, is_counted=True)
        sizes = len(self.schema.labels), len(self.schema.dense), len(self.schema.slots)
        with (
            whole_file(self.folder, part.file_name(self.suffix)) as file,
            self._keyset.collecting(part) as seen,
        ):
            file.write(NormHeader(bool(self.options.checksum), part.rows, *sizes).packed())
            for _, batch in in_steps(batches, packer.step, part.start):
                records, keys = packer.pack(batch.labels, batch.dense, batch.ids)
                file.write(records)
                seen.add(keys)
        return [file.piece, seen.file.piece]

    def side_files(self, split: str, parts: Sequence[Part]) -> list[Piece]:
        keyset = self._keyset.write(split, parts, 8 * self.key_type.itemsize)
        names = self.file_names(split, parts)
        return [write_file_list(self.folder, split, self.listed_folder, names), keyset]

    @property
    def key_type(self) -> np.dtype[Any]:
        return np.dtype(np.uint32 if self.options.key_bits == 32 else np.int64)

    @property
    def _keyset(self) -> Keyset:
        slots = zip(self.schema.slots, base.key_offsets(self.schema, self.options), strict=True)
        return Keyset(self.folder, max((offset + slot.cardinality for slot, offset in slots), default=0))


class Reader(base.FormatReader):
    @property
    def rows(self) -> int:
        return sum(self._counts)

    @property
    def seek_rows(self) -> int:
        return 0 if self._record_bytes else max(self._counts, default=0)

    def read(self, start: int, stop: int, size: int) -> Iterator[Batch]:
        for index, first, last in overlaps(self._counts, start, stop):
            if self.schema.is_one_hot:
                for batch in self._read_one_hot(self.files[index], first, last, size):
                    first += len(batch)
                    yield batch
            if first < last:  # slots are multi-hot, or there is a fault to find and name
                yield from self._read_file(self.files[index], self._counts[index], first, last, size)

    def _read_one_hot(self, path: Path, first: int, last: int, size: int) -> Iterator[Batch]:
        """Read records of one key a slot, which is quicker. Stops before a batch with any fault."""
        shape, id_type = self._shape, self.schema.id_type
        stride = shape.size(shape.slots)
        held = _BUFFER_BYTES // stride + 1
        data = np.empty(held * stride, np.uint8)
        offsets = np.array(base.key_offsets(self.schema, self.options), np.int64)
        cardinalities = np.array([slot.cardinality for slot in self.schema.slots], np.int64)
        with path.open("rb") as file:
            file.seek(_header_bytes(shape.is_framed) + first * stride)
            for start in range(first, last, size):
                count = min(size, last - start)
                labels = np.empty((count, shape.labels), np.float32)
                dense = np.empty((count, shape.dense), np.float32)
                ids = np.empty((shape.slots, count + 16), id_type)  # so that slots do not share cache sets
                columns = _OneHotColumns(labels, dense, ids, offsets, cardinalities)
                for row in range(0, count, held):
                    wanted = min(held, count - row)
                    is_whole = file.readinto(data[: wanted * stride].data) == wanted * stride
                    if not (is_whole and _unpack_one_hot(data, wanted, stride, shape, row, columns)):
                        return
                yield Batch(labels, dense, tuple(ids[:, :count]))

    @cached_property
    def _shape(self) -> RecordShape:
        return RecordShape.of(self.schema, self.options, is_counted=True)

    @cached_property
    def _record_bytes(self) -> int | None:
        """The size of every record; None if sizes vary."""
        if any(slot.min_hot != slot.max_hot for slot in self.schema.slots):
            return None
        return self._shape.size(self.schema.most_ids)

    @cached_property
    def _counts(self) -> list[int]:
        self.require_one_chunk()
        return [self._checked_header(path).records for path in self.files]

    def _checked_header(self, path: Path) -> NormHeader:
        header, shape = NormHeader.of_file(path), self._shape
        expected = NormHeader(int(shape.is_framed), header.records, shape.labels, shape.dense, shape.slots)
        for name, found, wanted in zip(NormHeader._fields, header, expected, strict=True):
            if found != wanted:
                raise InputError(f"{path}: header: gives {name} as {found}, but the dataset has {wanted}")
        held = file_size(path) - _header_bytes(shape.is_framed)
        if self._record_bytes:
            if excess := held - header.records * self._record_bytes:
                whole_records = header.records + min(excess // self._record_bytes, 0)
                raise _size_fault(path, whole_records + 1, header.records)
        elif header.records > (room := held // shape.size(0)):
            cause = f"gives {header.records} records, but the file has room for {room} at most; it is cut"
            raise InputError(f"{path}: header: {cause}")
        return header

    def _read_file(self, path: Path, count: int, first: int, last: int, size: int) -> Iterator[Batch]:
        """Read records [first, last) of a file's `count`. If their sizes vary, those before are scanned too."""
        usual_bytes = self._shape.size(base.usual_ids(self.schema))
        size = max(1, min(size, last, _MOST_BUFFER_BYTES // usual_bytes))
        data = np.empty(min(size * usual_bytes, _MOST_BUFFER_BYTES), np.uint8)
        counts = np.empty((len(self.schema.slots), size), np.int32)
        row = first if self._record_bytes else 0
        at = _header_bytes(self._shape.is_framed) + row * (self._record_bytes or 0)
        with path.open("rb") as file:
            while row < last:
                file.seek(at)
                held = file.readinto(data.data)
                wanted = min(size, (first if row < first else last) - row)
                rows, used, fault = scan_records(data, held, wanted, self._shape, counts)
                if rows and row >= first:
                    yield self._unpack(data, counts, rows, path, row)
                row, at = row + rows, at + used
                if fault == INCOMPLETE and held < len(data):
                    raise _size_fault(path, row + 1, count)
                if fault == INCOMPLETE and rows == 0 and len(data) < _MOST_BUFFER_BYTES:
                    data = np.empty(min(4 * len(data), _MOST_BUFFER_BYTES), np.uint8)
                elif fault and (rows == 0 or fault != INCOMPLETE):
                    raise self._record_fault(path, row + 1, fault)
        if last == count and at != file_size(path):
            raise _size_fault(path, count + 1, count)

    def _unpack(
        self, data: NDArray[np.uint8], counts: NDArray[np.int32], rows: int, path: Path, row: int
    ) -> Batch:
        labels = np.empty((rows, self._shape.labels), np.float32)
        dense = np.empty((rows, self._shape.dense), np.float32)
        totals = counts[:, :rows].sum(axis=1, dtype=np.int64)
        padded = totals + 8  # so that slots of a power-of-two length do not share cache sets
        starts, keys = np.cumsum(padded) - padded, np.empty(padded.sum(), np.int64)
        offsets = np.array(base.key_offsets(self.schema, self.options), np.int64)
        columns = RecordColumns(labels.reshape(-1), dense.reshape(-1), keys, starts.copy(), counts)
        unpack_records(data, rows, self._shape, offsets, columns)
        ids: list[Ids] = []
        for index, slot in enumerate(self.schema.slots):
            ids.append(column_of(slot, keys[starts[index] :][: totals[index]], counts[index, :rows]))
            if fault := first_fault(slot, ids[-1]):
                row_in_batch, cause = fault
                if offsets[index]:
                    cause += f" (once the slot's offset of {offsets[index]} is taken off)"
                raise InputError(f"{path}: record {row + row_in_batch + 1}: {cause}")
        return Batch(labels, dense, tuple(ids))

    def _record_fault(self, path: Path, record: int, fault: int) -> InputError:
        causes = {
            BAD_CHECK_BYTE: "bad checksum",
            BAD_COUNTS: f"its counts do not fit slots of {self.options.key_bits}-bit keys",
            INCOMPLETE: f"it claims more than {_MOST_BUFFER_BYTES >> 20} MiB",
        }
        return RecordError(f"{path}: record {record}: {causes[fault]}; the file is damaged", record)


class RecordError(InputError):
    """A damaged record and its number. When key widths are tried, the right one fails latest."""

    def __init__(self, message: str, record: int = 0) -> None:
        super().__init__(message)
        self.record = record


def _size_fault(path: Path, record: int, count: int) -> InputError:
    cause = f"the file ends here, but its header gives {count}; it is cut"
    if record > count:
        cause = f"data follows the {count} records that the header gives"
    return RecordError(f"{path}: record {record}: {cause}", record)


class _OneHotColumns(NamedTuple):
    labels: NDArray[Any]  # float32 [rows, labels]
    dense: NDArray[Any]  # float32 [rows, dense features]
    ids: NDArray[Any]  # [slots, at least rows]
    offsets: NDArray[Any]  # int64 [slots], as are the cardinalities
    cardinalities: NDArray[Any]


@kernel
def _unpack_one_hot(
    data: NDArray[Any], rows: int, stride: int, shape: RecordShape, first: int, columns: _OneHotColumns
) -> bool:
    """Fill the columns from row `first` on. False if a frame, a count or a key is wrong."""
    length_bytes, wrong = 4 if shape.is_framed else 0, 0
    for tile in range(0, rows, _TILE_ROWS):
        end = min(tile + _TILE_ROWS, rows)
        for row in range(tile, end):
            at, last = row * stride + length_bytes, (row + 1) * stride - 1
            if shape.is_framed:
                wrong |= load32(data, at - 4) ^ (last - at)
                wrong |= load8(data, last) ^ check_byte(data, at, last)
            for index in range(shape.labels):
                bits = load32(data, at + 4 * index)
                store32(columns.labels, 4 * ((first + row) * shape.labels + index), bits)
            at += 4 * shape.labels
            for index in range(shape.dense):
                bits = load32(data, at + 4 * index)
                store32(columns.dense, 4 * ((first + row) * shape.dense + index), bits)
        for slot in range(shape.slots):
            place = length_bytes + 4 * (shape.labels + shape.dense) + slot * (4 + shape.key_bytes)
            offset, cardinality = columns.offsets[slot], np.uint64(columns.cardinalities[slot])
            for row in range(tile, end):
                at = row * stride + place
                value = (load32(data, at + 4) if shape.key_bytes == 4 else load64(data, at + 4)) - offset
                wrong |= (load32(data, at) ^ 1) | int(np.uint64(value) >= cardinality)
                columns.ids[slot, np.uint64(first + row)] = value
    return wrong == 0
