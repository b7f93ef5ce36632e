"""Tests of a value: the steps that give a label of 0 or 1, and the conditions of `where`.

A missing value gives a missing label, which makes the row bad.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Meta
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import as_array, is_null, to_flags
from clickprep_core.errors import InputError, errors_in
from clickprep_core.settings import checked, require_known
from preproc.features.steps.base import Kind, Step, as_tuple
from preproc.features.steps.numbers import Finite
from preproc.features.steps.time import CLOCK_KEYS, Clock
from preproc.logs.header import Column
from preproc.logs.values import EXACT_WHOLE, Findings, Numbers, parse_numbers, read_numbers, read_tokens

_Choice = str | bool | int | float | None
Choices = Annotated[_Choice | tuple[_Choice, ...], Meta(description="a value, or a list of values")]

# YAML reads these words as true or false, Norway's NO among them.
_WORDS = {True: ("true", "yes", "on", "1"), False: ("false", "no", "off", "0")}
COMPARISONS = {"above": operator.gt, "below": operator.lt, "at_least": operator.ge, "at_most": operator.le}
_Bound = Annotated[Finite | str, Meta(description='a number, or a time such as "2026-03-01"')]


@dataclass(frozen=True)
class Binary(Step):
    """Read a column of 0 and 1. A label that has no steps implies it."""

    kinds = {Kind.COLUMN: Kind.LABEL}

    def apply(self, values: pa.Array, findings: Findings) -> Numbers:
        return read_numbers(values, findings, is_label=True)


@dataclass(frozen=True)
class AtLeast(Step):
    bound: Finite

    name = "at_least"
    kinds = {Kind.NUMBER: Kind.LABEL}

    def apply(self, values: Numbers, findings: Findings) -> Numbers:
        return np.where(np.isnan(values), values, values >= self.bound)

    def apply_one(self, value: float, findings: Findings) -> float:
        return value if value != value else float(value >= self.bound)


@dataclass(frozen=True)
class OneOf(Step):
    choices: Choices

    name = "one_of"
    kinds = dict.fromkeys((Kind.COLUMN, Kind.TOKEN, Kind.NUMBER), Kind.LABEL)

    def apply(self, values: pa.Array | Numbers, findings: Findings) -> Numbers:
        is_match, is_missing = find_choices(as_array(values), self.choices, findings, holds_numbers=False)
        return np.where(is_missing, np.nan, is_match)


def includes_missing(choices: Choices) -> bool:
    return any(choice in (None, "") for choice in as_tuple(choices))


def find_choices(
    column: pa.Array, choices: Choices, findings: Findings, holds_numbers: bool
) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Tell which values are among those that a recipe lists, and which are missing.

    Text is compared as tokens are, numbers by their value, and None stands for a missing value. If a choice is a
    number, or the column `holds_numbers`, the words for a missing number are missing too.
    """
    texts: list[str] = []
    numbers = []
    for choice in as_tuple(choices):
        if isinstance(choice, bool):
            texts += [spell(word) for word in _WORDS[choice] for spell in (str.lower, str.title, str.upper)]
        elif isinstance(choice, float) or (isinstance(choice, int) and abs(choice) < EXACT_WHOLE):
            numbers.append(choice)
        elif choice not in (None, ""):
            texts.append(str(choice))
    is_float = pa.types.is_floating(column.type)  # any float can be compared, though a large one is no token
    tokens = read_tokens(column, findings.apart() if is_float else findings)
    wanted = read_tokens(pa.array(texts, pa.string()), Findings(rules=findings.rules))
    is_match, is_missing = to_flags(pc.is_in(tokens, wanted)), is_null(tokens)
    if numbers or holds_numbers:
        values = parse_numbers(column, findings)
        may_be_blanked = numbers and findings.rules.missing  # a choice may be a number that `missing` lists
        written = parse_numbers(column, findings.apart(missing=())) if may_be_blanked else values
        is_match, is_missing = is_match | np.isin(written, numbers), np.isnan(values)
    return is_match | (is_missing & includes_missing(choices)), is_missing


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
