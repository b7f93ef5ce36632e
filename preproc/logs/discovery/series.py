"""Files that are numbered, or named by months or weekdays, and their order."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from preproc.logs.discovery.days import natural_order
from preproc.logs.discovery.patterns import FORM_SUFFIXES, MONTH_WORD, MONTHS, WEEKDAY_WORD, WEEKDAYS, WORD

_CYCLES = ((MONTH_WORD, MONTHS), (WEEKDAY_WORD, WEEKDAYS))
_PART = re.compile(rf"\d+|{WORD.pattern}|[^\W\d_]")
_YEARS = range(1970, 2100)


@dataclass(frozen=True)
class _Name:
    """A path taken apart: clicks_jan_2026.csv has the pattern (clicks, 12, 0), and the numbers (0, 2026)."""

    pattern: tuple[
        str | int, ...
    ]  # words; 0 for a number; for a month or weekday, how many of those there are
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

    @property
    def stem(self) -> tuple[str | int, ...]:
        """The pattern up to its first number."""
        ends = (at + 1 for at, part in enumerate(self.pattern) if isinstance(part, int))
        return self.pattern[: next(ends, None)]


def series_order(paths: Sequence[str]) -> list[int]:
    """Give the places of `paths` in the order of their names' numbers. A user may count down on purpose."""
    given, names = list(range(len(paths))), list(map(_Name.of, paths))
    if len({name.pattern for name in names}) > 1:
        return sorted(given, key=lambda at: natural_order(paths[at])) if is_alphabetical(paths) else given
    order = sorted(given, key=_keys(names).__getitem__)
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


def _keys(names: Sequence[_Name]) -> list[tuple[int, ...]]:
    """Years count first, then months or weekdays, then the other numbers."""
    lengths = [part for part in names[0].pattern if isinstance(part, int)]
    columns = list(zip(*(name.numbers for name in names), strict=True))
    years = [own for own in columns if all(number in _YEARS for number in own)]
    cycles = [
        own if years and length == len(MONTHS) else _from_longest_gap(own, length)
        for own, length in zip(columns, lengths, strict=True)
        if length
    ]
    return list(zip(*years, *cycles, *columns, range(len(names)), strict=True))


def _from_longest_gap(numbers: Sequence[int], length: int) -> tuple[int, ...]:
    """Without a year, November comes before the January that follows it."""
    present = sorted(set(numbers))
    _, first = max(
        zip([present[-1], *present], present, strict=False), key=lambda ends: (ends[1] - ends[0]) % length
    )
    return tuple((number - first) % length for number in numbers)
