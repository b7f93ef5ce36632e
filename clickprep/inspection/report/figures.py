"""A report's figures for each label and feature, and what each frequency limit would give."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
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

_WEIGHT_BYTES = 4  # float32
_BINS = 24


class ColumnFigures:
    """Takes each figure from the manifest if that has it, and otherwise from the splits' samples."""

    def __init__(
        self,
        schema: Schema,
        recorded: Recorded,
        samples: dict[str, SplitSample],
        whole_splits: dict[str, int],
    ) -> None:
        self.schema, self.recorded, self.samples = schema, recorded, samples
        self._whole_splits = whole_splits  # the rows of each split that the manifest's figures apply to
        self.slots = [self._sized(at, slot) for at, slot in enumerate(schema.slots)]

    def labels(self) -> list[LabelColumn]:
        return [self._label(at, name) for at, name in enumerate(self.schema.labels)]

    def weight(self) -> LabelColumn | None:
        name = self.schema.weight
        return None if name is None else LabelColumn(name, False, self._sampled(SplitSample.weight_mean))

    def dense(self, rows: int) -> list[DenseColumn]:
        """`rows` is how many the missing and clipped values were counted over."""
        sample, columns = next(iter(self.samples.values()), None), []
        for at, name in enumerate(self.schema.dense):
            values = sample.kept.dense(at).values if sample else np.empty(0, np.float32)
            figures, finite = self.recorded.dense.get(name, {}), values[np.isfinite(values)]
            missing = figures["missing"] / rows if rows and figures else None
            clipped = figures["clipped"] / rows if rows and figures else None
            source, non_finite = figures.get("column"), len(values) - len(finite)
            columns.append(DenseColumn(name, source, missing, clipped, non_finite, _distribution(finite)))
        return columns

    def categorical(self) -> list[CategoricalColumn]:
        return [self._categorical(at, self.slots[owner]) for at, owner in enumerate(table_owners(self.slots))]

    def _sized(self, at: int, slot: Slot) -> Slot:
        """Fill in a cardinality or a hotness that the spec leaves open."""
        extent = reduce(or_, (sample.extents[at] for sample in self.samples.values()), Extent())
        if slot.cardinality == ANY_CARDINALITY:
            slot = replace(slot, cardinality=extent.largest + 1)
        if (slot.min_hot, slot.max_hot) == ANY_HOTNESS:
            slot = replace(slot, min_hot=min(extent.min_hot, extent.max_hot), max_hot=extent.max_hot)
        return slot

    def _label(self, at: int, name: str) -> LabelColumn:
        looks_binary = all(sample.are_binary[at] for sample in self.samples.values())
        sampled, exact = (
            self._sampled(lambda sample: sample.label_mean(at)),
            self._exact(self.recorded.clicks),
        )
        means = Means(sampled.by_split | exact, [split for split in sampled.estimated if split not in exact])
        return LabelColumn(name, self.recorded.is_binary.get(name, looks_binary), means)

    def _categorical(self, at: int, owner: Slot) -> CategoricalColumn:
        """`owner` is the first slot with the same vocabulary, and has its counts."""
        slot, declared = self.slots[at], self.schema.slots[at]
        figures = self.recorded.slot(slot.name)
        zero_shares = self._sampled(lambda sample: sample.zero_share(at))
        unknown_shares = self._exact(figures.get("unknown_rows", {}))
        is_partial = bool(zero_shares.estimated)
        column = CategoricalColumn(
            name=slot.name,
            column=figures.get("column"),
            cardinality=slot.cardinality,
            min_hot=slot.min_hot,
            max_hot=slot.max_hot,
            cardinality_is_estimate=is_partial and slot.cardinality != declared.cardinality,
            hotness_is_estimate=is_partial and slot.max_hot != declared.max_hot,
            zero_share=next(iter(zero_shares.by_split.values()), None),
            shared_vocabulary=slot.vocabulary,
            unknown_ids=figures.get("unknown", 0) if figures else None,
            new_tokens=self.recorded.slot(owner.name).get("new_tokens"),
            unknown_shares=Means(unknown_shares, []) if unknown_shares else None,
            zero_shares=zero_shares,
        )
        if "longest" in figures or not slot.is_one_hot:
            column = self._with_lengths(column, at, figures)
        counts = self.recorded.counted.get(owner.name)
        return column if counts is None else _with_counts(column, counts)

    def _with_lengths(self, column: CategoricalColumn, at: int, figures: SlotStatistics) -> CategoricalColumn:
        if self.samples and "items" in figures and column.min_hot and "unknown_rows" not in figures:
            # Hashed lists are counted once they are padded. No item hashes to 0, so the zeros are the padding.
            return replace(column, list_lengths=self._sampled(lambda s: (s.ids[at] - s.zeros[at]) / s.rows))
        exact = self._exact(figures.get("items", {}))
        lengths = Means(exact, []) if exact else self._sampled(lambda sample: sample.ids[at] / sample.rows)
        return replace(column, list_lengths=lengths, longest_list=figures.get("longest"))

    def _sampled(self, mean_of: Callable[[SplitSample], float | None]) -> Means:
        by_split = {split: mean_of(sample) for split, sample in self.samples.items()}
        return Means(by_split, [split for split, sample in self.samples.items() if sample.is_partial])

    def _exact(self, totals: dict[str, int]) -> dict[str, float | None]:
        """Turn the manifest's totals for each split into means over its rows."""
        return {split: totals[split] / rows for split, rows in self._whole_splits.items() if split in totals}


