"""A key's past at request time: the state that the dataset stored, and the events that were observed since."""

from __future__ import annotations

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from clickprep_core.arrow_arrays import to_arrow, to_numpy
from clickprep_core.errors import InputError
from preproc.features.feature import Feature
from preproc.features.joined_rows import JoinedRows
from preproc.features.steps.keyed import Events
from preproc.features.steps.lists import Cut
from preproc.features.steps.reductions import Ranges, Reduction
from preproc.features.steps.time import time_text
from preproc.logs.values import Findings
from preproc.lookup.keyed_rows import COUNT, TIME, VALUE, KeyedRows

MOST_OBSERVED = 1_000_000  # events in memory, of all features
_LATENESS = 300 * 10**6  # microseconds by which a request or an event may be older than one that was observed
_FEW_EVENTS = 256  # Python reduces up to so many faster than a call of the kernels does
_UNUSED = Findings()  # cutting a list finds no faults


class _KeyEvents(NamedTuple):
    """One key's observed events, by time. After condensing, one may stand for `count` of them."""

    times: list[int]
    values: list[Any]
    counts: list[int]


class History:
    """The pasts of all features that have one. Threads may share it."""

    def __init__(self, stored: Iterable[tuple[Feature, KeyedRows]], logs_end: int) -> None:
        self._pasts = {feature.name: _FeaturePast(feature, rows) for feature, rows in stored}
        self._logs_end = self._earliest = self._last_observed = logs_end
        self._lock, self._is_full, self.observed = threading.Lock(), False, 0

    def answer(self, feature: str, key: str | None, seconds: float) -> Any:
        """Give the list or the number that a feature's `past` stands for."""
        if seconds != seconds:
            raise InputError(f"{feature}: the request has no time, which its past needs")
        time = round(seconds * 1e6)
        with self._lock:
            if time <= self._logs_end or time < self._earliest:
                raise InputError(f"{feature}: {self._too_early(time)}")
            return self._pasts[feature].answer(key, time)

    def observe(self, rows: JoinedRows) -> None:
        """Add all the rows, or none."""
        times, added = rows.times(), {}
        for name, past in self._pasts.items():
            keys, values, meets_where = rows.events(past.feature)
            values, is_event = past.feature.as_events(keys, values, meets_where)
            own = to_arrow(np.flatnonzero(is_event))
            added[name] = keys.take(own).to_pylist(), times[is_event].tolist(), values.take(own).to_pylist()
        rows.require_no_faults()
        if not (count := sum(len(keys) for keys, _, _ in added.values())):
            return
        with self._lock:
            if (earliest := int(times.min())) < self._earliest:
                raise InputError(f"row {times.argmin()}: {self._too_early(earliest)}")
            # The earlier of the last two calls counts, so that one clock far ahead does not shut out all others.
            self._make_room(count, min(earliest, self._last_observed) - _LATENESS)
            self._last_observed = earliest
            for name, events in added.items():
                self._pasts[name].add(*events)
            self.observed += count

    def _make_room(self, count: int, now: int) -> None:
        """Condense only when `count` more events do not fit, as requests from before `now` are then refused."""
        if self.observed + count > MOST_OBSERVED >= count and not self._is_full:
            self._earliest = max(self._earliest, now)
            self.observed = sum(past.condense(self._earliest) for past in self._pasts.values())
            self._is_full = self.observed > MOST_OBSERVED // 2  # else nearly every call would condense
        if self.observed + count > MOST_OBSERVED:
            raise InputError(
                f"observe holds at most {MOST_OBSERVED:,} events; "
                "prepare the newer logs with --extend, and load that dataset"
            )

    def _too_early(self, time: int) -> str:
        if time <= self._logs_end:
            return f"{time_text(time)} is not after {time_text(self._logs_end)}, where the dataset's logs end"
        return f"{time_text(time)} is before {time_text(self._earliest)}, up to which observed events were condensed"


class _FeaturePast:
    def __init__(self, feature: Feature, stored: KeyedRows) -> None:
        assert feature.past
        self.feature, self._step, self._stored = feature, feature.past, stored
        self._values, self._counts = stored.columns[VALUE], to_numpy(stored.columns[COUNT])
        self._times = to_numpy(stored.columns[TIME]).data
        self._observed: dict[str | None, _KeyEvents] = {}

    def answer(self, key: str | None, time: int) -> Any:
        """Do as `Past.seen` and the step after it do, for one row."""
        then, rows = self._step.then, self._seen(self._times, time, *self._stored.rows_of(key))
        times, values, counts = self._observed.get(key) or ((), [], [])
        later = self._seen(times, time, 0, len(times))
        if isinstance(then, Cut):
            rows, later = then.apply_one(rows, _UNUSED), then.apply_one(later, _UNUSED)
            items = self._values.slice(rows.start, len(rows)).to_pylist()
            return then.apply_one(items + values[later.start : later.stop], _UNUSED) if later else items
        items, count = self._reduced(then, rows)
        return then.of_items(
            items + values[later.start : later.stop], count + sum(counts[later.start : later.stop])
        )

    def add(self, keys: Sequence[str], times: Sequence[int], values: Sequence[Any]) -> None:
        for key, time, value in zip(keys, times, values, strict=True):
            events = self._observed.get(key) or self._observed.setdefault(key, _KeyEvents([], [], []))
            at = bisect_right(events.times, time)
            for own, added in zip(events, (time, value, 1), strict=True):
                own.insert(at, added)

    def condense(self, now: int) -> int:
        """Keep only the observed events that requests from `now` on need. Gives how many those are."""
        keys, lists = list(self._observed), self._observed.values()
        times, values, counts = (list(chain.from_iterable(own[at] for own in lists)) for at in range(3))
        numbers = np.repeat(np.arange(len(keys), dtype=np.int32), [len(own.times) for own in lists])
        array = pa.array(values, self.feature.event_type)
        events = Events(numbers, np.array(times, np.int64), array, np.array(counts, np.int64))
        events = self._step.needed(events, now)
        columns = events.times.tolist(), events.values.to_pylist(), events.counts.tolist()
        bounds = np.searchsorted(events.keys, np.arange(len(keys) + 1)).tolist()
        self._observed = {
            key: _KeyEvents(*(own[start:stop] for own in columns))
            for key, start, stop in zip(keys, bounds, bounds[1:], strict=False)
            if start < stop
        }
        return len(events.keys)

    def _seen(self, times: Sequence[int], time: int, start: int, stop: int) -> range:
        """Narrow a key's events to those within the window of a request at `time`."""
        start = bisect_left(times, time - self._step.within, start, stop)
        return range(start, bisect_left(times, time - self._step.delay, start, stop))

    def _reduced(self, step: Reduction, rows: range) -> tuple[list[Any], int]:
        """Give the stored values, or fewer that stand for them, and their count."""
        if not rows:
            return [], 0
        values, counts = self._values.slice(rows.start, len(rows)), self._counts[rows.start : rows.stop]
        if len(rows) <= _FEW_EVENTS:
            return values.to_pylist(), sum(counts.data)
        condensed = step.condensed(values, Ranges.between(np.array([0, len(rows)])))[0]
        return condensed.to_pylist(), int(counts.sum())
