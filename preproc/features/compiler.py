"""From a recipe, the role flags or a stored transform to a FeaturePlan, and from a fitted plan to its stored form."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any

from msgspec import Meta, structs

from clickprep_core.errors import InputError, errors_in
from clickprep_core.settings import checked, checked_all, require_known
from clickprep_core.text.dialect import MAX_COLUMNS, Columns
from preproc.features.feature import Feature
from preproc.features.joins import Join
from preproc.features.limits import TokenLimit, limits_by_field, limits_by_name
from preproc.features.plan import FeaturePlan, Vocabulary
from preproc.features.recipe import Recipe
from preproc.features.row_splits import Negatives, TimeSplit, parse_split
from preproc.features.scope import OpenTable, Scope, StoredScope
from preproc.features.settings import UnknownIds
from preproc.features.steps.base import Kind
from preproc.features.steps.conditions import OneOf, parse_where
from preproc.features.steps.lists import Last
from preproc.features.steps.reading import Number
from preproc.features.steps.time import Clock, Time, TimeColumn
from preproc.features.syntax import (
    complete_steps,
    parse_steps,
    steps_by_label,
    with_past_bounded,
    write_steps,
)
from preproc.logs.header import Column, Header
from preproc.logs.readers.base import stated_rules
from preproc.logs.values import ValueRules
from transcode.batch import Schema
from transcode.statistics import StoredTransform

_MOST_STEPS = 32  # of a feature as a user writes it; a stored one has more
_MOST_VALUES = 100_000  # in one row, padding included
_VOCABULARY_SETTINGS: dict[str, Any] = {
    "frequency_limit": Annotated[int, Meta(ge=0)],
    "max_cardinality": Annotated[int, Meta(ge=1)] | None,
    "unknown": UnknownIds,
    "start_from": Any,  # planning reads it, and the plan does not depend on it
}


def plan_of_recipe(recipe: Recipe, header: Header, tables: Mapping[str, OpenTable]) -> FeaturePlan:
    """Compile `features` and `labels`. Unless the log is a user's own, values are read exactly, as NVIDIA does."""
    scope = scope_of(recipe, header.with_sampled(recipe.column_names()), tables)
    plan = _plan_of_features(recipe.labels, recipe.features, scope)
    if not recipe.is_for_own_log:
        plan = plan.with_features(replace(each, is_exact=True) for each in plan.model_inputs)
    return _completed(plan, recipe, scope)


def scope_of(recipe: Recipe, header: Header, tables: Mapping[str, OpenTable]) -> Scope:
    scope = Scope(header, tables, rules=stated_rules(recipe.text_options()))
    if recipe.time is None:
        return scope
    with errors_in("time"):
        time = TimeColumn.of(recipe.time)
        return replace(scope, time=replace(time, column=Scope(header).find_one(time.column)))


def plan_of_roles(
    recipe: Recipe, header: Header, roles: Columns, guessed: Mapping[int, Mapping[str, list[Any]]]
) -> FeaturePlan:
    """Compile the role flags and the `dense_*` settings. The feature of an unnamed column gets NVIDIA's name.

    `guessed` has steps by a column's position, and then by the suffix of a feature's name, such as `_hour`.
    """
    default = Schema.with_default_names(len(roles.numbers), [1] * len(roles.tokens), len(roles.labels))
    fill = [{"fill": 0}] if recipe.dense_missing == "log-offset" else []
    dense_steps = [*fill, {"log": recipe.dense_offset}] if recipe.dense_log else []
    taken = set(header.names or ())

    def features(
        positions: Sequence[int], names: Iterable[str], usual: list[Any], is_label: bool = False
    ) -> Iterator[Feature]:
        is_exact = not recipe.is_for_own_log and not is_label
        for at, default_name in zip(positions, names, strict=True):
            column = header.column_at(at)
            for suffix, written in guessed.get(at, {"": usual}).items():
                name = (column if isinstance(column, str) else default_name) + suffix
                while suffix and name in taken:
                    name += "_"
                _, steps, _ = parse_steps(written)
                is_list = any(isinstance(step, Last) for step in steps)
                complete = complete_steps(steps, Kind.COLUMN, is_list, is_label)
                yield Feature(name, (column,), complete, is_exact)

    plan = FeaturePlan(
        labels=tuple(features(roles.labels, default.labels, [], is_label=True)),
        dense=tuple(features(roles.numbers, default.dense, dense_steps)),
        categorical=tuple(features(roles.tokens, (slot.name for slot in default.slots), ["vocab"])),
        has_roles=len(roles.labels) <= 1,
    )
    return _completed(plan, recipe, scope_of(recipe, header, {}))


