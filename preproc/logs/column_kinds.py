"""Guessing what a column holds from a sample of its values. `Header.sample()` gives those of a file."""

from __future__ import annotations

import re
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from clickprep_core.text.dialect import MISSING_WORDS
from preproc.logs.lists import is_bracketed

SAMPLE_ROWS = 2000

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d{1,2})?", re.ASCII)
_CODE = re.compile(r"0\d+|\d{16,}|\d{4,}e\d+")  # padded, too long for a float, or a hash that looks like one
_LABEL_PAIRS = ({"0", "1"}, {"false", "true"}, {"-1", "1"}, {"no", "yes"})
_TIMESTAMP = re.compile(
    r"\d{4}[-/]\d\d[-/]\d\d([t ]\d\d?:\d\d.*)?"
    r"|(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d(\d\d){0,3}"
    r"|\d\d(0[1-9]|1[0-2])[0-3]\d[0-2]\d"  # Avazu's hours
    r"|[12]\d{9}(\d{3}|\.\d+)?"  # seconds or milliseconds since 1970
)
_JOINERS = ("|", "^", ";", ",", " ")


class ColumnKind(Enum):
    EMPTY = "empty"
    BINARY = "binary"  # could be the label
    NUMBER = "number"
    TOKEN = "token"
    LIST = "list"
    TIMESTAMP = "timestamp"
    OTHER = "other"  # such as a Parquet struct


class ColumnSample(NamedTuple):
    values: Sequence[str]  # empty where missing
    stored_kind: ColumnKind | None = (
        None  # of a Parquet type that is not read as text; then there are no values
    )


class Guess(NamedTuple):
    kind: ColumnKind
    joiner: str | None = None  # between the items of a list in text, unless it is in brackets


def guess_kind(sample: ColumnSample) -> Guess:
    if sample.stored_kind is not None:
        return Guess(sample.stored_kind)
    distinct = {value.lower() for value in sample.values}
    present = distinct - {"", *MISSING_WORDS}
    if not present:
        return Guess(ColumnKind.EMPTY)
    whole = {re.sub(r"^\+|[.,]0*$", "", value) for value in distinct}
    if any(whole <= pair for pair in _LABEL_PAIRS):
        return Guess(ColumnKind.BINARY)
    if all(map(_TIMESTAMP.fullmatch, present)):
        return Guess(ColumnKind.TIMESTAMP)
    if all(map(_NUMBER.fullmatch, present)):
        return Guess(ColumnKind.TOKEN if any(map(_CODE.fullmatch, present)) else ColumnKind.NUMBER)
    if all(map(is_bracketed, present)):
        return Guess(ColumnKind.LIST)
    joiner = next((joiner for joiner in _JOINERS if _is_joined_by(joiner, present)), None)
    return Guess(ColumnKind.LIST if joiner else ColumnKind.TOKEN, joiner)


def _is_joined_by(joiner: str, values: set[str]) -> bool:
    """Lists are common in their column, and unlike names such as "new york" they share or number their items."""
    lists = [value.split(joiner) for value in values]
    if 4 * sum(len(items) > 1 for items in lists) < len(lists):
        return False
    items = [item.strip() for own in lists for item in own]
    return 3 * len(set(items)) <= 2 * len(items) or all(map(_NUMBER.fullmatch, items))
