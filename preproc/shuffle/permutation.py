"""The order of train: a Feistel network over the row count. Changing it changes every dataset's bytes."""

from __future__ import annotations

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.kernels.jit import inlined, kernel

_ROUNDS = 8
_MIX = 0x3F58476D1CE4E5B9
_LOW_HALF = 0xFFFFFFFF


def positions_of(ordinals: NDArray[np.int64], shuffled_rows: int, seed: int) -> NDArray[np.int64]:
    """Ordinals below `shuffled_rows` are permuted among themselves; the others keep their place."""
    positions = np.array(ordinals, np.int64)
    # As an array the keys might overlap the values, and the kernel could not run as vector code.
    keys = tuple(round_keys(shuffled_rows, seed).tolist())
    _permute(positions, shuffled_rows, low_bits_of(shuffled_rows), keys)
    return positions


def round_keys(rows: int, seed: int) -> NDArray[np.int64]:
    digest = hashlib.shake_128(f"clickprep shuffle {seed} {rows}".encode()).digest(8 * _ROUNDS)
    return np.frombuffer(digest, "<i8").copy()


def low_bits_of(rows: int) -> int:
    """The width of the network's low half."""
    return rows.bit_length() // 2


def encipher(value: Any, rows: int, low_bits: int, keys: Any) -> Any:
    """Permute a range barely larger than `rows`. Enciphering until a value is below `rows` gives its position.

    It uses only operators on int64 that wrap, so it runs in a kernel and on a tensor alike.
    """

    def scramble(half: Any, key: Any) -> Any:
        mixed = (half ^ key) * _MIX
        return ((mixed ^ ((mixed >> 32) & _LOW_HALF)) * _MIX >> 32) & _LOW_HALF

    low_mask = (1 << low_bits) - 1
    highs = (rows + low_mask) >> low_bits
    high, low = value >> low_bits, value & low_mask
    for index in range(0, _ROUNDS, 2):
        high = high + (scramble(low, keys[index]) * highs >> 32)
        high = high - highs * (high >= highs)
        low = (low + scramble(high, keys[index + 1])) & low_mask
    return high << low_bits | low


_encipher = inlined(encipher)


@kernel
def _permute(values: NDArray[Any], rows: int, low_bits: int, keys: tuple[int, ...]) -> None:
    # The few values that land beyond `rows` are enciphered again in a second loop, so that the first has no branch.
    for index in range(len(values)):
        value = values[index]
        values[index] = _encipher(value, rows, low_bits, keys) if value < rows else -1 - value
    for index in range(len(values)):
        while values[index] >= rows:
            values[index] = _encipher(values[index], rows, low_bits, keys)
        values[index] = values[index] if values[index] >= 0 else -1 - values[index]
