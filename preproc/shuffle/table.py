"""A Batch and its carried columns as one Arrow record batch, whose rows can be moved together."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import lists_of, to_arrow, to_numpy
from preproc.features.feature import stored_list
from transcode.batch import Batch, MultiHot

CARRIED = "carried "


@dataclass(frozen=True)
class Table:
    columns: pa.RecordBatch

    @classmethod
    def of(cls, batch: Batch, carried: Mapping[str, pa.Array]) -> Table:
        columns = {"labels": _packed(batch.labels)}
        if batch.dense.shape[1]:
            columns["dense"] = _packed(batch.dense)
        if batch.weights is not None:
            columns["weights"] = to_arrow(batch.weights)
        for index, ids in enumerate(batch.ids):
            columns[f"ids {index}"] = (
                lists_of(ids.offsets.astype(np.int32), ids.values)
                if isinstance(ids, MultiHot)
                else to_arrow(ids)
            )
        columns |= {CARRIED + name: array for name, array in carried.items()}
        return cls(pa.RecordBatch.from_arrays(list(columns.values()), list(columns)))

    @staticmethod
    def is_carried(name: str) -> bool:
        return name.startswith(CARRIED)

    def __len__(self) -> int:
        return len(self.columns)

    def filter(self, is_kept: NDArray[np.bool_]) -> Table:
        return self if is_kept.all() else Table(self.columns.take(to_arrow(np.flatnonzero(is_kept))))

    def with_column(self, name: str, array: pa.Array) -> pa.RecordBatch:
        return pa.RecordBatch.from_arrays([*self.columns.columns, array], [*self.columns.schema.names, name])

    def as_batch(self) -> Batch:
        columns = dict(zip(self.columns.schema.names, self.columns.columns, strict=True))
        dense = _unpacked(columns["dense"]) if "dense" in columns else np.empty((len(self), 0), np.float32)
        slots = [array for name, array in columns.items() if name.startswith("ids ")]
        ids = tuple(
            stored_list(array) if pa.types.is_list(array.type) else to_numpy(array) for array in slots
        )
        weights = to_numpy(columns["weights"]) if "weights" in columns else None
        return Batch(_unpacked(columns["labels"]), dense, ids, weights)


def _packed(numbers: NDArray[np.float32]) -> pa.Array:
    """A row of numbers as one value, which Arrow moves with one copy."""
    return pa.Array.from_buffers(pa.binary(4 * numbers.shape[1]), len(numbers), [None, pa.py_buffer(numbers)])


def _unpacked(rows: pa.Array) -> NDArray[Any]:
    width = rows.type.byte_width // 4
    return np.frombuffer(rows.buffers()[1], np.float32, len(rows) * width, 4 * width * rows.offset).reshape(
        -1, width
    )
