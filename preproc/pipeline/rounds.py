"""Taking derived rows past every step that waits for statistics or for other rows. Most plans need one round."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from msgspec import structs

from preproc.features.moments import Moments
from preproc.features.steps.keyed import Past, Target
from preproc.logs.header import Column
from preproc.pipeline.advance import advance
from preproc.pipeline.answers import ScanAnswers
from preproc.pipeline.fit import fit_statistics
from preproc.pipeline.keyed import run_scans
from preproc.pipeline.pieces import (
    PartlyAppliedFeature,
    Progress,
    Segment,
    cut_into_segments,
    values_column,
    values_in,
)
from preproc.pipeline.records import Pipeline, Run, StagedState, Tallies
from preproc.pipeline.scans import PastScan, Scan, TokenScan
from preproc.work.receipts import ResumableTask, TaskFolder, release
from preproc.work.sizing import group_by_size
from preproc.work.stages import Stages


@dataclass
class Rounds:
    """Derived rows, and all that is known of them. `run` brings it up to date."""

    pipeline: Pipeline
    progress: Progress
    segments: list[Segment]
    dropped: Sequence[Segment]  # the rows that `where` dropped, if a past sees them
    tallies: Tallies
    states: list[StagedState] = field(default_factory=list)

    @property
    def fitted_segments(self) -> list[Segment]:
        return [each for each in self.segments if each.split in self._fitted_splits]

    def run(self, sizes: dict[str, int], stages: Stages, run: Run) -> None:
        """Afterwards the plan is fitted, and the pieces hold numbers in place of tokens. `sizes` are the splits'."""
        for number in itertools.count():
            own = replace(stages, scratch=stages.scratch.within(f"round {number}")) if number else stages
            fit = partial(fit_statistics, self.progress, self.fitted_segments, run.engine)
            self.progress = replace(self.progress, plan=ResumableTask(own.scratch.of_job("fit"), fit)())
            if self.progress.has_tokens:
                return
            answers: list[ScanAnswers] = []
            if scans := self._scans(own):
                files, saved = self.progress.plan.state_files, self.pipeline.saved
                dropped = () if number else self.dropped
                answers, states = run_scans(scans, self.segments, dropped, files, saved, own, run.staging)
                self.states += states
            self.progress, pieces, tallies = advance(
                self.progress, answers, self.pipeline.tables, self.segments, own
            )
            release(*(path for each in answers for path in each.runs.paths))
            self.segments = cut_into_segments(pieces, sizes, stages.sizing.task_rows)
            self.tallies.add_later(tallies)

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
        groups = group_by_size([each.rows for each in train], stages.sizing.task_rows)
        name = f"folds of {plan.features.index(feature)}"
        [found] = stages.run(
            name, [[partial(_fold_moments, scan, options.folds, train[at]) for at in groups]]
        )
        folds = [sum(own, Moments()) for own in zip(*found, strict=True)]
        means = tuple(sum(folds[:at] + folds[at + 1 :], Moments()).mean for at in range(options.folds + 1))
        fitted = feature.with_step(waiting.stop, Target(structs.replace(options, toward=means[-1])))
        self.progress = replace(self.progress, plan=plan.with_features([fitted]))
        return replace(scan, label_means=means)


def _fold_moments(scan: TokenScan, folds: int, segments: Sequence[Segment], _: TaskFolder) -> list[Moments]:
    assert scan.label
    moments = [Moments()] * folds
    for segment in segments:
        for batch, ordinals in segment.with_ordinals([values_column(scan.label)]):
            labels, own = values_in(batch, scan.label), scan.folds(segment, ordinals)
            moments = [before + Moments.of(labels[own == fold]) for fold, before in enumerate(moments)]
    return moments
