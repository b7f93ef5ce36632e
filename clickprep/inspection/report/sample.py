"""Figures from a bounded number of rows spread over a split, and its first rows with their ids decoded."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep.inspection.data_files import data_files
from clickprep.inspection.recorded import vocabularies_of
from clickprep.inspection.report.model import Distribution, Means, Row, Token
from clickprep_core.errors import InputError
from clickprep_core.progress import progress
from transcode.batch import Batch, Ids, MultiHot
from transcode.dataset import Dataset
from transcode.formats import base
from transcode.formats.ragged import values_of
from transcode.formats.registry import FORMATS

_WINDOWS = 32
MOST_SEEK_ROWS = 1 << 17
_MOST_DENSE_VALUES = 1 << 24
_BINS = 24


@dataclass(frozen=True)
class SplitSample:
    rows: int
    is_partial: bool  # the split has more rows
    label_means: list[float | None]  # None is not finite
    are_binary: list[bool]
    weight_mean: float | None
    dense: NDArray[np.float32]  # [rows, dense features]; thinned out if they would be too many
    ids: list[int]  # how many each slot holds
    zeros: list[int]  # and how many of them are 0
    extents: list[base.Extent]

    def zero_share(self, slot: int) -> float | None:
        return self.zeros[slot] / self.ids[slot] if self.ids[slot] else None


def take_sample(dataset: Dataset, split: str, most_rows: int) -> SplitSample:
    """Sample at most `most_rows` rows of a split that has some."""
    slots, wanted = dataset.schema.slots, min(most_rows, dataset.rows(split))
    stride = wanted * len(dataset.schema.dense) // _MOST_DENSE_VALUES + 1
    rows, weights, dense = 0, 0.0, [np.empty((0, len(dataset.schema.dense)), np.float32)]
    sums, are_binary = np.zeros(len(dataset.schema.labels)), np.ones(len(dataset.schema.labels), bool)
    extents, zeros, totals = [base.Extent()] * len(slots), [0] * len(slots), [0] * len(slots)
    with progress(f"sampling {split}", wanted) as advance, np.errstate(invalid="ignore"):
        for batch in _sampled_batches(dataset, split, wanted):
            dense.append(batch.dense[-rows % stride :: stride].copy())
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
        rows, is_partial, means, are_binary.tolist(), weight, np.concatenate(dense), totals, zeros, extents
    )


def means_of(samples: dict[str, SplitSample], figure: Callable[[SplitSample], float | None]) -> Means:
    by_split = {split: figure(sample) for split, sample in samples.items()}
    return Means(by_split, [split for split, sample in samples.items() if sample.is_partial])


def distribution_of(values: NDArray[np.float32]) -> Distribution | None:
    finite = values[np.isfinite(values)].astype(np.float64)
    if len(finite) == 0:
        return None
    low, high = float(finite.min()), float(finite.max())
    histogram = np.histogram(finite, _BINS)[0].tolist() if low < high else [len(finite)]
    return Distribution(low, float(np.median(finite)), float(finite.mean()), high, histogram)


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


def first_rows(dataset: Dataset, split: str, count: int, one_hot: Sequence[bool]) -> list[Row]:
    """Read and decode the first rows of a split that has some. `count` is at least 1."""
    count = min(count, dataset.rows(split))
    batch = next(dataset.batches(split, count, 0, count))
    ids = [_per_row(*each) for each in zip(batch.ids, one_hot, strict=True)]
    files = {slot.name: each.path for each in vocabularies_of(dataset) for slot in each.slots}
    tokens = []
    for slot, stored, column in zip(dataset.schema.slots, batch.ids, ids, strict=True):
        wanted = set(values_of(stored).tolist())
        known = _tokens(files[slot.name], wanted, slot.cardinality) if slot.name in files else {}
        tokens.append([_decoded(each, known) for each in column])
    return [
        Row(
            _numbers(batch.labels[row]),
            _numbers(batch.dense[row]),
            [column[row] for column in ids],
            [column[row] for column in tokens] if files else None,
            None if batch.weights is None else _numbers(batch.weights)[row],
        )
        for row in range(count)
    ]


def _per_row(ids: Ids, is_one_hot: bool) -> list[Any]:
    """List each row's id or ids. A slot of unstated hotness arrives as multi-hot even if it is one-hot."""
    if isinstance(ids, MultiHot) and not (is_one_hot and (np.diff(ids.offsets) == 1).all()):
        return [each.tolist() for each in np.split(ids.values, ids.offsets[1:-1])]
    return list(values_of(ids).tolist())


def _decoded(ids: int | list[int], tokens: dict[int, str]) -> Token | list[Token]:
    if isinstance(ids, list):
        return [tokens.get(each, each or None) for each in ids]
    return tokens.get(ids, ids or None)


def _numbers(values: NDArray[np.float32]) -> list[float | None]:
    """Convert to floats with the fewest digits that give the same float32."""
    return [float(str(value)) if math.isfinite(value) else None for value in values]


def _tokens(path: Path, ids: Collection[int], cardinality: int) -> dict[int, str]:
    """Look up the tokens of `ids`. Records are in the order of ids, so only their row groups are read."""
    from transcode.formats.parquet import opened  # only now is PyArrow needed

    records: dict[int, dict[str, Any]] = {}
    with opened(path) as file:
        # Ids below the first are for missing and unknown tokens. `verify` checks where the file begins.
        head = next(file.iter_batches(1, columns=["id"], use_threads=False), None)
        first = cardinality if head is None else head.to_pydict().get("id", [1])[0] or 1
        ids = [each for each in ids if each >= first]
        for group in range(file.num_row_groups):
            stop = first + file.metadata.row_group(group).num_rows
            if wanted := [each for each in ids if first <= each < stop]:
                table = file.read_row_group(group, ["token", "id"], use_threads=False)
                records |= {each: table.slice(each - first, 1).to_pydict() for each in wanted}
            first = stop
    for each in ids:
        if records.get(each, {}).get("id") != [each] or "token" not in records[each]:
            raise InputError(f"{path}: expected the token of id {each}; run `clickprep verify`")
    return {each: record["token"][0] for each, record in records.items()}
