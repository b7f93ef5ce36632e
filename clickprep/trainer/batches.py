"""Batches of tensors."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, from_numpy

from transcode.batch import Batch, MultiHot


class Bag(NamedTuple):
    """A multi-hot slot: row r holds values[offsets[r]:offsets[r + 1]]."""

    values: Tensor  # int64
    offsets: Tensor  # int64 [rows + 1]


class TorchBatch(NamedTuple):
    dense: Tensor  # float32 [rows, dense features]
    ids: Tensor  # int64 [rows, one-hot slots], each column contiguous
    multi_hot: tuple[Bag, ...]  # the other slots, in the schema's order
    labels: Tensor  # float32 [rows, labels]

    @property
    def weights(self) -> Tensor | None:
        """Always None. It is not a field, so that a batch without weights unpacks into four values."""
        return None

    def to(self, device: torch.device | str) -> TorchBatch:
        bags = tuple(Bag(_moved(bag.values, device), _moved(bag.offsets, device)) for bag in self.multi_hot)
        return TorchBatch(
            _moved(self.dense, device), _moved(self.ids, device), bags, _moved(self.labels, device)
        )


class WeightedBatch(NamedTuple):
    """A TorchBatch of a dataset whose rows have weights."""

    dense: Tensor
    ids: Tensor
    multi_hot: tuple[Bag, ...]
    labels: Tensor
    weights: Tensor  # float32 [rows]

    def to(self, device: torch.device | str) -> WeightedBatch:
        return WeightedBatch(*TorchBatch(*self[:4]).to(device), _moved(self.weights, device))


AnyBatch = TorchBatch | WeightedBatch


def batches_of(rows: Batch, size: int) -> list[AnyBatch]:
    """Cut rows into batches of `size`; the last may be short."""
    whole = len(rows) - len(rows) % size
    batches = _equal_batches(rows.rows(0, whole), size) if whole else []
    if whole < len(rows):
        batches += _equal_batches(rows.rows(whole, len(rows)), len(rows) - whole)
    return batches


def _equal_batches(rows: Batch, size: int) -> list[AnyBatch]:
    """Widen each slot's ids in one call for all batches: a call for each small batch would be slow."""
    columns = [column for column in rows.ids if not isinstance(column, MultiHot)]
    lists = [column for column in rows.ids if isinstance(column, MultiHot)]
    ids = np.empty((len(rows) // size, len(columns), size), np.int64)
    for slot, column in enumerate(columns):
        ids[:, slot] = column.reshape(-1, size)
    dense, labels = _floats(rows.dense), _floats(rows.labels)
    weights = None if rows.weights is None else _floats(rows.weights)
    batches: list[AnyBatch] = []
    # Arrays are sliced, not tensors: a DataLoader worker would send a tensor's whole storage with each slice.
    for start, own_ids in zip(range(0, len(rows), size), ids, strict=True):
        here = slice(start, start + size)
        bags = tuple(_bag(column.rows(start, start + size)) for column in lists)
        batch = TorchBatch(from_numpy(dense[here]), from_numpy(own_ids.T), bags, from_numpy(labels[here]))
        batches.append(batch if weights is None else WeightedBatch(*batch, from_numpy(weights[here])))
    return batches


def _bag(column: MultiHot) -> Bag:
    return Bag(from_numpy(column.values.astype(np.int64)), from_numpy(column.offsets))


def _floats(values: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.require(values, np.float32, ["C", "W"])


def _moved(tensor: Tensor, device: torch.device | str) -> Tensor:
    return tensor.to(device, non_blocking=tensor.device.type == "cpu")
