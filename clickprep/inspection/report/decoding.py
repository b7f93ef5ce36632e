"""Giving ids their tokens back: for a split's first rows, and for a feature's commonest ids."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep.inspection.recorded import vocabularies_of
from clickprep.inspection.report.model import Row, Token
from clickprep_core.errors import InputError
from transcode.batch import Ids, MultiHot, Slot
from transcode.dataset import Dataset
from transcode.formats.ragged import values_of


def tokens_of(dataset: Dataset, slot: Slot, ids: Collection[int]) -> dict[int, str]:
    """Look up those of the ids that have a token. Records are in id order, so only their row groups are read."""
    vocabulary = next((each for each in vocabularies_of(dataset) if slot in each.slots), None)
    if vocabulary is None:
        return {}
    from transcode.formats.parquet import opened  # only now is PyArrow needed

    records: dict[int, dict[str, Any]] = {}
    with opened(vocabulary.path) as file:
        first = vocabulary.first_id(file)
        ids = [each for each in ids if each >= first]
        for group in range(file.num_row_groups):
            stop = first + file.metadata.row_group(group).num_rows
            if wanted := [each for each in ids if first <= each < stop]:
                table = file.read_row_group(group, ["token", "id"], use_threads=False)
                records |= {each: table.slice(each - first, 1).to_pydict() for each in wanted}
            first = stop
    for each in ids:
        if records.get(each, {}).get("id") != [each] or "token" not in records[each]:
            raise InputError(f"{vocabulary.path}: expected the token of id {each}; run `clickprep verify`")
    return {each: record["token"][0] for each, record in records.items()}


def first_rows(dataset: Dataset, split: str, count: int, sized_slots: Sequence[Slot]) -> list[Row]:
    """Read and decode the first rows of a split that has some. `count` is at least 1."""
    count = min(count, dataset.rows(split))
    batch = next(dataset.batches(split, count, 0, count))
    ids = [_per_row(column, slot) for column, slot in zip(batch.ids, sized_slots, strict=True)]
    tokens = []
    for slot, stored, column in zip(dataset.schema.slots, batch.ids, ids, strict=True):
        known = tokens_of(dataset, slot, set(values_of(stored).tolist()))
        tokens.append([_decoded(each, known) for each in column])
    return [
        Row(
            _numbers(batch.labels[row]),
            _numbers(batch.dense[row]),
            [column[row] for column in ids],
            [column[row] for column in tokens] if vocabularies_of(dataset) else None,
            None if batch.weights is None else _numbers(batch.weights)[row],
        )
        for row in range(count)
    ]


def _per_row(ids: Ids, slot: Slot) -> list[Any]:
    """List each row's id or ids. A slot of unstated hotness arrives as multi-hot even if it is one-hot."""
    if isinstance(ids, MultiHot) and not (slot.is_one_hot and (np.diff(ids.offsets) == 1).all()):
        return [each.tolist() for each in np.split(ids.values, ids.offsets[1:-1])]
    return list(values_of(ids).tolist())


def _decoded(ids: int | list[int], tokens: dict[int, str]) -> Token | list[Token]:
    if isinstance(ids, list):
        return [tokens.get(each, each or None) for each in ids]
    return tokens.get(ids, ids or None)


def _numbers(values: NDArray[np.float32]) -> list[float | None]:
    """Convert to floats with the fewest digits that give the same float32."""
    return [float(str(value)) if math.isfinite(value) else None for value in values]
