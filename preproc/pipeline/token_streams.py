"""Tokens as an engine gets them: a stream with a column for each vocabulary. And its ids, stored in that order.

A batch of rows gives a vocabulary the tokens of its first feature, then those of the next. Vocabularies whose
streams are equally long share a job.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import items_of
from clickprep_core.errors import ClickprepError, InputError
from clickprep_core.tasks import Runner, Stage
from clickprep_core.text.arrow_keys import key_table
from clickprep_core.text.dialect import Columns
from clickprep_core.text.reader import Block, block_rows
from preproc.engines.contract import Engine
from preproc.features.feature import Feature
from preproc.features.plan import FeaturePlan, Vocabulary
from preproc.features.steps.base import Kind
from preproc.logs.values import Findings, ValueRules
from preproc.pipeline.pieces import Segment, lengths_column, values_column, values_in
from preproc.shuffle.host import EncodedPart
from preproc.work.files import read_into
from preproc.work.receipts import ResumableTask, TaskFolder
from preproc.work.scratch import Scratch
from preproc.work.stages import ShardReport, ShardResult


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
class SegmentTokens:
    """The stream of one segment: a TokenShard."""

    segment: Segment
    columns: tuple[tuple[PartlyAppliedFeature, ...], ...]  # per vocabulary, its features

    @property
    def estimated_rows(self) -> int:
        """It is 0 only if there are none."""
        piece = self.segment.piece
        in_piece = sum(piece.items.get(lengths_column(each.feature), piece.rows) for each in self.columns[0])
        return -(-in_piece * self.segment.rows // piece.rows)

    @property
    def stored_bytes(self) -> int:
        return self.segment.piece.row_bytes * self.segment.rows

    def cut(self, rows: int) -> list[SegmentTokens]:
        return [self]

    def blocks(self, report: ShardReport, bad_rows_file: Path) -> Generator[Block]:
        most_rows = block_rows(Columns(tokens=tuple(range(len(self.columns)))))
        for batch in self.segment.read([values_column(each.feature) for own in self.columns for each in own]):
            for features in zip(*self.columns, strict=True):
                columns = [items_of(each.values(batch)[0]) for each in features]
                for start in range(0, len(columns[0]), most_rows):
                    own = [column[start : start + most_rows] for column in columns]
                    rows, no_numbers = len(own[0]), np.empty((len(own[0]), 0))
                    report.rows += rows
                    yield Block(
                        no_numbers, no_numbers, *key_table(own, rows), np.zeros(rows, np.int64), [], 1, 0
                    )


@dataclass(frozen=True)
class DerivedTokens:
    """The streams of all segments: a TokenSource."""

    shards: tuple[SegmentTokens, ...]
    counted: int  # the first so many are fitted on

    def counted_rows(self, results: Sequence[ShardResult]) -> int:
        return sum(each.report.rows for each in results[: self.counted])

    def unpacked(
        self, shards: Sequence[SegmentTokens], runner: Runner, scratch: Scratch
    ) -> AbstractContextManager[Callable[[SegmentTokens], SegmentTokens]]:
        return nullcontext(lambda shard: shard)


def group_vocabularies(plan: FeaturePlan) -> list[list[Vocabulary]]:
    groups: dict[int | str, list[Vocabulary]] = {}
    for vocabulary in plan.vocabularies:
        features = plan.features_of(vocabulary)
        has_lists = any(feature.kind == Kind.ID_LIST for feature in features)
        groups.setdefault(vocabulary.name if has_lists else len(features), []).append(vocabulary)
    return list(groups.values())


class IdRun(NamedTuple):
    """The ids of consecutive rows of a stream, as int32 [rows, columns] at `offset`."""

    first: int
    rows: int
    path: Path
    offset: int


class IdCursor:
    """Reads a stream's ids from one of its rows on."""

    def __init__(self, runs: Sequence[IdRun], columns: int, row: int) -> None:
        self._runs, self._columns, self._row = runs, columns, row

    def read(self, rows: int) -> NDArray[np.int32]:
        """The next rows, as [columns, rows]."""
        ids, done = np.empty((rows, self._columns), np.int32), 0
        while done < rows:
            run = self._runs[bisect_right(self._runs, self._row, key=lambda run: run.first) - 1]
            skipped = self._row - run.first
            target = ids[done:][: run.rows - skipped]
            count = len(read_into(run.path, run.offset + 4 * self._columns * skipped, target))
            if count == 0:
                raise ClickprepError("the engine lost rows; nothing was published")
            done, self._row = done + count, self._row + count
        return np.ascontiguousarray(ids.T)


def store_ids(parts: Sequence[EncodedPart], engine: Engine, scratch: Scratch) -> list[IdRun]:
    tasks = [partial(_store_and_release, part, scratch.of_job("ids", at)) for at, part in enumerate(parts)]
    stored = engine.run(Stage("look up", tasks, [part.rows for part in parts], "tokens"))
    return sorted(run for runs in stored for run in runs)


def _store_and_release(part: EncodedPart, folder: Path) -> list[IdRun]:
    runs = ResumableTask(folder, partial(_store, part))()
    part.release()
    return runs


def _store(part: EncodedPart, task: TaskFolder) -> list[IdRun]:
    runs: list[IdRun] = []
    with task.create("ids") as append:
        for rows in part.read():
            ordinals, ids = rows.ordinals, rows.ids
            gaps = np.flatnonzero(np.diff(ordinals) != 1) + 1
            for start, stop in pairwise([0, *gaps.tolist(), len(ordinals)] if len(ordinals) else []):
                first, offset = int(ordinals[start]), append(np.ascontiguousarray(ids[:, start:stop].T))
                if runs and runs[-1].first + runs[-1].rows == first:
                    runs[-1] = runs[-1]._replace(rows=runs[-1].rows + stop - start)
                else:
                    runs.append(IdRun(first, stop - start, task.final / "ids", offset))
    return runs
