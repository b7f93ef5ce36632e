"""TFRecord files of one Example a row, as the ranking model of tensorflow/models reads them.

That reader drops ids of 0. So every id is stored plus one, and short lists are filled up with 0.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transcode.batch import Batch, Ids, MultiHot, Schema
from transcode.formats import base
from transcode.formats.crc32c import compute_crcs
from transcode.formats.files import Part, Piece, whole_file
from transcode.formats.ragged import first_fault, padded, require_paddable, unpadded
from transcode.formats.ranges import FixedRecords
from transcode.formats.registry import FORMATS
from transcode.formats.tf_example import (
    ExampleLayout,
    ExampleWriter,
    Values,
    example_layout,
    first_damaged,
    take_values,
)

_STEP_VALUES = 1 << 17


class Writer(base.FormatWriter):
    suffix = "tfrecord"

    def check_schema(self) -> None:
        require_paddable(self.format, self.schema)

    @property
    def bytes_per_row(self) -> int:
        return record_layout(self.schema).places.record_bytes

    def dtypes(self) -> tuple[str, str, Sequence[str]]:
        return "int64", *super().dtypes()[1:]

    def write(self, part: Part, batches: Iterable[Batch]) -> list[Piece]:
        layout = record_layout(self.schema)
        places = layout.places
        # Odd, to spread over cache sets.
        step = _STEP_VALUES // (len(places.integers) + len(places.floats)) | 1
        integers = np.empty((len(places.integers), step), np.int64)
        with whole_file(self.folder, part.file_name(self.suffix)) as file:
            examples = ExampleWriter(layout, file.write)
            for row, batch in base.in_steps(part, batches, step):
                integers[0, : len(batch)] = self.clicks(batch, part.split, row)[:, 0]
                self._fill_ids(batch, integers[1:, : len(batch)])
                examples.write(np.require(batch.dense, np.float32, ["C", "W", "A"]), integers)
        return [file.piece]

    def _fill_ids(self, batch: Batch, integers: NDArray[np.int64]) -> None:
        at = 0
        for slot, ids in zip(self.schema.slots, batch.ids, strict=True):
            if isinstance(ids, MultiHot):
                shifted = MultiHot(ids.values.astype(np.int64) + 1, ids.offsets)
                integers[at : at + slot.max_hot] = padded(shifted, slot.max_hot).T
            else:
                np.add(ids, 1, out=integers[at], dtype=np.int64, casting="unsafe")
            at += slot.max_hot


class Reader(base.FormatReader):
    @property
    def rows(self) -> int:
        return self._records.rows

    def read(self, start: int, stop: int, size: int) -> Iterator[Batch]:
        for first in range(start, stop, size):
            floats, integers = self._values(first, min(size, stop - first))
            ids: list[Ids] = []
            at = 1
            for slot in self.schema.slots:
                if slot.is_one_hot:
                    ids.append(integers[at] - 1)
                else:
                    lists = unpadded(integers[at : at + slot.max_hot].T)
                    ids.append(MultiHot(lists.values - 1, lists.offsets))
                if fault := first_fault(slot, ids[-1]):
                    raise self._records.fault(first + fault[0], fault[1])
                at += slot.max_hot
            yield Batch(integers[:1].T.astype(np.float32), floats, tuple(ids))

    def _values(self, start: int, count: int) -> tuple[NDArray[np.float32], NDArray[Any]]:
        """Read and check some records; gives floats [rows, n] and integers [n, rows]."""
        layout, held = self._layout, self._layout.buffer_rows
        floats = np.empty((count, len(layout.places.floats)), np.float32)
        integers = np.empty((len(layout.places.integers), count + 8), np.int64)  # off a power of two
        for first in range(0, count, held):
            rows = min(held, count - first)
            records, crcs = (
                self._records.read(start + first, start + first + rows).ravel(),
                np.empty(rows, np.int64),
            )
            compute_crcs(records, layout.places.record_bytes, layout.crc, crcs)
            if (row := first_damaged(records, crcs, layout.template, layout.fixed_bits)) < rows:
                cause = "bad checksum or layout; the file is damaged, or clickprep did not write it from this spec"
                raise self._records.fault(start + first + row, cause)
            take_values(records, first, rows, layout.places, floats, integers)
        return floats, integers[:, :count]

    @cached_property
    def _layout(self) -> ExampleLayout:
        self.require_one_chunk()
        base.require_held(FORMATS["tfrecord"], self.schema)
        require_paddable(FORMATS["tfrecord"], self.schema)
        return record_layout(self.schema)

    @cached_property
    def _records(self) -> FixedRecords:
        advice = ", or clickprep did not write it from this spec"
        return FixedRecords(self.files, np.dtype(np.uint8), self._layout.places.record_bytes, advice)


@lru_cache(maxsize=4)
def record_layout(schema: Schema) -> ExampleLayout:
    """Give the features the names that the ranking model reads, which number them as Criteo does."""
    features = [Values.integers("label", 1, 1)]
    features += [Values.floats(f"dense-feature-{i + 1}", 1) for i in range(len(schema.dense))]
    for number, slot in enumerate(schema.slots, len(schema.dense) + 1):
        features.append(Values.integers(f"sparse-feature-{number}", int(slot.max_hot), int(slot.cardinality)))
    return example_layout(features)
