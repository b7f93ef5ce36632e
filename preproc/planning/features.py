"""From a job's files and recipe to its FeaturePlan, and to logs that know where the plan's columns stand."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from clickprep_core.errors import InputError, errors_in
from clickprep_core.text.dialect import Columns
from preproc.features.compiler import (
    plan_of_recipe,
    plan_of_roles,
    plan_of_transform,
    scope_of,
    with_row_rules,
)
from preproc.features.plan import FeaturePlan
from preproc.features.recipe import Recipe
from preproc.features.scope import OpenTable
from preproc.features.steps.conditions import Binary
from preproc.features.steps.reading import Number, Token
from preproc.logs.header import Column, Header, nearly_named
from preproc.logs.log import BadRowRule, Log
from preproc.logs.python_values import is_mixed
from preproc.logs.readers.base import LogFile, stated_rules
from preproc.logs.readers.text import DelimitedReader
from preproc.logs.values import Findings, ValueRules, is_readable, read_numbers, unreadable_cause
from preproc.planning.guess_roles import settle_roles
from preproc.planning.matching import Places, absent_column, columns_for_scoring, match_columns
from preproc.planning.roles import leaves_columns_open
from preproc.vocabulary.saved import SavedTransform

_MOST_SAMPLED_FILES = 8
_Matched = Sequence[tuple[LogFile, Places]]  # each file, and where it has the plan's columns


class PlannedFeatures(NamedTuple):
    features: FeaturePlan
    header: Header  # that the features' names and positions refer to
    logs: list[Log]
    notes: list[str]  # on what the role flags made of a user's own columns


def plan_features(
    files: Sequence[LogFile],
    recipe: Recipe,
    recipe_name: str | None,
    saved: SavedTransform | None,
    tables: Mapping[str, OpenTable],
) -> PlannedFeatures:
    notes: list[str] = []
    first, in_recipe = files[0].header, errors_in(recipe_name) if recipe_name else nullcontext()
    if saved is not None:
        files = [_with_optional_keys(file, saved) for file in files]
        plan, model, first = plan_of_transform(saved.transform, recipe), saved.header, files[0].header
        with in_recipe:
            header = first if first.names else replace(model, keys=first.keys)
            plan = with_row_rules(plan, recipe, replace(scope_of(recipe, header, tables), time=plan.time))
    elif recipe.features is not None:
        with in_recipe:
            plan, model = plan_of_recipe(recipe, first, tables), first
    else:
        settled, model = settle_roles(files, recipe), first
        roles = Columns(settled.roles.label, settled.roles.numerical, settled.roles.categorical)
        guessed = {at: guess.features for at, guess in settled.guessed.items()}
        with in_recipe:
            plan = plan_of_roles(recipe, first, roles, guessed)
        notes = settled.describe(plan, first) if recipe.is_for_own_log else []
        if leaves_columns_open(recipe):
            files = [file.with_all_columns_wanted() for file in files]
    matched = [(file, match_columns(plan, model, file.header, recipe, saved is not None)) for file in files]
    if saved is not None:
        plan = _without_absent(plan, saved, matched)
    signed = _signed_labels(plan, recipe, matched)
    bad_rows, logs = BadRowRule(recipe.on_bad_row == "skip", recipe.max_bad_share < 0.5), []
    for file, places in matched:
        _require_readable(plan, file, places)
        wanted = Columns(
            tokens=tuple(places[column] for column in plan.columns),
            has_labels=any(places[column] < file.header.width for column in plan.label_columns),
            signed_labels=tuple(places[column] for column in signed if places[column] < file.header.width),
        )
        numbers = [places[column] for column in plan.number_columns if column in places]
        logs.append(replace(file.log_of(wanted, numbers), bad_rows=bad_rows))
    _require_same_carried_types(plan, matched)
    return PlannedFeatures(replace(plan, rules=_rules_for_requests(logs, recipe, saved)), model, logs, notes)


def _with_optional_keys(file: LogFile, saved: SavedTransform) -> LogFile:
    """In JSON Lines an absent key is a missing value, unless another key looks like its misspelling."""
    header, model = file.header, saved.header
    read = columns_for_scoring(saved.plan)
    absent = [column for column in read if header.find(column) is None]
    if len(absent) == len(read):
        return file
    unknown = (name for name in header.names or () if model.find(name) is None)
    misspelt = {nearly_named(name, absent) for name in unknown}
    optional = (column for column in absent if column not in misspelt and column in (model.names or ()))
    return file.with_columns(optional)


def _without_absent(plan: FeaturePlan, saved: SavedTransform, matched: _Matched) -> FeaturePlan:
    """Logs that are only scored may lack the labels and the weight. Those that extend a dataset may not."""

    def are_absent(columns: Sequence[Column], what: str) -> bool:
        lacking = [(file, column) for file, places in matched for column in columns if column not in places]
        if not lacking:
            return False
        file, column = lacking[0]
        if saved.is_extended:
            cause = absent_column(column, saved.header, file.header)
            raise InputError(f"{cause}; --extend needs every label and the weight")
        if whole := [other for other, places in matched if places.keys() >= set(columns)]:
            both = f"{file.header.place} and {whole[0].header.place}"
            raise InputError(f"{both}: only one of them has {what}; prepare them apart")
        return True

    if are_absent(plan.label_columns, "labels"):
        if plan.negatives:
            raise InputError("negatives: needs a label")
        plan = plan.without_labels()
    weight = [column for column in plan.weight.columns if column not in plan.join_of] if plan.weight else []
    return replace(plan, weight=None) if are_absent(weight, "the weight") else plan


def _signed_labels(plan: FeaturePlan, recipe: Recipe, matched: _Matched) -> list[Column]:
    """Find the labels of -1 and 1. This holds for all files, so a 0 among them is a fault wherever it stands."""
    plain = [column for column in plan.label_columns if column in plan.binary_columns]
    if recipe.signed_labels is not None:
        return plain if recipe.signed_labels else []
    tested = {each.column for each in plan.where}  # `where` speaks of the values as they are written
    sampled = matched[:: 1 + len(matched) // _MOST_SAMPLED_FILES]

    def looks_signed(column: Column) -> bool:
        """-1 alone does not count, since contests write it for labels that they hold back."""
        seen: set[float] = set()
        for file, own in sampled:
            with suppress(InputError):  # reading the file will say what is wrong with it
                seen |= file.distinct_labels(own[column]) if own[column] < file.header.width else {0}
            if 0 in seen:
                return False
        return {-1, 1} <= seen

    return [column for column in plain if column not in tested and looks_signed(column)]


def _require_readable(plan: FeaturePlan, file: LogFile, places: Places) -> None:
    """Refuse, before any work, a column whose type or folder would make every row bad."""
    header, keys = file.header, list(file.log.partition.items())
    for feature in (each for each in plan.features if each.columns[0] in places):
        step, at = feature.steps[0], places[feature.columns[0]]
        if at >= header.width and isinstance(step, Number | Binary):
            key, value = keys[at - header.width]
            findings = Findings(f"{header.place}: folder key {key}", file.log.rules)
            read_numbers(pa.array([value]), findings, is_label=isinstance(step, Binary))
            for reason in findings.faults.values():
                raise InputError(reason)
        elif at < header.width and isinstance(step, Number | Binary | Token):
            as_token = isinstance(step, Token)
            if not is_readable(file.types[at], as_token):
                advice = "; --ignore it" if plan.has_roles else ""
                cause = unreadable_cause(file.types[at], as_token)
                raise InputError(f"{header.place}: column {header.name_of(at)!r} {cause}{advice}")


def _require_same_carried_types(plan: FeaturePlan, matched: _Matched) -> None:
    for column in (each for each in plan.carry if each not in plan.join_of):
        found = {
            file.types[own[column]] if own[column] < file.header.width else pa.string(): file.header.place
            for file, own in matched
        }
        if len(found) > 1:
            described = " and ".join(f"{kind} in {name}" for kind, name in found.items())
            raise InputError(f"carry: {column} is {described}; a carried column keeps one type")
        [(kind, name)] = found.items()
        if is_mixed(kind) or pa.struct([]) in (kind, getattr(kind, "value_type", None)):
            raise InputError(
                f"carry: {column} holds values of several types, or objects, in {name}; make it text"
            )


def _rules_for_requests(logs: Sequence[Log], recipe: Recipe, saved: SavedTransform | None) -> ValueRules:
    """Take the marks that are stated, or else the saved ones, or else those that the logs agree on."""
    options = recipe.text_options()
    if saved is not None:
        old = saved.plan.rules
        return replace(stated_rules(options, (old.decimal, old.thousands)), unquotes=old.unquotes)
    # Only delimited text is searched for marks, so only there can the usual ones mean that it shows none.
    shown = {
        (log.rules.decimal, log.rules.thousands)
        for log in logs
        if log.rules.decimal != "." or not isinstance(log.reader, DelimitedReader) or log.rules.thousands
    }
    rules = stated_rules(options)
    if len({decimal for decimal, _ in shown}) == 1:
        rules = replace(rules, decimal=max(shown)[0], thousands=max(shown)[1])
    return replace(rules, unquotes=any(log.rules.unquotes for log in logs))
