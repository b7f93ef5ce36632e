"""Which columns of a file the role flags, their names or Criteo's layout make the label, dense values and tokens."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from clickprep_core.errors import InputError, first_few
from preproc.features.recipe import Recipe
from preproc.logs.header import (
    CRITEO_DENSE,
    CRITEO_FIELDS,
    Header,
    bare_name,
    is_index,
    is_label_name,
    usual_role,
    without_type,
)

_ROLES = ("label", "numerical", "categorical")
_WHOLE = re.compile(r"(-?\d+(\.0)?)?")  # or missing


class UnclearRolesError(InputError):
    """Its message can go on with a guessed recipe."""


@dataclass(frozen=True)
class Roles:
    """Positions in a file. Those that are `open` are left to the guesser, which only a user's own log has."""

    label: tuple[int, ...]
    numerical: tuple[int, ...]
    categorical: tuple[int, ...]
    open: tuple[int, ...] = ()

    def settled(self, header: Header, roles: Mapping[int, str | None]) -> Roles:
        """Give the open columns these roles. None leaves one out."""
        added = ([*getattr(self, role), *(at for at in roles if roles[at] == role)] for role in _ROLES)
        return Roles(*(_in_field_order(header, own) for own in added))

    def require_complete(
        self, header: Header, needs_label: bool = True, left_out: Sequence[str] = ()
    ) -> None:
        if needs_label and not self.label:
            raise _unclear_roles(header, "which column is the label; logs without one need --vocabulary")
        if not self.numerical and not self.categorical:
            reasons = f": {first_few(left_out)}" if left_out else ""
            raise _unclear_roles(header, f"which columns are features{reasons}")
        if all(at >= header.width for at in (*self.label, *self.numerical, *self.categorical)):
            raise InputError(
                f"{header.place}: the roles name only partition keys, and none of the file's columns"
            )


def choose_roles(header: Header, recipe: Recipe) -> Roles:
    """Take what the recipe states, and for the rest what the names or the layout imply."""
    stated = _stated(header, recipe)
    taken = {at for own in stated.values() for at in own} | _set_apart(header, recipe)
    free = [at for at in range(header.width) if at not in taken]
    if header.names is None or recipe.num_numerical is not None:
        roles = _by_position(header, recipe, stated, free)
    else:
        roles = _by_name(header, stated, free)
    if len(set(roles["label"])) > 1 and "label" not in stated:
        raise _unclear_roles(header, "which column is the label")
    others = roles.pop("others")
    if not leaves_columns_open(recipe):
        if "categorical" not in stated:
            roles["categorical"] += [at for at in others if not _is_index(header, at)]
        others = []
    labels, dense, tokens = (_in_field_order(header, roles[role]) for role in _ROLES)
    return Roles(labels, dense, tokens, tuple(others))


def leaves_columns_open(recipe: Recipe) -> bool:
    """To list both kinds of feature, or to give the layout, is to say what all the features are."""
    lists_both = recipe.numerical is not None and recipe.categorical is not None
    is_stated = lists_both or recipe.features is not None or recipe.num_numerical is not None
    return recipe.is_for_own_log and not is_stated


def _unclear_roles(header: Header, what: str) -> InputError:
    if header.likely_fault:
        return InputError(header.likely_fault)
    no_header = " If its first row is data, pass --no-header." if header.has_guessed_header else ""
    return UnclearRolesError(
        f"{header.place}: cannot tell {what}.{no_header} Name the label with --label, and any other column with "
        "--numerical, --categorical or --ignore"
    )


def lacks_label(header: Header, labelled: Header, recipe: Recipe) -> bool:
    """Tell whether `header` is like `labelled` without its label, as a contest's test file is."""
    if header.width == labelled.width - 1 and not (header.names and labelled.names):
        return True
    if not header.names or not labelled.names:
        return False
    stated = recipe.label if recipe.labels is None else recipe.column_names(labels_only=True)
    if stated is None:
        labels = [name for name in labelled.names if is_label_name(name)] or list(labelled.names)
    else:
        labels = [str(labelled.name_of(at)) for at in labelled.positions("label", stated)]
    return not {name.lower() for name in labels} <= {name.lower() for name in header.names + header.keys}


def _stated(header: Header, recipe: Recipe) -> dict[str, list[int]]:
    settings = {role: getattr(recipe, role) for role in (*_ROLES, "ignore")}
    stated = {role: header.positions(role, value) for role, value in settings.items() if value is not None}
    taken: dict[int, str] = {}
    for role, positions in stated.items():
        for at in positions:
            if taken.setdefault(at, role) != role:
                raise InputError(
                    f"{header.place}: column {header.name_of(at)!r} is given as {taken[at]} and as {role}"
                )
    if "numerical" in stated and recipe.num_numerical not in (None, len(stated["numerical"])):
        raise InputError(
            f"num_numerical is {recipe.num_numerical}, but numerical names {len(stated['numerical'])} columns"
        )
    return stated


