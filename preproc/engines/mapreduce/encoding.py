"""Count, rank and encode as a map-reduce over scratch files, on anything that can run tasks.

count    each task parses some shards into chunks: rows with chunk-local ids, and a dictionary per column
merge    each task adds up one range of hashes over a column's dictionaries, and sorts what is kept
rank     a column with several such partitions is ranked span by span; its ranks then become ids
encode   reading a chunk maps its local ids to final ones, on the way into the shuffle

No step shares memory between tasks, and every task's share is sized to fit its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from clickprep_core.tasks import SharedItems, Stage
from preproc.engines.contract import Counts, Encoding, Engine, Job, RankedColumn, Ranking
from preproc.engines.mapreduce.chunk import KernelChunk, count_first_rows, count_shards, load_vocabulary
from preproc.engines.mapreduce.ranking import (
    MEMORY_PER_DICTIONARY_BYTE,
    KeptTokens,
    Partition,
    SortedTokens,
    Span,
    choose_cuts,
    merge_partition,
    rank_span,
    resolve_ids,
)
from preproc.engines.mapreduce.shared import NumberedChunk, count_chunks, joined_histogram, require_ids_fit
from preproc.features.limits import TokenLimit
from preproc.shuffle.host import EncodedRows
from preproc.vocabulary.dictionary import HASHES, CountedColumn, EntryIds
from preproc.work.receipts import TaskFolder, release
from preproc.work.scratch import Scratch
from preproc.work.stages import Stages, estimated_rows


class EncodedChunk(NumberedChunk[KernelChunk, EntryIds]):
    def read(self) -> Iterator[EncodedRows]:
        columns = zip(self.chunk.dictionaries, self.ids, strict=True)
        return self.chunk.read(self.first_ordinal, (own.ranks(ids, self.from_end) for own, ids in columns))

    def release(self) -> None:
        release(self.chunk.path, *{dictionary.path for dictionary in self.chunk.dictionaries})


class KernelEngine(Engine):
    """An engine that runs the map-reduce. A subclass only says how tasks are run."""

    def encode(self, job: Job, scratch: Scratch) -> Encoding:
        stages = Stages.of(self, scratch, estimated_rows(job.source), job.field_count)
        counting = partial(count_shards, job.features, stages.sizing)
        count = count_chunks(job, stages, counting, count_first_rows)
        pairs = zip(count.dictionaries, job.limits, strict=True)
        columns = [CountedColumn(own, count.counted_chunks, limit) for own, limit in pairs]
        ranking = _add_up(columns, job.saved_vocabulary, stages)
        return Encoding(count.shards, ranking.columns, count.parts(EncodedChunk, ranking.ids))

    def rank(self, counts: Counts, scratch: Scratch) -> Ranking:
        stages = Stages.of(self, scratch, max(counts.tokens), len(counts.columns))
        return _add_up(counts.columns, counts.saved_vocabulary, stages)


def _add_up(columns: Sequence[CountedColumn], saved: Sequence[Path] | None, stages: Stages) -> Ranking:
    if saved is not None:
        [loaded] = stages.run("load vocabulary", [[partial(load_vocabulary, path) for path in saved]])
        pairs = zip(loaded, columns, strict=True)
        columns = [CountedColumn([*own, *column.dictionaries], len(own), None) for own, column in pairs]
    partitions = _merge(columns, stages)
    kept, ids = _rank(columns, partitions, stages)
    ranked = [
        RankedColumn(joined_histogram(each.histogram for each in own), KeptTokens(pieces))
        for own, pieces in zip(partitions, kept, strict=True)
    ]
    return Ranking(ranked if saved is None else (), SharedItems(ids))


def _merge(columns: Sequence[CountedColumn], stages: Stages) -> list[list[Partition[EntryIds]]]:
    groups, weights = [], []
    for column in columns:
        size = sum(12 * dictionary.entries + dictionary.text_bytes for dictionary in column.dictionaries)
        target = stages.sizing.gathered_bytes(len(column.dictionaries), MEMORY_PER_DICTIONARY_BYTE)
        count = min(max(-(-size // target), 1), HASHES)
        ranges = [range(HASHES * at // count, HASHES * (at + 1) // count) for at in range(count)]
        common = SharedItems(column.dictionaries)
        groups.append([partial(merge_partition, common, column.counted, r, column.limit) for r in ranges])
        weights += [sum(dictionary.entries for dictionary in column.dictionaries) // count] * count
    return stages.run("merge", groups, weights)


def _rank(
    columns: Sequence[CountedColumn], partitions: list[list[Partition[EntryIds]]], stages: Stages
) -> tuple[list[list[SortedTokens]], list[list[EntryIds]]]:
    """Give each column's kept tokens in id order, and its entries' ids. A sole partition's ranks are its ids."""
    kept = [[partition.kept for partition in own] for own in partitions]
    ids = [[partition.ranks for partition in own] for own in partitions]
    several = [index for index, own in enumerate(partitions) if len(own) > 1]
    cutting = []
    for index in several:
        require_ids_fit(index, sum(run.tokens for run in kept[index]))
        span_bytes = stages.sizing.gathered_bytes(len(kept[index]), MEMORY_PER_DICTIONARY_BYTE)
        cutting.append(partial(choose_cuts, kept[index], span_bytes))
    found = stages.runner.run(Stage.evenly("cut", cutting, "columns"))
    cuts = dict(zip(several, found, strict=True))
    ranking = [_rank_tasks(kept[at], cuts[at], columns[at].limit or TokenLimit(1)) for at in several]
    spans = dict(zip(several, stages.run("rank", ranking), strict=True))
    numbering = [_number_tasks(partitions[at], spans[at], cuts[at]) for at in several]
    for index, resolved in zip(several, stages.run("number", numbering), strict=True):
        kept[index], ids[index] = [span.kept for span in spans[index]], resolved
    return kept, ids


def _rank_tasks(
    runs: list[SortedTokens], cuts: NDArray[np.int64], limit: TokenLimit
) -> list[Callable[[TaskFolder], Span]]:
    common = SharedItems(runs)
    return [partial(rank_span, common, cuts[at : at + 2], limit) for at in range(len(cuts) - 1)]


def _number_tasks(
    partitions: list[Partition[EntryIds]], spans: list[Span], cuts: NDArray[np.int64]
) -> list[Callable[[TaskFolder], EntryIds]]:
    lengths = np.diff(cuts, axis=0)  # [spans, partitions]
    firsts, common = np.cumsum(lengths, axis=1) - lengths, SharedItems(spans)
    return [
        partial(resolve_ids, own, common, cuts[:, at], firsts[:, at]) for at, own in enumerate(partitions)
    ]
