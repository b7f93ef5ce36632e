"""A chunk: consecutive rows in the store, with tokens numbered within the chunk."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from preproc.engines.torch.devices import Device
from preproc.engines.torch.dictionary import Dictionary, NewDictionaries, entry_bounds
from preproc.engines.torch.store import Store, Stored
from preproc.engines.torch.tokens import Tokens, number_tokens
from preproc.work.receipts import TaskFolder

_NUMBER_TYPES = (torch.uint8, torch.int16, torch.int32)
ROW_BYTES = 16  # counted for each row beside its own, as even the narrowest gets a position in the shuffle


class DeviceRows(NamedTuple):
    """Rows whose tokens are still to be counted."""

    values: Tensor  # uint8 [rows, value bytes], as the FusedPlan makes them
    tokens: Tokens  # row after row
    tallies: NDArray[np.int64]
    is_from_shared_reader: bool

    @property
    def size(self) -> int:
        return self.values.nbytes + self.tokens.words.nbytes + ROW_BYTES * len(self.values)


@dataclass(frozen=True)
class TensorChunk:
    rows: int
    values: Stored
    numbers: tuple[Stored, ...]  # [columns of that type, rows] for each of _NUMBER_TYPES
    dictionaries: tuple[Dictionary, ...]
    tallies: NDArray[np.int64]
    shared_reader_rows: int

    @classmethod
    def count(
        cls,
        pieces: list[DeviceRows],
        columns: int,
        name: str,
        store: Store,
        device: Device,
        task: TaskFolder,
    ) -> TensorChunk:
        """Number and count the tokens of consecutive pieces, and store them as one chunk. It empties `pieces`."""
        tallies = np.sum([own.tallies for own in pieces], axis=0)
        shared_reader_rows = sum(len(own.values) for own in pieces if own.is_from_shared_reader)
        with device.turn:
            values = torch.cat([own.values for own in pieces])
            tokens = Tokens.joined([own.tokens for own in pieces])
            pieces.clear()
            numbers, dictionaries = _number(tokens, columns, device)
            del tokens
        return cls(
            len(values),
            store.put(values, f"values-{name}", device, task),
            tuple(store.put(own, f"numbers{own.element_size()}-{name}", device, task) for own in numbers),
            tuple(dictionaries.put(name, store, device, task)),
            tallies,
            shared_reader_rows,
        )

    @property
    def row_arrays(self) -> list[Stored]:
        return [self.values, *self.numbers]

    def load_values(self, store: Store, device: Device) -> Tensor:
        return store.load([self.values], torch.uint8, device).view(self.rows, len(self.values) // self.rows)

    def load_entries(self, store: Store, device: Device) -> Tensor:
        """int32 [columns, rows]: each token's place among the entries of all the chunk's dictionaries."""
        bounds = entry_bounds(self.dictionaries)
        entries = torch.empty((len(self.dictionaries), self.rows), dtype=torch.int32, device=device.place)
        for columns, stored, kind in zip(_columns_by_type(bounds), self.numbers, _NUMBER_TYPES, strict=True):
            if len(columns):
                entries[device.tensor(columns)] = store.load([stored], kind, device).view(-1, self.rows).int()
        return entries.add_(device.tensor(bounds[:-1].astype(np.int32))[:, None])


def _number(tokens: Tokens, columns: int, device: Device) -> tuple[list[Tensor], NewDictionaries]:
    """Give `TensorChunk.numbers`, and the dictionaries that they refer to."""
    numbered = number_tokens(tokens, columns)
    dictionaries = NewDictionaries.of(numbered)
    numbers = numbered.entries.sub_(numbered.bounds[:-1, None].int())
    by_type = zip(_columns_by_type(dictionaries.bounds[:, 0]), _NUMBER_TYPES, strict=True)
    return [numbers[device.tensor(own)].to(kind) for own, kind in by_type], dictionaries


def _columns_by_type(bounds: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    """For each of _NUMBER_TYPES, the columns for whose entries it is the narrowest."""
    types = np.searchsorted([torch.iinfo(kind).max + 1 for kind in _NUMBER_TYPES], np.diff(bounds))
    return [np.flatnonzero(types == at) for at in range(len(_NUMBER_TYPES))]
