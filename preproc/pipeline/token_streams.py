"""Tokens as an engine gets them: a log with a column for each vocabulary, and nothing else.

A batch of rows gives a vocabulary the tokens of its first feature, then those of the next. Vocabularies whose
streams are equally long share a job.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.errors import ClickprepError, InputError
from clickprep_core.tasks import Stage
from clickprep_core.text.dialect import Columns
from clickprep_core.text.source import Source
from preproc.engines.contract import EncodedPart, Engine
from preproc.features.arrow_lists import items_of
from preproc.features.feature import Feature
from preproc.features.fused import NoValues
from preproc.features.limits import TokenLimit
from preproc.features.plan import FeaturePlan, Vocabulary
from preproc.features.steps.base import Findings, Kind
from preproc.job import Job
from preproc.logs.log import Log
from preproc.logs.reading import BadRowRule, RowReader
from preproc.logs.splits import SplitRule
from preproc.pipeline.pieces import Segment, lengths_column, values_column, values_in
from preproc.work.files import read_into
from preproc.work.receipts import ResumableTask, TaskFolder
from preproc.work.scratch import Scratch


@dataclass(frozen=True)
class Resumed:
    """A fitted feature, and how far the values in the pieces have come."""

    feature: Feature
    stored_steps: int

    def values(self, batch: pa.RecordBatch) -> tuple[Any, Findings]:
        """Its last values, or the tokens for `vocab`."""
        values, findings = values_in(batch, self.feature), Findings(self.feature.name)
        if self.stored_steps < self.feature.ready_steps:
            values = self.feature.go_on(values, self.stored_steps, findings)
        for reason in findings.faults.values():
            raise InputError(reason)
        return values, findings


@dataclass(frozen=True)
class SegmentTokens:
    """The stream of one segment. It ends in a row of missing tokens, as engines refuse a job with no rows."""

    segment: Segment
    columns: tuple[tuple[Resumed, ...], ...]  # per vocabulary, its features

    @property
    def estimated_rows(self) -> int:
        piece = self.segment.piece
        in_piece = sum(piece.items.get(lengths_column(each.feature), piece.rows) for each in self.columns[0])
        return 1 + in_piece * self.segment.rows // piece.rows

    def __iter__(self) -> Iterator[list[pa.Array]]:
        for batch in self.segment.read([values_column(each.feature) for own in self.columns for each in own]):
            for features in zip(*self.columns, strict=True):
                yield [items_of(each.values(batch)[0]) for each in features]
        yield [pa.nulls(1, pa.string())] * len(self.columns)


def group_vocabularies(plan: FeaturePlan) -> list[list[Vocabulary]]:
    groups: dict[int | str, list[Vocabulary]] = {}
    for vocabulary in plan.vocabularies:
        features = plan.features_of(vocabulary)
        has_lists = any(feature.kind == Kind.ID_LIST for feature in features)
        groups.setdefault(vocabulary.name if has_lists else len(features), []).append(vocabulary)
    return list(groups.values())


def stream_job(
    columns: tuple[tuple[Resumed, ...], ...],
    limits: tuple[TokenLimit, ...],
    segments: Sequence[Segment],
    counted: int,
) -> Job:
    """A log for each segment. Tokens are counted over the first `counted` of them."""
    logs, wanted = [], Columns(tokens=tuple(range(len(columns))))
    for segment in segments:
        tokens, piece = SegmentTokens(segment, columns), segment.piece
        source = Source(str(piece.path), piece.row_bytes * segment.rows, "")
        logs.append(Log(source, wanted, None, None, tokens.estimated_rows, row_groups=1, tokens=tokens))
    rule = SplitRule.by_logs("", {"train": counted, "test": len(logs) - counted})
    return Job(tuple(logs), RowReader(NoValues(), BadRowRule()), rule, limits, fit_on="train")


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
            count = len(
                read_into(
                    run.path, run.offset + 4 * self._columns * skipped, ids[done:][: run.rows - skipped]
                )
            )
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
