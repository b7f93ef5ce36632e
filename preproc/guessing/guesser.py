"""The one guesser: from a log's names and sampled values to its label, its features and its split."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any

import numpy as np

from clickprep_core.errors import InputError
from clickprep_core.text.dialect import Columns
from preproc.features.moments import Moments
from preproc.features.row_splits import TimeSplit
from preproc.features.steps.time import Clock
from preproc.guessing.leaks import looks_sorted
from preproc.guessing.names import Name
from preproc.guessing.profile import Clicks, Profile
from preproc.guessing.rules import Guess, Steps, clock_options, guess_column
from preproc.guessing.sample import RowSample, sample_rows
from preproc.guessing.times import has_date
from preproc.logs.header import Header
from preproc.logs.log import Log
from preproc.logs.readers.base import LogFile

_SHARES = ([0.8, 0.1, 0.1], [0.8, 0.2, 0])  # the second is for a log with few different times
_LIKED = {5: 4, 10: 8}  # by the best rating
_RATINGS_LAYOUT = ("user", "item", "rating", "timestamp")  # MovieLens' older files have no header


@dataclass(frozen=True)
class Guesses:
    profiles: Mapping[int, Profile]  # by position in the first log
    labels: Mapping[int, Steps]
    columns: Mapping[int, Guess]  # of those that were left open, less the label

    @property
    def sample(self) -> RowSample:
        return next(iter(self.profiles.values())).sample

    def kept(self) -> list[Profile]:
        return [self.profiles[at] for at, guess in self.columns.items() if guess.features]

    def split(self, header: Header) -> dict[str, Any] | None:
        """By the time of the events if there is one, and at random if the rows are sorted by their label."""
        times = {at: own for at, own in self.profiles.items() if at in self.columns and _is_event_time(own)}
        for at in sorted(times, key=lambda at: (not times[at].name.is_bare_time, -len(times[at].counts))):
            clock = next(iter(times[at].clocks), Clock())
            if shares := _shares_that_work(times[at], clock):
                return {"by": header.column_at(at), "shares": shares, **clock_options(clock)}
        is_sorted = self.sample.is_spread and any(
            map(looks_sorted, next(iter(self.profiles.values())).labels)
        )
        return {"random": _SHARES[0]} if is_sorted else None


def guess_log(
    files: Sequence[LogFile],
    open_columns: Sequence[int],
    labels: Sequence[int] = (),
    numbers: Sequence[int] = (),
    takes_ratings: bool = False,
) -> Guesses:
    """Guess what to make of `open_columns`, and which of them is the label if no `labels` are given.

    `numbers` are only profiled. With `takes_ratings`, a label may also be made from a rating.
    """
    header, positions = files[0].header, list(dict.fromkeys((*labels, *numbers, *open_columns)))
    sample = sample_rows(_logs_with(positions, files))
    if not len(sample):
        raise sample.error or InputError(f"{header.place}: the file is empty: it holds no good rows")
    profiles = {at: Profile(Name.of(header.name_of(at)), sample, index) for index, at in enumerate(positions)}
    if not header.names and _has_ratings_layout(list(profiles.values())):
        profiles = {at: replace(profiles[at], name=Name.of(_RATINGS_LAYOUT[at])) for at in profiles}
    found: dict[int, Steps] = {at: [] for at in labels} or _guess_label(
        {at: profiles[at] for at in open_columns}, takes_ratings
    )
    clicks = [own for at, steps in found.items() if (own := _clicks(profiles[at], steps)) is not None]
    profiles = {at: replace(own, labels=clicks) for at, own in profiles.items()}
    return Guesses(
        profiles, found, {at: guess_column(profiles[at]) for at in open_columns if at not in found}
    )


def _logs_with(positions: Sequence[int], files: Sequence[LogFile]) -> list[Log]:
    """Want these columns of the first file from all that have them. The others are refused later."""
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


def _guess_label(columns: Mapping[int, Profile], takes_ratings: bool) -> dict[int, Steps]:
    """Only a column that is named as an outcome will do, as any flag has two classes."""
    ranks = {at: own.name.outcome_rank for at, own in columns.items()}
    if outcomes := [
        (rank, at) for at, rank in ranks.items() if rank is not None and columns[at].classes is not None
    ]:
        return {min(outcomes)[1]: []}
    for at, column in columns.items():
        if takes_ratings and column.name.is_rating and column.holds_numbers:
            if column.classes is not None:
                return {at: []}
            if best := next((best for best in _LIKED if best / 2 < column.present.max() <= best), None):
                return {at: [{"at_least": _LIKED[best]}]}
    return {}


def _clicks(label: Profile, steps: Steps) -> Clicks | None:
    return label.numbers >= steps[0]["at_least"] if steps else label.classes


def _has_ratings_layout(columns: Sequence[Profile]) -> bool:
    if len(columns) != len(_RATINGS_LAYOUT) or not all(each.holds_numbers for each in columns):
        return False
    user, item, rating, time = columns
    has_ids = not user.has_fractions and not item.has_fractions
    is_rating = rating.present.min() > 0 and rating.present.max() == 5
    return bool(has_ids and is_rating and replace(time, name=Name.of("timestamp")).clocks)


def _is_event_time(column: Profile) -> bool:
    """A row without a time could be in no split."""
    is_time = has_date(column.clocks[0]) if column.clocks else column.counts_time
    is_complete = is_time and not np.isnan(column.read(next(iter(column.clocks), Clock()).read_order)).any()
    return bool(is_complete and not column.name.is_other_time)


def _shares_that_work(time: Profile, clock: Clock) -> list[float] | None:
    """Find shares by which every split gets rows. Of a log's start, the times show nothing."""
    keys = np.sort(time.read(clock.read_order))
    for shares in _SHARES:
        rule = TimeSplit(description="", shares=tuple(Fraction(str(share)) for share in shares), clock=clock)
        fitted = rule.fitted(Moments.of(keys), keys[list(rule.wanted_ranks(len(keys)))].tolist())
        if not time.sample.is_spread or len(np.unique(fitted.splits_of(keys, 0))) == np.count_nonzero(shares):
            return shares
    return None
