"""Guessing a log's label, features and split from its column names and sampled values."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickprep_core.arrow_arrays import is_text, to_flags
from clickprep_core.errors import InputError
from clickprep_core.text.dialect import Columns
from preproc.features.moments import Moments
from preproc.features.row_splits import TimeSplit
from preproc.features.steps.time import Clock
from preproc.guessing.leaks import looks_sorted
from preproc.guessing.names import Name
from preproc.guessing.profile import Clicks, Profile, is_sorted
from preproc.guessing.rules import Guess, Steps, clock_options, guess_column
from preproc.guessing.sample import RowSample, sample_rows
from preproc.guessing.times import has_date
from preproc.logs.log import Log
from preproc.logs.readers.base import LogFile

_SHARES = ([0.8, 0.1, 0.1], [0.8, 0.2, 0])  # the second is for a log of two different times
_FIRST_ROWS = 20
_PLAIN_FRACTION = re.compile(rb"-?\d+\.(\d\d?|\d{4,})")  # three digits may be thousands
_LIKED = {3: 3, 5: 4, 10: 8}  # the lowest rating that counts as a like, by the top of the scale
_RATINGS_LAYOUT = ("user", "item", "rating", "timestamp")  # MovieLens' older files have no header


class _Label(NamedTuple):
    steps: Steps
    clicks: Clicks | None  # None if it has more than two classes


@dataclass(frozen=True)
class Guesses:
    profiles: Mapping[int, Profile]  # by position in the first log
    labels: Mapping[int, Steps]
    columns: Mapping[int, Guess]  # for the columns that have no stated role and are not the label

    @property
    def sample(self) -> RowSample:
        return next(iter(self.profiles.values())).sample

    def kept(self) -> list[Profile]:
        return [self.profiles[at] for at, guess in self.columns.items() if guess.features]

    def split(self, files: Sequence[LogFile]) -> dict[str, Any] | None:
        """Split by the events' time, or at random if rows are sorted by label. Named days and splits need neither."""
        header, first, last = files[0].header, files[0].log, files[-1].log
        if first.split is not None or first.day != last.day:
            return None
        times = {at: own for at, own in self.profiles.items() if at in self.columns and _is_event_time(own)}
        for at in sorted(times, key=lambda at: _merit_as_time(times[at]), reverse=True):
            clock = next(iter(times[at].clocks), Clock())
            if shares := _shares_that_work(times[at], clock):
                return {"by": header.column_at(at), "shares": shares, **clock_options(clock)}
        labels = next(iter(self.profiles.values())).labels
        return {"random": _SHARES[0]} if self.sample.is_spread and any(map(looks_sorted, labels)) else None


def guess_log(
    files: Sequence[LogFile],
    open_columns: Sequence[int],
    labels: Sequence[int] = (),
    numbers: Sequence[int] = (),
    derives_label: bool = False,
) -> Guesses:
    """Guess what to make of `open_columns`, and which of them is the label if no `labels` are given.

    `numbers` are only profiled. With `derives_label`, the label may have steps, as a rating needs.
    """
    header, positions = files[0].header, list(dict.fromkeys((*labels, *numbers, *open_columns)))
    sample = sample_rows(_logs_with(positions, files))
    if not len(sample):
        raise sample.error or InputError(f"{header.place}: the file is empty: it holds no good rows")
    profiles = {at: Profile(Name.of(header.name_of(at)), sample, index) for index, at in enumerate(positions)}
    if not header.names and _has_ratings_layout(list(profiles.values())):
        profiles = {at: replace(profiles[at], name=Name.of(_RATINGS_LAYOUT[at])) for at in profiles}
    if labels:
        found = {at: _Label([], profiles[at].classes) for at in labels}
    else:
        found = _guess_label({at: profiles[at] for at in open_columns}, derives_label)
    clicks = [label.clicks for label in found.values() if label.clicks is not None]
    decimal = _decimal_point(list(profiles.values()))
    profiles = {at: replace(own, labels=clicks, decimal=decimal) for at, own in profiles.items()}
    columns = {at: guess_column(profiles[at]) for at in open_columns if at not in found}
    return Guesses(profiles, {at: label.steps for at, label in found.items()}, columns)


