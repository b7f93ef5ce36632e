"""Numbering and counting tokens on their way into scratch, so that pieces hold int32 and no token is hashed twice.

Numbers hold only within a chunk, which ends when its tables would outgrow the task's memory. An engine adds up the
chunks' counts and ranks the tokens, and `id_table` then gives each number's id.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import (
    batch_of,
    is_list,
    items_of,
    list_offsets,
    shaped_like,
    to_arrow,
    to_numpy,
)
from clickprep_core.kernels.intrinsics import load32, store32
from clickprep_core.kernels.jit import kernel
from preproc.engines.contract import Counts
from preproc.features.plan import FeaturePlan, Vocabulary
from preproc.pipeline.pieces import (
    DerivedChunk,
    DerivedPiece,
    PieceWriter,
    Progress,
    Segment,
    own_token_column,
    values_column,
)
from preproc.vocabulary.dictionary import CountedColumn, Dictionary, look_up, write_dictionaries
from preproc.vocabulary.table import TokenTables
from preproc.work.arena import Arena
from preproc.work.receipts import TaskFolder
from preproc.work.sizing import Sizing
from preproc.work.stages import Stages

_MOST_TOKENS = 1 << 30  # in a chunk, as its counts are int32
TokenColumns = Sequence[Sequence[str]]  # per vocabulary, its features' columns in a piece


def token_columns(progress: Progress) -> TokenColumns:
    """List the columns to number: none until all tokens are there. `[fill: median, vocab]` has to wait."""
    plan = progress.plan
    return [
        [*map(values_column, plan.features_of(each)), *map(own_token_column, plan.own_token_features(each))]
        for each in (plan.vocabularies if progress.has_tokens else ())
    ]


def _counted_columns(plan: FeaturePlan) -> TokenColumns:
    """Leave out the lists of a past, whose tokens are counted in the rows that they came from."""
    return [
        [values_column(own) for own in plan.features_of(each) if own.steps_without_past is None]
        + list(map(own_token_column, plan.own_token_features(each)))
        for each in plan.vocabularies
    ]


def write_pieces(
    batches: Iterator[pa.RecordBatch], columns: TokenColumns, sizing: Sizing, task: TaskFolder
) -> list[DerivedPiece]:
    """Write a piece for each chunk of the rows, with numbers in place of the tokens in `columns`."""
    pieces, batch = list[DerivedPiece](), next(batches, None)
    with task.create("dictionaries") as append:
        while batch is not None:
            numberer = _Numberer(columns)
            with PieceWriter(task, f"rows-{len(pieces)}") as writer:
                while batch is not None and numberer.takes(batch, sizing):
                    writer.write(numberer.numbered(batch))
                    batch = next(batches, None)
            pieces += writer.pieces(numberer.finish(append, task.final / "dictionaries"))
    return pieces


class _Numberer:
    """Numbers and counts the tokens of one chunk."""

    def __init__(self, columns: TokenColumns) -> None:
        self.rows, self._tokens = 0, [0] * len(columns)
        self._columns, self._arena = columns, Arena.of_thread("count")
        self._tables = TokenTables.of_chunk(self._arena, len(columns))

    def takes(self, batch: pa.RecordBatch, sizing: Sizing) -> bool:
        """Tell whether the chunk has room for the batch. It takes its first one, however large."""
        more = (sum(len(_strings(batch[name])) for name in own) for own in self._columns)
        goes_on = sizing.chunk_goes_on(self.rows, self._tables.bytes_after(more))
        return goes_on and sum(self._tokens) < _MOST_TOKENS

    def numbered(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        arrays = dict(zip(batch.schema.names, batch.columns, strict=True))
        for at, names in enumerate(self._columns):
            for name in names:
                numbers = self._tables.numbers_of(_strings(arrays[name]), at)
                self._tokens[at] += len(numbers)
                if isinstance(items := items_of(arrays[name]), pa.DictionaryArray):
                    of_dictionary, numbers = numbers, to_numpy(items.indices).copy()
                    look_up(of_dictionary, numbers)
                arrays[name] = shaped_like(arrays[name], to_arrow(numbers))
        self.rows += len(batch)
        return batch_of(arrays)

    def finish(self, append: Callable[[Any], int], path: Path) -> DerivedChunk:
        dictionaries = write_dictionaries(self._tables.columns, append, path, self._arena)
        return DerivedChunk(self.rows, dictionaries, tuple(self._tokens))


def _strings(column: pa.Array) -> pa.Array:
    """Give the strings that a column's tokens are, or that they point to."""
    return items.dictionary if isinstance(items := items_of(column), pa.DictionaryArray) else items


def gather_counts(
    progress: Progress, segments: Sequence[Segment], counted: Sequence[Segment], stages: Stages
) -> tuple[Counts, dict[DerivedChunk, int]]:
    """Give the counts of the `counted` segments, and how far from the end each chunk stands in them."""
    plan, names = progress.plan, _counted_columns(progress.plan)
    by_chunk: dict[DerivedChunk, list[Segment]] = {}
    for segment in counted:
        by_chunk.setdefault(segment.piece.chunk, []).append(segment)
    counts_all_columns = names == token_columns(progress)
    in_part = {
        chunk: own
        for chunk, own in by_chunk.items()
        if sum(each.rows for each in own) < chunk.rows or not counts_all_columns
    }
    recounting = [partial(_count_again, names, own) for own in in_part.values()]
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
    """Count only these segments and columns of a chunk."""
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
