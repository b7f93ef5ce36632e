"""Exact sums of floats and of their squares, so that statistics do not depend on how rows were cut into tasks."""

from __future__ import annotations

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

_SCALE = 1126  # every float64 is a 53-bit whole number times 2**(exponent - _SCALE), for an exponent from 0
_EXPONENTS = 2100
_LIMB_BITS = 18
_MOST_VALUES = 1 << 24  # at a time: so many products of two limbs add up within int64


@dataclass(frozen=True)
class Moments:
    count: int = 0
    total: int = 0  # times 2**_SCALE
    squares: int = 0  # times 4**_SCALE
    least: float = math.inf
    most: float = -math.inf

    @classmethod
    def of(cls, values: NDArray[np.float64]) -> Moments:
        """`values` are finite."""
        if len(values) > _MOST_VALUES:
            return cls.of(values[:_MOST_VALUES]) + cls.of(values[_MOST_VALUES:])
        if len(values) == 0:
            return cls()
        least, most = float(values.min()) + 0.0, float(values.max()) + 0.0
        # Small whole numbers, such as labels, need no limbs.
        if max(-least, most) < 1 << _LIMB_BITS and ((whole := values.astype(np.int64)) == values).all():
            return cls(len(values), int(whole.sum()) << _SCALE, int(whole @ whole) << 2 * _SCALE, least, most)
        fractions, exponents = np.frexp(values)
        exponents += _SCALE - 53
        whole, mask = np.ldexp(fractions, 53).astype(np.int64), (1 << _LIMB_BITS) - 1
        low, middle, high = whole & mask, whole >> _LIMB_BITS & mask, whole >> 2 * _LIMB_BITS
        square = low * low, 2 * low * middle, 2 * low * high + middle * middle, 2 * middle * high, high * high
        total, squares = _add_up((low, middle, high), exponents, 1), _add_up(square, exponents, 2)
        return cls(len(values), total, squares, least, most)

    def __add__(self, other: Moments) -> Moments:
        sums = self.count + other.count, self.total + other.total, self.squares + other.squares
        return Moments(*sums, min(self.least, other.least), max(self.most, other.most))

    @property
    def mean(self) -> float:
        """0 if there are no values."""
        return float(Fraction(self.total, max(self.count, 1) << _SCALE))

    @property
    def deviation(self) -> float:
        """The standard deviation of the population."""
        spread = self.count * self.squares - self.total**2
        return float(Fraction(math.isqrt(spread << 256), max(self.count, 1) << _SCALE + 128))


def _add_up(limbs: tuple[NDArray[np.int64], ...], exponents: NDArray[np.int32], power: int) -> int:
    """Sum numbers that are given as limbs, each times 2**(power * exponent)."""
    total = 0
    for place, limb in enumerate(limbs):
        sums = np.zeros(_EXPONENTS, np.int64)
        np.add.at(sums, exponents, limb)
        for exponent in np.flatnonzero(sums).tolist():
            total += int(sums[exponent]) << power * exponent + _LIMB_BITS * place
    return total
