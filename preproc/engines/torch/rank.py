"""Ranking a column that has several partitions, from their histograms alone.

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

from clickprep_core.arrow_arrays import to_arrow, to_numpy
from preproc.engines.mapreduce.merge import EntryIds, Partition
from preproc.engines.mapreduce.sorted_tokens import SortedTokens
from preproc.engines.torch.devices import Devices
from preproc.features.limits import TokenLimit
from preproc.work.receipts import TaskFolder

_BATCH_TOKENS, _BATCH_BYTES = 1 << 19, 16 << 20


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
        return EntryIds.write(bounds, entry_ids, task)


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
