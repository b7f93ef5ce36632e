"""Reading a text source in blocks of columns."""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.machine import huge_pages
from clickprep_core.text import parse_kernels as kernels
from clickprep_core.text.dialect import SPACE_RUNS, Columns, Dialect, Padding
from clickprep_core.text.faults import Fault, describe_fault
from clickprep_core.text.fields import count_fields, join_row
from clickprep_core.text.lines import (
    BUFFER_BYTES,
    MARGIN,
    LineTooLongError,
    line_too_long,
    lines_before,
    open_text,
    read_windows,
    seek_line,
)
from clickprep_core.text.number_kernels import DIGIT_BUFFER_BYTES
from clickprep_core.text.source import Source
from clickprep_core.text.split_kernels import OVERRUN, QUOTINGS

_BLOCK_FIELDS = 1 << 20  # a block's arrays take 8 bytes a field
_MOST_BLOCK_ROWS = 1 << 17


@dataclass(frozen=True)
class Block:
    """The good rows of some lines, and the faults among them. The next block reuses the arrays."""

    labels: NDArray[np.float64]  # [rows, labels]
    numbers: NDArray[np.float64]  # [rows, numbers], NaN where missing
    keys: NDArray[np.int64]  # [tokens, at least rows]; see keys.py
    text: NDArray[np.uint8]  # what the keys of long tokens point into
    lines: NDArray[np.int64]  # [rows]
    faults: list[Fault]
    next_line: int
    stored_offset: int  # how far into the stored file reading has come

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def clicks(self) -> int:
        return int(np.count_nonzero(self.labels))

    def first_rows(self, rows: int) -> Block:
        faults = [fault for fault in self.faults if fault.line < self.lines[rows - 1]]
        kept = {name: getattr(self, name)[:rows] for name in ("labels", "numbers", "lines")}
        return replace(self, **kept, faults=faults)


