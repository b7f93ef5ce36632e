"""The splits that go row by row: by time, by group and at random. Also the sampling of negatives.

A row gets a key, which is a number, and each split is a range of keys.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import is_null
from clickprep_core.errors import InputError
from clickprep_core.settings import checked, require_known
from clickprep_core.xxh64 import xxh64
from preproc.features.moments import Moments
from preproc.features.steps.conditions import Bound, parse_bound, parse_clock
from preproc.features.steps.time import CLOCK_KEYS, Clock
from preproc.logs.header import Column
from preproc.logs.splits import DEFAULT_SHARES, Shares, describe_shares, parse_shares, share_out
from preproc.logs.values import Findings, Numbers, read_numbers, read_tokens
from transcode.batch import SPLITS

_DRAWS = 2**32
_GRID_STEPS = 100
_FORMS = (
    "{by: COLUMN, shares: [A, B, C]}, {by: COLUMN, test: TIME, validation: TIME}, "
    "{group: COLUMN, shares: [A, B, C]} or {random: [A, B, C]}"
)


@dataclass(frozen=True, kw_only=True)
class RowSplit:
    """This base class splits at random: it has no column, so every row's key is drawn."""

    description: str
    column: Column | None = None
    shares: Shares | None = None  # None if the user gave the starts
    starts: tuple[tuple[str, float], ...] = ()  # the lowest keys of test and validation, the lower first
    seed: int = 0

    def keys_of(self, column: pa.Array, findings: Findings) -> Numbers:
        """Give each row's key, or NaN to have it drawn at random."""
        raise NotImplementedError

    def splits_of(self, keys: Numbers, first_ordinal: int) -> NDArray[np.int8]:
        """Give consecutive rows their places in SPLITS."""
        if np.isnan(keys).any():
            # The low bits, as `negatives` draws from the high ones.
            draws = ordinal_hashes(first_ordinal, len(keys), self.seed) % np.uint64(_DRAWS)
            keys = np.where(np.isnan(keys), draws, keys)
        splits = np.zeros(len(keys), np.int8)
        for split, start in self.starts:
            splits[keys >= start] = SPLITS.index(split)
        return splits


@dataclass(frozen=True, kw_only=True)
class GroupSplit(RowSplit):
    def keys_of(self, column: pa.Array, findings: Findings) -> Numbers:
        """A row without a token is a group of its own."""
        tokens = read_tokens(column, findings)
        return np.where(is_null(tokens), np.nan, xxh64(tokens, self.seed).view(np.uint64) >> np.uint64(32))


