"""Reading a column of times as seconds since 1970, in UTC, and the step that takes a part of a time."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cache, cached_property
from typing import Annotated, Any, Literal
from zoneinfo import ZoneInfo, available_timezones

import numpy as np
import pyarrow as pa
from msgspec import Meta, Struct, structs
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import plain_array, to_arrow
from clickprep_core.settings import as_meant, checked, require_known
from clickprep_core.text.dates import ISO_8601, parse_dates, pattern_of
from preproc.features.steps.base import Kind, Step
from preproc.logs.header import Column
from preproc.logs.python_values import EPOCH, is_mixed, microseconds_of, parts_of, value_at
from preproc.logs.values import Findings, Numbers, parse_numbers, read_tokens

Unit = Literal["s", "ms", "us", "ns"]
CLOCK_KEYS = ("format", "unit")
YEAR_1973 = 1e8  # in Unix seconds; a smaller number is seldom a Unix time
_PER_SECOND = {None: 1, "s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_EARLIEST, _LATEST = -62_135_596_800, 253_402_300_800  # the years 1 and 10000
_COMPACT_DATES = 1990_01_01, 2099_12_31  # numbers in this range may be dates, written as %Y%m%d
_PLAIN_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ](?:[01]\d|2[0-3]):\d\d:\d\d(?:\.\d{3}|\.\d{6})?Z?", re.ASCII)
Part = Literal["hour", "weekday", "weekend", "day", "month"]
_TRIED_ROWS = 16
DAY_SECONDS = 86_400
_FIRST_WEEKDAY = 3  # 1970 began on a Thursday


class Clock(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How a column writes its times.

    The default reads timestamps, dates, ISO 8601 and Unix seconds. A time without a zone is in UTC.
    """

    format: str | None = None  # as for strptime
    unit: Unit | None = None  # of a number

    @classmethod
    def stated_in(cls, written: Mapping[Any, Any]) -> Clock:
        format = checked("format", written.get("format"), str | None)
        clock = cls(format, checked("unit", as_meant(written.get("unit"), Unit | None), Unit | None))
        clock.check_format()
        return clock

    def check_format(self) -> None:
        """This is not `__post_init__`, as msgspec would replace the error's message there."""
        if self.format is not None:
            pattern_of(self.format)

    def or_plain(self, examples: Sequence[str]) -> Clock:
        """Give this clock, unless the default one reads more of the examples as times since 1973."""
        column = pa.array(examples, pa.string())
        return max(self, Clock(), key=lambda own: np.count_nonzero(own.read(column, Findings()) >= YEAR_1973))

    def read(self, column: pa.Array, findings: Findings) -> Numbers:
        """NaN where a time is missing or bad."""
        seconds = self._seconds(plain_array(column), findings)
        return self._refuse((seconds < _EARLIEST) | (seconds >= _LATEST), seconds, column, findings)

    def read_order(self, column: pa.Array, findings: Findings) -> Numbers:
        """Give numbers that are ordered as the times are. For that, a number needs no unit."""
        keys = Clock(self.format, self.unit or "s")._seconds(plain_array(column), findings)
        return self._refuse(np.isinf(keys), keys, column, findings)

    def read_plain(self, value: Any) -> float | None:
        """Read one time in one of the commonest forms. None means that it is left to `read`."""
        if type(value) is str and self.format is None:
            if value.isascii() and value.isdigit() and len(value) < 20:
                value = int(value)
            elif _PLAIN_TIME.fullmatch(value):
                with suppress(ValueError):
                    value = datetime.fromisoformat(value.removesuffix("Z"))
        if type(value) is datetime:
            seconds = microseconds_of(value) / 1e6
        elif type(value) in (int, float) and self.format is None and _COMPACT_DATES[1] < value < 2**63:
            seconds = float(value) / _PER_SECOND[self.unit]
        else:
            return None
        return seconds if _EARLIEST <= seconds < _LATEST else None

    def _refuse(
        self, is_bad: NDArray[np.bool_], seconds: Numbers, column: pa.Array, findings: Findings
    ) -> Numbers:
        advice = "give `format`, or for a number `unit: ms`, us or ns"
        expected = f"in the format {self.format}" if self.format else f"in ISO 8601 or Unix seconds; {advice}"
        findings.refuse(is_bad, lambda row: f"{str(value_at(column, row))[:40]!r} is not a time {expected}")
        return np.where(is_bad, np.nan, seconds)

    def _seconds(self, column: pa.Array, findings: Findings) -> Numbers:
        if is_mixed(column.type):
            parts, filled = parts_of(column)
            return np.choose(filled, [self._seconds(part, findings) for part in parts])
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            return _seconds_of(column)
        if self.format is None and (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
            return self._from_numbers(parse_numbers(column, findings), findings)
        return self._from_text(read_tokens(column, findings), findings)

    def _from_text(self, text: pa.Array, findings: Findings) -> Numbers:
        """Infinity where the text is no time."""
        if self.format is not None:
            seconds = parse_dates(text, pattern_of(self.format))
            return np.where(np.isnan(parse_numbers(text, findings)), np.nan, seconds)
        for zone in (None, "UTC"):  # Arrow is quick where all are written alike
            with suppress(pa.ArrowInvalid):
                # Try a few rows first, as Arrow builds a message for every row that fails.
                text[:_TRIED_ROWS].cast(pa.timestamp("us", zone))
                return _seconds_of(text.cast(pa.timestamp("us", zone)))
        seconds = self._from_numbers(parse_numbers(text, findings), findings)
        others = np.flatnonzero(np.isinf(seconds))
        seconds[others] = parse_dates(text.take(to_arrow(others)), ISO_8601)
        return seconds

    def _from_numbers(self, numbers: Numbers, findings: Findings) -> Numbers:
        if self.unit is None:
            near = np.flatnonzero((numbers >= _COMPACT_DATES[0]) & (numbers <= _COMPACT_DATES[1]))
            is_date = np.zeros(len(numbers), bool)
            digits = to_arrow(numbers[near].astype(np.int64)).cast(pa.string())
            is_date[near] = np.isfinite(parse_dates(digits, pattern_of("%Y%m%d")))
            advice = 'give `format: "%Y%m%d"` or `unit: s`'
            findings.refuse(is_date, lambda row: f"{numbers[row]:.0f} may be a date or seconds; {advice}")
        return numbers / _PER_SECOND[self.unit]


def _seconds_of(times: pa.Array) -> Numbers:
    """To the microsecond, which float64 holds."""
    if pa.types.is_date(times.type):
        times = times.cast(pa.timestamp("ms"))
    if times.type.unit == "ns":
        times = times.cast(pa.timestamp("us", times.type.tz), safe=False)
    return parse_numbers(times.view(pa.int64()), Findings()) / _PER_SECOND[times.type.unit]


def microseconds(seconds: Numbers) -> NDArray[np.int64]:
    """Give times as whole numbers, so that the edge of a window is exact. A missing one is 0."""
    return np.rint(np.nan_to_num(seconds) * 1e6).astype(np.int64)


def dates_among(seconds: Numbers) -> Numbers:
    """Leave out what is missing, and numbers that only order the rows, such as the number of a day."""
    return seconds[(seconds >= YEAR_1973) & (seconds < _LATEST)]


def time_text(microseconds: int) -> str:
    return (EPOCH + timedelta(microseconds=microseconds)).isoformat()


@dataclass(frozen=True)
class TimeColumn:
    column: Column
    clock: Clock = field(default_factory=Clock)

    @classmethod
    def of(cls, written: Any) -> TimeColumn:
        """Read a column's name, or a mapping with `column`, `format` and `unit`."""
        stated = written if isinstance(written, dict) else {"column": written}
        require_known(stated, ["column", *CLOCK_KEYS])
        return cls(checked("column", stated.get("column"), Column), Clock.stated_in(stated))


@dataclass(frozen=True)
class Seconds(Step):
    """Read times. `age` implies it."""

    clock: Clock

    kinds = {Kind.COLUMN: Kind.NUMBER}

    def apply(self, values: pa.Array, findings: Findings) -> Numbers:
        return self.clock.read(values, findings)

    def apply_one(self, value: Any, findings: Findings) -> Any:
        if value is None:
            return math.nan
        seconds = None if findings.rules.missing else self.clock.read_plain(value)
        return super().apply_one(value, findings) if seconds is None else seconds


class TimeOptions(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    part: Part
    format: str | None = None
    unit: Unit | None = None
    zone: str | None = None


@dataclass(frozen=True)
class Time(Step):
    options: Annotated[
        Part | TimeOptions,
        Meta(description="hour, weekday, weekend, day or month, or such as {part: hour, unit: ms}"),
    ]

    name = "time"
    kinds = {Kind.COLUMN: Kind.NUMBER}

    def __post_init__(self) -> None:
        self.clock.check_format()
        _zone_named(self._in_full.zone)

    @cached_property
    def _in_full(self) -> TimeOptions:
        return self.options if isinstance(self.options, TimeOptions) else TimeOptions(self.options)

    @property
    def part(self) -> Part:
        return self._in_full.part

    @cached_property
    def clock(self) -> Clock:
        return Clock(self._in_full.format, self._in_full.unit)

    @cached_property
    def zone(self) -> ZoneInfo | None:
        return _zone_named(self._in_full.zone)

    def with_clock(self, clock: Clock) -> Time:
        if clock == self.clock:
            return self
        return Time(structs.replace(self._in_full, format=clock.format, unit=clock.unit))

    def apply(self, values: pa.Array, findings: Findings) -> Numbers:
        seconds = self.clock.read(values, findings)
        is_missing = np.isnan(seconds)
        findings.missing += int(is_missing.sum())
        whole = np.floor(np.where(is_missing, 0, seconds)).astype(np.int64)
        if self.zone:
            minutes, places = np.unique(whole // 60, return_inverse=True)
            whole += np.array([_offset(self.zone, each) for each in minutes.tolist()], np.int64)[places]
        return np.where(is_missing, np.nan, part_of(whole, self.part))

    def apply_one(self, value: Any, findings: Findings) -> Any:
        if value is None:
            return math.nan
        seconds = None if findings.rules.missing else self.clock.read_plain(value)
        if seconds is None or (self.zone and not _EARLIEST + DAY_SECONDS < seconds < _LATEST - DAY_SECONDS):
            return super().apply_one(value, findings)
        whole = math.floor(seconds)
        whole += _offset(self.zone, whole // 60) if self.zone else 0
        time, part = EPOCH + timedelta(seconds=whole), self.part
        if part in ("weekday", "weekend"):
            return float(time.weekday() if part == "weekday" else time.weekday() >= 5)
        return float(getattr(time, part))


@cache
def _zone_named(name: str | None) -> ZoneInfo | None:
    if name is None:
        return None
    known, wanted = {each.lower(): each for each in sorted(available_timezones())}, name.strip().lower()
    if wanted not in known:
        of_city = [each for each in known.values() if each.lower().endswith(f"/{wanted}")]
        require_known([name], of_city or known.values(), "time zone")
    return ZoneInfo(known[wanted])


def _offset(zone: ZoneInfo, minute: int) -> int:
    """Give the seconds by which the zone is ahead of UTC, in a minute since 1970."""
    seconds = min(max(60 * minute, _EARLIEST + DAY_SECONDS), _LATEST - 2 * DAY_SECONDS)
    offset = (EPOCH + timedelta(seconds=seconds)).astimezone(zone).utcoffset()
    return int(offset.total_seconds()) if offset else 0


def part_of(seconds: NDArray[np.int64], part: Part) -> NDArray[Any]:
    days = seconds // DAY_SECONDS
    if part == "hour":
        return seconds % DAY_SECONDS // 3600
    if part in ("weekday", "weekend"):
        weekdays = (days + _FIRST_WEEKDAY) % 7
        return weekdays if part == "weekday" else weekdays >= 5
    months = days.astype("M8[D]").astype("M8[M]")
    if part == "month":
        return months.astype(np.int64) % 12 + 1
    return days - months.astype("M8[D]").astype(np.int64) + 1
