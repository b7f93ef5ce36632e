"""A feature: the columns that it reads, and the steps that it takes them through."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import is_list, is_missing, is_null, list_lengths, list_offsets, to_numpy
from preproc.features.steps.base import Kind, Operand, Step, columns_among
from preproc.features.steps.ids import Buckets, Hash, Quantiles, Vocab
from preproc.features.steps.keyed import Past
from preproc.features.steps.lists import MOST_ITEMS, Compact, Cut, Each, Latest, Pad, Vector
from preproc.features.steps.numbers import FLOAT32_MAX, too_large
from preproc.features.steps.operands import LookUp
from preproc.features.steps.reading import Lower, Spell
from preproc.features.steps.reductions import Count
from preproc.features.steps.time import Time
from preproc.logs.header import Column
from preproc.logs.values import Findings, ValueRules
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
        return self.kind_after(len(self.steps))

    def kind_after(self, done: int) -> Kind:
        kind = Kind.COLUMN if len(self.columns) == 1 else Kind.TOKEN
        for step in self.steps[:done]:
            kind = step.kinds[kind]
        return kind

    @cached_property
    def operands(self) -> tuple[Operand, ...]:
        return tuple(dict.fromkeys(operand for step in self.steps for operand in step.operands))

    @cached_property
    def past(self) -> Past | None:
        return next((step for step in self.steps if isinstance(step, Past)), None)

    @property
    def past_step(self) -> int:
        return self.steps.index(self.past)

    @property
    def is_keyed(self) -> bool:
        """Whether its value depends on other rows."""
        return any(step.is_keyed for step in self.steps)

    @property
    def is_time_part(self) -> bool:
        """Whether it is a part of a time, such as the weekday, and so is expected to differ between days."""
        return any(isinstance(step, Time) for step in self.steps)

    @cached_property
    def event_type(self) -> pa.DataType:
        """The type of the values that its past keeps."""
        if self.past and isinstance(self.past.then, Count):
            return pa.null()
        return pa.string() if self.kind_after(self.past_step) == Kind.TOKEN else pa.float64()

    def as_events(
        self, keys: pa.Array, values: pa.Array, meets_where: NDArray[np.bool_]
    ) -> tuple[pa.Array, NDArray[np.bool_]]:
        """Give the values that its past keeps, and which rows are in it."""
        is_event = meets_where & ~is_null(keys)
        if not (self.past and self.past.keeps_missing):
            is_event &= ~is_missing(values)
        return pa.nulls(len(values)) if self.event_type == pa.null() else values, is_event

    @property
    def inputs(self) -> tuple[Column, ...]:
        """All the columns that it reads, in its own row or in earlier ones, except for the time."""
        of_past = (*self.past.by, *(own.column for own in self.past.conditions)) if self.past else ()
        return *self.columns, *columns_among(self.operands), *of_past

    @property
    def row_inputs(self) -> tuple[Column, ...]:
        """The columns that it reads in the row that it gives a value to."""
        own = self.steps[self.past_step :] if self.past else self.steps
        numbers = columns_among(operand for step in own for operand in step.operands)
        return *(self.past.by if self.past else self.columns), *numbers

    @cached_property
    def parts(self) -> tuple[Step, ...]:
        """Its steps, with those that stand for several taken apart."""
        return tuple(part for step in self.steps for part in step.parts)

    @cached_property
    def vocabulary(self) -> str | None:
        return next((step.vocabulary or self.name for step in self.steps if isinstance(step, Vocab)), None)

    @property
    def fixed_cardinality(self) -> int:
        """The number of its ids, if they come from no vocabulary."""
        return next(step.cardinality for step in self.parts if isinstance(step, Hash | Buckets | Quantiles))

    @property
    def padded_length(self) -> int | None:
        last = self.steps[-1]
        return last.cut.count if isinstance(last, Pad) else None

    @property
    def dense_names(self) -> tuple[str, ...]:
        """A vector has a name for each of its values."""
        if isinstance(last := self.steps[-1], Vector):
            return tuple(f"{self.name}_{at}" for at in range(last.size))
        return (self.name,)

    @cached_property
    def ready_steps(self) -> int:
        """How many of the first steps can run as soon as a row is read."""
        return self.stop_after(0)

    def stop_after(self, done: int) -> int:
        """Find the next step that waits: for statistics, for other rows, or for a vocabulary."""
        later = enumerate(self.steps[done:], done)
        waiting = (at for at, step in later if step.needs_fitting or step.is_keyed or isinstance(step, Vocab))
        return next(waiting, len(self.steps))

    @cached_property
    def vocab_step(self) -> int:
        return next(at for at, step in enumerate(self.steps) if isinstance(step, Vocab))

    @cached_property
    def steps_without_past(self) -> tuple[Step, ...] | None:
        """Give the steps between `past` and `vocab`, as they apply to one token in place of a list.

        With them a vocabulary counts each row's token once, and not once for each list that it is in. None means
        that the feature has no such form.
        """
        if not (self.past and isinstance(self.past.then, Cut) and self.vocabulary):
            return None
        later = self.steps[self.past_step + 1 : self.vocab_step]
        own = [each.step if isinstance(each, Each) else each for each in later]
        steps = tuple(each for each in own if not isinstance(each, Cut | Compact | Latest))
        return steps if all(isinstance(each, Spell | Lower | LookUp) for each in steps) else None

    @property
    def source(self) -> tuple[Column, ...]:
        """The columns that its tokens come from."""
        return next(((each.column,) for each in self.steps[::-1] if isinstance(each, LookUp)), self.columns)

    def findings(self, place: str, rules: ValueRules, **more: Any) -> Findings:
        """Start the findings of a block, whose values follow `rules` unless the feature is exact."""
        own = rules if rules.is_exact == self.is_exact else replace(rules, is_exact=self.is_exact)
        return Findings(place, own, **more)

    def with_step(self, at: int, step: Step) -> Feature:
        return replace(self, steps=(*self.steps[:at], step, *self.steps[at + 1 :]))

    def run_from(self, values: Any, done: int, findings: Findings) -> Any:
        """Run the steps that follow the first `done`, up to one that waits."""
        stop = self.stop_after(done)
        values = run_steps(self.steps[done:stop], values, findings)
        if self.kind == Kind.ID_LIST and is_list(getattr(values, "type", None)):
            lengths = list_lengths(values)
            findings.refuse(lengths > MOST_ITEMS, lambda row: too_long(lengths[row]))
        elif self.kind == Kind.NUMBER and stop == len(self.steps):
            findings.refuse(np.abs(values) > FLOAT32_MAX, lambda row: too_large(values[row]))
        return values

    def finish(self, ids: Any) -> Any:
        """Run the steps that follow `vocab`."""
        return run_steps(self.steps[self.vocab_step + 1 :], ids, Findings(self.name))


def crossed(tokens: Sequence[pa.Array]) -> pa.Array:
    return pc.binary_join_element_wise(*tokens, CROSS_SEPARATOR)


def run_steps(steps: Sequence[Step], values: Any, findings: Findings) -> Any:
    for step in steps:
        values = step.apply(values, findings)
    return values


def too_long(items: int) -> str:
    return f"{items:,} items, and the limit is {MOST_ITEMS:,}; keep fewer with `first: N` or `last: N`"


def stored_list(lists: pa.Array) -> MultiHot:
    return MultiHot(to_numpy(lists.flatten()), list_offsets(lists).astype(np.int64))
