"""The tasks that make dictionaries: from logs, from part of a chunk, and from a saved vocabulary."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from clickprep_core.arrow_arrays import to_numpy
from clickprep_core.text.arrow_keys import keys_of
from preproc.engines.mapreduce.chunk import Chunk, ChunkWriter
from preproc.engines.mapreduce.dictionary import Dictionary, write_dictionary
from preproc.engines.mapreduce.shared import MAX_ID
from preproc.features.fused import FusedPlan, Rows
from preproc.vocabulary.files import read_vocabulary
from preproc.work.arena import Arena
from preproc.work.receipts import TaskFolder
from preproc.work.shards import ShardReport, TokenShard
from preproc.work.sizing import Sizing
from preproc.work.stages import ShardsRead


def count_shards(
    features: FusedPlan, sizing: Sizing, shards: Sequence[TokenShard], task: TaskFolder
) -> ShardsRead[Chunk]:
    """Parse the text, once. A chunk ends when its tables would outgrow the task's memory."""
    counted = ShardsRead[Chunk]([ShardReport() for _ in shards], [])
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


def count_first_rows(chunk: Chunk, rows: int, task: TaskFolder) -> tuple[Dictionary, ...]:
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
        for batch in read_vocabulary(path):
            keys, text = keys_of([batch["token"]])
            counts = MAX_ID + 1 - to_numpy(batch["id"])
            target = append, task.final / "dictionaries", Arena.of_thread("load vocabulary")
            dictionaries.append(write_dictionary(keys, counts, text, *target)[0])
    return dictionaries
