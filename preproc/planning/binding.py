"""Binding a recipe's features to the columns of the logs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from clickprep_core.arrow_arrays import is_list
from clickprep_core.errors import InputError, errors_in
from clickprep_core.text.dialect import Columns
from preproc.features.compiler import Header, compile_plan
from preproc.features.feature import Column
from preproc.features.flags import features_of_flags
from preproc.features.plan import FeaturePlan
from preproc.features.recipe import Recipe
from preproc.logs.header import Table
from preproc.logs.log import Log
from preproc.logs.values import plain_type
from preproc.planning.inputs import LookedAt
from preproc.planning.matching import ColumnRoles
from preproc.planning.roles import choose_roles, spelled_column
from preproc.vocabulary.saved import SavedVocabulary

_ROW_SETTINGS = ("seed", "split", "where", "carry", "negatives", "weight", "unknown")


def bind_features(
    files: Sequence[LookedAt], recipe: Recipe, recipe_name: str, saved: SavedVocabulary | None
) -> tuple[list[Log], ColumnRoles, FeaturePlan]:
    """Also returns the roles of the columns that the plan's names and positions refer to."""
    first = files[0].table
    model, absent = saved.layout.table if saved else first, list[int]()
    if saved is not None:
        settings, absent = _saved_settings(saved, first)
        recipe = _with_features(recipe, settings)
    elif recipe.features is None:
        recipe = _with_features(recipe, _flag_settings(recipe, first))
    with errors_in(recipe_name):
        plan = compile_plan(recipe, _header(files[0], model if not first.names else first, saved))
    logs = []
    for file in files:
        positions = {column: _position(column, file.table, model, absent) for column in plan.columns}
        if all(at >= file.table.width for at in positions.values()):
            raise InputError(f"{recipe_name}: names only partition keys, and none of the file's columns")
        wanted = Columns(tokens=tuple(positions.values()), has_labels=bool(plan.labels))
        logs.append(file.log_of(wanted, numbers=tuple(positions[column] for column in plan.number_columns)))
    _require_same_carried_types(plan, files, logs)
    if saved is not None:
        return logs, saved.layout, plan
    labels = tuple(first.positions("labels", feature.columns[0])[0] for feature in plan.labels)
    return logs, ColumnRoles(first, Columns(labels, tokens=logs[0].columns.tokens)), plan


def _with_features(recipe: Recipe, settings: dict[str, Any]) -> Recipe:
    return Recipe(**{name: getattr(recipe, name) for name in _ROW_SETTINGS} | settings)


def _flag_settings(recipe: Recipe, table: Table) -> dict[str, Any]:
    """A weight or a carried column is no feature, unless a flag makes it one."""

    def positions(*settings: str) -> set[int]:
        given = {name: value for name in settings if (value := getattr(recipe, name)) is not None}
        return {at for name, value in given.items() for at in table.positions(name, value)}

    ignored = positions("ignore") | positions("weight", "carry") - positions(
        "label", "numerical", "categorical"
    )
    stated = replace(recipe, ignore=[spelled_column(table, at) for at in sorted(ignored)] or None)
    return features_of_flags(recipe, ColumnRoles(table, choose_roles(table, stated)).names())


def _saved_settings(saved: SavedVocabulary, table: Table) -> tuple[dict[str, Any], list[int]]:
    """New logs may lack the labels and the weight. Also returns the positions that headerless ones then lack."""
    settings, model, plan = saved.fitted_settings(), saved.layout.table, saved.plan()
    labels = [column for feature in plan.labels for column in feature.columns]
    if table.names and model.names:
        if plan.weight and table.find(plan.weight.columns[0]) is None:
            settings["weight"] = None
        return settings | (
            {} if all(table.find(label) is not None for label in labels) else {"labels": None}
        ), []
    absent = sorted({model.positions("labels", label)[0] for label in labels})
    return (
        (settings | {"labels": None}, absent) if table.width == model.width - len(absent) else (settings, [])
    )


def _header(file: LookedAt, table: Table, saved: SavedVocabulary | None) -> Header:
    fitted = saved.plan().columns if saved else ()

    def find(column: Column) -> list[Column]:
        return (
            [column]
            if column in fitted
            else [spelled_column(table, at) for at in table.positions("", column)]
        )

    lists = (spelled_column(table, at) for at, kind in enumerate(file.types or ()) if is_list(kind))
    return Header(find, frozenset(lists))


def _position(column: Column, table: Table, model: Table, absent: Sequence[int]) -> int:
    """By name where both have one, and otherwise by the position in `model`."""
    if isinstance(column, str) and (table.names or column in table.keys):
        return table.positions("", column)[0]
    if table.width != model.width - len(absent):
        raise InputError(f"{table.place}: has {table.width} columns, but {model.place} has {model.width}")
    at = model.positions("", column)[0]
    if at >= model.width or at in absent:
        raise InputError(f"{table.place}: has no column {column!r}")
    return at - sum(other < at for other in absent)


def _require_same_carried_types(plan: FeaturePlan, files: Sequence[LookedAt], logs: Sequence[Log]) -> None:
    for column in plan.carry:
        found: dict[pa.DataType, str] = {}
        for file, log in zip(files, logs, strict=True):
            at = log.columns.tokens[plan.columns.index(column)]
            found[plain_type(file.types[at]) if file.types and at < log.width else pa.string()] = (
                log.source.name
            )
        if len(found) > 1:
            described = " and ".join(f"{kind} in {name}" for kind, name in found.items())
            raise InputError(f"carry: {column} is {described}; a carried column keeps one type")
