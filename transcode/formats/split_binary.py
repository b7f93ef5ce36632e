"""NVIDIA DLRM's split binary: label.bin, numerical.bin and one file per categorical feature."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.errors import InputError
from feature_spec.model import Chunk
from transcode.batch import Batch, narrowest_id_type
from transcode.formats import base
from transcode.formats.files import Part, Piece, SharedRange
from transcode.formats.float16 import round_to_float16
from transcode.formats.ragged import in_steps
from transcode.formats.ranges import FixedRecords, TablesReader
from transcode.formats.registry import Holds

_STEP_VALUES = 1 << 21  # dense values converted at a time


class Writer(base.FormatWriter):
    @property
    def bytes_per_row(self) -> int:
        return sum(size for _, _, size in self._files(""))

    def dtypes(self) -> tuple[str, str, Sequence[str]]:
        id_types = [narrowest_id_type(slot.cardinality).name for slot in self.schema.slots]
        return "bool", self.format.dense_type, id_types

    def chunks(self, split: str, parts: Sequence[Part]) -> tuple[Chunk, ...]:
        return tuple(Chunk(self.format.chunk_type, held, (name,)) for name, held, _ in self._files(split))

    def write(self, part: Part, batches: Iterable[Batch]) -> list[Piece]:
        with ExitStack() as stack:
            files = [
                stack.enter_context(SharedRange(self.folder, name, part.start * size).kept_open())
                for name, _, size in self._files(part.split)
            ]
            for columns in self._columns(part, batches):
                for file, column in zip(files, columns, strict=True):
                    file.write(column)
        return [file.piece for file in files]

    def _columns(self, part: Part, batches: Iterable[Batch]) -> Iterator[list[NDArray[Any]]]:
        """Convert each batch to one array per file."""
        id_types = [narrowest_id_type(slot.cardinality) for slot in self.schema.slots]
        width = len(self.schema.dense)
        step = min(part.rows, max(_STEP_VALUES // max(width, 8), 1))
        halves = np.empty(step * width, np.uint16)
        for row, batch in in_steps(batches, step, part.start):
            columns: list[NDArray[Any]] = [self.clicks(batch, part.split, row)]
            if width:
                columns.append(self._halves(batch, halves[: batch.dense.size], part.split, row))
            for ids, id_type in zip(batch.ids, id_types, strict=True):
                columns.append(np.ascontiguousarray(ids, id_type))
            yield columns

    def _files(self, split: str) -> Iterator[tuple[str, tuple[str, ...], int]]:
        """Each file's name, features and bytes per row."""
        yield f"{split}/label.bin", self.schema.labels, 1
        if self.schema.dense:
            yield f"{split}/numerical.bin", self.schema.dense, 2 * len(self.schema.dense)
        for index, slot in enumerate(self.schema.slots):
            yield f"{split}/cat_{index}.bin", (slot.name,), narrowest_id_type(slot.cardinality).itemsize

    def _halves(self, batch: Batch, halves: NDArray[np.uint16], split: str, row: int) -> NDArray[np.uint16]:
        if batch.dense.dtype == np.float16:  # `prepare` rounds early, to spare scratch
            return np.ascontiguousarray(batch.dense).view(np.uint16)
        if not round_to_float16(np.require(batch.dense, np.float32, ["C", "W", "A"]).reshape(-1), halves):
            advice = self.advice(Holds.FLOAT32_DENSE)
            cause = f"which is beyond split-binary's float16 (finite, at most 65504); {advice}"
            too_large = ~(np.abs(batch.dense.astype(np.float32)) < 65520)
            base.refuse_values(too_large, batch.dense, self.schema.dense, split, row, cause)
        return halves


class Reader(TablesReader):
    @property
    def rows(self) -> int:
        return self._records[0].rows

    @cached_property
    def _records(self) -> list[FixedRecords]:
        self._require_one_hot("split-binary")
        records = [
            FixedRecords(self.spec.files_of(chunk), self._dtype(chunk), len(chunk.features))
            for chunk in self.chunks
        ]
        counts = [each.rows for each in records]
        usual = max(counts, key=lambda count: (counts.count(count), count))
        for chunk, each in zip(self.chunks, records, strict=True):
            if each.rows != usual:
                place = each.paths[-1] if each.paths else f"{self.spec.path}: {chunk.features[0]}"
                other = next(iter(records[counts.index(usual)].paths), "another chunk")
                raise InputError(
                    f"{place}: ends after record {each.rows}, but {other} holds {usual} records; "
                    "a file is cut, or the spec gives the wrong dtype"
                )
        return records

    def _dtype(self, chunk: Chunk) -> np.dtype[Any]:
        dtypes = {self._feature_dtype(name) for name in chunk.features}
        if len(dtypes) > 1:
            cause = f"features that share a file must share a dtype: {', '.join(chunk.features)}"
            raise self.spec.fault(f"source_spec.{self.split}", cause)
        return dtypes.pop()

    def _feature_dtype(self, name: str) -> np.dtype[Any]:
        """Take the declared dtype, or else NVIDIA's default."""
        feature = self.spec.features[name]
        if feature.dtype is not None:
            if "int" not in feature.dtype and any(slot.name == name for slot in self.schema.slots):
                raise self.spec.fault(f"feature_spec.{name}.dtype", f"ids are integers, not {feature.dtype}")
            return np.dtype(feature.dtype)
        if name in self.schema.labels or name in self.schema.dense:
            return np.dtype(bool if name in self.schema.labels else np.float16)
        if not isinstance(feature.cardinality, int):
            raise self.spec.fault(f"feature_spec.{name}", "needs a dtype or a number for its cardinality")
        return narrowest_id_type(feature.cardinality)
