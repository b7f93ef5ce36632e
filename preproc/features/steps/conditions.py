"""The conditions of `where`, in a recipe and in a `past`."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from msgspec import Meta
from numpy.typing import NDArray

from clickprep_core.errors import InputError, errors_in
from clickprep_core.settings import checked, require_known
from preproc.features.steps.labels import Choices, find_choices, includes_missing
from preproc.features.steps.numbers import Finite
from preproc.features.steps.time import CLOCK_KEYS, Clock
from preproc.logs.header import Column
from preproc.logs.values import Findings, Numbers, read_numbers

COMPARISONS = {"above": operator.gt, "below": operator.lt, "at_least": operator.ge, "at_most": operator.le}
_Bound = Annotated[Finite | str, Meta(description='a number, or a time such as "2026-03-01"')]


@dataclass(frozen=True)
class Bound:
    value: float
    clock: Clock | None  # reads the column if the bound is a time, and is None if it is a number

    @classmethod
    def of(cls, written: float | str, clock: Clock) -> Bound:
        """A time is given in ISO 8601, whatever the column's format. A number is compared as it stands."""
        with suppress(ValueError):
            if math.isfinite(float(written)):
                return cls(float(written), None)
        [seconds] = Clock().read(pa.array([written]), Findings()).tolist()
        if math.isnan(seconds):
            raise InputError(f"{written!r} is neither a number nor a time such as 2026-03-01T12:00")
        return cls(seconds, clock)

    def read(self, column: pa.Array, findings: Findings) -> Numbers:
        """The column in the unit of `value`."""
        return self.clock.read(column, findings) if self.clock else read_numbers(column, findings)


@dataclass(frozen=True)
class Comparison:
    column: Column
    name: str  # among COMPARISONS
    bound: Bound

    def holds(self, column: pa.Array, findings: Findings) -> NDArray[np.bool_]:
        """A missing value meets no comparison."""
        return np.asarray(COMPARISONS[self.name](self.bound.read(column, findings), self.bound.value))


@dataclass(frozen=True)
class Membership:
    column: Column
    choices: Choices
    holds_numbers: bool  # then `NA` and the like are missing
    is_negated: bool = False

    @property
    def minds_numbers(self) -> bool:
        """Whether it matches `NA` and the like as missing numbers, which a stored plan has to record."""
        return self.holds_numbers and includes_missing(self.choices)

    def holds(self, column: pa.Array, findings: Findings) -> NDArray[np.bool_]:
        is_match, _ = find_choices(column, self.choices, findings, self.holds_numbers)
        return ~is_match if self.is_negated else is_match


Condition = Comparison | Membership


def parse_where(
    written: Mapping[Any, Any],
    find: Callable[[Column], Column],
    holds_numbers: Callable[[Column], bool],
    clock_of: Callable[[Column], Clock],
) -> tuple[Condition, ...]:
    conditions: list[Condition] = []
    for name, rule in written.items():
        with errors_in(name):
            column = find(checked("its name", name, Column))
            if not isinstance(rule, dict):
                choices = checked("its rule", rule, Choices)
                conditions.append(Membership(column, choices, holds_numbers(column)))
                continue
            require_known(rule, [*COMPARISONS, "not", *CLOCK_KEYS], "condition")
            if "not" in rule:
                choices = checked("not", rule["not"], Choices)
                conditions.append(Membership(column, choices, holds_numbers(column), is_negated=True))
            clock = parse_clock(rule, clock_of(column))
            conditions += [
                Comparison(column, key, parse_bound(rule, key, clock)) for key in rule if key in COMPARISONS
            ]
    return tuple(conditions)


def parse_clock(written: Mapping[Any, Any], usual: Clock) -> Clock:
    return usual if (stated := Clock.stated_in(written)) == Clock() else stated


def parse_bound(written: Mapping[Any, Any], key: str, clock: Clock) -> Bound:
    value = checked(key, written[key], _Bound)
    with errors_in(key):
        return Bound.of(value, clock)
