"""Ranking a column that has several partitions, without holding it in memory.

Each partition is sorted already. They are all cut at the same ranks into spans that fit in memory. A span's
first id is the number of tokens before its cuts, so spans are ranked independently.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import to_numpy
from clickprep_core.text.arrow_keys import keys_of
from preproc.engines.mapreduce.merge import EntryIds, Partition, look_up
from preproc.engines.mapreduce.sorted_tokens import SortedTokens, rank_order, write_sorted
from preproc.features.limits import TokenLimit
from preproc.work.arena import Arena
from preproc.work.files import read_into
from preproc.work.receipts import TaskFolder


@dataclass(frozen=True)
class Span:
    kept: SortedTokens
    ids_path: Path  # int32: the ids of the span's tokens, partition after partition


def choose_cuts(runs: Sequence[SortedTokens], span_bytes: int) -> NDArray[np.int64]:
    """[spans + 1, partitions]. Any partition is a random sample of the column, so one gives the quantiles."""
    largest = max(runs, key=lambda run: run.tokens)
    spans = max(1, min(largest.tokens, -(-sum(run.size for run in runs) // span_bytes)))
    ranks = largest.quantiles(spans)
    return np.array([[0, *run.places_of(ranks), run.tokens] for run in runs], np.int64).T


def rank_span(
    runs: Sequence[SortedTokens], cuts: NDArray[np.int64], limit: TokenLimit, task: TaskFolder
) -> Span:
    """`cuts` is [2, partitions]: where the span starts and stops in each run."""
    slices = [run.read(start, stop) for run, start, stop in zip(runs, *cuts.tolist(), strict=True)]
    keys, text = keys_of([piece["token"] for piece in slices])
    counts = np.concatenate([to_numpy(piece["count"]) for piece in slices])
    del slices
    before = int(cuts[0].sum())
    room = None if limit.max_tokens is None else max(limit.max_tokens - before, 0)
    order = rank_order(keys, text, counts)[:room]
    ids = Arena.of_thread("rank").zeros(len(keys), np.int32)
    ids[order] = np.arange(before + 1, before + 1 + len(order), dtype=np.int32)
    with task.create("ids") as append:
        append(ids)
    return Span(write_sorted(keys[order], text, counts[order], task), task.final / "ids")


def resolve_ids(
    partition: Partition,
    spans: Sequence[Span],
    cuts: NDArray[np.int64],
    firsts: NDArray[np.int64],
    task: TaskFolder,
) -> EntryIds:
    """Turn a partition's ranks into ids. In span s its tokens cuts[s]:cuts[s + 1] come from place firsts[s]."""
    ids = np.zeros(partition.kept.tokens + 1, np.int32)
    for span, start, stop, first in zip(spans, cuts, cuts[1:], firsts, strict=False):
        read_into(span.ids_path, 4 * int(first), ids[1 + start : 1 + stop])
    bounds, ranks = partition.ranks.read_all()
    look_up(ids, ranks)
    return EntryIds.write(bounds, ranks, task)
