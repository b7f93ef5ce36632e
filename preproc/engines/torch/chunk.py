"""A chunk: consecutive rows spilled to scratch, with tokens numbered within the chunk.

Its file holds the rows' values, then the columns whose numbers take 1, 2 and 4 bytes.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from preproc.engines.torch.devices import Staging, Stream
from preproc.engines.torch.dictionary import (
    Dictionaries,
    Dictionary,
    Tokens,
    dictionary_tensors,
    number_tokens,
)
from preproc.work.files import ScratchFile
from preproc.work.receipts import TaskFolder

_NUMBER_TYPES = ((torch.uint8, np.uint8), (torch.int16, np.int16), (torch.int32, np.int32))


@dataclass(frozen=True)
class ChunkArrays:
    """A chunk's rows on the host."""

    values: NDArray[np.uint8]  # [rows, value bytes]
    numbers: Sequence[NDArray[Any]]  # [columns of that type, rows] for each of _NUMBER_TYPES


@dataclass(frozen=True)
class TensorChunk:
    path: Path
    rows: int
    value_bytes: int
    tallies: NDArray[np.int64]
    dictionaries: tuple[Dictionary, ...]
    is_from_shared_reader: bool

    @property
    def bounds(self) -> list[int]:
        """[columns + 1]: where each column's entries start."""
        return [0, *(each.entries.stop for each in self.dictionaries)]

    def read(self, staging: Staging) -> ChunkArrays:
        shapes: list[tuple[tuple[int, int], Any]] = [((self.rows, self.value_bytes), np.uint8)]
        for columns, (_, kind) in zip(_columns_by_type(self.bounds), _NUMBER_TYPES, strict=True):
            shapes.append(((len(columns), self.rows), kind))
        arrays, offset = [], 0
        with ScratchFile(self.path) as file:
            for shape, dtype in shapes:
                arrays.append(file.read_into(offset, staging.empty(math.prod(shape), dtype)).reshape(shape))
                offset += arrays[-1].nbytes
        return ChunkArrays(arrays[0], arrays[1:])

    def entries(self, arrays: ChunkArrays, stream: Stream) -> Tensor:
        """int32 [columns, rows]: each token's place among the entries of all the chunk's dictionaries."""
        entries = torch.empty((len(self.dictionaries), self.rows), dtype=torch.int32, device=stream.device)
        for columns, numbers in zip(_columns_by_type(self.bounds), arrays.numbers, strict=True):
            entries[stream.upload(columns)] = stream.upload(numbers).int()
        return entries.add_(stream.upload(np.array(self.bounds[:-1], np.int32))[:, None])


@dataclass(frozen=True)
class NewChunk:
    arrays: ChunkArrays
    tallies: NDArray[np.int64]
    dictionaries: Dictionaries
    is_from_shared_reader: bool

    def write(self, task: TaskFolder, number: int) -> TensorChunk:
        rows_name, dictionaries_name = f"rows-{number}", f"dictionaries-{number}"
        rows, value_bytes = self.arrays.values.shape
        with task.create(rows_name) as append:
            for array in (self.arrays.values, *self.arrays.numbers):
                append(array)
        with task.create(dictionaries_name) as append:
            dictionaries = self.dictionaries.write(append, task.final / dictionaries_name)
        return TensorChunk(
            task.final / rows_name,
            rows,
            value_bytes,
            self.tallies.copy(),
            dictionaries,
            self.is_from_shared_reader,
        )


def count_tokens(
    tokens: Tokens, columns: int, rows: int, stream: Stream, staging: Staging
) -> tuple[list[NDArray[Any]], Dictionaries]:
    """`ChunkArrays.numbers` for tokens that come column after column, and the dictionaries that they refer to."""
    numbered = number_tokens(tokens, columns, rows)
    dictionaries = Dictionaries(*stream.download(staging, *dictionary_tensors(numbered)))
    numbers = numbered.entries.sub_(numbered.bounds[:-1, None].int())
    by_type = zip(_columns_by_type(dictionaries.bounds.tolist()), _NUMBER_TYPES, strict=True)
    narrow = [numbers[stream.upload(own)].to(kind) for own, (kind, _) in by_type]
    return stream.download(staging, *narrow), dictionaries


def _columns_by_type(bounds: Sequence[int]) -> list[NDArray[np.int64]]:
    largest = [stop - start - 1 for start, stop in pairwise(bounds)]
    types = np.searchsorted([np.iinfo(kind).max for _, kind in _NUMBER_TYPES], largest)
    return [np.flatnonzero(types == at) for at in range(len(_NUMBER_TYPES))]
