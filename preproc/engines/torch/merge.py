"""Merging one range of tokens from all of a column's dictionaries into a partition of its vocabulary."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from preproc.engines.mapreduce.merge import EntryIds, Partition
from preproc.engines.mapreduce.sorted_tokens import SortedTokens
from preproc.engines.torch.devices import Devices, Stream
from preproc.engines.torch.dictionary import Dictionary, Entries
from preproc.engines.torch.tokens import MISSING, Tokens, number_tokens
from preproc.features.limits import TokenLimit
from preproc.work.receipts import TaskFolder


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
            EntryIds.write(entries.bounds, ranks, task),
            {count: n for count, n in zip(occurring.tolist(), tokens.tolist(), strict=True) if count},
        )


def match_partition(slices: Sequence[Dictionary], saved: int, devices: Devices, task: TaskFolder) -> EntryIds:
    """Give every entry the id that its token has in the first `saved` dictionaries, or 0."""
    with devices.staging() as staging:
        entries = Entries.read(slices, saved, staging)
        with devices.stream() as stream:
            _, places, ids = _add_up(entries, stream)
            [found] = stream.download(staging, ids.int()[places])
        return EntryIds.write(entries.bounds, found, task)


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
