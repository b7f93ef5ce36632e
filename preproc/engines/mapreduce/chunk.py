"""A chunk: consecutive rows spilled to scratch, with tokens numbered within the chunk.

The rows file is a series of blocks. Each has a header of int64 (its size, its rows, the values' tallies, and
the bytes per id of each column), then the rows' values and each column's ids. After the blocks
come, per column, the int32 places in the dictionary of the ids from 0.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import to_numpy
from clickprep_core.kernels.intrinsics import copy_bytes, load32, store8, store16, store32
from clickprep_core.kernels.jit import kernel
from clickprep_core.tasks import heartbeat
from clickprep_core.text.arrow_keys import keys_of
from preproc.engines.mapreduce.dictionary import Dictionary, write_dictionary
from preproc.engines.mapreduce.shared import MAX_ID
from preproc.engines.mapreduce.table import TokenTables
from preproc.features.fused import FusedPlan, Rows, Values
from preproc.shuffle.host import EncodedRows
from preproc.work.arena import Arena
from preproc.work.files import ScratchFile, parquet_batches, read_into
from preproc.work.receipts import TaskFolder
from preproc.work.sizing import Sizing
from preproc.work.stages import ShardReport, ShardsRead, TokenShard
from transcode.batch import packed_id_bytes

_OVERRUN = 4  # ids of any width are stored and loaded as four bytes


@dataclass(frozen=True)
class KernelChunk:
    path: Path
    rows: int
    features: FusedPlan
    places_offset: int
    dictionaries: tuple[Dictionary, ...]

    def read_places(self) -> NDArray[np.int32]:
        """Column after column, the place in the dictionary (from 1) of each id, and 0 for id 0."""
        return read_into(self.path, self.places_offset, np.empty(self._bases()[-1], np.int32))  # type: ignore[no-any-return]

    def by_column(self, places: NDArray[np.int32]) -> list[NDArray[np.int32]]:
        return [places[start:stop] for start, stop in pairwise(self._bases())]

    def read(self, first_ordinal: int, new_ids: NDArray[np.int32]) -> Iterator[EncodedRows]:
        """The rows with their ids replaced. `new_ids` is laid out as the places are."""
        with ScratchFile(self.path) as file:
            yield from self._read(file, first_ordinal, new_ids)

    def _read(
        self, file: ScratchFile, first_ordinal: int, new_ids: NDArray[np.int32]
    ) -> Iterator[EncodedRows]:
        bases, columns = self._bases(), len(self.dictionaries)
        header = np.empty(2 + self.features.tally_count + columns, np.int64)
        tallies, widths = np.split(header[2:], [self.features.tally_count])
        body, ids = np.empty(0, np.uint8), np.empty((columns, 0), np.int32)
        offset = 0
        while offset < self.places_offset:
            size, rows = file.read_into(offset, header)[:2].tolist()
            if size > len(body) - _OVERRUN:
                body = np.empty(2 * size + _OVERRUN, np.uint8)
            if rows > ids.shape[1]:
                ids = np.empty((columns, rows + rows // 8), np.int32)
            file.read_into(offset + header.nbytes, body[:size])
            value_bytes = rows * self.features.value_bytes
            _replace_ids(body[value_bytes:], rows, widths, new_ids, bases, ids)
            values = Values(body[:value_bytes].reshape(rows, self.features.value_bytes), tallies)
            yield EncodedRows(np.arange(first_ordinal, first_ordinal + rows), values, ids)
            offset += header.nbytes + size
            first_ordinal += rows
            heartbeat()

    def _bases(self) -> NDArray[np.int64]:
        return np.cumsum([0, *(dictionary.entries + 1 for dictionary in self.dictionaries)], dtype=np.int64)


class ChunkWriter:
    """Counts the tokens of blocks, and appends their rows to a rows file."""

    def __init__(self, features: FusedPlan, tokens: int, arena: Arena, append: Callable[[Any], int]) -> None:
        self.rows = 0
        self._features, self._arena, self._append = features, arena, append
        # The last chunk's sizes are a good guess, and save growing the tables step by step.
        expected = arena.table_sizes if len(arena.table_sizes) == tokens else [0] * tokens
        self._tables = TokenTables(arena, expected)
        self._buffers: dict[str, NDArray[Any]] = {}

    def bytes_after(self, rows: int) -> int:
        return self._arena.used + self._tables.bytes_beyond_arena(rows)

    def add(self, block: Rows) -> None:
        rows, values = block.size, block.values.bytes.reshape(-1)
        ids = self._reused("ids", len(block.keys) * rows, np.int32).reshape(len(block.keys), rows)
        self._tables.assign(block.keys, block.text, ids)
        widths = [packed_id_bytes(size) for size in self._tables.sizes]
        size = len(values) + rows * sum(widths)
        header = np.array([size, rows, *block.values.tallies, *widths], np.int64)
        packed = self._reused("packed", header.nbytes + size + _OVERRUN, np.uint8)
        _pack(header, values, ids, packed)
        self._append(packed[:-_OVERRUN])
        self.rows += rows

    def finish(
        self, path: Path, append_dictionary: Callable[[Any], int], dictionary_path: Path
    ) -> KernelChunk:
        places_offset = self._append(b"")
        dictionaries = []
        self._arena.table_sizes = self._tables.sizes
        for table in self._tables.columns:
            with self._arena.lending():
                entries = table.keys[1:], table.counts(), table.text
                dictionary, places = write_dictionary(
                    *entries, append_dictionary, dictionary_path, self._arena
                )
                self._append(places)
            dictionaries.append(dictionary)
        return KernelChunk(path, self.rows, self._features, places_offset, tuple(dictionaries))

    def _reused(self, name: str, count: int, dtype: Any) -> NDArray[Any]:
        if name not in self._buffers or len(self._buffers[name]) < count:
            self._buffers[name] = self._arena.empty(count + count // 2, dtype)
        return self._buffers[name][:count]


@kernel
def _pack(header: NDArray[Any], values: NDArray[Any], ids: NDArray[Any], packed: NDArray[Any]) -> None:
    """Lay a block out as the file holds it."""
    (columns, rows), at = ids.shape, 8 * len(header)
    copy_bytes(packed, 0, header, 0, at)
    copy_bytes(packed, at, values, 0, len(values))
    at += len(values)
    for column in range(columns):
        width, base = header[len(header) - columns + column], 4 * column * rows
        if width == 1:
            for row in range(rows):
                store8(packed, at + row, load32(ids, base + 4 * row))
        elif width == 2:
            for row in range(rows):
                store16(packed, at + 2 * row, load32(ids, base + 4 * row))
        else:
            for row in range(rows):
                store32(packed, at + width * row, load32(ids, base + 4 * row))
        at += width * rows


@kernel
def _replace_ids(
    packed: NDArray[Any],
    rows: int,
    widths: NDArray[Any],
    table: NDArray[Any],
    bases: NDArray[Any],
    ids: NDArray[Any],
) -> None:
    at = 0
    for column in range(len(widths)):
        width, base, out = widths[column], bases[column], 4 * column * ids.shape[1]
        mask = (1 << 8 * width) - 1
        for row in range(rows):
            store32(ids, out + 4 * row, load32(table, 4 * (base + (load32(packed, at) & mask))))
            at += width


def count_shards(
    features: FusedPlan, sizing: Sizing, shards: Sequence[TokenShard], task: TaskFolder
) -> ShardsRead[KernelChunk]:
    """Parse the text, once. A chunk ends when its tables would outgrow the task's memory."""
    counted = ShardsRead[KernelChunk]([ShardReport() for _ in shards], [])
    room = sizing.working_bytes * 2 // 3  # the rest is for turning a table into a dictionary

    def read() -> Iterator[Rows]:
        for number, (shard, report) in enumerate(zip(shards, counted.reports, strict=True)):
            yield from features.read(shard, report, task.draft / f"bad-{number}")

    with closing(read()) as blocks, task.create("dictionaries") as append_dictionary:  # type: ignore[type-var]
        block = next(blocks, None)
        while block is not None:
            name = f"rows-{len(counted.chunks)}"
            with task.create(name) as append:
                writer = ChunkWriter(features, len(block.keys), Arena.of_thread("count"), append)
                while block is not None and (
                    not writer.rows
                    or (writer.rows < 2 * sizing.task_rows and writer.bytes_after(block.size) <= room)
                ):
                    writer.add(block)
                    block = next(blocks, None)
                counted.chunks.append(
                    writer.finish(task.final / name, append_dictionary, task.final / "dictionaries")
                )
    return counted


