"""Events: what a keyed step knows of other rows. Its state is events too, condensed to the few that it still needs."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import to_arrow
from clickprep_core.kernels.jit import kernel
from preproc.features.steps.lists import Cut, places_in
from preproc.features.steps.reductions import Ranges, Reduction
from preproc.work.runs import sorted_by_bucket

FOREVER = 1 << 61  # microseconds; a time less or plus this is still an int64


class Events(NamedTuple):
    """They are ordered by key, then by time, and then as their rows were."""

    keys: NDArray[np.int32]  # numbers that stand for the keys
    times: NDArray[np.int64]
    values: pa.Array  # tokens, or numbers with NaN for missing
    counts: NDArray[np.int64]  # how many rows each one stands for

    @classmethod
    def none(cls, value_type: pa.DataType) -> Events:
        values = pa.nulls(0, value_type)
        return cls(np.empty(0, np.int32), np.empty(0, np.int64), values, np.empty(0, np.int64))

    def taken(self, places: NDArray[Any]) -> Events:
        values = self.values.take(to_arrow(places))
        return Events(self.keys.take(places), self.times.take(places), values, self.counts.take(places))

    def followed_by(self, later: Events) -> Events:
        """No event of `later` is older than one of these with its key."""
        if not len(self.keys):
            return later
        keys = np.concatenate([self.keys, later.keys])
        times, counts = np.concatenate([self.times, later.times]), np.concatenate([self.counts, later.counts])
        return Events(keys, times, pa.concat_arrays([self.values, later.values]), counts).by_key()

    def by_key(self) -> Events:
        """Sort by key, and keep the order of each key's events."""
        return self.taken(sorted_by_bucket(self.keys, int(self.keys.max(initial=0)) + 1)[0])

    def before(self, keys: NDArray[np.int32], times: NDArray[np.int64], span: int = FOREVER) -> Ranges:
        """Find, for rows in the order of events, the events of their key within `span` before their time."""
        ranges = Ranges(np.empty(len(keys), np.int64), np.empty(len(keys), np.int64))
        _find_ranges(self.keys, self.times, keys, times, span, *ranges)
        return ranges

    def condensed(self, step: Cut | Reduction, settled: int) -> Events:
        """Replace each group of events by the fewest that give `step` the same result.

        A group is a key's events of one time, or all its events before `settled`.
        """
        keys, times, is_first = self.keys, self.times, np.ones(len(self.keys) + 1, bool)
        is_first[1:-1] = (keys[1:] != keys[:-1]) | ((times[1:] != times[:-1]) & (times[1:] >= settled))
        groups = Ranges.between(np.flatnonzero(is_first))
        if isinstance(step, Cut):
            return self.taken(places_in(step.narrowed(groups))[1])
        values, lengths = step.condensed(self.values, groups)
        last, counts = np.repeat(groups.stops - 1, lengths), np.zeros(len(values), np.int64)
        counts[np.cumsum(lengths) - lengths] = groups.counts(self.counts)
        return Events(keys.take(last), times.take(last), values, counts)


@kernel
def _find_ranges(
    event_keys: NDArray[Any],
    event_times: NDArray[Any],
    keys: NDArray[Any],
    times: NDArray[Any],
    span: int,
    starts: NDArray[Any],
    stops: NDArray[Any],
) -> None:
    start = stop = 0
    for row in range(len(keys)):
        key, time = keys[row], times[row]
        while stop < len(event_keys) and (
            event_keys[stop] < key or (event_keys[stop] == key and event_times[stop] < time)
        ):
            stop += 1
        while start < stop and (event_keys[start] < key or event_times[start] < time - span):
            start += 1
        starts[row], stops[row] = start, stop
