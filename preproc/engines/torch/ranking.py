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
from preproc.engines.torch.devices import Device
from preproc.engines.torch.dictionary import Dictionary, StoredIds, entry_bounds, load_tokens
from preproc.engines.torch.store import Store
from preproc.engines.torch.tokens import MISSING, Tokens, number_tokens
from preproc.features.limits import TokenLimit
from preproc.work.receipts import TaskFolder

_BATCH_TOKENS, _BATCH_BYTES = 1 << 19, 16 << 20


def merge_partition(
    slices: Sequence[Dictionary], counted: int, limit: TokenLimit, store: Store, task: TaskFolder
) -> Partition[StoredIds]:
    """Only the first `counted` dictionaries are added up."""
    with store.devices.borrow() as device:
        entries = _load(slices, counted, store, device)
        with device.turn:
            ranks, counts, offsets, text, histogram = _rank(*_add_up(*entries), limit)
            del entries
        kept = SortedTokens.write(counts, offsets, text, len(text), task, device.download)
        return Partition(kept, _store_ids(ranks, slices, store, device, task), histogram)


def match_partition(slices: Sequence[Dictionary], saved: int, store: Store, task: TaskFolder) -> StoredIds:
    """Give every entry the id that its token has in the first `saved` dictionaries, or 0."""
    with store.devices.borrow() as device:
        entries = _load(slices, saved, store, device)
        with device.turn:
            _, places, ids = _add_up(*entries)
            found = ids.int()[places]
        return _store_ids(found, slices, store, device, task)


def _load(slices: Sequence[Dictionary], counted: int, store: Store, device: Device) -> tuple[Tokens, Tensor]:
    """Give the tokens of all entries, and the counts of those in the first `counted` dictionaries."""
    counts = store.load([each.counts for each in slices[:counted]], torch.int32, device)
    return load_tokens(slices, store, device), counts


def _store_ids(
    ids: Tensor, slices: Sequence[Dictionary], store: Store, device: Device, task: TaskFolder
) -> StoredIds:
    sources = (array for each in slices for array in each.arrays)
    return StoredIds(store.put(ids, "ids", device, task, made_from=sources), entry_bounds(slices))


def _add_up(tokens: Tokens, counts: Tensor) -> tuple[Tokens, Tensor, Tensor]:
    """The distinct tokens in order, each entry's place among them, and their counts; 0 for the missing token."""
    [places], distinct, occurrences, _ = number_tokens(tokens, 1)
    totals = torch.zeros_like(occurrences).index_add_(0, places[: len(counts)], counts.long())
    totals[:1].masked_fill_(distinct.words[:1] == MISSING, 0)
    return distinct, places, totals


def _rank(
    distinct: Tokens, places: Tensor, totals: Tensor, limit: TokenLimit
) -> tuple[Tensor, Tensor, Tensor, Tensor, dict[int, int]]:
    """Each entry's rank; the kept tokens' counts, offsets and text; and the histogram."""
    kept = (totals >= limit.min_count).nonzero().view(-1)
    counts, order = totals[kept].sort(descending=True, stable=True)  # ties stay in the order of their bytes
    counts, kept = counts[: limit.max_tokens], kept[order[: limit.max_tokens]]
    ranks = torch.zeros_like(totals, dtype=torch.int32)
    ranks[kept] = torch.arange(1, len(kept) + 1, dtype=torch.int32, device=kept.device)
    histogram = dict(torch.stack(torch.unique(totals, return_counts=True), 1).tolist())
    histogram.pop(0, None)  # tokens that were not counted
    return ranks[places], counts, *distinct.take(kept).spelled(), histogram


@dataclass(frozen=True)
class Numbering:
    """The ids of a partition's kept tokens: a run of consecutive ids for each count, highest count first."""

    kept: SortedTokens
    firsts: NDArray[np.int64]  # each run's first id
    lengths: NDArray[np.int64]

    def tokens_below(self, id: int) -> int:
        return int(np.clip(id - self.firsts, 0, self.lengths).sum())


def number_partitions(partitions: Sequence[Partition[StoredIds]], limit: TokenLimit) -> list[Numbering]:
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


def resolve_ids(ranks: StoredIds, numbering: Numbering, store: Store, task: TaskFolder) -> StoredIds:
    """Turn a partition's ranks into ids."""
    tokens, lengths = int(numbering.lengths.sum()), numbering.lengths
    shifts = numbering.firsts - (np.cumsum(lengths) - lengths)  # from a place in the partition to an id
    with store.devices.borrow() as device:
        entry_ranks = store.load([ranks.ids], torch.int32, device)
        with device.turn:
            ids = entry_ranks.new_zeros(numbering.kept.tokens + 1)
            by_place = device.tensor(shifts).repeat_interleave(device.tensor(lengths), output_size=tokens)
            ids[1 : 1 + tokens] = by_place + torch.arange(tokens, device=device.place)
            entry_ids = ids[entry_ranks]
        return ranks._replace(ids=store.put(entry_ids, "ids", device, task))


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
