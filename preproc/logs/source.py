"""A job's logs as a source of rows, and what reading them adds up to: rows per log, and skipped rows."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from clickprep_core.errors import InputError
from clickprep_core.remote import forget_listings
from clickprep_core.tasks import Runner
from preproc.logs.log import Log, Shard
from preproc.logs.splits import SplitRule
from preproc.logs.unpacking import unpacking
from preproc.work.scratch import Scratch
from preproc.work.stages import ShardResult


@dataclass(frozen=True)
class LogSource:
    """Train holds the lowest ordinals, and the other splits follow: see `split_rule.sizes`."""

    logs: tuple[Log, ...]
    split_rule: SplitRule
    fit_on: str = "all"
    max_bad_share: float = 0

    @property
    def shards(self) -> list[Shard]:
        return [Shard(each, index) for index, each in enumerate(self.logs)]

    def unpacked(
        self, shards: Sequence[Shard], runner: Runner, scratch: Scratch
    ) -> AbstractContextManager[Callable[[Shard], Shard]]:
        return unpacking(shards, runner, scratch)

    def counted_rows(self, results: Sequence[ShardResult]) -> int:
        return self.fitted_rows(self.split_rule.sizes(self.checked_rows(results)))

    def fitted_rows(self, sizes: Mapping[str, int]) -> int:
        """Count the rows that are fitted on, given those of each split."""
        return sizes["train"] if self.fit_on == "train" else sum(sizes.values())

    def checked_rows(self, results: Sequence[ShardResult]) -> list[int]:
        """Give the good rows per log. Too many skipped rows, or an empty day or text file, is an error."""
        log_rows = self.per_log(results, "rows")
        bad = sum(each.report.bad_rows for each in results)
        if bad > self.max_bad_share * (bad + sum(log_rows)):
            first = next(_bad_rows(results))
            raise InputError(
                f"{first['file']}:{first['line']}: {first['reason']}; {bad} of {bad + sum(log_rows)} rows are bad, "
                f"more than the {self.max_bad_share * 100:g}% that may be skipped (see --max-bad-share)"
            )
        day_rows = self.per_day(log_rows)
        for each, rows in zip(self.logs, log_rows, strict=True):
            if not day_rows[each.day] or (not rows and each.day is None and not each.reader.may_be_empty):
                empty = each.day or "the file"
                raise InputError(f"{each.source.name}: {empty} is empty: it holds no good rows")
        return log_rows

    def per_log(self, results: Sequence[ShardResult], figure: str) -> list[int]:
        """Add up one of the reports' figures."""
        totals = [0] * len(self.logs)
        for each in results:
            totals[each.shard.log_index] += getattr(each.report, figure)
        return totals

    def require_unchanged(self) -> None:
        forget_listings()
        for each in self.logs:
            if each.source.has_changed():
                raise InputError(
                    f"{each.source.name}: changed while it was being read; run again once it is complete"
                )

    def per_day(self, log_rows: Sequence[int]) -> dict[str | None, int]:
        totals: Counter[str | None] = Counter()
        for each, rows in zip(self.logs, log_rows, strict=True):
            totals[each.day] += rows
        return totals


def save_bad_rows(shards: Sequence[ShardResult], path: Path) -> None:
    with path.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(row) + "\n" for row in _bad_rows(shards))


def _bad_rows(shards: Sequence[ShardResult]) -> Iterator[dict[str, Any]]:
    lines_before: Counter[int] = Counter()
    for each in shards:
        if each.report.bad_rows_file is not None:
            with (each.folder / each.report.bad_rows_file).open(encoding="utf-8") as file:
                for row in map(json.loads, file):
                    line = row["line"] + lines_before[each.shard.log_index]
                    yield {"file": each.shard.log.source.name, **row, "line": line}
        lines_before[each.shard.log_index] += each.report.lines
