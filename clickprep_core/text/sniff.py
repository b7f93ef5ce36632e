"""Finding a text file's encoding and dialect from a sample of its lines."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from clickprep_core.errors import InputError
from clickprep_core.text.dialect import (
    MAX_COLUMNS,
    MAX_LINE_BYTES,
    SPACE_RUNS,
    THOUSANDS_MARKS,
    Clues,
    Columns,
    Dialect,
    Padding,
    TextOptions,
    encoding_of,
)
from clickprep_core.text.fields import count_fields, join_rows, leaves_quote_open, split_line
from clickprep_core.text.guesses import (
    MOST_TITLE_LINES,
    AmbiguousNumberError,
    commonest,
    find_header,
    find_marks,
    find_quoting,
    find_separator,
    looks_trimmed,
    without_hash,
)
from clickprep_core.text.lines import line_too_long, open_text
from clickprep_core.text.source import Source

_PROBES = 8
_FEWEST_LINES = 4
QUICK_BYTES, THOROUGH_BYTES = 1 << 15, 1 << 20  # the sizes of the usual sample, and of one for doubtful files
_TOP_LINES = MOST_TITLE_LINES + 30
_MARKED_NUMBER = re.compile(rf"[.,]|[{''.join(THOUSANDS_MARKS)}]\d{{3}}")


@dataclass(frozen=True)
class Sample:
    encoding: str
    cr_line_ends: bool
    head: list[bytes]  # the first lines, as UTF-8
    probes: list[bytes]  # lines from all over the rest, if the file can seek


def take_sample(source: Source, size: int) -> Sample:
    """Read whole lines: about `size` bytes from the start, and as many from further on."""
    encoding, cr_line_ends = _find_encoding(source)
    most_lines = size // 32
    with open_text(source, encoding, cr_line_ends) as (stream, stored):
        head = b""
        while len(head) < size or head.count(b"\n") < _FEWEST_LINES:
            if len(head) > MAX_LINE_BYTES and b"\n" not in head[-MAX_LINE_BYTES - 1 :]:
                raise line_too_long(source, head.count(b"\n") + 1)
            if not (more := stream.read(max(size, min(len(head), MAX_LINE_BYTES)))):
                return Sample(encoding, cr_line_ends, head.split(b"\n"), [])
            head += more
        probes = []
        stride = (source.size - len(head)) // _PROBES if stream is stored else 0
        for probe in range(1, _PROBES + 1) if stride else ():
            length = min(stride, size // _PROBES)
            stream.seek(len(head) + stride * probe - length)
            probes += stream.read(length).split(b"\n")[1:-1][: most_lines // _PROBES]
        return Sample(encoding, cr_line_ends, head.split(b"\n", most_lines)[:-1], probes)


def unended_lines(source: Source, dialect: Dialect) -> list[str]:
    """Give a file's last lines if no newline ends them, and otherwise none. Packed text is read to its end."""
    with open_text(source, dialect.encoding, dialect.cr_line_ends) as (stream, stored):
        if stream is stored:
            stream.seek(max(source.size - QUICK_BYTES, 0))
        tail = b""
        while more := stream.read(THOROUGH_BYTES):
            tail = (tail + more)[-QUICK_BYTES:]
    return [] if tail.endswith((b"\n", b"\r")) else decoded(tail.split(b"\n")[1:])


def decoded(lines: list[bytes]) -> list[str]:
    return [line.decode(errors="replace").removeprefix("\ufeff").rstrip("\r") for line in lines]


def _find_encoding(source: Source) -> tuple[str, bool]:
    """Find the encoding, and whether lines end in a lone CR."""
    with source.open() as (stream, _):
        head = stream.read(1 << 16)
    encoding = encoding_of(head)
    text = head.decode(encoding, errors="replace")
    return encoding, "\r" in text[:-1] and "\n" not in text[:-1]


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
    options, lines = replace(sniffed.options, quoting=dialect.quoting), decoded(sample.head + sample.probes)
    _, found = find_quoting(sniffed.source.name, lines, dialect.separator, options)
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
    elif is_regular or separator == SPACE_RUNS:
        padding = Padding.OFF
    else:
        is_trimmed = looks_trimmed(lines, widths, separator, width, is_width_known=bool(known))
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
