"""The steps that read a column, or turn one kind of value into another. Most are implied by the next step."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from clickprep_core.arrow_arrays import chosen, is_missing, is_text, items_of, shaped_like, to_flags
from clickprep_core.text.dialect import MAX_LINE_BYTES
from preproc.features.steps.base import Kind, Step
from preproc.logs.python_values import is_mixed, parts_of, plain_value
from preproc.logs.token_spelling import BOOLEANS, respelled_text
from preproc.logs.values import (
    EXACT_WHOLE,
    Findings,
    Numbers,
    ValueRules,
    read_numbers,
    read_tokens,
    refuse_rounded,
    spelled_numbers,
)

SHORT_TEXT = MAX_LINE_BYTES // 4  # so many characters fit a line's limit, at up to 4 bytes each
_is_plain_decimal = re.compile(r"-?[0-9]{1,30}(?:\.[0-9]{1,30})?").fullmatch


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
        kind, rules = type(value), findings.rules
        if kind is str:
            if not value or value in rules.missing:
                return math.nan
            is_whole = value.isdigit() and value.isascii() and len(value) < 30
            is_plain = is_whole or (rules.decimal == "." and _is_plain_decimal(value))
        else:
            is_plain = (kind is float or kind is int) and -1e300 < value < 1e300
        if is_plain:
            by_value = rules.missing and not (rules.is_exact and kind is str)
            return math.nan if by_value and float(value) in rules.missing_numbers else float(value)
        if (value := plain_value(value)) is None:
            return math.nan
        return super().apply_one(value, findings) if type(value) is kind else self.apply_one(value, findings)


@dataclass(frozen=True)
class Coordinate(Step):
    """Read an item of a vector. A float32 ends as a float32 again, so finding its shortest decimal is spared."""

    kinds = {Kind.COLUMN: Kind.NUMBER}

    def apply(self, values: pa.Array, findings: Findings) -> Numbers:
        if values.type == pa.float32():
            findings = replace(findings, rules=replace(findings.rules, is_exact=True))
        return read_numbers(values, findings)

    def apply_one(self, value: Any, findings: Findings) -> Any:
        return Number().apply_one(float(value) if type(value) is np.float32 else value, findings)


@dataclass(frozen=True)
class Presence(Step):
    """Read only whether a value is there, as 1 or missing. `count` implies it, and so takes values of any type."""

    kinds = {Kind.COLUMN: Kind.NUMBER}

    def apply(self, values: pa.Array, findings: Findings) -> Numbers:
        if is_mixed(values.type):
            parts, filled = parts_of(values)
            return np.choose(filled, [self.apply(part, findings) for part in parts])
        read = read_tokens(values, findings) if is_text(values.type) else values
        return np.where(is_missing(read), np.nan, 1)

    def apply_one(self, value: Any, findings: Findings) -> Any:
        token = plain_token(value, findings.rules)
        return super().apply_one(value, findings) if token is None else 1.0 if token else math.nan


@dataclass(frozen=True)
class Token(Step):
    kinds = {Kind.COLUMN: Kind.TOKEN}

    def apply(self, values: pa.Array, findings: Findings) -> pa.Array:
        return read_tokens(values, findings)

    def apply_one(self, value: Any, findings: Findings) -> Any:
        if (token := plain_token(value, findings.rules)) is not None:
            return token or None
        if (plain := plain_value(value)) is None:
            return None
        if type(plain) is not type(value):
            return self.apply_one(plain, findings)
        return super().apply_one(value, findings)


@dataclass(frozen=True)
class Spell(Step):
    """Write a number as its shortest decimal, with no exponent, and a whole number with no point."""

    kinds = {Kind.NUMBER: Kind.TOKEN}

    def apply(self, values: Numbers, findings: Findings) -> pa.Array:
        if not findings.rules.is_exact:
            refuse_rounded(values, findings)
        return spelled_numbers(values)

    def apply_one(self, value: float, findings: Findings) -> Any:
        if not abs(value) < EXACT_WHOLE:
            return None if value != value else super().apply_one(value, findings)
        return str(int(value)) if value.is_integer() else np.format_float_positional(value, trim="-")


@dataclass(frozen=True)
class NumberAsToken(Step):
    """`number` straight before a step that takes tokens. A whole number keeps all its digits, however long."""

    name = "number"
    kinds = {Kind.COLUMN: Kind.TOKEN}

    def apply(self, values: pa.Array, findings: Findings) -> pa.Array:
        numbers = read_numbers(values, findings)
        is_long = np.abs(numbers) >= EXACT_WHOLE
        tokens = spelled_numbers(np.where(is_long, np.nan, numbers))
        if not is_long.any():
            return tokens
        written = read_tokens(values, findings.apart(is_exact=False))
        if findings.rules.thousands:
            written = pc.replace_substring(written, findings.rules.thousands, "")
        digits = pc.replace_substring_regex(written, r"^\+?(-?)0*([0-9]+)(\.0*)?$", r"\1\2")
        is_whole = to_flags(pc.match_substring_regex(digits, "^-?[0-9]+$"))
        is_whole &= not pa.types.is_floating(values.type)
        refuse_rounded(np.where(is_whole, 0, numbers), findings)
        return chosen([tokens, digits], is_long)

    def apply_one(self, value: Any, findings: Findings) -> Any:
        number = Number().apply_one(value, findings)
        if abs(number) >= EXACT_WHOLE:
            return super().apply_one(value, findings)
        return Spell().apply_one(number, findings)


@dataclass(frozen=True)
class Lower(Step):
    name = "lower"
    kinds = {Kind.TOKEN: Kind.TOKEN, Kind.LIST: Kind.LIST}

    def apply(self, values: pa.Array, findings: Findings) -> Any:
        return shaped_like(values, pc.utf8_lower(items_of(values)))

    def apply_one(self, value: Any, findings: Findings) -> Any:
        if isinstance(value, list):
            return [self.apply_one(item, findings) for item in value]
        # Beyond ASCII, Python and Arrow differ in a few letters.
        return value and (value.lower() if value.isascii() else super().apply_one(value, findings))


def plain_token(value: Any, rules: ValueRules) -> str | None:
    """Read one token of the commonest kinds, with an empty text for a missing one. None leaves it to `read_tokens`."""
    if type(value) is not str:
        return str(value) if type(value) is int and value.bit_length() <= 64 else None
    if len(value) >= SHORT_TEXT:
        return None
    if value.isalnum():
        return value if rules.is_exact else BOOLEANS.get(value, value)
    if not value.isprintable() or '"' in value:
        return None
    return value.strip(" ") if rules.is_exact else respelled_text(value, rules.decimal)
