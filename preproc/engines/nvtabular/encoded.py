"""One partition through the encoding Workflow, and its rows in scratch until they are shuffled."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from preproc.engines.clean_parquet import number_names
from preproc.engines.nvtabular.partitions import Partition, Spelling
from preproc.engines.nvtabular.vocabulary import ids_of_labels
from preproc.features.fused import FusedPlan, Values
from preproc.shuffle.host import EncodedRows
from preproc.work.receipts import TaskFolder, release

_BLOCK_ROWS = 1 << 15


@dataclass(frozen=True)
class EncodedPartition:
    """The file holds values, their tallies and ids as NumPy arrays, block after block."""

    file: Path
    first_ordinal: int
    rows: int

    def read(self) -> Iterator[EncodedRows]:
        with self.file.open("rb") as file:
            for start in range(0, self.rows, _BLOCK_ROWS):
                values, tallies, ids = (np.load(file) for _ in range(3))
                ordinals = self.first_ordinal + start + np.arange(len(values), dtype=np.int64)
                yield EncodedRows(ordinals, Values(values, tallies), ids)

    def release(self) -> None:
        release(self.file)


@dataclass(frozen=True)
class Encoder:
    features: FusedPlan
    spellings: dict[str, Spelling]
    vocabularies: dict[str, Path]
    device: str

    def encode(self, partition: Partition, folder: TaskFolder) -> EncodedPartition:
        from preproc.engines.nvtabular.workflows import transform

        names = number_names(self.features.number_count)
        table = partition.read([*names, *self.spellings], self.spellings)
        ids = np.empty((len(self.spellings), partition.rows), np.int32)
        if self.spellings:
            frame = transform(table.drop(names), self.vocabularies, self.device)
            for index, name in enumerate(self.spellings):
                ids[index] = ids_of_labels(frame[name].to_numpy())
        with (folder.draft / "rows").open("wb") as file:
            for start in range(0, partition.rows, _BLOCK_ROWS):
                block = table.slice(start, _BLOCK_ROWS)
                values = self.features.values_of_columns(
                    [block[name].to_numpy() for name in names], len(block)
                )
                for array in (*values, ids[:, start : start + _BLOCK_ROWS]):
                    np.save(file, np.ascontiguousarray(array))
        return EncodedPartition(folder.final / "rows", partition.first_ordinal, partition.rows)
