"""A shard's columns as Arrow arrays, before anything is made of them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import to_arrow
from clickprep_core.text.arrow_keys import arrow_tokens, key_table
from clickprep_core.text.dialect import Columns, Dialect
from clickprep_core.text.faults import label_cause
from clickprep_core.text.reader import Block, Fault
from preproc.logs.log import Shard
from preproc.logs.reading import cut_token, read_unchecked
from preproc.logs.values import Faults, is_readable, numbers_of, plain_array, tokens_of


@dataclass(frozen=True)
class RawBlock:
    """The rows of some lines, and the faults among them. There is an array for each wanted column."""

    arrays: Sequence[pa.Array]
    places: Sequence[str]  # each column as messages name it
    lines: NDArray[np.int64]
    faults: list[Fault]
    next_line: int
    stored_offset: int  # how far into the stored file reading has come
    dialect: Dialect | None = None  # if the arrays are the fields of a text file
    cut_token: str | None = None  # see ShardReport

    def __len__(self) -> int:
        return len(self.lines)

    def without(self, faults: Faults) -> RawBlock:
        """Move rows to the faults."""
        if not faults:
            return self
        found = [Fault(int(self.lines[row]), reason, self._shown(row)) for row, reason in faults.items()]
        good = np.delete(np.arange(len(self)), list(faults))
        arrays = [array.take(to_arrow(good)) for array in self.arrays]
        all_faults = sorted([*self.faults, *found], key=lambda fault: fault.line)
        return replace(self, arrays=arrays, lines=self.lines[good], faults=all_faults)

    def first_rows(self, rows: int) -> RawBlock:
        next_line = int(self.lines[rows - 1]) + 1
        faults = [fault for fault in self.faults if fault.line < next_line]
        arrays = [array[:rows] for array in self.arrays]
        return replace(
            self, arrays=arrays, lines=self.lines[:rows], faults=faults, next_line=next_line, cut_token=None
        )

    def cut(self, most_rows: int) -> Iterator[RawBlock]:
        rest = self
        while len(rest) > most_rows:
            yield (first := rest.first_rows(most_rows))
            arrays, faults = [array[most_rows:] for array in rest.arrays], rest.faults[len(first.faults) :]
            rest = replace(rest, arrays=arrays, lines=rest.lines[most_rows:], faults=faults)
        yield rest

    def with_binary_labels(self, columns: Columns) -> RawBlock:
        """Turn the labels of -1 and 1 into 0 and 1."""
        arrays, faults = list(self.arrays), dict[int, str]()
        for index, at in enumerate((*columns.labels, *columns.numbers, *columns.tokens)):
            if at in columns.signed_labels and is_readable(arrays[index].type, is_token=False):
                values = numbers_of(arrays[index], True, "", None, self.dialect)
                for row in np.flatnonzero(np.abs(values) != 1).tolist():
                    cause = label_cause(repr(self.arrays[index][row].as_py())[:40], is_signed=True)
                    faults.setdefault(row, f"{self.places[index]}: {cause}")
                arrays[index] = to_arrow((values > 0).astype(np.int8))
        return self.without(faults).with_binary_labels(columns) if faults else replace(self, arrays=arrays)

    def as_block(self, columns: Columns) -> Block:
        """Convert the arrays to the labels, numbers and keys that the text parser would give."""
        labels, numbers = len(columns.labels), len(columns.labels) + len(columns.numbers)
        faults: Faults = {}
        values = np.empty((numbers, len(self)))
        for at in range(numbers):
            values[at] = numbers_of(self.arrays[at], at < labels, self.places[at], faults)
        tokens = [
            tokens_of(*own, faults) for own in zip(self.arrays[numbers:], self.places[numbers:], strict=True)
        ]
        if faults:
            return self.without(faults).as_block(columns)
        table = values[:labels].T, np.ascontiguousarray(values[labels:].T), *key_table(tokens, len(self))
        return Block(*table, self.lines, self.faults, self.next_line, self.stored_offset)

    def _shown(self, row: int) -> bytes:
        """The row's wanted fields. Text is taken as bytes, as it may not be UTF-8."""
        cells = (array[row : row + 1] for array in self.arrays)
        values = [(cell.view(pa.binary()) if cell.type == pa.string() else cell)[0] for cell in cells]
        return b"\t".join(_as_bytes(value) if value.is_valid else b"" for value in values)


def read_raw(shard: Shard, most_rows: int) -> Iterator[RawBlock]:
    """For a log whose wanted columns are all among its `tokens`."""
    blocks = _read_text(shard, shard.log.dialect) if shard.log.dialect else _read_with_keys(shard)
    with closing(blocks):  # type: ignore[type-var]
        for block in blocks:
            yield from block.with_binary_labels(shard.log.columns).cut(most_rows)


def read_table(shard: Shard) -> Iterator[RawBlock]:
    """Read the stored columns of Parquet or JSON Lines."""
    if shard.log.json is not None:
        from preproc.logs.readers.json_lines import read_json_lines

        return read_json_lines(shard, shard.log.json)
    from preproc.logs.readers.parquet.reader import read_parquet

    return read_parquet(shard)


def _read_text(shard: Shard, dialect: Dialect) -> Iterator[RawBlock]:
    places = [shard.log.column_name(at) for at in shard.log.columns.tokens]
    with closing(read_unchecked(shard)) as blocks:  # type: ignore[type-var]
        for block in blocks:
            arrays = [arrow_tokens(keys[: len(block)], block.text) for keys in block.keys]
            reached = block.next_line, block.stored_offset
            yield RawBlock(
                arrays, places, block.lines.copy(), block.faults, *reached, dialect, cut_token(block, shard)
            )


def _read_with_keys(shard: Shard) -> Iterator[RawBlock]:
    log = shard.log
    places, keys = [log.column_name(at) for at in log.columns.tokens], list(log.partition.values())
    with closing(read_table(replace(shard, log=replace(log, columns=log.stored_columns)))) as blocks:  # type: ignore[type-var]
        for block in blocks:
            stored = map(plain_array, block.arrays)
            arrays = [
                next(stored)
                if at < log.width
                else pa.repeat(pa.scalar(keys[at - log.width] or None, pa.string()), len(block))
                for at in log.columns.tokens
            ]
            yield replace(block, arrays=arrays, places=places)


def _as_bytes(value: pa.Scalar) -> bytes:
    return value.as_py() if isinstance(value, pa.BinaryScalar) else str(value).encode()
