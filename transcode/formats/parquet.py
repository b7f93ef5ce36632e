"""HugeCTR's Parquet: uncompressed part files without nulls, a file list, a keyset and _metadata.json."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import PAGE_CHECKS, is_list, is_null, to_arrow, to_numpy
from clickprep_core.errors import InputError
from feature_spec.model import WEIGHT_CHANNEL, FeatureSpec
from transcode.batch import Batch, Ids, MultiHot, Schema, Slot
from transcode.formats import base
from transcode.formats.files import Part, Piece, whole_file
from transcode.formats.options import FormatOptions
from transcode.formats.ragged import column_of, first_fault, values_of
from transcode.formats.ranges import file_size, overlaps
from transcode.formats.side_files import (
    METADATA_NAME,
    Metadata,
    require_listable,
    write_file_list,
    write_metadata,
)

if TYPE_CHECKING:
    from transcode.formats.keyset import Keyset

ROW_GROUP_BYTES = 16 << 20
_STEP_ROWS = 8192  # dense values are transposed while they are in cache


def column_names(features: Sequence[str]) -> dict[str, str]:
    """Map features to columns, less NVIDIA's .bin, since many Parquet readers take a dot for nesting."""
    short = {name: name.removesuffix(".bin") for name in features}
    is_clear = all(short.values()) and len(set(short.values())) == len(short)
    return short if is_clear else {name: name for name in features}


def row_bytes(schema: Schema, key_type: np.dtype[Any]) -> int:
    """Give an upper bound on the bytes that a row takes in a file."""
    key_bytes = key_type.itemsize
    keys = sum(key_bytes if slot.is_one_hot else (key_bytes + 1) * slot.max_hot + 4 for slot in schema.slots)
    return 4 * len(base.float_names(schema)) + keys + 1


class Writer(base.FormatWriter):
    suffix = "parquet"

    def check_schema(self) -> None:
        self.require_keys_fit()
        require_listable(self.listed_folder)

    @property
    def bytes_per_row(self) -> int:
        keyset_bytes = self.schema.most_ids * self.key_type.itemsize  # every key might be new to it
        return row_bytes(self.schema, self.key_type) + keyset_bytes

    def write(self, part: Part, batches: Iterable[Batch]) -> list[Piece]:
        columns = column_names(base.feature_names(self.schema)).values()
        groups = RowGroups(self.schema, columns, self.key_type, part.rows)
        name = part.file_name(self.suffix)
        if (keyset := self._keyset()) is None:
            return [groups.write(self.folder, name, batches)]
        # HugeCTR's Parquet reader adds the slot offsets, so the keyset has them and the files do not.
        offsets = base.key_offsets(self.schema, FormatOptions(slot_offsets=True))
        with keyset.collecting(part) as seen:
            piece = groups.write(self.folder, name, batches, lambda at, ids: seen.add(ids, offsets[at]))
        return [piece, seen.file.piece]

    def side_files(self, split: str, parts: Sequence[Part]) -> list[Piece]:
        rows = {part.file_name(self.suffix): part.rows for part in parts}
        columns = column_names(base.feature_names(self.schema))
        roles = self.schema.labels, self.schema.dense, [slot.name for slot in self.schema.slots]
        groups = [[columns[name] for name in role] for role in roles]  # HugeCTR takes no weight
        metadata = write_metadata(self.folder, split, rows, list(columns.values()), groups)
        pieces = [metadata, write_file_list(self.folder, split, self.listed_folder, list(rows))]
        if keyset := self._keyset():
            pieces.append(keyset.write(split, parts, 8 * self.key_type.itemsize))
        return pieces

    def _keyset(self) -> Keyset | None:
        """None if keys with slot offsets are too wide, as HugeCTR then cannot add the offsets either."""
        from transcode.formats.keyset import Keyset  # reading Parquet needs no Numba

        key_count = sum(slot.cardinality for slot in self.schema.slots)
        fits = key_count <= (2**32 if self.options.key_bits == 32 else 2**63)
        return Keyset(self.folder, key_count) if fits else None


