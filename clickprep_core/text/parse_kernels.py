"""Parsing lines into columns. A tile of rows is split, then converted while it is in the CPU's cache."""

from __future__ import annotations

from typing import Any, NamedTuple

from numpy.typing import NDArray

from clickprep_core.kernels.intrinsics import load32, load64, store32, store64
from clickprep_core.kernels.jit import inlined, kernel, outlined
from clickprep_core.text.keys import token_key
from clickprep_core.text.number_kernels import (
    NOT_A_NUMBER,
    any_number,
    is_listed,
    short_decimal,
    small_integer,
    without_thousands,
)
from clickprep_core.text.split_kernels import (
    content_of,
    is_utf8,
    row_end,
    separator_at,
    split_any,
    split_plain,
)

TILE_ROWS = 64
WRONG_WIDTH, OPEN_QUOTE, NOT_TRIMMED, NOT_UTF8, BAD_LABEL, BAD_NUMBER = range(1, 7)
_BLANK = -1
_LF = ord("\n")


class Grammar(NamedTuple):
    separator: NDArray[Any]  # uint8, as are the next two
    thousands_mark: NDArray[Any]
    missing_words: NDArray[Any]  # each ends in a newline
    in_runs: bool  # see `split_any`
    quoting: int
    has_line_breaks: bool
    fields: int
    fewest_fields: int  # shorter rows are faults; others are padded
    forbids_last_separator: bool
    decimal_mark: int
    binary_labels: bool
    signed_labels: bool
    is_labelled: bool
    labels: NDArray[Any]  # int64 positions in the file, as are the next two
    numbers: NDArray[Any]
    tokens: NDArray[Any]


class Parsed(NamedTuple):
    labels: NDArray[Any]  # float64 [rows * labels]
    numbers: NDArray[Any]  # float64 [rows * numbers]
    keys: NDArray[Any]  # int64 [tokens, rows]
    lines: NDArray[Any]  # int64 [rows]
    offsets: NDArray[Any]  # int64 [rows]: where each row begins
    newlines: NDArray[Any]  # int64 [rows]: where each row ends
    faults: NDArray[Any]  # int64 [rows]: 0, or the kind in the low byte and a column or count above it
    starts: NDArray[Any]  # the rest is working space
    ends: NDArray[Any]
    words: NDArray[Any]
    lengths: NDArray[Any]
    digits: NDArray[Any]


@kernel
def parse_lines(
    text: NDArray[Any], at: int, stop: int, is_last: bool, line: int, grammar: Grammar, out: Parsed
) -> tuple[int, int, int]:
    """Parse text[at:stop] until `out` is full. Returns the rows, and the next offset and line.

    Unless `is_last` says that the text ends at `stop`, parsing ends before a row whose quoted field goes past it.
    """
    fields, starts, ends = grammar.fields, out.starts, out.ends
    separator, is_one_byte = int(grammar.separator[0]), len(grammar.separator) == 1 and not grammar.in_runs
    rows = 0
    while at < stop and rows < len(out.lines):
        first_row, last_row = rows, min(rows + TILE_ROWS, len(out.lines))
        while at < stop and rows < last_row:
            first, breaks = (rows - first_row) * fields, 0
            newline, found = split_plain(text, at, separator, fields, ends, first)
            last_end = load32(ends, 4 * (first + fields - 1))
            is_plain = found == fields and is_one_byte and last_end - at >= fields
            if is_plain and not (grammar.forbids_last_separator and text[last_end - 1] == separator):
                store32(starts, 4 * first, at)
                for field in range(first + 1, first + fields):
                    store32(starts, 4 * field, load32(ends, 4 * field - 4) + 1)
                fault = 0
            else:
                if grammar.has_line_breaks:
                    end = row_end(text, at, newline, stop, grammar.separator, grammar.quoting)
                    if end < 0 and not is_last:
                        stop = at
                        break
                    for place in range(newline, end):
                        breaks += text[place] == _LF
                    newline = max(newline, end)
                fault = _split_odd_line(text, at, newline, grammar, starts, ends, first)
            if fault != _BLANK:
                out.lines[rows], out.faults[rows] = line, fault
                out.offsets[rows], out.newlines[rows] = at, newline
                rows += 1
            at, line = newline + 1, line + 1 + breaks
        if len(grammar.missing_words):
            _empty_missing(text, rows - first_row, grammar, out)
        for is_label in (True, False):
            _convert_numbers(text, first_row, rows - first_row, is_label, grammar, out)
        _convert_tokens(text, first_row, rows - first_row, grammar, out)
    return rows, at, line