def count_first_rows(chunk: KernelChunk, rows: int, task: TaskFolder) -> tuple[Dictionary, ...]:
    """The chunk's dictionaries as counted over its first rows: train ends inside this chunk."""
    counts = [np.zeros(dictionary.entries + 1, np.int32) for dictionary in chunk.dictionaries]
    blocks = chunk.read(0, chunk.read_places())
    for block in itertools.takewhile(lambda block: block.ordinals[0] < rows, blocks):
        for column, places in zip(counts, block.ids, strict=True):
            np.add.at(column, places[: min(len(block.ordinals), rows - block.ordinals[0])], np.int32(1))
    with task.create("dictionaries") as append:
        return tuple(
            dictionary.with_counts(column[1:], append, task.final / "dictionaries")
            for dictionary, column in zip(chunk.dictionaries, counts, strict=True)
        )


def load_vocabulary(path: Path, task: TaskFolder) -> list[Dictionary]:
    """A saved vocabulary as dictionaries whose counts fall as ids rise, so that ranking gives those ids."""
    dictionaries = []
    with task.create("dictionaries") as append:
        for batch in parquet_batches(path):
            keys, text = keys_of([batch["token"]])
            counts = MAX_ID + 1 - to_numpy(batch["id"])
            target = append, task.final / "dictionaries", Arena.of_thread("load vocabulary")
            dictionaries.append(write_dictionary(keys, counts, text, *target)[0])
    return dictionaries
