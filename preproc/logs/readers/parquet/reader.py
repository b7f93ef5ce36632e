"""Reading Parquet logs."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from clickprep_core.arrow_arrays import plain_array, plain_type
from clickprep_core.errors import InputError
from clickprep_core.text.dialect import MAX_COLUMNS, Columns
from clickprep_core.text.reader import block_rows
from clickprep_core.text.source import Source
from preproc.logs.header import SAMPLE_ROWS, ColumnKind, ColumnSample, Header
from preproc.logs.lists import holds_lists
from preproc.logs.log import Log, LogReader, Shard
from preproc.logs.python_values import is_mixed
from preproc.logs.raw_block import RawBlock
from preproc.logs.readers.base import LogFile, NewFile
from preproc.logs.readers.parquet.batches import read_batches
from preproc.logs.readers.parquet.blocks import Dictionaries, DictionaryBlock, cut_batch
from preproc.logs.readers.parquet.file import open_parquet
from preproc.logs.values import Findings, ValueRules, is_readable, read_tokens

_BUFFER_BYTES = 16 << 20  # for all columns together; without buffers, Arrow reads whole row groups


@dataclass(frozen=True)
class ParquetReader(LogReader):
    """A row's line is its number, from 1."""

    column_names: tuple[str, ...]
    row_groups: int

    may_be_empty = True  # jobs that write in parts often leave some without rows

    @property
    def names(self) -> tuple[str, ...]:
        return self.column_names

    def describe(self) -> str:
        return "Parquet"

    def extent(self, source: Source) -> range:
        return range(self.row_groups)

    def lines_before(self, shard: Shard) -> int:
        with open_parquet(shard.log.source) as file:
            return sum(file.row_group(group).num_rows for group in range(shard.start))

    def arrays(self, shard: Shard, positions: Sequence[int]) -> Generator[RawBlock]:
        log, names = shard.log, [self.names[at] for at in positions]
        places, line, most_rows = list(map(log.column_name, positions)), 1, block_rows(log.columns)
        tokens = [self.names[at] for at in positions if at in log.columns.tokens]
        with open_parquet(log.source, _BUFFER_BYTES // len(names)) as file:
            groups = file.groups[shard.start : shard.stop]
            rows = sum(file.row_group(group).num_rows for group in groups)
            for batch in read_batches(file, groups, names, most_rows):
                dictionaries = Dictionaries([batch[name] for name in tokens], log.rules)
                for piece in cut_batch(batch, most_rows):
                    lines, line = np.arange(line, line + len(piece)), line + len(piece)
                    arrays = [piece[name] for name in names]
                    offset = shard.start + shard.stored_bytes * line // rows
                    yield DictionaryBlock(
                        arrays, places, lines, [], line, offset, log.rules, dictionaries=dictionaries
                    )
        if line - 1 != rows:
            raise InputError(
                f"{log.source.name}: the Parquet data is damaged: it holds {line - 1} of its {rows} rows"
            )


@dataclass(frozen=True)
class _ParquetFile(LogFile):
    def log_of(self, columns: Columns, numbers: Sequence[int]) -> Log:
        names = self.log.reader.names or ()
        for name in (names[at] for at in columns.tokens if at < len(names)):
            if names.count(name) > 1:
                raise InputError(f"{self.header.place}: several columns are named {name!r}")
        return super().log_of(columns, numbers)


def open_parquet_log(file: NewFile) -> LogFile | None:
    source = file.source
    if source.form != "parquet":
        return None
    with open_parquet(source) as opened:
        schema, rows, groups = opened.schema, opened.rows, len(opened.groups)
    if len(schema) > MAX_COLUMNS:
        raise InputError(f"{source.name}: has {len(schema)} columns; the limit is {MAX_COLUMNS}")
    names = tuple(schema.names)
    header = Header.of(source.name, len(names), names, sampler=partial(_sample, source))
    return _ParquetFile(
        header, file.log_of(ParquetReader(names, groups), rows), list(map(plain_type, schema.types))
    )


def _sample(source: Source, positions: Sequence[int]) -> list[ColumnSample]:
    """Take the first rows. Of a nested column, which may be long, the type says all."""
    with open_parquet(source, _BUFFER_BYTES // MAX_COLUMNS) as file:
        types = file.schema.types
        flat = [at for at, kind in enumerate(types) if not getattr(kind, "storage_type", kind).num_fields]
        leaves = dict(
            zip(flat, (leaf for leaf, path in enumerate(file.leaf_paths) if len(path) == 1), strict=True)
        )
        wanted = sorted(leaves.keys() & set(positions))
        first = file.first_batch([leaves[at] for at in wanted], SAMPLE_ROWS) if wanted else None
        arrays = dict(zip(wanted, first.columns, strict=True)) if first else {}
        return [_sample_of(plain_array(arrays.get(at, pa.nulls(0, types[at])))) for at in positions]


def _sample_of(array: pa.Array) -> ColumnSample:
    if holds_lists(array.type):
        return ColumnSample([], ColumnKind.LIST)
    if pa.types.is_timestamp(array.type):
        return ColumnSample([], ColumnKind.TIMESTAMP)
    if not is_readable(array.type, as_token=True) or is_mixed(array.type):
        return ColumnSample([], ColumnKind.OTHER)
    tokens = read_tokens(array, Findings(rules=ValueRules(is_exact=True)))
    return ColumnSample([token or "" for token in tokens.to_pylist()])
