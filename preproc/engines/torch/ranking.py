"""Merging ranges of tokens from a column's dictionaries, and ranking those that are kept.

Partitions are ranges of tokens in byte order, and ties are broken by bytes. So the ids run through the counts
from the highest down, and within one count through the partitions in turn.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from clickprep_core.arrow_arrays import to_arrow, to_numpy
from preproc.engines.mapreduce.ranking import Partition, SortedTokens
from preproc.engines.torch.devices import Devices, Stream
from preproc.engines.torch.dictionary import MISSING, Dictionary, Entries, Tokens, number_tokens
from preproc.features.limits import TokenLimit
from preproc.vocabulary.dictionary import EntryIds
from preproc.work.receipts import TaskFolder

_BATCH_TOKENS, _BATCH_BYTES = 1 << 19, 16 << 20


def merge_partition(
    slices: Sequence[Dictionary], counted: int, limit: TokenLimit, devices: Devices, task: TaskFolder
) -> Partition:
    with devices.staging() as staging:
        entries = Entries.read(slices, counted, staging)
        with devices.stream() as stream:
            ranks, counts, offsets, text, occurring, tokens = stream.download(
                staging, *_rank(entries, limit, stream)
            )
        return Partition(
            SortedTokens.write(counts, offsets, text, 12 * len(counts) + len(text), task),
            EntryIds.write(entries.bounds, [ranks], task),
            {count: n for count, n in zip(occurring.tolist(), tokens.tolist(), strict=True) if count},
        )


def match_partition(slices: Sequence[Dictionary], saved: int, devices: Devices, task: TaskFolder) -> EntryIds:
    """Give every entry the id that its token has in the first `saved` dictionaries, or 0."""
    with devices.staging() as staging:
        entries = Entries.read(slices, saved, staging)
        with devices.stream() as stream:
            _, places, ids = _add_up(entries, stream)
            [found] = stream.download(staging, ids.int()[places])
        return EntryIds.write(entries.bounds, [found], task)


def _rank(entries: Entries, limit: TokenLimit, stream: Stream) -> tuple[Tensor, ...]:
    """Each entry's rank; the kept tokens' counts, offsets and text; and the histogram's counts and tokens."""
    distinct, places, totals = _add_up(entries, stream)
    kept = (totals >= limit.min_count).nonzero().view(-1)
    counts, order = totals[kept].sort(descending=True, stable=True)  # ties stay in the order of their bytes
    counts, kept = counts[: limit.max_tokens], kept[order[: limit.max_tokens]]
    ranks = torch.zeros_like(totals, dtype=torch.int32)
    ranks[kept] = torch.arange(1, len(kept) + 1, dtype=torch.int32, device=stream.device)
    return ranks[places], counts, *distinct.take(kept).spelled(), *torch.unique(totals, return_counts=True)


def _add_up(entries: Entries, stream: Stream) -> tuple[Tokens, Tensor, Tensor]:
    """The distinct tokens in order, each entry's place among them, and their counts; 0 for the missing token."""
    [places], distinct, occurrences, _ = number_tokens(entries.tokens(stream), 1, len(entries.counts))
    totals = torch.zeros_like(occurrences).index_add_(0, places, stream.upload(entries.counts).long())
    totals[:1].masked_fill_(distinct.words[:1] == MISSING, 0)
    return distinct, places, totals


@dataclass(frozen=True)
class Numbering:
    """The ids of a partition's kept tokens: a run of consecutive ids for each count, highest count first."""

    kept: SortedTokens
    firsts: NDArray[np.int64]  # each run's first id
    lengths: NDArray[np.int64]

    def tokens_below(self, id: int) -> int:
        return int(np.clip(id - self.firsts, 0, self.lengths).sum())


def number_partitions(partitions: Sequence[Partition], limit: TokenLimit) -> list[Numbering]:
    runs = [
        (-count, at, tokens)
        for at, partition in enumerate(partitions)
        for count, tokens in partition.histogram.items()
        if count >= limit.min_count
    ]
    _, owners, lengths = np.array(sorted(runs), np.int64).reshape(-1, 3).T
    firsts = np.cumsum(lengths) - lengths + 1
    if limit.max_tokens is not None:
        lengths = np.clip(limit.max_tokens + 1 - firsts, 0, lengths)
    return [
        Numbering(each.kept, firsts[owners == at], lengths[owners == at])
        for at, each in enumerate(partitions)
    ]


def resolve_ids(ranks: EntryIds, numbering: Numbering, devices: Devices, task: TaskFolder) -> EntryIds:
    """Turn a partition's ranks into ids."""
    bounds, entry_ranks = ranks.read_all()
    tokens, lengths = int(numbering.lengths.sum()), numbering.lengths
    shifts = numbering.firsts - (np.cumsum(lengths) - lengths)  # from a place in the partition to an id
    with devices.staging() as staging:
        with devices.stream() as stream:
            ids = torch.zeros(numbering.kept.tokens + 1, dtype=torch.int32, device=stream.device)
            by_place = stream.upload(shifts).repeat_interleave(stream.upload(lengths), output_size=tokens)
            ids[1 : 1 + tokens] = by_place + torch.arange(tokens, device=stream.device)
            [entry_ids] = stream.download(staging, ids[stream.upload(entry_ranks)])
        return EntryIds.write(bounds, [entry_ids], task)


@dataclass(frozen=True)
class KeptTokens:
    """`token` and `count` in id order. Any range of ids is one slice of every partition."""

    numberings: Sequence[Numbering]

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        first, last = 1, sum(int(each.lengths.sum()) for each in self.numberings)
        while first <= last:
            count = _BATCH_TOKENS
            while count > 1 and _text_bytes(self.numberings, first, first + count) > _BATCH_BYTES:
                count //= 2
            slices = [
                each.kept.read(each.tokens_below(first), each.tokens_below(first + count))
                for each in self.numberings
            ]
            batch = slices[0]
            if len(slices) > 1:
                [batch] = pa.Table.from_batches(slices).combine_chunks().to_batches()
                batch = batch.take(to_arrow(np.argsort(-to_numpy(batch["count"]), kind="stable")))
            yield batch
            first += count


def _text_bytes(numberings: Sequence[Numbering], first: int, stop: int) -> int:
    return sum(
        each.kept.text_before(each.tokens_below(stop)) - each.kept.text_before(each.tokens_below(first))
        for each in numberings
    )
