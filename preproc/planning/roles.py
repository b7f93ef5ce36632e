"""Which columns of a file are the label, dense values and tokens."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

import yaml

from clickprep_core.errors import InputError
from clickprep_core.text.dialect import Columns
from preproc.features.recipe import ROLE_SETTINGS, Recipe
from preproc.logs.header import (
    CRITEO_DENSE,
    CRITEO_FIELDS,
    ColumnKind,
    Header,
    bare_name,
    declared_role,
    guess_kind,
    is_index,
    is_label_name,
    usual_role,
)

_ROLES = ("label", "numerical", "categorical")

_OUTCOME = re.compile(
    r"((is|has|did)_?)?(clk|click|label|buy|bought|purchase|conver(t|sion)|install|attributed)(e?d)?"
)
_CODED = re.compile(  # names of columns whose whole numbers are no quantities
    r"(.*[\W_])?(ids?|code|type|pos|zip|cat|category|user|item|ad|app|site|device|os|ip|channel)|.*id"
)


def choose_roles(header: Header, recipe: Recipe, needs_label: bool = True) -> Columns:
    """What the recipe states, and for the rest what the names or Criteo's layout imply."""
    stated = _stated(header, recipe)
    taken = {at for own in stated.values() for at in own} | _set_apart(header, recipe)
    free = [at for at in range(header.width) if at not in taken]
    if header.names is None or recipe.num_numerical is not None:
        roles = _by_position(header, recipe, stated, free)
    else:
        roles = _by_name(header, recipe, stated, free)
    if (len(set(roles["label"])) > 1 and "label" not in stated) or (needs_label and not roles["label"]):
        raise unclear_roles(header, recipe, stated, "which column is the label")
    if not roles["numerical"] and not roles["categorical"]:
        raise unclear_roles(header, recipe, stated, "which columns are features")
    if all(at >= header.width for own in roles.values() for at in own):
        raise InputError(
            f"{header.place}: the roles name only partition keys, and none of the file's columns"
        )
    labels, dense, tokens = (_in_field_order(header, roles[role]) for role in _ROLES)
    return Columns(labels, dense, tokens)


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
    """Find the columns that are no features merely for being left over: the weight, and what is carried.

    A carried column keeps a role that its name or Criteo's layout gives it.
    """
    weight = () if recipe.weight is None else header.positions("weight", recipe.weight)
    is_in_layout = header.names is None and header.is_criteo
    carried = () if recipe.carry is None or is_in_layout else header.positions("carry", recipe.carry)
    names = {at: str(header.name_of(at)) for at in carried}
    return {
        *weight,
        *(at for at, name in names.items() if not _role_by_name(name, {}) and not is_label_name(name)),
    }


def _by_position(
    header: Header, recipe: Recipe, stated: dict[str, list[int]], free: list[int]
) -> dict[str, list[int]]:
    """The label comes first, then the dense columns, then the tokens."""
    free = [at for at in free if not (header.names and is_index(header.names[at]))]
    is_unstated = not header.names and not stated and recipe.num_numerical is None
    if is_unstated and header.width > CRITEO_FIELDS and header.is_criteo:
        free = free[:-1]  # Criteo's columns and a trailing separator
    named = [at for at in free if header.names and bare_name(header.names[at]) == "label"]
    label = stated.get("label", named or free[:1])
    free = [at for at in free if at not in label]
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
    elif "categorical" in stated:
        dense = []
    elif len(free) == CRITEO_FIELDS - 1:
        dense = free[:CRITEO_DENSE]
    elif "label" in stated and not _holds_numbers(header, free):
        dense = []
    else:
        what = f"what its {header.width} columns hold (Criteo has 40); pass --num-numerical N"
        raise unclear_roles(header, recipe, stated, what)
    tokens = stated.get("categorical", [at for at in free if at not in dense])
    return {"label": label, "numerical": dense, "categorical": tokens}


def _by_name(
    header: Header, recipe: Recipe, stated: dict[str, list[int]], free: list[int]
) -> dict[str, list[int]]:
    names = header.names or ()
    usual = {at: _role_by_name(names[at], stated) for at in free if not is_index(names[at])}
    if "label" not in stated and "label" not in usual.values():
        usual |= {at: "label" for at in usual if is_label_name(names[at])}
    unknown = [at for at, role in usual.items() if not role]
    if unknown and not stated:
        raise unclear_roles(header, recipe, stated, f"what column {names[unknown[0]]!r} holds")
    usual |= dict.fromkeys(unknown, "categorical")
    return {role: stated.get(role, [at for at in usual if usual[at] == role]) for role in _ROLES}


def _role_by_name(name: str, stated: dict[str, list[int]]) -> str | None:
    if usual := usual_role(name):
        return usual[0]
    if bare_name(name) == "label" and "label" not in stated:
        return "label"
    declared = declared_role(name)
    return None if declared in stated else declared


