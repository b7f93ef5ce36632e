"""The guessed recipe as text, with a comment on each column. It runs as printed."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from clickprep_core.errors import InputError, first_few
from clickprep_core.location import Location
from clickprep_core.progress import quiet
from preproc.features.recipe import TEXT_SETTINGS, Recipe
from preproc.features.syntax import as_written
from preproc.guessing.guesser import Guesses, guess_log
from preproc.guessing.profile import Profile
from preproc.guessing.rules import Guess
from preproc.guessing.sample import RowSample, usual_limit
from preproc.logs.header import Header, without_type
from preproc.logs.nested import field_names
from preproc.logs.readers.base import LogFile
from preproc.logs.values import is_readable
from preproc.planning.guess_roles import CRITEO_DENSE_STEPS, left_out_reasons
from preproc.planning.guess_tables import GuessedJoins, guess_joins
from preproc.planning.inputs import NO_INPUT, Inputs, open_logs
from preproc.planning.roles import UnclearRolesError, choose_roles
from transcode.formats.registry import ROOMY_FORMAT

_HEAD = (
    "# Guessed from a sample. Check the label, and remove features that are not known when a row is scored."
)
_NO_LABEL = "# No column is named as an outcome, so there is no label. Name one, as in `labels: [COLUMN]`."
_USUAL_LIMIT = 3
_SHOWN_VALUES, _SHOWN_CHARACTERS = 3, 24


def guess_recipe(inputs: Sequence[str], settings: Mapping[str, Any]) -> str:
    """`settings` say how to read the text, and go into the recipe."""
    if not inputs:
        raise InputError(NO_INPUT)
    return _guess({None: list(map(Location.of, inputs))}, Recipe().updated(settings))


@contextmanager
def offering_a_recipe(inputs: Inputs, recipe: Recipe) -> Iterator[None]:
    """If the columns' roles are unclear, the error gets a recipe to start from."""
    try:
        yield
    except UnclearRolesError as error:
        message = str(error)
        with suppress(InputError), quiet():
            advice = "Or save this, which `clickprep recipe` prints too, as recipe.yaml, check it, and pass --recipe"
            message += f". {advice} recipe.yaml:\n\n{_guess(inputs, recipe)}"
        raise InputError(message) from None


def _guess(inputs: Inputs, recipe: Recipe) -> str:
    """The new recipe keeps the settings of `recipe` for reading text."""
    joins = guess_joins([place for own in inputs.values() for place in own], recipe)
    files = open_logs(inputs, recipe.updated({"logs": joins.logs or recipe.logs}), tables=joins.sources).files
    nested = list(field_names(zip(files[0].header.names or (), files[0].types, strict=False)))
    return _text([file.with_nested(nested) for file in files], recipe, joins)


def _text(files: Sequence[LogFile], recipe: Recipe, joins: GuessedJoins) -> str:
    header = files[0].header
    guesses = _guess_columns(files)
    if not guesses.kept():
        reasons = first_few(left_out_reasons(header, guesses.columns))
        cause = f"{header.place}: found no column that could be a feature: {reasons}"
        raise InputError(header.likely_fault or cause)
    taken: set[str] = set()
    own_lines = partial(_lines, header=header, guesses=guesses, taken=taken, reserved=header.names or ())
    labels: list[str] = []
    for at, steps in guesses.labels.items():
        ending = "_liked" if steps and guesses.profiles[at].name.is_rating else ""
        labels += own_lines(at, Guess({ending: steps}))
    features = [line for at, guess in guesses.columns.items() for line in own_lines(at, guess)]
    unused_keys = (key for key in header.keys if key not in {*taken, *(header.names or ())})
    features += [f"  # The folders also give {key!r}." for key in unused_keys]
    for table in joins.tables:
        outcomes = dict.fromkeys(table.guesses.labels, Guess(remark="is an outcome"))
        for at, guess in {**table.guesses.columns, **outcomes}.items():
            features += own_lines(at, guess, header=table.header, guesses=table.guesses, table=table.name)
    settings = _settings(files, recipe, guesses, [table.guesses for table in joins.tables])
    return "\n".join([
        _HEAD,
        *(f"{name}: {as_written(value)}" for name, value in settings.items()),
        *_table_lines(joins),
        "labels:" if labels else _NO_LABEL,
        *labels,
        "features:",
        *features,
    ])  # fmt: skip


