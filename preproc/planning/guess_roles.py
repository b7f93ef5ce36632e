"""Settling each column's role: the flags fix some, and in a user's own log the guesser decides the others."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from clickprep_core.errors import column_title
from preproc.features.plan import FeaturePlan
from preproc.features.recipe import Recipe
from preproc.features.syntax import as_written, write_steps
from preproc.guessing.guesser import guess_log
from preproc.guessing.profile import Profile
from preproc.guessing.rules import Guess, Steps, holds_counts, scaling_steps
from preproc.logs.header import Column, Header
from preproc.logs.readers.base import LogFile
from preproc.planning.roles import Roles, choose_roles

CRITEO_DENSE_STEPS = [{"log": 3}]


@dataclass(frozen=True)
class SettledRoles:
    roles: Roles
    guessed: Mapping[int, Guess]  # by position, of columns with steps of their own
    split: Mapping[str, Any] | None = None  # that the printed recipe would have

    def describe(self, plan: FeaturePlan, header: Header) -> list[str]:
        """Say what each column became, or why it was left out. Columns that fare alike share a line."""
        remarks = {header.column_at(at): own.remark for at, own in self.guessed.items()}
        outcomes: dict[str, list[Column]] = defaultdict(list)
        for role, features in (("dense", plan.dense), ("ids", plan.categorical)):
            for feature in features:
                steps = [step for step in write_steps(feature)[1:] if step != "number"]
                steps = ["vocab" if step == {"vocab": None} else step for step in steps]
                outcome = filter(None, (f"{role} {as_written(steps)}", remarks.get(feature.columns[0])))
                outcomes["; ".join(outcome)].append(feature.columns[0])
        for at, own in self.guessed.items():
            if not own.features:
                outcomes[f"left out, as it {own.remark}"].append(header.column_at(at))
        lines = [f"{', '.join(map(column_title, own))}: {outcome}" for outcome, own in outcomes.items()]
        if self.split:
            flag = f"--split {shlex.quote(as_written(self.split))}"
            lines.append(f"rows are split in their order; {flag} may suit them")
        return lines


def settle_roles(files: Sequence[LogFile], recipe: Recipe) -> SettledRoles:
    """Raises UnclearRolesError if flags, names and values are not enough."""
    header = files[0].header
    settled = _with_guesses(choose_roles(header, recipe), files, recipe)
    settled.roles.require_complete(header, left_out=left_out_reasons(header, settled.guessed))
    return settled


def left_out_reasons(header: Header, guesses: Mapping[int, Guess]) -> list[str]:
    return [f"{header.name_of(at)!r} {guess.remark}" for at, guess in guesses.items() if not guess.features]


def _with_guesses(roles: Roles, files: Sequence[LogFile], recipe: Recipe) -> SettledRoles:
    header = files[0].header
    numbers = roles.numerical if recipe.guesses_dense_steps else ()
    if not roles.open and not numbers:
        return SettledRoles(roles, {})
    guesses = guess_log(files, roles.open, roles.label if roles.open else (), numbers)
    guessed = {at: Guess({"": _dense_steps(guesses.profiles[at])}) for at in numbers}
    # Without names, nothing says that whole numbers which the user passed over are amounts.
    takes_only_fractions = not header.names and recipe.numerical is not None
    for at, guess in guesses.columns.items():
        is_token = guess.is_dense and takes_only_fractions and not guesses.profiles[at].has_fractions
        guessed[at] = Guess({"": ["vocab"]}) if is_token else guess
    found = {
        at: "numerical" if own.is_dense else "categorical" for at, own in guessed.items() if own.features
    }
    if not recipe.guesses_dense_steps:
        guessed = {at: own for at, own in guessed.items() if not own.is_dense}
    split = guesses.split(files) if recipe.split is None else None
    return SettledRoles(roles.settled(header, found | dict.fromkeys(guesses.labels, "label")), guessed, split)


def _dense_steps(column: Profile) -> Steps:
    return CRITEO_DENSE_STEPS if holds_counts(column) else scaling_steps(column)
