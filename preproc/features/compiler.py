"""From a recipe to a FeaturePlan, and from a fitted plan back to a recipe that a manifest can hold."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta

from clickprep_core.errors import InputError, errors_in
from clickprep_core.settings import as_meant, checked, require_known
from clickprep_core.text.dialect import MAX_COLUMNS
from preproc.features.feature import Column, Feature
from preproc.features.limits import TokenLimit, limits_by_name
from preproc.features.plan import FeaturePlan, Vocabulary
from preproc.features.recipe import Recipe
from preproc.features.row_rules import Negatives, parse_split, parse_where
from preproc.features.steps.base import Kind
from preproc.features.steps.reading import Number
from preproc.features.steps.syntax import complete_steps, parse_steps, write_steps

MOST_VALUES = 100_000  # in one row, padding included
_VOCABULARY_SETTINGS: dict[str, Any] = {
    "frequency_limit": Annotated[int, Meta(ge=0)],
    "max_cardinality": Annotated[int, Meta(ge=1)] | None,
    "unknown": Annotated[int, Meta(ge=0, le=2**30)],
}


@dataclass(frozen=True)
class Header:
    """What a recipe's names mean in the logs. By default they are taken as they stand."""

    find: Callable[[Column], Sequence[Column]] = lambda column: [column]  # several for a range
    lists: frozenset[Column] = frozenset()  # the columns that hold lists

    def find_one(self, column: Column) -> Column:
        first, *others = self.find(column)
        if others:
            raise InputError(f"{column!r} stands for several columns; name one")
        return first


def compile_plan(recipe: Recipe, header: Header) -> FeaturePlan:
    with errors_in("labels"):
        written = recipe.labels or {}
        listed = [written] if isinstance(written, Column) else written
        labels = _features(listed if isinstance(listed, Mapping) else dict.fromkeys(listed), header, True)
    with errors_in("features"):
        features = _features(recipe.features or {}, header, False)
        dense = tuple(feature for feature in features if feature.kind in (Kind.NUMBER, Kind.LABEL))
        categorical = tuple(feature for feature in features if feature not in dense)
        if not features:
            raise InputError("name at least one, as in `user_id: [vocab]`")
    with errors_in("weight"):
        column = None if recipe.weight is None else header.find_one(recipe.weight)
        weight = None if column is None else Feature(str(column), (column,), (Number(),))
    with errors_in("carry"):
        named = [recipe.carry] if isinstance(recipe.carry, Column) else recipe.carry or ()
        carry = tuple(dict.fromkeys(column for name in named for column in header.find(name)))
    with errors_in("where"):
        where = parse_where(recipe.where or {}, header.find_one)
    with errors_in("split"):
        split = (
            parse_split(recipe.split, recipe.seed, header.find_one)
            if isinstance(recipe.split, dict)
            else None
        )
    negatives = None if recipe.negatives is None else Negatives(recipe.negatives, recipe.seed)
    vocabularies = _vocabularies(recipe, categorical)
    plan = FeaturePlan(labels, dense, categorical, vocabularies, weight, carry, where, split, negatives)
    _check(plan)
    return plan


def as_recipe(plan: FeaturePlan) -> dict[str, Any]:
    """The settings that `compile_plan` turns into the same features and vocabularies."""
    return {
        "labels": {feature.name: write_steps(feature) for feature in plan.labels},
        "features": {feature.name: write_steps(feature) for feature in (*plan.dense, *plan.categorical)},
        "weight": plan.weight and plan.weight.columns[0],
        "vocabularies": {
            each.name: {
                "frequency_limit": each.limit.min_count,
                "max_cardinality": each.max_cardinality,
                "unknown": each.unknown,
            }
            for each in plan.vocabularies
        },
    }


def _features(written: Mapping[Any, Any], header: Header, is_label: bool) -> tuple[Feature, ...]:
    features = []
    for name, own in written.items():
        with errors_in(name):
            named, steps = parse_steps(own)
            if named is not None:
                sources = {str(name): tuple(map(header.find_one, named))}
            elif len(found := header.find(checked("its name", name, Column))) > 1:
                sources = {str(column): (column,) for column in found}
            else:
                sources = {str(name): (found[0],)}
            for own_name, columns in sources.items():
                kind = Kind.COLUMN if len(columns) == 1 else Kind.TOKEN
                is_list = not header.lists.isdisjoint(columns)
                if is_list and len(columns) > 1:
                    raise InputError("from: a cross takes one token from each column, not a list")
                features.append(Feature(own_name, columns, complete_steps(steps, kind, is_list, is_label)))
                if is_label and features[-1].ready_steps < len(features[-1].steps):
                    raise InputError("a label cannot depend on statistics of the rows")
    return tuple(features)


def _vocabularies(recipe: Recipe, features: Sequence[Feature]) -> tuple[Vocabulary, ...]:
    aliases: dict[str, list[str]] = {}
    for feature in features:
        if feature.vocabulary is not None:
            columns = map(str, feature.columns) if len(feature.columns) == 1 else ()
            aliases.setdefault(feature.vocabulary, [feature.vocabulary]).extend([feature.name, *columns])
    counts = limits_by_name("frequency_limit", recipe.frequency_limit, list(aliases.values()))
    sizes = limits_by_name("max_cardinality", recipe.max_cardinality, list(aliases.values()))
    stated = {str(name): own for name, own in (recipe.vocabularies or {}).items()}
    vocabularies = []
    with errors_in("vocabularies"):
        require_known(stated, aliases, "vocabulary")
    for name, count, size in zip(aliases, counts, sizes, strict=True):
        with errors_in(f"vocabularies: {name}"):
            own = checked("its settings", stated.get(name, {}), dict)
            require_known(own, _VOCABULARY_SETTINGS)
            types = _VOCABULARY_SETTINGS
            own = {key: checked(key, as_meant(value, types[key]), types[key]) for key, value in own.items()}
            size, unknown = own.get("max_cardinality", size), own.get("unknown", recipe.unknown or 0)
            if size is not None and size <= unknown:
                raise InputError(f"max_cardinality: {size} leaves no room for id 0 and {unknown} unknown ids")
        limit = TokenLimit.of(own.get("frequency_limit", count), None if size is None else size - unknown)
        vocabularies.append(Vocabulary(name, limit, unknown))
    return tuple(vocabularies)


def _check(plan: FeaturePlan) -> None:
    if len(plan.features) > MAX_COLUMNS:
        raise InputError(f"features: there are {len(plan.features):,}; the limit is {MAX_COLUMNS:,}")
    if plan.width > MOST_VALUES:
        raise InputError(f"features: a padded row has {plan.width:,} values; the limit is {MOST_VALUES:,}")
    names: set[str] = set()
    for feature in plan.features:
        if feature.name in names:
            raise InputError(f"{feature.name}: two features have this name; rename one, and give it `from`")
        names.add(feature.name)
    if plan.negatives and not plan.labels:
        raise InputError("negatives: needs a label")
