"""A manifest's features as the user knows them, and remedies that suit the way the dataset was made."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from preproc.planning.matching import ColumnRoles
from transcode.manifest import Manifest, vocabulary_name

Name = str | int  # a position, in logs without a header
_MOST_NAMES = 12


@dataclass(frozen=True)
class Column:
    name: Name  # a recipe's feature, or else the column in the logs
    sources: tuple[Name, ...]  # the columns that it reads
    steps: dict[str, Any]  # arguments by step, in order
    statistics: dict[str, Any]
    vocabulary: str | None = None  # its file

    @property
    def first_step(self) -> str | None:
        return next(iter(self.steps), None)

    @property
    def has_tokens(self) -> bool:
        """Whether its vocabulary gives any token an id of its own."""
        return bool(self.statistics["cardinality"] > 1 + self.statistics.get("unknown", 0))


@dataclass(frozen=True)
class Columns:
    dense: list[Column]
    categorical: list[Column]
    recipe: dict[str, Any]
    dense_names: list[Name]  # `fit` leaves `dense` empty for the role flags

    @classmethod
    def of(cls, manifest: Manifest) -> Columns:
        recipe, statistics = manifest.recipe, manifest.statistics

        def column(figures: dict[str, Any], flag_steps: dict[str, Any], file: str | None) -> Column:
            name = figures["column"]
            if manifest.transform is None:
                return Column(name, (name,), flag_steps, figures, file)
            first, *written = manifest.transform["features"][name]
            sources = tuple(first["from"]) if isinstance(first["from"], list) else (first["from"],)
            steps: dict[str, Any] = {}
            for step in written:
                steps |= step if isinstance(step, dict) else {step: None}
            name = name if recipe.get("features") else sources[0]
            return Column(name, sources, steps, figures, figures.get("vocabulary"))

        dense_steps = {"number": None}
        if recipe.get("dense_log"):
            dense_steps["log"] = recipe["dense_offset"]
        dense = [column(each, dense_steps, None) for each in statistics["dense"]]
        slots = enumerate(statistics["tokens"])
        categorical = [column(each, {"vocab": None}, vocabulary_name(at)) for at, each in slots]
        stated = ColumnRoles.from_dict(statistics["layout"], "").names()["numerical"]
        return cls(dense, categorical, recipe, [each.name for each in dense] or stated)

    @property
    def has_features(self) -> bool:
        """Whether a feature recipe made the dataset, which rules out the role flags."""
        return self.recipe.get("features") is not None

    def leave_out(self, names: Sequence[Name]) -> str:
        """Word how to drop columns."""
        if self.has_features:
            return f"take {listed(names)} out of the recipe's features"
        is_dense = any(column.name in names for column in self.dense)
        role = "numerical" if is_dense else "categorical"
        if self.recipe.get(role) is not None:
            return f"move {listed(names)} from --{role} to --ignore"
        if is_dense and self.recipe.get("num_numerical") is not None:
            return f"pass {flag('ignore', names)}, and lower --num-numerical to match"
        return f"pass {flag('ignore', names)}"

    def make_dense(self, names: Sequence[Name]) -> str:
        """Word how to read token columns as numbers."""
        if self.has_features:
            return "give steps for a number, such as [standardize] or [quantiles: 10]"
        advice = f"pass {flag('numerical', [*self.dense_names, *names])}"
        if self.recipe.get("num_numerical") is not None:
            advice += " in place of --num-numerical"
        if self.recipe.get("categorical") is not None:
            advice += f", and take {listed(names)} out of --categorical"
        return advice

    def use_steps(self, steps: str) -> str:
        """Word how to give a feature other steps."""
        if self.has_features:
            return f"use the steps {steps}"
        return (
            f"use the steps {steps} in a feature recipe (`clickprep recipe INPUT` prints one to start from)"
        )


def listed(names: Iterable[Name]) -> str:
    """Such as "price, score" and "column 4"."""
    shown = [f"column {name}" if isinstance(name, int) else name for name in names]
    if len(shown) > _MOST_NAMES:
        return f"{', '.join(shown[:_MOST_NAMES])} and {len(shown) - _MOST_NAMES} more"
    return ", ".join(shown)


def flag(name: str, columns: Iterable[Name]) -> str:
    return f"--{name} {shlex.quote(','.join(map(str, columns)))}"
