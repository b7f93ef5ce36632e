"""Which columns of a file are the label, dense values and tokens."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict

import yaml

from clickprep_core.errors import InputError
from clickprep_core.text.dialect import Columns
from preproc.features.recipe import ROLE_SETTINGS, Recipe
from preproc.logs.column_kinds import Kind, guess_kind
from preproc.logs.header import Table, bare_name, declared_role, is_index, is_label_name, usual_role

_ROLES = ("label", "numerical", "categorical")
CRITEO_FIELDS, CRITEO_DENSE = 40, 13

_OUTCOME = re.compile(
    r"((is|has|did)_?)?(clk|click|label|buy|bought|purchase|conver(t|sion)|install|attributed)(e?d)?"
)
_CODED = re.compile(  # names of columns whose whole numbers are no quantities
    r"(.*[\W_])?(ids?|code|type|pos|zip|cat|category|user|item|ad|app|site|device|os|ip|channel)|.*id"
)


def choose_roles(table: Table, recipe: Recipe, needs_label: bool = True) -> Columns:
    """What the recipe states, and for the rest what the names or Criteo's layout imply."""
    stated = _stated(table, recipe)
    free = [at for at in range(table.width) if not any(at in own for own in stated.values())]
    if table.names is None or recipe.num_numerical is not None:
        roles = _by_position(table, recipe, stated, free)
    else:
        roles = _by_name(table, recipe, stated, free)
    if (len(set(roles["label"])) > 1 and "label" not in stated) or (needs_label and not roles["label"]):
        raise unclear_roles(table, recipe, stated, "which column is the label")
    if not roles["numerical"] and not roles["categorical"]:
        raise unclear_roles(table, recipe, stated, "which columns are features")
    if all(at >= table.width for own in roles.values() for at in own):
        raise InputError(f"{table.place}: the roles name only partition keys, and none of the file's columns")
    labels, dense, tokens = (_in_field_order(table, roles[role]) for role in _ROLES)
    return Columns(labels, dense, tokens)


def lacks_label(table: Table, labelled: Table, recipe: Recipe) -> bool:
    """Tell whether `table` is like `labelled` without its label, as a contest's test file is."""
    if table.width == labelled.width - 1 and not (table.names and labelled.names):
        return True
    if not table.names or not labelled.names:
        return False
    stated = recipe.label if recipe.labels is None else recipe.column_names(labels_only=True)
    if stated is None:
        labels = [name for name in labelled.names if is_label_name(name)] or list(labelled.names)
    else:
        labels = [str(labelled.name_of(at)) for at in labelled.positions("label", stated)]
    return not {name.lower() for name in labels} <= {name.lower() for name in table.names + table.keys}


def _stated(table: Table, recipe: Recipe) -> dict[str, list[int]]:
    settings = {role: getattr(recipe, role) for role in (*_ROLES, "ignore")}
    stated = {role: table.positions(role, value) for role, value in settings.items() if value is not None}
    taken: dict[int, str] = {}
    for role, positions in stated.items():
        for at in positions:
            if taken.setdefault(at, role) != role:
                raise InputError(
                    f"{table.place}: column {table.name_of(at)!r} is given as {taken[at]} and as {role}"
                )
    if (
        recipe.num_numerical is not None
        and len(stated.get("numerical", range(recipe.num_numerical))) != recipe.num_numerical
    ):
        raise InputError(
            f"num_numerical is {recipe.num_numerical}, but numerical names {len(stated['numerical'])} columns"
        )
    return stated


def _by_position(
    table: Table, recipe: Recipe, stated: dict[str, list[int]], free: list[int]
) -> dict[str, list[int]]:
    """The label comes first, then the dense columns, then the tokens."""
    free = [at for at in free if not (table.names and is_index(table.names[at]))]
    if (
        table.width == CRITEO_FIELDS + 1
        and not stated
        and recipe.num_numerical is None
        and not any(table.sample()[-1].values)
    ):
        free = free[:-1]  # Criteo's columns and a trailing separator
    named = [at for at in free if table.names and bare_name(table.names[at]) == "label"]
    label = stated.get("label", named or free[:1])
    free = [at for at in free if at not in label]
    if "numerical" in stated:
        dense = stated["numerical"]
    elif recipe.num_numerical is not None:
        if recipe.num_numerical > len(free):
            raise InputError(
                table.doubt
                or f"{table.place}: has {table.width} columns, too few for {recipe.num_numerical} dense ones"
            )
        dense = free[: recipe.num_numerical]
    elif table.width == CRITEO_FIELDS and label == [0]:
        dense = [at for at in free if at <= CRITEO_DENSE]
    elif "categorical" in stated:
        dense = []
    elif len(free) == CRITEO_FIELDS - 1:
        dense = free[:CRITEO_DENSE]
    elif "label" in stated and not _holds_numbers(table, free):
        dense = []
    else:
        raise unclear_roles(
            table,
            recipe,
            stated,
            f"what its {table.width} columns hold (Criteo has 40); pass --num-numerical N",
        )
    tokens = stated.get("categorical", [at for at in free if at not in dense])
    return {"label": label, "numerical": dense, "categorical": tokens}


def _by_name(
    table: Table, recipe: Recipe, stated: dict[str, list[int]], free: list[int]
) -> dict[str, list[int]]:
    names = table.names or ()
    usual = {at: _role_by_name(names[at], stated) for at in free if not is_index(names[at])}
    if "label" not in stated and "label" not in usual.values():
        usual |= {at: "label" for at in usual if is_label_name(names[at])}
    unknown = [at for at, role in usual.items() if not role]
    if unknown and not stated:
        raise unclear_roles(table, recipe, stated, f"what column {names[unknown[0]]!r} holds")
    usual |= dict.fromkeys(unknown, "categorical")
    return {role: stated.get(role, [at for at in usual if usual[at] == role]) for role in _ROLES}


