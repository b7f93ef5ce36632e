"""The role flags and `dense_*` settings, written as features."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from preproc.features.recipe import Recipe
from transcode.batch import Schema


def features_of_flags(recipe: Recipe, columns: Mapping[str, Sequence[str | int]]) -> dict[str, Any]:
    """A recipe's settings for `columns`, which are by role. Without a header, features get NVIDIA's names."""
    labels, dense, tokens = (columns[role] for role in ("label", "numerical", "categorical"))
    default = Schema.with_default_names(len(dense), [1] * len(tokens), len(labels))
    dense_steps: list[Any] = [{"fill": 0}] if recipe.dense_missing == "log-offset" else []
    dense_steps += [{"log": recipe.dense_offset}] if recipe.dense_log else []

    def named(own: Sequence[str | int], names: Sequence[str], steps: list[Any]) -> dict[str, Any]:
        pairs = zip(own, names, strict=True)
        return {name if isinstance(c, int) else c: [{"from": c}, *steps] for c, name in pairs}

    categorical = named(tokens, [slot.name for slot in default.slots], ["vocab"])
    limits = recipe.token_limits(columns)
    caps = [None if limit.max_tokens is None else limit.max_tokens + 1 for limit in limits]
    return {
        "labels": named(labels, default.labels, []),
        "features": named(dense, default.dense, dense_steps) | categorical,
        "vocabularies": {
            name: {"frequency_limit": limit.min_count, "max_cardinality": cap}
            for name, limit, cap in zip(categorical, limits, caps, strict=True)
        },
    }
