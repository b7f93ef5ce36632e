"""The shuffle on the device. The order, the records and the runs are those of `preproc.shuffle`."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from preproc.engines.torch.chunk import ChunkArrays, TensorChunk
from preproc.engines.torch.devices import Devices, Staging, Stream
from preproc.engines.torch.encoding import EncodedTensorChunk
from preproc.shuffle.host import Scattered, read_buckets, require_each_row_once
from preproc.shuffle.permutation import encipher, low_bits_of, round_keys
from preproc.shuffle.records import RecordLayout, ShufflePlan
from preproc.work.receipts import TaskFolder
from preproc.work.sizing import group_by_size
from transcode.batch import Batch, narrowest_id_type

_ID_TYPES = {1: torch.int8, 2: torch.int16, 4: torch.int32}


@dataclass(frozen=True)
class DeviceShuffler:
    devices: Devices
    layout: RecordLayout

    def divide(self, part_rows: Sequence[int]) -> tuple[list[slice], int]:
        budget = self.devices.budget
        rows = budget.run_rows(self.layout.features.number_count + len(self.layout.cardinalities))
        return group_by_size(part_rows, min(rows, sum(part_rows) // budget.threads)), rows

    def scatter(self, parts: Sequence[EncodedTensorChunk], plan: ShufflePlan, task: TaskFolder) -> Scattered:
        """Consecutive chunks to one run."""
        with self.devices.staging() as staging, task.create("run") as append:
            with staging.lending():  # the run may overwrite these, as it is downloaded after their upload
                inputs = [(part.chunk, part.chunk.read(staging), part.read_ids(staging)) for part in parts]
            with self.devices.stream() as stream:
                run = stream.download(
                    staging, *_sorted_records(inputs, parts[0].first_ordinal, plan, self.layout, stream)
                )
            for array in run:
                append(array)
        return Scattered([task.final / "run"], np.sum([part.chunk.tallies for part in parts], axis=0))

    def gather(self, runs: Sequence[Path], plan: ShufflePlan, start: int, stop: int) -> Iterator[Batch]:
        """The rows at positions start:stop, a bucket at a time. Batches reuse their arrays."""
        size = self.layout.size
        with self.devices.staging() as staging:
            records = staging.empty(max(plan.bucket_sizes(start, stop)) * size, np.uint8)
            for rows in read_buckets(runs, plan, start, stop, records, size):
                with staging.lending():
                    with self.devices.stream() as stream:
                        batch = _unpack(
                            records[: rows * size].reshape(rows, size), self.layout, stream, staging
                        )
                    yield batch


def positions_of(ordinals: range, shuffled_rows: int, seed: int, device: torch.device) -> Tensor:
    """As `preproc.shuffle.permutation.positions_of`."""
    network = shuffled_rows, low_bits_of(shuffled_rows), round_keys(shuffled_rows, seed).tolist()
    positions = torch.arange(ordinals.start, ordinals.stop, device=device)
    moving = torch.arange(len(range(ordinals.start, min(ordinals.stop, shuffled_rows))), device=device)
    while len(moving):
        positions[moving] = moved = encipher(positions[moving], *network)
        moving = moving[moved >= shuffled_rows]
    return positions


def _sorted_records(
    inputs: Sequence[tuple[TensorChunk, ChunkArrays, NDArray[np.int32]]],
    first: int,
    plan: ShufflePlan,
    layout: RecordLayout,
    stream: Stream,
) -> tuple[Tensor, Tensor]:
    """Where each bucket starts, and the records by bucket."""
    sizes = [chunk.rows for chunk, _, _ in inputs]
    positions = positions_of(range(first, first + sum(sizes)), plan.shuffled_rows, plan.seed, stream.device)
    bounds = stream.upload(plan.bounds)
    buckets = torch.searchsorted(bounds, positions, right=True, out_int32=True).sub_(1)
    places = torch.split((positions - bounds[buckets]).int(), sizes)
    records = torch.cat([_pack(*own, at, layout, stream) for own, at in zip(inputs, places, strict=True)])
    buckets, order = buckets.sort()
    every_bucket = torch.arange(len(bounds), dtype=torch.int32, device=stream.device)
    return torch.searchsorted(buckets, every_bucket), records.index_select(0, order)


def _pack(
    chunk: TensorChunk,
    arrays: ChunkArrays,
    ids: NDArray[np.int32],
    places: Tensor,
    layout: RecordLayout,
    stream: Stream,
) -> Tensor:
    """uint8 [rows, record size]"""
    words = torch.cat([places[None], stream.upload(ids)[chunk.entries(arrays, stream)]])
    widths = np.diff(layout.offsets, prepend=0)
    used_bytes = np.flatnonzero(np.arange(4) < widths[:, None])
    packed = words.T.reshape(-1).view(torch.uint8).view(chunk.rows, -1)[:, stream.upload(used_bytes)]
    return torch.cat([packed, stream.upload(arrays.values)], 1)


def _unpack(bucket: NDArray[np.uint8], layout: RecordLayout, stream: Stream, staging: Staging) -> Batch:
    rows, records = len(bucket), stream.upload(bucket)
    places = _as(torch.int32, records[:, :4]).view(rows)
    order = torch.full((rows + 1,), -1, device=stream.device)  # the last takes any place that is out of range
    order[places.clamp_(0, rows)] = torch.arange(rows, device=stream.device)
    lowest, order = order[:rows].min(), order[:rows].clamp_(min=0)
    # A byte of 0 after each record fills up the ids that are stored narrower than their type.
    records = torch.nn.functional.pad(records.index_select(0, order), (0, 1))
    sizes = [narrowest_id_type(cardinality).itemsize for cardinality in layout.cardinalities]
    by_type = [
        _as(kind, records[:, stream.upload(_id_bytes(layout, sizes, size))]).T
        for size, kind in _ID_TYPES.items()
    ]
    least, values, *ids = stream.download(
        staging, lowest.view(1), records[:, int(layout.offsets[-1]) : -1], *by_type
    )
    require_each_row_once(least[0] >= 0)
    columns = {size: iter(own) for size, own in zip(_ID_TYPES, ids, strict=True)}
    return layout.features.batch(values, tuple(next(columns[size]) for size in sizes))


def _id_bytes(layout: RecordLayout, sizes: Sequence[int], size: int) -> NDArray[Any]:
    """For the columns whose ids end up in `size` bytes, where each of those bytes is in a padded record."""
    spans = [span for span, own in zip(pairwise(layout.offsets.tolist()), sizes, strict=True) if own == size]
    places = [at if at < stop else layout.size for start, stop in spans for at in range(start, start + size)]
    return np.array(places, np.int64)


def _as(dtype: torch.dtype, columns: Tensor) -> Tensor:
    """Columns of bytes as fewer columns of a wider type."""
    values = torch.empty(
        (len(columns), columns.shape[1] // dtype.itemsize), dtype=dtype, device=columns.device
    )
    values.view(-1).view(torch.uint8).view(columns.shape).copy_(columns)
    return values
