"""The steps that need other rows with the same key: `past`, `frequency` and `target`.

A stage of its own brings those rows together, as events. The dataset keeps each key's state for requests and later
logs. That is events too, condensed to the few that the step still needs.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Meta, Struct
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import to_arrow
from clickprep_core.errors import InputError, errors_in
from clickprep_core.kernels.jit import kernel
from clickprep_core.settings import checked, require_known
from preproc.features.moments import Moments
from preproc.features.steps.base import LIST_OF, ROW_TIME, ColumnOrCross, Kind, Step, as_tuple
from preproc.features.steps.conditions import Condition
from preproc.features.steps.lists import Compact, Cut, Last, places_in
from preproc.features.steps.numbers import Finite
from preproc.features.steps.reductions import Count, Mean, Ranges, Reduction, Smoothing, Weight
from preproc.features.steps.time import DAY_SECONDS
from preproc.logs.header import Column
from preproc.work.runs import sorted_by_bucket

FOREVER = 1 << 61  # microseconds; a time less or plus this is still an int64
_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": DAY_SECONDS, "weeks": 7 * DAY_SECONDS}
_SPAN = re.compile(r"\s*(\d{1,20}(?:\.\d{1,9})?)\s*([a-z]*)\s*", re.IGNORECASE | re.ASCII)
_MOST_DAYS = 36_500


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


@dataclass(frozen=True)
class Past(Step):
    """List a key's earlier values. It includes the cut or reduction that follows, so the whole list is never built."""

    options: Annotated[dict[str, Any], Meta(description="such as {by: user_id, within: 7d}")] = field(
        hash=False
    )
    conditions: tuple[Condition, ...] = field(default=(), kw_only=True)  # of `where`
    compacts: bool = field(default=False, kw_only=True)  # a `compact` comes before `then`
    then: Cut | Reduction = field(default=Count(), kw_only=True)

    name = "past"
    is_keyed = True
    operands = (ROW_TIME,)

    def __post_init__(self) -> None:
        with errors_in("past"):
            # A stored plan also lists, under `numbers`, the columns of `where` that hold numbers.
            stated = (each for each in self.options if each != "numbers")
            require_known(stated, ["by", "where", "within", "delay"])
            if not self.by:
                raise InputError("needs a key, as in `past: {by: user_id}`")
            if self.within <= self.delay:
                raise InputError("within: must be longer than the delay, or every list would be empty")

    @cached_property
    def by(self) -> tuple[Column, ...]:
        return as_tuple(checked("by", self.options["by"], ColumnOrCross)) if "by" in self.options else ()

    @property
    def named_columns(self) -> Sequence[Column]:
        where = self.options.get("where")
        return [*self.by, *(where if isinstance(where, dict) else ())]

    @cached_property
    def within(self) -> int:
        """In microseconds, as all times of events are."""
        return FOREVER if self.options.get("within") is None else _span("within", self.options["within"])

    @cached_property
    def delay(self) -> int:
        return _span("delay", self.options.get("delay") or 0)

    @property
    def kinds(self) -> Mapping[Kind, Kind]:
        taken = Kind.TOKEN, Kind.NUMBER, Kind.LABEL
        return {kind: given for kind in taken if (given := self.then.kinds.get(LIST_OF[kind]))}

    @property
    def parts(self) -> tuple[Step, ...]:
        return self, *(Compact(),) * self.compacts, self.then

    @property
    def keeps_missing(self) -> bool:
        return isinstance(self.then, Cut) and not self.compacts

    @property
    def needs_fitting(self) -> bool:
        return self.then.needs_fitting

    def fitted(self, moments: Moments, ranked: Sequence[float]) -> Step:
        return replace(self, then=self.then.fitted(moments, ranked))  # type: ignore[arg-type]

    def seen(self, events: Events, keys: NDArray[np.int32], times: NDArray[np.int64]) -> Ranges:
        """Find the events that each row's list holds. The rows are in the order of events."""
        return events.before(keys, times - self.delay, self.within - self.delay)

    def needed(self, events: Events, now: int) -> Events:
        """Keep only what rows from `now` on can depend on."""
        if self.within == FOREVER:
            return events.condensed(self.then, now - self.delay)
        # Events leave the window oldest first. So only `last` can do without some that are still in it.
        events = events.taken(np.flatnonzero(events.times >= now - self.within))
        return events.condensed(self.then, now - self.delay if isinstance(self.then, Last) else -FOREVER)


def _span(name: str, written: Any) -> int:
    match = _SPAN.fullmatch(str(written))
    unit = match[2] if match else "?"
    # A capital M may stand for months.
    sizes = [size for word, size in _UNITS.items() if unit not in ("", "M") and word.startswith(unit.lower())]
    if not match or not (sizes or written in (0, "0")):
        raise InputError(f"{name}: {written!r:.40} is not a span such as 90s, 30m, 1h or 7d")
    if (seconds := Fraction(match[1]) * sum(sizes)) > _MOST_DAYS * DAY_SECONDS:
        raise InputError(f"{name}: {written} is beyond the limit of {_MOST_DAYS}d")
    return round(seconds * 10**6)


@dataclass(frozen=True)
class Frequency(Step):
    name = "frequency"
    kinds = {Kind.TOKEN: Kind.NUMBER}
    is_keyed = True


class TargetOptions(Struct, frozen=True, forbid_unknown_fields=True):
    label: Column | None = None  # by default, the first
    folds: Annotated[int, Meta(ge=2, le=100)] = 5
    prior: Weight = 20.0
    toward: Finite | None = None  # the label's mean, once that is fitted


@dataclass(frozen=True)
class Target(Step):
    stated: Annotated[
        TargetOptions | None,
        Meta(description="such as {label: click, folds: 5, prior: 20}, with 2 to 100 folds"),
    ] = None

    name = "target"
    kinds = Frequency.kinds
    is_keyed = True

    @property
    def options(self) -> TargetOptions:
        return self.stated or TargetOptions()

    @property
    def mean(self) -> Mean:
        """The smoothed mean that it takes of a token's labels in all of train."""
        return Mean(Smoothing(self.options.prior, self.options.toward))
