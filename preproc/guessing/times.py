"""The usual spellings of times, and finding the one that a column has."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
import pyarrow as pa

from clickprep_core.text.dates import ISO_8601, pattern_of
from preproc.features.steps.time import Clock
from preproc.logs.values import Findings, Numbers

_DATES = (
    *(f"%d{mark}%m{mark}{year}" for mark in "./-" for year in ("%Y", "%y")),
    *(f"%m{mark}%d{mark}{year}" for mark in "/-" for year in ("%Y", "%y")),
    *(f"%Y{mark}%m{mark}%d" for mark in ("-", "/", ".", "_", "")),
    *(f"%d{mark}%b{mark}{year}" for mark in ("-", " ", "/", "") for year in ("%Y", "%y")),
    *("%b %d, %Y", "%b %d %Y", "%m %d, %Y", "%a, %d %b %Y", "%a, %b %d, %Y"),
)
_BETWEEN = (" ", "T", ", ", ":", "_", "-", " at ")
_TIMES_OF_DAY = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p", "%I:%M%p")
_TIMES_AFTER_A_DATE = (*_TIMES_OF_DAY, "%H", "%H%M%S", "%H.%M.%S", "%I.%M.%S %p")
_ZONES = ("", "%z", " %z", " %z %Z", " %Z")
_WHOLE_FORMATS = ("%a %b %d %H:%M:%S %Y", "%a %b %d %H:%M:%S %z %Y", "[%d/%b/%Y:%H:%M:%S %z]", *_TIMES_OF_DAY)
_FORMATS_BY_DIGITS = {
    6: ("%y%m%d",),
    8: ("%Y%m%d", "%y%m%d%H", "%d%m%Y", "%m%d%Y"),  # the second is Avazu's
    10: ("%Y%m%d%H",),
    12: ("%Y%m%d%H%M",),
    14: ("%Y%m%d%H%M%S",),
}
_RECENT = 6e8, 2.2e9  # Unix seconds from 1989 to 2039
_LONGEST_TIME = 50  # characters
_READ_SHARE = 0.99  # a few bad values are bad rows, which the run reports


def clocks_of_numbers(tokens: pa.Array) -> list[Clock]:
    """List the ways to read these distinct numbers as recent times, the likeliest first."""
    digits = {len(token) for token in tokens.to_pylist()}
    formats = _FORMATS_BY_DIGITS.get(digits.pop(), ()) if len(digits) == 1 else ()
    clocks = [*map(Clock, formats), Clock(), Clock(unit="ms"), Clock(unit="us"), Clock(unit="ns")]
    return _by_span([clock for clock in clocks if _are_recent(_seconds(clock, tokens))], tokens)


def clocks_of_text(tokens: pa.Array) -> list[Clock]:
    """List the ways to read these distinct texts as times, the likeliest first."""
    example = tokens[len(tokens) // 2].as_py().lower()
    if len(example) > _LONGEST_TIME or len(re.findall(r"\d", example)) < 3 or example.isdigit():
        return []
    clocks = [Clock()] if re.fullmatch(ISO_8601, example) else list(map(Clock, _formats_of(example)))
    fitting = [own for own in clocks if np.isfinite(_seconds(own, tokens)).mean() >= _READ_SHARE]
    return _by_span(fitting, tokens)


def has_date(clock: Clock) -> bool:
    return clock.format is None or "%d" in clock.format


def _by_span(clocks: Sequence[Clock], tokens: pa.Array) -> list[Clock]:
    """Keep the first clock. If it also fits with day and month swapped, keep both, the shorter time span first."""
    if not clocks or not (format := clocks[0].format) or not format.startswith(("%d", "%m")):
        return list(clocks[:1])
    swapped = Clock(re.sub("%[dm]", lambda match: "%d" if match[0] == "%m" else "%m", format))
    both = [clocks[0], *(own for own in clocks if own == swapped)]
    return sorted(both, key=lambda own: np.nanmax(seconds := _seconds(own, tokens)) - np.nanmin(seconds))


def _formats_of(text: str) -> Iterator[str]:
    """Match the date and the rest apart, which spares trying all their combinations."""
    yield from (format for format in _WHOLE_FORMATS if _pattern(format).fullmatch(text))
    for date in _DATES:
        if not (match := _pattern(date).match(text)):
            continue
        if not (rest := text[match.end() :]):
            yield date
        for between in (each for each in _BETWEEN if rest.startswith(each.lower())):
            times = (time + zone for zone in _ZONES for time in _TIMES_AFTER_A_DATE)
            after = rest[len(between) :]
            yield from (date + between + time for time in times if _pattern(time).fullmatch(after))


@cache
def _pattern(format: str) -> re.Pattern[str]:
    return re.compile(pattern_of(format).strip("^$"))


def _seconds(clock: Clock, tokens: pa.Array) -> Numbers:
    return clock.read(tokens, Findings())


def _are_recent(seconds: Numbers) -> bool:
    return bool(((seconds >= _RECENT[0]) & (seconds <= _RECENT[1])).mean() >= _READ_SHARE)
