"""What paths say about time: days, dates, and series that are numbered or named by months or weekdays."""

from __future__ import annotations

import datetime
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import unquote

from clickprep_core.errors import InputError
from clickprep_core.progress import log
from preproc.logs.discovery import patterns
from preproc.logs.discovery.patterns import (
    DAY,
    FORM_SUFFIXES,
    MONTH_WORD,
    MONTHS,
    WEEKDAY_WORD,
    WEEKDAYS,
    WORD,
    partition_of,
)

_LEAP_YEAR = 2000  # for paths that give only month and day
_Dates = list[datetime.date]
_CYCLES = ((MONTH_WORD, MONTHS), (WEEKDAY_WORD, WEEKDAYS))
_PART = re.compile(rf"\d+|{WORD.pattern}|[^\W\d_]")
_YEARS = range(1970, 2100)


@dataclass(frozen=True)
class Day:
    name: str  # such as day_7 or day=2015-02-15
    number: int  # of a date, its ordinal
    is_date: bool
    entry: str  # the path of the file or folder that bears the name
    is_folder: bool


def day_of(relative: str, root: str) -> Day | None:
    """The day named by the innermost such part of a path below `root`."""
    parts = relative.split("/")
    for depth in reversed(range(len(parts))):
        if match := DAY.match(parts[depth]):
            entry = "/".join([root, *parts[: depth + 1]] if root else parts[: depth + 1])
            try:
                number = datetime.date.fromisoformat(match[1]).toordinal() if match[1] else int(match[2])
            except ValueError:
                raise InputError(f"{entry}: {match[1]} is not a date") from None
            name = f"day={match[1]}" if match[1] else f"day_{number}"
            return Day(name, number, bool(match[1]), entry, depth < len(parts) - 1)
    return None


def as_dates(days: Sequence[Day], paths: Sequence[str]) -> list[Day]:
    """Read the days' numbers as dates where they are: day_20310331, or day=31 in month=03."""
    folders = ("".join(f"{key}={value}/" for key, value in partition_of(path).items()) for path in paths)
    dates = _find_dates([own + day.entry for own, day in zip(folders, days, strict=True)], in_last_part=True)
    if dates is None:
        return list(days)
    # A name is part of the fingerprint, so it stays if its number puts the day in the right place.
    keeps_names = _ranks(dates) == _ranks([day.number for day in days])
    return [
        replace(day, name=day.name if keeps_names else f"day={date}", number=date.toordinal(), is_date=True)
        for day, date in zip(days, dates, strict=True)
    ]


def dated_days(paths: Sequence[str]) -> list[Day]:
    """Make a day for each path from dates in any other spelling, or none at all."""
    return [
        Day(f"day={date}", date.toordinal(), True, path, False)
        for path, date in zip(paths, _find_dates(paths) or (), strict=False)
    ]


def natural_order(name: str) -> list[tuple[str, int, str]]:
    """A sort key by which part-10 follows part-9."""
    return [(text, int(digits or -1), digits) for text, digits in re.findall(r"(\D*)(\d*)", name)]


def check_days(days: Sequence[Day]) -> None:
    """Refuse a day that is there twice, or days of both kinds. `days` has one item per file, in day order."""
    entries: dict[str, dict[str, Day]] = defaultdict(dict)
    for day in days:
        if day.is_date != days[0].is_date:
            raise InputError(
                f"{day.entry} and {days[0].entry}: days are both numbered and dated; use one kind"
            )
        entries[day.name][day.entry] = day
    for name, own in entries.items():
        for first, second in itertools.pairwise(own.values()):
            if not _are_parts_of_one_day(first, second):
                raise InputError(
                    f"{second.entry}: {name} is also present as {first.entry}; keep one of the two"
                )


def warn_of_gaps(days: Sequence[Day]) -> None:
    for before, after in itertools.pairwise(days):
        if (missing := after.number - before.number - 1) > 0:
            log.warning(
                f"{missing} day{'s are' if missing > 1 else ' is'} missing between {before.name} and {after.name}"
            )


def _are_parts_of_one_day(first: Day, second: Day) -> bool:
    """True of day_0_part1 and day_0_part2, or site=a/day_0/ and site=b/day_0/; not of day_0 and day_0.bak."""
    one, other = (DAY.sub("", day.entry.rpartition("/")[2], 1) for day in (first, second))
    if one == other:
        return all(day.is_folder and "=" in day.entry.rpartition("/")[0] for day in (first, second))
    are_numbered_alike = len(re.sub(r"\d+", "0", one)) == len(re.sub(r"\d+", "0", other))
    return are_numbered_alike and FORM_SUFFIXES.sub("", one) != FORM_SUFFIXES.sub("", other)


def _find_dates(paths: Sequence[str], in_last_part: bool = False) -> _Dates | None:
    """Find a date for every path, if the paths hold two dates or more."""

    def read(spellings: Sequence[re.Pattern[str]]) -> list[_Dates]:
        return [_dates_in(path, spellings, in_last_part) for path in paths]

    if all(keyed := read(patterns.PARTITION_DATES)):
        return _first_that_varies(keyed)
    if all(plain := read(patterns.PLAIN_DATES)) and (dates := _first_that_varies(plain)):
        return dates
    readings = [read(patterns.DAY_FIRST_DATES), read(patterns.MONTH_FIRST_DATES)]
    if possible := [dates for each in readings if (dates := _first_that_varies(each))]:
        if _ranks(possible[0]) != _ranks(possible[-1]):
            raise InputError(
                f"{paths[0]}: cannot tell whether the day or the month comes first in these names; "
                "put the year first, or name the files with --train, --test and --validation"
            )
        return min(possible, key=lambda dates: max(dates) - min(dates))
    return None


