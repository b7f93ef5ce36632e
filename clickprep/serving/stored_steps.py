"""The steps that take the place of those that need a dataset's files: `vocab`, `frequency` and `target`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from clickprep_core.arrow_arrays import is_null, items_of, shaped_like, to_numpy
from clickprep_core.errors import InputError
from preproc.features.plan import Vocabulary
from preproc.features.steps.base import Step
from preproc.features.steps.ids import Hash, Vocab
from preproc.features.steps.keyed import Frequency
from preproc.features.steps.reductions import Mean, smoothed_means
from preproc.logs.values import Findings, Numbers
from preproc.lookup.keyed_rows import COUNT, VALUE, KeyedRows
from preproc.lookup.token_index import SMALL_VOCABULARY, TokenIndex
from transcode.batch import MultiHot


@dataclass(frozen=True)
class TokenState(Step):
    """Gives a token's `frequency`, or its `target`."""

    rows: KeyedRows
    mean: Mean | None  # how `target` smooths; None for `frequency`

    kinds = Frequency.kinds

    def apply(self, values: pa.Array, findings: Findings) -> Numbers:
        rows = self.rows.latest(values)

        def column(name: str) -> Numbers:
            return np.where(is_null(rows), 0.0, to_numpy(self.rows.columns[name].take(rows)))

        if self.mean is None:
            return np.where(is_null(values), np.nan, column(COUNT))
        return smoothed_means(column(VALUE), column(COUNT), *self.mean.smoothing)

    def apply_one(self, value: str | None, findings: Findings) -> float:
        start, stop = self.rows.rows_of(value)
        count = self.rows.cell(COUNT, start) if start < stop else 0
        if self.mean is None:
            return math.nan if value is None else float(count)
        return self.mean.of_items([self.rows.cell(VALUE, start)] if count else [], count)


@dataclass(frozen=True)
class TokenIds(Step):
    """Gives a token's id in a stored vocabulary, as `vocab` did, and the tokens of ids."""

    vocabulary: Vocabulary
    index: TokenIndex
    known: dict[str, int]  # a small vocabulary's ids, as a dict is faster for one token; else empty

    kinds = Vocab.kinds

    @classmethod
    def of(cls, vocabulary: Vocabulary, index: TokenIndex) -> TokenIds:
        ranks = range(1, index.count + 1) if index.count <= SMALL_VOCABULARY else ()
        return cls(vocabulary, index, {index.token_of(rank): vocabulary.unknown + rank for rank in ranks})

    @property
    def cardinality(self) -> int:
        return 1 + self.vocabulary.unknown + self.index.count

    def apply(self, values: pa.Array, findings: Findings) -> Any:
        tokens = items_of(values)
        return shaped_like(values, self.vocabulary.ids_of(self.index.ranks_of(tokens), tokens))

    def apply_one(self, value: Any, findings: Findings) -> Any:
        if type(value) is not str:
            return 0 if value is None else [self.apply_one(item, findings) for item in value]
        unknown = self.vocabulary.unknown
        if self.known:
            if found := self.known.get(value):
                return found
        elif rank := self.index.rank_of(value):
            return unknown + rank
        return Hash(unknown + 1).id_of(value) if unknown else 0

    def tokens_of(self, ids: Any) -> Any:
        """Give the tokens in the shape of `ids`, with None for the ids of missing and unknown ones."""
        if isinstance(ids, MultiHot):
            tokens, offsets = self.tokens_of(ids.values), ids.offsets.tolist()
            return [tokens[start:stop] for start, stop in pairwise(offsets)]
        if isinstance(ids, list | tuple):
            return [self.tokens_of(each) for each in ids]
        if hasattr(ids, "__array__"):
            return self.tokens_of(np.asarray(ids).tolist())
        if type(ids) is not int or not 0 <= ids < self.cardinality:
            raise InputError(f"{ids!r:.40} is not one of its ids, 0 to {self.cardinality - 1}")
        rank = ids - self.vocabulary.unknown
        return self.index.token_of(rank) if rank > 0 else None
