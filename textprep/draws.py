"""Python's `random.Random` for kernels, draw for draw, as BERT's records depend on each one.

A generator is an array: the Mersenne Twister's words, and then how many of them have been used.
"""

from __future__ import annotations

import random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.kernels.intrinsics import leading_zeros
from clickprep_core.kernels.jit import inlined, kernel, outlined

Generator = NDArray[np.int64]
_WORDS, _MIDDLE = 624, 397


def generator_of(seed: int) -> Generator:
    return np.array(random.Random(seed).getstate()[1], np.int64)


@outlined
def _twist(state: Generator) -> None:
    for at in range(_WORDS):
        mixed = state[at] & 0x80000000 | state[(at + 1) % _WORDS] & 0x7FFFFFFF
        state[at] = state[(at + _MIDDLE) % _WORDS] ^ mixed >> 1 ^ (mixed & 1) * 0x9908B0DF
    state[_WORDS] = 0


@inlined
def _word(state: Generator) -> int:
    if state[_WORDS] == _WORDS:
        _twist(state)
    word: int = state[state[_WORDS]]
    state[_WORDS] += 1
    word ^= word >> 11
    word ^= word << 7 & 0x9D2C5680
    word ^= word << 15 & 0xEFC60000
    return word ^ word >> 18


@inlined
def uniform(state: Generator) -> float:
    """Draw as `random()` does."""
    high = _word(state) >> 5
    return (high << 26 | _word(state) >> 6) / (1 << 53)


@inlined
def below(state: Generator, bound: int) -> int:
    """Draw as `randrange(bound)` does, for a bound under 2**32."""
    unused_bits = leading_zeros(bound) - 32
    drawn = bound
    while drawn >= bound:
        drawn = _word(state) >> unused_bits
    return drawn


@kernel
def shuffle(state: Generator, items: NDArray[Any]) -> None:
    """Do as `shuffle` does. A rejected draw swaps an item with itself, which is quicker than a branch on it."""
    at = len(items) - 1
    while at > 0:
        drawn = _word(state) >> leading_zeros(at + 1) - 32
        other = min(drawn, at)
        items[at], items[other] = items[other], items[at]
        at -= drawn <= at
