"""A report's figures for each label and feature, and what each frequency limit would give."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

import numpy as np
from numpy.typing import NDArray

from clickprep.inspection.data_files import ANY_CARDINALITY, ANY_HOTNESS
from clickprep.inspection.recorded import Recorded
from clickprep.inspection.report.model import (
    CategoricalColumn,
    DenseColumn,
    Distribution,
    LabelColumn,
    Means,
    Threshold,
)
from clickprep.inspection.sample import SplitSample
from transcode.batch import Schema, Slot, table_owners
from transcode.formats.base import Extent
from transcode.statistics import EXACT_COUNTS, SlotStatistics

Samples = dict[str, SplitSample]  # by split
Rows = dict[str, int]  # of the splits that the manifest's figures hold for
_WEIGHT_BYTES = 4  # float32
_BINS = 24


def _means_of(samples: Samples, figure: Callable[[SplitSample], float | None]) -> Means:
    by_split = {split: figure(sample) for split, sample in samples.items()}
    return Means(by_split, [split for split, sample in samples.items() if sample.is_partial])


def _distribution_of(values: NDArray[np.float32]) -> Distribution | None:
    finite = values[np.isfinite(values)].astype(np.float64)
    if len(finite) == 0:
        return None
    low, high = float(finite.min()), float(finite.max())
    histogram = np.histogram(finite, _BINS)[0].tolist() if low < high else [len(finite)]
    return Distribution(low, float(np.median(finite)), float(finite.mean()), high, histogram)


def label_columns(schema: Schema, recorded: Recorded, samples: Samples, whole: Rows) -> list[LabelColumn]:
    def column(at: int, name: str) -> LabelColumn:
        is_binary = recorded.is_binary.get(name, all(each.are_binary[at] for each in samples.values()))
        sampled = _means_of(samples, lambda sample: sample.label_means[at])
        exact = {split: recorded.clicks[split] / n for split, n in whole.items() if split in recorded.clicks}
        estimated = [split for split in sampled.estimated if split not in exact]
        return LabelColumn(name, is_binary, Means(sampled.by_split | exact, estimated))

    return [column(at, name) for at, name in enumerate(schema.labels)]


def weight_column(schema: Schema, samples: Samples) -> LabelColumn | None:
    if schema.weight is None:
        return None
    return LabelColumn(schema.weight, False, _means_of(samples, lambda sample: sample.weight_mean))


def dense_columns(
    schema: Schema, recorded: Recorded, sample: SplitSample | None, rows: int
) -> list[DenseColumn]:
    """`rows` is how many the missing and clipped values were counted over."""
    columns = []
    for at, name in enumerate(schema.dense):
        values = sample.kept.dense(at).values if sample else np.empty(0, np.float32)
        figures = recorded.dense.get(name, {})
        missing, clipped = (
            (figures["missing"] / rows, figures["clipped"] / rows) if rows and figures else (None, None)
        )
        non_finite = int(np.count_nonzero(~np.isfinite(values)))
        source = figures.get("column")
        columns.append(DenseColumn(name, source, missing, clipped, non_finite, _distribution_of(values)))
    return columns


def with_sampled_sizes(slots: Sequence[Slot], samples: Samples) -> list[Slot]:
    """Fill in the cardinalities and hotness that the spec leaves open."""
    sized = []
    for at, slot in enumerate(slots):
        extent = reduce(or_, (sample.extents[at] for sample in samples.values()), Extent())
        if slot.cardinality == ANY_CARDINALITY:
            slot = replace(slot, cardinality=extent.largest + 1)
        if (slot.min_hot, slot.max_hot) == ANY_HOTNESS:
            slot = replace(slot, min_hot=min(extent.min_hot, extent.max_hot), max_hot=extent.max_hot)
        sized.append(slot)
    return sized


def categorical_columns(
    declared: Sequence[Slot], sized: Sequence[Slot], recorded: Recorded, samples: Samples, whole: Rows
) -> list[CategoricalColumn]:
    is_partial = any(sample.is_partial for sample in samples.values())

    def column(at: int, slot: Slot, first: Slot) -> CategoricalColumn:
        figures, counts = recorded.slot(slot.name), recorded.counted.get(first.name)
        zero_shares = _means_of(samples, lambda sample: sample.zero_share(at))
        found = CategoricalColumn(
            name=slot.name,
            column=figures.get("column"),
            cardinality=slot.cardinality,
            min_hot=slot.min_hot,
            max_hot=slot.max_hot,
            cardinality_is_estimate=is_partial and slot.cardinality != declared[at].cardinality,
            hotness_is_estimate=is_partial and slot.max_hot != declared[at].max_hot,
            zero_share=next(iter(zero_shares.by_split.values()), None),
            shared_vocabulary=slot.vocabulary,
            unknown_ids=figures.get("unknown", 0) if figures else None,
            new_tokens=recorded.slot(first.name).get("new_tokens"),
            unknown_shares=_per_row(figures.get("unknown_rows", {}), whole),
            zero_shares=zero_shares,
        )
        if "longest" in figures or not slot.is_one_hot:
            found = _with_lengths(found, at, figures, samples, whole)
        return found if counts is None else _with_counts(found, counts)

    return [column(at, sized[at], sized[first]) for at, first in enumerate(table_owners(sized))]


def _per_row(counts: dict[str, int], whole: Rows) -> Means | None:
    means: dict[str, float | None] = {
        split: counts[split] / n for split, n in whole.items() if split in counts
    }
    return Means(means, []) if means else None


def _with_lengths(
    column: CategoricalColumn, at: int, figures: SlotStatistics, samples: Samples, whole: Rows
) -> CategoricalColumn:
    if samples and "items" in figures and column.min_hot and "unknown_rows" not in figures:
        # Hashed lists are counted once they are padded. No item hashes to 0, so the zeros are the padding.
        return replace(column, list_lengths=_means_of(samples, lambda s: (s.ids[at] - s.zeros[at]) / s.rows))
    lengths = _per_row(figures.get("items", {}), whole) or _means_of(
        samples, lambda each: each.ids[at] / each.rows
    )
    return replace(column, list_lengths=lengths, longest_list=figures.get("longest"))


def _with_counts(column: CategoricalColumn, counts: SlotStatistics) -> CategoricalColumn:
    values = _occurrences(counts) + counts["missing"]
    return replace(
        column,
        frequency_limit=counts["frequency_limit"],
        distinct=counts["distinct"],
        missing_share=counts["missing"] / values if values else None,
        rare_share=counts["rare"] / values if values else None,
    )


def threshold_curve(counts: dict[str, SlotStatistics], slots: Sequence[Slot], width: int) -> list[Threshold]:
    """Compute a point for each limit at which a bin begins. `counts` are by a vocabulary's first slot."""
    if not counts:
        return []
    largest = max(
        (count for column in counts.values() for count in column["histogram"]["lowest_count"]), default=0
    )
    rounded = (digit * 10**power for power in range(2, len(str(largest))) for digit in range(2, 11))
    limits = [*range(1, EXACT_COUNTS + 1), *(limit for limit in rounded if limit <= largest)]
    sizes, curve = {slot.name: slot.cardinality for slot in slots}, []
    for limit in limits:
        kept = {name: _kept(column, sizes[name], limit) for name, column in counts.items()}
        _, occurrences, estimates = zip(*kept.values(), strict=True)
        changed = {name: 1 + counts[name].get("unknown", 0) + own[0] for name, own in kept.items()}
        coverage = _coverage(sum(occurrences), counts)
        curve.append(_point(limit, slots, sizes | changed, coverage, width, any(estimates)))
    return curve


