"""Settling each column's role: the flags fix some, and in a user's own log the guesser decides the others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from clickprep_core.errors import InputError, column_title
from preproc.features.plan import FeaturePlan
from preproc.features.recipe import Recipe
from preproc.features.syntax import as_written, write_steps
from preproc.guessing.guesser import guess_log
from preproc.guessing.profile import Profile
from preproc.guessing.rules import Guess, Steps, holds_counts, scaling_steps
from preproc.logs.header import Column, Header
from preproc.logs.readers.base import LogFile
from preproc.planning.guess_recipe import recipe_text
from preproc.planning.roles import Roles, UnclearRolesError, choose_roles

_COUNT_STEPS = [{"log": 3}]  # Criteo's


def settle_roles(files: Sequence[LogFile], recipe: Recipe) -> tuple[Roles, dict[int, Guess]]:
    """Give each column's role, and what was guessed. If that is not enough, the error has a recipe to start from."""
    header = files[0].header
    try:
        roles = choose_roles(header, recipe)
        roles, guessed = _with_guesses(roles, files, recipe)
        left_out = [f"{header.name_of(at)!r} {own.remark}" for at, own in guessed.items() if not own.features]
        roles.require_complete(header, left_out=left_out)
    except UnclearRolesError as error:
        with suppress(InputError):
            advice = "Or save this, which `clickprep recipe` prints too, as recipe.yaml, check it, and pass --recipe"
            error = UnclearRolesError(f"{error}. {advice} recipe.yaml:\n\n{recipe_text(files, recipe)}")
        raise InputError(str(error)) from None
    return roles, guessed


def _with_guesses(roles: Roles, files: Sequence[LogFile], recipe: Recipe) -> tuple[Roles, dict[int, Guess]]:
    header = files[0].header
    numbers = roles.numerical if recipe.guesses_dense_steps else ()
    if not roles.open and not numbers:
        return roles, {}
    guesses = guess_log(files, roles.open, roles.label if roles.open else (), numbers)
    guessed = {at: Guess({"": _dense_steps(guesses.profiles[at])}) for at in numbers} | dict(guesses.columns)
    if not header.names and recipe.numerical is not None:
        # Without names, nothing says that whole numbers which the user passed over are amounts.
        whole = (
            at
            for at, own in guesses.columns.items()
            if own.is_dense and not guesses.profiles[at].has_fractions
        )
        guessed |= dict.fromkeys(whole, Guess({"": ["vocab"]}))
    found: dict[int, str | None] = dict.fromkeys(guesses.labels, "label")
    found |= {
        at: "numerical" if own.is_dense else "categorical" for at, own in guessed.items() if own.features
    }
    if not recipe.guesses_dense_steps:
        guessed = {at: own for at, own in guessed.items() if not own.is_dense}
    return roles.settled(header, found), guessed


def _dense_steps(column: Profile) -> Steps:
    return _COUNT_STEPS if holds_counts(column) else scaling_steps(column)


def describe_roles(plan: FeaturePlan, header: Header, guessed: Mapping[int, Guess]) -> list[str]:
    """Say what each column became, or why it was left out. Columns that fare alike share a line."""
    remarks = {header.column_at(at): own.remark for at, own in guessed.items()}
    outcomes: dict[str, list[Column]] = defaultdict(list)
    for role, features in (("dense", plan.dense), ("ids", plan.categorical)):
        for feature in features:
            steps = [_bare(step) for step in write_steps(feature)[1:] if step != "number"]
            remark = remarks.get(feature.columns[0])
            outcomes[f"{role} {as_written(steps)}" + (f"; {remark}" if remark else "")].append(
                feature.columns[0]
            )
    for at, own in guessed.items():
        if not own.features:
            outcomes[f"left out, as it {own.remark}"].append(header.column_at(at))
    return [f"{', '.join(map(column_title, columns))}: {outcome}" for outcome, columns in outcomes.items()]


def _bare(step: Any) -> Any:
    return "vocab" if step == {"vocab": None} else step
