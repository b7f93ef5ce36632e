"""The tasks that make dictionaries: from logs, from part of a chunk, and from a saved vocabulary."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import string_offsets, to_numpy
from clickprep_core.text.arrow_keys import arrow_tokens
from preproc.engines.torch.chunk import ROW_BYTES, DeviceRows, TensorChunk
from preproc.engines.torch.devices import Device
from preproc.engines.torch.dictionary import Dictionary, NewDictionaries, entry_bounds
from preproc.engines.torch.reading import DeviceReader
from preproc.engines.torch.store import Store
from preproc.engines.torch.tokens import Text, Tokens, number_tokens
from preproc.features.fused import Rows
from preproc.vocabulary.files import first_id
from preproc.work.files import parquet_batches
from preproc.work.receipts import TaskFolder
from preproc.work.sizing import cut_by_size
from preproc.work.stages import ShardReport, ShardsRead, TokenShard

_PADDING_BYTES = 8  # at most, when a token becomes whole words


class _HostRows(NamedTuple):
    """Rows from the shared reader, on their way to the device."""

    values: NDArray[np.uint8]
    lengths: NDArray[np.int32]  # [rows, tokens]
    text: NDArray[np.uint8]  # row after row
    tallies: NDArray[np.int64]  # [pieces, tallies]

    @property
    def size(self) -> int:
        """At most, as DeviceRows."""
        word_bytes = len(self.text) + _PADDING_BYTES * self.lengths.size
        return self.values.size + word_bytes + ROW_BYTES * len(self.values)


_Piece = TypeVar("_Piece", _HostRows, DeviceRows)


def count_shards(
    reader: DeviceReader, columns: int, store: Store, shards: Sequence[TokenShard], task: TaskFolder
) -> ShardsRead[TensorChunk]:
    """Rows gather on the device until they make a chunk. The larger that is, the fewer entries there are to merge."""
    counted, budget = ShardsRead[TensorChunk]([ShardReport() for _ in shards], []), store.devices.budget

    def read(device: Device) -> Iterator[DeviceRows | Rows]:
        for number, (shard, report) in enumerate(zip(shards, counted.reports, strict=True)):
            yield from reader.read(shard, report, task.draft / f"bad-{number}", device)

    with store.devices.borrow() as device, closing(read(device)) as items:  # type: ignore[type-var]
        for pieces in _groups(_on_device(items, budget.window_bytes, device), budget.held_bytes):
            name = str(len(counted.chunks))
            counted.chunks.append(TensorChunk.count(pieces, columns, name, store, device, task))
    return counted


def count_first_rows(store: Store, chunk: TensorChunk, rows: int, task: TaskFolder) -> tuple[Dictionary, ...]:
    """The chunk's dictionaries as counted over its first rows: train ends inside this chunk."""
    bounds = entry_bounds(chunk.dictionaries).tolist()
    with store.devices.borrow() as device:
        entries = chunk.load_entries(store, device)
        with device.turn:
            counted = torch.bincount(entries[:, :rows].reshape(-1), minlength=bounds[-1]).int()
        counts = store.put(counted, "counts", device, task, made_from=chunk.row_arrays)
    spans = zip(chunk.dictionaries, itertools.pairwise(bounds), strict=True)
    return tuple(each._replace(counts=counts.cut(*span)) for each, span in spans)


def load_vocabulary(path: Path, store: Store, task: TaskFolder) -> list[Dictionary]:
    """A saved vocabulary as dictionaries that hold ranks in place of counts."""
    dictionaries: list[Dictionary] = []
    unknown = first_id(path) - 1
    with store.devices.borrow() as device:
        for batch in parquet_batches(path):
            offsets, ids = string_offsets(batch["token"]), to_numpy(batch["id"]).astype(np.int64) - unknown
            text, lengths = np.frombuffer(batch["token"].buffers()[2], np.uint8), np.diff(offsets)
            for own in cut_by_size(lengths + _PADDING_BYTES, store.devices.budget.held_bytes):
                tokens = _upload(text[offsets[own.start] : offsets[own.stop]].copy(), lengths[own], device)
                with device.turn:
                    numbered = number_tokens(tokens, 1)
                    numbered.counts[numbered.entries[0]] = device.tensor(ids[own])
                    new = NewDictionaries.of(numbered)
                    del tokens, numbered
                dictionaries += new.put(str(len(dictionaries)), store, device, task)
    return dictionaries


def _on_device(items: Iterable[DeviceRows | Rows], room: int, device: Device) -> Iterator[DeviceRows]:
    """Upload the shared reader's small blocks, as many at a time as fit in `room`."""
    runs: Iterator[tuple[type, Iterator[Any]]] = itertools.groupby(items, type)
    for kind, run in runs:
        if kind is DeviceRows:
            yield from run
            continue
        for pieces in _groups((piece for block in run for piece in _cut(block, room)), room):
            rows = _HostRows(*map(np.concatenate, zip(*pieces, strict=True)))
            tokens = _upload(rows.text, rows.lengths.reshape(-1), device)
            values = device.upload(rows.values).view(rows.values.shape)
            yield DeviceRows(values, tokens, rows.tallies.sum(0), is_from_shared_reader=True)


def _cut(block: Rows, room: int) -> Iterator[_HostRows]:
    """The block's rows in pieces that fit. They outlast it, as its tokens are copied and its values are new."""
    rows, columns = block.size, len(block.keys)
    strings = arrow_tokens(block.keys[:, :rows].T.ravel().copy(), block.text)
    offsets, text = string_offsets(strings), np.frombuffer(strings.buffers()[2], np.uint8)
    lengths, row_offsets = np.diff(offsets).reshape(rows, columns), offsets[np.arange(rows + 1) * columns]
    values, tallies = block.values
    row_bytes = np.diff(row_offsets) + values.shape[1] + _PADDING_BYTES * columns + ROW_BYTES
    for own in cut_by_size(row_bytes, room):
        own_text = text[row_offsets[own.start] : row_offsets[own.stop]]
        yield _HostRows(values[own], lengths[own], own_text, tallies[None])
        tallies = np.zeros_like(tallies)  # the first piece has taken them


def _groups(pieces: Iterable[_Piece], room: int) -> Iterator[list[_Piece]]:
    """Group consecutive pieces that fit in `room` together."""
    held: list[_Piece] = []
    size = 0
    for piece in pieces:
        if held and size + piece.size > room:
            yield held
            held, size = [], 0
        held.append(piece)
        size += piece.size
    if held:
        yield held


def _upload(text: NDArray[np.uint8], lengths: NDArray[np.int32], device: Device) -> Tokens:
    """Give the tokens that lie end to end in `text`."""
    uploaded, sizes = device.upload(text), device.upload(lengths).view(torch.int32)
    with device.turn:
        return Text(uploaded).tokens(sizes.cumsum(0) - sizes, sizes, int(lengths.max(initial=0)))