def _distribution(finite: NDArray[np.float32]) -> Distribution | None:
    if len(finite) == 0:
        return None
    values = finite.astype(np.float64)
    low, high = float(values.min()), float(values.max())
    histogram = np.histogram(values, _BINS)[0].tolist() if low < high else [len(values)]
    return Distribution(low, float(np.median(values)), float(values.mean()), high, histogram)


def _with_counts(column: CategoricalColumn, counts: SlotStatistics) -> CategoricalColumn:
    values = _occurrences(counts) + counts["missing"]
    return replace(
        column,
        frequency_limit=counts["frequency_limit"],
        distinct=counts["distinct"],
        missing_share=counts["missing"] / values if values else None,
        rare_share=counts["rare"] / values if values else None,
    )


@dataclass(frozen=True)
class FrequencyLimits:
    """The sizes of the embedding tables, under the dataset's frequency limit and under others."""

    counts: dict[str, SlotStatistics]  # by a vocabulary's first slot
    slots: Sequence[Slot]
    embedding_dim: int

    def current(self) -> Threshold:
        limits = {counts["frequency_limit"] for counts in self.counts.values()}
        covered = sum(_occurrences(counts) - counts["rare"] for counts in self.counts.values())
        return self._point(limits.pop() if len(limits) == 1 else None, {}, covered, False)

    def curve(self) -> list[Threshold]:
        """Compute a point for each limit at which a bin of the histograms begins."""
        if not self.counts:
            return []
        bins = (counts["histogram"]["lowest_count"] for counts in self.counts.values())
        largest = max(chain.from_iterable(bins), default=0)
        rounded = (digit * 10**power for power in range(2, len(str(largest))) for digit in range(2, 11))
        sizes, curve = {slot.name: slot.cardinality for slot in self.slots}, []
        for limit in [*range(1, EXACT_COUNTS + 1), *(limit for limit in rounded if limit <= largest)]:
            kept = [_kept(counts, sizes[name], limit) for name, counts in self.counts.items()]
            cardinalities, covered, estimates = zip(*kept, strict=True)
            changed = dict(zip(self.counts, cardinalities, strict=True))
            curve.append(self._point(limit, changed, sum(covered), any(estimates)))
        return curve

    def _point(
        self, limit: int | None, changed: dict[str, int], covered: float, is_estimate: bool
    ) -> Threshold:
        """`changed` has other cardinalities than the slots' own. Slots that share a vocabulary share one table."""
        owners = table_owners(self.slots)
        cardinalities = [changed.get(self.slots[at].name, self.slots[at].cardinality) for at in owners]
        rows = sum(cardinalities[at] for at in set(owners))
        gigabytes = rows * self.embedding_dim * _WEIGHT_BYTES / 1e9
        present = sum(map(_occurrences, self.counts.values()))
        return Threshold(
            limit, rows, gigabytes, covered / present if present else None, cardinalities, is_estimate
        )


def _kept(counts: SlotStatistics, size: int, limit: int) -> tuple[int, float, bool]:
    """Give the cardinality under `limit`, the occurrences of its tokens, and whether these are an estimate."""
    histogram, cap, reserved = counts["histogram"], counts["max_cardinality"], 1 + counts.get("unknown", 0)
    bins = zip(histogram["lowest_count"], histogram["tokens"], histogram["occurrences"], strict=True)
    kept = [each for each in bins if each[0] >= limit]
    cardinality = reserved + sum(each[1] for each in kept)
    cardinality = min(cardinality, cap) if cap else cardinality
    if cardinality == size:
        return size, _occurrences(counts) - counts["rare"], False
    room, covered = cardinality - reserved, 0
    for lowest_count, tokens, occurrences in reversed(kept):
        if room < tokens:  # the cap cuts through this bin
            is_estimate = room > 0 and occurrences != tokens * lowest_count
            return cardinality, covered + occurrences * room / tokens, is_estimate
        room, covered = room - tokens, covered + occurrences
    return cardinality, covered, False


def _occurrences(counts: SlotStatistics) -> int:
    return sum(counts["histogram"]["occurrences"])
