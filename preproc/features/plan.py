"""The FeaturePlan: all that leads from a log's raw columns to the rows of a dataset, or to a served row."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import to_arrow, to_numpy
from clickprep_core.text.dialect import Columns
from preproc.features.feature import Feature, stored_list
from preproc.features.joins import Join
from preproc.features.limits import TokenLimit
from preproc.features.row_splits import Negatives, RowSplit, TimeSplit
from preproc.features.steps.base import ROW_TIME, Kind, Operand, Step, columns_among
from preproc.features.steps.conditions import Binary, Comparison, Condition
from preproc.features.steps.ids import Hash
from preproc.features.steps.lists import Cut
from preproc.features.steps.operands import LookUp
from preproc.features.steps.reading import Number, NumberAsToken, Token
from preproc.features.steps.time import Time, TimeColumn
from preproc.logs.header import Column
from preproc.logs.values import Numbers, ValueRules
from transcode.batch import Batch, Ids, Schema, Slot
from transcode.manifest import state_name

_UNLABELLED = ("label",)  # every format needs a label, so one of zeros stands in


@dataclass(frozen=True)
class Vocabulary:
    name: str
    limit: TokenLimit
    unknown: int = 0  # how many ids, from 1, rare and unseen tokens are hashed to

    @property
    def max_cardinality(self) -> int | None:
        return None if self.limit.max_tokens is None else 1 + self.unknown + self.limit.max_tokens

    def ids_of(self, ranks: NDArray[np.int32], tokens: pa.Array) -> NDArray[np.int32]:
        """`ranks` are the tokens' places among the kept ones, from 1, or 0 for the others."""
        if not self.unknown:
            return ranks
        ids, others = ranks + np.int32(self.unknown), np.flatnonzero(ranks == 0)
        ids[others] = Hash(self.unknown + 1).ids_of(tokens.take(to_arrow(others)))
        return ids


