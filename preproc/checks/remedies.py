"""A manifest's features as the user knows them, and remedies that suit the way the dataset was made."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from preproc.logs.header import Column
from transcode.manifest import Manifest

_MOST_NAMES = 12


@dataclass(frozen=True)
class ManifestColumn:
    name: Column  # a recipe's feature, or else the column in the logs
    sources: tuple[Column, ...]  # the columns that it reads
    steps: dict[str, Any]  # arguments by step, in order
    statistics: dict[str, Any]

    @property
    def first_step(self) -> str | None:
        return next((step for step in self.steps if step != "exact"), None)

    @property
    def has_tokens(self) -> bool:
        """Whether its vocabulary gives any token an id of its own."""
        return bool(self.statistics["cardinality"] > 1 + self.statistics.get("unknown", 0))


@dataclass(frozen=True)
class ManifestColumns:
    dense: list[ManifestColumn]
    categorical: list[ManifestColumn]
    recipe: dict[str, Any]

    @classmethod
    def of(cls, manifest: Manifest) -> ManifestColumns:
        recipe, statistics = manifest.recipe, manifest.statistics
        written = list(manifest.transform["features"].items()) if manifest.transform else []
        dense_count = len(written) - len(statistics["tokens"])
        # `fit` has no figures for dense features.
        all_figures: list[Any] = [*(statistics["dense"] or [{}] * dense_count), *statistics["tokens"]]
        columns = []
        for (name, (first, *later)), figures in zip(written, all_figures, strict=True):
            sources = tuple(first["from"]) if isinstance(first["from"], list) else (first["from"],)
            steps: dict[str, Any] = {}
            for step in later:
                steps |= step if isinstance(step, dict) else {step: None}
            columns.append(
                ManifestColumn(name if recipe.get("features") else sources[0], sources, steps, figures)
            )
        return cls(columns[:dense_count], columns[dense_count:], recipe)

    @property
    def has_features(self) -> bool:
        """Whether a feature recipe made the dataset, which rules out the role flags."""
        return self.recipe.get("features") is not None

    def leave_out(self, names: Sequence[Column]) -> str:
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

    def make_dense(self, names: Sequence[Column]) -> str:
        """Word how to read token columns as numbers."""
        if self.has_features:
            return "give steps for a number, such as [standardize] or [quantiles: 10]"
        advice = f"pass {flag('numerical', [*(column.name for column in self.dense), *names])}"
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


def listed(names: Iterable[Column]) -> str:
    """Such as "price, score" and "column 4"."""
    shown = [f"column {name}" if isinstance(name, int) else name for name in names]
    if len(shown) > _MOST_NAMES:
        return f"{', '.join(shown[:_MOST_NAMES])} and {len(shown) - _MOST_NAMES} more"
    return ", ".join(shown)


def flag(name: str, columns: Iterable[Column]) -> str:
    return f"--{name} {shlex.quote(','.join(map(str, columns)))}"
