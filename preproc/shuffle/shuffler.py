"""Who moves the rows: the host's kernels, or an engine that does it on its own device."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from preproc.shuffle.gather import gather
from preproc.shuffle.records import RecordLayout, ShufflePlan
from preproc.shuffle.scatter import EncodedPart, Scattered, scatter
from preproc.work.receipts import TaskFolder
from preproc.work.sizing import Sizing, group_by_size
from transcode.batch import Batch

_INDEX_BYTES = 8  # per record, while it is sorted


class Shuffler(Protocol):
    """Moves rows to their positions through runs in scratch. The order itself is the plan's."""

    def divide(self, part_rows: Sequence[int]) -> tuple[list[slice], int]:
        """The parts that each task scatters, and the most rows in a bucket."""

    def scatter(self, parts: Sequence[Any], plan: ShufflePlan, task: TaskFolder) -> Scattered: ...

    def gather(self, runs: Sequence[Path], plan: ShufflePlan, start: int, stop: int) -> Iterator[Batch]: ...


@runtime_checkable
class ShufflingEngine(Protocol):
    """An engine that shuffles its own parts."""

    def shuffler(self, layout: RecordLayout) -> Shuffler: ...


@dataclass(frozen=True)
class HostShuffler:
    sizing: Sizing
    layout: RecordLayout

    def divide(self, part_rows: Sequence[int]) -> tuple[list[slice], int]:
        groups = group_by_size(part_rows, self.sizing.next_task_rows)
        runs = len(groups) + sum(part_rows) // self._run_rows
        return groups, max(1, self.sizing.gathered_bytes(runs) // (self.layout.size + _INDEX_BYTES))

    def scatter(self, parts: Sequence[EncodedPart], plan: ShufflePlan, task: TaskFolder) -> Scattered:
        return scatter(parts, plan, self.layout, self._run_rows, task)

    def gather(self, runs: Sequence[Path], plan: ShufflePlan, start: int, stop: int) -> Iterator[Batch]:
        return gather(runs, plan, self.layout, start, stop)

    @property
    def _run_rows(self) -> int:
        """Half of a task's memory; the rest is for reading parts."""
        return max(1, self.sizing.working_bytes // 2 // (self.layout.size + _INDEX_BYTES))
