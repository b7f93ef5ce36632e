"""The steps from a list to one number. They pass over missing items.

They work on ranges of items, whose starts and stops never go back. So a list and a window that slides over a key's
past are reduced alike, and the cost of a range does not grow with its length.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Meta, Struct
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import is_missing, list_offsets, to_arrow, to_numpy
from clickprep_core.kernels.jit import inlined, kernel
from preproc.features.moments import Moments
from preproc.features.steps.base import Kind, Step
from preproc.features.steps.numbers import Finite
from preproc.logs.values import Findings, Numbers

Weight = Annotated[float, Meta(ge=0, le=1e15)]
_MOST_PARTS = 2100  # of an exact sum: one for each binary place that a float64 can have


class Ranges(NamedTuple):
    starts: NDArray[np.int64]
    stops: NDArray[np.int64]

    @classmethod
    def between(cls, bounds: NDArray[Any]) -> Ranges:
        bounds = bounds.astype(np.int64, copy=False)
        return cls(bounds[:-1], bounds[1:])

    @property
    def lengths(self) -> NDArray[np.int64]:
        return self.stops - self.starts

    def counts(self, weights: NDArray[Any]) -> NDArray[np.int64]:
        """Add up each range of whole numbers."""
        before = np.zeros(len(weights) + 1, np.int64)
        np.cumsum(weights, out=before[1:])
        return before.take(self.stops) - before.take(self.starts)

    def sums(self, numbers: pa.Array) -> Numbers:
        """Add up each range exactly and round once, so that a sum does not depend on how rows were cut or ordered."""
        sums = np.empty(len(self.starts))
        _sum_ranges(_read_only(numbers), *self, np.empty(_MOST_PARTS), sums)
        return sums


@dataclass(frozen=True)
class Reduction(Step):
    kinds = {Kind.NUMBER_LIST: Kind.NUMBER}

    def apply(self, values: pa.Array, findings: Findings) -> Numbers:
        items = values.flatten()
        numbers = self.of_ranges(items, ~is_missing(items), Ranges.between(list_offsets(values)))
        findings.missing += int(np.isnan(numbers).sum())
        return numbers

    def apply_one(self, value: list[Any], findings: Findings) -> float:
        present = [item for item in value if item is not None and item == item]
        return self.of_items(present, len(present))

    def of_ranges(self, items: pa.Array, counts: NDArray[Any], ranges: Ranges) -> Numbers:
        """`counts` says how many values each item stands for: see `condensed`."""
        raise NotImplementedError

    def of_items(self, items: Sequence[Any], count: int) -> float:
        """Do as `of_ranges` does, for one range in which no item is missing."""
        raise NotImplementedError

    def condensed(self, items: pa.Array, ranges: Ranges) -> tuple[pa.Array, NDArray[np.int64]]:
        """Give the fewest items that can stand for each range, and how many those are. No range is empty."""
        numbers = self.of_ranges(items, np.ones(len(items), np.int64), ranges)
        return to_arrow(numbers), np.ones(len(numbers), np.int64)


@dataclass(frozen=True)
class Count(Reduction):
    name = "count"
    kinds = dict.fromkeys((Kind.LIST, Kind.NUMBER_LIST), Kind.NUMBER)

    def of_ranges(self, items: pa.Array, counts: NDArray[Any], ranges: Ranges) -> Numbers:
        return ranges.counts(counts).astype(np.float64)

    def of_items(self, items: Sequence[Any], count: int) -> float:
        return float(count)

    def condensed(self, items: pa.Array, ranges: Ranges) -> tuple[pa.Array, NDArray[np.int64]]:
        return pa.nulls(len(ranges.starts)), np.ones(len(ranges.starts), np.int64)


@dataclass(frozen=True)
class Sum(Reduction):
    name = "sum"

    def of_ranges(self, items: pa.Array, counts: NDArray[Any], ranges: Ranges) -> Numbers:
        return ranges.sums(items)

    def of_items(self, items: Sequence[float], count: int) -> float:
        try:
            return math.fsum(items)
        except (OverflowError, ValueError):
            return math.inf

    def condensed(self, items: pa.Array, ranges: Ranges) -> tuple[pa.Array, NDArray[np.int64]]:
        """A range becomes its rounded sum, then the error of that rounding, and so on until none is left."""
        terms, lengths = np.empty(2 * len(items)), np.empty(len(ranges.starts), np.int64)
        _split_sums(_read_only(items), *ranges, np.empty(_MOST_PARTS), terms, lengths)
        return to_arrow(terms[: lengths.sum()]), lengths


class Smoothing(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    prior: Weight
    toward: Finite | None = None  # the column's mean, once that is fitted


@dataclass(frozen=True)
class Mean(Sum):
    options: Annotated[Smoothing | None, Meta(description="nothing, or such as {prior: 20}")] = None

    name = "mean"

    @property
    def needs_fitting(self) -> bool:
        return self.options is not None and self.options.toward is None

    def fitted(self, moments: Moments, ranked: Sequence[float]) -> Step:
        return Mean(Smoothing(self.smoothing[0], moments.mean))

    def of_ranges(self, items: pa.Array, counts: NDArray[Any], ranges: Ranges) -> Numbers:
        return smoothed_means(ranges.sums(items), ranges.counts(counts), *self.smoothing)

    def of_items(self, items: Sequence[float], count: int) -> float:
        prior, toward = self.smoothing
        total = super().of_items(items, count)
        return (total + prior * toward) / (count + prior) if count + prior else math.nan

    @property
    def smoothing(self) -> tuple[float, float]:
        return (self.options.prior, self.options.toward or 0.0) if self.options else (0.0, 0.0)


def smoothed_means(sums: Numbers, counts: NDArray[Any], prior: float, toward: Numbers | float) -> Numbers:
    """The mean of nothing is missing."""
    with np.errstate(all="ignore"):
        return np.asarray((sums + prior * toward) / (counts + prior))


@dataclass(frozen=True)
class Min(Reduction):
    name = "min"

    def of_ranges(self, items: pa.Array, counts: NDArray[Any], ranges: Ranges) -> Numbers:
        return _least(to_numpy(items) + 0.0, ranges)

    def of_items(self, items: Sequence[float], count: int) -> float:
        return min(items, default=math.nan)


@dataclass(frozen=True)
class Max(Reduction):
    name = "max"

    def of_ranges(self, items: pa.Array, counts: NDArray[Any], ranges: Ranges) -> Numbers:
        return 0.0 - _least(-to_numpy(items), ranges)

    def of_items(self, items: Sequence[float], count: int) -> float:
        return max(items, default=math.nan)


def _least(numbers: Numbers, ranges: Ranges) -> Numbers:
    least = np.empty(len(ranges.starts))
    _find_least(numbers, *ranges, np.empty(len(numbers), np.int64), least)
    return least


def _read_only(numbers: pa.Array) -> Numbers:
    """Numba would compile a kernel twice if it got both writable and read-only arrays."""
    view = to_numpy(numbers)
    view.flags.writeable = False
    return view


@kernel
def _find_least(
    numbers: NDArray[Any], starts: NDArray[Any], stops: NDArray[Any], queue: NDArray[Any], least: NDArray[Any]
) -> None:
    """queue[head:tail] has the places of the range's numbers that no later one undercuts."""
    head = tail = seen = 0
    for row in range(len(least)):
        for at in range(max(seen, starts[row]), stops[row]):
            if numbers[at] == numbers[at]:
                while tail > head and numbers[queue[tail - 1]] >= numbers[at]:
                    tail -= 1
                queue[tail] = at
                tail += 1
        seen = stops[row]
        while head < tail and queue[head] < starts[row]:
            head += 1
        least[row] = numbers[queue[head]] if head < tail else np.nan


