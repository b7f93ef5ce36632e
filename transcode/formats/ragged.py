"""Padding, checking, joining and cutting batches, whose slots may be one-hot or multi-hot."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.errors import InputError
from transcode.batch import Batch, Ids, MultiHot, Schema, Slot
from transcode.formats.base import UNKNOWN_CARDINALITY
from transcode.formats.registry import Format

MOST_PADDED_IDS = 1 << 16  # in a row


def values_of(ids: Ids) -> NDArray[np.integer[Any]]:
    return ids.values if isinstance(ids, MultiHot) else ids


def from_counts(values: NDArray[np.integer[Any]], counts: NDArray[np.integer[Any]]) -> MultiHot:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return MultiHot(values, offsets)


def column_of(slot: Slot, values: NDArray[np.integer[Any]], counts: NDArray[np.integer[Any]]) -> Ids:
    """Make a slot's column: plain ids if the slot and all counts are one-hot, else a MultiHot."""
    return values if slot.is_one_hot and (counts == 1).all() else from_counts(values, counts)


def padded(ids: MultiHot, length: int, filler: int = 0) -> NDArray[np.integer[Any]]:
    """Fill lists up to [rows, length]."""
    counts = np.diff(ids.offsets)
    table = np.full((len(counts), length), filler, ids.values.dtype)
    table[np.arange(length) < counts[:, None]] = ids.values
    return table


def unpadded(table: NDArray[np.integer[Any]]) -> MultiHot:
    """Take the lists in [rows, length] without their zeros."""
    is_id = table != 0
    return from_counts(table[is_id], is_id.sum(axis=1))


def require_paddable(format: Format, schema: Schema) -> None:
    if (total := schema.most_ids) > MOST_PADDED_IDS:
        longest = max(schema.slots, key=lambda slot: slot.max_hot)
        raise InputError(
            f"{format.name} pads lists to their full length, and a row of {total:,} ids is over its limit of "
            f"{MOST_PADDED_IDS:,}; shorten {longest.name} with `first: N` or `last: N`"
        )


def first_fault(slot: Slot, ids: Ids) -> tuple[int, str] | None:
    """Find a row that does not fit the slot's hotness or cardinality, and say why."""
    if isinstance(ids, MultiHot):
        counts = np.diff(ids.offsets)
        if (wrong := (counts < slot.min_hot) | (counts > slot.max_hot)).any():
            row = int(wrong.argmax())
            expected = slot.max_hot if slot.min_hot == slot.max_hot else f"{slot.min_hot} to {slot.max_hot}"
            return row, f"{slot.name} holds {counts[row]} ids, expected {expected}"
    values = values_of(ids)
    if (position := first_outside(values, slot.cardinality)) is None:
        return None
    row = int(np.searchsorted(ids.offsets, position, "right")) - 1 if isinstance(ids, MultiHot) else position
    return row, outside_cause(slot, values[position])


def first_outside(ids: NDArray[np.integer[Any]], cardinality: int) -> int | None:
    """The position of the first id that is not in [0, cardinality)."""
    # Seen as unsigned, negative ids are the largest, so one pass checks both ends.
    limit = min(cardinality - 1, np.iinfo(ids.dtype).max)
    unsigned = ids.view(f"u{ids.itemsize}")
    if len(ids) == 0 or int(unsigned.max()) <= limit:
        return None
    return int(np.argmax(unsigned > unsigned.dtype.type(limit)))


def outside_cause(slot: Slot, value: Any) -> str:
    if slot.cardinality == UNKNOWN_CARDINALITY:
        return f"{slot.name} holds id {value}; ids lie between 0 and 2^63 - 2"
    return f"{slot.name} holds id {value}, outside its cardinality of {slot.cardinality}"


def concatenated(batches: Sequence[Batch]) -> Batch:
    if len(batches) == 1:
        return batches[0]
    slots = tuple(_joined(column) for column in zip(*(batch.ids for batch in batches), strict=True))
    labels = np.concatenate([batch.labels for batch in batches])
    dense = np.concatenate([batch.dense for batch in batches])
    weights = [batch.weights for batch in batches if batch.weights is not None]
    return Batch(labels, dense, slots, np.concatenate(weights) if weights else None)


def _joined(column: Sequence[Ids]) -> Ids:
    values = np.concatenate([values_of(ids) for ids in column])
    counts = [np.diff(ids.offsets) for ids in column if isinstance(ids, MultiHot)]
    return from_counts(values, np.concatenate(counts)) if counts else values


def rebatched(batches: Iterable[Batch], size: int) -> Iterator[Batch]:
    """Regroup rows into batches of `size`; the last batch may be short."""
    held: list[Batch] = []
    room = size
    for batch in batches:
        start = 0
        while start < len(batch):
            taken = min(room, len(batch) - start)
            held.append(batch if taken == len(batch) else batch.rows(start, start + taken))
            start, room = start + taken, room - taken
            if room == 0:
                yield concatenated(held)
                held, room = [], size
    if held:
        yield concatenated(held)


def in_steps(batches: Iterable[Batch], size: int, position: int) -> Iterator[tuple[int, Batch]]:
    """Cut batches to at most `size` rows. Each comes with the position of its first row, from `position` on."""
    for batch in batches:
        for start in range(0, len(batch), size):
            yield position + start, batch if len(batch) <= size else batch.rows(start, start + size)
        position += len(batch)


def in_runs(batches: Iterable[Batch], lengths: Iterable[int]) -> Iterator[Iterator[Batch]]:
    """Cut a stream of batches into streams of so many rows each. Read each to its end before the next."""
    source = iter(batches)
    held = next(source)

    def take(rows: int) -> Iterator[Batch]:
        nonlocal held
        while rows:
            held = held if len(held) else next(source)
            batch, held = held.rows(0, rows), held.rows(min(rows, len(held)), len(held))
            rows -= len(batch)
            yield batch

    yield from map(take, lengths)
    next(source, None)  # lets the source check that no rows are left
