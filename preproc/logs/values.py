"""What a value means: the one rule by which any form of log, a table and a request give numbers and tokens."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import (
    chosen,
    is_null,
    is_text,
    null_if_empty,
    offsets_of,
    plain_array,
    plain_type,
    string_buffers,
    string_offsets,
    strings_of,
    to_arrow,
    to_numpy,
)
from clickprep_core.kernels.intrinsics import choose, load8, load64, store64
from clickprep_core.kernels.jit import kernel
from clickprep_core.text import number_kernels
from clickprep_core.text.dialect import MAX_LINE_BYTES
from clickprep_core.text.faults import label_cause, number_cause
from clickprep_core.text.guesses import grouped_pattern
from preproc.logs.python_values import is_mixed, parts_of, type_name_at, value_at
from preproc.logs.token_spelling import respelled

Numbers = NDArray[np.float64]
Faults = dict[int, str]  # the first reason for each bad row
EXACT_WHOLE = 2**53  # float64 holds every whole number below this
_FLOAT_DIGITS = {16: 11, 32: 24, 64: 53}  # the bits of precision, by a float's width
_UUID_BYTES = 16
_NAN_BITS = 0x7FF8 << 48
_TRAILING_ZEROS = r"(\.\d*[1-9])0+$|\.0+$"  # of a fraction


@dataclass(frozen=True)
class ValueRules:
    """How a log writes its values. A dataset stores this, so that requests are read as its logs were."""

    decimal: str = "."  # in text; a value that is stored as a number needs no marks
    thousands: str = ""
    missing: tuple[str, ...] = ()  # further spellings of a missing number
    unquotes: bool = True  # whether text loses enclosing double quotes
    is_exact: bool = False  # text is compared byte for byte, and a float32 keeps its binary value

    @cached_property
    def missing_numbers(self) -> tuple[float, ...]:
        """Those of `missing` that are numbers, which are then missing however they are written or stored."""
        if not self.missing:
            return ()
        words = pa.array(self.missing, pa.string())
        numbers = _parsed(words, replace(self, missing=()), False)
        numbers = np.where(np.isinf(numbers), _parsed(words, ValueRules(), False), numbers)
        return tuple(numbers[np.isfinite(numbers)].tolist())

    def blank_missing(self, numbers: Numbers) -> None:
        if self.missing_numbers:
            numbers[np.isin(numbers, self.missing_numbers)] = np.nan


@dataclass
class Findings:
    """Where a block of values came from, how to read it, and what was noticed in it."""

    place: str = ""  # starts the message about a bad row
    rules: ValueRules = field(default_factory=ValueRules)
    is_parsed: bool = False  # they are fields that the text parser has checked, trimmed and unquoted
    faults: Faults = field(default_factory=dict)
    missing: int = 0  # numbers, as read
    clipped: int = 0
    # What steps need of the rest of the rows, by Operand. Those that are arrays have a value for each row.
    operands: Mapping[Any, Any] = field(default_factory=dict)
    matches: dict[str, tuple[int, int]] = field(default_factory=dict)  # by table: keys looked up, and found

    def count_matches(self, table: str, keys: int, unmatched: int) -> None:
        self.matches[table] = keys, keys - unmatched

    def refuse(self, is_bad: NDArray[np.bool_], cause: Callable[[int], str]) -> None:
        for row in np.flatnonzero(is_bad).tolist():
            if row not in self.faults:
                self.faults[row] = f"{self.place}: {cause(row)}"

    def apart(self, **rules: Any) -> Findings:
        """Start empty findings for the same values, with any of the rules changed. These stay as they are."""
        own = replace(self.rules, **rules) if rules else self.rules
        return Findings(self.place, own, self.is_parsed, operands=self.operands)


def is_readable(kind: pa.DataType, as_token: bool) -> bool:
    """Whether a column of this type may hold numbers, or tokens."""
    kind, types = plain_type(getattr(kind, "storage_type", kind)), pa.types
    is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_decimal(kind)
    is_either = is_number or is_text(kind) or is_mixed(kind) or kind in (pa.bool_(), pa.null())
    return bool(is_either or (as_token and (types.is_date(kind) or types.is_fixed_size_binary(kind))))


def unreadable_cause(type_name: object, as_token: bool) -> str:
    return f"has the type {type_name}, which cannot be read as {'tokens' if as_token else 'numbers'}"


def read_numbers(column: pa.Array, findings: Findings, is_label: bool = False) -> Numbers:
    """Give NaN where a value is missing or bad. A label must be 0 or 1."""
    numbers = parse_numbers(column, findings, is_label)
    if is_label or not pa.types.is_integer(column.type):
        is_bad = (numbers != 0) & (numbers != 1) if is_label else np.isinf(numbers)
        findings.refuse(is_bad, lambda row: _cause_at(column, row, findings, is_label))
        numbers[is_bad] = np.nan
    return numbers


def parse_numbers(column: pa.Array, findings: Findings, is_label: bool = False) -> Numbers:
    """Give NaN where a value is missing, and infinity where it is no number. No row is refused."""
    column, rules = stored_values(column), findings.rules
    if is_mixed(column.type):
        parts, filled = parts_of(column)
        return np.choose(filled, [parse_numbers(part, findings, is_label) for part in parts])
    if not is_readable(column.type, as_token=False):
        return np.where(is_null(column), np.nan, np.inf)
    if is_text(column.type):
        own = findings.apart()
        numbers = _parsed(trimmed(column, own), rules, is_label)
        numbers[list(own.faults)] = np.inf
    elif pa.types.is_decimal(column.type):  # by way of text, it is rounded correctly
        numbers = _parsed(_decimal_text(column), ValueRules(), is_label)
    else:
        numbers = _widened(column, rules.is_exact)
    if not is_label and not (rules.is_exact and is_text(column.type)):
        rules.blank_missing(numbers)
    return numbers


def read_tokens(column: pa.Array, findings: Findings) -> pa.Array:
    """Give valid UTF-8 strings, with null where a value is missing or bad."""
    column, rules = stored_values(column), findings.rules
    kind = column.type
    if is_text(kind):
        strings = trimmed(column, findings)
        return null_if_empty(strings if rules.is_exact else respelled(strings, rules.decimal))
    if is_mixed(kind):
        parts, filled = parts_of(column)
        return chosen([read_tokens(part, findings) for part in parts], filled)
    if not is_readable(kind, as_token=True):
        is_present = ~is_null(column)
        findings.refuse(is_present, lambda row: unreadable_cause(type_name_at(column, row), as_token=True))
        return pa.nulls(len(column), pa.string())
    if pa.types.is_floating(kind):
        numbers = _widened(column, is_exact=False)
        refuse_rounded(numbers, findings, 2 ** _FLOAT_DIGITS[kind.bit_width])
        return spelled_numbers(numbers)
    if pa.types.is_decimal(kind):
        return _decimal_text(column) if rules.is_exact else _spelled_decimals(column)
    if pa.types.is_fixed_size_binary(kind):
        is_uuid = kind.byte_width == _UUID_BYTES
        return _uuids(column) if is_uuid else read_tokens(column.cast(pa.binary()), findings)
    return column.cast(pa.string())


def refuse_rounded(numbers: Numbers, findings: Findings, exact_whole: int = EXACT_WHOLE) -> None:
    """Refuse floats that are to be tokens and may have lost digits, as different ids would become one."""
    cause = "is a float too large to be exact; store ids as integers or text"
    findings.refuse(np.abs(numbers) > exact_whole, lambda row: f"the token {numbers[row]} {cause}")


def spelled_numbers(numbers: Numbers) -> pa.Array:
    """Write each as its shortest decimal, with no exponent, and a whole number with no point."""
    is_present = np.isfinite(numbers)
    is_whole = (numbers == np.trunc(numbers)) & (np.abs(numbers) < EXACT_WHOLE)
    tokens = to_arrow(np.where(is_whole, numbers, 0).astype(np.int64), is_present).cast(pa.string())
    is_other = is_present & ~is_whole
    if not is_other.any():
        return tokens
    distinct, places = np.unique(numbers[is_other], return_inverse=True)
    spelled = to_arrow(distinct).cast(pa.string())
    if b"e" in spelled.buffers()[2].to_pybytes()[: string_offsets(spelled)[-1]]:
        spelled = pa.array([np.format_float_positional(number, trim="-") for number in distinct])
    return pc.replace_with_mask(tokens, pa.array(is_other), spelled.take(to_arrow(places)))


def _decimal_text(column: pa.Array) -> pa.Array:
    with suppress(pa.ArrowNotImplementedError):  # PyArrow 10, in Merlin's image, lacks this cast
        return column.cast(pa.string())
    return pa.array([None if value is None else str(value) for value in column.to_pylist()], pa.string())


def _spelled_decimals(column: pa.Array) -> pa.Array:
    strings = _decimal_text(column)
    if pc.any(pc.match_substring(strings, "E")).as_py():  # as Arrow writes small ones, and 0 of a long scale
        strings = pa.array([text and f"{Decimal(text):f}" for text in strings.to_pylist()])
    return pc.replace_substring_regex(strings, _TRAILING_ZEROS, r"\1")


def stored_values(column: pa.Array) -> pa.Array:
    if not isinstance(column, pa.ExtensionArray):
        return plain_array(column)
    is_boolean = column.type.extension_name == "arrow.bool8"
    return plain_array(column.storage.cast(pa.bool_()) if is_boolean else column.storage)


def _widened(column: pa.Array, is_exact: bool) -> Numbers:
    """Convert numbers and booleans. A float32 stands for its shortest decimal: 4.7, not 4.699999809."""
    if not pa.types.is_integer(column.type) and not pa.types.is_floating(column.type):
        column = column.cast(pa.float64())
    numbers = to_numpy(column).astype(np.float64)
    if column.null_count:
        _blank_nulls(is_null(column), numbers)
    if column.type == pa.float32() and not is_exact:
        is_whole = (numbers == np.trunc(numbers)) & (np.abs(numbers) < 2 ** _FLOAT_DIGITS[32])
        rows = np.flatnonzero(~is_whole & np.isfinite(numbers))
        numbers[rows] = to_numpy(to_arrow(to_numpy(column)[rows]).cast(pa.string()).cast(pa.float64()))
    return numbers


def trimmed(column: pa.Array, findings: Findings) -> pa.Array:
    """Check text, and take off surrounding spaces and enclosing quotes."""
    if findings.is_parsed and findings.rules.is_exact:
        return column
    offsets, data = string_buffers(column)
    data = data[offsets[0] : offsets[-1]].view(np.int8)
    if len(data) > MAX_LINE_BYTES:
        too_long = f"the token is longer than {MAX_LINE_BYTES >> 20} MiB, the limit"
        findings.refuse(np.diff(offsets) > MAX_LINE_BYTES, lambda _: too_long)
    if data.min(initial=127) > ord('"'):  # as signed bytes: no spaces, no quotes, nothing beyond ASCII
        return column.view(pa.string())
    valid = column if findings.is_parsed else _valid_text(column.view(pa.binary()), findings)
    strings = pc.ascii_trim(valid, " ")
    if not findings.rules.unquotes or not (data == ord('"')).any():
        return strings
    is_quoted = pc.match_substring_regex(strings, '^"([^"]|"")*"$')
    unquoted = pc.replace_substring(pc.utf8_slice_codeunits(strings, 1, -1), '""', '"')
    return pc.if_else(is_quoted, unquoted, strings)


def _valid_text(binary: pa.Array, findings: Findings) -> pa.Array:
    with suppress(pa.ArrowInvalid):
        return binary.cast(pa.string())
    values = binary.to_pylist()
    is_bad = np.array([bool(each) and each.decode(errors="replace").encode() != each for each in values])
    findings.refuse(is_bad, lambda _: "the token is not UTF-8 text")
    return pa.array(values, pa.binary(), mask=is_bad).cast(pa.string())


def _parsed(strings: pa.Array, rules: ValueRules, is_label: bool) -> Numbers:
    if rules.missing and not is_label:
        strings = pc.if_else(pc.is_in(strings, pa.array(rules.missing)), "", strings)
    if rules.thousands and rules.thousands.encode() in string_buffers(strings)[1].tobytes():
        is_grouped = pc.match_substring_regex(strings, f"^{grouped_pattern(rules.thousands, rules.decimal)}$")
        strings = pc.if_else(is_grouped, pc.replace_substring(strings, rules.thousands, ""), strings)
    offsets, text = string_buffers(strings)
    return number_kernels.read_numbers(text, offsets[:-1], np.diff(offsets), rules.decimal, is_label)


def _uuids(column: pa.Array) -> pa.Array:
    """Write 16 bytes as 32 hexadecimal digits in groups of 8, 4, 4, 4 and 12."""
    data = column.buffers()[1][_UUID_BYTES * column.offset :][: _UUID_BYTES * len(column)].to_pybytes()
    digits = np.frombuffer(data.hex().encode(), np.uint8).reshape(-1, 2 * _UUID_BYTES)
    is_present = ~is_null(column)
    text = np.insert(digits[is_present], [8, 12, 16, 20], ord("-"), axis=1)
    return strings_of(offsets_of(36 * is_present), text.tobytes(), is_present)


def _cause_at(column: pa.Array, row: int, findings: Findings, is_label: bool) -> str:
    value, rules = value_at(column, row), findings.rules
    if not isinstance(value, str | int | float | Decimal | None):
        return unreadable_cause(type_name_at(column, row), as_token=False)
    shown = repr("" if findings.is_parsed and value is None else value)[:40]
    if is_label:
        return label_cause(shown, is_signed=False)
    return number_cause(shown, value, rules.decimal, rules.thousands)


@kernel
def _blank_nulls(nulls: NDArray[Any], values: NDArray[Any]) -> None:
    """Set the values at nulls to NaN. NumPy would take a branch for each value."""
    for row in range(len(values)):
        store64(values, 8 * row, choose(load8(nulls, row) != 0, _NAN_BITS, load64(values, 8 * row)))