def block_rows(columns: Columns) -> int:
    wanted = len(columns.labels + columns.numbers + columns.tokens)
    return min(_MOST_BLOCK_ROWS, _BLOCK_FIELDS // (wanted + 3))


def read_blocks(
    source: Source, dialect: Dialect, columns: Columns, start: int = 0, stop: int | None = None
) -> Generator[Block]:
    """Parse the lines that begin in bytes [start, stop); a range needs plain UTF-8 text.

    With a `start` above 0, lines are numbered from 1 there: add `lines_before(source, start)`.
    """
    with open_reader(source, dialect, columns, start, stop) as reader:
        yield from reader.parse(reader.stream, reader.size)


@dataclass
class TextReader:
    """An open range of text. A caller that parses some lines itself adds them to `line`."""

    dialect: Dialect
    columns: Columns
    stream: Any  # of UTF-8, at the range's first line
    stored: Any  # the file beneath it
    size: int | None  # the range's lines begin within this many bytes; None for the rest of the file
    line: int  # the number of the next line
    lookahead: _Lookahead

    def parse(self, stream: Any, size: int | None = None) -> Iterator[Block]:
        """Parse the next lines, from `self.stream` or from bytes that the caller has already read from it."""
        dialect, columns = self.dialect, self.columns
        grammar, parsed = _grammar(dialect, columns), _allocate(dialect, columns)
        labels, numbers = (
            values.reshape(len(parsed.lines), -1) for values in (parsed.labels, parsed.numbers)
        )
        buffer = huge_pages(2 * BUFFER_BYTES)
        text = np.frombuffer(buffer, np.uint8)
        for window in read_windows(stream, buffer, size):
            at = MARGIN
            while at < window.stop:
                rows, at, self.line = kernels.parse_lines(
                    text, at, window.stop, window.is_last, self.line, grammar, parsed
                )
                # What is left, if anything, is the start of a row with line breaks.
                if rows < len(parsed.lines):
                    window.stop = at
                bad = np.flatnonzero(parsed.faults[:rows]).tolist()
                faults = [self._describe(buffer, parsed, row) for row in bad]
                if faults:
                    rows = _drop_faulty(parsed.faults[:rows], labels, numbers, parsed.lines, *parsed.keys)
                yield Block(
                    labels=labels[:rows],
                    numbers=numbers[:rows],
                    keys=parsed.keys,
                    text=text,
                    lines=parsed.lines[:rows],
                    faults=faults,
                    next_line=self.line,
                    stored_offset=self.stored.tell(),
                )

    def _describe(self, buffer: Any, parsed: kernels.Parsed, row: int) -> Fault:
        code, text = int(parsed.faults[row]), buffer[parsed.offsets[row] : parsed.newlines[row]].rstrip(b"\r")
        fault = describe_fault(code, int(parsed.lines[row]), text, self.dialect, self.columns)
        may_go_on = code & 0xFF == kernels.OPEN_QUOTE and not self.dialect.has_line_breaks
        # `transcode`, which reads labels that are not binary, neither skips rows nor has --quoted-line-breaks.
        return self.lookahead.judge(fault) if may_go_on and self.columns.binary_labels else fault


@contextmanager
def open_reader(
    source: Source, dialect: Dialect, columns: Columns, start: int, stop: int | None
) -> Iterator[TextReader]:
    with open_text(source, dialect.encoding, dialect.cr_line_ends) as (stream, stored):
        offset = seek_line(stream, start) if start else len(stream.read(dialect.first_byte))
        size = None if stop is None else stop - offset
        line, lookahead = 1 if start else dialect.first_line, _Lookahead(source, dialect, start)
        reader = TextReader(dialect, columns, stream, stored, size, line, lookahead)
        try:
            with closing(lookahead):
                yield reader
        except LineTooLongError:
            raise line_too_long(source, reader.line + lines_before(source, start)) from None


def _grammar(dialect: Dialect, columns: Columns) -> kernels.Grammar:
    fewest = dialect.fields
    while dialect.padding and fewest > 1 and fewest - 1 in columns.tokens:
        fewest -= 1

    def encoded(text: str) -> NDArray[np.uint8]:
        return np.array(list(text.encode(errors="surrogateescape")), np.uint8)

    return kernels.Grammar(
        separator=encoded(" " if dialect.separator == SPACE_RUNS else dialect.separator),
        thousands_mark=encoded(dialect.thousands),
        missing_words=encoded("".join(f"{word}\n" for word in dialect.missing)),
        in_runs=dialect.separator == SPACE_RUNS,
        quoting=QUOTINGS[dialect.quoting],
        has_line_breaks=dialect.has_line_breaks,
        fields=dialect.fields,
        fewest_fields=fewest,
        forbids_last_separator=dialect.padding == Padding.FOUND and fewest < dialect.fields,
        decimal_mark=ord(dialect.decimal),
        binary_labels=columns.binary_labels,
        signed_labels=bool(columns.signed_labels),
        is_labelled=bool(columns.labels) or columns.has_labels,
        labels=np.array(columns.labels, np.int64),
        numbers=np.array(columns.numbers, np.int64),
        tokens=np.array(columns.tokens, np.int64),
    )


def _allocate(dialect: Dialect, columns: Columns) -> kernels.Parsed:
    rows, marks = block_rows(columns), kernels.TILE_ROWS * dialect.fields + OVERRUN
    return kernels.Parsed(
        labels=np.empty(rows * len(columns.labels)),
        numbers=np.empty(rows * len(columns.numbers)),
        keys=np.empty((len(columns.tokens), rows), np.int64),
        lines=np.empty(rows, np.int64),
        offsets=np.empty(rows, np.int64),
        newlines=np.empty(rows, np.int64),
        faults=np.empty(rows, np.int64),
        starts=np.empty(marks, np.int32),
        ends=np.empty(marks, np.int32),
        words=np.empty(marks, np.int64),
        lengths=np.empty(marks, np.int32),
        digits=np.empty(DIGIT_BUFFER_BYTES, np.uint8),
    )


def _drop_faulty(faults: NDArray[np.int64], *arrays: NDArray[Any]) -> int:
    good = np.flatnonzero(faults == 0)
    for array in arrays:
        array[: len(good)] = array[good]
    return len(good)


class _Lookahead:
    """Tells a stray quote from a quoted line break that the sample did not show.

    A stray quote spoils one row, which may be skipped, while the lines after a quoted line break could pass for
    rows. This second pass over the text starts at the first open quote, and reads on past the range's end.
    """

    def __init__(self, source: Source, dialect: Dialect, start: int) -> None:
        self._dialect = dialect
        self._opened = _lines(source, dialect, start)
        self._lines: Iterator[bytes] = self._opened
        self._line = 1  # the number of the next line

    def close(self) -> None:
        self._opened.close()

    def judge(self, fault: Fault) -> Fault:
        """Make the fault of an open quote fatal if later lines complete its row. Faults must come in order."""
        dialect = self._dialect
        next(itertools.islice(self._lines, fault.line - self._line, None), None)
        self._lines, ahead = itertools.tee(self._lines)
        self._line = fault.line + 1
        following = (line.decode(errors="replace").rstrip("\r") for line in ahead)
        row = join_row(fault.text.decode(errors="replace"), following, dialect.separator, dialect.quoting)
        if row is None:
            return fault
        found = count_fields(row, dialect.separator, dialect.quoting)
        if found > dialect.fields or (found < dialect.fields and not dialect.padding):
            return fault
        reason = f"{fault.reason}; if the field holds a line break, pass --quoted-line-breaks"
        return replace(fault, reason=reason, is_fatal=True)


def _lines(source: Source, dialect: Dialect, start: int) -> Generator[bytes]:
    buffer = bytearray(BUFFER_BYTES)
    with open_text(source, dialect.encoding, dialect.cr_line_ends) as (stream, _):
        if start:
            seek_line(stream, start)
        for window in read_windows(stream, buffer, None):
            yield from bytes(buffer[MARGIN : window.stop - 1]).split(b"\n")
