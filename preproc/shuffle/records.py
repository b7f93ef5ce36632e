"""Rows as fixed-size records, and the plan that says which bucket each goes to.

A record is 4 bytes for its place in its bucket, each id in as few bytes as its cardinality needs, then the
row's values.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.kernels.intrinsics import (
    copy_bytes,
    load32,
    load64,
    prefetch,
    store8,
    store16,
    store32,
    store64,
)
from clickprep_core.kernels.jit import inlined, kernel
from preproc.features.fused import FusedPlan
from transcode.batch import packed_id_bytes

OVERRUN = 4  # bytes after the last record, as ids of any width are moved as four
TILE_ROWS = 128
_AHEAD = 16  # records between a prefetch and its use
_GUIDES_PER_BUCKET = 32


@dataclass(frozen=True)
class RecordLayout:
    cardinalities: Sequence[int]
    features: FusedPlan

    @cached_property
    def offsets(self) -> NDArray[np.int64]:
        """[tokens + 1]: where each id starts, and then the values."""
        widths = (packed_id_bytes(cardinality - 1) for cardinality in self.cardinalities)
        return np.cumsum([4, *widths], dtype=np.int64)

    @cached_property
    def size(self) -> int:
        return int(self.offsets[-1]) + self.features.value_bytes


@dataclass(frozen=True)
class ShufflePlan:
    bounds: NDArray[np.int64]  # [buckets + 1], in positions
    shuffled_rows: int
    seed: int

    @property
    def buckets(self) -> int:
        return len(self.bounds) - 1

    def buckets_of(self, start: int, stop: int) -> range:
        """Find the buckets that make up positions start:stop."""
        return range(*np.searchsorted(self.bounds, (start, stop)).tolist())

    def bucket_sizes(self, start: int, stop: int) -> list[int]:
        buckets = self.buckets_of(start, stop)
        return np.diff(self.bounds[buckets.start : buckets.stop + 1]).tolist()  # type: ignore[no-any-return]

    def find_buckets(self, positions: NDArray[np.int64], buckets: NDArray[np.int32]) -> None:
        """Fill `buckets`, and turn the positions into places within them."""
        _find_buckets(positions, self.bounds, *self._guide, buckets)

    @cached_property
    def _guide(self) -> tuple[NDArray[np.intp], int]:
        total = int(self.bounds[-1])
        shift = (total // (_GUIDES_PER_BUCKET * len(self.bounds))).bit_length()
        return np.searchsorted(self.bounds, np.arange(0, total, 1 << shift), side="right") - 1, shift


@inlined
def _copy(target: NDArray[Any], to: int, source: NDArray[Any], start: int, size: int) -> None:
    """Copy in steps of 16 bytes, which for a record is quicker than a call to memcpy."""
    if size < 16:
        copy_bytes(target, to, source, start, size)
    else:
        for at in range(0, size, 16):
            copy_bytes(target, to + min(at, size - 16), source, start + min(at, size - 16), 16)


@inlined
def _fetch(records: NDArray[Any], at: int, size: int) -> None:
    for line in range(at, at + size + 63, 64):
        prefetch(records, min(line, at + size - 1))


@kernel
def _find_buckets(
    positions: NDArray[Any], bounds: NDArray[Any], guide: NDArray[Any], shift: int, buckets: NDArray[Any]
) -> None:
    """guide[p >> shift] is at or just before p's bucket."""
    for row in range(len(positions)):
        position = load64(positions, 8 * row)
        bucket = load64(guide, 8 * (position >> shift))
        while position >= load64(bounds, 8 * bucket + 8):
            bucket += 1
        store32(buckets, 4 * row, bucket)
        store64(positions, 8 * row, position - load64(bounds, 8 * bucket))


@kernel
def pack(
    places: NDArray[Any],
    values: NDArray[Any],
    ids: NDArray[Any],
    offsets: NDArray[Any],
    records: NDArray[Any],
) -> None:
    """Ids are stored as four bytes, from left to right, so each field overwrites the excess of the one before."""
    values_at, value_bytes = offsets[len(offsets) - 1], values.shape[1]
    size = values_at + value_bytes
    for first in range(0, len(places), TILE_ROWS):
        last = min(first + TILE_ROWS, len(places))
        for column in range(len(offsets) - 1):
            base, offset = 4 * column * ids.shape[1], offsets[column]
            for row in range(first, last):
                store32(records, row * size + offset, load32(ids, base + 4 * row))
        for row in range(first, last):
            store32(records, row * size, places[row])
            _copy(records, row * size + values_at, values, row * value_bytes, value_bytes)


@kernel
def take(records: NDArray[Any], size: int, order: NDArray[Any], target: NDArray[Any]) -> None:
    for row in range(len(order)):
        _fetch(records, size * load32(order, 4 * min(row + _AHEAD, len(order) - 1)), size)
        _copy(target, row * size, records, size * load32(order, 4 * row), size)


@kernel
def sort_by_place(records: NDArray[Any], size: int, order: NDArray[Any]) -> None:
    for row in range(len(order)):
        place = load32(records, row * size)
        if place < len(order):
            order[place] = row


@kernel
def unpack(
    records: NDArray[Any],
    order: NDArray[Any],
    offsets: NDArray[Any],
    tile: NDArray[Any],
    values: NDArray[Any],
    ids: NDArray[Any],
    columns: NDArray[Any],
) -> None:
    """`ids` is bytes. `columns` [tokens, 2] has each one's start in `ids`, and its item size."""
    values_at, value_bytes = offsets[len(offsets) - 1], values.shape[1]
    size = values_at + value_bytes
    for first in range(0, len(order), TILE_ROWS):
        rows = min(TILE_ROWS, len(order) - first)
        for row in range(first, first + rows):
            _fetch(records, size * load32(order, 4 * min(row + _AHEAD, len(order) - 1)), size)
            at = size * load32(order, 4 * row)
            _copy(tile, (row - first) * values_at, records, at, values_at)
            _copy(values, row * value_bytes, records, at + values_at, value_bytes)
        for column in range(len(offsets) - 1):
            width, offset = columns[column, 1], offsets[column]
            base, mask = columns[column, 0] + width * first, (1 << 8 * (offsets[column + 1] - offset)) - 1
            if width == 1:
                for row in range(rows):
                    store8(ids, base + row, load32(tile, row * values_at + offset) & mask)
            elif width == 2:
                for row in range(rows):
                    store16(ids, base + 2 * row, load32(tile, row * values_at + offset) & mask)
            else:
                for row in range(rows):
                    store32(ids, base + 4 * row, load32(tile, row * values_at + offset) & mask)
