"""Reading Parquet logs."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from clickprep_core.errors import InputError
from clickprep_core.text.dialect import MAX_COLUMNS, Columns
from clickprep_core.text.reader import block_rows
from clickprep_core.text.source import Source
from preproc.logs.column_kinds import SAMPLE_ROWS, ColumnSample, Kind
from preproc.logs.log import Shard
from preproc.logs.raw_block import RawBlock
from preproc.logs.readers.parquet.batches import read_batches
from preproc.logs.readers.parquet.blocks import Dictionaries, DictionaryBlock, cut_batch
from preproc.logs.readers.parquet.file import open_parquet
from preproc.logs.values import is_readable, is_text, plain_array, require_readable, tokens_of

_BUFFER_BYTES = 16 << 20  # for all columns together; without buffers, Arrow reads whole row groups


def describe_parquet(source: Source) -> tuple[pa.Schema, int, int]:
    """The schema, the rows and the row groups."""
    with open_parquet(source) as file:
        schema = file.schema
        if len(schema) > MAX_COLUMNS:
            raise InputError(f"{source.name}: has {len(schema)} columns; the limit is {MAX_COLUMNS}")
        return schema, file.rows, len(file.groups)


def sample_parquet(source: Source) -> list[ColumnSample]:
    """Take the first rows of every column. Of a list, which may be long, the type says all."""
    with open_parquet(source, _BUFFER_BYTES // MAX_COLUMNS) as file:
        leaves = [leaf for leaf, path in enumerate(file.leaf_paths) if len(path) == 1]
        first = file.first_batch(leaves, SAMPLE_ROWS)
        flat = iter(() if first is None else first.columns)
        return [
            _sample_of(pa.nulls(0, kind) if first is None or _is_nested(kind) else next(flat))
            for kind in file.schema.types
        ]


def check_types(source: Source, schema: pa.Schema, columns: Columns, is_raw: bool) -> None:
    """The steps of a feature recipe check the types of the `is_raw` columns themselves."""
    for at in (*columns.labels, *columns.numbers, *columns.tokens):
        if schema.names.count(schema.names[at]) > 1:
            raise InputError(f"{source.name}: several columns are named {schema.names[at]!r}")
        if not is_raw:
            place = f"{source.name}: column {schema.names[at]!r}"
            require_readable(place, schema.types[at], at in columns.tokens, "; --ignore it")


def rows_before(shard: Shard) -> int:
    with open_parquet(shard.log.source) as file:
        return sum(file.row_group(group).num_rows for group in range(shard.start))


def read_parquet(shard: Shard) -> Iterator[RawBlock]:
    """The labels, numbers and tokens, as they are stored. A row's line is its number in the shard, from 1."""
    source, columns = shard.log.source, shard.log.columns
    positions = (*columns.labels, *columns.numbers, *columns.tokens)
    names = [(shard.log.names or ())[at] for at in positions]
    places, line = list(map(shard.log.column_name, positions)), 1
    with open_parquet(source, _BUFFER_BYTES // len(names)) as file:
        groups = file.groups[shard.start : shard.stop]
        rows = sum(file.row_group(group).num_rows for group in groups)
        for batch in read_batches(file, groups, names, block_rows(columns)):
            dictionaries = Dictionaries([batch[name] for name in names[len(names) - len(columns.tokens) :]])
            for piece in cut_batch(batch, block_rows(columns)):
                lines, line = np.arange(line, line + len(piece)), line + len(piece)
                arrays, offset = [piece[name] for name in names], shard.stored_bytes * line // rows
                yield DictionaryBlock(arrays, places, lines, [], line, offset, dictionaries=dictionaries)
    if line - 1 != rows:
        raise InputError(
            f"{source.name}: the Parquet data is damaged: it holds {line - 1} of its {rows} rows"
        )


def _sample_of(array: pa.Array) -> ColumnSample:
    array = plain_array(array)
    if is_text(array.type):
        return ColumnSample([value or "" for value in tokens_of(array, "", {}).to_pylist()])
    if is_readable(array.type, is_token=True):
        return ColumnSample(["" if value is None else str(value) for value in array.to_pylist()])
    if pa.types.is_timestamp(array.type):
        return ColumnSample([], Kind.TIMESTAMP)
    return ColumnSample([], Kind.LIST if "list" in str(array.type).partition("<")[0] else Kind.OTHER)


def _is_nested(kind: pa.DataType) -> bool:
    return bool(getattr(kind, "storage_type", kind).num_fields)
