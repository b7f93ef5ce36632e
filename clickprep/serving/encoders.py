"""Encoding many rows through the steps' `apply`, and one through `apply_one`: arrays would cost more than its work."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from clickprep.serving.keys import Keys
from clickprep.serving.token_index import SMALL_VOCABULARY, TokenIndex
from clickprep_core.arrow_arrays import items_of, plain_array, shaped_like
from clickprep_core.errors import InputError
from preproc.features.feature import CROSS_SEPARATOR, Feature, too_long
from preproc.features.plan import FeaturePlan, Vocabulary
from preproc.features.steps.base import Kind, Step
from preproc.features.steps.ids import Hash, Vocab
from preproc.features.steps.lists import MOST_ITEMS
from preproc.features.steps.numbers import FLOAT32_MAX, too_large
from preproc.features.steps.reading import Token
from preproc.logs.header import Column
from preproc.logs.nested import find_parent, inside
from preproc.logs.python_values import column_of
from preproc.logs.tables import reading_table, stream_of
from preproc.logs.values import Faults, Findings, ValueRules, read_tokens
from transcode.batch import Batch, Ids, MultiHot, PlanDigest

# What picks a feature's values from a row's, and its steps. A plain tuple unpacks faster than a named one.
_Route = tuple[Callable[[Sequence[Any]], Any], tuple[Callable[[Any, Findings], Any], ...], Findings]


class BatchEncoder:
    def __init__(self, plan: FeaturePlan, keys: Keys, digest: PlanDigest) -> None:
        self._plan, self._keys, self._digest = plan, keys, digest

    def encode_table(self, table: Any) -> Batch:
        if not isinstance(table, pa.Table | pa.RecordBatch):
            with reading_table("the table"):
                table = stream_of(table).read_all()
        nested = self._nested_in(table)
        names, columns = [*table.schema.names, *nested], [*table.columns, *nested.values()]
        return self._encode([_whole(columns[at]) for at in self._keys.columns_among(names)], len(table))

    def encode_rows(self, rows: Iterable[Any]) -> Batch:
        values: list[Sequence[Any]] = []
        try:
            for row in rows:
                values.append(self._keys.values_of(row))
        except InputError as error:
            raise InputError(f"row {len(values)}: {error}") from None
        columns = list(zip(*values, strict=True)) or [()] * len(self._keys.columns)
        return self._encode(list(map(column_of, columns)), len(values))

    def _nested_in(self, table: pa.Table | pa.RecordBatch) -> dict[str, pa.Array]:
        found: dict[str, pa.Array] = {}
        for name in (each for each in self._keys.columns if isinstance(each, str) and "." in each):
            for at, rest in find_parent(table.schema.names, name):
                if not rest:
                    break
                if (part := inside(_whole(table.column(at)), rest)) is not None:
                    found.setdefault(name, part)
        return found

    def _encode(self, columns: Sequence[pa.Array], rows: int) -> Batch:
        plan, by_name = self._plan, dict(zip(self._keys.columns, columns, strict=True))
        faults: Faults = {}
        values = {feature.name: np.zeros(rows) for feature in plan.labels}
        for feature in (*plan.dense, *plan.categorical):
            values[feature.name] = feature.start(
                by_name, feature.findings(feature.name, plan.rules, faults=faults)
            )
        if faults:
            raise InputError(f"row {min(faults)}: {faults[min(faults)]}")
        return replace(plan.batch(values, rows), digest=self._digest)


class RowEncoder:
    def __init__(self, plan: FeaturePlan, columns: Sequence[Column], digest: PlanDigest) -> None:
        self._label_count, self._digest = len(plan.labels) or 1, digest
        self._dense = [_route(feature, columns, plan.rules) for feature in plan.dense]
        self._categorical = [
            (*_route(each, columns, plan.rules), _ready_ids(each, plan.rules)) for each in plan.categorical
        ]
        self._lists = [(at, each) for at, each in enumerate(plan.categorical) if each.kind == Kind.ID_LIST]

    def encode(self, values: Sequence[Any]) -> Batch:
        """`values` has one for each of the columns."""
        dense, ids = [], []
        for pick, steps, findings in self._dense:
            value = pick(values)
            for step in steps:
                value = step(value, findings)
            if type(value) is list:
                dense += value
            elif -FLOAT32_MAX <= value <= FLOAT32_MAX:
                dense.append(value + 0.0)  # turns -0 into 0
            elif value != value:
                dense.append(0.0)
            else:
                raise InputError(f"{findings.place}: {too_large(value)}")
        for pick, steps, findings, ready in self._categorical:
            value = pick(values)
            if ready and type(value) is str and value in ready:
                ids.append(ready[value])
                continue
            for step in steps:
                value = step(value, findings)
            ids.append(value)
        labels = np.zeros((1, self._label_count), np.float32)
        return Batch(labels, np.array([dense], np.float32), self._stored(ids), None, self._digest)

    def _stored(self, ids: list[Any]) -> tuple[Ids, ...]:
        if not self._lists:
            return tuple(np.array(ids, np.int32)[:, None])
        lists = {}
        for at, feature in self._lists:
            lists[at], ids[at] = _stored_list(feature, ids[at]), 0
        return tuple(lists.get(at, one) for at, one in enumerate(np.array(ids, np.int32)[:, None]))


def _whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    chunks = column.chunks or [pa.nulls(0, column.type)]
    return chunks[0] if len(chunks) == 1 else pa.concat_arrays(list(map(plain_array, chunks)))


def _route(feature: Feature, columns: Sequence[Column], rules: ValueRules) -> _Route:
    steps = tuple(step.apply_one for step in feature.steps)
    pick = itemgetter(*map(columns.index, feature.columns))
    return pick, (_cross, *steps) if feature.columns[1:] else steps, feature.findings(feature.name, rules)


def _ready_ids(feature: Feature, rules: ValueRules) -> dict[str, int]:
    """Give the ids of a plain `vocab` feature's tokens, if it has a dict of them and reading changes none."""
    *first, last = feature.steps
    if first != [Token()] or not isinstance(last, LookUp):
        return {}
    tokens = pa.array(list(last.known), pa.string())
    return last.known if read_tokens(tokens, feature.findings("", rules)).equals(tokens) else {}


def _cross(values: Sequence[Any], findings: Findings) -> str | None:
    tokens = [Token().apply_one(value, findings) for value in values]
    return None if None in tokens else CROSS_SEPARATOR.join(tokens)


def _stored_list(feature: Feature, ids: list[int]) -> Ids:
    if len(ids) > MOST_ITEMS:
        raise InputError(f"{feature.name}: {too_long(len(ids))}")
    values = np.array(ids, np.int32)
    return values if feature.padded_length == 1 else MultiHot(values, np.array([0, len(ids)], np.int64))


@dataclass(frozen=True)
class LookUp(Step):
    vocabulary: Vocabulary
    index: TokenIndex
    known: dict[str, int]  # a small vocabulary's ids, as a dict is faster for one token; else empty

    kinds = Vocab.kinds

    @classmethod
    def of(cls, vocabulary: Vocabulary, index: TokenIndex) -> LookUp:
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
