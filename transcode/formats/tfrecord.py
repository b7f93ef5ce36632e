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
from transcode.formats.files import Part, Piece, whole_file
from transcode.formats.ragged import first_fault, in_steps, padded, require_paddable, unpadded
from transcode.formats.ranges import FixedRecords
from transcode.formats.registry import FORMATS
from transcode.formats.tf_example import ExampleLayout, ExampleWriter, Values, example_layout, read_examples

_STEP_VALUES = 1 << 17
_OTHER_CAUSE = ", or clickprep did not write it from this spec"


class Writer(base.FormatWriter):
    suffix = "tfrecord"

    def check_schema(self) -> None:
        require_paddable(self.format, self.schema)

    @property
    def bytes_per_row(self) -> int:
        return _record_layout(self.schema).places.record_bytes

    def dtypes(self) -> tuple[str, str, Sequence[str]]:
        return "int64", *super().dtypes()[1:]

    def write(self, part: Part, batches: Iterable[Batch]) -> list[Piece]:
        layout = _record_layout(self.schema)
        places = layout.places
        # The step is odd, so that features do not share cache sets.
        step = _STEP_VALUES // (len(places.integers) + len(places.floats)) | 1
        integers = np.empty((len(places.integers), step), np.int64)
        with whole_file(self.folder, part.file_name(self.suffix)) as file:
            examples = ExampleWriter(layout, file.write)
            for row, batch in in_steps(batches, step, part.start):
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
        # Rows are padded, so that features do not share cache sets.
        integers = np.empty((len(layout.places.integers), count + 8), np.int64)
        for first in range(0, count, held):
            records = self._records.read(start + first, start + min(first + held, count))
            if (row := read_examples(layout, records, first, floats, integers)) is not None:
                cause = f"bad checksum or layout; the file is damaged{_OTHER_CAUSE}"
                raise self._records.fault(start + first + row, cause)
        return floats, integers[:, :count]

    @cached_property
    def _layout(self) -> ExampleLayout:
        self.require_one_chunk()
        base.require_held(FORMATS["tfrecord"], self.schema)
        require_paddable(FORMATS["tfrecord"], self.schema)
        return _record_layout(self.schema)

    @cached_property
    def _records(self) -> FixedRecords:
        return FixedRecords(self.files, np.dtype(np.uint8), self._layout.places.record_bytes, _OTHER_CAUSE)


@lru_cache(maxsize=4)
def _record_layout(schema: Schema) -> ExampleLayout:
    """Give the features the names that the ranking model reads, which number them as Criteo does."""
    features = [Values.integers("label", 1, 1)]
    features += [Values.floats(f"dense-feature-{i + 1}", 1) for i in range(len(schema.dense))]
    for number, slot in enumerate(schema.slots, len(schema.dense) + 1):
        features.append(Values.integers(f"sparse-feature-{number}", int(slot.max_hot), int(slot.cardinality)))
    return example_layout(features)
