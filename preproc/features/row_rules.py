"""Which rows a dataset holds, and in which split: `where`, the splits by time and by group, and `negatives`."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from msgspec import Meta
from numpy.typing import NDArray

from clickprep_core.errors import InputError, errors_in
from clickprep_core.settings import checked, require_known
from clickprep_core.xxh64 import xxh64
from preproc.features.steps.labels import Choices, find_choices
from preproc.features.steps.numbers import Finite
from preproc.features.steps.time import Clock, Unit
from preproc.logs.header import Column
from preproc.logs.splits import describe_shares, parse_shares
from preproc.logs.values import Findings, Numbers, read_numbers, read_tokens
from transcode.batch import SPLITS

COMPARISONS = {"above": operator.gt, "below": operator.lt, "at_least": operator.ge, "at_most": operator.le}
_Bound = Annotated[Finite | str, Meta(description='a number, or a time such as "2026-03-01"')]
_CLOCK_KEYS = ("format", "unit")


@dataclass(frozen=True)
class Bound:
    value: float
    clock: Clock | None  # that reads the column, if the bound is a time

    @classmethod
    def of(cls, written: float | str, clock: Clock) -> Bound:
        """A time is given in ISO 8601, whatever the column's format. A number is compared as it stands."""
        with suppress(ValueError):
            if math.isfinite(float(written)):
                return cls(float(written), None)
        [seconds] = Clock().read(pa.array([written]), Findings("")).tolist()
        if math.isnan(seconds):
            raise InputError(f"{written!r} is neither a number nor a time such as 2026-03-01T12:00")
        return cls(seconds, clock)

    def read(self, column: pa.Array, findings: Findings) -> Numbers:
        """The column in the unit of `value`."""
        return self.clock.read(column, findings) if self.clock else read_numbers(column, findings)


@dataclass(frozen=True)
class Comparison:
    column: Column
    name: str  # among COMPARISONS
    bound: Bound

    def holds(self, column: pa.Array, findings: Findings) -> NDArray[np.bool_]:
        """Never for a missing value."""
        return np.asarray(COMPARISONS[self.name](self.bound.read(column, findings), self.bound.value))


@dataclass(frozen=True)
class Membership:
    column: Column
    choices: Choices
    holds_numbers: bool  # then `NA` and the like are missing
    is_negated: bool = False

    def holds(self, column: pa.Array, findings: Findings) -> NDArray[np.bool_]:
        return np.asarray(
            find_choices(column, self.choices, findings, self.holds_numbers)[0] != self.is_negated
        )


@dataclass(frozen=True)
class TimeSplit:
    column: Column
    starts: tuple[tuple[str, Bound], ...]  # of test and validation, the earlier first
    description: str

    def splits_of(self, column: pa.Array, findings: Findings) -> NDArray[Any]:
        """Each row's place in SPLITS."""
        values, splits = self.starts[0][1].read(column, findings), np.zeros(len(column), np.int8)
        findings.refuse(np.isnan(values), lambda _: "is missing, so the row belongs to no split")
        for split, start in self.starts:
            splits[values >= start.value] = SPLITS.index(split)
        return splits


@dataclass(frozen=True)
class GroupSplit:
    column: Column
    bounds: tuple[int, ...]  # where test and validation start, among 2**32 hashes
    seed: int
    description: str

    @classmethod
    def of(cls, column: Column, shares: tuple[Fraction, ...], seed: int) -> GroupSplit:
        bounds = tuple(int(share * 2**32) for share in itertools.accumulate(shares[:-1]))
        return cls(column, bounds, seed, f"by groups of {column}: {describe_shares(shares)}")

    def splits_of(self, column: pa.Array, findings: Findings) -> NDArray[Any]:
        """Rows with a missing token are one group."""
        hashes = xxh64(read_tokens(column, findings), self.seed).view(np.uint64) >> np.uint64(32)
        return np.searchsorted(self.bounds, hashes.astype(np.int64), "right")


@dataclass(frozen=True)
class Negatives:
    share: float
    seed: int

    def keeps(self, first_ordinal: int, labels: Numbers) -> NDArray[np.bool_]:
        """Of consecutive rows of train. The draw is the XXH64 of a row's ordinal, as 8 bytes, little-endian."""
        ordinals = np.arange(first_ordinal, first_ordinal + len(labels), dtype="<i8")
        strings = pa.Array.from_buffers(pa.binary(8), len(labels), [None, pa.py_buffer(ordinals)])
        draws = xxh64(strings.cast(pa.binary()), self.seed).view(np.uint64) >> np.uint64(11)
        return np.asarray((labels != 0) | (draws < self.share * 2**53))


def parse_where(
    written: Mapping[Any, Any], find: Callable[[Column], Column], holds_numbers: Callable[[Column], bool]
) -> tuple[Comparison | Membership, ...]:
    conditions: list[Comparison | Membership] = []
    for name, rule in written.items():
        with errors_in(name):
            column = find(checked("its name", name, Column))
            if not isinstance(rule, dict):
                conditions.append(
                    Membership(column, checked("its rule", rule, Choices), holds_numbers(column))
                )
                continue
            require_known(rule, [*COMPARISONS, "not", *_CLOCK_KEYS], "condition")
            if "not" in rule:
                choices = checked("not", rule["not"], Choices)
                conditions.append(Membership(column, choices, holds_numbers(column), is_negated=True))
            conditions += [Comparison(column, key, _bound(rule, key)) for key in rule if key in COMPARISONS]
    return tuple(conditions)


def parse_split(
    written: Mapping[Any, Any], seed: int, find: Callable[[Column], Column]
) -> TimeSplit | GroupSplit:
    if "group" in written:
        require_known(written, ["group", "shares"])
        shares = written.get("shares", "0.8,0.1,0.1")
        text = ",".join(map(str, shares)) if isinstance(shares, list | tuple) else str(shares)
        return GroupSplit.of(
            find(checked("group", written["group"], Column)), parse_shares("shares", text), seed
        )
    require_known(written, ["by", "test", "validation", *_CLOCK_KEYS, "group"])
    starts = {split: _bound(written, split) for split in ("test", "validation") if split in written}
    if "by" not in written or not starts:
        raise InputError(
            "write {by: COLUMN, test: TIME, validation: TIME} or {group: COLUMN, shares: [A, B, C]}"
        )
    if len({start.value for start in starts.values()}) < len(starts):
        raise InputError("test and validation start at the same value; leave one out")
    if len({start.clock for start in starts.values()}) > 1:
        raise InputError("give test and validation both as times, or both as numbers")
    column = find(checked("by", written["by"], Column))
    described = ", ".join(f"{split} from {written[split]}" for split in starts)
    return TimeSplit(
        column, tuple(sorted(starts.items(), key=lambda item: item[1].value)), f"by {column}: {described}"
    )


def _bound(written: Mapping[Any, Any], key: str) -> Bound:
    format = checked("format", written.get("format"), str | None)
    clock = Clock(format, checked("unit", written.get("unit"), Unit | None))
    value = checked(key, written[key], _Bound)
    with errors_in(key):
        return Bound.of(value, clock)
