"""Count and rank as a map-reduce over scratch files, with the work of every task on a device."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from preproc.engines.contract import Encoding, Job, RankedColumn
from preproc.engines.mapreduce.shared import (
    NumberedChunk,
    count_chunks,
    joined_histogram,
    require_ids_fit,
)
from preproc.engines.torch.chunk import TensorChunk
from preproc.engines.torch.count import count_first_rows, count_shards, load_vocabulary
from preproc.engines.torch.devices import Devices, Staging, Stream
from preproc.engines.torch.dictionary import Dictionary, partition
from preproc.engines.torch.ranking import (
    KeptTokens,
    match_partition,
    merge_partition,
    number_partitions,
    resolve_ids,
)
from preproc.engines.torch.reading import DenseTable
from preproc.features.fused import Values
from preproc.shuffle.host import EncodedRows
from preproc.vocabulary.dictionary import EntryIds
from preproc.work.receipts import release
from preproc.work.stages import Stages


class EncodedTensorChunk(NumberedChunk[TensorChunk]):
    def read_ids(self, staging: Staging) -> NDArray[np.int32]:
        """The id of each entry of the chunk's dictionaries."""
        ids, filled = staging.empty(self.chunk.bounds[-1], np.int32), 0
        for each in itertools.chain(*self.ids):
            filled += each.read_of(each.dictionaries - self.from_end, ids[filled:])
        return ids

    def read(self) -> Iterator[EncodedRows]:
        """For rows that the host puts together, such as those with lists."""
        host, staging = Stream(torch.device("cpu"), None), Staging(0, is_pinned=False)
        arrays = self.chunk.read(staging)
        ids = self.read_ids(staging)[self.chunk.entries(arrays, host).numpy()]
        ordinals = np.arange(self.first_ordinal, self.first_ordinal + self.rows)
        yield EncodedRows(ordinals, Values(arrays.values, self.chunk.tallies), ids)

    def release(self) -> None:
        release(self.chunk.path, *{dictionary.words.path for dictionary in self.chunk.dictionaries})


def encode_with_tensors(job: Job, stages: Stages, devices: Devices) -> Encoding:
    table = DenseTable.of(job.features.dense, devices.budget.window_bytes)
    counting = partial(count_shards, job.features, table, devices)
    count = count_chunks(job, stages, counting, partial(count_first_rows, devices))
    if job.saved_vocabulary is None:
        columns, ids = _rank(count.dictionaries, count.counted_chunks, job, stages, devices)
    else:
        columns, ids = [], _match(count.dictionaries, job, stages, devices)
    shared_reader_rows = sum(chunk.rows for chunk in count.chunks if chunk.is_from_shared_reader)
    return Encoding(count.shards, columns, count.parts(EncodedTensorChunk, ids), shared_reader_rows)


def _rank(
    by_column: list[list[Dictionary]], counted: int, job: Job, stages: Stages, devices: Devices
) -> tuple[list[RankedColumn], list[list[EntryIds]]]:
    ranges, weights = _partitioned(by_column, devices)
    merging = [
        [partial(merge_partition, slices, counted, limit, devices) for slices in own]
        for own, limit in zip(ranges, job.limits, strict=True)
    ]
    columns, ids, resolving = [], [], []
    for index, partitions in enumerate(stages.run("merge", merging, weights)):
        numberings = number_partitions(partitions, job.limits[index])
        require_ids_fit(index, sum(int(each.lengths.sum()) for each in numberings))
        histogram = joined_histogram(each.histogram for each in partitions)
        columns.append(RankedColumn(histogram, KeptTokens(numberings)))
        ids.append([each.ranks for each in partitions])
        tasks = [partial(resolve_ids, *own, devices) for own in zip(ids[-1], numberings, strict=True)]
        resolving.append(tasks if len(tasks) > 1 else [])  # a sole partition's ranks are its ids
    return columns, [new or old for new, old in zip(stages.run("number", resolving), ids, strict=True)]


def _match(
    by_column: list[list[Dictionary]], job: Job, stages: Stages, devices: Devices
) -> list[list[EntryIds]]:
    loading = [partial(load_vocabulary, path, devices) for path in job.saved_vocabulary or ()]
    [saved] = stages.run("load vocabulary", [loading])
    ranges, weights = _partitioned(
        [first + own for first, own in zip(saved, by_column, strict=True)], devices
    )
    matching = [
        [partial(match_partition, slices, len(first), devices) for slices in own]
        for first, own in zip(saved, ranges, strict=True)
    ]
    return stages.run("merge", matching, weights)


def _partitioned(
    by_column: list[list[Dictionary]], devices: Devices
) -> tuple[list[list[list[Dictionary]]], list[int]]:
    """Per column, per partition, a slice of each dictionary; and the entries in each partition."""
    ranges = [partition(own, devices.budget.partition_words) for own in by_column]
    return ranges, [sum(len(each.entries) for each in slices) for slices in itertools.chain(*ranges)]
