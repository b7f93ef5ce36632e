"""The guessed recipe as text, with a comment on each column. It runs as printed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from clickprep_core.errors import InputError, first_few
from clickprep_core.location import Location
from preproc.features.recipe import TEXT_SETTINGS, Recipe
from preproc.features.syntax import as_written
from preproc.guessing.guesser import Guesses, guess_log
from preproc.guessing.profile import Profile
from preproc.guessing.rules import Guess, Steps
from preproc.guessing.sample import RowSample, usual_limit
from preproc.logs.nested import field_names
from preproc.logs.readers.base import LogFile
from preproc.logs.values import is_readable
from preproc.planning.inputs import open_logs
from preproc.planning.roles import choose_roles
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
        raise InputError("no input: name files, folders, globs or URLs")
    recipe = Recipe().updated(settings)
    files = open_logs({None: list(map(Location.of, inputs))}, recipe).files
    nested = list(field_names(zip(files[0].header.names or (), files[0].types, strict=False)))
    return recipe_text([file.with_nested(nested) for file in files], recipe)


def recipe_text(files: Sequence[LogFile], recipe: Recipe) -> str:
    """Of `recipe`, the settings for reading text are kept."""
    header = files[0].header
    guesses = (
        _by_criteo_s_layout(files)
        if header.is_criteo
        else guess_log(files, range(header.width), derives_label=True)
    )
    if not guesses.kept():
        reasons = (f"{header.name_of(at)!r} {guess.remark}" for at, guess in guesses.columns.items())
        raise InputError(
            header.likely_fault
            or f"{header.place}: found no column that could be a feature: {first_few([*reasons])}"
        )
    taken: set[str] = set()

    def lines(at: int, features: Mapping[str, Steps], remark: str = "") -> Iterator[str]:
        column, shown = header.column_at(at), _shown(guesses.profiles[at])
        base = column if isinstance(column, str) else f"field_{at}"
        if not features and not any(name.startswith(f"{base}.") for name in header.names or ()):
            yield f"  # {base!r} is left out, as it {remark}: {shown}"
        for ending, steps in features.items():
            name = base + ending
            while name in taken or (name != column and name in (header.names or ())):
                name += "_"
            taken.add(name)
            written = as_written(steps if name == column else [{"from": column}, *steps])
            yield f"  {as_written(name)}: {written}  # {'; '.join(filter(None, (shown, remark)))}"

    labels = [
        line
        for at, steps in guesses.labels.items()
        for line in lines(at, {_label_ending(guesses.profiles[at], steps): steps})
    ]
    features = [
        line for at, guess in guesses.columns.items() for line in lines(at, guess.features, guess.remark)
    ]
    features += [
        f"  # The folders also give {key!r}."
        for key in header.keys
        if key not in {*taken, *(header.names or ())}
    ]
    settings = [f"{name}: {as_written(value)}" for name, value in _settings(files, recipe, guesses).items()]
    return "\n".join([_HEAD, *settings, "labels:" if labels else _NO_LABEL, *labels, "features:", *features])


def _label_ending(column: Profile, steps: Steps) -> str:
    return "_liked" if steps and column.name.is_rating else ""


def _by_criteo_s_layout(files: Sequence[LogFile]) -> Guesses:
    roles = choose_roles(
        files[0].header, Recipe(ignore=[])
    )  # with a role stated, further columns are no error
    guesses = guess_log(files, (), roles.label, [*roles.numerical, *roles.categorical])
    columns = dict.fromkeys(roles.numerical, Guess({"": [{"log": 3}]}))
    return replace(guesses, columns=columns | dict.fromkeys(roles.categorical, Guess({"": ["vocab"]})))


def _settings(files: Sequence[LogFile], recipe: Recipe, guesses: Guesses) -> dict[str, Any]:
    kept = {guesses.profiles[at]: guess for at, guess in guesses.columns.items() if guess.features}
    settings: dict[str, Any] = {"frequency_limit": _frequency_limit(kept, guesses.sample)}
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
    """Low enough to leave every column a token, though some of its rows are not in train."""
    commonest = (column.counts.max(initial=0) for column, guess in kept.items() if guess.is_one_token)
    is_sparse = sample.is_whole and any(count < 2 * _USUAL_LIMIT for count in commonest)
    return 1 if is_sparse else min(_USUAL_LIMIT, usual_limit(sample.estimated_rows))


def _shown(column: Profile) -> str:
    """With escapes, so that no value can end the comment."""
    if not is_readable(column.type, as_token=True):
        return ascii(str(column.type))[1:-1]
    first = column.tokens.drop_null()[: 100 * _SHOWN_VALUES].unique()[:_SHOWN_VALUES].to_pylist()
    first = [] if column.is_timestamp else first
    cut = (value if len(value) <= _SHOWN_CHARACTERS else f"{value[:_SHOWN_CHARACTERS]}..." for value in first)
    return ", ".join(map(repr, cut)) or ("dates" if column.is_timestamp else "no values")
