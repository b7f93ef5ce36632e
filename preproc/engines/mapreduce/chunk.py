"""A chunk: consecutive rows spilled to scratch, with tokens numbered within the chunk.

The rows file is a series of blocks. Each has a header of int64 (its size, its rows, the values' tallies, and
the bytes per id of each column), then the rows' values and each column's ids.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import to_numpy
from clickprep_core.kernels.intrinsics import copy_bytes, load32, store8, store16, store32
from clickprep_core.kernels.jit import kernel
from clickprep_core.tasks import heartbeat
from clickprep_core.text.arrow_keys import keys_of
from preproc.engines.mapreduce.shared import MAX_ID
from preproc.features.fused import FusedPlan, Rows, Values
from preproc.shuffle.host import EncodedRows
from preproc.shuffle.records import OVERRUN
from preproc.vocabulary.dictionary import Dictionary, write_dictionaries, write_dictionary
from preproc.vocabulary.table import TokenTables
from preproc.work.arena import Arena
from preproc.work.files import ScratchFile, parquet_batches
from preproc.work.receipts import TaskFolder
from preproc.work.sizing import Sizing
from preproc.work.stages import ShardReport, ShardsRead, TokenShard
from transcode.batch import packed_id_bytes


@dataclass(frozen=True)
class KernelChunk:
    path: Path
    rows: int
    features: FusedPlan
    size: int  # of the file
    dictionaries: tuple[Dictionary, ...]

    def read(self, first_ordinal: int, new_ids: Iterable[NDArray[np.int32]]) -> Iterator[EncodedRows]:
        """Yield the rows with their ids replaced. `new_ids` has a table for each column."""
        table, columns = np.concatenate([np.empty(0, np.int32), *new_ids]), len(self.dictionaries)
        bases = np.cumsum([0, *(dictionary.entries + 1 for dictionary in self.dictionaries)], dtype=np.int64)
        header = np.empty(2 + self.features.tally_count + columns, np.int64)
        tallies, widths = np.split(header[2:], [self.features.tally_count])
        body, ids = np.empty(0, np.uint8), np.empty((columns, 0), np.int32)
        offset = 0
        with ScratchFile(self.path) as file:
            while offset < self.size:
                size, rows = file.read_into(offset, header)[:2].tolist()
                if size > len(body) - OVERRUN:
                    body = np.empty(2 * size + OVERRUN, np.uint8)
                if rows > ids.shape[1]:
                    ids = np.empty((columns, rows + rows // 8), np.int32)
                file.read_into(offset + header.nbytes, body[:size])
                value_bytes = rows * self.features.value_bytes
                _replace_ids(body[value_bytes:], rows, widths, table, bases, ids)
                values = Values(body[:value_bytes].reshape(rows, self.features.value_bytes), tallies)
                yield EncodedRows(np.arange(first_ordinal, first_ordinal + rows), values, ids)
                offset += header.nbytes + size
                first_ordinal += rows
                heartbeat()


class ChunkWriter:
    """Counts the tokens of blocks, and appends their rows to a rows file."""

    def __init__(self, features: FusedPlan, tokens: int, arena: Arena, append: Callable[[Any], int]) -> None:
        self.rows = 0
        self._features, self._arena, self._append = features, arena, append
        self._tables = TokenTables.of_chunk(arena, tokens)
        self._buffers: dict[str, NDArray[Any]] = {}

    def bytes_after(self, rows: int) -> int:
        return self._tables.bytes_after(itertools.repeat(rows))

    def add(self, block: Rows) -> None:
        rows, values = block.size, block.values.bytes.reshape(-1)
        ids = self._reused("ids", len(block.keys) * rows, np.int32).reshape(len(block.keys), rows)
        self._tables.assign(block.keys, block.text, ids)
        widths = [packed_id_bytes(size) for size in self._tables.sizes]
        size = len(values) + rows * sum(widths)
        header = np.array([size, rows, *block.values.tallies, *widths], np.int64)
        packed = self._reused("packed", header.nbytes + size + OVERRUN, np.uint8)
        _pack(header, values, ids, packed)
        self._append(packed[:-OVERRUN])
        self.rows += rows

    def finish(self, task: TaskFolder, rows_name: str, dictionaries_name: str) -> KernelChunk:
        path = task.final / dictionaries_name
        with task.create(dictionaries_name) as append:
            dictionaries = write_dictionaries(self._tables.columns, append, path, self._arena)
        return KernelChunk(task.final / rows_name, self.rows, self._features, self._append(b""), dictionaries)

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

    def read() -> Iterator[Rows]:
        for number, (shard, report) in enumerate(zip(shards, counted.reports, strict=True)):
            yield from features.read(shard, report, task.draft / f"bad-{number}")

    with closing(read()) as blocks:  # type: ignore[type-var]
        block = next(blocks, None)
        while block is not None:
            # Each chunk has its own files, which go once it is shuffled.
            rows, dictionaries = f"rows-{len(counted.chunks)}", f"dictionaries-{len(counted.chunks)}"
            with task.create(rows) as append:
                writer = ChunkWriter(features, len(block.keys), Arena.of_thread("count"), append)
                while block is not None and sizing.chunk_goes_on(writer.rows, writer.bytes_after(block.size)):
                    writer.add(block)
                    block = next(blocks, None)
                counted.chunks.append(writer.finish(task, rows, dictionaries))
    return counted


def count_first_rows(chunk: KernelChunk, rows: int, task: TaskFolder) -> tuple[Dictionary, ...]:
    """Count the chunk's dictionaries again over its first rows only, as train ends inside this chunk."""
    counts = [np.zeros(dictionary.entries + 1, np.int32) for dictionary in chunk.dictionaries]
    blocks = chunk.read(0, (np.arange(len(own), dtype=np.int32) for own in counts))
    for block in itertools.takewhile(lambda block: block.ordinals[0] < rows, blocks):
        for column, ids in zip(counts, block.ids, strict=True):
            np.add.at(column, ids[: min(len(block.ordinals), rows - block.ordinals[0])], np.int32(1))
    with task.create("dictionaries") as append:
        return tuple(
            dictionary.with_counts(column, append, task.final / "dictionaries")
            for dictionary, column in zip(chunk.dictionaries, counts, strict=True)
        )


def load_vocabulary(path: Path, task: TaskFolder) -> list[Dictionary]:
    """Turn a saved vocabulary into dictionaries whose counts fall as ids rise, so that ranking gives those ids."""
    dictionaries = []
    with task.create("dictionaries") as append:
        for batch in parquet_batches(path):
            keys, text = keys_of([batch["token"]])
            counts = MAX_ID + 1 - to_numpy(batch["id"])
            target = append, task.final / "dictionaries", Arena.of_thread("load vocabulary")
            dictionaries.append(write_dictionary(keys, counts, text, *target))
    return dictionaries