@dataclass(frozen=True)
class FeaturePlan:
    labels: tuple[Feature, ...]
    dense: tuple[Feature, ...]
    categorical: tuple[Feature, ...]
    vocabularies: tuple[Vocabulary, ...] = ()
    weight: Feature | None = None
    carry: tuple[Column, ...] = ()
    where: tuple[Condition, ...] = ()
    split: RowSplit | None = None
    negatives: Negatives | None = None
    time: TimeColumn | None = None
    joins: tuple[Join, ...] = ()
    seed: int = 0  # of the folds of `target`
    logs_end: int | None = None  # the time of the latest row that the state has seen, in microseconds
    absent: tuple[Column, ...] = ()  # labels' columns that the logs lack; a past finds them missing
    rules: ValueRules = field(default_factory=ValueRules)  # for requests; each log has its own marks
    # The role flags made it, with one label at most. Its dataset then has NVIDIA's names for the features.
    has_roles: bool = False

    @property
    def model_inputs(self) -> tuple[Feature, ...]:
        """The features that a model takes, and so a request needs: the dense ones, then the categorical ones."""
        return (*self.dense, *self.categorical)

    @property
    def features(self) -> tuple[Feature, ...]:
        """All its features, with the labels first. Their names are distinct."""
        return (*self.labels, *self.model_inputs, *([self.weight] if self.weight else []))

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        """The columns that it reads from a log, each once."""
        read = self.with_keys(self.named_columns)
        return tuple(column for column in read if column not in self.join_of and column not in self.absent)

    @cached_property
    def inputs(self) -> tuple[Column, ...]:
        """Its `columns`, followed by those that are joined from tables or are absent."""
        return tuple(dict.fromkeys([*self.columns, *self.with_keys(self.named_columns)]))

    @property
    def named_columns(self) -> list[Column]:
        """The columns that its features and rules read, of a log or of a table."""
        return [*(column for each in self.features for column in each.inputs), *self._columns_of_rules]

    @property
    def _columns_of_rules(self) -> list[Column]:
        tested = (rule.column for rule in (*self.where, self.split) if rule and rule.column is not None)
        time = [self.time.column] if self.time and ROW_TIME in self.operands else []
        return [*self.carry, *tested, *time]

    @property
    def feature_times(self) -> list[TimeColumn]:
        """The columns that features read with a `time` step, and their clocks."""
        firsts = ((each.columns[0], each.steps[0]) for each in self.features)
        return [TimeColumn(column, step.clock) for column, step in firsts if isinstance(step, Time)]

    @cached_property
    def event_time(self) -> TimeColumn | None:
        """The column that says when each row happened, as far as its rules and steps show."""
        if self.time and self.time.column in self.columns:
            return self.time
        if isinstance(split := self.split, TimeSplit) and split.clock and split.column is not None:
            return TimeColumn(split.column, split.clock)
        read = {each for each in self.feature_times if each.column in self.columns}
        return read.pop() if len(read) == 1 else None

    @cached_property
    def binary_columns(self) -> frozenset[Column]:
        """The columns that are labels without any step."""
        return frozenset(label.columns[0] for label in self.labels if label.steps == (Binary(),))

    def without_labels(self) -> FeaturePlan:
        """Give the plan for logs that are only scored. Their rows add no labels to any past."""
        plan = replace(self, labels=())
        of_rows = [*(column for each in plan.features for column in each.row_inputs), *plan._columns_of_rules]
        read = plan.with_keys(of_rows)
        return replace(plan, absent=tuple(column for column in self.label_columns if column not in read))

    def with_keys(self, columns: Iterable[Column], given: Collection[Column] = ()) -> list[Column]:
        """Add the keys that join the tables' columns among these. A column that is `given` needs no join."""
        read = list(columns)
        for join in reversed(self.joins):
            if any(column in read and column not in given for column in join.columns):
                read += [*join.keys, *([self.time.column] if self.time and join.is_as_of else [])]
        return list(dict.fromkeys(read))

    @cached_property
    def join_of(self) -> dict[Column, Join]:
        return {column: join for join in self.joins for column in join.columns}

    @property
    def operands(self) -> tuple[Operand, ...]:
        return tuple(dict.fromkeys(operand for feature in self.features for operand in feature.operands))

    @property
    def conditions(self) -> list[Condition]:
        return [*self.where, *(own for each in self.features if each.past for own in each.past.conditions)]

    @property
    def with_past(self) -> list[Feature]:
        return [feature for feature in self.features if feature.past]

    @property
    def state_files(self) -> dict[tuple[str, int], str]:
        """The state file of each keyed step, by its feature's name and its position among the steps."""
        keyed = [
            (each.name, at) for each in self.features for at, step in enumerate(each.steps) if step.is_keyed
        ]
        return {place: state_name(number) for number, place in enumerate(keyed)}

    def readers_of(self, column: Column) -> set[Step | None]:
        """Give the steps that read a column. None stands for a use that needs its values as they are stored."""
        keys = [*(join.keys for join in self.joins), *(each.past.by for each in self.features if each.past)]
        readers: set[Step | None] = {Token() for own in keys if column in own}
        for each in self.features:
            own = [each.steps[0] if len(each.columns) == 1 else Token()] * (column in each.columns)
            own += [step.reader for step in each.steps if isinstance(step, LookUp) and step.column == column]
            readers.update([*own, None] if own and each.is_exact else own)
        for condition in (each for each in self.conditions if each.column == column):
            readers.add(Number() if isinstance(condition, Comparison) and not condition.bound.clock else None)
        if column in columns_among(self.operands):
            readers.add(Number())
        if column in self.carry or (self.split and self.split.column == column):
            readers.add(None)
        return readers

    @property
    def number_columns(self) -> list[Column]:
        """The columns that its steps read as numbers, of a log or of a table."""
        readers = Number | NumberAsToken | Binary
        found = [each.columns[0] for each in self.features if isinstance(each.steps[0], readers)]
        found += [own.column for own in self.look_ups if isinstance(own.reader, readers)]
        return found + columns_among(self.operands)

    @property
    def look_ups(self) -> list[LookUp]:
        return [step for feature in self.features for step in feature.steps if isinstance(step, LookUp)]

    @property
    def label_columns(self) -> tuple[Column, ...]:
        """The log's columns that its labels are made of."""
        named = (column for label in self.labels for column in label.columns)
        return tuple(column for column in dict.fromkeys(named) if column not in self.join_of)

    @property
    def columns_by_role(self) -> dict[str, list[Column]]:
        """Give the first column of each feature, under the name of its role's flag."""
        roles = {"label": self.labels, "numerical": self.dense, "categorical": self.categorical}
        return {role: [feature.columns[0] for feature in own] for role, own in roles.items()}

    @property
    def dense_names(self) -> tuple[str, ...]:
        return tuple(name for feature in self.dense for name in feature.dense_names)

    @property
    def width(self) -> int:
        """The values in a row, counting a list that is not padded as one."""
        return len(self.carry) + sum(each.padded_length or len(each.dense_names) for each in self.features)

    @property
    def counts_unknown_rows(self) -> bool:
        """Whether its statistics tell unknown tokens from missing ones. A device's own parser cannot."""
        return bool(self.vocabularies) and not self.has_roles

    def as_roles(self, columns: Columns) -> Columns:
        """Turn the positions of its columns in a log into those of its labels, dense features and tokens."""
        positions = dict(zip(self.columns, columns.tokens, strict=True))
        labels, dense, tokens = (
            tuple(positions[each] for each in own) for own in self.columns_by_role.values()
        )
        return Columns(labels, dense, tokens, signed_labels=columns.signed_labels)

    def describe(self) -> str:
        labels = ", ".join(repr(self.shown_name(feature)) for feature in self.labels)
        named = f"{'labels' if self.labels[1:] else 'label'} {labels}" if labels else "no label"
        kind = "token columns" if self.has_roles else "categorical features"
        return f"{named}, {len(self.dense_names)} dense, {len(self.categorical)} {kind}"

    def shown_name(self, feature: Feature) -> Column:
        """The name by which the user knows a feature: under the role flags, its column's."""
        is_whole_column = self.has_roles and not isinstance(feature.steps[0], Time)
        return feature.columns[0] if is_whole_column else feature.name

    def features_of(self, vocabulary: Vocabulary) -> list[Feature]:
        return [feature for feature in self.categorical if feature.vocabulary == vocabulary.name]

    def own_token_features(self, vocabulary: Vocabulary) -> list[Feature]:
        """Find the features whose `steps_without_past` give a vocabulary its tokens.

        Each column is counted once: by a feature that reads it directly, or else by the first that lists its past.
        """
        features = self.features_of(vocabulary)
        given = {each.source for each in features if each.steps_without_past is None}
        firsts = {each.source: each for each in reversed(features) if each.source not in given}
        return [each for each in features if firsts.get(each.source) is each]

    def vocabulary_of(self, feature: Feature) -> Vocabulary:
        return next(each for each in self.vocabularies if each.name == feature.vocabulary)

    def slot_of(self, vocabulary: Vocabulary) -> int:
        """The first slot that uses a vocabulary, after which its file is named."""
        return self.categorical.index(self.features_of(vocabulary)[0])

    def with_features(self, changed: Iterable[Feature]) -> FeaturePlan:
        by_name = {feature.name: feature for feature in changed}
        roles = self.labels, self.dense, self.categorical
        labels, dense, categorical = (tuple(by_name.get(each.name, each) for each in own) for own in roles)
        return replace(self, labels=labels, dense=dense, categorical=categorical)

    def batch(self, values: Mapping[str, Any], rows: int) -> Batch:
        """`values` has what each feature's last step gave, by the feature's name."""
        labels = [values[feature.name] for feature in self.labels] or [np.zeros(rows)]
        dense = [values[feature.name] for feature in self.dense]
        ids = tuple(_stored_ids(feature, values[feature.name]) for feature in self.categorical)
        weights = values[self.weight.name].astype(np.float32) if self.weight else None
        return Batch(_stored_numbers(labels, rows), _stored_numbers(dense, rows), ids, weights)

    def schema(self, cardinalities: Mapping[str, int], longest: Mapping[str, int]) -> Schema:
        """`cardinalities` is by vocabulary. `longest` has the longest list of each feature that has lists."""
        weight = self.weight.name if self.weight else None
        slots = []
        for feature in self.categorical:
            vocabulary = feature.vocabulary
            size = feature.fixed_cardinality if vocabulary is None else cardinalities[vocabulary]
            is_shared = vocabulary and len(self.features_of(self.vocabulary_of(feature))) > 1
            hotness = (feature.padded_length or 1,) * 2
            if feature.kind == Kind.ID_LIST and not feature.padded_length:
                cuts = [step.count for step in feature.parts if isinstance(step, Cut)]
                hotness = 0, min(cuts, default=max(longest.get(feature.name, 1), 1))
            slots.append(Slot(feature.name, size, *hotness, vocabulary=vocabulary if is_shared else None))
        labels = tuple(feature.name for feature in self.labels)
        schema = Schema(labels or _UNLABELLED, self.dense_names, tuple(slots), weight)
        return schema.renamed_by_default() if self.has_roles else schema


def _stored_numbers(columns: Sequence[Numbers | pa.Array], rows: int) -> NDArray[np.float32]:
    """[rows, values], with 0 for what is still missing. Adding 0 turns -0 into 0."""
    sizes = [1 if isinstance(column, np.ndarray) else column.type.list_size for column in columns]
    table = np.empty((rows, sum(sizes)), np.float32)
    for column, size, stop in zip(columns, sizes, accumulate(sizes), strict=True):
        if isinstance(column, np.ndarray):
            table[:, stop - 1] = np.where(np.isnan(column), 0, column + 0.0)
        else:
            table[:, stop - size : stop] = to_numpy(column.flatten()).reshape(rows, size)
    return table


def _stored_ids(feature: Feature, ids: Any) -> Ids:
    if feature.kind == Kind.ID:
        return ids  # type: ignore[no-any-return]
    return stored_list(ids).values if feature.padded_length == 1 else stored_list(ids)