def plan_of_transform(transform: StoredTransform, recipe: Recipe) -> FeaturePlan:
    """Compile what a dataset stored. It has no rules for rows; `recipe` gives the vocabularies' limits."""
    layout, stored = transform["layout"], transform.get("tables", {})
    header = Header("", layout["width"], tuple(layout["names"] or ()) or None)
    joins = tuple(
        Join(name, tuple(own["keys"]), tuple(own["columns"]), own["as_of"]) for name, own in stored.items()
    )
    time = TimeColumn.of(transform["time"]) if "time" in transform else None
    scope = StoredScope(header, time=time, as_of_tables=[join.name for join in joins if join.is_as_of])
    plan = _plan_of_features(transform["labels"], transform["features"], scope)
    weight, rules = transform["weight"], transform["values"]
    return replace(
        plan,
        vocabularies=_vocabularies(plan, recipe),
        weight=None if weight is None else _weight(weight),
        rules=ValueRules(rules["decimal"], rules["thousands"], tuple(rules["missing"]), rules["unquotes"]),
        has_roles=transform["has_roles"],
        joins=joins,
        logs_end=transform.get("logs_end"),
    )


def stored_transform(plan: FeaturePlan, header: Header) -> StoredTransform:
    """Write a fitted plan as a manifest holds it. Its columns are those of `header`."""
    rules = plan.rules
    transform: StoredTransform = {
        "labels": {feature.name: write_steps(feature) for feature in plan.labels},
        "features": {feature.name: write_steps(feature) for feature in plan.model_inputs},
        "weight": plan.weight.columns[0] if plan.weight else None,
        "vocabularies": {
            each.name: {
                "frequency_limit": each.limit.min_count,
                "max_cardinality": each.max_cardinality,
                "unknown": each.unknown,
            }
            for each in plan.vocabularies
        },
        "has_roles": plan.has_roles,
        "values": {
            "decimal": rules.decimal,
            "thousands": rules.thousands,
            "missing": list(rules.missing),
            "unquotes": rules.unquotes,
        },
        "layout": {
            "width": header.width,
            "names": list(header.names) if header.names else None,
            "keys": list(header.keys),
        },
    }
    if plan.time:
        transform["time"] = {"column": plan.time.column, **structs.asdict(plan.time.clock)}
    if plan.joins:
        transform["tables"] = {
            join.name: {"keys": list(join.keys), "columns": list(join.columns), "as_of": join.is_as_of}
            for join in plan.joins
        }
    if plan.logs_end is not None:
        transform["logs_end"] = plan.logs_end
    return transform


def with_row_rules(plan: FeaturePlan, recipe: Recipe, scope: Scope) -> FeaturePlan:
    """Add `carry`, `where`, a split by a column and `negatives`, which are no part of a stored transform."""
    header, spellings = scope.header, {str(column).lower(): column for column in plan.inputs}

    def as_in_plan(column: Column) -> Column:
        """New logs may write a column's name in another letter case than the stored plan does."""
        own = spellings.get(str(column).lower(), column)
        return own if header.find(own) == header.find(column) else column

    def find(column: Column) -> Column:
        return as_in_plan(scope.find_one(column))

    def holds_numbers(column: Column) -> bool:
        is_read = any(column in feature.columns for feature in plan.features)
        return column in plan.number_columns if is_read else scope.holds_numbers(column)

    with errors_in("carry"):
        named = [recipe.carry] if isinstance(recipe.carry, Column) else recipe.carry or ()
        carry = tuple(dict.fromkeys(as_in_plan(column) for name in named for column in scope.find(name)))
    with errors_in("where"):
        where = parse_where(recipe.where or {}, find, holds_numbers, scope.clock_of)
    with errors_in("split"):
        is_by_row = isinstance(recipe.split, dict)
        split = parse_split(recipe.split, recipe.seed, find, scope.clock_of) if is_by_row else None
    if isinstance(split, TimeSplit) and split.clock == Clock():  # then it is read as a feature reads it
        clocks = (each.clock for each in plan.feature_times if each.column == split.column)
        split = replace(split, clock=next(clocks, split.clock))
    if recipe.negatives is not None and not plan.labels:
        raise InputError("negatives: needs a label")
    negatives = None if recipe.negatives is None else Negatives(recipe.negatives, recipe.seed)
    plan = replace(plan, carry=carry, where=where, split=split, negatives=negatives, seed=recipe.seed)
    joins = scope.joins(plan.named_columns, [step.column for step in plan.look_ups])
    return replace(plan, joins=tuple(replace(join, keys=tuple(map(as_in_plan, join.keys))) for join in joins))


def with_limits(plan: FeaturePlan, recipe: Recipe) -> FeaturePlan:
    return replace(plan, vocabularies=_vocabularies(plan, recipe))