@dataclass(frozen=True, kw_only=True)
class TimeSplit(RowSplit):
    clock: Clock | None  # None if the starts are plain numbers

    def keys_of(self, column: pa.Array, findings: Findings) -> Numbers:
        if self.clock is None:
            keys = read_numbers(column, findings)
        elif self.shares:
            keys = self.clock.read_order(column, findings)
        else:
            keys = self.clock.read(column, findings)
        findings.refuse(np.isnan(keys), lambda _: "is missing, so the row belongs to no split")
        return keys

    def wanted_ranks(self, count: int) -> Sequence[int]:
        """Ask for the ideal starts of test and validation, and for a grid of other cuts in case times are tied."""
        grid = (count * step // _GRID_STEPS for step in range(_GRID_STEPS))
        return sorted({min(rank, count - 1) for rank in (*grid, *self._ideal_starts(count), count)})

    def fitted(self, moments: Moments, ranked: Sequence[float]) -> TimeSplit:
        """Cut between two times, as near to the shares as can be, and so that no split is empty if that can be."""
        count, shares = moments.count, self.shares or DEFAULT_SHARES
        first_ranks = dict(reversed([*zip(ranked, self.wanted_ranks(count), strict=True), (math.inf, count)]))
        test, validation = self._ideal_starts(count)

        def misfit(starts: tuple[float, float]) -> tuple[Any, ...]:
            first, second = (first_ranks[start] for start in starts)
            pairs = list(zip(shares, (first, second - first, count - second), strict=True))
            unwanted = sum(rows for share, rows in pairs if not share)
            empty = [not rows for share, rows in pairs if share]
            return unwanted, empty, abs(first - test) + abs(second - validation)

        best = min(itertools.combinations_with_replacement(sorted(first_ranks), 2), key=misfit)
        return replace(self, starts=tuple(zip(SPLITS[1:], best, strict=True)))

    def _ideal_starts(self, count: int) -> tuple[int, int]:
        train, test, _ = share_out(count, self.shares or DEFAULT_SHARES)
        return train, train + test


@dataclass(frozen=True)
class Negatives:
    share: float
    seed: int

    def keeps(self, first_ordinal: int, labels: Numbers) -> NDArray[np.bool_]:
        """Tell which of these consecutive train rows stay: all clicks, and a share of the others."""
        draws = ordinal_hashes(first_ordinal, len(labels), self.seed) >> np.uint64(11)
        return np.asarray((labels != 0) | (draws < self.share * 2**53))


def ordinal_hashes(first_ordinal: int, rows: int, seed: int) -> NDArray[np.uint64]:
    """Draw for consecutive rows: the XXH64 of each one's ordinal, as 8 bytes, little-endian."""
    ordinals = np.arange(first_ordinal, first_ordinal + rows, dtype="<i8")
    strings = pa.Array.from_buffers(pa.binary(8), rows, [None, pa.py_buffer(ordinals)])
    return xxh64(strings.cast(pa.binary()), seed).view(np.uint64)


def parse_split(
    written: Mapping[Any, Any],
    seed: int,
    find: Callable[[Column], Column],
    clock_of: Callable[[Column], Clock],
) -> RowSplit:
    require_known(written, ["by", "group", "random", "shares", "test", "validation", *CLOCK_KEYS])
    if "random" in written:
        require_known(written, ["random"])
        shares = _shares(written, "random")
        description = f"at random: {describe_shares(shares)}"
        return RowSplit(description=description, shares=shares, starts=_drawn_starts(shares), seed=seed)
    if "group" in written:
        require_known(written, ["group", "shares"])
        column, shares = find(checked("group", written["group"], Column)), _shares(written, "shares")
        description = f"by groups of {column}: {describe_shares(shares)}"
        return GroupSplit(
            description=description, column=column, shares=shares, starts=_drawn_starts(shares), seed=seed
        )
    bounded = [split for split in SPLITS[1:] if split in written]
    if "by" not in written or (bounded and "shares" in written):
        raise InputError(f"write {_FORMS}")
    column = find(checked("by", written["by"], Column))
    clock = parse_clock(written, clock_of(column))
    if bounds := {split: parse_bound(written, split, clock) for split in bounded}:
        described = ", ".join(f"{split} from {written[split]}" for split in bounds)
        return _split_at(column, bounds, f"by {column}: {described}")
    shares = _shares(written, "shares")
    description = f"by {column}, oldest first: {describe_shares(shares)}"
    return TimeSplit(description=description, column=column, shares=shares, clock=clock)


def _split_at(column: Column, bounds: Mapping[str, Bound], description: str) -> TimeSplit:
    if len({bound.value for bound in bounds.values()}) < len(bounds):
        raise InputError("test and validation start at the same value; leave one out")
    clock, *others = {bound.clock for bound in bounds.values()}
    if others:
        raise InputError("give test and validation both as times, or both as numbers")
    starts = sorted(((split, bound.value) for split, bound in bounds.items()), key=lambda start: start[1])
    return TimeSplit(description=description, column=column, starts=tuple(starts), clock=clock)


def _shares(written: Mapping[Any, Any], key: str) -> Shares:
    if (shares := written.get(key)) is None:
        return DEFAULT_SHARES
    return parse_shares(key, ",".join(map(str, shares)) if isinstance(shares, list | tuple) else str(shares))


def _drawn_starts(shares: Shares) -> tuple[tuple[str, float], ...]:
    ends = itertools.accumulate(shares[:-1])
    return tuple((split, int(end * _DRAWS)) for split, end in zip(SPLITS[1:], ends, strict=True))
