"""Keeping columns in step: between the files of one job, and with a saved vocabulary."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from clickprep_core.errors import InputError
from clickprep_core.text.dialect import Columns
from preproc.features.recipe import ROLE_SETTINGS, Recipe
from preproc.logs.header import Table, usual_role
from preproc.planning.roles import choose_roles


@dataclass(frozen=True)
class ColumnRoles:
    """A file's columns and their roles."""

    table: Table
    columns: Columns

    @property
    def roles(self) -> tuple[tuple[int, ...], ...]:
        return self.columns.labels, self.columns.numbers, self.columns.tokens

    def names(self) -> dict[str, list[str | int]]:
        """By role, in field order; positions if the file has no header."""
        roles = zip(("label", "numerical", "categorical"), self.roles, strict=True)
        return {role: [self.table.name_of(at) for at in own] for role, own in roles}

    def describe(self) -> str:
        labels, dense, tokens = map(len, self.roles)
        label = f"label {self.table.name_of(self.columns.labels[0])!r}" if labels else "no label"
        return f"{label}, {dense} dense, {tokens} token columns{self.describe_unused()}"

    def describe_unused(self) -> str:
        used = {at for own in self.roles for at in own}
        unused = [repr(self.table.name_of(at)) for at in range(self.table.width) if at not in used]
        keys = {self.table.find(key): key for key in self.table.keys}  # a file may hold its keys too
        unused += [f"folder key {key!r}" for at, key in keys.items() if at not in used]
        return f"; left out: {', '.join(unused)}" if unused else ""

    def as_dict(self) -> dict[str, Any]:
        keys = {"keys": self.table.keys} if self != self.without_keys() else {}
        return {"width": self.table.width, "names": self.table.names, "positions": self.roles, **keys}

    def without_keys(self) -> ColumnRoles:
        labels, dense, tokens = (tuple(at for at in own if at < self.table.width) for own in self.roles)
        return ColumnRoles(self.table, Columns(labels, dense, tokens))

    @classmethod
    def from_dict(cls, saved: dict[str, Any], place: str) -> ColumnRoles:
        names = saved["names"] and tuple(saved["names"])
        labels, dense, tokens = map(tuple, saved["positions"])
        return cls(
            Table(place, saved["width"], names, tuple(saved.get("keys", ()))), Columns(labels, dense, tokens)
        )


def follow(first: ColumnRoles, table: Table, recipe: Recipe) -> ColumnRoles:
    """The layout of a further file of the job, in the first file's field order."""
    return _with_keys_of(first, _follow(first.without_keys(), table, recipe))


def follow_saved(saved: ColumnRoles, table: Table, recipe: Recipe) -> ColumnRoles:
    """The layout of new logs, which may lack the label, in the field order of a saved vocabulary."""
    return _with_keys_of(saved, _follow_saved(saved.without_keys(), table, recipe))


def _with_keys_of(model: ColumnRoles, layout: ColumnRoles) -> ColumnRoles:
    """Add the partition keys that `model` uses. They go by name, even for files without a header."""
    roles = [list(own) for own in layout.roles]
    for own, wanted in zip(roles, model.roles, strict=True):
        for key in (model.table.name_of(at) for at in wanted if at >= model.table.width):
            if (found := layout.table.find(key)) is not None:
                own.append(found)
            elif own is not roles[0]:  # new logs may lack the label
                raise InputError(
                    f"{layout.table.place}: is in no folder {key}=..., unlike {model.table.place}"
                )
    labels, dense, tokens = (tuple(dict.fromkeys(own)) for own in roles)
    return ColumnRoles(layout.table, Columns(labels, dense, tokens))


def _own_layout(table: Table, recipe: Recipe, needs_label: bool) -> ColumnRoles:
    return ColumnRoles(table, choose_roles(table, recipe, needs_label)).without_keys()


