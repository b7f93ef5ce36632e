"""Numbering and counting tokens on their way into scratch, so that pieces hold int32 and no token is hashed twice.

Numbers hold only within a chunk, which ends when its tables would outgrow the task's memory. An engine adds up the
chunks' counts and ranks the tokens, and `id_table` then gives each number's id.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import is_list, items_of, list_offsets, shaped_like, to_arrow, to_numpy
from clickprep_core.kernels.intrinsics import load32, store32
from clickprep_core.kernels.jit import kernel
from clickprep_core.text.arrow_keys import keys_of
from preproc.engines.contract import Counts
from preproc.features.plan import FeaturePlan, Vocabulary
from preproc.pipeline.pieces import (
    DerivedChunk,
    DerivedPiece,
    PartlyAppliedFeature,
    PieceWriter,
    Segment,
    values_column,
)
from preproc.vocabulary.dictionary import CountedColumn, Dictionary, write_dictionaries
from preproc.vocabulary.table import TokenTables
from preproc.work.arena import Arena
from preproc.work.receipts import TaskFolder
from preproc.work.sizing import Sizing, group_by_size
from preproc.work.stages import Stages

_STEP = 1 << 15  # tokens whose keys stay in the cache between the table's passes
_MOST_TOKENS = 1 << 30  # in a chunk, as its counts are int32
TokenColumns = Sequence[Sequence[str]]  # per vocabulary, its features' columns in a piece


def token_columns(plan: FeaturePlan) -> TokenColumns:
    """Give none while any tokens wait for statistics, as those of `[fill: median, vocab]` do."""
    features = [plan.features_of(vocabulary) for vocabulary in plan.vocabularies]
    is_ready = not any(step.needs_fitting for own in features for each in own for step in each.steps)
    return [list(map(values_column, own)) for own in features] if is_ready else []


def write_pieces(
    batches: Iterator[pa.RecordBatch], columns: TokenColumns, sizing: Sizing, task: TaskFolder
) -> list[DerivedPiece]:
    """Write a piece for each chunk of the rows, with numbers in place of the tokens in `columns`."""
    pieces, batch = list[DerivedPiece](), next(batches, None)
    with task.create("dictionaries") as append:
        while batch is not None:
            numberer, writer = _Numberer(columns), None
            with ExitStack() as stack:
                while batch is not None and numberer.takes(batch, sizing):
                    numbered = numberer.numbered(batch)
                    writer = writer or PieceWriter(task, f"rows-{len(pieces)}", numbered.schema, stack)
                    writer.write(numbered)
                    batch = next(batches, None)
            assert writer  # a chunk takes its first batch, however large
            pieces.append(writer.piece(numberer.finish(append, task.final / "dictionaries")))
    return pieces


class _Numberer:
    """The tables of one chunk."""

    def __init__(self, columns: TokenColumns) -> None:
        self.rows, self._tokens = 0, [0] * len(columns)
        self._columns, self._arena = columns, Arena.of_thread("count")
        self._tables = TokenTables.of_chunk(self._arena, len(columns))

    def takes(self, batch: pa.RecordBatch, sizing: Sizing) -> bool:
        more = (sum(len(items_of(batch[name])) for name in own) for own in self._columns)
        goes_on = sizing.chunk_goes_on(self.rows, self._tables.bytes_after(more))
        return goes_on and sum(self._tokens) < _MOST_TOKENS

    def numbered(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
        for at, names in enumerate(self._columns):
            for name in names:
                numbers = self._numbers(items_of(arrays[name]), at)
                arrays[name] = shaped_like(arrays[name], to_arrow(numbers))
        self.rows += len(batch)
        return pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays))

    def finish(self, append: Callable[[Any], int], path: Path) -> DerivedChunk:
        dictionaries = write_dictionaries(self._tables.columns, append, path, self._arena)
        return DerivedChunk(self.rows, dictionaries, tuple(self._tokens))

    def _numbers(self, tokens: pa.Array, table: int) -> NDArray[np.int32]:
        numbers = np.empty(len(tokens), np.int32)
        for start in range(0, len(tokens), _STEP):
            keys, text = keys_of([tokens[start : start + _STEP]])
            self._tables.assign(keys[None], text, numbers[None, start : start + _STEP], table)
        self._tokens[table] += len(tokens)
        return numbers


def number_late(
    plan: FeaturePlan, features: Sequence[PartlyAppliedFeature], segments: Sequence[Segment], stages: Stages
) -> list[DerivedPiece]:
    """Write the rows again, now that `features`, those with a vocabulary, can give their tokens."""
    groups = group_by_size([segment.rows for segment in segments], stages.sizing.task_rows)
    work = partial(_number_late, features, token_columns(plan), stages.sizing)
    [pieces] = stages.run("number tokens", [[partial(work, segments[group]) for group in groups]])
    return list(itertools.chain(*pieces))


def _number_late(
    features: Sequence[PartlyAppliedFeature],
    columns: TokenColumns,
    sizing: Sizing,
    segments: Sequence[Segment],
    task: TaskFolder,
) -> list[DerivedPiece]:
    def with_tokens(batch: pa.RecordBatch) -> pa.RecordBatch:
        arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
        arrays |= {values_column(each.feature): each.values(batch)[0] for each in features}
        return pa.RecordBatch.from_arrays(list(arrays.values()), list(arrays))

    batches = (with_tokens(batch) for segment in segments for batch in segment.read())
    return write_pieces(batches, columns, sizing, task)


def gather_counts(
    plan: FeaturePlan, segments: Sequence[Segment], counted: Sequence[Segment], stages: Stages
) -> tuple[Counts, dict[DerivedChunk, int]]:
    """Give the counts of the `counted` segments, and how far from the end each chunk stands in them."""
    by_chunk: dict[DerivedChunk, list[Segment]] = {}
    for segment in counted:
        by_chunk.setdefault(segment.piece.chunk, []).append(segment)
    in_part = {chunk: own for chunk, own in by_chunk.items() if sum(each.rows for each in own) < chunk.rows}
    recounting = [partial(_count_again, token_columns(plan), own) for own in in_part.values()]
    recounted = dict(zip(in_part, stages.run("count train", [recounting])[0], strict=True))
    chunks = list(dict.fromkeys([*by_chunk, *(segment.piece.chunk for segment in segments)]))
    as_counted, columns, tokens = [recounted.get(chunk, chunk) for chunk in chunks], [], []
    for at, vocabulary in enumerate(plan.vocabularies):
        columns.append(
            CountedColumn([each.dictionaries[at] for each in as_counted], len(by_chunk), vocabulary.limit)
        )
        tokens.append(sum(each.tokens[at] for each in as_counted[: len(by_chunk)]))
    return Counts(columns, tokens), {chunk: len(chunks) - at for at, chunk in enumerate(chunks)}


def _count_again(columns: TokenColumns, segments: Sequence[Segment], task: TaskFolder) -> DerivedChunk:
    """Count only these segments of a chunk."""
    dictionaries = segments[0].piece.chunk.dictionaries
    counts = [np.zeros(1 + each.entries, np.int32) for each in dictionaries]
    for segment in segments:
        for batch in segment.read(list(itertools.chain(*columns))):
            for own, names in zip(counts, columns, strict=True):
                for name in names:
                    np.add.at(own, to_numpy(items_of(batch[name])), np.int32(1))
    with task.create("dictionaries") as append:
        copies = tuple(
            each.with_counts(own, append, task.final / "dictionaries")
            for each, own in zip(dictionaries, counts, strict=True)
        )
    return DerivedChunk(sum(each.rows for each in segments), copies, tuple(int(own.sum()) for own in counts))


def id_table(vocabulary: Vocabulary, dictionary: Dictionary, ranks: NDArray[np.int32]) -> NDArray[np.int32]:
    """Give each number's id. That of a token which the vocabulary lacks has all its bits flipped."""
    ids = vocabulary.ids_of(ranks, dictionary.tokens()) if vocabulary.unknown else ranks
    table = np.where(ranks == 0, ~ids, ids)
    table[0] = 0
    return table


def look_up_ids(table: NDArray[np.int32], numbers: pa.Array) -> tuple[Any, NDArray[np.bool_]]:
    """Give the ids of a column of numbers or of lists, and which rows have a token that the vocabulary lacks."""
    items = to_numpy(items_of(numbers))
    offsets = list_offsets(numbers) if is_list(numbers.type) else np.arange(len(items) + 1, dtype=np.int32)
    ids, is_unknown = np.empty(len(items), np.int32), np.empty(len(numbers), bool)
    _look_up(table, items, offsets, ids, is_unknown)
    return shaped_like(numbers, ids), is_unknown


@kernel
def _look_up(
    table: NDArray[Any],
    numbers: NDArray[Any],
    offsets: NDArray[Any],
    ids: NDArray[Any],
    is_unknown: NDArray[Any],
) -> None:
    for row in range(len(is_unknown)):
        flips = 0
        for at in range(load32(offsets, 4 * row), load32(offsets, 4 * row + 4)):
            entry = load32(table, 4 * load32(numbers, 4 * at))
            flipped = -(entry >> 31)
            store32(ids, 4 * at, entry ^ flipped)
            flips |= flipped
        is_unknown[row] = flips != 0
