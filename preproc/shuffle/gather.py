"""Runs back to batches, in their final order."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from clickprep_core.errors import ClickprepError
from clickprep_core.tasks import heartbeat
from preproc.shuffle import records as kernels
from preproc.shuffle.records import OVERRUN, TILE_ROWS, RecordLayout, ShufflePlan
from preproc.work.arena import Arena
from preproc.work.files import read_into
from transcode.batch import Batch, narrowest_id_type

_BATCH_BYTES = 12 << 20  # a usual bucket, as each column of a batch becomes one write


class Unpacker:
    """Turns records into batches of up to `rows` rows, in arrays that it reuses."""

    def __init__(self, layout: RecordLayout, rows: int, arena: Arena) -> None:
        self._offsets = layout.offsets
        self._tile = arena.empty(TILE_ROWS * layout.size + OVERRUN, np.uint8)
        types = [narrowest_id_type(cardinality) for cardinality in layout.cardinalities]
        sizes = np.array([kind.itemsize for kind in types], np.int64)
        spans = sizes * (rows + -rows % 64)  # keeps every column aligned
        self._columns = np.column_stack([np.cumsum(spans) - spans, sizes])
        self._ids = arena.empty(int(spans.sum()), np.uint8)
        self._id_views = [
            np.frombuffer(self._ids, kind, rows, at)
            for kind, at in zip(types, self._columns[:, 0], strict=True)
        ]
        self._features = layout.features
        self._values = arena.empty(rows * layout.features.value_bytes, np.uint8).reshape(rows, -1)

    def unpack(self, records: NDArray[np.uint8], order: NDArray[np.int32]) -> Batch:
        kernels.unpack(records, order, self._offsets, self._tile, self._values, self._ids, self._columns)
        rows = len(order)
        return self._features.batch(self._values[:rows], tuple(ids[:rows] for ids in self._id_views))


def gather(
    runs: Sequence[Path], plan: ShufflePlan, layout: RecordLayout, start: int, stop: int
) -> Iterator[Batch]:
    """The rows at positions start:stop, which begin and end buckets. Batches reuse their arrays."""
    most, size = max(plan.bucket_sizes(start, stop)), layout.size
    step = min(most, _BATCH_BYTES // (size + len(layout.cardinalities)))
    arena = Arena.of_thread("write")
    records, unpacker = arena.empty(most * size + OVERRUN, np.uint8), Unpacker(layout, step, arena)
    for rows in read_buckets(runs, plan, start, stop, records, size):
        order = np.full(rows, -1, np.int32)
        kernels.sort_by_place(records, size, order)
        require_each_row_once(order.min() >= 0)
        for at in range(0, rows, step):
            yield unpacker.unpack(records, order[at : at + step])


def read_buckets(
    runs: Sequence[Path], plan: ShufflePlan, start: int, stop: int, records: NDArray[np.uint8], size: int
) -> Iterator[int]:
    """Fill `records`, of `size` bytes each, with each bucket of positions start:stop in turn, and yield its rows."""
    first, sizes = int(np.searchsorted(plan.bounds, start)), plan.bucket_sizes(start, stop)
    starts = [read_into(run, 8 * first, np.empty(len(sizes) + 1, np.int64)).tolist() for run in runs]
    for bucket, rows in enumerate(sizes):
        require_each_row_once(sum(own[bucket + 1] - own[bucket] for own in starts) == rows)
        held = 0
        for run, own in zip(runs, starts, strict=True):
            target = records[held : held + size * (own[bucket + 1] - own[bucket])]
            held += len(read_into(run, plan.bounds.nbytes + size * own[bucket], target))
        yield rows
        heartbeat(rows)


def require_each_row_once(holds: bool | np.bool_) -> None:
    if not holds:
        raise ClickprepError("the engine lost or repeated rows; nothing was published")
