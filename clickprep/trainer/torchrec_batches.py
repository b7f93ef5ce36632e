"""The batches of a TorchDataset as TorchRec's models and training pipelines take them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import IterableDataset
from torchrec.datasets.utils import Batch  # type: ignore[import-not-found]
from torchrec.sparse.jagged_tensor import KeyedJaggedTensor  # type: ignore[import-not-found]

from clickprep.trainer.batches import AnyBatch
from clickprep_core.errors import InputError


@dataclass
class BatchWithWeights(Batch):  # type: ignore[misc]
    """TorchRec's Batch, which has no place of its own for the rows' weights."""

    weights: Tensor  # float32 [rows]

    def to(self, device: torch.device, non_blocking: bool = False) -> BatchWithWeights:
        weights = self.weights.to(device, non_blocking=non_blocking)
        return BatchWithWeights(**vars(super().to(device, non_blocking)), weights=weights)

    def pin_memory(self) -> BatchWithWeights:
        return BatchWithWeights(**vars(super().pin_memory()), weights=self.weights.pin_memory())

    def record_stream(self, stream: torch.Stream) -> None:
        super().record_stream(stream)
        self.weights.record_stream(stream)


class TorchRecBatches(IterableDataset[Any]):
    """Made by `for_torchrec` of `rows`, a TorchDataset. `keys` names the slots in the schema's order."""

    def __init__(self, rows: Any, keys: Sequence[str] | None, float_labels: bool) -> None:
        self._rows, self._float_labels, self.schema = rows, float_labels, rows.schema
        slots = self.schema.slots
        # NVIDIA's cat_0.bin is TorchRec's cat_0.
        self.keys = [slot.name.removesuffix(".bin") for slot in slots] if keys is None else list(keys)
        if not len(self.keys) == len(set(self.keys)) == len(slots):
            raise InputError(
                f"keys: give a different name to each of the {len(slots)} slots, not {self.keys}"
            )

    def __len__(self) -> int:
        return len(self._rows)

    def set_epoch(self, epoch: int) -> None:
        self._rows.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        for batch in self._rows:
            fields = batch.dense, self._sparse_features(batch), self._labels(batch.labels.squeeze(1))
            yield Batch(*fields) if batch.weights is None else BatchWithWeights(*fields, batch.weights)

    def _sparse_features(self, batch: AnyBatch) -> KeyedJaggedTensor:
        """Lay out the ids slot after slot, with the number that each row has in each slot."""
        rows, counts = len(batch.labels), [len(batch.labels)] * len(self.keys)
        lengths = torch.ones((len(self.keys), rows), dtype=torch.int32)
        values = batch.ids.T.reshape(-1)  # no copy
        if batch.multi_hot:
            columns, bags, pieces = iter(batch.ids.unbind(1)), iter(batch.multi_hot), []
            for index, slot in enumerate(self.schema.slots):
                ids, offsets = (next(columns), None) if slot.is_one_hot else next(bags)
                pieces.append(ids)
                if offsets is not None:
                    lengths[index], counts[index] = offsets.diff(), len(ids)
            values = torch.cat(pieces)
        return KeyedJaggedTensor(
            self.keys, values, lengths=lengths.view(-1), stride=rows, length_per_key=counts
        )

    def _labels(self, labels: Tensor) -> Tensor:
        if self._float_labels:
            return labels
        whole = labels.to(torch.int32)
        if (is_lost := whole != labels).any():
            raise InputError(f"the label {labels[is_lost][0]:g} does not fit int32; pass float_labels=True")
        return whole