def undated(paths: Sequence[str]) -> list[str]:
    """List the paths that lack the date by which at least half of all are named."""
    spellings = (*patterns.PLAIN_DATES, *patterns.DAY_FIRST_DATES, *patterns.MONTH_FIRST_DATES)
    for own in (patterns.PARTITION_DATES, spellings):
        dates = [set(_dates_in(path, own)) for path in paths]
        shared = set.intersection(*dates)  # such as that of an export
        lacking = [path for path, each in zip(paths, dates, strict=True) if each == shared]
        if len(lacking) <= len(paths) / 2:
            return lacking
    return []


def _rough_dates(paths: Sequence[str]) -> _Dates | None:
    """Find dates that make no days but give an order: those with a year of two digits, and months."""
    for spellings in (patterns.SHORT_DATES, patterns.YEAR_MONTHS):
        readings = ([_dates_in(path, [each]) for path in paths] for each in spellings)
        if possible := [dates for each in readings if (dates := _first_that_varies(each))]:
            return min(possible, key=lambda dates: max(dates) - min(dates))
    return None


def _ranks(values: Sequence[Any]) -> list[int]:
    """Rank the values, so that two lists that order and group alike compare equal."""
    rank_of = {value: rank for rank, value in enumerate(sorted(set(values)))}
    return [rank_of[value] for value in values]


def _first_that_varies(dates_by_path: Sequence[_Dates]) -> _Dates | None:
    """Pass over a date that all paths share, such as that of an export."""
    return next((list(dates) for dates in zip(*dates_by_path, strict=False) if len(set(dates)) > 1), None)


def _dates_in(path: str, spellings: Sequence[re.Pattern[str]], in_last_part: bool = False) -> _Dates:
    text = "/" + unquote(path)
    start = text.rindex("/") if in_last_part else 0
    by_end = {}
    for match in (match for spelling in spellings for match in spelling.finditer(text)):
        year, month = int(match["year"] or _LEAP_YEAR), match["month"].lower()
        number = int(month) if month.isdigit() else MONTHS.index(month[:3]) + 1
        if match.end() > start:
            with suppress(ValueError):  # digits that only look like a date
                date = datetime.date(year if year > 99 else 2000 + year, number, int(match["day"] or 1))
                by_end[match.end()] = date
    return [by_end[end] for end in sorted(by_end)]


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
        """Pick the plain numbers (0), the months (12) or the weekdays (7)."""
        kinds = (part for part in self.pattern if isinstance(part, int))
        return tuple(number for number, own in zip(self.numbers, kinds, strict=True) if own == kind)

    @property
    def stem(self) -> tuple[str | int, ...]:
        """The pattern up to its first number."""
        ends = (at + 1 for at, part in enumerate(self.pattern) if isinstance(part, int))
        return self.pattern[: next(ends, None)]


def series_order(paths: Sequence[str]) -> list[int]:
    """Order the indices of `paths` by the periods, then the numbers in them. A descending list made by hand stays."""
    given, names = list(range(len(paths))), list(map(_Name.of, paths))
    if len({name.pattern for name in names}) == 1:
        order = sorted(given, key=_numbers(names).__getitem__)
    else:
        order = sorted(given, key=lambda at: natural_order(paths[at])) if is_alphabetical(paths) else given
    if periods := _named_periods(names) or _rough_dates(paths):
        order = sorted(order, key=periods.__getitem__)
    return given if order == given[::-1] and not is_alphabetical(paths) else order


def outside_the_series(paths: Sequence[str]) -> list[str]:
    """List the files that are alone of their kind, where at least half of all form one series."""
    names = [_Name.of(path.rpartition("/")[2]) for path in paths]
    counts = Counter(name.pattern for name in names)
    usual = max(names, key=lambda name: (counts[name.pattern], bool(name.numbers)))
    if len({name for name in names if name.pattern == usual.pattern}) < max(2, len(names) / 2):
        return []
    odd = (counts[name.pattern] == 1 and name.stem != usual.stem for name in names)
    return [path for path, is_odd in zip(paths, odd, strict=True) if is_odd]


def is_alphabetical(paths: Sequence[str]) -> bool:
    """Tell the order of a listing or a shell's glob, which says nothing of time. Most locales ignore punctuation."""
    keys = (str, natural_order, lambda path: re.sub(r"[\W_]", "", path).lower())
    return any(list(paths) == sorted(paths, key=key) for key in keys)


def _numbers(names: Sequence[_Name]) -> list[tuple[int, ...]]:
    """Give sort keys for names that share a pattern. Years count first, as in Q1_2026."""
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
    """Start the cycle after its longest gap, so that without a year November precedes the next January."""
    present = sorted(set(numbers))
    gaps = itertools.pairwise([present[-1], *present])
    _, first = max(gaps, key=lambda ends: (ends[1] - ends[0]) % length)
    return tuple((number - first) % length for number in numbers)
