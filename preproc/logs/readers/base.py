"""A file whose form and columns are known, but not yet what is wanted of them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from clickprep_core.text.dialect import Clues, Columns, TextOptions
from clickprep_core.text.guesses import OTHER_MARK
from clickprep_core.text.sniff import QUICK_BYTES, Sample, take_sample
from clickprep_core.text.source import Source
from preproc.logs.header import Column, Header
from preproc.logs.log import Log, LogReader
from preproc.logs.values import ValueRules, parse_numbers

_COMPRESSION_RATIO = 3  # about what gzip makes of click logs


@dataclass(frozen=True)
class NewFile:
    """A file that is being opened, and what is known of it beforehand."""

    source: Source
    options: TextOptions
    clues: Clues

    @cached_property
    def sample(self) -> Sample:
        """Lines of a text file, read once for all the readers that try it."""
        return take_sample(self.source, QUICK_BYTES)

    @property
    def first_look(self) -> int:
        """`LogFile.first_look` for a text file."""
        return hash(tuple(self.sample.head))

    def log_of(self, reader: LogReader, rows: int) -> Log:
        return Log(self.source, reader, rows, stated_rules(self.options, self.clues.marks))

    def estimated_rows(self, line_bytes: float) -> int:
        is_compressed = bool(set(self.source.packing) - {"tar"})
        return round(self.source.size * (_COMPRESSION_RATIO if is_compressed else 1) / line_bytes)


@dataclass(frozen=True)
class LogFile:
    header: Header
    log: Log  # with no columns
    types: Sequence[pa.DataType]  # of the file's own columns
    first_look: int  # a hash of what was read to open it, as a cheap first test for copies

    def log_of(self, columns: Columns, numbers: Sequence[int]) -> Log:
        """Choose the columns to read. Those at `numbers` are read as numbers."""
        return replace(self.log, columns=columns)

    def with_columns(self, names: Iterable[Column]) -> LogFile:
        """Add the named columns, in a form such as JSON in which an absent column is a missing value."""
        return self

    def with_nested(self, names: Iterable[str]) -> LogFile:
        """Add, after the others, those of the named columns that lie inside one: see `preproc.logs.nested`."""
        return self

    def with_all_columns_wanted(self) -> LogFile:
        """Have reading stop at a column that opening the file did not find, in a form where that can happen."""
        return self

    def distinct_labels(self, position: int) -> set[float]:
        """Sample a column that may be a label."""
        first = self.log.first_block(position)
        return set(parse_numbers(first.arrays[0], first.findings(0, {}), True).tolist()) if first else set()


def stated_rules(options: TextOptions, usual_marks: tuple[str, str] | None = None) -> ValueRules:
    """Give the rules that the settings alone imply. As in text, either mark implies the other."""
    decimal, thousands = usual_marks or (".", "")
    if options.decimal or options.thousands:
        decimal = options.decimal or OTHER_MARK.get(options.thousands or "", ".")
        thousands = options.thousands or OTHER_MARK[decimal]
    return ValueRules(decimal, thousands, options.missing, unquotes=options.quoting != "none")
