"""Derived rows in scratch: Arrow files with a column for each feature, and ranges of rows in them."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import as_values, to_numpy
from clickprep_core.errors import InputError
from clickprep_core.tasks import heartbeat
from preproc.features.feature import Feature
from preproc.features.plan import FeaturePlan
from preproc.features.row_splits import TimeSplit
from preproc.features.steps.base import ROW_TIME, Operand, Step
from preproc.features.steps.ids import Vocab
from preproc.logs.header import Column
from preproc.logs.splits import split_ranges
from preproc.logs.values import Findings, ValueRules
from preproc.lookup.keyed_rows import KeyedRows
from preproc.shuffle.ragged import CARRIED
from preproc.vocabulary.dictionary import Dictionary
from preproc.work.receipts import TaskFolder
from preproc.work.sizing import group_by_size

SPLIT_KEYS = "split keys"  # the column of a RowSplit
FOR_PAST = "past: "  # begins the names of the columns that only the first keyed round needs
INPUT_ORDER = f"{FOR_PAST}order"  # a row's place among the good rows that its task has read
_NO_TABLES: Mapping[str, KeyedRows] = MappingProxyType({})


def values_column(feature: Feature) -> str:
    return f"values of {feature.name}"


def own_token_column(feature: Feature) -> str:
    return f"own token of {feature.name}"


def operand_column(operand: Operand) -> str:
    return f"operand {operand.kind} {operand.name!r}"


def time_column(plan: FeaturePlan) -> str:
    """Name the column with the seconds of `plan.event_time`. As a rule, a split or a step has it anyway."""
    split, time = plan.split, plan.event_time
    is_split_by_it = (
        isinstance(split, TimeSplit) and time and (split.column, split.clock) == (time.column, time.clock)
    )
    return SPLIT_KEYS if is_split_by_it else operand_column(ROW_TIME)


def key_column(columns: tuple[Column, ...]) -> str:
    return f"{FOR_PAST}key {columns}"


def event_column(feature: Feature) -> str:
    return f"{FOR_PAST}meets the conditions of {feature.name}"


def carried_column(column: Column) -> str:
    return f"{CARRIED}{column}"


def values_in(batch: pa.RecordBatch, feature: Feature) -> Any:
    """Give the feature's values in the form that its steps take."""
    return as_values(batch[values_column(feature)])


@dataclass(frozen=True)
class DerivedChunk:
    """Consecutive rows whose tokens were numbered together. Their columns hold those numbers, as int32."""

    rows: int
    dictionaries: tuple[Dictionary, ...]  # per vocabulary
    tokens: tuple[int, ...]  # per vocabulary, how many the rows have, the missing ones too
    rows_before: int = 0  # the good rows of all earlier tasks, which INPUT_ORDER counts on from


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


class PieceWriter(ExitStack):
    """Appends batches to a file, which the first of them creates, and leaving the context closes."""

    def __init__(self, task: TaskFolder, name: str) -> None:
        super().__init__()
        self._draft, self._final = task.draft / name, task.final / name
        self._rows, self._bytes = list[int](), list[int]()

    def write(self, batch: pa.RecordBatch) -> None:
        if not self._rows:
            self._file = self.enter_context(pa.OSFile(str(self._draft), "wb"))
            self._writer = self.enter_context(pa.ipc.new_file(self._file, batch.schema))
        before = self._file.tell()
        self._writer.write_batch(batch)
        self._bytes.append(self._file.tell() - before)
        self._rows.append(len(batch))

    def pieces(self, chunk: DerivedChunk, split: str | None = None) -> list[DerivedPiece]:
        """Give the file as a piece, or nothing if no batch came."""
        piece = DerivedPiece(self._final, split, tuple(self._rows), tuple(self._bytes), chunk)
        return [piece] if self._rows else []


@dataclass(frozen=True)
class PartlyAppliedFeature:
    """A feature, and how far the values in the pieces have come."""

    feature: Feature
    stored_steps: int

    @cached_property
    def stop(self) -> int:
        """The place of the next step that has to wait."""
        return self.feature.stop_after(self.stored_steps)

    @property
    def waiting(self) -> Step | None:
        return self.feature.steps[self.stop] if self.stop < len(self.feature.steps) else None

    @property
    def operands(self) -> list[Operand]:
        """The operands of the steps before `stop`."""
        return [each for step in self.feature.steps[self.stored_steps : self.stop] for each in step.operands]

    def values(
        self, batch: pa.RecordBatch, tables: Mapping[str, KeyedRows] = _NO_TABLES
    ) -> tuple[Any, Findings]:
        """Run the steps before `stop` on the stored values."""
        values, findings = values_in(batch, self.feature), self.findings(batch, tables)
        return (self.run_rest(values, findings) if self.stored_steps < self.stop else values), findings

    def findings(self, batch: pa.RecordBatch, tables: Mapping[str, KeyedRows]) -> Findings:
        operands = {
            each: tables[str(each.name)] if each.kind == "table" else to_numpy(batch[operand_column(each)])
            for each in self.operands
        }
        return self.feature.findings(self.feature.name, ValueRules(), operands=operands)

    def run_rest(self, values: Any, findings: Findings) -> Any:
        values = self.feature.run_from(values, self.stored_steps, findings)
        for reason in findings.faults.values():
            raise InputError(reason)
        return values


@dataclass(frozen=True)
class Progress:
    """A plan, fitted as far as can be, and how many steps of each feature the values in the pieces have taken."""

    plan: FeaturePlan
    stored_steps: Mapping[str, int]

    @classmethod
    def as_derived(cls, plan: FeaturePlan) -> Progress:
        return cls(plan, {feature.name: feature.ready_steps for feature in plan.features})

    @cached_property
    def features(self) -> dict[str, PartlyAppliedFeature]:
        return {
            own.name: PartlyAppliedFeature(own, self.stored_steps[own.name]) for own in self.plan.features
        }

    @cached_property
    def has_tokens(self) -> bool:
        """Whether the pieces have all tokens, and are not written again. Only then are the tokens numbered."""
        return not any(
            step.is_keyed or (at > 0 and isinstance(step, Vocab))
            for each in self.features.values()
            for at, step in enumerate(each.feature.steps[each.stored_steps :])
        )


@dataclass(frozen=True)
class Segment:
    """Consecutive rows of a piece, all in one split."""

    piece: DerivedPiece
    start: int
    stop: int
    split: str  # empty if the rows are in none, or in none yet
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

    def with_ordinals(
        self, columns: Sequence[str] = ()
    ) -> Iterator[tuple[pa.RecordBatch, NDArray[np.int64]]]:
        """Read as `read` does. Rows that are in no split have the ordinal -1."""
        first = self.first_ordinal
        for batch in self.read(columns):
            yield batch, np.arange(first, first + len(batch)) if self.split else np.full(len(batch), -1)
            first += len(batch)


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


def group_segments(segments: Sequence[Segment], rows: int | Callable[[int], int]) -> list[Sequence[Segment]]:
    """Share segments out among tasks of about so many `rows`, as `group_by_size` does."""
    return [segments[group] for group in group_by_size([segment.rows for segment in segments], rows)]