def current_threshold(counts: dict[str, SlotStatistics], slots: Sequence[Slot], width: int) -> Threshold:
    limits = {column["frequency_limit"] for column in counts.values()}
    coverage = _coverage(sum(_occurrences(column) - column["rare"] for column in counts.values()), counts)
    sizes = {slot.name: slot.cardinality for slot in slots}
    return _point(limits.pop() if len(limits) == 1 else None, slots, sizes, coverage, width, False)


def _kept(column: SlotStatistics, size: int, limit: int) -> tuple[int, float, bool]:
    """Count the tokens that `limit` keeps and their occurrences, and say if the latter is an estimate."""
    histogram, cap, reserved = column["histogram"], column["max_cardinality"], 1 + column.get("unknown", 0)
    bins = zip(histogram["lowest_count"], histogram["tokens"], histogram["occurrences"], strict=True)
    kept = [each for each in bins if each[0] >= limit]
    tokens = sum(each[1] for each in kept)
    tokens = min(tokens, cap - reserved) if cap else tokens
    if tokens == size - reserved:
        return tokens, _occurrences(column) - column["rare"], False
    room, occurrences = tokens, 0
    for lowest_count, in_bin, own in reversed(kept):
        if room < in_bin:
            return tokens, occurrences + own * room / in_bin, room > 0 and own != in_bin * lowest_count
        room, occurrences = room - in_bin, occurrences + own
    return tokens, occurrences, False


def _occurrences(column: SlotStatistics) -> int:
    return sum(column["histogram"]["occurrences"])


def _coverage(kept: float, counts: dict[str, SlotStatistics]) -> float | None:
    present = sum(_occurrences(column) for column in counts.values())
    return kept / present if present else None


def _point(
    limit: int | None,
    slots: Sequence[Slot],
    sizes: dict[str, int],
    coverage: float | None,
    width: int,
    is_estimate: bool,
) -> Threshold:
    """Slots that share a vocabulary share one table, which has the size of the first."""
    firsts = table_owners(slots)
    cardinalities = [sizes[slots[first].name] for first in firsts]
    rows = sum(cardinalities[first] for first in set(firsts))
    return Threshold(limit, rows, rows * width * _WEIGHT_BYTES / 1e9, coverage, cardinalities, is_estimate)
