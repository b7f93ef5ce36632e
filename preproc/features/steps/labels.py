"""The steps that give a label of 0 or 1. A missing value stays missing, which makes the row bad."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Meta
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import string_offsets
from clickprep_core.text.dialect import Dialect
from preproc.features.steps.base import Findings, Kind, Numbers, Step
from preproc.features.steps.numbers import Finite
from preproc.features.steps.reading import read_numbers
from preproc.logs.values import numbers_of

_Choice = str | bool | int | float | None
Choices = Annotated[_Choice | tuple[_Choice, ...], Meta(description="a value, or a list of values")]

# YAML reads these words as true or false, Norway's NO among them.
_WORDS = {True: ("true", "yes", "on", "1"), False: ("false", "no", "off", "0")}
_EXACT_WHOLE = 2**53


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
    kinds = {Kind.TOKEN: Kind.LABEL}

    def apply(self, values: pa.Array, findings: Findings) -> Numbers:
        is_missing = np.diff(string_offsets(values)) == 0
        return np.where(is_missing, np.nan, is_among(values, self.choices, findings.dialect))


def is_among(tokens: pa.Array, choices: Choices, dialect: Dialect | None) -> NDArray[np.bool_]:
    """Text is compared byte for byte, and numbers by their value. None stands for a missing token."""
    texts: list[str | None] = []
    numbers = []
    for choice in choices if isinstance(choices, tuple) else [choices]:
        if isinstance(choice, bool):
            texts += [spell(word) for word in _WORDS[choice] for spell in (str.lower, str.title, str.upper)]
        elif isinstance(choice, float) or (isinstance(choice, int) and abs(choice) < _EXACT_WHOLE):
            numbers.append(choice)
        else:
            texts.append(None if choice in (None, "") else str(choice))
    matches: NDArray[np.bool_] = np.array(pc.is_in(tokens, pa.array(texts, pa.string())), bool)
    if numbers:
        matches |= np.isin(numbers_of(tokens, False, "", None, dialect), numbers)
    return matches