def _lines(
    at: int,
    guess: Guess,
    header: Header,
    guesses: Guesses,
    taken: set[str],
    reserved: Collection[str],
    table: str = "",
) -> Iterator[str]:
    """Word a column's features, and add their names to `taken`. A `reserved` name is only for its own column."""
    column, shown = header.column_at(at), _shown(guesses.profiles[at])
    base = column if isinstance(column, str) else f"field_{at}"
    if not guess.features and not any(name.startswith(f"{base}.") for name in header.names or ()):
        yield f"  # {f'{table}.{base}' if table else base!r} is left out, as it {guess.remark}: {shown}"
    if table:
        column, base = f"{table}.{column}", f"{table}_{without_type(base)[0]}"
    for ending, steps in guess.features.items():
        name = base + ending
        while name in taken or (name != column and name in reserved):
            name += "_"
        taken.add(name)
        written = as_written(steps if name == column else [{"from": column}, *steps])
        yield f"  {as_written(name)}: {written}  # {'; '.join(filter(None, (shown, guess.remark)))}"


def _table_lines(joins: GuessedJoins) -> Iterator[str]:
    yield from [f"logs: {as_written(joins.logs)}"] if joins.logs else []
    yield from ["tables:"] if joins.tables else []
    yield from (f"  {as_written(table.name)}: {as_written(table.settings)}" for table in joins.tables)
    yield from (f"  # {path!r} is left out, as it {why}." for path, why in joins.left_out.items())


def _guess_columns(files: Sequence[LogFile]) -> Guesses:
    header = files[0].header
    if not header.is_criteo:
        return guess_log(files, range(header.width), derives_label=True)
    roles = choose_roles(header, Recipe(ignore=[]))  # with a role stated, further columns are no error
    guesses = guess_log(files, (), roles.label, [*roles.numerical, *roles.categorical])
    columns = dict.fromkeys(roles.numerical, Guess({"": CRITEO_DENSE_STEPS}))
    return replace(guesses, columns=columns | dict.fromkeys(roles.categorical, Guess({"": ["vocab"]})))


def _settings(
    files: Sequence[LogFile], recipe: Recipe, guesses: Guesses, of_tables: Sequence[Guesses]
) -> dict[str, Any]:
    own, *joined = (
        {each.profiles[at]: guess for at, guess in each.columns.items() if guess.features}
        for each in (guesses, *of_tables)
    )
    settings: dict[str, Any] = {"frequency_limit": _frequency_limit(own, guesses.sample)}
    kept = ChainMap(own, *joined)
    has_both_kinds = {guess.is_dense for guess in kept.values()} == {True, False}
    if not has_both_kinds or any(guess.has_lists for guess in kept.values()):
        settings["format"] = ROOMY_FORMAT
    if split := guesses.split(files):
        settings["split"] = split
    settings |= {name: value for name in TEXT_SETTINGS if (value := recipe.stated.get(name)) is not None}
    numbers = (column for column, guess in kept.items() if guess.is_dense or column.clocks)
    if words := sorted({word for column in numbers for word in column.placeholders}):
        settings["missing"] = list(dict.fromkeys([*recipe.text_options().missing, *words]))
    return settings


def _frequency_limit(kept: Mapping[Profile, Guess], sample: RowSample) -> int:
    """Choose one that leaves every column a token, even though some of its rows are not in train."""
    commonest = (column.counts.max(initial=0) for column, guess in kept.items() if guess.is_one_token)
    is_sparse = sample.is_whole and any(count < 2 * _USUAL_LIMIT for count in commonest)
    return 1 if is_sparse else min(_USUAL_LIMIT, usual_limit(sample.estimated_rows))


def _shown(column: Profile) -> str:
    """Give a few values, with escapes so that none can end the comment."""
    if not is_readable(column.type, as_token=True):
        return ascii(str(column.type))[1:-1]
    if column.is_timestamp:
        return "dates"
    first = column.tokens.drop_null()[: 100 * _SHOWN_VALUES].unique()[:_SHOWN_VALUES].to_pylist()
    cut = (value if len(value) <= _SHOWN_CHARACTERS else f"{value[:_SHOWN_CHARACTERS]}..." for value in first)
    return ", ".join(map(repr, cut)) or "no values"
