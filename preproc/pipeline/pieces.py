"""Derived rows in scratch: Arrow files with a column for each feature, and ranges of rows in them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from clickprep_core.arrow_arrays import as_values
from clickprep_core.errors import InputError
from clickprep_core.tasks import heartbeat
from preproc.features.feature import Feature
from preproc.logs.header import Column
from preproc.logs.splits import split_ranges
from preproc.logs.values import Findings, ValueRules
from preproc.shuffle.ragged import CARRIED
from preproc.vocabulary.dictionary import Dictionary
from preproc.work.receipts import TaskFolder

SPLIT_KEYS = "split keys"  # the column of a RowSplit


def values_column(feature: Feature) -> str:
    return f"values of {feature.name}"


def carried_column(column: Column) -> str:
    return f"{CARRIED}{column}"


def values_in(batch: pa.RecordBatch, feature: Feature) -> Any:
    """The feature's values as its steps take them."""
    return as_values(batch[values_column(feature)])


@dataclass(frozen=True)
class DerivedChunk:
    """Consecutive rows whose tokens were numbered together. Their columns hold those numbers, as int32."""

    rows: int
    dictionaries: tuple[Dictionary, ...]  # per vocabulary
    tokens: tuple[int, ...]  # per vocabulary, how many the rows have, the missing ones too


@dataclass(frozen=True)
class DerivedPiece:
    """One file: the kept rows of a chunk, or those of them that the plan puts in one split."""

    path: Path
    split: str | None
    batch_rows: tuple[int, ...]
    batch_bytes: tuple[int, ...]
    chunk: DerivedChunk

    @property
    def rows(self) -> int:
        return sum(self.batch_rows)

    @property
    def row_bytes(self) -> int:
        return -(-sum(self.batch_bytes) // self.rows)


class PieceWriter:
    """Appends batches to a new file, which `stack` closes."""

    def __init__(self, task: TaskFolder, name: str, schema: pa.Schema, stack: ExitStack) -> None:
        self._path = task.final / name
        self._file = stack.enter_context(pa.OSFile(str(task.draft / name), "wb"))
        self._writer = stack.enter_context(pa.ipc.new_file(self._file, schema))
        self._rows, self._bytes = list[int](), list[int]()

    def write(self, batch: pa.RecordBatch) -> None:
        before = self._file.tell()
        self._writer.write_batch(batch)
        self._bytes.append(self._file.tell() - before)
        self._rows.append(len(batch))

    def piece(self, chunk: DerivedChunk, split: str | None = None) -> DerivedPiece:
        return DerivedPiece(self._path, split, tuple(self._rows), tuple(self._bytes), chunk)


@dataclass(frozen=True)
class PartlyAppliedFeature:
    """A fitted feature, and how far the values in the pieces have come."""

    feature: Feature
    stored_steps: int

    def values(self, batch: pa.RecordBatch) -> tuple[Any, Findings]:
        """Its last values, or the tokens for `vocab`."""
        values = values_in(batch, self.feature)
        findings = self.feature.findings(self.feature.name, ValueRules())
        if self.stored_steps < self.feature.ready_steps:
            values = self.feature.go_on(values, self.stored_steps, findings)
        for reason in findings.faults.values():
            raise InputError(reason)
        return values, findings


@dataclass(frozen=True)
class Segment:
    """Consecutive rows of a piece, all in one split."""

    piece: DerivedPiece
    start: int
    stop: int
    split: str
    first_ordinal: int  # among all derived rows, split after split

    @property
    def rows(self) -> int:
        return self.stop - self.start

    def heavy_batch_ends(self, row_bytes: int) -> Iterator[int]:
        """Find where batches begin and end whose rows take more than twice `row_bytes`, counted from `start`."""
        piece = self.piece
        for stop, rows, size in zip(
            itertools.accumulate(piece.batch_rows), piece.batch_rows, piece.batch_bytes, strict=True
        ):
            if size > 2 * rows * row_bytes:
                yield from (end - self.start for end in (stop - rows, stop) if self.start <= end <= self.stop)

    def read(self, columns: Sequence[str] = ()) -> Iterator[pa.RecordBatch]:
        """By default it reads all columns. The batches are cut at the same rows whichever are read."""
        with pa.OSFile(str(self.piece.path)) as file:
            schema = pa.ipc.open_file(file).schema
            wanted = sorted({schema.get_field_index(name) for name in columns})
            options = pa.ipc.IpcReadOptions(included_fields=wanted, use_threads=False)
            reader = pa.ipc.open_file(file, options=options)
            bounds = itertools.pairwise(itertools.accumulate(self.piece.batch_rows, initial=0))
            for index, (first, last) in enumerate(bounds):
                if first < self.stop and last > self.start:
                    yield reader.get_batch(index)[max(self.start - first, 0) : self.stop - first]
                    heartbeat()


def cut_into_segments(pieces: Sequence[DerivedPiece], sizes: dict[str, int], most_rows: int) -> list[Segment]:
    """`pieces` hold the rows of one split after another, in the order and the numbers of `sizes`."""
    ends = {split: own.stop for split, own in split_ranges(sizes).items()}
    segments, ordinal = [], 0
    for piece in pieces:
        start = 0
        step = -(-piece.rows // max(round(piece.rows / most_rows), 1))
        while start < piece.rows:
            split = next(split for split, end in ends.items() if ordinal < end)
            rows = min(piece.rows - start, ends[split] - ordinal, step)
            segments.append(Segment(piece, start, start + rows, split, ordinal))
            start, ordinal = start + rows, ordinal + rows
    return segments
