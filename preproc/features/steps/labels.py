"""The steps that give a label of 0 or 1. A missing value stays missing, which makes the row bad."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Meta
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import as_array, is_null, to_flags
from preproc.features.steps.base import Kind, Step, as_tuple
from preproc.features.steps.numbers import Finite
from preproc.logs.values import EXACT_WHOLE, Findings, Numbers, parse_numbers, read_numbers, read_tokens

_Choice = str | bool | int | float | None
Choices = Annotated[_Choice | tuple[_Choice, ...], Meta(description="a value, or a list of values")]

# YAML reads these words as true or false, Norway's NO among them.
_WORDS = {True: ("true", "yes", "on", "1"), False: ("false", "no", "off", "0")}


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
