"""Files that are numbered, or named by months or weekdays, and their order."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from preproc.logs.discovery.days import natural_order, rough_dates
from preproc.logs.discovery.patterns import FORM_SUFFIXES, MONTH_WORD, MONTHS, WEEKDAY_WORD, WEEKDAYS, WORD

_CYCLES = ((MONTH_WORD, MONTHS), (WEEKDAY_WORD, WEEKDAYS))
_PART = re.compile(rf"\d+|{WORD.pattern}|[^\W\d_]")
_YEARS = range(1970, 2100)


@dataclass(frozen=True)
class _Name:
    """A path taken apart: clicks_jan_2026.csv has the pattern (clicks, 12, 0), and the numbers (0, 2026)."""

    pattern: tuple[str | int, ...]  # words; 0 for a number, 12 for a month, 7 for a weekday
    numbers: tuple[int, ...]

    @classmethod
    def of(cls, path: str) -> _Name:
        pattern: list[str | int] = []
        numbers = []
        for part in _PART.findall(FORM_SUFFIXES.sub("", path)):
            cycle = next((names for word, names in _CYCLES if word.fullmatch(part)), ())
            if cycle or part.isdecimal():
                numbers.append(cycle.index(part[:3].lower()) if cycle else int(part))
            pattern.append(len(cycle) if cycle or part.isdecimal() else part.lower())
        return cls(tuple(pattern), tuple(numbers))

    def numbers_of(self, kind: int) -> tuple[int, ...]:
        """Those that stand in the pattern as `kind`."""
        kinds = (part for part in self.pattern if isinstance(part, int))
        return tuple(number for number, own in zip(self.numbers, kinds, strict=True) if own == kind)

    @property
    def stem(self) -> tuple[str | int, ...]:
        """The pattern up to its first number."""
        ends = (at + 1 for at, part in enumerate(self.pattern) if isinstance(part, int))
        return self.pattern[: next(ends, None)]


def series_order(paths: Sequence[str]) -> list[int]:
    """Give the places of `paths` by the periods and then the numbers in their names. A user may count down."""
    given, names = list(range(len(paths))), list(map(_Name.of, paths))
    if len({name.pattern for name in names}) == 1:
        order = sorted(given, key=_numbers(names).__getitem__)
    else:
        order = sorted(given, key=lambda at: natural_order(paths[at])) if is_alphabetical(paths) else given
    if periods := _named_periods(names) or rough_dates(paths):
        order = sorted(order, key=periods.__getitem__)
    return given if order == given[::-1] and not is_alphabetical(paths) else order


def outside_the_series(paths: Sequence[str]) -> list[str]:
    """List the files that are alone of their kind, where at least half of all form one series."""
    names = [_Name.of(path.rpartition("/")[2]) for path in paths]
    patterns = Counter(name.pattern for name in names)
    usual = max(names, key=lambda name: (patterns[name.pattern], bool(name.numbers)))
    if len({name for name in names if name.pattern == usual.pattern}) < max(2, len(names) / 2):
        return []
    odd = (patterns[name.pattern] == 1 and name.stem != usual.stem for name in names)
    return [path for path, is_odd in zip(paths, odd, strict=True) if is_odd]


def is_alphabetical(paths: Sequence[str]) -> bool:
    """Tell the order of a listing or a shell's glob, which says nothing of time. Most locales ignore punctuation."""
    keys = (str, natural_order, lambda path: re.sub(r"[\W_]", "", path).lower())
    return any(list(paths) == sorted(paths, key=key) for key in keys)


def _numbers(names: Sequence[_Name]) -> list[tuple[int, ...]]:
    """Of names with one pattern. Years count first, as in Q1_2026."""
    columns = list(zip(*(name.numbers for name in names), strict=True))
    years = [own for own in columns if all(number in _YEARS for number in own)]
    return list(zip(*years, *columns, range(len(names)), strict=True))


def _named_periods(names: Sequence[_Name]) -> list[Any] | None:
    """Give keys by the months or weekdays, and any years, if every name has one and they differ."""
    for length in (len(MONTHS), len(WEEKDAYS)):
        columns = zip(*(name.numbers_of(length) for name in names), strict=False)
        if (places := next((own for own in columns if len(set(own)) > 1), None)) is None:
            continue
        years = [[number for number in name.numbers_of(0) if number in _YEARS] for name in names]
        if length == len(MONTHS) and all(years):
            varying = (own for own in zip(*years, strict=False) if len(set(own)) > 1)
            return list(zip(next(varying, [0] * len(names)), places, strict=True))
        # Among numbered weeks or days, a weekday says nothing more.
        if length == len(MONTHS) or len({name.numbers_of(0) for name in names}) == 1:
            return list(_from_longest_gap(places, length))
    return None


def _from_longest_gap(numbers: Sequence[int], length: int) -> tuple[int, ...]:
    """Without a year, November comes before the January that follows it."""
    present = sorted(set(numbers))
    _, first = max(
        zip([present[-1], *present], present, strict=False), key=lambda ends: (ends[1] - ends[0]) % length
    )
    return tuple((number - first) % length for number in numbers)