class RowGroups:
    """Writes a file of `rows` rows in row groups, which it collects in column buffers that it reuses."""

    def __init__(self, schema: Schema, names: Iterable[str], key_type: np.dtype[Any], rows: int) -> None:
        # The size depends on the rows alone, so a part that is written twice has the same checksum.
        groups = min(rows, -(-rows * row_bytes(schema, key_type) // ROW_GROUP_BYTES))
        capacity = -(-rows // groups)
        self._capacity, self._rows = capacity, 0
        self._floats = np.empty((len(base.float_names(schema)), capacity), np.float32)
        self._keys = [np.empty(capacity * slot.max_hot, key_type) for slot in schema.slots]
        self._offsets = [
            None if slot.is_one_hot else np.zeros(capacity + 1, np.int32) for slot in schema.slots
        ]
        key = pa.from_numpy_dtype(key_type)
        self._list_type = pa.list_(pa.field("element", key, nullable=False))
        kinds = [pa.float32()] * len(self._floats)
        kinds += [key if slot.is_one_hot else self._list_type for slot in schema.slots]
        fields = [pa.field(*column, nullable=False) for column in zip(names, kinds, strict=True)]
        self._columns = pa.schema(fields)

    def write(
        self,
        folder: Path,
        name: str,
        batches: Iterable[Batch],
        note_ids: Callable[[int, NDArray[Any]], None] = lambda slot, ids: None,
    ) -> Piece:
        """Write the file. For each row group, `note_ids` is given each slot's position and its ids."""
        settings = {"compression": "none", "use_dictionary": False, "write_statistics": False}
        with (
            whole_file(folder, name) as file,
            pq.ParquetWriter(file, self._columns, write_batch_size=8192, **settings) as writer,
        ):
            for table in self._tables(batches):
                rows = len(table)
                for slot, (keys, offsets) in enumerate(zip(self._keys, self._offsets, strict=True)):
                    note_ids(slot, keys[: rows if offsets is None else offsets[rows]])
                writer.write_table(table, row_group_size=rows)
        return file.piece

    def _tables(self, batches: Iterable[Batch]) -> Iterator[pa.Table]:
        for batch in batches:
            start = 0
            while start < len(batch):
                stop = min(len(batch), start + _STEP_ROWS, start + self._capacity - self._rows)
                self._add(batch.rows(start, stop))
                start = stop
                if self._rows == self._capacity:
                    yield self._take()
        if self._rows:
            yield self._take()

    def _add(self, batch: Batch) -> None:
        start, self._rows = self._rows, self._rows + len(batch)
        for floats, column in zip(self._floats, base.float_columns(batch), strict=True):
            floats[start : self._rows] = column
        for keys, offsets, ids in zip(self._keys, self._offsets, batch.ids, strict=True):
            at, values = start, values_of(ids)
            if offsets is not None and isinstance(ids, MultiHot):
                at = int(offsets[start])
                offsets[start : self._rows + 1] = ids.offsets + at
            keys[at : at + len(values)] = values

    def _take(self) -> pa.Table:
        rows, self._rows = self._rows, 0
        arrays = [to_arrow(column[:rows]) for column in self._floats]
        for keys, offsets in zip(self._keys, self._offsets, strict=True):
            if offsets is None:
                arrays.append(to_arrow(keys[:rows]))
            else:
                buffers, values = [None, pa.py_buffer(offsets)], to_arrow(keys[: offsets[rows]])
                arrays.append(pa.Array.from_buffers(self._list_type, rows, buffers, children=[values]))
        return pa.Table.from_arrays(arrays, schema=self._columns)


class Reader(base.FormatReader):
    @property
    def rows(self) -> int:
        return sum(map(sum, self._groups))

    @property
    def seek_rows(self) -> int:
        return max((rows for groups in self._groups for rows in groups), default=0)

    def read(self, start: int, stop: int, size: int) -> Iterator[Batch]:
        for index, first, last in overlaps([sum(groups) for groups in self._groups], start, stop):
            path, groups = self.files[index], self._groups[index]
            with opened(path) as file:
                places = self._places(path, file.schema_arrow.names)
                wanted = list(dict.fromkeys(column for column, _ in places.values()))
                # One group at a time: over several, PyArrow holds on to all that it has read.
                for group, skipped, end in overlaps(groups, first, last):
                    row = sum(groups[:group])
                    with _damage_named(f"{path}: records {row + 1} to {row + groups[group]}"):
                        tables = file.iter_batches(size, [group], wanted, use_threads=False)
                        for at, table in _within(tables, skipped, end):
                            yield self.batch_of(ArrowRows(table, places, path, row + at))

    def stored_names(self) -> dict[str, str]:
        """Map features to the columns that the format's writer gives them."""
        return column_names(self.chunks[0].features)

    def batch_of(self, rows: ArrowRows) -> Batch:
        """Convert stored rows. FuxiCTR's reader also takes off their padding."""
        return rows.batch(self.schema)

    @cached_property
    def _groups(self) -> list[list[int]]:
        """For each file, the rows of its row groups."""
        if len(self.chunks) != 1:
            raise self.spec.fault(f"source_spec.{self.split}", "expected one parquet chunk with all features")
        groups = []
        for path in self.files:
            with opened(path) as file:
                groups.append([file.metadata.row_group(i).num_rows for i in range(file.num_row_groups)])
        return groups

    def _places(self, path: Path, columns: list[str]) -> dict[str, tuple[str, int | None]]:
        """Find each feature's column; `name[2]` is an element of a list column."""
        written = self.stored_names()
        if list(written.values()) == columns:
            return {name: (written[name], None) for name in base.feature_names(self.schema)}
        places: dict[str, tuple[str, int | None]] = {}
        for name in base.feature_names(self.schema):
            element = re.fullmatch(r"(.*)\[(\d+)\]", name)
            if name in columns or name.removesuffix(".bin") in columns:
                places[name] = name if name in columns else name.removesuffix(".bin"), None
            elif element and element[1] in columns:
                places[name] = element[1], int(element[2])
            if name not in places or columns.count(places[name][0]) != 1:
                raise InputError(f"{path}: expected one column named {name}")
        return places


@contextmanager
def opened(path: Path) -> Iterator[pq.ParquetFile]:
    """Open a Parquet file, and turn any damage that reading it meets into an InputError."""
    file_size(path)  # names a file that is missing
    settings = {"buffer_size": 1 << 16, "pre_buffer": False, **PAGE_CHECKS}
    with _damage_named(str(path)), pa.OSFile(os.fsencode(path)) as stored:
        yield pq.ParquetFile(stored, **settings)


@contextmanager
def _damage_named(place: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, EOFError, UnicodeError) as error:
        raise InputError(f"{place}: cut, damaged or not Parquet ({' '.join(str(error).split())})") from None


def _within(tables: Iterable[pa.RecordBatch], start: int, stop: int) -> Iterator[tuple[int, pa.RecordBatch]]:
    """Cut tables to rows [start, stop), and give each with the position of its first row."""
    row = 0
    for table in tables:
        if (skipped := max(start - row, 0)) < len(table):
            yield row + skipped, table.slice(skipped, stop - row - skipped)
        row += len(table)
        if row >= stop:
            return
    raise EOFError(f"the row group ends after {row} rows")


@dataclass(frozen=True)
class ArrowRows:
    """Some records of a file, as Arrow read them."""

    table: pa.RecordBatch
    places: dict[str, tuple[str, int | None]]  # each feature's column, and its element if that holds lists
    path: Path
    first: int  # the position of the table's first record in the file

    def batch(self, schema: Schema) -> Batch:
        weights = None if schema.weight is None else self._floats([schema.weight]).reshape(-1)
        ids = tuple(map(self._ids, schema.slots))
        return Batch(self._floats(schema.labels), self._floats(schema.dense), ids, weights)

    def fault(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.path}: record {self.first + row + 1}: {cause}")

    def _floats(self, names: Sequence[str]) -> NDArray[np.float32]:
        floats = np.empty((len(names), len(self.table)), np.float32)
        for index, name in enumerate(names):
            values, counts = self._column(name)
            column, element = self.places[name]
            if counts is not None:
                width = 1 + max(at or 0 for other, at in self.places.values() if other == column)
                self._refuse(counts != width, f"{name}: expected a list of {width} values")
                values = values[element or 0 :: width]
            with np.errstate(over="ignore"):
                floats[index] = values
            if values.dtype == np.float64:
                self._refuse(np.isinf(floats[index]) & np.isfinite(values), f"{name} is beyond float32")
        return floats.T.copy()

    def _ids(self, slot: Slot) -> Ids:
        values, counts = self._column(slot.name)
        if values.dtype.kind == "f":
            raise InputError(f"{self.path}: {slot.name} holds {values.dtype} values, but ids are integers")
        if values.dtype.kind == "u" or not values.flags.writeable:
            values = values.astype(np.int64)
        if counts is None and not slot.is_one_hot:
            counts = np.ones(len(values), np.int64)
        ids = values if counts is None else column_of(slot, values, counts)
        if fault := first_fault(slot, ids):
            raise self.fault(*fault)
        return ids

    def _column(self, name: str) -> tuple[NDArray[Any], NDArray[Any] | None]:
        """A feature's values and, if its column holds lists, how many each row has."""
        column, counts = self.table.column(self.places[name][0]), None
        if column.null_count:
            self._refuse(is_null(column), f"{name} is null")
        if is_list(column.type):
            column, counts = column.flatten(), to_numpy(column.value_lengths())
            if column.null_count:
                self._refuse(np.cumsum(counts) > is_null(column).argmax(), f"{name} holds a null")
        if pa.types.is_dictionary(column.type):
            column = column.dictionary_decode()
        if pa.types.is_boolean(column.type):
            column = column.cast(pa.int8())
        if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
            raise InputError(
                f"{self.path}: {name} holds {column.type}; encode raw logs with `clickprep prepare`"
            )
        return to_numpy(column), counts

    def _refuse(self, bad: NDArray[np.bool_], cause: str) -> None:
        if bad.any():
            raise self.fault(int(bad.argmax()), cause)


@dataclass(frozen=True)
class HugeCtrColumns:
    """The columns that HugeCTR would read from some files: those that their _metadata.json lists."""

    schema: Schema  # cardinalities and the hotness of lists are unknown
    key_bits: int


def hugectr_columns(splits: Mapping[str, Sequence[Path]]) -> HugeCtrColumns | None:
    """Read the columns that the splits' _metadata.json files list; None if there are none."""
    firsts = [files[0] for files in splits.values() if files and (files[0].parent / METADATA_NAME).exists()]
    found = [_columns_of(first) for first in firsts]
    for first, columns in zip(firsts, found, strict=True):
        if columns.schema != found[0].schema:
            paths = f"{first.parent / METADATA_NAME} and {firsts[0].parent / METADATA_NAME}"
            raise InputError(
                f"{paths} list different columns; make them agree, or open one split's file list"
            )
    return found[0] if found else None


def with_listed_columns(spec: FeatureSpec) -> FeatureSpec:
    """Drop from the spec's channels the columns that a user has taken out of _metadata.json."""
    columns = hugectr_columns({split: spec.files_of(chunks[0]) for split, chunks in spec.sources.items()})
    if columns is None:
        return spec
    listed = set(base.feature_names(columns.schema))
    stored = column_names(list(spec.features))
    kept = {name for name, column in stored.items() if {name, column} & listed}
    kept.update(spec.channels.get(WEIGHT_CHANNEL, ()))  # HugeCTR has no list for it
    channels = {
        channel: tuple(name for name in names if name in kept) for channel, names in spec.channels.items()
    }
    for role, in_role in base.channels_of(columns.schema).items():
        for name in channels.get(role, ()):
            if not {name, name.removesuffix(".bin")} & set(in_role):
                raise spec.fault(f"channel_spec.{role}", f"{METADATA_NAME} gives {name} another role")
    return replace(spec, channels=channels)


def _columns_of(path: Path) -> HugeCtrColumns:
    metadata = Metadata.load(path.parent / METADATA_NAME)
    with opened(path) as file:
        kinds = dict(zip(file.schema_arrow.names, file.schema_arrow.types, strict=True))
        labels, dense, keys = metadata.columns(file.schema_arrow.names)
        lists = [name for name in (*labels, *dense) if is_list(kinds[name])]
        row = next(file.iter_batches(1, columns=lists), None) if lists else None
    if not labels:
        raise InputError(f"{metadata.path}: labels: lists no column")
    widths = {name: len(row[name][0].as_py() or [0]) for name in lists} if row else {}

    def features(names: list[str]) -> tuple[str, ...]:
        spread = ([f"{n}[{i}]" for i in range(widths[n])] if n in widths else [n] for n in names)
        return tuple(feature for column in spread for feature in column)

    hotness = {name: base.UNKNOWN_HOTNESS if is_list(kinds[name]) else (1, 1) for name in keys}
    slots = tuple(Slot(name, base.UNKNOWN_CARDINALITY, *hotness[name]) for name in keys)
    is_narrow = keys and str(getattr(kinds[keys[0]], "value_type", kinds[keys[0]])).endswith("int32")
    return HugeCtrColumns(Schema(features(labels), features(dense), slots), 32 if is_narrow else 64)
