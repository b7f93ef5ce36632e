"""Reading Parquet logs. Row groups are read as batches, and those are cut into blocks."""

from __future__ import annotations

import sys
from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickprep_core.arrow_arrays import is_list, plain_type, to_numpy
from clickprep_core.errors import InputError
from clickprep_core.text.dialect import MAX_COLUMNS, Columns
from clickprep_core.text.reader import Block, block_rows
from clickprep_core.text.source import Source
from preproc.logs.header import SAMPLE_ROWS, ColumnSample, Header
from preproc.logs.lists import holds_lists
from preproc.logs.log import Log, LogReader, Shard, map_blocks
from preproc.logs.nested import find_parent, inside
from preproc.logs.python_values import is_mixed
from preproc.logs.raw_block import RawBlock
from preproc.logs.readers.base import LogFile, NewFile
from preproc.logs.readers.parquet.batches import first_batches, joined, read_row_groups
from preproc.logs.readers.parquet.file import open_parquet
from preproc.logs.readers.parquet.tokens import BlockMaker, is_view, plain_block, spelled_bytes
from preproc.logs.values import Findings, ValueRules, is_readable, read_tokens
from preproc.work.sizing import cut_by_size

_BUFFER_BYTES = 16 << 20  # for all columns together; without buffers, Arrow reads whole row groups
_BLOCK_BYTES = 8 << 20  # with all text spelled out
_ROOMY_GROWTH = 3  # times larger blocks where there is memory to spare, as each costs milliseconds of Python
_SHORT_TOKEN_BYTES = 32  # a dictionary of such tokens is not worth sizing row by row


