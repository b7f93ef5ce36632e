"""Splitting text in Python, for headers, samples and messages. Rows go through split_kernels.py."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from clickprep_core.text.dialect import MAX_COLUMNS, MAX_LINE_BYTES, SPACE_RUNS

_QUOTED = {"double": r'"((?:[^"]|"")*)"(?!")', "backslash": r'"((?:[^"\\]|\\.)*)"'}


def split_line(line: str, separator: str, quoting: str = "double") -> list[str]:
    """Split a line into at most MAX_COLUMNS + 1 fields, and strip their spaces and enclosing quotes."""
    if quoting != "none" and '"' in line:
        return [_content(field, quoting) for field in _fields(line, separator, quoting)]
    if separator == SPACE_RUNS:
        return re.split(SPACE_RUNS, line.strip(" "), maxsplit=MAX_COLUMNS)
    return [field.strip(" ") for field in line.split(separator, MAX_COLUMNS)]


def count_fields(line: str, separator: str, quoting: str) -> int:
    if '"' in line or separator == SPACE_RUNS:
        return len(split_line(line, separator, quoting))
    return line.count(separator) + 1


def count_quoted(line: str, separator: str, quoting: str) -> int:
    """Count the fields that quotes enclose."""
    return sum(field[1] is not None for field in _fields(line, separator, quoting)) if '"' in line else 0


def count_stray_quotes(line: str, separator: str, quoting: str) -> int:
    """Count the quotes inside unquoted fields."""
    return sum((field[2] or "").count('"') for field in _fields(line, separator, quoting))


def leaves_quote_open(text: str, separator: str, quoting: str) -> bool:
    if quoting == "none" or '"' not in text:
        return False
    closed = re.compile(" *" + _QUOTED[quoting], re.DOTALL)
    return any(
        (field[2] or "").lstrip(" ").startswith('"') and not closed.match(field.string, field.start())
        for field in _fields(text, separator, quoting)
    )


def join_row(first: str, following: Iterable[str], separator: str, quoting: str) -> str | None:
    """Join a line that leaves a quote open with the next ones. Returns None unless they make a row of CSV."""
    lines, size = [first], len(first)
    for line in following:
        lines.append(line)
        if (size := size + len(line) + 1) > MAX_LINE_BYTES:
            break
        # The quote put in front stands for the one that is open.
        if '"' in line and not leaves_quote_open('"' + line, separator, quoting):
            row = "\n".join(lines)
            has_unquoted_break = any("\n" in (field[2] or "") for field in _fields(row, separator, quoting))
            return None if has_unquoted_break else row
    return None


def join_rows(lines: Sequence[str], separator: str, quoting: str) -> list[str]:
    """Join the lines that quoted line breaks divide."""
    rows, at = [], 0
    while at < len(lines):
        row = lines[at]
        if leaves_quote_open(row, separator, quoting):
            row = join_row(row, map(lines.__getitem__, range(at + 1, len(lines))), separator, quoting) or row
        rows.append(row)
        at += row.count("\n") + 1
    return rows


def _fields(line: str, separator: str, quoting: str) -> Iterator[re.Match[str]]:
    """Match each field: group 1 is the inside of a quoted one, and group 2 any other."""
    text = line.strip(" ") if separator == SPACE_RUNS else line
    for count, field in enumerate(_field_pattern(separator, quoting).finditer(text)):
        yield field
        if field[3] is None or count == MAX_COLUMNS:
            return


@cache
def _field_pattern(separator: str, quoting: str) -> re.Pattern[str]:
    mark = separator if separator == SPACE_RUNS else re.escape(separator)
    spaces = "" if separator.startswith(" ") else " *"
    return re.compile(rf"(?:{spaces}{_QUOTED[quoting]}{spaces}|(.*?))(?:({mark})|\Z)", re.DOTALL)


def _content(field: re.Match[str], quoting: str) -> str:
    if field[1] is None:
        return field[2].strip(" ")
    return field[1].replace('""', '"') if quoting == "double" else re.sub(r'\\(["\\])', r"\1", field[1])