@outlined
def _split_odd_line(
    text: NDArray[Any],
    at: int,
    newline: int,
    grammar: Grammar,
    starts: NDArray[Any],
    ends: NDArray[Any],
    first: int,
) -> int:
    start, stop = content_of(text, at, newline)
    separator = grammar.separator
    found, filled = split_any(
        text, start, stop, separator, grammar.in_runs, grammar.quoting, grammar.fields, starts, ends, first
    )
    for field in range(first + max(found, 0), first + grammar.fields):
        starts[field] = ends[field] = start
    if found < 0:
        return OPEN_QUOTE | (-1 - found) << 8
    # Spreadsheets save an empty row as separators. Without a label, that could be a row of missing values.
    if filled == 0 and (grammar.is_labelled or (found == 1 and starts[first] <= stop)):
        return _BLANK
    has_last_separator = stop - start >= len(separator) and separator_at(
        text, stop - len(separator), stop, separator
    )
    if not grammar.fewest_fields <= found <= grammar.fields:
        return WRONG_WIDTH | found << 8
    if grammar.forbids_last_separator and has_last_separator:
        return NOT_TRIMMED
    for index in range(len(grammar.tokens)):
        field = grammar.tokens[index]
        if not is_utf8(text, load32(starts, 4 * (first + field)), load32(ends, 4 * (first + field))):
            return int(NOT_UTF8 | field << 8)
    return 0


@outlined
def _empty_missing(text: NDArray[Any], rows: int, grammar: Grammar, out: Parsed) -> None:
    """Empty a tile's number fields that spell a missing value. This comes first, as they may look like -999."""
    for row in range(rows):
        for index in range(len(grammar.numbers)):
            at = 4 * (row * grammar.fields + grammar.numbers[index])
            if is_listed(text, load32(out.starts, at), load32(out.ends, at), grammar.missing_words):
                store32(out.ends, at, load32(out.starts, at))


@inlined
def _convert_numbers(
    text: NDArray[Any], first_row: int, rows: int, is_label: bool, grammar: Grammar, out: Parsed
) -> None:
    """Convert a tile's labels or numbers. Each field's last 8 bytes are gathered first, to vectorise."""
    positions = grammar.labels if is_label else grammar.numbers
    first = first_row * len(positions)
    values = (out.labels if is_label else out.numbers)[first : first + rows * len(positions)]
    words, lengths = out.words, out.lengths
    for column in range(len(positions)):
        at, place = 4 * positions[column], column
        for _ in range(rows):
            end = load32(out.ends, at)
            store64(words, 8 * place, load64(text, end - 8))
            store32(lengths, 4 * place, end - load32(out.starts, at))
            at, place = at + 4 * grammar.fields, place + len(positions)
    unread = 0
    for place in range(len(values)):
        values[place] = small_integer(load64(words, 8 * place), load32(lengths, 4 * place))
        unread += values[place] == NOT_A_NUMBER
    if unread == 0 and not is_label:
        return
    for row in range(rows):
        for column in range(len(positions)):
            field, value = positions[column], values[row * len(positions) + column]
            if value == NOT_A_NUMBER:
                at = 4 * (row * grammar.fields + field)
                start, end = load32(out.starts, at), load32(out.ends, at)
                value = short_decimal(text, start, end, grammar.decimal_mark)
                if value == NOT_A_NUMBER:
                    if len(grammar.thousands_mark):
                        start, end = without_thousands(text, start, end, grammar.thousands_mark)
                    value = any_number(text, start, end, grammar.decimal_mark, is_label, out.digits)
                values[row * len(positions) + column] = value
            if is_label and grammar.signed_labels:
                is_good = abs(value) == 1
                values[row * len(positions) + column] = (value + 1) / 2
            elif is_label:
                is_good = (value == 0) | (value == 1) if grammar.binary_labels else value < NOT_A_NUMBER
            else:
                is_good = value != NOT_A_NUMBER
            if not is_good and out.faults[first_row + row] == 0:
                out.faults[first_row + row] = (BAD_LABEL if is_label else BAD_NUMBER) | field << 8


@inlined
def _convert_tokens(text: NDArray[Any], first_row: int, rows: int, grammar: Grammar, out: Parsed) -> None:
    starts, ends, keys = out.starts, out.ends, out.keys
    for index in range(len(grammar.tokens)):
        at, base = 4 * grammar.tokens[index], 8 * (index * keys.shape[1] + first_row)
        for row in range(rows):
            start = load32(starts, at)
            store64(keys, base + 8 * row, token_key(text, start, load32(ends, at) - start))
            at += 4 * grammar.fields
