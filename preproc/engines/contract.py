"""What an engine supplies: it turns tokens into ids, and runs tasks. All else is shared.

The module that an engine's record names has two functions: `check(placement)` and the context manager
`start(placement)`, which yields an Engine. If it may keep a clean copy of the logs, `copies_logs(placement)` says
when. An engine's results must be plain data (see `plain_data`), and refer only to files in the scratch folder, as a
resumed run takes them from a receipt. An engine that keeps rows elsewhere overrides `resumable`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import pyarrow as pa

from clickprep_core.errors import require_extra
from clickprep_core.tasks import Result, Runner
from preproc.engines.placement import Placement
from preproc.features.fused import FusedPlan
from preproc.features.limits import TokenLimit
from preproc.shuffle.host import EncodedPart, HostShuffler, Shuffler
from preproc.shuffle.records import RecordLayout
from preproc.vocabulary.dictionary import CountedColumn, EntryIds
from preproc.work.scratch import Scratch
from preproc.work.sizing import Sizing
from preproc.work.stages import ShardResult, TokenSource


@dataclass(frozen=True)
class Job:
    """All that an engine needs to know."""

    source: TokenSource
    features: FusedPlan  # what becomes of a row's numbers, which the engine carries beside its tokens
    limits: tuple[TokenLimit, ...]  # per token column
    saved_vocabulary: tuple[Path, ...] | None = None  # a file per token column; then nothing is counted

    @property
    def token_count(self) -> int:
        return len(self.limits)

    @property
    def field_count(self) -> int:
        return self.features.number_count + self.token_count

    def counted_rows(self, results: Sequence[ShardResult]) -> int:
        """Check what reading found, and say how many of the first rows the vocabulary is counted over."""
        rows = self.source.counted_rows(results)
        return rows if self.saved_vocabulary is None else 0


@dataclass(frozen=True)
class RankedColumn:
    histogram: dict[int, int]  # how many distinct tokens have each count, before any limit
    kept: Iterable[pa.RecordBatch]  # `token` and `count`, in id order, in modest batches


@dataclass(frozen=True)
class Encoding:
    shards: Sequence[ShardResult]  # covering the whole source, in order
    columns: Sequence[RankedColumn]  # empty with a saved vocabulary
    parts: Sequence[EncodedPart]
    # For an engine that parses most text itself, the rows that it left to the shared reader.
    shared_reader_rows: int | None = None

    def release(self) -> None:
        """Delete the rows, if only the ranks were wanted."""
        for part in self.parts:
            part.release()


@dataclass(frozen=True)
class Counts:
    """Tokens that were numbered and counted chunk by chunk, as their rows were derived."""

    columns: Sequence[CountedColumn]  # each has a dictionary for every chunk
    tokens: Sequence[int]  # per column, how many were counted, the missing ones too
    saved_vocabulary: tuple[Path, ...] | None = None  # as in a Job


@dataclass(frozen=True)
class Ranking:
    columns: Sequence[RankedColumn]  # empty with a saved vocabulary
    ids: Sequence[Sequence[EntryIds]]  # per column, what `Dictionary.ranks` takes

    def release(self) -> None:
        """Do nothing: unlike an Encoding, it holds no rows."""


class Engine(Runner, ABC):
    @property
    def sizes(self) -> tuple[object, ...]:
        """All that decides how it cuts a job. Earlier work is kept only if that was the same."""
        return self.slots, self.task_bytes

    @abstractmethod
    def encode(self, job: Job, scratch: Scratch) -> Encoding:
        """Count, rank and encode. Once rows are counted, call `job.counted_rows` before any long work."""

    @abstractmethod
    def rank(self, counts: Counts, scratch: Scratch) -> Ranking:
        """Add up the chunks' counts, and rank. A StreamingEngine does it by way of `encode`."""

    def resumable(self, work: Callable[[], Result], scratch: Scratch) -> Result:
        """Make a call of `encode` or `rank`, unless an earlier run has left its result."""
        return scratch.run_once("encoding", lambda _: work())

    def shuffler(self, sizing: Sizing, layout: RecordLayout) -> Shuffler:
        """Choose how the parts of a one-pass job are shuffled."""
        return HostShuffler(sizing, layout)


def check_engine(placement: Placement) -> None:
    """Refuse, quickly and with the remedy, an engine that cannot run here."""
    require_extra(placement.engine, *placement.kind.needs)
    _module(placement).check(placement)


def copies_logs(placement: Placement) -> bool:
    """Whether the engine keeps a clean copy of the input until it is encoded."""
    module = _module(placement)
    return hasattr(module, "copies_logs") and bool(module.copies_logs(placement))


def start_engine(placement: Placement) -> AbstractContextManager[Engine]:
    """Leaving the context stops whatever was started, and nothing of the caller's."""
    return _module(placement).start(placement)  # type: ignore[no-any-return]


def _module(placement: Placement) -> Any:
    return import_module(f"{__package__}.{placement.kind.module}")
