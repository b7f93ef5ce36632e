"""The steps that need other rows with the same key: `past`, `frequency` and `target`.

A stage of its own brings those rows together, and the dataset keeps each key's state for requests and later logs.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct
from numpy.typing import NDArray

from clickprep_core.errors import InputError, errors_in
from clickprep_core.settings import checked, require_known
from preproc.features.moments import Moments
from preproc.features.steps.base import LIST_OF, ROW_TIME, ColumnOrCross, Kind, Step, as_tuple
from preproc.features.steps.conditions import Condition
from preproc.features.steps.events import FOREVER, Events
from preproc.features.steps.lists import Compact, Cut, Last
from preproc.features.steps.numbers import Finite
from preproc.features.steps.reductions import Count, Mean, Ranges, Reduction, Smoothing, Weight
from preproc.features.steps.time import DAY_SECONDS
from preproc.logs.header import Column

_UNITS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": DAY_SECONDS, "weeks": 7 * DAY_SECONDS}
_SPAN = re.compile(r"\s*(\d{1,20}(?:\.\d{1,9})?)\s*([a-z]*)\s*", re.IGNORECASE | re.ASCII)
_MOST_DAYS = 36_500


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
