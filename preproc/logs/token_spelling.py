"""The one spelling of a token: `123.0` is `123`, `True` and `TRUE` are `true`, and no spaces surround it.

It is stated for one text in Python, and as kernels for Arrow's strings and for keys. A test holds them equal.
"""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import string_buffers, strings_of
from clickprep_core.kernels.intrinsics import bytes_equal, load8, load32, load64, store8, store32, store64
from clickprep_core.kernels.jit import inlined, kernel
from clickprep_core.text.keys import ONE_PER_BYTE, is_long, long_length, long_start, low_bytes

BOOLEANS = {"True": "true", "TRUE": "true", "False": "false", "FALSE": "false"}
_WHOLE = re.compile(r"(?:-?(0)|(-?[1-9][0-9]*))([.,])(0+)")
_BOOLEAN_WORDS = np.array([int.from_bytes(word.encode(), "little") for word in BOOLEANS], np.int64)
_SPACE, _QUOTE, _MINUS, _DOT, _ZERO, _CAPITAL_T, _CAPITAL_F = b' "-.0TF'
_LOWER_CASE_BIT = 0x20


def respelled_text(text: str, decimal: str) -> str:
    """Where the decimal mark is a comma, `7,0` is 7 too, but `7.000` may be seven thousand and stays."""
    text = text.strip(" ")
    whole = _WHOLE.fullmatch(text)
    if whole and (whole[3] == decimal or (whole[3] == "." and len(whole[4]) != 3)):
        return whole[1] or whole[2]
    return BOOLEANS.get(text, text)


def respelled(strings: pa.Array, decimal: str) -> pa.Array:
    """Do as `respelled_text` does. Nulls may come out as empty strings."""
    offsets, text = string_buffers(strings)
    if not _has_unusual_text(offsets, text, ord(decimal)):
        return strings
    new_offsets, new_text = np.zeros_like(offsets), np.empty(offsets[-1] - offsets[0], np.uint8)
    _respell(offsets, text, ord(decimal), new_offsets, new_text)
    return strings_of(new_offsets, new_text)


def has_unusual_key(keys: NDArray[np.int64], text: NDArray[np.uint8], decimal: str) -> bool:
    """Whether any of these tokens has another spelling, or begins with a quote."""
    return _has_unusual_key(keys, text, ord(decimal), np.empty(8, np.uint8))


@inlined
def _kept_span(text: NDArray[Any], start: int, stop: int, decimal: int) -> tuple[int, int]:
    """Leave out surrounding spaces, a whole number's fraction, and the sign of zero."""
    while start < stop and load8(text, start) == _SPACE:
        start += 1
    while start < stop and load8(text, stop - 1) == _SPACE:
        stop -= 1
    mark = stop - 1
    while mark > start and load8(text, mark) == _ZERO:
        mark -= 1
    if not start < mark < stop - 1:
        return start, stop
    if load8(text, mark) != decimal and (load8(text, mark) != _DOT or stop - mark == 4):
        return start, stop
    first = at = start + (load8(text, start) == _MINUS)
    while at < mark and 0 <= load8(text, at) - _ZERO <= 9:
        at += 1
    if at < mark or first == mark:
        return start, stop
    if load8(text, first) == _ZERO:
        return (first, mark) if mark == first + 1 else (start, stop)
    return start, mark


@inlined
def _is_capital_boolean(text: NDArray[Any], start: int, stop: int) -> bool:
    if not 4 <= stop - start <= 5 or (load8(text, start) != _CAPITAL_T and load8(text, start) != _CAPITAL_F):
        return False
    word = matches = 0
    for at in range(start, stop):
        word |= (load8(text, at) or 0xFF) << 8 * (at - start)
    for index in range(len(_BOOLEAN_WORDS)):
        matches += word == _BOOLEAN_WORDS[index]
    return matches > 0


@inlined
def _is_unusual(text: NDArray[Any], start: int, stop: int, decimal: int) -> bool:
    first, last = _kept_span(text, start, stop, decimal)
    return last - first < stop - start or _is_capital_boolean(text, start, stop)


@kernel
def _has_unusual_text(offsets: NDArray[Any], text: NDArray[Any], decimal: int) -> bool:
    # Most columns have none of the bytes that matter, which a search of 64 at a time shows quickly.
    first, stop = load32(offsets, 0), load32(offsets, 4 * len(offsets) - 4)
    marks = 0 if stop - first >= 64 else 1
    for window in range(first, first if marks else stop, 64):
        for byte in (_SPACE, _DOT, decimal, _CAPITAL_T, _CAPITAL_F):
            marks |= bytes_equal(text, min(window, stop - 64), byte)
    for row in range(len(offsets) - 1 if marks else 0):
        if _is_unusual(text, load32(offsets, 4 * row), load32(offsets, 4 * row + 4), decimal):
            return True
    return False


@kernel
def _respell(
    offsets: NDArray[Any], text: NDArray[Any], decimal: int, new_offsets: NDArray[Any], new_text: NDArray[Any]
) -> None:
    used = 0
    for row in range(len(offsets) - 1):
        start, stop = _kept_span(text, load32(offsets, 4 * row), load32(offsets, 4 * row + 4), decimal)
        case_bit = _LOWER_CASE_BIT if _is_capital_boolean(text, start, stop) else 0
        for at in range(start, stop):
            store8(new_text, used + at - start, load8(text, at) | case_bit)
        used += stop - start
        store32(new_offsets, 4 * row + 4, used)


@kernel
def _has_unusual_key(keys: NDArray[Any], text: NDArray[Any], decimal: int, short: NDArray[Any]) -> bool:
    """`short` is room for the bytes of a token that is its own key."""
    for row in range(len(keys)):
        key = load64(keys, 8 * row)
        if is_long(key):
            start = long_start(key)
            if load8(text, start) == _QUOTE or _is_unusual(text, start, start + long_length(key), decimal):
                return True
        elif key:
            length = 8
            while key & low_bytes(length - 1) == key:
                length -= 1
            store64(short, 0, key - (ONE_PER_BYTE & low_bytes(length)))
            if load8(short, 0) == _QUOTE or _is_unusual(short, 0, length, decimal):
                return True
    return False