@inlined
def _add(parts: NDArray[Any], size: int, number: float) -> int:
    """Add to a sum that is held as `size` floats whose binary places do not overlap, the smallest first.

    This is Shewchuk's way, as in `math.fsum`. It gives the new size.
    """
    if number != number:
        return size
    kept = 0
    for at in range(size):
        total = number + parts[at]
        taken = total - number
        parts[kept] = (number - (total - taken)) + (parts[at] - taken)
        kept += parts[kept] != 0
        number = total
    if not math.isfinite(number):
        kept, number = 0, math.inf
    parts[kept] = number
    return kept + (number != 0)


@inlined
def _rounded(parts: NDArray[Any], size: int) -> float:
    total = error = 0.0
    while size and error == 0:
        size -= 1
        before, total = total, total + parts[size]
        error = parts[size] - (total - before)
    # The error may be half a place exactly, and then the smaller parts decide.
    if size and (error < 0) == (parts[size - 1] < 0) and (total + 2 * error) - total == 2 * error:
        total += 2 * error
    return total


@kernel
def _sum_ranges(
    numbers: NDArray[Any], starts: NDArray[Any], stops: NDArray[Any], parts: NDArray[Any], sums: NDArray[Any]
) -> None:
    size = start = stop = 0
    for row in range(len(sums)):
        if starts[row] >= stop:
            size, start, stop = 0, starts[row], starts[row]
        for at in range(start, starts[row]):
            size = _add(parts, size, -numbers[at])
        for at in range(stop, stops[row]):
            size = _add(parts, size, numbers[at])
        start, stop = starts[row], stops[row]
        sums[row] = _rounded(parts, size)


@kernel
def _split_sums(
    numbers: NDArray[Any],
    starts: NDArray[Any],
    stops: NDArray[Any],
    parts: NDArray[Any],
    terms: NDArray[Any],
    lengths: NDArray[Any],
) -> None:
    """Each term takes at least 53 binary places off the sum, so there are fewer than two for each number."""
    used = 0
    for row in range(len(lengths)):
        size, first = 0, used
        for at in range(starts[row], stops[row]):
            size = _add(parts, size, numbers[at])
        while size or used == first:
            terms[used] = _rounded(parts, size)
            size = _add(parts, size, -terms[used]) if math.isfinite(terms[used]) else 0
            used += 1
        lengths[row] = used - first
