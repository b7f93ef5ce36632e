"""The executor for any plan. It takes logs through stages over scratch files:

derive    reads and joins the logs, filters the rows, runs the steps that need nothing fitted, and numbers the tokens
split     takes the rows apart, if the split goes by time, by group or at random
fit       finds the statistics that the other steps need
(keyed)   gives `past`, `frequency` and `target` the other rows of their key; their answers may need fitting in turn
(engine)  adds up the tokens' counts, and ranks them
assemble  turns numbers into ids and runs the last steps, on the way into the shuffle
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import to_arrow, to_numpy
from clickprep_core.errors import InputError
from clickprep_core.tasks import SharedItems
from preproc.features.plan import FeaturePlan
from preproc.features.row_splits import RowSplit, TimeSplit
from preproc.features.steps.time import dates_among
from preproc.logs.source import LogSource
from preproc.logs.values import Numbers
from preproc.pipeline.assemble import AssembledPart, Assembler, all_tallies, count_kept
from preproc.pipeline.derive import Derived, derive_shards, in_sequence
from preproc.pipeline.fit import measure
from preproc.pipeline.pieces import (
    SPLIT_KEYS,
    DerivedPiece,
    PieceWriter,
    Progress,
    Segment,
    cut_into_segments,
    group_segments,
    time_column,
)
from preproc.pipeline.records import Encoded, Pipeline, Run, Tallies, open_tables
from preproc.pipeline.rounds import Rounds
from preproc.pipeline.tables import store_table
from preproc.pipeline.token_numbers import gather_counts
from preproc.pipeline.vocabularies import rank_tokens
from preproc.shuffle.ragged import RaggedShuffler
from preproc.work.receipts import TaskFolder
from preproc.work.stages import ShardResult, Stages, estimated_rows
from transcode.batch import SPLITS

_TEXT_BYTES_PER_FIELD = 10  # lists and long tokens count as several fields, when tasks are sized


def encode_in_stages(pipeline: Pipeline, run: Run) -> Encoded:
    plan, source = pipeline.features, pipeline.source
    rows = estimated_rows(source)
    stored_bytes = sum(log.source.size for log in source.logs) // max(rows, 1)
    stages = run.stages(rows, max(plan.width, stored_bytes // _TEXT_BYTES_PER_FIELD))
    settings = plan, pipeline.tables, pipeline.dense_type
    derive = partial(derive_shards, *settings, stages.sizing)
    shards, derived = stages.read("derive", source, derive, settings)
    source.checked_rows(shards)
    tallies = Tallies()
    for each in derived:
        tallies.add(each.tallies)
    derived = in_sequence(derived)
    pieces, sizes = _pieces_by_split(pipeline, shards, derived, stages)
    ends = [end for end in (plan.logs_end, *(each.latest for each in derived)) if end is not None]
    rounds = Rounds(
        pipeline,
        Progress.as_derived(replace(plan, logs_end=max(ends, default=None))),
        cut_into_segments(pieces, sizes, stages.sizing.task_rows),
        [Segment(piece, 0, piece.rows, "", 0) for each in derived for piece in each.dropped],
        tallies,
    )
    times = _times_by_split(plan, rounds.segments, stages)
    rounds.run(sizes, stages, run.staging)
    fitted, segments = rounds.progress.plan, rounds.segments
    tables = [store_table(name, table, run.staging) for name, table in open_tables(pipeline.tables).items()]

    counts, from_end = gather_counts(rounds.progress, segments, rounds.fitted_segments, stages)
    ranking, vocabularies = rank_tokens(counts, pipeline, run)
    kept = _kept_rows(fitted, segments, stages)
    assembler = SharedItems([Assembler(rounds.progress, ranking.ids)])
    parts = [
        AssembledPart(assembler, segment, from_end[segment.piece.chunk], first, rows)
        for segment, rows, first in zip(segments, kept, itertools.accumulate(kept, initial=0), strict=False)
    ]
    row_bytes = max(segment.piece.row_bytes for segment in segments) + 4 * fitted.width
    # Where rows keep their order, long lists side by side would swell one bucket.
    cuts = [
        part.first_ordinal + end * part.rows // part.segment.rows
        for part in parts
        for end in part.segment.heavy_batch_ends(row_bytes)
    ]
    return Encoded(
        fitted,
        vocabularies,
        shards,
        split_rows={split: sizes[split] for split in source.split_rule.order},
        rows=_rows_by_split(source, parts),
        parts=parts,
        shuffler=RaggedShuffler(stages.sizing, row_bytes),
        bucket_cuts=cuts,
        tallies=partial(all_tallies, fitted, tallies),
        longest=tallies.longest,
        keyed_files=[*tables, *rounds.states],
        times=times,
    )


def _pieces_by_split(
    pipeline: Pipeline, shards: Sequence[ShardResult], derived: Sequence[Derived], stages: Stages
) -> tuple[list[DerivedPiece], dict[str, int]]:
    """Give the rows of one split after another, and how many each has."""
    pieces = [piece for each in derived for piece in each.pieces]
    if not pieces:
        raise InputError("where: no row meets all the conditions")
    if pipeline.features.split is not None:
        pieces = _split_pieces(pipeline.features.split, pieces, stages)
        return pieces, {split: sum(each.rows for each in pieces if each.split == split) for split in SPLITS}
    log_rows = [0] * len(pipeline.source.logs)
    for shard, rows in zip(shards, (rows for each in derived for rows in each.kept_rows), strict=True):
        log_rows[shard.shard.log_index] += rows
    return pieces, pipeline.source.split_rule.sizes(log_rows)


def _split_pieces(rule: RowSplit, pieces: Sequence[DerivedPiece], stages: Stages) -> list[DerivedPiece]:
    """Give the pieces of train, then of test, then of validation. Within a split, rows keep their order."""
    firsts = itertools.accumulate((piece.rows for piece in pieces), initial=0)
    segments = [Segment(each, 0, each.rows, "", first) for each, first in zip(pieces, firsts, strict=False)]
    if isinstance(rule, TimeSplit) and rule.shares:
        fit = partial(_with_starts, rule, segments, stages)
        rule = stages.scratch.run_once("split starts", fit)
    groups = group_segments(segments, stages.sizing.task_rows)
    [results] = stages.run("split", [[partial(_split_all, rule, group) for group in groups]])
    return sorted(itertools.chain(*results), key=lambda piece: SPLITS.index(str(piece.split)))


def _with_starts(rule: TimeSplit, segments: Sequence[Segment], stages: Stages, _: TaskFolder) -> TimeSplit:
    [statistics] = measure([partial(_split_keys, rule)], [rule.wanted_ranks], segments, stages.runner)
    return rule.fitted(*statistics)


def _split_keys(rule: RowSplit, segment: Segment) -> Iterator[Numbers]:
    """Give the keys of each batch. The segment is a whole piece."""
    if rule.column is None:
        return (np.full(rows, np.nan) for rows in segment.piece.batch_rows)
    return (to_numpy(batch[SPLIT_KEYS]) for batch in segment.read([SPLIT_KEYS]))


def _splits(rule: RowSplit, segment: Segment) -> Iterator[NDArray[np.int8]]:
    ordinal = segment.first_ordinal
    for keys in _split_keys(rule, segment):
        yield rule.splits_of(keys, ordinal)
        ordinal += len(keys)


def _split_all(rule: RowSplit, segments: Sequence[Segment], task: TaskFolder) -> list[DerivedPiece]:
    return [piece for segment in segments for piece in _split(rule, segment, task)]


def _split(rule: RowSplit, segment: Segment, task: TaskFolder) -> list[DerivedPiece]:
    """In a log that is in time order most pieces lie in one split, and are not written again."""
    first, *others = {int(end) for splits in _splits(rule, segment) for end in (splits.min(), splits.max())}
    if not others:
        return [replace(segment.piece, split=SPLITS[first])]
    with ExitStack() as stack:
        name = f"rows-{segment.first_ordinal}"
        writers = {split: stack.enter_context(PieceWriter(task, f"{name}-{split}")) for split in SPLITS}
        for batch, splits in zip(segment.read(), _splits(rule, segment), strict=True):
            for index, split in enumerate(SPLITS):
                if len(rows := np.flatnonzero(splits == index)):
                    writers[split].write(batch.take(to_arrow(rows)))
    return [piece for split, writer in writers.items() for piece in writer.pieces(segment.piece.chunk, split)]


def _times_by_split(plan: FeaturePlan, segments: Sequence[Segment], stages: Stages) -> dict[str, list[int]]:
    """Find each split's first and last time, in microseconds."""
    if plan.event_time is None:
        return {}
    by_split = [[own for own in segments if own.split == split] for split in SPLITS]
    groups = [[partial(_first_and_last, time_column(plan), own) for own in each] for each in by_split]
    found = zip(SPLITS, (list(itertools.chain(*each)) for each in stages.run("times", groups)), strict=True)
    return {split: [min(times), max(times)] for split, times in found if times}


def _first_and_last(column: str, segment: Segment, _: TaskFolder) -> list[int]:
    times = (dates_among(to_numpy(batch[column])) for batch in segment.read([column]))
    return [round(float(end) * 1e6) for own in times if len(own) for end in (own.min(), own.max())]


def _kept_rows(plan: FeaturePlan, segments: Sequence[Segment], stages: Stages) -> list[int]:
    """Count the rows of each segment that `negatives` keeps."""
    if plan.negatives is None:
        return [segment.rows for segment in segments]
    return stages.run("negatives", [[partial(count_kept, plan, segment) for segment in segments]])[0]


def _rows_by_split(source: LogSource, parts: Sequence[AssembledPart]) -> dict[str, int]:
    order = source.split_rule.order
    return {split: sum(part.rows for part in parts if part.segment.split == split) for split in order}
