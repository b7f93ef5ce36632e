"""Working out a text file's dialect from a sample of its lines."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from clickprep_core.errors import InputError
from clickprep_core.text.dialect import MAX_COLUMNS, SPACE_RUNS, Clues, Columns, Dialect, Padding, TextOptions
from clickprep_core.text.fields import count_fields, join_rows, leaves_quote_open, split_line
from clickprep_core.text.guesses import MOST_TITLE_LINES, commonest, find_header, looks_trimmed, without_hash
from clickprep_core.text.number_marks import AmbiguousNumberError, find_marks
from clickprep_core.text.quoting import find_quoting
from clickprep_core.text.sample import Sample, decoded, take_sample
from clickprep_core.text.separators import find_separator
from clickprep_core.text.source import Source

QUICK_BYTES, THOROUGH_BYTES = 1 << 15, 1 << 20
_TOP_LINES = MOST_TITLE_LINES + 30
_MARKED_NUMBER = re.compile(r"[.,]|[ '\u00a0\u202f\u2019]\d{3}")


@dataclass(frozen=True)
class Sniffed:
    """A file's dialect, as far as it can be told before the columns' roles are known."""

    source: Source
    options: TextOptions
    dialect: Dialect
    lines: Sequence[str]  # sampled rows, in file order
    is_regular: bool  # they all have the full width

    @property
    def line_bytes(self) -> float:
        """The mean length of the sampled rows."""
        return 1 + sum(map(len, self.lines)) / max(len(self.lines), 1)

    def rows(self) -> list[list[str]]:
        return [split_line(line, self.dialect.separator, self.dialect.quoting) for line in self.lines]

    def dialect_for(self, columns: Columns, usual_marks: tuple[str, str] | None = None) -> Dialect:
        """Add the decimal and thousands marks, which only the columns of numbers show."""
        text = "".join(self.lines)
        unquoted = text if '"' in text else text.replace(self.dialect.separator, "\t")
        rows = self.rows() if _MARKED_NUMBER.search(unquoted) else []
        values = (row[at] for row in rows for at in columns.labels + columns.numbers if at < len(row))
        allows_commas = self.dialect.separator != "," or '"' in text
        try:
            decimal, thousands = find_marks(values, self.options, allows_commas, usual_marks)
        except AmbiguousNumberError as error:
            line = next(n for n, row in enumerate(rows, self.dialect.first_line) if error.args[0] in row)
            raise InputError(
                f"{self.source.name}: near line {line}, {error.args[0]!r} may be a decimal or have a thousands "
                "mark; name the decimal mark with --decimal . or --decimal ,"
            ) from None
        return replace(self.dialect, decimal=decimal, thousands=thousands)


def sniff_dialect(
    source: Source,
    options: TextOptions,
    clues: Clues,
    fields: int | None = None,
    sample: Sample | None = None,
) -> Sniffed:
    """Find a file's encoding, separator, quoting, header and width.

    Pass `fields` if the width is known, and `sample` if one of QUICK_BYTES is at hand.
    A first row without a number may be taken for a header, so check `dialect.header` before relying on it.
    """
    sniffed = _sniff(source, sample or take_sample(source, QUICK_BYTES), options, fields, clues)
    if sniffed is None or not sniffed.is_regular:
        sniffed = _sniff(source, take_sample(source, THOROUGH_BYTES), options, fields, clues)
    if sniffed is None:
        raise InputError(f"{source.name}: the file holds only blank lines")
    return _with_rare_line_breaks(sniffed)


def _with_rare_line_breaks(sniffed: Sniffed) -> Sniffed:
    """Look further if fields are quoted: free text has a line break only now and then."""
    dialect = sniffed.dialect
    is_settled = dialect.has_line_breaks or sniffed.options.quoted_line_breaks is not None
    if is_settled or dialect.quoting == "none" or not any('"' in line for line in sniffed.lines):
        return sniffed
    sample = take_sample(sniffed.source, THOROUGH_BYTES)
    if not any(line.count(b'"') % 2 for line in sample.head + sample.probes):
        return sniffed
    options = replace(sniffed.options, quoting=dialect.quoting)
    _, found = find_quoting(
        sniffed.source.name, decoded(sample.head + sample.probes), dialect.separator, options
    )
    return replace(sniffed, dialect=replace(dialect, has_line_breaks=found))


def _sniff(
    source: Source, sample: Sample, options: TextOptions, fields: int | None, clues: Clues
) -> Sniffed | None:
    head, probes = decoded(sample.head), decoded(sample.probes)
    if not (first_lines := [line for line in head if line.strip(" ")][:_TOP_LINES]):
        return None
    separator = find_separator(source.name, first_lines, options.separator, clues)
    quoting, has_line_breaks = find_quoting(source.name, head + probes, separator, options)
    if has_line_breaks:  # a probe may begin inside a field, and the head may end inside one
        head, probes = join_rows(head, separator, quoting), []
        if len(head) > 2 and leaves_quote_open(head[-1], separator, quoting):
            head.pop()
    filled = [index for index, line in enumerate(head) if line.strip(" ")][:_TOP_LINES]
    top = [split_line(head[index], separator, quoting) for index in filled]
    if separator in (" ", SPACE_RUNS) and top[0][0] == "#" and len(top[0]) == len(top[-1]) + 1:
        top[0] = top[0][1:]
    at = find_header(top, options.header, clues)
    first_row = 0 if at is None else filled[at] + 1
    skipped = sum(row.count("\n") + 1 for row in head[:first_row])
    lines = [line for line in head[first_row:] + probes if line.strip(separator + " ")]
    widths = [count_fields(line, separator, quoting) for line in lines]
    known = len(top[at]) if at is not None else fields
    width = known or max(widths, default=len(top[0]))
    is_regular = bool(widths) and min(widths) == max(widths) == width
    if options.pad_short_rows is not None:
        padding = Padding.ASKED if options.pad_short_rows else Padding.OFF
    else:
        is_trimmed = (
            not is_regular
            and separator != SPACE_RUNS
            and looks_trimmed(lines, widths, separator, width, is_width_known=bool(known))
        )
        padding = Padding.FOUND if is_trimmed else Padding.OFF
    if widths and not known and not padding:
        width = commonest(widths)
    if width > MAX_COLUMNS:
        raise InputError(f"{source.name}:{filled[0] + 1}: has more than {MAX_COLUMNS} columns, the limit")
    dialect = Dialect(
        separator,
        width,
        header=None if at is None else _names(top[at], clues),
        first_byte=sum(len(line) + 1 for line in sample.head[:skipped]),
        first_line=skipped + 1,
        encoding=sample.encoding,
        cr_line_ends=sample.cr_line_ends,
        padding=padding,
        quoting=quoting,
        has_line_breaks=has_line_breaks,
        missing=options.missing,
    )
    return Sniffed(source, options, dialect, lines, is_regular)


def _names(header: list[str], clues: Clues) -> tuple[str, ...]:
    """A `#` may also be part of the first name, so it goes only if the rest is a name that the user gave."""
    known, bare = clues.names, without_hash(header[0])
    return (bare, *header[1:]) if bare.lower() in known and header[0].lower() not in known else tuple(header)
