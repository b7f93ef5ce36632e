"""What `inspect` finds. The fields are the keys of the JSON; None stands for a figure that is not known."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from transcode.statistics import StateStatistics, TableStatistics

Token = str | int | None  # None for id 0, and the id itself where no token has it


@dataclass(frozen=True)
class Period:
    """A split, a day or an input file."""

    name: str
    rows: int
    click_rate: float | None  # the mean of the first label, unless it is known not to be binary
    is_estimate: bool = False  # the rate is from a sample
    span: list[str] | None = None  # of a split: the first time and the last, in ISO 8601 and UTC


@dataclass(frozen=True)
class Group:
    """A decile of a dense feature, or one of the commonest tokens."""

    name: str
    share: float  # of the first split's values
    click_rate: dict[str, float]  # by split


@dataclass(frozen=True)
class Signal:
    """How one feature relates to the first label."""

    name: str  # the user's
    kind: str  # dense, categorical or list
    auc: dict[str, float]  # by split, of the feature alone
    drift: float | None  # the PSI between the two splits
    may_drift: bool  # drift is expected of a part of a time, of a past, and under a split by group
    concern: str | None  # leak, fades or drift
    groups: list[Group]


@dataclass(frozen=True)
class Means:
    """A mean over the rows of each split."""

    by_split: dict[str, float | None]
    estimated: list[str]  # the splits of which only a sample was read


@dataclass(frozen=True)
class LabelColumn:
    name: str
    is_binary: bool  # so its means are rates
    means: Means


@dataclass(frozen=True)
class Distribution:
    """Statistics of a dense feature's finite values, as stored."""

    minimum: float
    median: float
    mean: float
    maximum: float
    histogram: list[int]  # bins of one width, from minimum to maximum


@dataclass(frozen=True)
class DenseColumn:
    name: str
    column: str | int | None  # its name or position in the logs
    missing_share: float | None
    clipped_share: float | None
    non_finite: int  # in the sample
    distribution: Distribution | None  # in the sample


@dataclass(frozen=True)
class CategoricalColumn:
    name: str
    column: str | int | None
    cardinality: int
    min_hot: int
    max_hot: int
    cardinality_is_estimate: bool  # the dataset does not state it, and only a sample was read
    hotness_is_estimate: bool
    zero_share: float | None  # of the ids in the sample
    frequency_limit: int | None = None
    distinct: int | None = None  # tokens in the logs
    missing_share: float | None = None  # of the values that the vocabulary was counted over
    rare_share: float | None = None
    shared_vocabulary: str | None = None  # its name; the counts above are then of all features that share it
    unknown_ids: int | None = None  # how many ids, from 1, rare and unseen tokens are hashed to
    new_tokens: int | None = None  # that `--extend` added to its vocabulary
    unknown_shares: Means | None = None  # of the rows with a token that the vocabulary lacks
    zero_shares: Means | None = None  # of its ids
    list_lengths: Means | None = None
    longest_list: int | None = None


def logged_name(feature: DenseColumn | CategoricalColumn) -> str:
    """Give the name of a feature's column in the logs, or its own if that column has only a position."""
    return feature.column if isinstance(feature.column, str) else feature.name


@dataclass(frozen=True)
class Threshold:
    """What a frequency limit gives."""

    frequency_limit: int | None  # None where it differs between columns
    embedding_rows: int
    model_gb: float
    coverage: float | None  # the share of the tokens present in the logs that get an id of their own
    cardinalities: list[int]
    is_estimate: bool  # of the coverage: a cap on cardinality cuts through a bin of the histogram


@dataclass(frozen=True)
class Row:
    labels: list[float | None]  # None is not finite
    dense: list[float | None]
    ids: list[int | list[int]]  # a list for a multi-hot slot
    tokens: list[Token | list[Token]] | None  # the same, decoded
    weight: float | None


@dataclass(frozen=True)
class HugeCtr:
    reader: dict[str, Any]  # the arguments of DataReaderParams; enumerations by name
    i64_input_key: bool
    label_dim: int
    dense_dim: int
    max_nnz: list[int]
    notes: list[str]


@dataclass(frozen=True, repr=False, kw_only=True)
class Figures:
    """A fitted transform has no rows, and keeps the defaults of the fields that describe them."""

    path: str
    format: str
    format_options: dict[str, Any] = field(default_factory=dict)
    bytes: int  # of the data files
    recipe: dict[str, Any]
    labels: list[str]
    labelled: bool
    splits: list[Period] = field(default_factory=list)
    days: list[Period]
    sample_split: str | None  # the first with rows: the source of the sample and of `first_rows`
    sample_rows: int
    dense: list[DenseColumn]
    categorical: list[CategoricalColumn]
    embedding_dim: int
    current: Threshold  # this dataset
    thresholds: list[Threshold]
    first_rows: list[Row] = field(default_factory=list)
    hugectr: HugeCtr | None = None
    notes: list[str]
    warnings: list[str]  # what the checks find, or found when it was made
    label_columns: list[LabelColumn]
    weight: LabelColumn | None
    steps: dict[str, list[Any]]  # by feature: a recipe's, as they were fitted
    side_tables: dict[str, TableStatistics]
    state: list[StateStatistics]
    logs_end: str | None  # the time of the latest row in the state
    verdict: str = ""
    concerns: list[str] = field(default_factory=list)  # what the features and the splits' times show
    signals: list[Signal] = field(default_factory=list)  # the strongest first
    signal_splits: list[str] = field(default_factory=list)  # `sample_split`, and one that is held out
    time_column: str | int | None = None  # of the splits' spans
    trainer: list[str] = field(default_factory=list)  # the settings that `prepare` prints, except HugeCTR's

    def spans(self) -> dict[str, list[datetime]]:
        """Give the first time and the last of each split that has times."""
        return {
            split.name: list(map(datetime.fromisoformat, split.span)) for split in self.splits if split.span
        }