def _holds_numbers(header: Header, positions: Sequence[int]) -> bool:
    sample = header.sample()
    return any(guess_kind(sample[at]).kind in (ColumnKind.NUMBER, ColumnKind.BINARY) for at in positions)


def _in_field_order(header: Header, positions: Sequence[int]) -> tuple[int, ...]:
    """File order, except that Criteo's usual names trade places to sort by their number."""
    ordered = sorted(set(positions))
    usual = {
        at: role for at in ordered if at < header.width and (role := usual_role(str(header.name_of(at))))
    }
    by_number = iter(sorted(usual, key=usual.__getitem__))
    return tuple(next(by_number) if at in usual else at for at in ordered)


def unclear_roles(header: Header, recipe: Recipe, stated: Mapping[str, list[int]], what: str) -> InputError:
    if header.likely_fault:
        return InputError(header.likely_fault)
    if not stated and _is_unlabelled_criteo([guess_kind(column).kind for column in header.sample()]):
        return InputError(
            f"{header.place}: looks like Criteo without labels; encode it with --vocabulary DATASET, "
            "where DATASET was prepared from the labelled logs"
        )
    roles = guess_roles(header, stated)
    spelled = {role: [header.column_at(at) for at in own] for role, own in roles.items()}
    settings = {name: value for name, value in recipe.stated.items() if name not in ROLE_SETTINGS}
    suggested = {**spelled, "label": next(iter(spelled["label"]), None), **settings}
    no_label = (
        "" if roles["label"] else " No column holds only 0 and 1; logs without labels need --vocabulary."
    )
    no_header = " If its first row is data, pass --no-header." if header.has_guessed_header else ""
    return InputError(
        f"{header.place}: cannot tell {what}.{no_label}{no_header} Give roles with --label, --numerical, "
        "--categorical and --ignore, or save this as recipe.yaml, check it and pass --recipe recipe.yaml:\n\n"
        + yaml.safe_dump(suggested, default_flow_style=None, sort_keys=False, allow_unicode=True).rstrip()
    )


def guess_roles(header: Header, stated: Mapping[str, list[int]]) -> dict[str, list[int]]:
    """Complete the stated roles by the columns' names and sampled values."""
    sample = header.sample()
    kinds = [guess_kind(column).kind for column in sample]
    roles = {role: list(stated.get(role, ())) for role in ("label", "numerical", "categorical", "ignore")}
    free = [at for at in range(header.width) if not any(at in own for own in roles.values())]
    names = header.names or ("",) * header.width
    candidates = [
        at for at in free if kinds[at] == ColumnKind.BINARY and not (header.names and is_index(names[at]))
    ]
    if not roles["label"] and candidates:
        roles["label"] = [
            max(candidates, key=lambda at: _merit_as_label(names[at], sample[at].values, at, header.width))
        ]
    for at in free:
        if at not in roles["label"]:
            is_unusable = sample[at].stored_kind is not None or (header.names and is_index(names[at]))
            roles["ignore" if is_unusable else _role_of(names[at], kinds[at], sample[at].values)].append(at)
    return roles


def _is_unlabelled_criteo(kinds: Sequence[ColumnKind]) -> bool:
    return (
        len(kinds) == CRITEO_FIELDS - 1
        and kinds[0] != ColumnKind.BINARY
        and set(kinds[:CRITEO_DENSE]) <= {ColumnKind.NUMBER, ColumnKind.BINARY, ColumnKind.EMPTY}
        and kinds[CRITEO_DENSE:].count(ColumnKind.TOKEN) > len(kinds[CRITEO_DENSE:]) / 2
    )


def _merit_as_label(name: str, values: Sequence[str], at: int, width: int) -> tuple[bool, ...]:
    is_outcome = _OUTCOME.fullmatch(bare_name(name)) is not None
    return is_label_name(name), is_outcome, len(set(values)) > 1, at in (0, width - 1)


def _role_of(name: str, kind: ColumnKind, values: Sequence[str]) -> str:
    if kind == ColumnKind.BINARY and (is_label_name(name) or _OUTCOME.fullmatch(bare_name(name))):
        return "ignore"  # a second outcome would give the label away
    named = (usual_role(name) or (declared_role(name),))[0]
    is_numeric = kind in (ColumnKind.NUMBER, ColumnKind.EMPTY) or (
        kind == ColumnKind.BINARY and values[0][-1].isdigit()
    )
    if named == "numerical" and is_numeric:
        return "numerical"
    has_fractions = any(re.search(r"[.,]\d*[1-9]|e-", value) for value in values)
    if kind == ColumnKind.NUMBER and (has_fractions or not (named or _CODED.fullmatch(bare_name(name)))):
        return "numerical"
    return "ignore" if kind == ColumnKind.TIMESTAMP and has_fractions else "categorical"
