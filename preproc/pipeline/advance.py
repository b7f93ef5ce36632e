"""Writing derived rows again, once features can go on: with the answers to keyed steps, or with fitted statistics."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from clickprep_core.arrow_arrays import as_array, batch_of, lists_of, rebatched, to_arrow
from clickprep_core.tasks import SharedItems
from preproc.features.feature import run_steps
from preproc.features.steps.base import ROW_TIME
from preproc.features.steps.ids import Vocab
from preproc.features.steps.lists import lists_in, places_in
from preproc.logs.values import Findings, Numbers
from preproc.lookup.keyed_rows import KeyedRows
from preproc.pipeline.answers import ScanAnswers
from preproc.pipeline.numbering import token_columns, write_pieces
from preproc.pipeline.pieces import (
    FOR_PAST,
    SPLIT_KEYS,
    DerivedPiece,
    PartlyAppliedFeature,
    Progress,
    Segment,
    operand_column,
    own_token_column,
    values_column,
)
from preproc.pipeline.records import JoinedTable, Tallies, open_tables
from preproc.pipeline.scans import Lists
from preproc.work.receipts import TaskFolder
from preproc.work.sizing import Sizing, group_by_size
from preproc.work.stages import Stages


def advance(
    progress: Progress,
    answers: Sequence[ScanAnswers],
    tables: Mapping[str, JoinedTable],
    segments: Sequence[Segment],
    stages: Stages,
) -> tuple[Progress, list[DerivedPiece], list[Tallies]]:
    """Take the features with answers or a vocabulary up to their next wait, and number tokens if all are there."""
    done = {name: each.stop for name, each in progress.features.items() if each.feature.vocabulary}
    for each in (own for scanned in answers for own in scanned.scan.features):
        done[each.feature.name] = each.feature.stop_after(each.stop + 1)
    after = replace(progress, stored_steps={**progress.stored_steps, **done})
    work = partial(_advance, SharedItems([_Advance(progress, after, answers, tables)]), stages.sizing)
    groups = group_by_size([segment.rows for segment in segments], stages.sizing.next_task_rows)
    [results] = stages.run("advance", [[partial(work, segments[group]) for group in groups]])
    return after, [piece for pieces, _ in results for piece in pieces], [own for _, own in results]


def _advance(
    shared: Sequence[_Advance], sizing: Sizing, segments: Sequence[Segment], task: TaskFolder
) -> tuple[list[DerivedPiece], Tallies]:
    [job], tallies = shared, Tallies()
    tables = open_tables(job.tables)
    batches = (batch for segment in segments for batch in job.batches(segment, tables, tallies))
    return write_pieces(batches, token_columns(job.after), sizing, task), tallies


@dataclass(frozen=True)
class _Advance:
    before: Progress
    after: Progress
    answers: Sequence[ScanAnswers]
    tables: Mapping[str, JoinedTable]

    def batches(
        self, segment: Segment, tables: Mapping[str, KeyedRows], tallies: Tallies
    ) -> Iterator[pa.RecordBatch]:
        batches, plan = segment.read(), self.before.plan
        if self.answers:
            ends = segment.first_ordinal, segment.first_ordinal + segment.rows
            batches = rebatched(batches, self.answers[0].buckets.bucket_sizes(*ends))
        names = [each.feature.name for own in self.answers for each in own.scan.features]
        apart = [each for vocabulary in plan.vocabularies for each in plan.counted_apart(vocabulary)]
        for batch, *found in zip(batches, *(own.read(segment) for own in self.answers), strict=True):
            answers = dict(zip(names, itertools.chain(*found), strict=True))
            arrays = {name: batch[name] for name in batch.schema.names if self._is_kept(name)}
            for name, each in self.before.features.items():
                if self.after.stored_steps[name] == each.stored_steps:
                    continue
                values, findings = each.values(batch, tables)
                if name in answers:
                    later = PartlyAppliedFeature(each.feature, each.stop + 1)
                    findings = later.findings(batch, tables)
                    if each.feature in apart and each.waiting is each.feature.past:
                        own = run_steps(each.feature.steps_without_past or (), values, findings.apart())
                        arrays[own_token_column(each.feature)] = own
                    values = later.go_on(self._values(later, answers[name], findings), findings)
                arrays[values_column(each.feature)] = as_array(values)
                tallies.note(each.feature, values, findings)
            yield batch_of(arrays)

    def _is_kept(self, column: str) -> bool:
        """Rows have their split and their past by now, and most need their time no longer."""
        if column == operand_column(ROW_TIME):
            later = (each.feature.steps[each.stored_steps :] for each in self.after.features.values())
            return any(ROW_TIME in step.operands for steps in later for step in steps)
        return column != SPLIT_KEYS and not column.startswith(FOR_PAST)

    def _values(self, later: PartlyAppliedFeature, answers: Numbers | Lists, findings: Findings) -> Any:
        if not isinstance(answers, Lists):
            findings.missing += int(np.isnan(answers).sum())
            return answers
        if not (self.after.has_tokens and isinstance(later.feature.steps[later.stored_steps], Vocab)):
            return lists_in(*answers)
        # Lists overlap, so their tokens are numbered before they are repeated.
        offsets, places = places_in(answers.ranges)
        return lists_of(offsets, pa.DictionaryArray.from_arrays(to_arrow(places), answers.items, safe=False))
