"""Python values as callers have them, and their way into and out of the steps' arrays."""

from __future__ import annotations

from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from clickprep_core.arrow_arrays import to_arrow
from clickprep_core.errors import InputError
from clickprep_core.text.dialect import Dialect
from preproc.features.arrow_lists import null_if_empty
from preproc.logs.values import is_text, numbers_of, require_readable, tokens_of

if TYPE_CHECKING:
    from preproc.features.steps.base import Findings, Step

UNFIT_FOR_ARROW = (pa.ArrowException, OverflowError, TypeError, ValueError)


def plain_value(value: Any) -> Any:
    """Turn NumPy's values into Python's, a tuple into a list, and all that stands for missing into None."""
    if isinstance(value, np.datetime64):
        return value.astype("M8[us]" if np.datetime_data(value.dtype)[0] != "D" else "M8[D]").item()
    if isinstance(value, np.float32 | np.float16):  # they keep their type, which says what digits they hold
        return None if np.isnan(value) else value
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if (isinstance(value, float) and value != value) or type(value).__name__ in ("NAType", "NaTType"):
        return None
    if isinstance(value, int) and not -(2**63) <= value < 2**63 and value.bit_length() <= 4096:
        return str(value)
    return list(value) if isinstance(value, tuple) else value


def column_of(value: Any, place: str) -> pa.Array:
    """Make a column of one row."""
    value = plain_value(value)
    if isinstance(value, list):
        value = [item if isinstance(item, str) else _item_text(item, place) for item in value]
    try:
        return pa.array([value], pa.list_(pa.string()) if isinstance(value, list) else None)
    except UnicodeEncodeError:
        raise InputError(f"{place}: the token is not UTF-8 text") from None
    except UNFIT_FOR_ARROW:
        raise InputError(f"{place}: cannot read a value of the type {type(value).__name__}") from None


def read_column(step: Step, column: pa.Array, findings: Findings) -> Any:
    """Run a feature's first step on a caller's column. The dialect is the one that the recipe stated."""
    dialect = findings.dialect
    if dialect is None:
        return step.apply(column, findings)
    if is_text(column.type):  # with a dialect, steps take fields as the text parser leaves them
        fields = tokens_of(column, findings.place, findings.faults, unquotes=dialect.quoting != "none")
        return step.apply(null_if_empty(fields), findings)
    is_numeric = pa.types.is_integer(column.type) or pa.types.is_floating(column.type)
    if dialect.missing and is_numeric and step.reads_numbers:
        is_missing = np.isin(numbers_of(column, False, "", None), missing_numbers(dialect))
        column = column.take(to_arrow(np.arange(len(column)), ~is_missing))
    return step.apply(column, replace(findings, dialect=None))


@cache
def missing_numbers(dialect: Dialect) -> tuple[float, ...]:
    """Find the spellings of missing that a caller may hold as numbers, such as -999."""
    words = pa.array(dialect.missing, pa.string())
    numbers = numbers_of(words, False, "", None, replace(dialect, missing=()))
    return tuple(numbers[np.isfinite(numbers)].tolist())


def _item_text(item: Any, place: str) -> str | None:
    """Spell each item by itself, as a list may mix types."""
    if isinstance(item, list | tuple | np.ndarray):
        raise InputError(f"{place}: a list cannot hold lists")
    column, faults = column_of(item, place), dict[int, str]()
    require_readable(place, column.type, is_token=True)
    text: str | None = tokens_of(column, place, faults, unquotes=False)[0].as_py()
    if faults:
        raise InputError(faults[0])
    return text
