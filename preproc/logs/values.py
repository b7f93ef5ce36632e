"""Arrow columns of any sensible type, brought to the rules of text fields."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import string_buffers, string_offsets, to_numpy
from clickprep_core.errors import InputError
from clickprep_core.kernels.intrinsics import load8
from clickprep_core.kernels.jit import kernel
from clickprep_core.text.dialect import MAX_LINE_BYTES, Dialect
from clickprep_core.text.faults import label_cause, number_hint
from clickprep_core.text.number_kernels import DIGIT_BUFFER_BYTES, read_numbers
from clickprep_core.text.number_marks import grouped_pattern

Faults = dict[int, str]  # the first reason for each bad row

_EXACT_WHOLE = {16: 1 << 11, 32: 1 << 24, 64: 1 << 53}  # by a float's bits


def require_readable(place: str, kind: pa.DataType, is_token: bool, advice: str = "") -> None:
    if not is_readable(kind, is_token):
        role = "tokens" if is_token else "numbers"
        raise InputError(f"{place} has the type {plain_type(kind)}, which cannot be read as {role}{advice}")


def plain_type(kind: pa.DataType) -> pa.DataType:
    """The type less what concerns only its storage."""
    kind = kind.value_type if pa.types.is_dictionary(kind) else kind
    return (pa.string() if "string" in str(kind) else pa.binary()) if is_text(kind) else kind


def plain_array(array: pa.Array) -> pa.Array:
    array = _decoded(array)
    return array if array.type == plain_type(array.type) else array.cast(plain_type(array.type))


def numbers_of(
    array: pa.Array, is_label: bool, place: str, faults: Faults | None, dialect: Dialect | None = None
) -> NDArray[np.float64]:
    """NaN where a value is missing. `dialect` is that of the text file whose fields these are.

    A bad value is added to `faults`, and comes out as NaN. With no `faults`, text that is no number is infinity.
    """
    array = _decoded(array)
    if is_text(array.type) or pa.types.is_decimal(array.type):  # by way of text, decimals round correctly
        strings = (
            _tidied(array, is_label, dialect)
            if dialect
            else tokens_of(array, place, {} if faults is None else faults)
        )
        numbers = _parsed(strings, is_label, dialect.decimal if dialect else ".")
    else:
        is_numeric = pa.types.is_integer(array.type) or pa.types.is_floating(array.type)
        values = array if is_numeric else array.cast(pa.float64())
        numbers = to_numpy(values).astype(np.float64)
        if values.null_count:
            _blank_nulls(np.frombuffer(values.buffers()[0], np.uint8).copy(), values.offset, numbers)
    if faults is not None and (is_label or not pa.types.is_integer(array.type)):
        for row in np.flatnonzero(
            (numbers != 0) & (numbers != 1) if is_label else np.isinf(numbers)
        ).tolist():
            if row not in faults:
                faults[row] = f"{place}: {_cause(array[row].as_py(), is_label, dialect)}"
            numbers[row] = np.nan
    return numbers


def tokens_of(array: pa.Array, place: str, faults: Faults, unquotes: bool = True) -> pa.Array:
    """Valid UTF-8 strings, less surrounding spaces and enclosing quotes."""
    array = _decoded(array)
    if pa.types.is_floating(array.type):
        array = _whole_numbers(array, place, faults)
    if not is_text(array.type):
        return array.cast(pa.string())
    array = array.view(pa.binary()) if array.type == pa.string() else array.cast(pa.binary())
    offsets = string_offsets(array)
    data = np.frombuffer(array.buffers()[2] or b"", np.int8)[offsets[0] : offsets[-1]]
    if len(data) > MAX_LINE_BYTES and np.diff(offsets).max() > MAX_LINE_BYTES:
        for row in np.flatnonzero(np.diff(offsets) > MAX_LINE_BYTES).tolist():
            faults.setdefault(row, f"{place}: the token is longer than {MAX_LINE_BYTES >> 20} MiB, the limit")
    if data.min(initial=127) > ord('"'):  # as signed bytes: no spaces, no quotes, nothing beyond ASCII
        return array.view(pa.string())
    strings = pc.utf8_trim(_valid_text(array, place, faults), " ")
    if not unquotes or not (data == ord('"')).any():
        return strings
    is_quoted = pc.match_substring_regex(strings, '^"([^"]|"")*"$')
    return pc.if_else(
        is_quoted, pc.replace_substring(pc.utf8_slice_codeunits(strings, 1, -1), '""', '"'), strings
    )


def is_readable(kind: pa.DataType, is_token: bool) -> bool:
    kind = plain_type(kind)
    checks = (is_text, pa.types.is_integer, pa.types.is_floating, pa.types.is_boolean, pa.types.is_null)
    return any(check(kind) for check in (*checks, pa.types.is_decimal)) or (
        is_token and pa.types.is_date(kind)
    )


def is_text(kind: pa.DataType) -> bool:
    return str(kind).removeprefix("large_").removesuffix("_view") in ("string", "binary")


def _decoded(array: pa.Array) -> pa.Array:
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


def _valid_text(array: pa.Array, place: str, faults: Faults) -> pa.Array:
    try:
        return array.cast(pa.string())
    except pa.ArrowInvalid:
        values = array.to_pylist()
    for row, value in enumerate(values):
        if value is not None and value.decode(errors="replace").encode() != value:
            faults.setdefault(row, f"{place}: the token is not UTF-8 text")
            values[row] = None
    return pa.array(values, pa.binary()).cast(pa.string())


def _whole_numbers(array: pa.Array, place: str, faults: Faults) -> pa.Array:
    """pandas saves an integer column with gaps as floats. Other floats have no one spelling as a token."""
    values = numbers_of(array, False, place, faults)
    is_whole = (values == np.trunc(values)) & (np.abs(values) <= _EXACT_WHOLE[array.type.bit_width])
    for row in np.flatnonzero(~is_whole & ~np.isnan(values)).tolist():
        faults.setdefault(
            row,
            f"{place}: the token {values[row]} is a float but no exact whole number; is the column dense?",
        )
    return pa.array(np.where(is_whole, values, 0).astype(np.int64), mask=~is_whole)


def _tidied(strings: pa.Array, is_label: bool, dialect: Dialect) -> pa.Array:
    """Empty the file's own spellings of missing, and take out its thousands marks."""
    if dialect.missing and not is_label:
        strings = pc.if_else(pc.is_in(strings, pa.array(dialect.missing)), "", strings)
    if dialect.thousands and dialect.thousands.encode() in string_buffers(strings)[1].tobytes():
        pattern = f"^{grouped_pattern(dialect.thousands, dialect.decimal)}$"
        bare = pc.replace_substring(strings, dialect.thousands, "")
        strings = pc.if_else(pc.match_substring_regex(strings, pattern), bare, strings)
    return strings


def _parsed(strings: pa.Array, is_label: bool, decimal_mark: str) -> NDArray[np.float64]:
    offsets, text = string_buffers(strings)
    starts, lengths, values = (
        offsets[:-1].astype(np.int64),
        np.diff(offsets).astype(np.int64),
        np.empty(len(strings)),
    )
    read_numbers(
        text, starts, lengths, ord(decimal_mark), is_label, np.empty(DIGIT_BUFFER_BYTES, np.uint8), values
    )
    return values


def _cause(value: Any, is_label: bool, dialect: Dialect | None) -> str:
    shown = repr("" if dialect and value is None else value)[:40]
    if is_label:
        return label_cause(shown, is_signed=False)
    return f"{shown} is not a finite number{number_hint(value, dialect) if dialect else ''}"


@kernel
def _blank_nulls(validity: NDArray[Any], first_bit: int, values: NDArray[Any]) -> None:
    for row in range(len(values)):
        bit = first_bit + row
        is_valid = (load8(validity, bit >> 3) >> (bit & 7)) & 1
        values[row] = (values[row] if is_valid else 0.0) / is_valid  # 0/0 is NaN, without a branch
