"""Count and rank as a map-reduce over the store, with the work of every task on a device."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from clickprep_core.text.dialect import Columns
from clickprep_core.text.reader import block_rows
from preproc.engines.contract import Encoding, Job, RankedColumn
from preproc.engines.mapreduce.shared import NumberedChunk, count_chunks, joined_histogram, require_ids_fit
from preproc.engines.torch.chunk import TensorChunk
from preproc.engines.torch.count import count_first_rows, count_shards, load_vocabulary
from preproc.engines.torch.devices import Device, to_host
from preproc.engines.torch.dictionary import Dictionary, StoredIds, find_cuts
from preproc.engines.torch.parsing import Parse
from preproc.engines.torch.ranking import (
    KeptTokens,
    match_partition,
    merge_partition,
    number_partitions,
    resolve_ids,
)
from preproc.engines.torch.reading import DeviceReader
from preproc.engines.torch.store import Store
from preproc.features.fused import Values
from preproc.shuffle.host import EncodedRows
from preproc.work.stages import Stages


@dataclass(frozen=True)
class EncodedTensorChunk(NumberedChunk[TensorChunk, StoredIds]):
    store: Store

    def load(self, device: Device) -> tuple[Tensor, Tensor]:
        """Give the values as uint8 [rows, value bytes], and the ids as int32 [columns, rows]."""
        stored = [each.of_dictionary(self.from_end) for each in itertools.chain(*self.ids)]
        ids = self.store.load(stored, torch.int32, device)
        entries = self.chunk.load_entries(self.store, device)
        values = self.chunk.load_values(self.store, device)
        with device.turn:
            return values, ids[entries]

    def read(self) -> Iterator[EncodedRows]:
        """For a stream of tokens, whose ids the host puts in order."""
        with self.store.devices.borrow() as device:
            (values, ids), tallies = self.load(device), self.chunk.tallies
            step = block_rows(Columns(tokens=tuple(range(len(ids)))))
            for start in range(0, self.rows, step):
                own = slice(start, min(start + step, self.rows))
                ordinals = self.first_ordinal + np.arange(own.start, own.stop)
                yield EncodedRows(ordinals, Values(to_host(values[own]), tallies), to_host(ids[:, own]))
                tallies = np.zeros_like(tallies)

    def release(self) -> None:
        dictionaries = (array for each in self.chunk.dictionaries for array in each.arrays)
        self.store.release([*self.chunk.row_arrays, *dictionaries])


def encode_with_tensors(job: Job, stages: Stages, parse: Parse, store: Store) -> Encoding:
    counting = partial(count_shards, DeviceReader(job.features, parse, store.devices), job.token_count, store)
    count = count_chunks(job, stages, counting, partial(count_first_rows, store))
    stages.scratch.require_as_before("chunks", [chunk.rows for chunk in count.chunks])
    if job.saved_vocabulary is None:
        columns, ids = _rank(count.dictionaries, count.counted_chunks, job, stages, store)
    else:
        columns, ids = [], _match(count.dictionaries, job, stages, store)
    parts = count.parts(partial(EncodedTensorChunk, store=store), ids)
    return Encoding(count.shards, columns, parts, sum(chunk.shared_reader_rows for chunk in count.chunks))


def _rank(
    by_column: list[list[Dictionary]], counted: int, job: Job, stages: Stages, store: Store
) -> tuple[list[RankedColumn], list[list[StoredIds]]]:
    ranges, weights = _partitioned(by_column, stages, store)
    merging = [
        [partial(merge_partition, slices, counted, limit, store) for slices in own]
        for own, limit in zip(ranges, job.limits, strict=True)
    ]
    columns, ids, resolving = [], [], []
    for index, partitions in enumerate(stages.run("merge", merging, weights)):
        numberings = number_partitions(partitions, job.limits[index])
        require_ids_fit(index, sum(int(each.lengths.sum()) for each in numberings))
        histogram = joined_histogram(each.histogram for each in partitions)
        columns.append(RankedColumn(histogram, KeptTokens(numberings)))
        ids.append([each.ranks for each in partitions])
        tasks = [partial(resolve_ids, *own, store) for own in zip(ids[-1], numberings, strict=True)]
        resolving.append(tasks if len(tasks) > 1 else [])  # a sole partition's ranks are its ids
    return columns, [new or old for new, old in zip(stages.run("number", resolving), ids, strict=True)]


def _match(
    by_column: list[list[Dictionary]], job: Job, stages: Stages, store: Store
) -> list[list[StoredIds]]:
    loading = [partial(load_vocabulary, path, store) for path in job.saved_vocabulary or ()]
    [saved] = stages.run("load vocabulary", [loading])
    joined = [first + own for first, own in zip(saved, by_column, strict=True)]
    ranges, weights = _partitioned(joined, stages, store)
    matching = [
        [partial(match_partition, slices, len(first), store) for slices in own]
        for first, own in zip(saved, ranges, strict=True)
    ]
    return stages.run("merge", matching, weights)


def _partitioned(
    by_column: list[list[Dictionary]], stages: Stages, store: Store
) -> tuple[list[list[list[Dictionary]]], list[int]]:
    """Per column, per partition, a slice of each dictionary; and the entries in each partition."""
    cutting = []
    for column in by_column:
        partitions = -(-sum(len(each.words) for each in column) // store.devices.budget.partition_words)
        partitions = min(partitions, sum(each.entries for each in column))  # a few tokens may be huge
        cutting.append([partial(find_cuts, column, partitions, store)] if partitions > 1 else [])
    ranges = []
    for column, cuts in zip(by_column, stages.run("cut", cutting), strict=True):
        slices = zip(*map(Dictionary.split, column, cuts[0]), strict=True) if cuts else [column]
        ranges.append([list(own) for own in slices if not cuts or any(each.entries for each in own)])
    return ranges, [sum(each.entries for each in slices) for slices in itertools.chain(*ranges)]