def _set_apart(header: Header, recipe: Recipe) -> set[int]:
    """Find the weight, and the carried columns to which neither a name nor Criteo's layout gives a role."""
    weight = () if recipe.weight is None else header.positions("weight", recipe.weight)
    is_in_layout = header.names is None and header.is_criteo
    carried = () if recipe.carry is None or is_in_layout else header.positions("carry", recipe.carry)
    names = {at: str(header.name_of(at)) for at in carried}
    without_role = (at for at, name in names.items() if not usual_role(name) and not is_label_name(name))
    return {*weight, *without_role}


def _by_position(
    header: Header, recipe: Recipe, stated: dict[str, list[int]], free: list[int]
) -> dict[str, list[int]]:
    """The label comes first, then the dense columns, then the tokens."""
    free = [at for at in free if not _is_index(header, at)]
    is_unstated = not header.names and not stated and recipe.num_numerical is None
    if is_unstated and header.width > CRITEO_FIELDS and header.is_criteo:
        free = free[:-1]  # Criteo's columns and a trailing separator
    named = [at for at in free if header.names and bare_name(header.names[at]) == "label"]
    label = stated.get("label", named or free[:1])
    free = [at for at in free if at not in label]
    dense, tokens = list[int](), stated.get("categorical", [])
    if "numerical" in stated:
        dense = stated["numerical"]
    elif recipe.num_numerical is not None:
        if recipe.num_numerical > len(free):
            raise InputError(
                header.likely_fault
                or f"{header.place}: has {header.width} columns, too few for {recipe.num_numerical} dense ones"
            )
        dense = free[: recipe.num_numerical]
    elif header.width == CRITEO_FIELDS and label == [0]:
        dense = [at for at in free if at <= CRITEO_DENSE]
    elif "categorical" not in stated and len(free) == CRITEO_FIELDS - 1:
        dense, tokens = free[:CRITEO_DENSE], free[CRITEO_DENSE:]
    elif "categorical" not in stated and "label" not in stated:
        raise _unknown_layout(header)
    others = [at for at in free if at not in dense and at not in tokens]
    return {"label": label, "numerical": dense, "categorical": tokens, "others": others}


def _unknown_layout(header: Header) -> InputError:
    if header.width == CRITEO_FIELDS - 1:
        are_whole = [all(_WHOLE.fullmatch(value) for value in own.values) for own in header.sample()]
        has_label = set(header.sample([0])[0].values) <= {"0", "1"}
        if not has_label and all(are_whole[:CRITEO_DENSE]) and sum(are_whole[CRITEO_DENSE:]) < CRITEO_DENSE:
            return InputError(
                f"{header.place}: looks like Criteo without labels; encode it with --vocabulary DATASET, "
                "where DATASET was prepared from the labelled logs"
            )
    what = f"what its {header.width} columns hold (Criteo has 40); pass --num-numerical N"
    return _unclear_roles(header, what)


def _by_name(header: Header, stated: dict[str, list[int]], free: list[int]) -> dict[str, list[int]]:
    names = header.names or ()
    usual = {at: _role_by_name(names[at], stated) for at in free}
    if "label" not in stated and "label" not in usual.values():
        usual |= {at: "label" for at in usual if is_label_name(names[at])}
    others = [at for at, role in usual.items() if not role]
    unknown = [names[at] for at in others if not is_index(names[at]) and not without_type(names[at])[1]]
    if unknown and not stated:
        raise _unclear_roles(header, f"what column {unknown[0]!r} holds")
    roles = {role: stated.get(role, [at for at in usual if usual[at] == role]) for role in _ROLES}
    return roles | {"others": others}


def _role_by_name(name: str, stated: dict[str, list[int]]) -> str | None:
    if usual := usual_role(name):
        return usual[0]
    return "label" if bare_name(name) == "label" and "label" not in stated else None


def _is_index(header: Header, position: int) -> bool:
    return bool(header.names) and is_index(str(header.name_of(position)))


def _in_field_order(header: Header, positions: Sequence[int]) -> tuple[int, ...]:
    """Sort by position, except that Criteo's usual names trade places to sort by their number."""
    ordered = sorted(set(positions))
    in_file = (at for at in ordered if at < header.width)
    usual = {at: role for at in in_file if (role := usual_role(str(header.name_of(at))))}
    by_number = iter(sorted(usual, key=usual.__getitem__))
    return tuple(next(by_number) if at in usual else at for at in ordered)