def _decimal_point(columns: Sequence[Profile]) -> str | None:
    """Where some column has decimal points, `1920,1080` in another is no number."""
    firsts = [own.sample.blocks[0].arrays[own.index][:_FIRST_ROWS] for own in columns if is_text(own.type)]
    values = (value for own in firsts for value in own.cast(pa.binary()).to_pylist() if value)
    return "." if any(map(_PLAIN_FRACTION.fullmatch, values)) else None


def _logs_with(positions: Sequence[int], files: Sequence[LogFile]) -> list[Log]:
    """Give the logs that have these columns of the first file, set to read them. Planning refuses the others."""
    model, logs = files[0].header, []
    for file in files:
        header, own = file.header, list[int | None](positions)
        if header.names and model.names and (header.names, header.keys) != (model.names, model.keys):
            own = [header.find(model.column_at(at)) for at in positions]
        elif (header.width, header.keys) != (model.width, model.keys):
            continue
        if len(found := tuple(at for at in own if at is not None)) == len(positions):
            logs.append(replace(file.log, columns=Columns(tokens=found)))
    return logs


def _guess_label(columns: Mapping[int, Profile], derives_label: bool) -> dict[int, _Label]:
    """Only a column that is named as an outcome will do, as any flag has two classes."""
    candidates = []
    for at, column in columns.items():
        rank = math.inf if column.name.is_rating else column.name.outcome_rank
        if rank is not None and (label := _as_label(column)) and (derives_label or not label.steps):
            candidates.append((column.is_constant, rank, len(column.name.words), at, label))
    return {at: label for *_, at, label in sorted(candidates)[:1]}


def _as_label(column: Profile) -> _Label | None:
    if column.classes is not None:
        is_only_marked = set(column.present.tolist()) == {1} and len(column.present) < len(column.sample)
        return _Label([{"fill": 0}, {"at_least": 1}] if is_only_marked else [], column.classes)
    letters = {each.lower(): each for each in column.examples}
    if len(column.examples) == 2 and letters.keys() in ({"y", "n"}, {"t", "f"}):
        yes = letters[max(letters)]
        return _Label([{"one_of": [yes]}], to_flags(pc.fill_null(pc.equal(column.tokens, yes), False)))
    if column.name.is_rating and column.holds_numbers:
        best = next((best for best in _LIKED if 1 < column.present.max() <= best), None)
        return _Label([{"at_least": _LIKED[best]}], column.numbers >= _LIKED[best]) if best else None
    return None


def _has_ratings_layout(columns: Sequence[Profile]) -> bool:
    if len(columns) != len(_RATINGS_LAYOUT) or not all(each.holds_numbers for each in columns):
        return False
    user, item, rating, time = columns
    has_ids = not user.has_fractions and not item.has_fractions
    is_rating = rating.present.min() > 0 and rating.present.max() == 5
    return bool(has_ids and is_rating and replace(time, name=Name.of("timestamp")).clocks)


def _is_event_time(column: Profile) -> bool:
    """A row without a time could be in no split. A log that is sorted by a time is a log of those times."""
    if not (has_date(column.clocks[0]) if column.clocks else column.counts_time):
        return False
    times = column.read(next(iter(column.clocks), Clock()).read_order)
    return not np.isnan(times).any() and (not column.name.is_other_time or is_sorted(times))


def _merit_as_time(column: Profile) -> tuple[int, ...]:
    return not column.name.is_other_time, bool(column.clocks), column.name.is_bare_time, len(column.counts)


def _shares_that_work(time: Profile, clock: Clock) -> list[float] | None:
    """Find shares by which every split gets rows. A sample of a log's start cannot tell, so it takes the first."""
    keys = np.sort(time.read(clock.read_order))
    for shares in _SHARES:
        rule = TimeSplit(description="", shares=tuple(Fraction(str(share)) for share in shares), clock=clock)
        fitted = rule.fitted(Moments.of(keys), keys[list(rule.wanted_ranks(len(keys)))].tolist())
        if not time.sample.is_spread or len(np.unique(fitted.splits_of(keys, 0))) == np.count_nonzero(shares):
            return shares
    return None
