"""HugeCTR's Raw: one headerless file of records of one size."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.errors import InputError
from transcode.batch import Batch, Ids, MultiHot, Schema
from transcode.formats import base
from transcode.formats.files import Part, Piece, SharedRange
from transcode.formats.options import FormatOptions
from transcode.formats.ragged import first_fault, in_steps
from transcode.formats.ranges import FixedRecords, file_size
from transcode.formats.records import Packer, RecordShape
from transcode.formats.registry import FORMATS, Holds

_INT32_MAX = 2**31 - 1
_MOST_LABEL = 2**24  # larger integers are not exact as float32
_SMALLEST_FLOAT_BITS = 1 << 23  # of a normal float32; smaller words other than 0 are integers
_TILE_WORDS = 1 << 16
_SAMPLE_ROWS = 4096


def _key_type(options: FormatOptions) -> np.dtype[Any]:
    """Only HugeCTR's multi-hot reader, which takes the int-label layout, has unsigned keys."""
    if options.key_bits == 64:
        return np.dtype(np.int64)
    return np.dtype(np.uint32 if options.raw_layout == "int-label" else np.int32)


def _record_bytes(schema: Schema, options: FormatOptions) -> int:
    return RecordShape.of(schema, options, is_counted=False).size(schema.most_ids)


def _logged(counts: NDArray[Any]) -> NDArray[np.float32]:
    """Take ln(x + 1), as HugeCTR does of integer dense values."""
    logged: NDArray[np.float32] = np.log(counts + 1.0).astype(np.float32)
    return logged


class Writer(base.FormatWriter):
    def check_schema(self) -> None:
        if self.options.raw_layout == "float" and self.options.key_bits == 64:
            raise InputError("HugeCTR reads float Raw with 32-bit keys only; add --raw-layout int-label")
        for slot in self.schema.slots:
            if self.options.raw_layout == "float" and not slot.is_one_hot:
                raise InputError(
                    f"{slot.name} is multi-hot, which HugeCTR reads with int32 labels only; "
                    "pass --raw-layout int-label"
                )
        self.require_keys_fit("pass --raw-layout int-label --key-bits 64")

    @property
    def key_type(self) -> np.dtype[Any]:
        return _key_type(self.options)

    @property
    def bytes_per_row(self) -> int:
        return _record_bytes(self.schema, self.options)

    def dtypes(self) -> tuple[str, str, Sequence[str]]:
        labels = "float32" if self.options.raw_layout == "float" else "int32"
        dense = "int32" if self.options.raw_layout == "int" else self.format.dense_type
        return labels, dense, [self.key_type.name] * len(self.schema.slots)

    def file_names(self, split: str, parts: Sequence[Part]) -> list[str]:
        return [f"{split}/data.bin"]

    def write(self, part: Part, batches: Iterable[Batch]) -> list[Piece]:
        packer = Packer(self.schema, self.options, is_counted=False)
        file = SharedRange(self.folder, f"{part.split}/data.bin", part.start * self.bytes_per_row)
        layout = self.options.raw_layout
        for row, batch in in_steps(batches, packer.step, part.start):
            labels = batch.labels if layout == "float" else self._integer_labels(batch, part.split, row)
            dense = self._integer_dense(batch, part.split, row) if layout == "int" else batch.dense
            file.write(packer.pack(labels, dense, batch.ids)[0])
        return [file.piece]

    def _integer_labels(self, batch: Batch, split: str, row: int) -> NDArray[np.int32]:
        bad = (np.rint(batch.labels) != batch.labels) | (np.abs(batch.labels) > _MOST_LABEL)
        if bad.any():
            advice = self.advice(Holds.FLOAT_LABELS)
            cause = f"but the {self.options.raw_layout} layout holds whole labels only; {advice}"
            base.refuse_values(bad, batch.labels, self.schema.labels, split, row, cause)
        return batch.labels.astype(np.int32)

    def _integer_dense(self, batch: Batch, split: str, row: int) -> NDArray[np.int32]:
        """Invert ln(x + 1), and refuse values that no integer x gives back."""
        with np.errstate(over="ignore", invalid="ignore"):
            counts = np.clip(np.rint(np.exp(batch.dense, dtype=np.float64)) - 1, 0, _INT32_MAX)
            read_back = _logged(counts)
            bad = read_back != batch.dense
            if bad.any():  # the value may come from another logarithm's last bit, or from split-binary
                bad = ~(np.abs(read_back - batch.dense) <= np.spacing(read_back))
                bad &= read_back.astype(np.float16) != batch.dense
        cause = "which is not ln(x + 1) of an int32 x, as the int layout needs; pass --raw-layout int-label"
        base.refuse_values(bad, batch.dense, self.schema.dense, split, row, cause)
        integers: NDArray[np.int32] = counts.astype(np.int32)
        return integers


