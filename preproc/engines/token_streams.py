"""Ranking counted tokens on an engine that counts only rows, and so takes them as a stream of rows.

The stream has each token as often as it was counted. After those come the entries of every dictionary once
more, and their ids are the answer. Columns with equally many tokens share a job.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickprep_core.tasks import Runner, SharedItems, Stage
from clickprep_core.text.dialect import Columns
from clickprep_core.text.reader import Block, block_rows
from preproc.engines.contract import Counts, Encoding, Engine, Job, RankedColumn, Ranking
from preproc.features.fused import NoValues
from preproc.features.limits import TokenLimit
from preproc.shuffle.host import EncodedPart, require_each_row_once
from preproc.vocabulary.dictionary import HASHES, Dictionary, EntryIds, read_entries
from preproc.work.arena import Arena
from preproc.work.files import read_into
from preproc.work.receipts import TaskFolder
from preproc.work.scratch import Scratch
from preproc.work.stages import ShardReport, ShardResult


class StreamingEngine(Engine):
    def rank(self, counts: Counts, scratch: Scratch) -> Ranking:
        groups, saved = defaultdict[int, list[int]](list), counts.saved_vocabulary
        for at, tokens in enumerate(counts.tokens):
            groups[tokens].append(at)
        ranked, ids = dict[int, RankedColumn](), dict[int, EntryIds]()
        for number, (tokens, group) in enumerate(groups.items()):
            columns, own_scratch = [counts.columns[at] for at in group], scratch.within(f"tokens {number}")
            chunks = list(zip(*(column.dictionaries for column in columns), strict=True))
            counted = chunks[: columns[0].counted if saved is None and tokens else 0]
            repeated = [_ChunkTokens(own, -(-tokens // len(counted)), repeats=True) for own in counted]
            once = [_ChunkTokens(own, max(1, *(d.entries for d in own)), repeats=False) for own in chunks]
            limits = tuple(column.limit or TokenLimit(1) for column in columns)
            files = None if saved is None else tuple(saved[at] for at in group)
            job = Job(_Stream((*repeated, *once), len(repeated)), NoValues(), limits, files)
            encoding = self.resumable(partial(self.encode, job, own_scratch), own_scratch)
            ranked |= zip(group, encoding.columns, strict=False)
            ids |= zip(group, _entry_ids(encoding, len(repeated), len(group), self, own_scratch), strict=True)
        return Ranking([ranked[at] for at in sorted(ranked)], SharedItems([ids[at]] for at in sorted(ids)))


@dataclass(frozen=True)
class _ChunkTokens:
    """A TokenShard of one chunk's dictionaries. Missing tokens fill up the shorter columns."""

    dictionaries: tuple[Dictionary, ...]
    estimated_rows: int
    repeats: bool  # whether a token comes as often as it was counted, or once

    @property
    def stored_bytes(self) -> int:
        return sum(each.size for each in self.dictionaries)

    def cut(self, rows: int) -> list[_ChunkTokens]:
        return [self]

    def blocks(self, report: ShardReport, bad_rows_file: Path) -> Generator[Block]:
        columns = len(self.dictionaries)
        entries = read_entries(self.dictionaries, columns, range(HASHES), Arena("stream"))
        spans = list(itertools.starmap(slice, itertools.pairwise(entries.bounds)))
        keys = [np.append(entries.keys[own], 0) for own in spans]
        ends = [np.cumsum(entries.counts[own] if self.repeats else entries.keys[own] != 0) for own in spans]
        total = max(1, *(int(own.max(initial=0)) for own in ends))
        step = block_rows(Columns(tokens=tuple(range(columns))))
        for start in range(0, total, step):
            rows = np.arange(start, min(start + step, total))
            table = [own[end.searchsorted(rows, "right")] for own, end in zip(keys, ends, strict=True)]
            report.rows, no_numbers = report.rows + len(rows), np.empty((len(rows), 0))
            yield Block(no_numbers, no_numbers, np.array(table), entries.text, rows, [], 1, 0)


@dataclass(frozen=True)
class _Stream:
    """The TokenSource of a group of columns."""

    shards: tuple[_ChunkTokens, ...]
    counted: int  # how many of the first shards the vocabulary is counted over

    def counted_rows(self, results: Sequence[ShardResult]) -> int:
        return sum(each.report.rows for each in results[: self.counted])

    def unpacked(
        self, shards: Sequence[_ChunkTokens], runner: Runner, scratch: Scratch
    ) -> AbstractContextManager[Callable[[_ChunkTokens], _ChunkTokens]]:
        return nullcontext(lambda shard: shard)


class _IdRun(NamedTuple):
    """The ids of consecutive rows of a stream, as int32 [columns, rows] at `offset`."""

    first: int
    rows: int
    path: Path
    offset: int


def _entry_ids(
    encoding: Encoding, skipped_shards: int, columns: int, engine: Engine, scratch: Scratch
) -> list[EntryIds]:
    """Collect the ids of the rows after `skipped_shards`, by column and in order. Engines give rows in any order."""
    bounds = np.cumsum([0, *(each.report.rows for each in encoding.shards)])[skipped_shards:]
    storing = scratch.tasks("ids", (partial(_store, part, int(bounds[0])) for part in encoding.parts))
    stored = engine.run(Stage("look up", storing, [part.rows for part in encoding.parts], "tokens"))
    encoding.release()
    runs = SharedItems(sorted(itertools.chain(*stored)))
    require_each_row_once(sum(run.rows for run in runs) == bounds[-1] - bounds[0])
    joining = scratch.tasks(
        "column ids", (partial(_join, runs, at, bounds - bounds[0]) for at in range(columns))
    )
    return engine.run(Stage("order ids", joining, [1] * columns, "columns"))


def _store(part: EncodedPart, first_wanted: int, task: TaskFolder) -> list[_IdRun]:
    runs = []
    with task.create("ids") as append:
        for rows in part.read():
            wanted = np.flatnonzero(rows.ordinals >= first_wanted)
            for run in filter(len, np.split(wanted, np.flatnonzero(np.diff(rows.ordinals[wanted]) != 1) + 1)):
                offset = append(rows.ids.take(run, axis=1))
                runs.append(_IdRun(int(rows.ordinals[run[0]]), len(run), task.final / "ids", offset))
    return runs


def _join(runs: Sequence[_IdRun], column: int, bounds: NDArray[np.int64], task: TaskFolder) -> EntryIds:
    ids = (
        read_into(run.path, run.offset + 4 * column * run.rows, np.empty(run.rows, np.int32)) for run in runs
    )
    return EntryIds.write(bounds, ids, task)
