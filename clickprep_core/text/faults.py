"""Bad rows, and their messages: the cause, and any flag that would help."""

from __future__ import annotations

import shlex
from dataclasses import dataclass

from clickprep_core.errors import column_place, plural
from clickprep_core.text import parse_kernels as kernels
from clickprep_core.text.dialect import Columns, Dialect
from clickprep_core.text.fields import count_fields, split_line
from clickprep_core.text.guesses import OTHER_MARK, thousands_mark_of

_SHOWN_CHARACTERS = 40


@dataclass(frozen=True)
class Fault:
    """A bad row. Report it as f"{source.name}:{fault.line}: {fault.reason}"."""

    line: int
    reason: str
    text: bytes = b""
    bad_label: tuple[int, str] | None = None  # its position and text, if a label is the cause
    is_fatal: bool = False  # it cannot be skipped, as the lines after it would be misread


def describe_fault(code: int, line: int, text: bytes, dialect: Dialect, columns: Columns) -> Fault:
    """`code` is one of `Parsed.faults`."""
    detail, kind = divmod(code, 256)
    row = text.decode(errors="replace").removeprefix("\ufeff")
    place, bad_label = column_place(min(detail, dialect.fields - 1), dialect.header), None
    if kind == kernels.WRONG_WIDTH:
        reason = _wrong_width(detail, dialect, columns) + _quoting_hint(row, dialect, columns)
    elif kind == kernels.NOT_TRIMMED:
        reason = (
            "ends in the separator, so the file's short rows may be damage rather than stripped "
            "trailing separators; pass --pad-short-rows if they are sound"
        )
    elif kind == kernels.OPEN_QUOTE:
        reason = f"{place}: a quote opens and does not close{_quoting_hint(row, dialect, columns)}"
    elif kind == kernels.NOT_UTF8:
        reason = f"{place}: the token is not UTF-8 text; convert the file, such as with iconv"
    else:
        value = split_line(row, dialect.separator, dialect.quoting)[detail]
        shown = f"{value[:_SHOWN_CHARACTERS]!r}..." if len(value) > _SHOWN_CHARACTERS else repr(value)
        if kind == kernels.BAD_LABEL:
            reason, bad_label = f"{place}: {label_cause(shown, bool(columns.signed_labels))}", (detail, value)
        else:
            reason = f"{place}: {number_cause(shown, value, dialect.decimal, dialect.thousands)}"
    return Fault(line, reason, text, bad_label)


def label_cause(shown: str, is_signed: bool) -> str:
    if is_signed:
        return f"the label {shown} is not -1 or 1, as the others are"
    hint = "; if all labels are -1 or 1, pass --signed-labels" if shown.strip("'") in ("-1", "-1.0") else ""
    return f"the label {shown} is not 0 or 1{hint}"


def number_cause(shown: str, value: object, decimal: str, thousands: str) -> str:
    hint = _number_hint(value, decimal, thousands) if isinstance(value, str) else ""
    return f"{shown} is not a finite number{hint}"


def _number_hint(field: str, decimal: str, thousands: str) -> str:
    """Name the flag that would make a number of a field."""
    if (mark := thousands_mark_of(field, decimal)) and mark != thousands:
        return f"; if {mark!r} groups thousands, pass --thousands {shlex.quote(mark)}"
    if len(field) <= _SHOWN_CHARACTERS and field.isprintable() and not any(map(str.isdigit, field)):
        return f"; if it stands for a missing value, pass --missing {shlex.quote(field)}"
    return decimal_hint(field, decimal)


def decimal_hint(field: str, decimal: str) -> str:
    """Point to --decimal if a field that is no number holds the other decimal mark."""
    has_other = OTHER_MARK[decimal] in field
    return f" with {decimal!r} as its decimal mark (see --decimal)" if has_other else ""


def _wrong_width(found: int, dialect: Dialect, columns: Columns) -> str:
    counted = f"found {plural(found, 'field')}, expected {dialect.fields}"
    if found > dialect.fields:
        return f"{counted}; column {dialect.fields} is one too many"
    lacks_tokens = all(position in columns.tokens for position in range(found, dialect.fields))
    hint = " (if trailing separators were stripped, pass --pad-short-rows)" if lacks_tokens else ""
    return f"{counted}; the row is cut short before {column_place(found, dialect.header)}{hint}"


def _quoting_hint(row: str, dialect: Dialect, columns: Columns) -> str:
    """Name another quoting under which the row has the right width."""
    meanings = {"none": "quotes are plain text", "double": "quotes enclose fields"}
    if '\\"' in row:
        meanings = {"backslash": "a backslash escapes a quote", **meanings}
    for quoting, meaning in meanings.items() if columns.binary_labels else ():  # `transcode` has no such flag
        if quoting != dialect.quoting and count_fields(row, dialect.separator, quoting) == dialect.fields:
            return f"; if {meaning}, pass --quoting {quoting}"
    return ""
