"""The shapes of a manifest's `statistics` and `transform`.

They are typed dictionaries, as users index them. A manifest is checked against them when it is read.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from typing_extensions import NotRequired, TypedDict

from transcode.batch import Schema

EXACT_COUNTS = 100  # histograms have a bin for each count up to here, and then for each leading digit
BySplit = dict[str, int]


class CountHistogram(TypedDict):
    """A bin holds the tokens seen from its lowest count up to the next bin's."""

    lowest_count: list[int]
    tokens: list[int]
    occurrences: list[int]


class VocabularyStatistics(TypedDict, total=False):
    cardinality: int
    # Where it was counted over this dataset's logs:
    frequency_limit: int
    max_cardinality: int | None
    distinct: int
    missing: int
    rare: int
    histogram: CountHistogram
    # After `--extend`, or from `start_from`:
    new_tokens: int
    generations: list[int]  # the tokens in each sorted stretch
    given_tokens: int  # of `start_from`: the first stretch, which is in the file's order and has no counts
    matched_tokens: int  # how many of the logs' frequent tokens are in that file


class SlotStatistics(VocabularyStatistics, total=False):
    """Of the slots that share a vocabulary, the first has its figures."""

    column: str | int  # a recipe's feature, or else the column in the logs
    vocabulary: str | None  # its file
    unknown: int  # ids between 0 and those of kept tokens
    unknown_rows: BySplit
    items: BySplit  # of its lists, before padding
    missing_items: int  # in all splits
    longest: int
    # Only for a past. Its vocabulary was counted over the rows' current tokens: of this feature, or of another.
    counted: Literal["own", "other"]
    doubt: dict[str, Any]  # in a manifest of version 1


class DenseStatistics(TypedDict, total=False):
    column: str | int
    missing: int
    clipped: int
    doubt: dict[str, Any]  # in a manifest of version 1


class LabelStatistics(TypedDict):
    column: str | int
    binary: bool
    clicks: NotRequired[BySplit]  # of a binary label after the first


class TableStatistics(TypedDict):
    file: str
    keys: int
    unit: Literal["rows", "items"]  # of the logs; items if only `look_up` reads it
    looked_up: int
    matched: int


class StateStatistics(TypedDict):
    file: str
    feature: str
    keys: int
    events: int
    taken: NotRequired[int]  # the rows that a past took in, unless it went on from a stored state


class TimeStatistics(TypedDict):
    """In microseconds since 1970."""

    column: str | int
    spans: dict[str, list[int]]  # by split, the first time and the last
    start: int  # of these logs, or of the earliest that their transform has seen


class Statistics(TypedDict, total=False):
    """Only the statistics of `prepare` have `tokens`. Transcoding part of a dataset leaves them empty."""

    clicks: BySplit
    bad_rows: int
    counted_rows: int  # that vocabularies were counted over; 0 if they are another dataset's
    dropped_rows: int  # by `where`
    dropped_negatives: int  # of train, after counting
    labels: list[LabelStatistics]
    dense: list[DenseStatistics]
    tokens: list[SlotStatistics]
    tables: dict[str, TableStatistics]
    state: list[StateStatistics]
    times: TimeStatistics
    extends: list[str]  # the digests of earlier vocabularies, the nearest first
    columns_may_differ: bool  # the transform names the new logs' columns, not those that it was fitted on
    best_auc: float | None  # of `synth`


class StoredRules(TypedDict):
    decimal: str
    thousands: str
    missing: list[str]
    unquotes: bool


class StoredHeader(TypedDict):
    width: int
    names: list[str] | None
    keys: list[str]


class StoredJoin(TypedDict):
    keys: list[str | int]
    columns: list[str]
    as_of: bool


class StoredTransform(TypedDict):
    """The plan as it was fitted. Steps are written as in a recipe, after their `from`."""

    labels: dict[str, list[Any]]
    features: dict[str, list[Any]]  # the dense ones first
    weight: str | int | None
    vocabularies: dict[str, dict[str, int | None]]  # for readers of the manifest; the recipe has them too
    has_roles: bool
    values: StoredRules
    layout: StoredHeader  # of the logs that the steps' columns refer to
    time: NotRequired[dict[str, str | int | None]]
    tables: NotRequired[dict[str, StoredJoin]]
    logs_end: NotRequired[int]  # the time of the latest row in the state, in microseconds since 1970


def matched_share(table: TableStatistics) -> float:
    return table["matched"] / max(table["looked_up"], 1)


def steps_by_value(transform: StoredTransform) -> list[list[Any]]:
    """Give the steps of each dense value and then of each slot. A vector's steps are repeated for each value."""
    features = transform["features"].values()
    sizes = (steps[-1].get("vector", 1) if isinstance(steps[-1], dict) else 1 for steps in features)
    return [steps for steps, size in zip(features, sizes, strict=True) for _ in range(size)]


def with_own_names(schema: Schema, transform: StoredTransform | None, original_columns: Any = None) -> Schema:
    """Undo the renaming to NVIDIA's names, by the role flags' transform or else by a spec's `original_columns`.

    If neither has a name for every feature, the schema stays as it is.
    """
    if transform and transform["has_roles"]:  # it knows best, as a column of times gives several features
        features, dense = list(transform["features"]), len(schema.dense)
        roles = [list(transform["labels"]) or schema.labels, features[:dense], features[dense:]]
    elif isinstance(original_columns, dict):
        roles = [original_columns.get(role, ()) for role in ("label", "numerical", "categorical")]
    else:
        return schema
    sizes = [len(schema.labels), len(schema.dense), len(schema.slots)]
    return schema.renamed(*roles) if list(map(len, roles)) == sizes else schema


def require_complete(statistics: Statistics, transform: StoredTransform | None) -> None:
    """Raise ValueError unless statistics of `prepare` have the keys that always come together."""

    def require(figures: Mapping[str, Any], *keys: str) -> None:
        if absent := [key for key in keys if key not in figures]:
            raise ValueError(f"`{absent[0]}` is missing")

    if "tokens" not in statistics:
        return
    require(statistics, "bad_rows", "counted_rows", "labels", "dense")
    for dense in statistics["dense"]:
        require(dense, "column", "missing", "clipped")
    for slot in statistics["tokens"]:
        require(slot, "column", "vocabulary", "cardinality")
        if bins := slot.get("histogram"):
            require(slot, "frequency_limit", "max_cardinality", "distinct", "missing", "rare")
            if not len(bins["lowest_count"]) == len(bins["tokens"]) == len(bins["occurrences"]):
                raise ValueError("a histogram's lists differ in length")
    if transform is None:
        raise ValueError("they have no transform")