class Reader(base.FormatReader):
    @property
    def rows(self) -> int:
        return self._records.rows

    def read(self, start: int, stop: int, size: int) -> Iterator[Batch]:
        labels, numbers = len(self.schema.labels), len(self.schema.labels) + len(self.schema.dense)
        kind = _key_type(self.options)
        for first in range(start, stop, size):
            words = self._records.read(first, min(first + size, stop))
            # Before 1.23, NumPy cannot view a slice of the columns as a wider type.
            shape = len(words), self.schema.most_ids
            keys = np.ndarray(shape, kind, words, numbers * words.itemsize, (words.strides[0], kind.itemsize))
            ids = self._ids(keys, first)
            label_words, dense_words = words[:, :labels], words[:, labels:numbers]
            yield Batch(self._labels(label_words, first), self._dense(dense_words, first), ids)

    @cached_property
    def _records(self) -> FixedRecords:
        self.require_one_chunk()
        base.require_held(FORMATS["raw"], self.schema)
        words = _record_bytes(self.schema, self.options) // 4
        return FixedRecords(self.files, np.dtype(np.int32), words, ", or its dimensions are others")

    def _labels(self, stored: NDArray[np.int32], first: int) -> NDArray[np.float32]:
        words = stored.copy()
        is_float = self.options.raw_layout == "float"
        bad = (words > 0) & (words < _SMALLEST_FLOAT_BITS) if is_float else np.abs(words) > _MOST_LABEL
        if bad.any():
            kind = "a float32" if is_float else "an int32"
            cause = f"the label is not {kind}; the file is damaged, or has another layout or other dimensions"
            raise self._records.fault(first + int(np.argwhere(bad)[0, 0]), cause)
        return words.view(np.float32) if is_float else words.astype(np.float32)

    def _dense(self, words: NDArray[np.int32], first: int) -> NDArray[np.float32]:
        if self.options.raw_layout != "int":
            return words.copy().view(np.float32)
        if (words < 0).any():
            row, column = np.argwhere(words < 0)[0]
            cause = f"{self.schema.dense[column]} holds {words[row, column]}, whose ln(x + 1) is not finite"
            raise self._records.fault(first + int(row), cause)
        return _logged(words)

    def _ids(self, keys: NDArray[Any], first: int) -> tuple[Ids, ...]:
        rows, slots = len(keys), self.schema.slots
        id_type = np.int32 if keys.dtype == np.int32 else np.int64
        columns = [np.empty((rows, slot.max_hot), id_type) for slot in slots]
        edges = np.cumsum([0, *(slot.max_hot for slot in slots)]).tolist()
        tile = _TILE_WORDS // max(keys.shape[1], 1) + 1  # each slot is taken while the records are in cache
        for row in range(0, rows, tile):
            for index, column in enumerate(columns):
                column[row : row + tile] = keys[row : row + tile, edges[index] : edges[index + 1]]
        ids: list[Ids] = []
        offsets = base.key_offsets(self.schema, self.options)
        for slot, column, offset in zip(slots, columns, offsets, strict=True):
            values = column.reshape(-1) - np.int64(offset) if offset else column.reshape(-1)
            ids.append(values if slot.is_one_hot else MultiHot(values, np.arange(rows + 1) * slot.max_hot))
            if fault := first_fault(slot, ids[-1]):
                raise self._records.fault(first + fault[0], fault[1])
        return tuple(ids)


def guessed_layout(path: Path, names: Schema, key_words: int) -> str:
    """Guess the layout from the first records: small integers would be absurdly tiny as floats."""
    labels, numbers = len(names.labels), len(names.labels) + len(names.dense)
    width = numbers + key_words
    rows = min(file_size(path) // (4 * width), _SAMPLE_ROWS, 1 + (1 << 22) // width)
    words = np.fromfile(path, np.int32, rows * width).reshape(rows, width)

    def holds_integers(values: Any) -> bool:
        return bool(2 * ((values != 0) & (np.abs(values) < _SMALLEST_FLOAT_BITS)).sum() > (values != 0).sum())

    if holds_integers(words[:, labels:numbers]):
        return "int"
    return "int-label" if holds_integers(words[:, :labels]) else "float"
