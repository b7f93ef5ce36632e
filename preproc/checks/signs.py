"""Signs, in a column's sampled values, that it is read as something that it is not."""

from __future__ import annotations

import math
import re
from collections.abc import Collection

from preproc.logs.column_kinds import ColumnKind, ColumnSample, guess_kind

_FEWEST_FRACTIONS = 11  # fewer may be versions or half-star ratings, which make good tokens
_FRACTION = re.compile(r"[.,]\d*[1-9]|e-", re.IGNORECASE)
_WHOLE = re.compile(r"(-?)0*(\d+)(\.0+)?", re.ASCII)
_DECIMAL = re.compile(r"-?\d{1,30}(?:[.,](\d+))?", re.ASCII)
_LOG_NAME = re.compile(r"(log(1p|2|10)?|ln)[_(].+|.+_(log(1p|2|10)?|ln)", re.IGNORECASE)
_EARLY_SECONDS = re.compile(r"\d{1,8}([.,]\d+)?", re.ASCII)
_LARGEST_LOG = 40
_FLOAT32_ERROR = 2e-7  # relative
_MOST_CHANCE = 1e-6
_LIST_ONLY_JOINERS = "|^;"


def find_fraction(values: Collection[str]) -> str | None:
    """Give an example if the distinct `values` are measurements: numbers, many of them with a fraction."""
    fractions = [value for value in values if _FRACTION.search(value)]
    if len(fractions) < max(_FEWEST_FRACTIONS, len(values) / 4):
        return None
    return fractions[0] if guess_kind(ColumnSample(list(values))).kind == ColumnKind.NUMBER else None


def find_list(values: Collection[str]) -> tuple[str, str] | None:
    """Give the joiner and an example if the distinct `values` are lists."""
    guessed = guess_kind(ColumnSample([value.strip("[]") for value in values])).joiner
    for joiner in filter(None, (guessed, *_LIST_ONLY_JOINERS)):
        if 4 * sum(joiner in value for value in values) < max(len(values), 8):
            continue
        lists = [[item.strip(" '\"") for item in value.strip("[]").split(joiner)] for value in values]
        first, later = {own[0] for own in lists}, {item for own in lists for item in own[1:]}
        # In names, addresses and paths a word keeps to its place. A list's items can stand anywhere.
        items_move = 2 * len(first & later) > len(first) > 1
        is_plain = joiner in _LIST_ONLY_JOINERS or all(item.isdigit() for item in later)
        if items_move or (is_plain and len(set(map(len, lists))) > 2):
            return joiner, next(value for value in values if joiner in value)
    return None


def are_whole_numbers(values: Collection[str]) -> bool:
    return bool(values) and all(map(_WHOLE.fullmatch, values))


def find_two_spellings(tokens: Collection[str]) -> tuple[str, str] | None:
    """Give an example if the distinct `tokens` spell ids in two ways: 7, 007 and 7.0, or Oslo and OSLO."""
    by_meaning: dict[str, list[str]] = {}
    for token in tokens:
        whole = _WHOLE.fullmatch(token)
        by_meaning.setdefault(whole[1] + whole[2] if whole else token.lower(), []).append(token)
    pairs = [(own[0], own[1]) for own in by_meaning.values() if len(own) > 1]
    if not are_whole_numbers(tokens):
        # Short codes use both cases for different things, and free text has a few such pairs.
        pairs = [pair for pair in pairs if len(pair[0]) > 2]
        return pairs[0] if 5 * len(pairs) > len(by_meaning) else None
    if pairs:
        return pairs[0]
    # A sample of many ids may hold none twice, and still shows the two styles.
    styles = {"." in token: token for token in tokens}
    return (styles[True].partition(".")[0], styles[True]) if len(styles) > 1 else None


def are_early_seconds(values: Collection[str]) -> bool:
    """Whether all have at most 8 whole digits, which as Unix seconds is before 1974."""
    return bool(values) and all(map(_EARLY_SECONDS.fullmatch, values))


def are_clipped_alike(values: Collection[str], low: float | None, high: float | None) -> bool:
    """Tell whether the distinct `values` are several numbers, all beyond the same bound."""
    numbers = [float(value.replace(",", ".")) for value in values if _DECIMAL.fullmatch(value)]
    if len(numbers) < max(len(values), 2):
        return False
    return (low is not None and max(numbers) <= low) or (high is not None and min(numbers) >= high)


def looks_logged(name: str, values: Collection[str]) -> bool:
    """Tell whether the distinct `values` are logarithms: by their name, or as those of whole numbers."""
    if not any(map(_FRACTION.search, values)):
        return False
    matches = [match for value in values if (match := _DECIMAL.fullmatch(value))]
    numbers = [float(match[0].replace(",", ".")) for match in matches]
    if not numbers or max(map(abs, numbers)) > _LARGEST_LOG:
        return False
    rounding = 0.5 * 10.0 ** -max(len(match[1] or "") for match in matches)
    is_named = _LOG_NAME.fullmatch(name) is not None
    return is_named or any(_are_logs_of_counts(numbers, base, rounding) for base in (math.e, 2, 10))


def _are_logs_of_counts(numbers: Collection[float], base: float, rounding: float) -> bool:
    """Large counts have logarithms so close together that any number is near one, so they prove little."""
    chance = 1.0
    for number in numbers:
        count, error = max(round(base**number), 1), rounding + _FLOAT32_ERROR * abs(number)
        if abs(math.log(count, base) - number) > error:
            return False
        if not number.is_integer():
            chance *= min(2 * error * count * math.log(base), 1)
    return chance < _MOST_CHANCE
