"""The steps from a number to a number. A missing value stays missing, except in `fill`."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import pyarrow.compute as pc
from msgspec import Meta

from clickprep_core.arrow_arrays import to_arrow, to_numpy
from clickprep_core.errors import InputError
from preproc.features.moments import Moments
from preproc.features.steps.base import Step
from preproc.logs.values import Findings, Numbers
from transcode.formats.registry import Holds, suggest_formats

Finite = Annotated[float, Meta(ge=-sys.float_info.max, le=sys.float_info.max, description="a number")]
FLOAT32_MAX = float(np.finfo(np.float32).max)


def too_large(value: float, dtype: str = "float32") -> str:
    wider = f", or {suggest_formats(Holds.FLOAT32_DENSE)}" if dtype == "float16" else ""
    return f"{value:g} is beyond {dtype}; take its log, as --dense-log does{wider}"


@dataclass(frozen=True)
class Fill(Step):
    value: Annotated[Finite | Literal["mean", "median"], Meta(description="a number, mean or median")]

    name = "fill"

    def apply(self, values: Numbers, findings: Findings) -> Numbers:
        return np.where(np.isnan(values), self.value, values)

    def apply_one(self, value: float, findings: Findings) -> float:
        return float(self.value) if value != value else value

    @property
    def needs_fitting(self) -> bool:
        return isinstance(self.value, str)

    def wanted_ranks(self, count: int) -> Sequence[int]:
        return [count // 2] if self.value == "median" else []

    def fitted(self, moments: Moments, ranked: Sequence[float]) -> Step:
        return Fill(ranked[0] if ranked else moments.mean)


@dataclass(frozen=True)
class Clip(Step):
    bounds: Annotated[tuple[Finite | None, Finite | None], Meta(description="[LOW, HIGH], numbers or null")]

    name = "clip"

    def __post_init__(self) -> None:
        if self.low > self.high:
            raise InputError("clip: the lower bound comes first")

    @property
    def low(self) -> float:
        return -np.inf if self.bounds[0] is None else self.bounds[0]

    @property
    def high(self) -> float:
        return np.inf if self.bounds[1] is None else self.bounds[1]

    def apply(self, values: Numbers, findings: Findings) -> Numbers:
        return np.clip(values, self.low, self.high)

    def apply_one(self, value: float, findings: Findings) -> float:
        return value if value != value else float(min(max(value, self.low), self.high))


@dataclass(frozen=True)
class Logarithm(Step):
    offset: Annotated[float, Meta(gt=-1e15, lt=1e15, description="the number to add first, such as 1")]

    name = "log"

    def apply(self, values: Numbers, findings: Findings) -> Numbers:
        shifted = values + self.offset
        findings.clipped += int((shifted < 1).sum())
        return _ln(np.maximum(shifted, 1))

    def apply_one(self, value: float, findings: Findings) -> float:
        shifted = value + self.offset
        return 0.0 if shifted < 1.0 else math.log(shifted)


@dataclass(frozen=True)
class LogSquared(Step):
    name = "log_squared"

    def apply(self, values: Numbers, findings: Findings) -> Numbers:
        return np.where(values > 2, np.floor(np.square(_ln(np.maximum(values, 1)))), np.trunc(values))

    def apply_one(self, value: float, findings: Findings) -> float:
        if not math.isfinite(value):
            return value
        return float(math.floor(math.log(value) * math.log(value)) if value > 2 else math.trunc(value))


def _ln(values: Numbers) -> Numbers:
    """The C library's logarithm, as in the kernels. NumPy's last bit depends on the processor."""
    return to_numpy(pc.ln(to_arrow(values)))


@dataclass(frozen=True)
class Scale(Step):
    """Subtract, then divide. A divisor of 0 stands for a constant column, which gives 0."""

    terms: Annotated[tuple[Finite, Finite], Meta(description="[SHIFT, DIVISOR], two numbers")]

    name = "scale"

    def apply(self, values: Numbers, findings: Findings) -> Numbers:
        shift, divisor = self.terms
        with np.errstate(over="ignore"):
            return (values - shift) / divisor if divisor else np.where(np.isnan(values), values, 0.0)

    def apply_one(self, value: float, findings: Findings) -> float:
        shift, divisor = self.terms
        if value != value:
            return value
        return (value - shift) / divisor if divisor else 0.0


@dataclass(frozen=True)
class Standardize(Step):
    name = "standardize"
    needs_fitting = True

    def fitted(self, moments: Moments, ranked: Sequence[float]) -> Step:
        return Scale((moments.mean, moments.deviation))


@dataclass(frozen=True)
class MinMax(Step):
    name = "min_max"
    needs_fitting = True

    def fitted(self, moments: Moments, ranked: Sequence[float]) -> Step:
        if moments.count and math.isinf(moments.most - moments.least):
            raise InputError(
                f"min_max: the span from {moments.least:g} to {moments.most:g} is beyond float64"
            )
        return Scale((moments.least, moments.most - moments.least) if moments.count else (0, 0))
