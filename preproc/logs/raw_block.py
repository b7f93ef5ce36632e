"""A shard's columns as Arrow arrays, before anything is made of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import to_arrow
from clickprep_core.text.arrow_keys import keys_of
from clickprep_core.text.dialect import Columns
from clickprep_core.text.faults import Fault, label_cause
from clickprep_core.text.reader import Block
from preproc.logs.python_values import value_at
from preproc.logs.values import Faults, Findings, ValueRules, parse_numbers, read_numbers, read_tokens


@dataclass(frozen=True)
class RawBlock:
    """The rows of some lines, and the faults among them. There is an array for each wanted column."""

    arrays: Sequence[pa.Array]
    places: Sequence[str]  # each column as messages name it
    lines: NDArray[np.int64]
    faults: list[Fault]
    next_line: int
    stored_offset: int  # how far into the stored file reading has come
    rules: ValueRules
    is_parsed: bool = False  # the arrays are the fields of a text file

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def clicks(self) -> int:
        """0, as no label has been read yet. A subclass that has read one counts them."""
        return 0

    def findings(self, index: int, faults: Faults) -> Findings:
        return Findings(self.places[index], self.rules, self.is_parsed, faults)

    def with_arrays(self, arrays: Sequence[pa.Array], places: Sequence[str]) -> RawBlock:
        """Give the same rows with other columns, as a plain RawBlock."""
        reached = self.next_line, self.stored_offset
        return RawBlock(arrays, places, self.lines, self.faults, *reached, self.rules, self.is_parsed)

    def without(self, faults: Faults) -> RawBlock:
        """Take out these rows, and add them to the block's faults."""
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
        return replace(self, arrays=arrays, lines=self.lines[:rows], faults=faults, next_line=next_line)

    def cut(self, lengths: Iterable[int]) -> Iterator[RawBlock]:
        """Cut off pieces of these numbers of rows, for as long as more rows than that are left."""
        rest = self
        for rows in lengths:
            if len(rest) <= rows:
                break
            yield (first := rest.first_rows(rows))
            arrays, faults = [array[rows:] for array in rest.arrays], rest.faults[len(first.faults) :]
            rest = replace(rest, arrays=arrays, lines=rest.lines[rows:], faults=faults)
        yield rest

    def with_binary_labels(self, columns: Columns) -> RawBlock:
        """Turn the labels of -1 and 1 into 0 and 1."""
        arrays, faults = list(self.arrays), dict[int, str]()
        for index, at in enumerate((*columns.labels, *columns.numbers, *columns.tokens)):
            if at in columns.signed_labels:
                values = parse_numbers(arrays[index], self.findings(index, {}), is_label=True)
                for row in np.flatnonzero(np.abs(values) != 1).tolist():
                    cause = label_cause(repr(value_at(self.arrays[index], row))[:40], is_signed=True)
                    faults.setdefault(row, f"{self.places[index]}: {cause}")
                arrays[index] = to_arrow((values > 0).astype(np.int8))
        return self.without(faults).with_binary_labels(columns) if faults else replace(self, arrays=arrays)

    def as_block(self, columns: Columns) -> Block:
        """Convert the arrays to the labels, numbers and keys that the text parser would give."""
        labels, count = len(columns.labels), len(columns.labels) + len(columns.numbers)
        faults: Faults = {}
        values = np.empty((count, len(self)))
        for at in range(count):
            values[at] = read_numbers(self.arrays[at], self.findings(at, faults), is_label=at < labels)
        tokens = [
            read_tokens(own, self.findings(at, faults)) for at, own in enumerate(self.arrays[count:], count)
        ]
        if faults:
            return self.without(faults).as_block(columns)
        keys, text = keys_of(tokens)
        numbers, keys = np.ascontiguousarray(values[labels:].T), keys.reshape(len(tokens), len(self))
        reached = self.next_line, self.stored_offset
        return Block(values[:labels].T, numbers, keys, text, self.lines, self.faults, *reached)

    def _shown(self, row: int) -> bytes:
        """The row's wanted fields."""
        values = (value_at(array, row) for array in self.arrays)
        return "\t".join("" if value is None else str(value) for value in values).encode()
