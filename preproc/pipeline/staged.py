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
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from clickprep_core.arrow_arrays import to_numpy
from clickprep_core.errors import InputError
from clickprep_core.tasks import SharedItems
from preproc.features.plan import FeaturePlan
from preproc.features.steps.time import dates_among
from preproc.logs.source import LogSource
from preproc.pipeline.assemble import (
    CLICKS,
    CLIPPED,
    ITEMS,
    UNKNOWN_ROWS,
    AssembledPart,
    Assembler,
    count_kept,
)
from preproc.pipeline.derive import Derived, derive_shards, in_sequence
from preproc.pipeline.numbering import gather_counts
from preproc.pipeline.pieces import DerivedPiece, Progress, Segment, cut_into_segments, time_column
from preproc.pipeline.records import Encoded, Pipeline, Run, Tallies, open_tables
from preproc.pipeline.rounds import Rounds
from preproc.pipeline.split import split_pieces
from preproc.pipeline.tables import store_table
from preproc.pipeline.vocabularies import rank_tokens
from preproc.shuffle.ragged import RaggedShuffler
from preproc.shuffle.stages import Written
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
    shards, derived = stages.read(
        "derive", source, partial(derive_shards, *settings, stages.sizing), settings
    )
    source.checked_rows(shards)
    as_read = Tallies()
    for each in derived:
        as_read.add(each.tallies)
    derived = in_sequence(derived)
    pieces, sizes = _pieces_by_split(pipeline, shards, derived, stages, run)
    ends = [end for end in (plan.logs_end, *(each.latest for each in derived)) if end is not None]
    rounds = Rounds(
        pipeline,
        Progress.as_derived(replace(plan, logs_end=max(ends, default=None))),
        cut_into_segments(pieces, sizes, stages.sizing.task_rows),
        [Segment(piece, 0, piece.rows, "", 0) for each in derived for piece in each.dropped],
        as_read,
    )
    times = _times_by_split(plan, rounds.segments, stages)
    rounds.run(sizes, stages, run)
    fitted, segments = rounds.progress.plan, rounds.segments
    tables = [store_table(name, table, run.staging) for name, table in open_tables(pipeline.tables).items()]

    counts, from_end = gather_counts(rounds.progress, segments, rounds.fitted_segments, stages)
    ranking, vocabularies = rank_tokens(counts, pipeline, run)
    kept = _kept_rows(fitted, segments, stages)
    assembler = SharedItems([Assembler(rounds.progress, ranking.ids)])
    parts = [
        AssembledPart(assembler, segment, from_end[segment.piece.chunk], first, kept[at])
        for at, (segment, first) in enumerate(
            zip(segments, itertools.accumulate(kept, initial=0), strict=False)
        )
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
        split_rows=_rows_by_split(source, segments, [segment.rows for segment in segments]),
        rows=_rows_by_split(source, segments, kept),
        parts=parts,
        shuffler=RaggedShuffler(stages.sizing, row_bytes),
        bucket_cuts=cuts,
        tallies=partial(_tallies, fitted, as_read),
        longest=as_read.longest,
        keyed_files=[*tables, *rounds.states],
        times=times,
    )


def _pieces_by_split(
    pipeline: Pipeline, shards: Sequence[ShardResult], derived: Sequence[Derived], stages: Stages, run: Run
) -> tuple[list[DerivedPiece], dict[str, int]]:
    """Give the rows of one split after another, and how many each has."""
    pieces = [piece for each in derived for piece in each.pieces]
    if not pieces:
        raise InputError("where: no row meets all the conditions")
    if pipeline.features.split is not None:
        pieces = split_pieces(pipeline.features.split, pieces, stages, run)
        return pieces, {
            split: sum(piece.rows for piece in pieces if piece.split == split) for split in SPLITS
        }
    log_rows = [0] * len(pipeline.source.logs)
    for shard, rows in zip(shards, (rows for each in derived for rows in each.kept_rows), strict=True):
        log_rows[shard.shard.log_index] += rows
    return pieces, pipeline.source.split_rule.sizes(log_rows)


def _times_by_split(plan: FeaturePlan, segments: Sequence[Segment], stages: Stages) -> dict[str, list[int]]:
    """Find each split's first and last time, in microseconds."""
    if plan.dating is None:
        return {}
    by_split = [[own for own in segments if own.split == split] for split in SPLITS]
    groups = [[partial(_first_and_last, time_column(plan), own) for own in each] for each in by_split]
    found = zip(SPLITS, (list(itertools.chain(*each)) for each in stages.run("times", groups)), strict=True)
    return {split: [min(times), max(times)] for split, times in found if times}


def _first_and_last(column: str, segment: Segment, _: TaskFolder) -> list[int]:
    times = (dates_among(to_numpy(batch[column])) for batch in segment.read([column]))
    return [round(float(end) * 1e6) for own in times if len(own) for end in (own.min(), own.max())]


def _kept_rows(plan: FeaturePlan, segments: Sequence[Segment], stages: Stages) -> list[int]:
    if plan.negatives is None:
        return [segment.rows for segment in segments]
    return stages.run("negatives", [[partial(count_kept, plan, segment) for segment in segments]])[0]


def _rows_by_split(source: LogSource, segments: Sequence[Segment], rows: Sequence[int]) -> dict[str, int]:
    return {
        split: sum(n for each, n in zip(segments, rows, strict=True) if each.split == split)
        for split in source.split_rule.order
    }


def _tallies(plan: FeaturePlan, as_read: Tallies, written: Written | None) -> Tallies:
    """Add what assembling found, which is [splits, features, 4]."""
    tallies = Tallies()
    tallies.add(as_read)
    assembled = written.tallies.transpose(1, 2, 0).tolist() if written else []
    for feature, own in zip(plan.features, assembled, strict=False):
        tallies.clipped[feature.name] += sum(own[CLIPPED])
        tallies.unknown_rows[feature.name], tallies.items[feature.name] = own[UNKNOWN_ROWS], own[ITEMS]
        tallies.clicks[feature.name] = own[CLICKS]
    return tallies
