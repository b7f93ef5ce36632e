"""A feature: the columns that it reads, and the steps that it takes them through."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickprep_core.arrow_arrays import list_lengths, list_offsets, to_numpy
from preproc.features.steps.base import Kind, Step
from preproc.features.steps.ids import Buckets, Hash, Quantiles, Vocab
from preproc.features.steps.lists import MOST_ITEMS, Pad, Vector
from preproc.features.steps.numbers import FLOAT32_MAX, too_large
from preproc.logs.header import Column
from preproc.logs.values import Findings, ValueRules, read_tokens
from transcode.batch import MultiHot

CROSS_SEPARATOR = "\x1f"


@dataclass(frozen=True)
class Feature:
    name: str
    columns: tuple[Column, ...]  # several are a cross
    steps: tuple[Step, ...]  # the implied ones included
    is_exact: bool = False  # see ValueRules

    @cached_property
    def kind(self) -> Kind:
        """What the last step gives."""
        kind = Kind.COLUMN if len(self.columns) == 1 else Kind.TOKEN
        for step in self.steps:
            kind = step.kinds[kind]
        return kind

    @cached_property
    def parts(self) -> tuple[Step, ...]:
        """Its steps, with those that stand for several taken apart."""
        return tuple(part for step in self.steps for part in step.parts)

    @cached_property
    def vocabulary(self) -> str | None:
        return next((step.vocabulary or self.name for step in self.steps if isinstance(step, Vocab)), None)

    @property
    def fixed_cardinality(self) -> int:
        """Of ids that come from no vocabulary."""
        return next(step.cardinality for step in self.parts if isinstance(step, Hash | Buckets | Quantiles))

    @property
    def padded_length(self) -> int | None:
        last = self.steps[-1]
        return last.cut.count if isinstance(last, Pad) else None

    @property
    def dense_names(self) -> tuple[str, ...]:
        """A vector has one for each of its values."""
        last = self.steps[-1]
        return (
            tuple(f"{self.name}_{at}" for at in range(last.size))
            if isinstance(last, Vector)
            else (self.name,)
        )

    @cached_property
    def ready_steps(self) -> int:
        """How many of the first steps need neither statistics nor a vocabulary that is still to come."""
        waiting = (at for at, step in enumerate(self.steps) if step.needs_fitting or isinstance(step, Vocab))
        return next(waiting, len(self.steps))

    def findings(self, place: str, rules: ValueRules, **more: Any) -> Findings:
        """Start the findings of a block, whose values follow `rules` unless the feature is exact."""
        return Findings(
            place,
            rules if rules.is_exact == self.is_exact else replace(rules, is_exact=self.is_exact),
            **more,
        )

    def with_step(self, at: int, step: Step) -> Feature:
        return replace(self, steps=(*self.steps[:at], step, *self.steps[at + 1 :]))

    def start(self, columns: Mapping[Column, pa.Array], findings: Findings) -> Any:
        """Read the feature's columns, and run its ready steps."""
        if len(self.columns) == 1:
            return self.go_on(columns[self.columns[0]], 0, findings)
        tokens = [read_tokens(columns[column], findings) for column in self.columns]
        return self.go_on(pc.binary_join_element_wise(*tokens, CROSS_SEPARATOR), 0, findings)

    def go_on(self, values: Any, done: int, findings: Findings) -> Any:
        """Run the ready steps that follow the first `done`."""
        values = run_steps(self.steps[done : self.ready_steps], values, findings)
        if self.kind == Kind.ID_LIST:
            lengths = list_lengths(values)
            findings.refuse(lengths > MOST_ITEMS, lambda row: too_long(lengths[row]))
        elif self.kind == Kind.NUMBER and self.ready_steps == len(self.steps):
            findings.refuse(np.abs(values) > FLOAT32_MAX, lambda row: too_large(values[row]))
        return values

    def finish(self, ids: Any) -> Any:
        """Run the steps that follow `vocab`."""
        return run_steps(self.steps[self.ready_steps + 1 :], ids, Findings(self.name))


def run_steps(steps: Sequence[Step], values: Any, findings: Findings) -> Any:
    for step in steps:
        values = step.apply(values, findings)
    return values


def too_long(items: int) -> str:
    return f"{items:,} items, and the limit is {MOST_ITEMS:,}; keep fewer with `first: N` or `last: N`"


def stored_list(lists: pa.Array) -> MultiHot:
    return MultiHot(to_numpy(lists.flatten()), list_offsets(lists).astype(np.int64))
