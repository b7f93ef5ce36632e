"""The stage of a RowSplit: it takes the derived pieces apart, so that each holds rows of one split."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import to_arrow, to_numpy
from preproc.features.row_splits import RowSplit, TimeSplit
from preproc.logs.values import Numbers
from preproc.pipeline.fit import measure
from preproc.pipeline.pieces import SPLIT_KEYS, DerivedPiece, PieceWriter, Segment
from preproc.pipeline.records import Run
from preproc.work.receipts import ResumableTask, TaskFolder
from preproc.work.sizing import group_by_size
from preproc.work.stages import Stages
from transcode.batch import SPLITS


def split_pieces(
    rule: RowSplit, pieces: Sequence[DerivedPiece], stages: Stages, run: Run
) -> list[DerivedPiece]:
    """Give the pieces of train, then of test, then of validation. Within a split, rows keep their order."""
    ordinals = itertools.accumulate((piece.rows for piece in pieces), initial=0)
    segments = [
        Segment(piece, 0, piece.rows, "", first) for piece, first in zip(pieces, ordinals, strict=False)
    ]
    if isinstance(rule, TimeSplit) and rule.shares:
        rule = ResumableTask(run.scratch.of_job("split starts"), partial(_fitted, rule, segments, run))()
    groups = group_by_size([piece.rows for piece in pieces], stages.sizing.task_rows)
    [results] = stages.run("split", [[partial(_split_all, rule, segments[group]) for group in groups]])
    return sorted(itertools.chain(*results), key=lambda piece: SPLITS.index(str(piece.split)))


def _fitted(rule: TimeSplit, segments: Sequence[Segment], run: Run, task: TaskFolder) -> TimeSplit:
    [statistics] = measure([rule], [partial(_keys, rule)], segments, run.engine)
    return rule.fitted(*statistics)


def _keys(rule: RowSplit, segment: Segment) -> Iterator[Numbers]:
    """For each batch of a whole piece."""
    if rule.column is None:
        return (np.full(rows, np.nan) for rows in segment.piece.batch_rows)
    return (to_numpy(batch[SPLIT_KEYS]) for batch in segment.read([SPLIT_KEYS]))


def _splits(rule: RowSplit, segment: Segment) -> Iterator[NDArray[np.int8]]:
    ordinal = segment.first_ordinal
    for keys in _keys(rule, segment):
        yield rule.splits_of(keys, ordinal)
        ordinal += len(keys)


def _split_all(rule: RowSplit, segments: Sequence[Segment], task: TaskFolder) -> list[DerivedPiece]:
    return [piece for segment in segments for piece in _split(rule, segment, task)]


def _split(rule: RowSplit, segment: Segment, task: TaskFolder) -> list[DerivedPiece]:
    """In a log that is in time order most pieces lie in one split, and are not written again."""
    first, *others = {int(end) for splits in _splits(rule, segment) for end in (splits.min(), splits.max())}
    if not others:
        return [replace(segment.piece, split=SPLITS[first])]
    writers: dict[str, PieceWriter] = {}
    with ExitStack() as stack:
        for batch, splits in zip(segment.read(), _splits(rule, segment), strict=True):
            for index, split in enumerate(SPLITS):
                if len(rows := np.flatnonzero(splits == index)):
                    if split not in writers:
                        name = f"rows-{segment.first_ordinal}-{split}"
                        writers[split] = PieceWriter(task, name, batch.schema, stack)
                    writers[split].write(batch.take(to_arrow(rows)))
    return [writer.piece(segment.piece.chunk, split) for split, writer in writers.items()]
