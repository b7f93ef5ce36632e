"""Settling each column's role: the flags fix some, and in a user's own log the guesser decides the others."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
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

_COUNT_STEPS = [{"log": 3}]  # Criteo's


@dataclass(frozen=True)
class SettledRoles:
    roles: Roles
    guessed: Mapping[int, Guess] = field(
        default_factory=dict
    )  # by position, of columns with steps of their own
    split: Mapping[str, Any] | None = None  # that the printed recipe would have

    def describe(self, plan: FeaturePlan, header: Header) -> list[str]:
        """Say what each column became, or why it was left out. Columns that fare alike share a line."""
        remarks = {header.column_at(at): own.remark for at, own in self.guessed.items()}
        outcomes: dict[str, list[Column]] = defaultdict(list)
        for role, features in (("dense", plan.dense), ("ids", plan.categorical)):
            for feature in features:
                steps = [_bare(step) for step in write_steps(feature)[1:] if step != "number"]
                outcome = filter(None, (f"{role} {as_written(steps)}", remarks.get(feature.columns[0])))
                outcomes["; ".join(outcome)].append(feature.columns[0])
        for at, own in self.guessed.items():
            if not own.features:
                outcomes[f"left out, as it {own.remark}"].append(header.column_at(at))
        lines = [
            f"{', '.join(map(column_title, columns))}: {outcome}" for outcome, columns in outcomes.items()
        ]
        if self.split:
            lines.append(
                f"rows are split in their order; --split {shlex.quote(as_written(self.split))} may suit them"
            )
        return lines


def settle_roles(files: Sequence[LogFile], recipe: Recipe) -> SettledRoles:
    """Raises UnclearRolesError if flags, names and values are not enough."""
    header = files[0].header
    settled = _with_guesses(choose_roles(header, recipe), files, recipe)
    left_out = [
        f"{header.name_of(at)!r} {own.remark}" for at, own in settled.guessed.items() if not own.features
    ]
    settled.roles.require_complete(header, left_out=left_out)
    return settled


def _with_guesses(roles: Roles, files: Sequence[LogFile], recipe: Recipe) -> SettledRoles:
    header = files[0].header
    numbers = roles.numerical if recipe.guesses_dense_steps else ()
    if not roles.open and not numbers:
        return SettledRoles(roles)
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
    return _COUNT_STEPS if holds_counts(column) else scaling_steps(column)


def _bare(step: Any) -> Any:
    return "vocab" if step == {"vocab": None} else step
