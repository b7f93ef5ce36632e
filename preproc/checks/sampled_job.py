"""A planned job and a sample of its logs: what the checks look at before any work."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickprep_core.errors import errors_in
from preproc.features.feature import Feature
from preproc.features.joined_rows import JoinedRows
from preproc.features.moments import Moments
from preproc.features.plan import FeaturePlan
from preproc.features.recipe import Recipe
from preproc.features.row_splits import TimeSplit
from preproc.features.steps.base import Kind, Step
from preproc.features.steps.conditions import Comparison, Condition
from preproc.features.steps.reading import Number
from preproc.features.steps.time import Clock
from preproc.guessing.names import Name
from preproc.guessing.profile import Profile
from preproc.guessing.sample import MOST_BYTES, RowSample
from preproc.logs.header import Column
from preproc.logs.raw_block import RawBlock
from preproc.logs.values import Findings, Numbers
from preproc.pipeline.records import Pipeline, open_tables
from transcode.batch import SPLITS


class AppliedStep(NamedTuple):
    step: Step
    before: Numbers  # of the rows that have a value
    after: Numbers


@dataclass(frozen=True)
class SampledJob:
    pipeline: Pipeline  # of all the rows, also in a trial
    recipe: Recipe
    sample: RowSample  # of the plan's inputs, and the rows that `where` keeps

    @classmethod
    def of(cls, pipeline: Pipeline, recipe: Recipe, sample: RowSample) -> SampledJob:
        plan = pipeline.features
        sample = _with_joined_columns(sample, pipeline)
        for condition in plan.where:
            at = plan.inputs.index(condition.column)
            sample = sample.where(partial(_holds, condition, at))
        return cls(pipeline, recipe, sample)

    @property
    def plan(self) -> FeaturePlan:
        return self.pipeline.features

    @cached_property
    def profiles(self) -> dict[Column, Profile]:
        clicks = [self.ready_values(each) == 1 for each in self.plan.labels if each.kind == Kind.LABEL]
        columns = enumerate(self.plan.inputs)
        return {column: Profile(Name.of(column), self.sample, at, clicks) for at, column in columns}

    @cached_property
    def times(self) -> Numbers | None:
        """The sampled rows' times in seconds, if the plan reads them."""
        time = self.plan.time
        is_read = time is not None and time.column in self.profiles
        return self.profiles[time.column].read(time.clock.read) if time and is_read else None

    @cached_property
    def new_features(self) -> tuple[Feature, ...]:
        """The features whose steps the user can change: none, if the steps are a saved dataset's."""
        return () if self.pipeline.saved else self.plan.model_inputs

    @cached_property
    def splits(self) -> NDArray[np.intp]:
        """Give each sampled row the place in SPLITS that the order of the rows would."""
        source = self.pipeline.source
        log_rows = np.bincount(self.sample.log_indexes, minlength=len(source.logs))
        sizes = source.split_rule.sizes(log_rows.tolist())
        return np.repeat([SPLITS.index(split) for split in sizes], list(sizes.values()))

    @property
    def clocks(self) -> list[tuple[Column, Clock]]:
        """The columns that are read as times, and how."""
        plan, split = self.plan, self.plan.split
        read = [(each.column, each.clock) for each in plan.feature_times]
        compared = (condition for condition in plan.where if isinstance(condition, Comparison))
        read += [(each.column, each.bound.clock) for each in compared if each.bound.clock]
        if isinstance(split, TimeSplit) and split.clock and split.column is not None and not split.shares:
            read.append((split.column, split.clock))
        if plan.time and plan.time.column in plan.columns:
            read.append((plan.time.column, plan.time.clock))
        return list(dict.fromkeys(read))

    def ready_values(self, feature: Feature) -> Any:
        """Run the steps that need nothing fitted. The run itself will report any bad row."""

        def of_block(block: RawBlock) -> Any:
            rows = JoinedRows.of(self.plan, open_tables(self.pipeline.tables), block)
            return rows.start(feature, rows.findings_of(feature))

        return self.sample.read(of_block)

    @cached_property
    def number_steps(self) -> dict[Feature, list[AppliedStep]]:
        """Take each new feature that reads a number through its steps on numbers, fitted to the sample."""
        return {each: list(self._applied(each)) for each in self.new_features if each.steps[0] == Number()}

    def _applied(self, feature: Feature) -> Iterator[AppliedStep]:
        values = self.ready_values(replace(feature, steps=feature.steps[:1]))
        values = values[np.isfinite(values)]
        for step in feature.steps:
            is_plain = step.kinds.get(Kind.NUMBER) == Kind.NUMBER and not step.operands
            if not is_plain or not len(values) or not np.isfinite(values).all():
                return
            if step.needs_fitting:
                ranked = np.sort(values)[list(step.wanted_ranks(len(values)))].tolist()
                with errors_in(feature.name):
                    step = step.fitted(Moments.of(values), ranked)
            yield AppliedStep(step, values, values := step.apply(values, Findings()))


def _with_joined_columns(sample: RowSample, pipeline: Pipeline) -> RowSample:
    """Keep so few rows that the tables' columns fit, even if they hold long lists for the most active keys."""
    plan = pipeline.features
    rows_of = partial(JoinedRows.of, plan, open_tables(pipeline.tables))
    joined = [column for column in plan.inputs if column in plan.join_of]
    sizes = (int(np.sum(rows.row_bytes(column))) for rows in map(rows_of, sample.blocks) for column in joined)
    if (stride := 1 + sum(sizes) // MOST_BYTES) > 1:
        sample = sample.where(lambda block: np.arange(len(block)) % stride == 0)

    def with_inputs(block: RawBlock) -> RawBlock:
        return block.with_arrays(list(map(rows_of(block).column, plan.inputs)), list(map(str, plan.inputs)))

    return replace(sample, blocks=list(map(with_inputs, sample.blocks)))


def _holds(condition: Condition, at: int, block: RawBlock) -> NDArray[np.bool_]:
    return condition.holds(block.arrays[at], block.findings(at, {}))