@dataclass(frozen=True)
class ParquetReader(LogReader):
    """A row's line is its number, from 1."""

    column_names: tuple[str, ...]
    row_groups: int
    footer_bytes: int = field(default=0, repr=False, kw_only=True)
    # Further columns, each as the position of the stored one that it lies in, and its name there.
    nested: tuple[tuple[int, str], ...] = field(default=(), kw_only=True)

    may_be_empty = True  # jobs that write in parts often leave some without rows

    @property
    def names(self) -> tuple[str, ...]:
        return *self.outer_names, *(f"{self.outer_names[at]}.{name}" for at, name in self.nested)

    @property
    def outer_names(self) -> tuple[str, ...]:
        return self.column_names

    def describe(self) -> str:
        return "Parquet"

    def extent(self, source: Source) -> range:
        return range(self.row_groups)

    def lines_before(self, shard: Shard) -> int:
        with open_parquet(shard.log.source) as file:
            return file.rows_in(range(shard.start))

    def arrays(self, shard: Shard, positions: Sequence[int]) -> Generator[RawBlock]:
        return map_blocks(plain_block, self._with_nested(shard, positions))

    def blocks(self, shard: Shard) -> Generator[Block]:
        maker = BlockMaker(shard.log.columns, shard.log.rules)
        return map_blocks(maker.block_of, self._with_nested(shard, shard.log.positions))

    def _with_nested(self, shard: Shard, positions: Sequence[int]) -> Generator[RawBlock]:
        first = len(self.outer_names)
        if max(positions) < first:
            return self.stored_arrays(shard, positions)
        paths = [(at, "") if at < first else self.nested[at - first] for at in positions]
        outer, places = list(dict(paths)), list(map(shard.log.column_name, positions))

        def taken_apart(block: RawBlock) -> RawBlock:
            arrays = [inside(block.arrays[outer.index(at)], name) for at, name in paths]
            return block.with_arrays(arrays, places)

        return map_blocks(taken_apart, self.stored_arrays(shard, outer))

    def stored_arrays(self, shard: Shard, positions: Sequence[int]) -> Generator[RawBlock]:
        """Read the file's outer columns, with text left in dictionaries or views."""
        log, names = shard.log, [self.column_names[at] for at in positions]
        places, line = list(map(log.column_name, positions)), 1
        growth = _ROOMY_GROWTH if log.read_budget.bytes else 1
        most_rows = min(growth * block_rows(log.columns), log.max_rows or sys.maxsize)
        with open_parquet(log.source, _BUFFER_BYTES // len(names)) as file:
            groups = file.groups[shard.start : shard.stop]
            rows = file.rows_in(groups)
            for batch in joined(read_row_groups(file, log, groups, names), most_rows):
                sizes = np.broadcast_to(sum(map(_row_bytes, batch.columns)), len(batch))
                for own in cut_by_size(sizes, growth * _BLOCK_BYTES, most_rows):
                    lines, line = np.arange(line, line + own.stop - own.start), line + own.stop - own.start
                    offset = shard.start + shard.stored_bytes * line // rows
                    arrays = [batch[name][own] for name in names]
                    yield RawBlock(arrays, places, lines, [], line, offset, log.rules)
                    del arrays
                del batch, sizes  # or they would stay while the next is read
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

    def with_nested(self, names: Iterable[str]) -> LogFile:
        reader, found = cast(ParquetReader, self.log.reader), {}
        for name in (each for each in names if "." in each and self.header.find(each) is None):
            for at, rest in find_parent(reader.outer_names, name):
                if (part := inside(pa.nulls(0, self.types[at]), rest)) is not None:
                    found[at, rest] = plain_type(part.type)
                    break
        if not found:
            return self
        reader = replace(reader, nested=(*reader.nested, *found))
        log, first = replace(self.log, reader=reader), self.header.width

        def sample(positions: Sequence[int]) -> list[ColumnSample]:
            outer = iter(self.header.sample([at for at in positions if at < first]))
            return [next(outer) if at < first else _sample_nested(log, at, types[at]) for at in positions]

        types = [*self.types, *found.values()]
        header = replace(self.header, width=reader.width, names=reader.names, sampler=sample)
        return replace(self, header=header, log=log, types=types)


def open_parquet_log(file: NewFile) -> LogFile | None:
    source = file.source
    if source.form != "parquet":
        return None
    with open_parquet(source, is_first_look=True) as opened:
        schema, rows = opened.schema, opened.rows
        reader = ParquetReader(tuple(schema.names), len(opened.groups), footer_bytes=opened.footer_bytes)
        del opened  # and with it the footer, before the next file's turn
    if len(schema) > MAX_COLUMNS:
        raise InputError(f"{source.name}: has {len(schema)} columns; the limit is {MAX_COLUMNS}")
    header = Header.of(source.name, len(schema), reader.names, sampler=partial(_sample, source))
    types = list(map(plain_type, schema.types))
    return _ParquetFile(header, file.log_of(reader, rows), types, first_look=hash((source.size, rows)))


def _sample(source: Source, positions: Sequence[int]) -> list[ColumnSample]:
    """Take the first rows. A nested column, whose rows may be long, is not read: its type is enough."""
    with open_parquet(source, _BUFFER_BYTES // MAX_COLUMNS) as file:
        types = file.schema.types
        flat = [at for at, kind in enumerate(types) if not getattr(kind, "storage_type", kind).num_fields]
        flat_leaves = (leaf for leaf, path in enumerate(file.leaf_paths) if len(path) == 1)
        leaves = dict(zip(flat, flat_leaves, strict=True))
        wanted = sorted(leaves.keys() & set(positions))
        batches = first_batches(file, file.groups, [leaves[at] for at in wanted], SAMPLE_ROWS)
        first = next(joined(batches, 2 * SAMPLE_ROWS), None) if wanted else None
        arrays = dict(zip(wanted, first[:SAMPLE_ROWS].columns, strict=True)) if first else {}
        return [sample_of(arrays.get(at, pa.nulls(0, plain_type(types[at])))) for at in positions]


def _sample_nested(log: Log, position: int, kind: pa.DataType) -> ColumnSample:
    first = replace(log, max_rows=SAMPLE_ROWS).first_block(position)
    return sample_of(pa.nulls(0, kind) if first is None else first.arrays[0])


def sample_of(array: pa.Array) -> ColumnSample:
    if not is_readable(array.type, as_token=True) or is_mixed(array.type):
        return ColumnSample([], holds_lists(array.type))
    tokens = read_tokens(array, Findings(rules=ValueRules(is_exact=True)))
    return ColumnSample([token or "" for token in tokens.to_pylist()])


def _row_bytes(array: pa.Array) -> Any:
    """Bound each row's bytes once dictionaries and views are spelled out. One number may stand for all rows."""
    if is_view(array.type.value_type if is_list(array.type) else array.type):
        return spelled_bytes(array)
    if not pa.types.is_dictionary(array.type):
        return array.nbytes // max(len(array), 1)
    pa.DictionaryArray.from_arrays(array.indices, array.dictionary)  # refuses an index that is out of range
    lengths = to_numpy(pc.binary_length(array.dictionary)).astype(np.int64)
    if (longest := int(lengths.max(initial=0))) <= _SHORT_TOKEN_BYTES:
        return 4 + longest
    return lengths.take(to_numpy(array.indices), mode="clip")  # a null's index is anything
