"""The one column matcher: where a plan's columns stand in a further file, in new logs, or among a request's fields.

A plan's columns refer to its model: the header of the first log, or the one that a dataset stored.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from clickprep_core.errors import InputError
from preproc.features.plan import FeaturePlan
from preproc.features.recipe import ROLE_SETTINGS, Recipe
from preproc.logs.header import Column, Header, is_index, usual_role
from preproc.planning.roles import Roles, choose_roles

Places = dict[Column, int]


def find_columns(plan: FeaturePlan, model: Header, header: Header) -> Places:
    """Find those of the plan's columns that `header` has: by name if both have names, and otherwise by position."""
    moved = _moved_positions(plan, model, header.width)
    if model.names and header.names and model.names != header.names:
        moved = {}
    places = {}
    for column in plan.columns:
        is_named = isinstance(column, str) and (header.names or column not in (model.names or ()))
        at = header.find(column) if is_named else moved.get(cast(int, model.find(column)))
        if at is not None:
            places[column] = at
    return places


def match_columns(plan: FeaturePlan, model: Header, header: Header, recipe: Recipe, is_saved: bool) -> Places:
    """Find a log's columns, or refuse it. Under a saved plan the labels and the weight may be absent."""
    places = find_columns(plan, model, header)
    if plan.has_roles:
        places = _with_roles(places, plan, model, header, recipe, is_saved)
    for column in columns_for_scoring(plan) if is_saved else plan.columns:
        if column in places:
            continue
        if is_saved and plan.has_roles and not header.names and column not in model.keys:
            raise InputError(
                f"{header.place}: has {header.width} columns, but the vocabulary in {model.place} is for "
                f"{len(plan.dense)} dense and {len(plan.categorical)} token columns; "
                "give roles with --label, --numerical and --categorical"
            )
        raise absent_column(column, model, header)
    if all(at >= header.width for at in places.values()):
        raise InputError(f"{header.place}: only partition keys are named, and none of the file's columns")
    return places


def columns_for_scoring(plan: FeaturePlan) -> tuple[Column, ...]:
    """Give the columns that even logs without the labels and the weight must have."""
    return replace(plan.without_labels(), weight=None).columns


def absent_column(column: Column, model: Header, header: Header) -> InputError:
    if column in model.keys and column not in (model.names or ()):
        return InputError(f"{header.place}: is in no folder {column}=..., unlike {model.place}")
    if header.names and isinstance(column, str):
        return header.no_column(column)
    if header.width == model.width:
        return InputError(f"{header.place}: has no column {column!r}")
    return InputError(f"{header.place}: has {header.width} columns, but {model.place} has {model.width}")


def _moved_positions(plan: FeaturePlan, model: Header, width: int) -> dict[int, int]:
    """Place the model's columns among `width` fields without names. Those may lack the labels."""
    labels, dense, tokens = (
        [cast(int, model.find(column)) for column in dict.fromkeys(own)]
        for own in plan.columns_by_role.values()
    )
    features = [at for at in dense + tokens if at is not None and at < model.width]
    in_role_order = plan.has_roles and width - len(features) in (0, 1)
    starts_with_label = model.names and in_role_order and width > len(features)
    if width == model.width:
        fields = list(range(width))
    elif width == model.width - len(set(labels)) and not starts_with_label:
        fields = [at for at in range(model.width) if at not in labels]
    elif in_role_order:  # the log holds the features and nothing else, perhaps after a label
        fields = (labels or [-1]) * (width - len(features)) + features
    else:
        fields = []
    return {at: place for place, at in enumerate(fields)}


def _with_roles(
    places: Places, plan: FeaturePlan, model: Header, header: Header, recipe: Recipe, is_saved: bool
) -> Places:
    """Under the role flags a log can also say which of its columns are what, and has to agree with the model."""
    folder_keys = set(model.keys) - set(model.names or ())
    expected = {
        role: [column for column in dict.fromkeys(columns) if column not in folder_keys]
        for role, columns in plan.columns_by_role.items()
    }
    is_found = all(column in places for column in expected["numerical"] + expected["categorical"])
    has_no_flags = is_saved and all(getattr(recipe, name) is None for name in ROLE_SETTINGS)
    if has_no_flags and (not header.names or (is_found and model.names)):
        # A spare column named `label` stands in for a label that was not found.
        label = header.find("label") if header.names else None
        if label is None or label in places.values():
            return places
        return dict.fromkeys(expected["label"], label) | places
    if not is_saved and (header.names == model.names or (not header.names and header.width == model.width)):
        return places

    compares_names = has_no_flags or not is_saved
    chosen = _chosen_roles(places, plan, model, header, recipe, takes_new=not (is_saved and is_found))
    chosen.require_complete(header, needs_label=not is_saved)
    roles = [[at for at in getattr(chosen, role) if at < header.width] for role in expected]
    with_role = {column for columns in expected.values() for column in columns}
    matched = {column: at for column, at in places.items() if column not in with_role}
    for (role, columns), positions in zip(expected.items(), roles, strict=True):
        if model.names and header.names and {places.get(column) for column in columns} == set(positions):
            matched |= {column: places[column] for column in columns}
            continue
        found = [header.name_of(at) for at in positions]
        # The flags may point to a column under a new name, but not past one that is still there.
        is_renamed = all(places.get(column, at) == at for column, at in zip(columns, positions, strict=False))
        may_differ = is_renamed and (role == "label" or not compares_names)
        if len(found) != len(columns):
            differs = role != "label" or not is_saved or len(found) > 1  # new logs may lack the label
        else:
            differs = not may_differ and not _are_named_alike(found, columns)
        if differs:
            raise InputError(
                f"{header.place}: its {role} columns are {found}, but those of {model.place} are {columns}"
            )
        matched |= dict(zip(columns, positions, strict=False))
    return matched


def _chosen_roles(
    places: Places, plan: FeaturePlan, model: Header, header: Header, recipe: Recipe, takes_new: bool
) -> Roles:
    """What was guessed for the model's columns holds here too. With `takes_new`, a new one is a token column."""
    chosen = choose_roles(header, recipe)
    known = {places.get(column): role for role, own in plan.columns_by_role.items() for column in own}

    def role_of(at: int) -> str | None:
        name = header.name_of(at)
        is_new = (model.find(name) is None and not is_index(name)) if isinstance(name, str) else not places
        return known.get(at, "categorical" if is_new and takes_new and recipe.categorical is None else None)

    return chosen.settled(header, {at: role_of(at) for at in chosen.open})


def _are_named_alike(columns: Sequence[Column], others: Sequence[Column]) -> bool:
    """Criteo's usual names agree whatever their spelling and first number. A position agrees with any name."""
    pairs = [
        (one, other)
        for one, other in zip(columns, others, strict=True)
        if isinstance(one, str) and isinstance(other, str)
    ]
    usual = [(usual_role(one), usual_role(other)) for one, other in pairs]
    shifts = [one[1] - other[1] for one, other in usual if one and other]
    if len(shifts) == len(pairs):
        return len(set(shifts)) <= 1
    return all(one.lower() == other.lower() for one, other in pairs)
