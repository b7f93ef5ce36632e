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
        parts = sorted(parts, key=lambda own: -own.shuffled)
        weights = np.concatenate([own.weights for own in parts])
        return cls(
            parts[0].schema,
            concatenated([own.batch for own in parts]),
            weights,
            sum(own.shuffled for own in parts),
        )

    def label(self, at: int) -> Values:
        return Values.of(self.batch.labels[:, at], self.weights, self.shuffled)

    def dense(self, at: int, as_float16: bool = False) -> Values:
        values = np.ascontiguousarray(self.batch.dense[:, at])
        with np.errstate(over="ignore"):
            return Values.of(
                values.astype(np.float16).astype(np.float32) if as_float16 else values,
                self.weights,
                self.shuffled,
            )

    def ids(self, at: int) -> Values:
        return Values.of_ids(self.schema.slots[at], self.batch.ids[at], self.weights, self.shuffled)


@dataclass(frozen=True)
class SplitSample:
    rows: int
    is_partial: bool  # the split has more rows
    label_means: list[float | None]  # None is not finite
    are_binary: list[bool]
    weight_mean: float | None
    kept: SampledRows  # fewer rows, if they are wide
    ids: list[int]  # how many each slot holds
    zeros: list[int]  # and how many of them are 0
    extents: list[base.Extent]

    def zero_share(self, slot: int) -> float | None:
        return self.zeros[slot] / self.ids[slot] if self.ids[slot] else None


def take_sample(dataset: Dataset, split: str, most_rows: int) -> SplitSample:
    """Sample at most `most_rows` rows of a split that has some."""
    slots, wanted = dataset.schema.slots, min(most_rows, dataset.rows(split))
    rows, weights, kept = 0, 0.0, list[Batch]()
    sums, are_binary = np.zeros(len(dataset.schema.labels)), np.ones(len(dataset.schema.labels), bool)
    extents, zeros, totals = [base.Extent()] * len(slots), [0] * len(slots), [0] * len(slots)
    with progress(f"sampling {split}", wanted) as advance, np.errstate(invalid="ignore"):
        for batch in _sampled_batches(dataset, split, wanted):
            width = (batch.dense.size + sum(len(values_of(ids)) for ids in batch.ids)) / len(batch)
            share = MOST_KEPT_VALUES / max(width * wanted, MOST_KEPT_VALUES)
            # A copy, as a view would keep the whole batch.
            kept.append(copy.deepcopy(batch.rows(0, math.ceil(share * len(batch)))))
            rows += len(batch)
            sums += batch.labels.sum(axis=0, dtype=np.float64)
            are_binary &= ((batch.labels == 0) | (batch.labels == 1)).all(axis=0)
            if batch.weights is not None:
                weights += float(batch.weights.sum(dtype=np.float64))
            for at, ids in enumerate(batch.ids):
                extents[at] |= base.Extent.of(ids)
                totals[at] += len(values := values_of(ids))
                zeros[at] += len(values) - int(np.count_nonzero(values))
            advance(len(batch))
    *means, weight = (total / rows if np.isfinite(total) else None for total in (*sums.tolist(), weights))
    is_partial = rows < dataset.rows(split)
    return SplitSample(
        rows,
        is_partial,
        means,
        are_binary.tolist(),
        weight,
        _weighted(dataset, split, concatenated(kept)),
        totals,
        zeros,
        extents,
    )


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
        # Coming to a row would mean reading much of its file, so windows begin where files do.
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
