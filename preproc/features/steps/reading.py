"""The steps that read a column, or turn one kind of value into another. Most are implied by the next step."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickprep_core.arrow_arrays import is_list, string_offsets, to_arrow
from clickprep_core.errors import InputError
from clickprep_core.text.dialect import MAX_LINE_BYTES
from preproc.features.arrow_lists import list_offsets, null_if_empty, without_empty_items
from preproc.features.steps.base import Findings, Kind, Numbers, Step
from preproc.features.steps.scalars import missing_numbers, plain_value
from preproc.logs.values import numbers_of, require_readable, tokens_of

_EXACT_WHOLE = 2**53
_SHORT_TEXT = MAX_LINE_BYTES // 4  # characters, which are within the limit in any script
_is_plain_decimal = re.compile(r"-?[0-9]{1,30}(?:\.[0-9]{1,30})?").fullmatch


def read_numbers(column: pa.Array, findings: Findings, is_label: bool = False) -> Numbers:
    require_readable(findings.place, column.type, is_token=False)
    return numbers_of(column, is_label, findings.place, findings.faults, findings.dialect)


@dataclass(frozen=True)
class Number(Step):
    name = "number"
    kinds = {Kind.COLUMN: Kind.NUMBER, Kind.NUMBER: Kind.NUMBER}

    def apply(self, values: pa.Array | Numbers, findings: Findings) -> Numbers:
        if isinstance(values, np.ndarray):
            return values
        numbers = read_numbers(values, findings)
        findings.missing += int(np.isnan(numbers).sum())
        return numbers

    def apply_one(self, value: Any, findings: Findings) -> Any:
        kind, dialect = type(value), findings.dialect
        if kind is str:
            if not value or (dialect and value in dialect.missing):
                return math.nan
            is_whole = value.isdigit() and value.isascii() and len(value) < 30
            if is_whole or (_is_plain_decimal(value) and not (dialect and dialect.decimal != ".")):
                return float(value)
        elif (kind is float or kind is int) and -1e300 < value < 1e300:
            return math.nan if dialect and float(value) in missing_numbers(dialect) else float(value)
        elif (value := plain_value(value)) is None:
            return math.nan
        elif type(value) is not kind:
            return self.apply_one(value, findings)
        return super().apply_one(value, findings)


@dataclass(frozen=True)
class Token(Step):
    kinds = {Kind.COLUMN: Kind.TOKEN}

    def apply(self, values: pa.Array, findings: Findings) -> pa.Array:
        if findings.dialect is not None:
            return values
        require_readable(findings.place, values.type, is_token=True)
        return null_if_empty(tokens_of(values, findings.place, findings.faults))

    def apply_one(self, value: Any, findings: Findings) -> Any:
        kind = type(value)
        if kind is str:
            if len(value) < _SHORT_TEXT and (
                value.isalnum() or (value.isprintable() and value.strip(' "') == value)
            ):
                return value or None
        elif kind is int and value.bit_length() <= 64:
            return str(value)
        elif (value := plain_value(value)) is None:
            return None
        elif type(value) is not kind:
            return self.apply_one(value, findings)
        return super().apply_one(value, findings)


@dataclass(frozen=True)
class Items(Step):
    """Take a column that holds lists already."""

    name = "list"
    kinds = {Kind.COLUMN: Kind.LIST}

    def apply(self, values: pa.Array, findings: Findings) -> pa.Array:
        if pa.types.is_null(values.type):
            values = values.cast(pa.list_(pa.string()))
        if not is_list(values.type):
            raise InputError(f"{findings.place}: is not a list; for text, start with `split: SEPARATOR`")
        offsets = list_offsets(values)
        require_readable(findings.place, values.type.value_type, is_token=True)
        faults: dict[int, str] = {}
        items = tokens_of(values.flatten(), findings.place, faults, unquotes=False)
        for item, reason in faults.items():
            findings.faults.setdefault(int(np.searchsorted(offsets, item, "right")) - 1, reason)
        return without_empty_items(offsets, items)

    def apply_one(self, value: Any, findings: Findings) -> Any:
        value = plain_value(value)
        if value is None or (isinstance(value, str) and not value):
            return []
        if isinstance(value, list):
            texts = [str(item) if type(item) is int and item.bit_length() <= 64 else item for item in value]
            if all(type(text) is str and len(text) < _SHORT_TEXT and text.isprintable() for text in texts):
                return [trimmed for text in texts if (trimmed := text.strip(" "))]
        return super().apply_one(value, findings)


@dataclass(frozen=True)
class Spell(Step):
    """Write a number as its shortest decimal, with no exponent, and a whole number with no point."""

    kinds = {Kind.NUMBER: Kind.TOKEN}

    def apply(self, values: Numbers, findings: Findings) -> pa.Array:
        is_present = np.isfinite(values)
        is_whole = (values == np.trunc(values)) & (np.abs(values) < _EXACT_WHOLE)
        tokens = to_arrow(np.where(is_whole, values, 0).astype(np.int64), is_present).cast(pa.string())
        is_other = is_present & ~is_whole
        if not is_other.any():
            return tokens
        distinct, places = np.unique(values[is_other], return_inverse=True)
        spelled = to_arrow(distinct).cast(pa.string())
        if b"e" in spelled.buffers()[2].to_pybytes()[: string_offsets(spelled)[-1]]:
            spelled = pa.array([np.format_float_positional(number, trim="-") for number in distinct])
        return pc.replace_with_mask(tokens, pa.array(is_other), spelled.take(to_arrow(places)))

    def apply_one(self, value: float, findings: Findings) -> str | None:
        if not math.isfinite(value):
            return None
        if value.is_integer() and abs(value) < _EXACT_WHOLE:
            return str(int(value))
        return np.format_float_positional(value, trim="-")
