"""Reading numbers from text, to the same float64 as Python's `float`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.kernels.intrinsics import (
    load8,
    load64,
    shift_right,
    store8,
    strtod,
    trailing_zeros,
    wrapping_sum,
)
from clickprep_core.kernels.jit import inlined, kernel, outlined
from clickprep_core.text.dialect import MISSING_WORDS
from clickprep_core.text.keys import ONE_PER_BYTE, low_bytes
from clickprep_core.text.lines import BUFFER_BYTES
from clickprep_core.text.split_kernels import separator_at

NOT_A_NUMBER = math.inf  # no field may hold infinity, so it is free to mean failure; NaN means missing
_MAX_NUMBER_BYTES = 1100  # enough for any float64 written in full
DIGIT_BUFFER_BYTES = _MAX_NUMBER_BYTES + 16
_ZEROS, _SEVEN_BITS = ord("0") * ONE_PER_BYTE, 0x7F * ONE_PER_BYTE

_MISSING = np.array([int.from_bytes(word.encode(), "little") for word in MISSING_WORDS], np.int64)
_TRUE, _FALSE, _YES, _NO = (int.from_bytes(word, "little") for word in (b"true", b"false", b"yes", b"no"))
_EXACT_POWERS = np.array([float(10**power) for power in range(23)])
_LF, _ZERO, _MINUS, _PLUS, _LOWER_E = b"\n0-+e"


@inlined
def small_integer(word: int, length: int) -> float:
    """Read the last `length` bytes of `word` as an integer of up to 8 bytes; else return NOT_A_NUMBER.

    An empty field gives NaN. There is no branch, so a loop over it runs as vector code.
    """
    unused = (64 - 8 * length) & 63
    word = shift_right(word ^ _ZEROS, unused) if length else 0
    is_negative = (word & 0xFF == _MINUS ^ _ZERO) & (length > 1)
    word = (word & ~0xFF if is_negative else word) << unused
    value = _eight_digits(word) * (-1.0 if is_negative else 1.0)
    return NOT_A_NUMBER if (_non_digits(word) != 0) | (length > 8) else value if length else math.nan


@inlined
def short_decimal(text: NDArray[Any], start: int, end: int, decimal_mark: int) -> float:
    """Read a decimal with 1 to 7 digits before its mark and up to 8 after it; else return NOT_A_NUMBER.

    `text` must extend 17 bytes past `start`.
    """
    sign = 1.0
    if load8(text, start) == _MINUS:
        sign, start = -1.0, start + 1
    whole = load64(text, start) ^ _ZEROS
    whole_digits = trailing_zeros(_non_digits(whole)) >> 3
    mark_at = start + whole_digits
    if not (0 < whole_digits < 8 and mark_at < end <= mark_at + 9 and load8(text, mark_at) == decimal_mark):
        return NOT_A_NUMBER
    fraction = (load64(text, mark_at + 1) ^ _ZEROS) & low_bytes(end - mark_at - 1)
    if _non_digits(fraction):
        return NOT_A_NUMBER
    # The sum is below 2^53 and so is exact, which leaves one rounding.
    return sign * float(_eight_digits(whole << (64 - 8 * whole_digits)) * 1e8 + _eight_digits(fraction)) / 1e8


@inlined
def _non_digits(word: int) -> int:
    """Set the top bit of each byte above 9."""
    return (word | wrapping_sum(word & _SEVEN_BITS, (0x7F - 9) * ONE_PER_BYTE)) & ~_SEVEN_BITS


@inlined
def _eight_digits(word: int) -> np.int32:
    """Combine 8 digits, the first in the lowest byte. Products stay within 32 bits, so that they vectorise."""
    word = wrapping_sum(wrapping_sum(word << 3, word << 1), shift_right(word, 8))
    front = (word & 0x00FF00FF) * (100 << 16 | 1) >> 16 & 0xFFFF
    back = (shift_right(word, 32) & 0x00FF00FF) * (100 << 16 | 1) >> 16 & 0xFFFF
    return np.int32(front * 10_000 + back)


def read_numbers(
    text: NDArray[Any], starts: NDArray[Any], lengths: NDArray[Any], decimal: str, is_label: bool = False
) -> NDArray[np.float64]:
    """Convert fields that were split elsewhere. An empty one gives NaN, and one that is no number infinity."""
    digits, values = np.empty(DIGIT_BUFFER_BYTES, np.uint8), np.empty(len(starts))
    _read_numbers(
        text, starts.astype(np.int64), lengths.astype(np.int64), ord(decimal), is_label, digits, values
    )
    return values


@kernel
def _read_numbers(
    text: NDArray[Any],
    starts: NDArray[Any],
    lengths: NDArray[Any],
    decimal_mark: int,
    is_label: bool,
    digits: NDArray[Any],
    values: NDArray[Any],
) -> None:
    for at in range(len(values)):
        start, end = starts[at], starts[at] + lengths[at]
        values[at] = any_number(text, start, end, decimal_mark, is_label, digits) if end > start else math.nan


@outlined
def any_number(
    text: NDArray[Any], start: int, end: int, decimal_mark: int, is_label: bool, digits: NDArray[Any]
) -> float:
    """Read a decimal with an optional exponent, a word for missing, true or false, or in a label yes or no."""
    if end - start <= 5:
        word = 0
        for at in range(start, end):
            byte = load8(text, at)
            word |= (byte + 32 if 65 <= byte <= 90 else byte if byte else 0xFF) << (8 * (at - start))
        if (word == _TRUE) | (word == _FALSE) | (is_label & ((word == _YES) | (word == _NO))):
            return 1.0 if (word == _TRUE) | (word == _YES) else 0.0
        for index in range(len(_MISSING)):
            if word == _MISSING[index]:
                return math.nan
    if end - start > _MAX_NUMBER_BYTES:
        return NOT_A_NUMBER
    sign = -1.0 if load8(text, start) == _MINUS else 1.0
    at = start + 1 if sign < 0 or load8(text, start) == _PLUS else start
    count = mantissa = 0
    before_mark = -1
    while at < end:
        byte = load8(text, at)
        if 0 <= byte - _ZERO <= 9:
            store8(digits, count, byte)
            mantissa = min(mantissa * 10 + byte - _ZERO, 1 << 53)
            count += 1
        elif byte == decimal_mark and before_mark < 0:
            before_mark = count
        else:
            break
        at += 1
    exponent = 0
    if at < end:
        if load8(text, at) | 32 != _LOWER_E:
            return NOT_A_NUMBER
        at += 1
        is_negative = at < end and load8(text, at) == _MINUS
        if is_negative or (at < end and load8(text, at) == _PLUS):
            at += 1
        if at == end:
            return NOT_A_NUMBER
        for place in range(at, end):
            if not 0 <= load8(text, place) - _ZERO <= 9:
                return NOT_A_NUMBER
            exponent = min(exponent * 10 + load8(text, place) - _ZERO, 90_000)
        exponent = -exponent if is_negative else exponent
    if count == 0:
        return NOT_A_NUMBER
    exponent -= count - before_mark if before_mark >= 0 else 0
    if mantissa < 1 << 53 and -22 <= exponent <= 22:  # both factors are exact, so there is one rounding
        power = float(_EXACT_POWERS[abs(exponent)])
        return sign * (mantissa * power if exponent >= 0 else mantissa / power)
    # Written without a decimal mark, the number reads the same in every locale.
    store8(digits, count, _LOWER_E)
    store8(digits, count + 1, _MINUS if exponent < 0 else _PLUS)
    exponent = abs(exponent)
    for place in range(count + 6, count + 1, -1):
        store8(digits, place, _ZERO + exponent % 10)
        exponent //= 10
    store8(digits, count + 7, 0)
    value = strtod(digits)
    return sign * value if value < math.inf else NOT_A_NUMBER


@outlined
def is_listed(text: NDArray[Any], start: int, end: int, words: NDArray[Any]) -> bool:
    """Tell whether text[start:end] is among `words`, each of which ends in a newline."""
    at, is_same = start, True
    for index in range(len(words)):
        if words[index] != _LF:
            is_same = is_same and at < end and load8(text, at) == words[index]
            at += 1
        elif is_same and at == end:
            return True
        else:
            at, is_same = start, True
    return False


@outlined
def without_thousands(text: NDArray[Any], start: int, end: int, mark: NDArray[Any]) -> tuple[int, int]:
    """Copy a number to the buffer's second half without its marks, if they group its digits in threes."""
    first = start + 1 if load8(text, start) == _MINUS or load8(text, start) == _PLUS else start
    at = _after_digits(text, first, end)
    if not 1 <= at - first <= 3 or load8(text, first) == _ZERO or not separator_at(text, at, end, mark):
        return start, end
    while at < end and separator_at(text, at, end, mark):
        group = at + len(mark)
        at = _after_digits(text, group, end)
        if at - group != 3:
            return start, end
    whole_end, at = at, start
    # A quoted field was already copied to the second half, and is rewritten in place.
    copy = copied = start if start >= BUFFER_BYTES else start + BUFFER_BYTES
    while at < end:
        if at < whole_end and separator_at(text, at, end, mark):
            at += len(mark)
        store8(text, copied, load8(text, at))
        at, copied = at + 1, copied + 1
    return copy, copied


@inlined
def _after_digits(text: NDArray[Any], at: int, end: int) -> int:
    while at < end and 0 <= load8(text, at) - _ZERO <= 9:
        at += 1
    return at
