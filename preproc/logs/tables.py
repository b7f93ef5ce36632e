"""Tables as inputs. Each is streamed to a Parquet file, so that it gives the bytes of the same rows in one."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from clickprep_core.arrow_arrays import empty_batch, plain_array, plain_type
from clickprep_core.errors import InputError, errors_in
from clickprep_core.location import Location
from preproc.logs.python_values import column_of, unreadable_column

_GROUP_BYTES = 32 << 20
_POLARS_ROWS = 1 << 16  # converted at a time
_POLARS_ONLY = ("Object", "Int128", "UInt128")  # types that Arrow lacks; an object would come as its address
_UNFIT_FOR_ARROW = (pa.ArrowException, OverflowError, TypeError, ValueError)


def is_table(value: Any) -> bool:
    """Tell whether it has Arrow's stream interface, or is a frame of an older pandas that lacks it."""
    return hasattr(value, "__arrow_c_stream__") or type(value).__module__.startswith("pandas.core.frame")


def listed_inputs(inputs: Any) -> list[Any]:
    """Give paths as locations, and tables as they are."""
    # Iterating over a mapping would give its keys, and over an open file its lines.
    is_single = isinstance(inputs, str | Mapping) or hasattr(inputs, "read") or is_table(inputs)
    listed = list(inputs) if isinstance(inputs, Iterable) and not is_single else [inputs]
    for each in listed:
        if not isinstance(each, str | os.PathLike) and not is_table(each):
            raise InputError(
                f"an input is a path, or a table of pandas, Polars, DuckDB or Arrow; not this {type(each).__name__}"
            )
    return [each if is_table(each) else Location.of(each) for each in listed]


def listed_tables(tables: Any) -> dict[str, list[Any]]:
    """Do as `listed_inputs` does, for side tables by name."""
    with errors_in("tables"):
        if not isinstance(tables, Mapping):
            raise InputError('expected a mapping such as {"items": "items.csv"}')
        return {name: listed for name, own in tables.items() if (listed := listed_inputs(own))}


@dataclass
class SavedTables:
    folder: Callable[[], Path]  # gives the folder for the files, and makes it on first use
    digests: dict[Location, str] = field(default_factory=dict)  # of each file's content

    def locations_of(self, inputs: Iterable[Any]) -> list[Location]:
        return [self._add(each) if is_table(each) else each for each in inputs]

    def _add(self, table: Any) -> Location:
        """Save a table. Messages and the manifest call the files `table-1` and so on."""
        name, digest = f"table-{len(self.digests) + 1}", xxhash.xxh3_128()
        with reading_table(name):
            _write(stream_of(table), self.folder() / name)
        with (self.folder() / name).open("rb") as file:
            while data := file.read(1 << 20):
                digest.update(data)
        location = Location(str(self.folder() / name), alias=name)
        self.digests[location] = digest.hexdigest()
        return location


@contextmanager
def reading_table(name: object) -> Iterator[None]:
    try:
        yield
    except _UNFIT_FOR_ARROW as error:
        raise InputError(f"{name}: cannot be read through Arrow: {error}") from None


def stream_of(table: Any) -> pa.RecordBatchReader:
    """Read a table through Arrow. A column that nothing names must not fail a run, so no column is refused here."""
    library = type(table).__module__.partition(".")[0] if hasattr(type(table), "columns") else None
    if library == "polars" and any(str(kind) in _POLARS_ONLY for kind in table.dtypes):
        arrays = [column_of(list(own)) if str(own.dtype) in _POLARS_ONLY else own.to_arrow() for own in table]
        return pa.table(arrays, table.columns).to_reader()
    if library == "polars" and hasattr(table, "iter_slices"):
        # Its own stream holds text as views, which Arrow cannot write inside a struct, nor cast before 18.
        slices = table.iter_slices(_POLARS_ROWS)
        batches = (batch for rows in slices for batch in rows.to_arrow().to_batches())
        return pa.RecordBatchReader.from_batches(table.head(1).to_arrow().schema, batches)
    if library != "pandas":
        return pa.RecordBatchReader.from_stream(table)
    if not any(_would_be_misread(own) for _, own in table.items()):
        # Arrow would drop a named index that counts up from 0.
        is_named = any(name is not None for name in table.index.names)
        with suppress(*_UNFIT_FOR_ARROW):
            return pa.Table.from_pandas(table, preserve_index=is_named or None).to_reader()
    indexes = [(name, table.index.get_level_values(name)) for name in table.index.names if name is not None]
    named = [*table.items(), *indexes]
    arrays = [_from_pandas(own) for _, own in named]
    return pa.Table.from_arrays(arrays, [str(name) for name, _ in named]).to_reader()


def _would_be_misread(column: Any) -> bool:
    """Arrow casts objects of several types to one, so that True becomes 1, and gives periods as their ordinals."""
    types = set(map(type, column.dropna())) if column.dtype == object else set()
    return (len(types) > 1 and types != {int, float}) or str(column.dtype).startswith("period")


def _from_pandas(column: Any) -> pa.Array:
    if str(column.dtype).startswith("period"):
        column = column.array.to_timestamp()
    if not _would_be_misread(column):
        with suppress(*_UNFIT_FOR_ARROW):
            return pa.array(column, from_pandas=True)
    return column_of(list(column))


def _write(stream: pa.RecordBatchReader, path: Path) -> None:
    is_storable = list(map(_is_storable, stream.schema.types))

    def stored(batch: pa.RecordBatch) -> pa.Table:
        arrays = [
            plain_array(array) if can_stay else unreadable_column(str(array.type), len(array))
            for array, can_stay in zip(batch.columns, is_storable, strict=True)
        ]
        fields = [field.with_type(array.type) for field, array in zip(batch.schema, arrays, strict=True)]
        return pa.Table.from_arrays(arrays, schema=pa.schema(fields))

    no_rows = empty_batch(stream.schema)
    with pq.ParquetWriter(path, stored(no_rows).schema, compression="none", use_dictionary=False) as writer:
        held, size = [], 0
        for batch in stream:
            step = max(len(batch) * _GROUP_BYTES // max(batch.nbytes, 1), 1)
            for start in range(0, len(batch), step):
                held.append(stored(batch[start : start + step]))
                size += held[-1].nbytes
                if size >= _GROUP_BYTES // 2:
                    writer.write_table(pa.concat_tables(held))
                    held, size = [], 0
        if held:
            writer.write_table(pa.concat_tables(held))


def _is_storable(kind: pa.DataType) -> bool:
    with suppress(pa.ArrowException):
        pq.write_table(pa.table([pa.nulls(1, plain_type(kind))], ["column"]), pa.BufferOutputStream())
        return True
    return False