def _follow(first: ColumnRoles, table: Table, recipe: Recipe) -> ColumnRoles:
    if (table.width, table.names) == (first.table.width, first.table.names) or (
        table.width == first.table.width and table.names is None
    ):
        return ColumnRoles(table, first.columns)
    if table.names is None and first.table.names is None:
        raise InputError(
            f"{table.place}: has {table.width} columns, but {first.table.place} has {first.table.width}"
        )
    if (named := _by_same_names(first, table)) and len(named.columns.labels) == len(first.columns.labels):
        used = {at for own in named.roles for at in own}
        own = _own_layout(table, recipe, needs_label=bool(first.columns.labels)).columns
        if {*own.labels, *own.numbers, *own.tokens} == used:
            return named
    layout = _own_layout(table, recipe, needs_label=bool(first.columns.labels))
    _require_same(first, layout, first_role=0)
    return layout


def _follow_saved(saved: ColumnRoles, table: Table, recipe: Recipe) -> ColumnRoles:
    if any(getattr(recipe, setting) is not None for setting in ROLE_SETTINGS):
        layout = _own_layout(table, recipe, needs_label=False)
        named = _by_same_names(saved, table)
        if named and [*map(set, named.roles[1:])] == [*map(set, layout.roles[1:])]:
            return ColumnRoles(table, replace(named.columns, labels=layout.columns.labels))
        _require_same(saved, layout, first_role=1, compares_names=False)
        return layout
    if table.names is None:
        return ColumnRoles(table, _by_same_positions(saved, table))
    layout = _by_same_names(saved, table) or _own_layout(table, recipe, needs_label=False)
    _require_same(saved, layout, first_role=1)
    return layout


def _by_same_names(model: ColumnRoles, table: Table) -> ColumnRoles | None:
    if not model.table.names or not table.names:
        return None
    lowered = {name.lower() for name in table.names}
    names = [[model.table.names[at] for at in own] for own in model.roles]
    if not all(name.lower() in lowered for name in names[1] + names[2]):
        return None
    labels, dense, tokens = (
        tuple(at for n in own if n.lower() in lowered and (at := table.find(n)) is not None) for own in names
    )
    named_label = tuple(
        at for at, name in enumerate(table.names) if name.lower() == "label" and at not in dense + tokens
    )
    return ColumnRoles(table, Columns(labels or named_label, dense, tokens))


def _by_same_positions(saved: ColumnRoles, table: Table) -> Columns:
    labels, dense, tokens = saved.roles
    features = len(dense) + len(tokens)
    if table.width == saved.table.width:
        return saved.columns
    if (
        labels
        and table.width == saved.table.width - 1
        and (not saved.table.names or table.width != features + 1)
    ):
        dense, tokens = (tuple(at - (at > labels[0]) for at in own) for own in (dense, tokens))
        return Columns((), dense, tokens)
    if table.width - features not in (0, 1):
        raise InputError(
            f"{table.place}: has {table.width} columns, but the vocabulary in {saved.table.place} is for "
            f"{len(dense)} dense and {len(tokens)} token columns; "
            "give roles with --label, --numerical and --categorical"
        )
    first = table.width - features
    fields = tuple(range(table.width))
    return Columns(fields[:first], fields[first : first + len(dense)], fields[first + len(dense) :])


def _require_same(
    model: ColumnRoles, layout: ColumnRoles, first_role: int, compares_names: bool = True
) -> None:
    """Criteo's usual names agree whatever their spelling; other names must be the same."""
    for role, expected in list(model.names().items())[first_role:]:
        found = layout.names()[role]
        differs = len(found) != len(expected)
        if compares_names and model.table.names and layout.table.names and role != "label":
            pairs = [(str(one), str(other)) for one, other in zip(found, expected, strict=False)]
            is_respelled = all(usual_role(one) and usual_role(other) for one, other in pairs)
            numbers = {usual_role(a)[1] - usual_role(b)[1] for a, b in pairs} if is_respelled else set()  # type: ignore[index]
            differs |= len(numbers) > 1 or (
                not is_respelled and any(a.lower() != b.lower() for a, b in pairs)
            )
        if differs:
            raise InputError(
                f"{layout.table.place}: its {role} columns are {found}, but those of {model.table.place} are {expected}"
            )
