"""The tasks that make dictionaries: from logs, from part of a chunk, and from a saved vocabulary."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import string_offsets, to_numpy
from clickprep_core.text.arrow_keys import arrow_tokens
from preproc.engines.torch.chunk import ChunkArrays, NewChunk, TensorChunk, count_tokens
from preproc.engines.torch.devices import Devices, Staging, Stream, chunk_cost
from preproc.engines.torch.dictionary import (
    Dictionaries,
    Dictionary,
    Stored,
    Text,
    Tokens,
    dictionary_tensors,
    number_tokens,
)
from preproc.engines.torch.reading import DenseTable, read_shard
from preproc.features.fused import FusedPlan, Rows
from preproc.vocabulary.files import first_id
from preproc.work.files import parquet_batches
from preproc.work.receipts import TaskFolder
from preproc.work.sizing import cut_by_size
from preproc.work.stages import ShardReport, ShardsRead, TokenShard


class _HostRows(NamedTuple):
    """Rows from the shared reader, whose tokens are still to be counted."""

    values: NDArray[np.uint8]
    lengths: NDArray[np.int32]  # [rows, tokens]
    text: NDArray[np.uint8]  # row after row
    tallies: NDArray[np.int64]  # [pieces, tallies]

    @property
    def cost(self) -> int:
        return chunk_cost(self.lengths.size, len(self.text) + self.values.size)


def count_shards(
    features: FusedPlan, table: DenseTable, devices: Devices, shards: Sequence[TokenShard], task: TaskFolder
) -> ShardsRead[TensorChunk]:
    counted = ShardsRead[TensorChunk]([ShardReport() for _ in shards], [])
    room = devices.budget.device_bytes // 2  # rows from the shared reader wait on the host, which has less

    def read(staging: Staging) -> Iterator[NewChunk | Rows]:
        for number, (shard, report) in enumerate(zip(shards, counted.reports, strict=True)):
            yield from read_shard(
                shard, features, report, task.draft / f"bad-{number}", table, devices, staging
            )

    def write(chunk: NewChunk) -> None:
        counted.chunks.append(chunk.write(task, len(counted.chunks)))

    with devices.staging() as staging, closing(read(staging)) as items:  # type: ignore[type-var]
        groups: Iterator[tuple[type, Iterator[Any]]] = itertools.groupby(items, type)
        for kind, group in groups:
            if kind is NewChunk:
                for chunk in group:
                    write(chunk)
                continue
            pieces = (rows for block in group for rows in _cut(block, room))
            for rows in _joined(pieces, room):
                with staging.lending():
                    write(_count_host_rows(rows, devices, staging))
    return counted


def count_first_rows(
    devices: Devices, chunk: TensorChunk, rows: int, task: TaskFolder
) -> tuple[Dictionary, ...]:
    """The chunk's dictionaries as counted over its first rows: train ends inside this chunk."""
    with devices.staging() as staging, task.create("counts") as append:
        arrays = chunk.read(staging)
        with devices.stream() as stream:
            entries = chunk.entries(arrays, stream)[:, :rows].reshape(-1)
            append(*stream.download(staging, torch.bincount(entries, minlength=chunk.bounds[-1]).int()))
    counts = Stored(task.final / "counts", 0)
    return tuple(each._replace(counts=counts) for each in chunk.dictionaries)


def load_vocabulary(path: Path, devices: Devices, task: TaskFolder) -> list[Dictionary]:
    """A saved vocabulary as dictionaries that hold ranks in place of counts."""
    dictionaries: list[Dictionary] = []
    unknown = first_id(path) - 1
    with devices.staging() as staging, task.create("dictionaries") as append:
        for batch in parquet_batches(path):
            offsets, ids = string_offsets(batch["token"]), to_numpy(batch["id"]) - unknown
            text = np.frombuffer(batch["token"].buffers()[2], np.uint8)
            for start, stop in _fitting(offsets, 1, devices.budget.device_bytes):
                own, lengths = text[offsets[start] : offsets[stop]].copy(), np.diff(offsets[start : stop + 1])
                with staging.lending():
                    with devices.stream() as stream:
                        numbered = number_tokens(_upload(own, lengths[:, None], stream), 1, len(lengths))
                        numbered.counts[numbered.entries[0]] = stream.upload(ids[start:stop].astype(np.int64))
                        arrays = stream.download(staging, *dictionary_tensors(numbered))
                    dictionaries += Dictionaries(*arrays).write(append, task.final / "dictionaries")
    return dictionaries


def _cut(block: Rows, room: int) -> Iterator[_HostRows]:
    """Copies of the block's rows, in pieces that fit."""
    rows, columns = block.size, len(block.keys)
    strings = arrow_tokens(block.keys[:, :rows].T.ravel().copy(), block.text)
    offsets, text = string_offsets(strings), np.frombuffer(strings.buffers()[2], np.uint8)
    lengths, row_offsets = np.diff(offsets).reshape(rows, columns), offsets[np.arange(rows + 1) * columns]
    values, tallies = block.values
    for start, stop in _fitting(row_offsets + np.arange(rows + 1) * values.shape[1], columns, room):
        own_text = text[row_offsets[start] : row_offsets[stop]]
        yield _HostRows(values[start:stop], lengths[start:stop], own_text, tallies[None])
        tallies = np.zeros_like(tallies)  # the first piece has taken them


def _fitting(offsets: NDArray[Any], fields: int, room: int) -> Iterator[tuple[int, int]]:
    """Ranges of rows that cost no more than `room`, or are one row. `offsets` are those of the rows' text."""
    costs: Any = chunk_cost(fields, np.diff(offsets).astype(np.int64))  # type: ignore[arg-type]
    return ((rows.start, rows.stop) for rows in cut_by_size(costs, room))


def _joined(pieces: Iterable[_HostRows], room: int) -> Iterator[_HostRows]:
    held: list[_HostRows] = []
    cost = 0
    for piece in itertools.chain(pieces, [None]):
        if held and (piece is None or cost + piece.cost > room):
            yield _HostRows(*map(np.concatenate, zip(*held, strict=True)))
            held, cost = [], 0
        if piece is not None:
            held.append(piece)
            cost += piece.cost


def _count_host_rows(rows: _HostRows, devices: Devices, staging: Staging) -> NewChunk:
    count, columns = rows.lengths.shape
    with devices.stream() as stream:
        numbers, dictionaries = count_tokens(
            _upload(rows.text, rows.lengths, stream), columns, count, stream, staging
        )
    return NewChunk(ChunkArrays(rows.values, numbers), rows.tallies.sum(0), dictionaries, True)


def _upload(text: NDArray[np.uint8], lengths: NDArray[np.int32], stream: Stream) -> Tokens:
    """Tokens that lie row after row, with `lengths` [rows, columns], as column after column."""
    sizes = stream.upload(lengths).long()
    starts = sizes.view(-1).cumsum(0).view_as(sizes) - sizes
    return Text(stream.upload(text)).tokens(
        starts.T.reshape(-1), sizes.T.reshape(-1), int(lengths.max(initial=0))
    )
