"""Raw day files shaped like Criteo Terabyte, whose labels depend on the features.

A line depends only on the seed and its row number.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from clickprep.synthetic.publication import Lines, RawFile, RowSize
from clickprep.synthetic.rows import histogram_of, power_law
from clickprep_core.kernels.intrinsics import (
    shift_right,
    store8,
    store64,
    swap_bytes,
    wrapping_product,
    wrapping_sum,
)
from clickprep_core.kernels.jit import inlined, kernel

_ROWS_PER_BLOCK = 1 << 13
_TOKEN_ALPHA = 1.1
_DENSE_ALPHA = 1.25

# fmt: off
_DISTINCT_TOKENS = (  # in each column of Criteo Terabyte
    227_605_432, 39_060, 17_295, 7_424, 20_265, 3, 7_122, 1_543, 63, 130_229_467, 3_067_956, 405_282, 10,
    2_209, 11_938, 155, 4, 976, 14, 292_775_614, 40_790_948, 187_188_510, 590_152, 12_973, 108, 36,
)
_DENSE_RANGES = (
    (0, 65_535), (1, 8_000), (0, 5_000), (0, 700_000), (0, 65_535), (0, 4_000), (0, 2_000), (-1, 20_000),
    (0, 3_000), (0, 400), (1, 200), (0, 9_000_000), (0, 65_535),
)
# fmt: on
# Fields are numbered from the label, which is 0.
_MISSING_SHARES = {1: 0.2, 2: 0.1, 3: 0.25, 4: 0.35, 5: 0.04, 6: 0.1, 7: 0.03, 10: 0.1, 11: 0.04, 13: 0.25}
_MISSING_SHARES |= dict.fromkeys((14, 23, 24, 33, 34, 35), 0.04) | dict.fromkeys((27, 29, 30, 36), 0.35)
# Tokens matter only in small columns, where each is seen often enough to be learnt.
_WEIGHTS = {1: 0.25, 3: -0.3, 8: 0.2, 11: -0.3, 19: 1.5, 22: 2.0, 26: 2.0, 29: 1.5, 32: 1.5, 38: 1.5, 39: 2.0}
_DENSE_FIELDS = 13
_FIELDS = 39  # after the label
_QUANTILE_BINS = 1 << 10
_LONGEST_LINE = 2 + 9 * _FIELDS  # no value is longer than 8 bytes
LINE_SIZE = RowSize(_LONGEST_LINE, lambda _, rows: sum(len(lines.text) for lines in _lines(0, 0, rows)))

_TAB, _NEWLINE, _MINUS, _ZERO = b"\t\n-0"
_LOW_32 = (1 << 32) - 1
_BIAS = -1.6  # about one row in four is a click


def raw_files(rows_by_day: Sequence[int], seed: int) -> list[RawFile]:
    """List the day files. One after another, they hold the same text for any number of days."""
    key = int(np.random.default_rng(seed).integers(1 << 63))
    days = enumerate(zip(rows_by_day, itertools.accumulate(rows_by_day), strict=True))
    return [RawFile(f"day_{day}", rows, partial(_lines, key, end - rows, rows)) for day, (rows, end) in days]


def _lines(key: int, first_row: int, rows: int) -> Iterator[Lines]:
    missing = (_by_field(_MISSING_SHARES) * (1 << 16)).astype(np.int64)
    shape = _quantiles(), missing, _by_field(_WEIGHTS)
    text = np.empty(_ROWS_PER_BLOCK * _LONGEST_LINE + 8, np.uint8)
    for start in range(0, rows, _ROWS_PER_BLOCK):
        count = min(_ROWS_PER_BLOCK, rows - start)
        labels, logits = np.empty(count, np.uint8), np.empty(count)
        length = write_lines(text, labels, logits, key, first_row + start, *shape)
        yield Lines(text[:length].data, count, histogram_of(labels, logits))


def _quantiles() -> NDArray[np.float64]:
    shares = np.linspace(0, 1, _QUANTILE_BINS + 1)
    quantiles = np.empty((_FIELDS, len(shares)))
    for field, (low, high) in enumerate(_DENSE_RANGES):
        quantiles[field] = power_law(shares, high - low + 2, _DENSE_ALPHA) + (low - 1)
    for field, distinct in enumerate(_DISTINCT_TOKENS, _DENSE_FIELDS):
        quantiles[field] = power_law(shares, distinct + 1, _TOKEN_ALPHA)
    # Rounded so that the last bits of a machine's `pow` do not reach the text.
    return quantiles.astype(np.float32).astype(np.float64)


def _by_field(values: dict[int, float]) -> NDArray[np.float64]:
    return np.array([values.get(field, 0.0) for field in range(1, _FIELDS + 1)])


@inlined
def _random_bits(key: int, counter: int) -> int:
    """Give the number at this place in the sequence of SplitMix64."""
    bits = wrapping_sum(key, wrapping_product(counter, -0x61C8864680B583EB))
    bits = wrapping_product(bits ^ shift_right(bits, 30), -0x40A7B892E31B1A47)
    bits = wrapping_product(bits ^ shift_right(bits, 27), -0x6B2FB644ECCEEE15)
    return bits ^ shift_right(bits, 31)


@inlined
def _token(rank: int, salt: int) -> int:
    """Give 32 bits that look random. Different ranks never get the same."""
    token = wrapping_product(rank + salt, 0x2C1B3C6D) & _LOW_32
    token = wrapping_product(token ^ (token >> 15), 0x297A2D39) & _LOW_32
    return token ^ (token >> 16)


@inlined
def _hex_text(token: int) -> int:
    """Eight hex digits in one word, made by spreading the nibbles to bytes."""
    digits = (token | token << 16) & 0x0000FFFF0000FFFF
    digits = (digits | digits << 8) & 0x00FF00FF00FF00FF
    digits = (digits | digits << 4) & 0x0F0F0F0F0F0F0F0F
    letters = ((digits + 0x0606060606060606) >> 4) & 0x0101010101010101
    return swap_bytes(digits + 0x3030303030303030 + letters * 39)


@inlined
def _put_integer(text: NDArray[np.uint8], at: int, value: int) -> int:
    store8(text, at, _MINUS)
    at += value < 0
    value = abs(value)
    digits, length = _ZERO + value % 10, 1
    while value >= 10:
        value //= 10
        digits, length = digits << 8 | (_ZERO + value % 10), length + 1
    store64(text, at, digits)
    return at + length


@kernel
def write_lines(
    text: NDArray[np.uint8],  # room for _LONGEST_LINE bytes a row, and 8 more
    labels: NDArray[np.uint8],  # [rows]; filled, like `logits`
    logits: NDArray[np.float64],
    key: int,
    first_row: int,
    quantiles: NDArray[np.float64],  # [_FIELDS, _QUANTILE_BINS + 1] of values, or of token ranks
    missing: NDArray[np.int64],  # [_FIELDS], in 65,536ths
    weights: NDArray[np.float64],  # [_FIELDS]
) -> int:
    """Fill `text` and return its length."""
    at = 0
    for row in range(len(labels)):
        counter = (first_row + row) * (_FIELDS + 1)
        label_at = at
        at += 1
        logit = _BIAS
        for field in range(_FIELDS):
            store8(text, at, _TAB)
            at += 1
            bits = _random_bits(key, counter + field)
            if bits & 0xFFFF < missing[field]:
                continue
            step = (bits >> 16) & (_QUANTILE_BINS - 1)
            low, high = quantiles[field, step], quantiles[field, step + 1]
            value = math.floor(low + (high - low) * (shift_right(bits, 32) * 2.0**-32))
            if field < _DENSE_FIELDS:
                at = _put_integer(text, at, value)
                if weights[field]:
                    logit += weights[field] * math.log(value + 3)
            else:
                token = _token(value, field * 0x9E3779B1)
                store64(text, at, _hex_text(token))
                at += 8
                logit += weights[field] * ((token & 0xFF) / 255 - 0.5)
        chance = shift_right(_random_bits(key, counter + _FIELDS), 11) * 2.0**-53
        labels[row] = chance * (1 + math.exp(-logit)) < 1
        logits[row] = logit
        store8(text, label_at, _ZERO + labels[row])
        store8(text, at, _NEWLINE)
        at += 1
    return at
