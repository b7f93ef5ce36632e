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

from clickprep_core.tasks import heartbeat
from preproc.engines.torch.budget import BUFFER_BYTES
from preproc.engines.torch.devices import Device, bytes_of, to_host
from preproc.engines.torch.encoding import EncodedTensorChunk
from preproc.engines.torch.store import Store, Stored
from preproc.shuffle.host import Scattered, locate_buckets, require_each_row_once
from preproc.shuffle.permutation import encipher, low_bits_of, round_keys
from preproc.shuffle.records import RecordLayout, ShufflePlan
from preproc.work.receipts import TaskFolder
from transcode.batch import Batch, narrowest_id_type

_ID_TYPES = {4: torch.int32, 2: torch.int16, 1: torch.int8}  # the widest first, which keeps all aligned
_RECORDS = "records"  # in the store. The run's file has only the starts of its buckets.


@dataclass(frozen=True)
class DeviceShuffler:
    store: Store
    layout: RecordLayout

    def divide(self, part_rows: Sequence[int]) -> tuple[list[slice], int]:
        """Each chunk becomes a run, on the device that keeps it."""
        fields = self.layout.features.number_count + len(self.layout.cardinalities)
        groups = [slice(at, at + 1) for at in range(len(part_rows))]
        return groups, self.store.devices.budget.bucket_rows(fields)

    def scatter(self, parts: Sequence[EncodedTensorChunk], plan: ShufflePlan, task: TaskFolder) -> Scattered:
        [part] = parts
        keeper = self.store.keeper(part.chunk.values)
        with self.store.devices.borrow(keeper) as device, task.create("run") as append:
            rows = part.load(device)
            with device.turn:
                starts, records = _sorted_records(*rows, part.first_ordinal, plan, self.layout, device)
                del rows
            append(to_host(starts))
            self.store.put(records, _RECORDS, device, task, made_from=part.chunk.row_arrays)
        return Scattered([task.final / "run"], part.chunk.tallies)

    def gather(self, runs: Sequence[Path], plan: ShufflePlan, start: int, stop: int) -> Iterator[Batch]:
        """The rows at positions start:stop, in batches that each fill, and reuse, one pinned buffer."""
        paths, size = [run.with_name(_RECORDS) for run in runs], self.layout.size
        sizes = [narrowest_id_type(cardinality).itemsize for cardinality in self.layout.cardinalities]
        step = BUFFER_BYTES // (sum(sizes) + self.layout.features.value_bytes)
        with self.store.devices.borrow() as device:
            for rows, spans in locate_buckets(runs, plan, start, stop):
                stored = [Stored(path, size, *span) for path, span in zip(paths, spans, strict=True)]
                records = self.store.load(stored, torch.uint8, device).view(rows, size)
                with device.turn:
                    ordered = torch.split(_in_order(records), step)
                    steps = [_columns(own, self.layout, sizes, device) for own in ordered]
                    del records, ordered
                for columns in steps:
                    for downloaded in device.download(columns):
                        yield _batch(downloaded, self.layout, sizes)
                heartbeat(rows)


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
    values: Tensor, ids: Tensor, first: int, plan: ShufflePlan, layout: RecordLayout, device: Device
) -> tuple[Tensor, Tensor]:
    """Give where each bucket starts, and the records by bucket. `first` is the first row's ordinal."""
    positions = positions_of(range(first, first + len(values)), plan.shuffled_rows, plan.seed, device.place)
    bounds = device.tensor(plan.bounds)
    buckets = torch.searchsorted(bounds, positions, right=True, out_int32=True).sub_(1)
    records = _pack((positions - bounds[buckets]).int(), values, ids, layout, device)
    buckets, order = buckets.sort()
    every_bucket = torch.arange(len(bounds), dtype=torch.int32, device=device.place)
    return torch.searchsorted(buckets, every_bucket), records.index_select(0, order)


def _pack(places: Tensor, values: Tensor, ids: Tensor, layout: RecordLayout, device: Device) -> Tensor:
    """uint8 [rows, record size]"""
    widths = np.diff(layout.offsets, prepend=0)
    used_bytes = np.flatnonzero(np.arange(4) < widths[:, None])
    words = bytes_of(torch.cat([places[None], ids]).T).view(len(places), -1)
    return torch.cat([words[:, device.tensor(used_bytes)], values], 1)


def _in_order(records: Tensor) -> Tensor:
    """Put each record of a bucket at the place that it names."""
    rows = len(records)
    places = bytes_of(records[:, :4].clone()).view(torch.int32)
    # The last item takes any place that is out of range.
    order = torch.full((rows + 1,), -1, device=records.device)
    order[places.clamp_(0, rows)] = torch.arange(rows, device=records.device)
    require_each_row_once(bool(order[:rows].min() >= 0))
    return records.index_select(0, order[:rows])


def _columns(records: Tensor, layout: RecordLayout, sizes: Sequence[int], device: Device) -> Tensor:
    """Give flat bytes: the columns of ids, by _ID_TYPES, and then the rows' values. `sizes` are the ids' bytes."""
    # A byte of 0 after each record fills up the ids that are stored narrower than their type.
    padded, pieces = torch.nn.functional.pad(records, (0, 1)), []
    for size, kind in _ID_TYPES.items():
        if size in sizes:
            ids = bytes_of(padded[:, device.tensor(_id_bytes(layout, sizes, size))]).view(kind)
            pieces.append(bytes_of(ids.view(len(records), -1).T))
    return torch.cat([*pieces, bytes_of(records[:, int(layout.offsets[-1]) :])])


def _batch(columns: NDArray[np.uint8], layout: RecordLayout, sizes: Sequence[int]) -> Batch:
    """Take apart what `_columns` gave."""
    rows = len(columns) // (sum(sizes) + layout.features.value_bytes)
    ids, at = {}, 0
    for column in sorted(range(len(sizes)), key=lambda column: -sizes[column]):
        ids[column] = columns[at : at + rows * sizes[column]].view(f"i{sizes[column]}")
        at += rows * sizes[column]
    return layout.features.batch(columns[at:].reshape(rows, -1), tuple(own for _, own in sorted(ids.items())))


def _id_bytes(layout: RecordLayout, sizes: Sequence[int], size: int) -> NDArray[Any]:
    """For the columns whose ids end up in `size` bytes, where each of those bytes is in a padded record."""
    spans = [span for span, own in zip(pairwise(layout.offsets.tolist()), sizes, strict=True) if own == size]
    places = [at if at < stop else layout.size for start, stop in spans for at in range(start, start + size)]
    return np.array(places, np.int64)
