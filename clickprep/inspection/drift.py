"""One feature's sampled values, their groups, and how far two samples differ: the population stability index (PSI).

Numbers are grouped by decile. Of ids, each frequent one is a group, and all others are one more.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from transcode.batch import Ids, MultiHot, Slot

MOST_DRIFT = 0.2  # the usual bound for a PSI
NO_ITEM = -1  # stands in an empty list, so that every row has a value
_DECILES = np.linspace(0, 1, 11)[1:-1]
_HEAVY_SHARE = 0.05  # a number that has this share is a group of its own
_FREQUENT_SHARE, _FREQUENT_COUNT = 0.01, 10
_STRETCHES, _FEWEST_STRETCH_ROWS, _MOST_CLUSTERING = 8, 12, 200
_ODD_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_SURPRISE = math.log(1e4)  # chance passes a bound once in 10,000 times

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Values:
    """A number or an id for each sampled row, or the items of lists."""

    values: NDArray[Any]
    rows: NDArray[np.intp]  # of each value
    row_weights: Floats  # how many rows of the logs each sampled one stands for
    shuffled: int  # how many of the first rows are not in the logs' order
    lengths: Values | None = None  # of lists

    @classmethod
    def of(cls, values: NDArray[Any], weights: Floats, shuffled: int) -> Values:
        return cls(values, np.arange(len(values)), weights, shuffled)

    @classmethod
    def of_ids(cls, slot: Slot, ids: Ids, weights: Floats, shuffled: int) -> Values:
        """The zeros in lists of a fixed length are padding, and are left out."""
        if not isinstance(ids, MultiHot):
            return cls.of(ids.astype(np.int64), weights, shuffled)
        items, rows = ids.values.astype(np.int64), np.repeat(np.arange(len(weights)), np.diff(ids.offsets))
        if slot.is_padded:
            items, rows = items[items != 0], rows[items != 0]
        lengths = np.bincount(rows, minlength=len(weights))
        empty = np.flatnonzero(lengths == 0)
        items, rows = np.append(items, np.full(len(empty), NO_ITEM)), np.append(rows, empty)
        return cls(items, rows, weights, shuffled, cls.of(lengths.astype(np.float32), weights, shuffled))

    @cached_property
    def weights(self) -> Floats:
        return self.row_weights[self.rows]

    @cached_property
    def effective_rows(self) -> float:
        """The number of equally weighted rows that would be as noisy. The items of one list count as one row."""
        by_row = np.bincount(self.rows, self.weights)
        return float(by_row.sum() ** 2 / np.square(by_row).sum()) if len(by_row) else 0.0

    @cached_property
    def clustering(self) -> float:
        """Estimate how many neighbouring rows count as one, as the rows of a session do in a user's features.

        The rows that are in the logs' order are cut into stretches, and their values are hashed into 16 groups. The
        estimate is how much more two stretches differ than independent rows would. Each stretch is compared with the
        next but one, which few sessions reach. The median ignores a real change at one place.
        """
        in_order, rows = self.rows >= self.shuffled, len(self.row_weights) - self.shuffled
        if rows < _STRETCHES * _FEWEST_STRETCH_ROWS:
            return 1.0
        bits = self.values[in_order].astype(np.float64).view(np.uint64)
        groups = (((bits ^ bits >> np.uint64(32)) * _ODD_MULTIPLIER) >> np.uint64(60)).astype(np.intp)
        stretches = (self.rows[in_order] - self.shuffled) * _STRETCHES // rows
        counts = np.bincount(16 * stretches + groups, minlength=16 * _STRETCHES).reshape(_STRETCHES, 16)
        both = counts[2:] + counts[:-2]
        chi_squared = (np.square(counts[2:] - counts[:-2]) / np.maximum(both, 1)).sum(axis=1)
        per_freedom = chi_squared / np.maximum(np.count_nonzero(both, axis=1) - 1, 1)
        return float(np.clip(np.median(per_freedom), 1, _MOST_CLUSTERING))

    def where(self, is_kept: NDArray[np.bool_]) -> Values:
        return replace(self, values=self.values[is_kept], rows=self.rows[is_kept])

    def without_ids(self, unknown: range, known: int) -> Values:
        """Turn into 0 the ids of unknown tokens, and those from `known` on."""
        is_unknown = ((self.values >= unknown.start) & (self.values < unknown.stop)) | (self.values >= known)
        return replace(self, values=np.where(is_unknown, 0, self.values))

    def share(self, is_counted: NDArray[np.bool_]) -> float:
        return float(np.average(is_counted, weights=self.weights)) if len(is_counted) else 0.0


class Drift(NamedTuple):
    psi: float
    chance: float  # the most that chance gives two samples of these sizes from the same traffic

    def passes(self, threshold: float) -> bool:
        return self.psi > threshold + self.chance


def drift_between(old: Values, new: Values) -> Drift:
    """Compare numbers, or ids. Where a feature is compared in several ways, give the one that differs most."""
    if old.values.dtype.kind == "f":
        views = [_number_drift(old, new)]
        # In a column that is mostly 0, the few other values would not show their change.
        distinct, counts = np.unique(np.append(old.values, new.values), return_counts=True)
        if counts.max() > counts.sum() / 2:
            commonest = distinct[counts.argmax()]
            views.append(
                _number_drift(old.where(old.values != commonest), new.where(new.values != commonest))
            )
    else:
        frequent = frequent_ids(_pooled(old, new), _FREQUENT_SHARE, _FREQUENT_COUNT)
        # Whether a rare token is known depends on the rows that were counted, so id 0 joins the rare ones.
        frequent = frequent[frequent > 0]
        views = [_psi(old, new, lambda ids: id_groups(ids, frequent), len(frequent) + 1)]
        if old.lengths and new.lengths:
            views.append(drift_between(old.lengths, new.lengths))
    return max(views, key=lambda view: view.psi - view.chance)


def decile_bounds(numbers: NDArray[Any]) -> NDArray[Any]:
    """Give the lowest value of each group but the first."""
    ordered = np.sort(numbers[np.isfinite(numbers)])
    bounds = np.unique(ordered[(_DECILES * len(ordered)).astype(int)]) if len(ordered) else ordered
    counts = np.searchsorted(ordered, bounds, "right") - np.searchsorted(ordered, bounds)
    is_heavy = (counts >= _HEAVY_SHARE * len(ordered)) & (bounds < np.finfo(np.float32).max)
    return np.union1d(bounds, np.nextafter(bounds[is_heavy], np.float32(np.inf)))


def frequent_ids(ids: NDArray[np.int64], least_share: float, least_count: int) -> NDArray[np.int64]:
    """List the ids that reach both bounds, the commonest first."""
    distinct, counts = np.unique(ids, return_counts=True)
    kept = np.flatnonzero(counts >= max(least_share * len(ids), least_count))
    return np.asarray(distinct[kept[np.argsort(-counts[kept], kind="stable")]])


def id_groups(ids: NDArray[np.int64], listed: NDArray[np.int64]) -> NDArray[np.intp]:
    """Give each id its place in `listed`, or else the place after the last."""
    if not len(listed):
        return np.zeros(len(ids), np.intp)
    order = np.argsort(listed)
    places = order[np.minimum(np.searchsorted(listed[order], ids), len(listed) - 1)]
    return np.where(listed[places] == ids, places, len(listed))


def _pooled(old: Values, new: Values) -> NDArray[Any]:
    """Take about equally many values of each, so that the smaller sample gets groups too."""
    size = min(len(old.values), len(new.values))
    return np.concatenate([side.values[:: len(side.values) // size] for side in (old, new)])


def _number_drift(old: Values, new: Values) -> Drift:
    if not (len(old.values) and len(new.values)):
        return Drift(0, 0)
    bounds = decile_bounds(_pooled(old, new))
    return _psi(old, new, lambda numbers: np.searchsorted(bounds, numbers, "right"), len(bounds) + 1)


def _psi(
    old: Values, new: Values, group_of: Callable[[NDArray[Any]], NDArray[np.intp]], groups: int
) -> Drift:
    before, after = (
        np.bincount(group_of(side.values), side.weights, groups) / side.weights.sum() for side in (old, new)
    )
    scale = (1 / old.effective_rows + 1 / new.effective_rows) * max(old.clustering, new.clustering)
    half_row = scale / 2  # added to each share, so that an empty group has a logarithm
    # By chance, PSI / scale is chi-squared. This is Laurent and Massart's bound on its tail.
    freedom = np.count_nonzero(before + after) - 1
    chance = scale * (freedom + 2 * math.sqrt(freedom * _SURPRISE) + 2 * _SURPRISE)
    return Drift(float(np.sum((after - before) * np.log((after + half_row) / (before + half_row)))), chance)
