"""A planned job: all that an engine needs to know."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from preproc.features.fused import FusedPlan
from preproc.features.limits import TokenLimit
from preproc.logs.log import Log
from preproc.logs.reading import RowReader
from preproc.logs.splits import SplitRule


@dataclass(frozen=True)
class Job:
    """A row's ordinal is its place, from 0, among the good rows of all logs in this order.

    Train holds the lowest ordinals, then test, then validation: see `split_rule.sizes`.
    """

    logs: tuple[Log, ...]
    reader: RowReader
    split_rule: SplitRule
    limits: tuple[TokenLimit, ...]  # per token column
    fit_on: str = "all"
    max_bad_share: float = 0
    saved_vocabulary: tuple[Path, ...] | None = None  # a file per token column; then nothing is counted

    @property
    def features(self) -> FusedPlan:
        return self.reader.features

    @property
    def token_count(self) -> int:
        return len(self.limits)

    @property
    def field_count(self) -> int:
        return self.features.number_count + self.token_count

    def counted_rows(self, log_rows: list[int]) -> int:
        """How many of the first rows the vocabulary is counted over."""
        if self.saved_vocabulary is not None:
            return 0
        return self.split_rule.sizes(log_rows)["train"] if self.fit_on == "train" else sum(log_rows)
