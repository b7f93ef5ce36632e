"""Guessing the decimal and thousands marks from sampled numbers."""

from __future__ import annotations

import re
from collections.abc import Iterable

from clickprep_core.text.dialect import THOUSANDS_MARKS, TextOptions

OTHER_MARK = {".": ",", ",": "."}


class AmbiguousNumberError(Exception):
    """A sampled number, which is the argument, reads both as a decimal and with a thousands mark."""


def grouped_pattern(thousands: str, decimal: str) -> str:
    """Make the pattern of a number with thousands marks, for Python and Arrow."""
    return rf"[+-]?[1-9][0-9]{{0,2}}([{thousands}][0-9]{{3}})+([{decimal}][0-9]*)?"


def thousands_mark_of(value: str, decimal: str) -> str | None:
    marks = (mark for mark in THOUSANDS_MARKS if mark in value and mark != decimal)
    return next((mark for mark in marks if re.fullmatch(grouped_pattern(mark, decimal), value)), None)


def find_marks(
    fields: Iterable[str], options: TextOptions, allows_commas: bool, usual: tuple[str, str] | None = None
) -> tuple[str, str]:
    """Find the decimal mark and, if that is certain, the thousands mark.

    Where commas separate fields and nothing is quoted, pass `allows_commas=False`: a dot is then a decimal point.
    `usual` is returned if the numbers do not settle the decimal mark.
    """
    values = [value for value in dict.fromkeys(fields) if value not in options.missing]
    marked = [value for value in values if "." in value or "," in value]
    readable = {mark: {value for value in marked if _is_number(value, mark)} for mark in ".,"}
    only = {mark: readable[mark] - readable[OTHER_MARK[mark]] for mark in ".,"}
    decimal = options.decimal or OTHER_MARK.get(options.thousands or "")
    is_certain = bool(decimal or only["."] or only[","])
    if usual and not is_certain:
        return usual
    if allows_commas and not is_certain:
        _require_unambiguous([value for value in marked if value in readable["."]], values)
    decimal = decimal or ("," if len(only[","]) > len(only["."]) else ".")
    if options.thousands or only[OTHER_MARK[decimal]]:  # where both are decimal marks, neither groups digits
        return decimal, options.thousands or ""
    grouped = (thousands_mark_of(value, decimal) for value in values if len(value) > 4)
    return decimal, next(filter(None, grouped), OTHER_MARK[decimal] if is_certain else "")


def _is_number(value: str, decimal: str) -> bool:
    is_plain = re.fullmatch(rf"[+-]?\d*[{decimal}]\d+([eE][+-]?\d+)?", value)
    return bool(is_plain or thousands_mark_of(value, decimal))


def _require_unambiguous(either: list[str], values: list[str]) -> None:
    integers = [value.lstrip("-") for value in values if value.lstrip("-").isdigit()]
    # Whole numbers below 1000 beside nothing but 1.234 and its like: the dot may group thousands.
    doubts_dots = bool(integers) and max(map(len, integers)) <= 3
    for value in either:
        if "," in value or doubts_dots:
            raise AmbiguousNumberError(value)
