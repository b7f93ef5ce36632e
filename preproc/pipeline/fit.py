"""Exact statistics of the fitted rows, in passes over the pieces and in bounded memory.

A value at a sorted position is found from its leading bits down: each pass counts the next bits of the values
that share a wanted prefix, until those are few enough to be counted whole.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import as_array, items_of, rebatched, to_numpy
from clickprep_core.errors import InputError, errors_in
from clickprep_core.tasks import Runner, Stage
from preproc.features.moments import Moments
from preproc.features.plan import FeaturePlan
from preproc.logs.values import Numbers
from preproc.pipeline.pieces import (
    PartlyAppliedFeature,
    Progress,
    Segment,
    group_segments,
    operand_column,
    values_column,
)
from preproc.work.receipts import TaskFolder

_HISTOGRAM_BITS, _FEWEST_BITS = 16, 8
_FEATURES_AT_ONCE = 32
_JOINED_ROWS = 50_000  # small batches are joined, as a call costs more than its values do
_TOP_BIT = np.uint64(1 << 63)
_Histogram = tuple[NDArray[np.uint64], NDArray[np.int64]]  # leading bits in order, and their counts
_Values = Callable[[Segment], Iterator[Numbers]]  # gives finite ones
_WantedRanks = Callable[[int], Sequence[int]]  # gives sorted positions among so many values


@dataclass(frozen=True)
class _Search:
    """The values at some sorted positions, as far as they are known."""

    prefixes: NDArray[np.uint64]  # of each value's key
    ranks: NDArray[np.int64]  # each one's position among the keys with its prefix
    bits_left: int
    candidates: int  # keys that have one of the prefixes

    @property
    def next_bits_left(self) -> int:
        if self.candidates <= 1 << _HISTOGRAM_BITS:
            return 0
        step = _HISTOGRAM_BITS - (len(np.unique(self.prefixes)) - 1).bit_length()
        return max(self.bits_left - max(step, _FEWEST_BITS), 0)

    def narrowed(self, histogram: _Histogram) -> _Search:
        leading, counts = histogram
        before = np.cumsum(counts) - counts
        parents = _without_low_bits(leading, self.bits_left - self.next_bits_left)
        positions = before[np.searchsorted(parents, self.prefixes)] + self.ranks
        found = np.searchsorted(before, positions, "right") - 1
        candidates = int(counts[np.unique(found)].sum())
        return _Search(leading[found], positions - before[found], self.next_bits_left, candidates)


def fit_statistics(
    progress: Progress, segments: Sequence[Segment], runner: Runner, _: TaskFolder
) -> FeaturePlan:
    """Replace every step that needs fitting, up to a feature's next keyed one. `segments` hold the fitted rows."""
    while waiting := [
        each for each in progress.features.values() if each.waiting and each.waiting.needs_fitting
    ]:
        waiting, fitted = waiting[:_FEATURES_AT_ONCE], []
        steps = [each.feature.steps[each.stop] for each in waiting]
        values = [partial(_waiting_values, each) for each in waiting]
        measured = measure(values, [step.wanted_ranks for step in steps], segments, runner)
        for each, step, statistics in zip(waiting, steps, measured, strict=True):
            with errors_in(each.feature.name):
                fitted.append(each.feature.with_step(each.stop, step.fitted(*statistics)))
        progress = replace(progress, plan=progress.plan.with_features(fitted))
    return progress.plan


def measure(
    values: Sequence[_Values], wanted: Sequence[_WantedRanks], segments: Sequence[Segment], runner: Runner
) -> list[tuple[Moments, list[float]]]:
    """For each of `values`, give the moments, and the values at its `wanted` sorted positions."""
    groups = group_segments(segments, sum(segment.rows for segment in segments) // runner.slots)

    def run(works: Sequence[Any]) -> list[list[Any]]:
        """Run each work on every group, and give its results."""
        tasks = [partial(work, group) for work in works for group in groups]
        results = runner.run(Stage.evenly("fit", tasks, "tasks"))
        return [results[at : at + len(groups)] for at in range(0, len(results), len(groups))]

    moments = [sum(own, Moments()) for own in run([partial(_moments, each) for each in values])]
    searches = []
    for wanted_ranks, own in zip(wanted, moments, strict=True):
        ranks = np.array(wanted_ranks(own.count) if own.count else [], np.int64)
        searches.append(_Search(np.zeros(len(ranks), np.uint64), ranks, 64 if len(ranks) else 0, own.count))
    while unfinished := [at for at, search in enumerate(searches) if search.bits_left]:
        counted = run([partial(_count, values[at], searches[at]) for at in unfinished])
        for at, histograms in zip(unfinished, counted, strict=True):
            searches[at] = searches[at].narrowed(_joined(histograms))
    return [(own, _values_of(search.prefixes)) for own, search in zip(moments, searches, strict=True)]


def _waiting_values(feature: PartlyAppliedFeature, segment: Segment) -> Iterator[Numbers]:
    """Give the values or items as they reach the waiting step, less the missing ones."""
    columns = [values_column(feature.feature), *map(operand_column, feature.operands)]
    for batch in rebatched(segment.read(columns), itertools.repeat(_JOINED_ROWS)):
        values = to_numpy(items_of(as_array(feature.values(batch)[0])))
        if np.isinf(values).any():
            raise InputError(f"{feature.feature.name}: a step gives values beyond float64")
        yield values[~np.isnan(values)]


def _moments(values: _Values, segments: Sequence[Segment]) -> Moments:
    return sum((Moments.of(own) for segment in segments for own in values(segment)), Moments())


def _count(values: _Values, search: _Search, segments: Sequence[Segment]) -> _Histogram:
    histogram = np.empty(0, np.uint64), np.empty(0, np.int64)
    for keys in (_keys_of(own) for segment in segments for own in values(segment)):
        wanted = keys[np.isin(_without_low_bits(keys, search.bits_left), search.prefixes)]
        own = np.unique(_without_low_bits(wanted, search.next_bits_left), return_counts=True)
        histogram = _joined([histogram, own])
    return histogram


def _joined(histograms: Sequence[_Histogram]) -> _Histogram:
    leading, counts = map(np.concatenate, zip(*histograms, strict=True))
    distinct, places = np.unique(leading, return_inverse=True)
    totals = np.zeros(len(distinct), np.int64)
    np.add.at(totals, places, counts)
    return distinct, totals


def _without_low_bits(keys: NDArray[np.uint64], bits: int) -> NDArray[np.uint64]:
    return keys >> np.uint64(bits) if bits < 64 else np.zeros_like(keys)


def _keys_of(values: Numbers) -> NDArray[np.uint64]:
    """Give whole numbers that are ordered as the floats are. Adding 0 turns -0 into 0."""
    bits = (values + 0.0).view(np.uint64)
    return np.where(bits >= _TOP_BIT, ~bits, bits | _TOP_BIT)


def _values_of(keys: NDArray[np.uint64]) -> list[float]:
    return np.where(keys >= _TOP_BIT, keys ^ _TOP_BIT, ~keys).view(np.float64).tolist()  # type: ignore[no-any-return]
