"""The steps that give ids. Id 0 stands for a missing value."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from msgspec import Meta
from numpy.typing import NDArray
from xxhash import xxh64_intdigest

from clickprep_core.arrow_arrays import items_of, shaped_like, string_offsets
from clickprep_core.errors import InputError
from clickprep_core.xxh64 import xxh64
from preproc.features.moments import Moments
from preproc.features.steps.base import Kind, Step
from preproc.features.steps.numbers import Finite
from preproc.logs.values import Findings, Numbers

HASH_SEED = 42  # that of Spark SQL's xxhash64
MOST_IDS = 2**31 - 2
MOST_BUCKETS = 10_000


@dataclass(frozen=True)
class Vocab(Step):
    """An engine, or a loaded transform, looks the tokens up, so this step has no function of its own."""

    vocabulary: str | None = None  # by default, the feature's own

    name = "vocab"
    kinds = {Kind.TOKEN: Kind.ID, Kind.LIST: Kind.ID_LIST}


@dataclass(frozen=True)
class Hash(Step):
    cardinality: Annotated[int, Meta(ge=2, le=MOST_IDS)]

    name = "hash"
    kinds = Vocab.kinds

    def apply(self, values: pa.Array, findings: Findings) -> Any:
        return shaped_like(values, self.ids_of(items_of(values)))

    def apply_one(self, value: str | list[str] | None, findings: Findings) -> Any:
        return [self.id_of(item) for item in value] if isinstance(value, list) else self.id_of(value)

    def id_of(self, token: str | None) -> int:
        if not token:
            return 0
        unsigned = xxh64_intdigest(token.encode(), HASH_SEED)
        return 1 + (unsigned if unsigned < 2**63 else unsigned - 2**64) % (self.cardinality - 1)

    def ids_of(self, tokens: pa.Array) -> NDArray[np.int32]:
        hashes, buckets = xxh64(tokens, HASH_SEED), self.cardinality - 1
        # The remainder. NumPy has vector code for //, but not for %.
        ids = (hashes - hashes // buckets * buckets).astype(np.int32)
        return (ids + 1) * (np.diff(string_offsets(tokens)) > 0)


@dataclass(frozen=True)
class Buckets(Step):
    bounds: Annotated[tuple[Finite, ...], Meta(max_length=MOST_BUCKETS, description="a list of numbers")]

    name = "buckets"
    kinds = {Kind.NUMBER: Kind.ID}

    def __post_init__(self) -> None:
        if any(low >= high for low, high in pairwise(self.bounds)):
            raise InputError("buckets: each bound must be above the one before")

    @property
    def cardinality(self) -> int:
        return len(self.bounds) + 2

    def apply(self, values: Numbers, findings: Findings) -> NDArray[np.int32]:
        ids = 1 + np.searchsorted(np.array(self.bounds, np.float64), values, "right")
        return np.where(np.isnan(values), 0, ids).astype(np.int32)

    def apply_one(self, value: float, findings: Findings) -> int:
        return 0 if value != value else 1 + bisect_right(self.bounds, value)


@dataclass(frozen=True)
class Quantiles(Step):
    count: Annotated[int, Meta(ge=2, le=MOST_BUCKETS)]

    name = "quantiles"
    kinds = Buckets.kinds
    needs_fitting = True

    @property
    def cardinality(self) -> int:
        """An upper bound, as fitting drops bounds that are equal."""
        return self.count + 1

    def wanted_ranks(self, count: int) -> Sequence[int]:
        return [index * count // self.count for index in range(1, self.count)]

    def fitted(self, moments: Moments, ranked: Sequence[float]) -> Step:
        bounds = sorted(set(ranked))
        if bounds == [moments.least] and moments.most > moments.least:
            # Every value is at or above that bound. So cut just above it, which sets the commonest value apart.
            bounds = [math.nextafter(moments.least, math.inf)]
        return Buckets(tuple(bounds))