def _completed(plan: FeaturePlan, recipe: Recipe, scope: Scope) -> FeaturePlan:
    with errors_in("weight"):
        weight = None if recipe.weight is None else _weight(scope.find_one(recipe.weight))
    plan = with_row_rules(with_limits(replace(plan, weight=weight), recipe), recipe, scope)
    if len(plan.features) > MAX_COLUMNS:
        raise InputError(f"features: there are {len(plan.features):,}; the limit is {MAX_COLUMNS:,}")
    if plan.width > _MOST_VALUES:
        raise InputError(f"features: a padded row has {plan.width:,} values; the limit is {_MOST_VALUES:,}")
    names = Counter(name for each in plan.features for name in {each.name, *each.dense_names})
    for name, count in names.items():
        if count > 1:
            raise InputError(f"{name}: two features have this name; rename one, and give it `from`")
    return plan


def _weight(column: Column) -> Feature:
    return Feature(str(column), (column,), (Number(),))


def _plan_of_features(labels: Any, features: Mapping[Any, Any], scope: Scope) -> FeaturePlan:
    with errors_in("labels"):
        own_labels = _features(steps_by_label(labels), scope, is_label=True)
    with errors_in("features"):
        scope = replace(scope, labels=[label.name for label in own_labels])
        if not (compiled := _features(features, scope, is_label=False)):
            raise InputError("name at least one, as in `user_id: [vocab]`")
    dense = tuple(feature for feature in compiled if feature.kind in (Kind.NUMBER, Kind.LABEL, Kind.VECTOR))
    categorical = tuple(each for each in compiled if each.kind in (Kind.ID, Kind.ID_LIST))
    return FeaturePlan(own_labels, dense, categorical, time=scope.time)


def _features(written: Mapping[Any, Any], scope: Scope, is_label: bool) -> tuple[Feature, ...]:
    features = []
    for name, own in written.items():
        with errors_in(name):
            named, steps, is_exact = parse_steps(own, None if isinstance(scope, StoredScope) else _MOST_STEPS)
            if not named and len(in_range := scope.find(checked("its name", name, Column))) > 1:
                sources: dict[str, tuple[Column, ...]] = {str(column): (column,) for column in in_range}
            else:
                sources = {str(name): tuple(map(scope.find_one, named or [name]))}
            for own_name, columns in sources.items():
                feature = Feature(own_name, columns, tuple(steps), is_exact)
                features.append(feature := _with_implied_steps(feature, scope, is_label))
                if is_label and feature.ready_steps < len(feature.steps):
                    raise InputError("a label cannot depend on statistics of the rows")
    return tuple(features)


def _with_implied_steps(feature: Feature, scope: Scope, is_label: bool) -> Feature:
    # Brackets may be part of a value, as of a time in a web server's log.
    is_whole = feature.is_exact or isinstance(next(iter(feature.steps), None), Time | OneOf)
    is_list = any(scope.holds_lists(column, is_whole) for column in feature.columns)
    if is_list and len(feature.columns) > 1:
        raise InputError("from: a cross takes one token from each column, not a list")
    steps = scope.resolved(feature.steps, feature.columns[0])
    steps = with_past_bounded(steps, is_stored=isinstance(scope, StoredScope))
    return replace(feature, steps=complete_steps(steps, feature.kind_after(0), is_list, is_label))


def _vocabularies(plan: FeaturePlan, recipe: Recipe) -> tuple[Vocabulary, ...]:
    aliases: dict[str, list[str]] = {}  # by vocabulary, the names by which a limit may refer to it
    for feature in plan.categorical:
        if feature.vocabulary is not None:
            columns = map(str, feature.columns) if len(feature.columns) == 1 else ()
            aliases.setdefault(feature.vocabulary, [feature.vocabulary]).extend([feature.name, *columns])

    def limits(name: str) -> list[int | None]:
        if recipe.features is not None:
            return limits_by_name(name, getattr(recipe, name), list(aliases.values()))
        first_field = max(len(plan.labels), 1) + len(plan.dense)
        shown = list(map(replace(plan, has_roles=True).shown_name, plan.categorical))
        return limits_by_field(name, getattr(recipe, name), first_field, shown)

    counts, sizes = limits("frequency_limit"), limits("max_cardinality")
    stated = {str(name): own for name, own in (recipe.vocabularies or {}).items()}
    vocabularies = []
    with errors_in("vocabularies"):
        require_known(stated, aliases, "vocabulary")
    for name, count, size in zip(aliases, counts, sizes, strict=True):
        with errors_in(f"vocabularies: {name}"):
            own = checked_all(checked("its settings", stated.get(name, {}), dict), _VOCABULARY_SETTINGS)
            size, unknown = own.get("max_cardinality", size), own.get("unknown", recipe.unknown or 0)
            if size is not None and size <= unknown:
                raise InputError(f"max_cardinality: {size} leaves no room for id 0 and {unknown} unknown ids")
        limit = TokenLimit.of(own.get("frequency_limit", count), None if size is None else size - unknown)
        vocabularies.append(Vocabulary(name, limit, unknown))
    return tuple(vocabularies)
