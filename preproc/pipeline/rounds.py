"""Taking derived rows past every step that waits for statistics or for other rows.

A round fits statistics, scans for the answers to keyed steps, and writes the rows again. Most plans need only the fit.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import structs

from clickprep_core.arrow_arrays import as_array, batch_of, lists_of, rebatched, to_arrow
from clickprep_core.tasks import SharedItems
from preproc.features.feature import run_steps
from preproc.features.moments import Moments
from preproc.features.steps.base import ROW_TIME
from preproc.features.steps.ids import Vocab
from preproc.features.steps.keyed import Past, Target
from preproc.features.steps.lists import lists_in, places_in
from preproc.logs.header import Column
from preproc.logs.values import Findings, Numbers
from preproc.lookup.keyed_rows import KeyedRows
from preproc.pipeline.fit import fit_statistics
from preproc.pipeline.keyed import run_scans
from preproc.pipeline.pieces import (
    FOR_PAST,
    SPLIT_KEYS,
    DerivedPiece,
    PartlyAppliedFeature,
    Progress,
    Segment,
    cut_into_segments,
    group_segments,
    operand_column,
    own_token_column,
    values_column,
    values_in,
)
from preproc.pipeline.records import JoinedTable, KeyedFile, Pipeline, Tallies, open_tables
from preproc.pipeline.scans import Lists, PastScan, Scan, ScanAnswers, TokenScan
from preproc.pipeline.token_numbers import token_columns, write_pieces
from preproc.work.receipts import TaskFolder, release
from preproc.work.sizing import Sizing
from preproc.work.stages import Stages


@dataclass
class Rounds:
    """Derived rows, and all that is known of them. `run` brings it up to date."""

    pipeline: Pipeline
    progress: Progress
    segments: list[Segment]
    dropped: Sequence[Segment]  # the rows that `where` dropped, if a past sees them
    tallies: Tallies
    states: list[KeyedFile] = field(default_factory=list)

    @property
    def fitted_segments(self) -> list[Segment]:
        return [each for each in self.segments if each.split in self._fitted_splits]

    def run(self, sizes: dict[str, int], stages: Stages, staging: Path) -> None:
        """Afterwards the plan is fitted, and the pieces hold numbers in place of tokens. `sizes` are the splits'."""
        for number in itertools.count():
            own = replace(stages, scratch=stages.scratch.within(f"round {number}")) if number else stages
            fit = partial(fit_statistics, self.progress, self.fitted_segments, stages.runner)
            self.progress = replace(self.progress, plan=own.scratch.run_once("fit", fit))
            if self.progress.has_tokens:
                return
            answers: list[ScanAnswers] = []
            if scans := self._scans(own):
                files, saved = self.progress.plan.state_files, self.pipeline.saved
                dropped = () if number else self.dropped
                answers, states = run_scans(scans, self.segments, dropped, files, saved, own, staging)
                self.states += states
            pieces = self._advance(answers, own)
            release(*(path for each in answers for path in each.runs.paths))
            self.segments = cut_into_segments(pieces, sizes, stages.sizing.task_rows)

    @property
    def _fitted_splits(self) -> tuple[str, ...]:
        return self.pipeline.source.split_rule.order if self.pipeline.source.fit_on == "all" else ("train",)

    def _scans(self, stages: Stages) -> list[Scan]:
        """Features whose past has the same key share a scan."""
        by_key: dict[tuple[Column, ...], list[PartlyAppliedFeature]] = {}
        scans: list[Scan] = []
        for each in self.progress.features.values():
            if isinstance(each.waiting, Past):
                by_key.setdefault(each.waiting.by, []).append(each)
            elif isinstance(each.waiting, Target):
                scans.append(self._target_scan(each, each.waiting, stages))
            elif each.waiting and each.waiting.is_keyed:
                scans.append(TokenScan((each,), () if self.pipeline.saved else self._fitted_splits))
        end, room = self.progress.plan.logs_end or 0, stages.sizing.working_bytes
        return [*(PastScan(tuple(own), end, room) for own in by_key.values()), *scans]

    def _target_scan(self, waiting: PartlyAppliedFeature, step: Target, stages: Stages) -> TokenScan:
        """Also fits the label's mean. Only train counts, whatever `fit_on` says, as other labels would leak."""
        plan, options, feature = self.progress.plan, step.options, waiting.feature
        if options.toward is not None and self.pipeline.saved:
            return TokenScan((waiting,), (), label_means=(options.toward,) * (options.folds + 1))
        [label] = (each for each in plan.labels if each.name == options.label)
        scan = TokenScan((waiting,), ("train",), label, plan.seed)
        train = [each for each in self.segments if each.split == "train"]
        groups = group_segments(train, stages.sizing.task_rows)
        tasks = [partial(_fold_moments, scan, options.folds, group) for group in groups]
        [found] = stages.run(f"folds of {plan.features.index(feature)}", [tasks])
        folds = [sum(own, Moments()) for own in zip(*found, strict=True)]
        means = tuple(sum(folds[:at] + folds[at + 1 :], Moments()).mean for at in range(options.folds + 1))
        fitted = feature.with_step(waiting.stop, Target(structs.replace(options, toward=means[-1])))
        self.progress = replace(self.progress, plan=plan.with_features([fitted]))
        return replace(scan, label_means=means)

    def _advance(self, answers: Sequence[ScanAnswers], stages: Stages) -> list[DerivedPiece]:
        """Take the features with answers or a vocabulary up to their next wait, and write the rows again."""
        before = self.progress
        done = {name: each.stop for name, each in before.features.items() if each.feature.vocabulary}
        for each in (feature for scanned in answers for feature in scanned.scan.features):
            done[each.feature.name] = each.feature.stop_after(each.stop + 1)
        self.progress = replace(before, stored_steps={**before.stored_steps, **done})
        shared = SharedItems([_Advance(before, self.progress, answers, self.pipeline.tables)])
        groups = group_segments(self.segments, stages.sizing.next_task_rows)
        [results] = stages.run("advance", [[partial(_rewrite, shared, stages.sizing, own) for own in groups]])
        self.tallies.add_later([tallies for _, tallies in results])
        return [piece for pieces, _ in results for piece in pieces]


def _fold_moments(scan: TokenScan, folds: int, segments: Sequence[Segment], _: TaskFolder) -> list[Moments]:
    assert scan.label
    moments = [Moments()] * folds
    for segment in segments:
        for batch, ordinals in segment.with_ordinals([values_column(scan.label)]):
            labels, own = values_in(batch, scan.label), scan.folds(segment, ordinals)
            moments = [before + Moments.of(labels[own == fold]) for fold, before in enumerate(moments)]
    return moments


def _rewrite(
    shared: Sequence[_Advance], sizing: Sizing, segments: Sequence[Segment], task: TaskFolder
) -> tuple[list[DerivedPiece], Tallies]:
    [job], tallies = shared, Tallies()
    tables = open_tables(job.tables)
    batches = (batch for segment in segments for batch in job.batches(segment, tables, tallies))
    return write_pieces(batches, token_columns(job.after), sizing, task), tallies


@dataclass(frozen=True)
class _Advance:
    """The steps that one round runs on the rows."""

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
        apart = [each for vocabulary in plan.vocabularies for each in plan.own_token_features(vocabulary)]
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
                    values = later.run_rest(self._values(later, answers[name], findings), findings)
                arrays[values_column(each.feature)] = as_array(values)
                tallies.note(each.feature, values, findings)
            yield batch_of(arrays)

    def _is_kept(self, column: str) -> bool:
        """Drop the columns of the split and the past, which are done, and the time unless a later step needs it."""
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
