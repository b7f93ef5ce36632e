"""The manifest's statistics. docs/rules.md describes each key."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.text.dialect import Dialect
from preproc.engines.contract import RankedColumn
from preproc.features.feature import Feature
from preproc.features.limits import TokenLimit
from preproc.features.plan import FeaturePlan
from preproc.features.steps.base import Kind
from preproc.job import Job
from preproc.logs.accounting import per_log
from preproc.logs.reading import ShardResult
from preproc.pipeline.assemble import CLIPPED, ITEMS, UNKNOWN_ROWS
from preproc.pipeline.derive import Tallies
from preproc.vocabulary.files import WrittenVocabulary
from transcode.batch import SPLITS
from transcode.manifest import EXACT_COUNTS

if TYPE_CHECKING:
    from preproc.pipeline.vocabularies import StagedVocabulary


def input_statistics(job: Job, shards: Sequence[ShardResult]) -> list[dict[str, Any]]:
    figures = zip(job.logs, per_log(job, shards, "rows"), per_log(job, shards, "clicks"), strict=True)
    return [
        {"path": log.source.name, "size": log.source.size, "day": log.day, "rows": rows, "clicks": clicks}
        | _guessable_marks(log.dialect)
        for log, rows, clicks in figures
    ]


def _guessable_marks(dialect: Dialect | None) -> dict[str, str]:
    """With a decimal comma, 1.234 may mean a thousand times as much, so serving must know of it."""
    if dialect is None or dialect.decimal == ".":
        return {}
    return {"decimal": dialect.decimal, "thousands": dialect.thousands}


def token_statistics(
    column: RankedColumn, vocabulary: WrittenVocabulary, limit: TokenLimit, unknown: int, counted_rows: int
) -> dict[str, Any]:
    occurrences = sum(count * tokens for count, tokens in column.histogram.items())
    return {
        "cardinality": 1 + unknown + vocabulary.tokens,
        "frequency_limit": limit.min_count,
        "max_cardinality": None if limit.max_tokens is None else 1 + unknown + limit.max_tokens,
        "distinct": sum(column.histogram.values()),
        "missing": counted_rows - occurrences,
        "rare": occurrences - vocabulary.occurrences,
        "histogram": _binned(column.histogram),
    }


def _binned(histogram: Mapping[int, int]) -> dict[str, list[int]]:
    """A bin for each count up to 100, then bins from 100, 200, ..., 1000, 2000 and so on."""
    bins: dict[int, list[int]] = {}
    for count, tokens in sorted(histogram.items()):
        lowest = count if count <= EXACT_COUNTS else count - count % 10 ** (len(str(count)) - 1)
        totals = bins.setdefault(lowest, [0, 0])
        totals[0] += tokens
        totals[1] += tokens * count
    return {
        "lowest_count": list(bins),
        "tokens": [totals[0] for totals in bins.values()],
        "occurrences": [totals[1] for totals in bins.values()],
    }


def describe_features(
    plan: FeaturePlan,
    vocabularies: Mapping[str, StagedVocabulary],
    derived: Tallies,
    overall: dict[str, int],
    assembled: NDArray[np.int64] | None,
) -> dict[str, Any]:
    """`assembled` is [splits, features, 3], or None if no rows were written."""
    if assembled is None:
        assembled = np.zeros((len(SPLITS), len(plan.features), 3), np.int64)
    tallies = {feature.name: assembled[:, at].T.tolist() for at, feature in enumerate(plan.features)}

    def dense(name: str) -> dict[str, Any]:
        clipped = derived.clipped[name] + sum(tallies[name][CLIPPED])
        return {"column": name, "missing": derived.missing[name], "clipped": clipped}

    def slot(feature: Feature) -> dict[str, Any]:
        figures: dict[str, Any] = {"column": feature.name, "vocabulary": None}
        if feature.vocabulary is None:
            figures["cardinality"] = feature.fixed_cardinality
        else:
            vocabulary, staged = plan.vocabulary_of(feature), vocabularies[feature.vocabulary]
            figures |= {"vocabulary": staged.name, "cardinality": staged.statistics["cardinality"]}
            figures["unknown"] = vocabulary.unknown
            figures["unknown_rows"] = dict(zip(SPLITS, tallies[feature.name][UNKNOWN_ROWS], strict=True))
            if plan.features_of(vocabulary)[0] is feature:
                figures |= staged.statistics
        if feature.kind == Kind.ID_LIST:
            figures["items"] = dict(zip(SPLITS, tallies[feature.name][ITEMS], strict=True))
            figures["longest"] = derived.longest[feature.name]
        return figures

    return overall | {
        "labels": [{"column": each.name, "binary": each.kind == Kind.LABEL} for each in plan.labels],
        "dense": [dense(feature.name) for feature in plan.dense],
        "tokens": [slot(feature) for feature in plan.categorical],
    }