def _role_by_name(name: str, stated: dict[str, list[int]]) -> str | None:
    if usual := usual_role(name):
        return usual[0]
    if bare_name(name) == "label" and "label" not in stated:
        return "label"
    declared = declared_role(name)
    return None if declared in stated else declared


def _holds_numbers(table: Table, positions: Sequence[int]) -> bool:
    sample = table.sample()
    return any(guess_kind(sample[at]).kind in (Kind.NUMBER, Kind.BINARY) for at in positions)


def _in_field_order(table: Table, positions: Sequence[int]) -> tuple[int, ...]:
    """File order, except that Criteo's usual names trade places to sort by their number."""
    ordered = sorted(set(positions))
    usual = {at: role for at in ordered if at < table.width and (role := usual_role(str(table.name_of(at))))}
    by_number = iter(sorted(usual, key=usual.__getitem__))
    return tuple(next(by_number) if at in usual else at for at in ordered)


def unclear_roles(table: Table, recipe: Recipe, stated: Mapping[str, list[int]], what: str) -> InputError:
    if table.doubt:
        return InputError(table.doubt)
    if not stated and _is_unlabelled_criteo([guess_kind(column).kind for column in table.sample()]):
        return InputError(
            f"{table.place}: looks like Criteo without labels; encode it with --vocabulary DATASET, "
            "where DATASET was prepared from the labelled logs"
        )
    roles = guess_roles(table, stated)
    spelled = {role: [spelled_column(table, at) for at in own] for role, own in roles.items()}
    defaults = asdict(Recipe())
    settings = {n: v for n, v in asdict(recipe).items() if v != defaults[n] and n not in ROLE_SETTINGS}
    suggested = {**spelled, "label": next(iter(spelled["label"]), None), **settings}
    no_label = (
        "" if roles["label"] else " No column holds only 0 and 1; logs without labels need --vocabulary."
    )
    no_header = " If its first row is data, pass --no-header." if table.has_guessed_header else ""
    return InputError(
        f"{table.place}: cannot tell {what}.{no_label}{no_header} Give roles with --label, --numerical, "
        "--categorical and --ignore, or save this as recipe.yaml, check it and pass --recipe recipe.yaml:\n\n"
        + yaml.safe_dump(suggested, default_flow_style=None, sort_keys=False, allow_unicode=True).rstrip()
    )


def guess_roles(table: Table, stated: Mapping[str, list[int]]) -> dict[str, list[int]]:
    """Complete the stated roles by the columns' names and sampled values."""
    sample = table.sample()
    kinds = [guess_kind(column).kind for column in sample]
    roles = {role: list(stated.get(role, ())) for role in ("label", "numerical", "categorical", "ignore")}
    free = [at for at in range(table.width) if not any(at in own for own in roles.values())]
    names = table.names or ("",) * table.width
    candidates = [at for at in free if kinds[at] == Kind.BINARY and not (table.names and is_index(names[at]))]
    if not roles["label"] and candidates:
        roles["label"] = [
            max(candidates, key=lambda at: _merit_as_label(names[at], sample[at].values, at, table.width))
        ]
    for at in free:
        if at not in roles["label"]:
            is_unusable = sample[at].stored_kind is not None or (table.names and is_index(names[at]))
            roles["ignore" if is_unusable else _role_of(names[at], kinds[at], sample[at].values)].append(at)
    return roles


def _is_unlabelled_criteo(kinds: Sequence[Kind]) -> bool:
    return (
        len(kinds) == CRITEO_FIELDS - 1
        and kinds[0] != Kind.BINARY
        and set(kinds[:CRITEO_DENSE]) <= {Kind.NUMBER, Kind.BINARY, Kind.EMPTY}
        and kinds[CRITEO_DENSE:].count(Kind.TOKEN) > len(kinds[CRITEO_DENSE:]) / 2
    )


def _merit_as_label(name: str, values: Sequence[str], at: int, width: int) -> tuple[bool, ...]:
    is_outcome = _OUTCOME.fullmatch(bare_name(name)) is not None
    return is_label_name(name), is_outcome, len(set(values)) > 1, at in (0, width - 1)


def _role_of(name: str, kind: Kind, values: Sequence[str]) -> str:
    if kind == Kind.BINARY and (is_label_name(name) or _OUTCOME.fullmatch(bare_name(name))):
        return "ignore"  # a second outcome would give the label away
    named = (usual_role(name) or (declared_role(name),))[0]
    is_numeric = kind in (Kind.NUMBER, Kind.EMPTY) or (kind == Kind.BINARY and values[0][-1].isdigit())
    if named == "numerical" and is_numeric:
        return "numerical"
    has_fractions = any(re.search(r"[.,]\d*[1-9]|e-", value) for value in values)
    if kind == Kind.NUMBER and (has_fractions or not (named or _CODED.fullmatch(bare_name(name)))):
        return "numerical"
    return "ignore" if kind == Kind.TIMESTAMP and has_fractions else "categorical"


def spelled_column(table: Table, at: int) -> str | int:
    """Use the name, unless it would not find the column."""
    name = table.name_of(at)
    is_plain = isinstance(name, str) and name == name.strip() != "" and (table.names or ()).count(name) <= 1
    return name if is_plain else at
