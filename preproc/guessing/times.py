"""The usual spellings of times, and finding the one that a column has."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache

import numpy as np
import pyarrow as pa

from clickprep_core.text.dates import pattern_of
from preproc.features.steps.time import Clock
from preproc.logs.values import Findings, Numbers

_DATES = (
    *(f"%d{mark}%m{mark}{year}" for mark in "./-" for year in ("%Y", "%y")),
    *(f"%m{mark}%d{mark}{year}" for mark in "/-" for year in ("%Y", "%y")),
    *(f"%Y{mark}%m{mark}%d" for mark in ("-", "/", ".", "_", "")),
    *(f"%d{mark}%b{mark}{year}" for mark in ("-", " ", "/", "") for year in ("%Y", "%y")),
    *("%b %d, %Y", "%b %d %Y", "%a, %d %b %Y", "%a, %b %d, %Y"),
)
_BETWEEN = (" ", "T", ", ", ":", "_", " at ")
_TIMES_OF_DAY = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p", "%H%M%S")
_ZONES = ("", "%z", " %z")
_WHOLE_FORMATS = ("%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S %z %Y", *_TIMES_OF_DAY[:-1])
_FORMATS_BY_DIGITS = {
    6: ("%y%m%d",),
    8: ("%Y%m%d", "%y%m%d%H"),  # the second is Avazu's
    10: ("%Y%m%d%H",),
    12: ("%Y%m%d%H%M",),
    14: ("%Y%m%d%H%M%S",),
}
_OUR_DAYS = 6e8, 2.2e9  # Unix seconds from 1989 to 2039
_READ_SHARE = 0.99  # a few bad values are bad rows, which the run reports


def clocks_of_numbers(tokens: pa.Array) -> list[Clock]:
    """List the ways to read these distinct numbers as times of our days, the likeliest first."""
    digits = {len(token) for token in tokens.to_pylist()}
    formats = _FORMATS_BY_DIGITS.get(digits.pop(), ()) if len(digits) == 1 else ()
    clocks = [*map(Clock, formats), Clock(), Clock(unit="ms"), Clock(unit="us"), Clock(unit="ns")]
    return [clock for clock in clocks if _are_of_our_days(_seconds(clock, tokens))]


def clocks_of_text(tokens: pa.Array) -> list[Clock]:
    """List the ways to read these distinct texts as times. Of day first and month first, the shorter span leads."""
    first = tokens[len(tokens) // 2].as_py()
    if len(first) > 50 or len(re.findall(r"\d", first)) < 3:
        return []
    if np.isfinite(_seconds(Clock(), tokens)).mean() >= _READ_SHARE:
        return [Clock()]
    spans = {}
    for clock in map(Clock, _formats_of(first.lower())):
        if np.isfinite(seconds := _seconds(clock, tokens)).mean() >= _READ_SHARE:
            spans[clock] = float(np.nanmax(seconds) - np.nanmin(seconds))
    return sorted(spans, key=spans.__getitem__)


def has_date(clock: Clock) -> bool:
    return clock.format is None or "%d" in clock.format


def _formats_of(text: str) -> Iterator[str]:
    """Match the date and the rest apart, which spares trying all their combinations."""
    yield from (format for format in _WHOLE_FORMATS if _pattern(format).fullmatch(text))
    for date in _DATES:
        if not (match := _pattern(date).match(text)):
            continue
        if not (rest := text[match.end() :]):
            yield date
        for between in (each for each in _BETWEEN if rest.startswith(each.lower())):
            times = (time + zone for time in _TIMES_OF_DAY for zone in _ZONES)
            yield from (
                date + between + time for time in times if _pattern(time).fullmatch(rest[len(between) :])
            )


@cache
def _pattern(format: str) -> re.Pattern[str]:
    return re.compile(pattern_of(format).strip("^$"))


def _seconds(clock: Clock, tokens: pa.Array) -> Numbers:
    return clock.read(tokens, Findings())


def _are_of_our_days(seconds: Numbers) -> bool:
    return bool(((seconds >= _OUR_DAYS[0]) & (seconds <= _OUR_DAYS[1])).mean() >= _READ_SHARE)
