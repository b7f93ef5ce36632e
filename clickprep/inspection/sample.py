"""A bounded number of rows, spread over a split."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from clickprep.inspection.data_files import data_files
from clickprep.inspection.drift import Values
from clickprep_core.progress import progress
from transcode.batch import Batch, Schema
from transcode.dataset import Dataset
from transcode.formats import base
from transcode.formats.ragged import concatenated, values_of
from transcode.formats.registry import FORMATS

_WINDOWS = 32
MOST_SEEK_ROWS = 1 << 17
MOST_KEPT_VALUES = 1 << 23  # numbers and ids, of each split


@dataclass(frozen=True)
class SampledRows:
    schema: Schema
    batch: Batch
    weights: NDArray[np.float64]  # how many rows of the logs each stands for, before `negatives`
    shuffled: int  # how many of the first rows are not in the logs' order

    @classmethod
    def joined(cls, parts: Sequence[SampledRows]) -> SampledRows:
        parts = sorted(parts, key=lambda part: -part.shuffled)
        batch = concatenated([part.batch for part in parts])
        weights = np.concatenate([part.weights for part in parts])
        return cls(parts[0].schema, batch, weights, sum(part.shuffled for part in parts))

    def label(self, at: int) -> Values:
        return Values.of(self.batch.labels[:, at], self.weights, self.shuffled)

    def dense(self, at: int, as_float16: bool = False) -> Values:
        values = np.ascontiguousarray(self.batch.dense[:, at])
        if as_float16:
            with np.errstate(over="ignore"):
                values = values.astype(np.float16).astype(np.float32)
        return Values.of(values, self.weights, self.shuffled)

    def ids(self, at: int) -> Values:
        return Values.of_ids(self.schema.slots[at], self.batch.ids[at], self.weights, self.shuffled)


class SplitSample:
    """Figures of at most `most_rows` rows of a split that has some, and as many of these rows as fit."""

    def __init__(self, dataset: Dataset, split: str, most_rows: int) -> None:
        labels, slots = len(dataset.schema.labels), len(dataset.schema.slots)
        self.rows, self._weight_sum = 0, 0.0
        self._label_sums, self.are_binary = np.zeros(labels), np.ones(labels, bool)
        self.ids, self.zeros = [0] * slots, [0] * slots  # how many ids each slot holds, and how many are 0
        self.extents = [base.Extent()] * slots
        wanted, kept = min(most_rows, dataset.rows(split)), []
        with progress(f"sampling {split}", wanted) as advance, np.errstate(invalid="ignore"):
            for batch in _sampled_batches(dataset, split, wanted):
                self._count(batch)
                width = (batch.dense.size + sum(len(values_of(ids)) for ids in batch.ids)) / len(batch)
                share = MOST_KEPT_VALUES / max(width * wanted, MOST_KEPT_VALUES)
                # A copy, as a view would keep the whole batch.
                kept.append(copy.deepcopy(batch.rows(0, math.ceil(share * len(batch)))))
                advance(len(batch))
        self.is_partial = self.rows < dataset.rows(split)
        self.kept = _weighted(dataset, split, concatenated(kept))

    def _count(self, batch: Batch) -> None:
        self.rows += len(batch)
        self._label_sums += batch.labels.sum(axis=0, dtype=np.float64)
        self.are_binary &= ((batch.labels == 0) | (batch.labels == 1)).all(axis=0)
        if batch.weights is not None:
            self._weight_sum += float(batch.weights.sum(dtype=np.float64))
        for at, ids in enumerate(batch.ids):
            self.extents[at] |= base.Extent.of(ids)
            self.ids[at] += len(values := values_of(ids))
            self.zeros[at] += len(values) - int(np.count_nonzero(values))

    def label_mean(self, label: int) -> float | None:
        return self._mean(float(self._label_sums[label]))

    def weight_mean(self) -> float | None:
        return self._mean(self._weight_sum)

    def zero_share(self, slot: int) -> float | None:
        return self.zeros[slot] / self.ids[slot] if self.ids[slot] else None

    def _mean(self, total: float) -> float | None:
        return total / self.rows if math.isfinite(total) else None


def _weighted(dataset: Dataset, split: str, batch: Batch) -> SampledRows:
    weights = np.full(len(batch), dataset.rows(split) / len(batch))
    if dataset.manifest and split == "train" and dataset.schema.labels:
        weights[batch.labels[:, 0] == 0] /= dataset.manifest.kept_negatives
    return SampledRows(dataset.schema, batch, weights, len(batch) if split == "train" else 0)


def _sampled_batches(dataset: Dataset, split: str, wanted: int) -> Iterator[Batch]:
    rows = dataset.rows(split)
    if wanted == rows:
        yield from dataset.batches(split, None)
    elif FORMATS[dataset.format].has_file_list and dataset.seek_rows(split) > MOST_SEEK_ROWS:
        # Seeking a row would mean reading much of its file, so windows begin where files do.
        readers = [file.reader for file in data_files(dataset, split) if file.reader.rows]
        for size, start in _windows(wanted, len(readers), min(_WINDOWS, len(readers))):
            reader = readers[start]
            yield from reader.read(0, min(size, reader.rows), base.read_rows(dataset.schema))
    else:
        taken = 0
        for size, skipped in _windows(wanted, rows - wanted, _WINDOWS):
            yield from dataset.batches(split, None, taken + skipped, taken + skipped + size)
            taken += size


def _windows(total: int, span: int, most: int) -> Iterator[tuple[int, int]]:
    """Divide `total` rows among at most `most` windows. Yield their sizes, and even positions in `span`."""
    count = min(most, total)
    for at in range(count):
        yield total * (at + 1) // count - total * at // count, span * (2 * at + 1) // (2 * count)
