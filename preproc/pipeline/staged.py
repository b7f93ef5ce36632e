"""The stages that take logs through a FeaturePlan, up to the shuffle."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from clickprep_core.errors import InputError
from clickprep_core.tasks import SharedItems, Stage
from preproc.features.compiler import as_recipe
from preproc.features.plan import FeaturePlan, Vocabulary
from preproc.logs.accounting import check_rows
from preproc.logs.reading import ShardResult
from preproc.pipeline.assemble import AssembledPart, Assembler, count_kept
from preproc.pipeline.derive import Derived, Tallies, derive_shards
from preproc.pipeline.fit import fit_statistics
from preproc.pipeline.fused import Encoded
from preproc.pipeline.job import Run
from preproc.pipeline.pieces import Segment, cut_into_segments
from preproc.pipeline.statistics import describe_features
from preproc.pipeline.token_streams import IdRun, Resumed, group_vocabularies, store_ids, stream_job
from preproc.pipeline.vocabularies import StagedVocabulary, VocabularyFile, encode_tokens
from preproc.planning.plan import Plan
from preproc.shuffle.ragged import RaggedShuffler
from preproc.work.receipts import ResumableTask
from preproc.work.stages import Stages
from transcode.batch import SPLITS
from transcode.fingerprint import fingerprint_of
from transcode.manifest import vocabulary_name

_TEXT_BYTES_PER_FIELD = 10  # lists and long tokens count as several fields, when tasks are sized


def encode_features(planned: Plan, features: FeaturePlan, run: Run) -> Encoded:
    job = planned.job
    rows = sum(log.estimated_rows for log in job.logs)
    row_bytes = sum(log.source.size for log in job.logs) // max(rows, 1)
    stages = Stages(
        run.engine, run.scratch, run.sizing(rows, max(features.width, row_bytes // _TEXT_BYTES_PER_FIELD))
    )
    settings = features, job.reader.bad_rows
    shards, derived = stages.read_logs("derive", job.logs, partial(derive_shards, *settings), settings)
    good_rows, tallies = sum(check_rows(job, shards)), Tallies()
    for each in derived:
        tallies.add(each.tallies)
    segments = _segments(planned, features, shards, derived, stages.sizing.task_rows)
    sizes = _rows_by_split(segments, [segment.rows for segment in segments])

    counted = [segment for segment in segments if job.fit_on == "all" or segment.split == "train"]
    fitted = ResumableTask(
        run.scratch.of_job("fit"), lambda _: fit_statistics(features, counted, run.engine)
    )()
    resumed = {
        new.name: Resumed(new, old.ready_steps)
        for new, old in zip(fitted.features, features.features, strict=True)
    }
    groups = group_vocabularies(fitted)
    vocabularies: dict[str, StagedVocabulary] = {}
    ids, starts = [], []
    for number, group in enumerate(groups):
        own = _encode_group(
            planned, fitted, group, resumed, segments, len(counted), run.within(f"tokens {number}")
        )
        vocabularies |= {vocabulary.name: staged for vocabulary, staged in zip(group, own[0], strict=True)}
        ids.append(own[1])
        starts.append(own[2])

    kept = _kept_rows(fitted, segments, run)
    assembler = SharedItems([Assembler(fitted, resumed, groups, ids)])
    parts = [
        AssembledPart(assembler, segment, tuple(own[at] for own in starts), first, kept[at])
        for at, (segment, first) in enumerate(
            zip(segments, itertools.accumulate(kept, initial=0), strict=False)
        )
    ]
    cardinalities = {name: each.statistics["cardinality"] for name, each in vocabularies.items()}
    transform = as_recipe(fitted)
    overall = {
        "counted_rows": planned.counted_rows(sizes),
        "dropped_rows": good_rows - sum(sizes.values()),
        "dropped_negatives": sum(sizes.values()) - sum(kept),
    }
    return Encoded(
        schema=fitted.schema(cardinalities, tallies.longest),
        rows=_rows_by_split(segments, kept),
        parts=parts,
        shuffler=RaggedShuffler(
            stages.sizing, max(segment.piece.row_bytes for segment in segments) + 4 * fitted.width
        ),
        shards=shards,
        vocabularies=list(vocabularies.values()),
        digest=fingerprint_of(
            [each.digest for each in vocabularies.values()], transform["features"], cardinalities
        ),
        statistics=partial(describe_features, fitted, vocabularies, tallies, overall),
        transform=transform,
    )


def _segments(
    planned: Plan,
    features: FeaturePlan,
    shards: Sequence[ShardResult],
    derived: Sequence[Derived],
    most_rows: int,
) -> list[Segment]:
    pieces = [piece for each in derived for piece in each.pieces]
    if not pieces:
        raise InputError("where: no row meets all the conditions")
    if features.split is not None:
        pieces.sort(key=lambda piece: SPLITS.index(str(piece.split)))
        sizes = {split: sum(piece.rows for piece in pieces if piece.split == split) for split in SPLITS}
    else:
        log_rows = [0] * len(planned.job.logs)
        for shard, each in zip(shards, derived, strict=True):
            log_rows[shard.shard.log_index] += sum(piece.rows for piece in each.pieces)
        sizes = planned.job.split_rule.sizes(log_rows)
    return cut_into_segments(pieces, sizes, most_rows)


def _encode_group(
    planned: Plan,
    fitted: FeaturePlan,
    group: Sequence[Vocabulary],
    resumed: Mapping[str, Resumed],
    segments: Sequence[Segment],
    counted: int,
    run: Run,
) -> tuple[list[StagedVocabulary], list[IdRun], list[int]]:
    """The group's vocabularies, its ids, and the row at which each segment starts in those."""
    columns = tuple(tuple(resumed[feature.name] for feature in fitted.features_of(each)) for each in group)
    job = stream_job(columns, tuple(each.limit for each in group), segments, counted)
    files = [VocabularyFile(vocabulary_name(fitted.slot_of(each)), each.unknown) for each in group]
    encoding, staged = encode_tokens(job, files, planned.saved, run)
    for at, each in enumerate(staged):
        if "missing" in each.statistics:  # less the token that ends each segment's stream
            staged[at] = replace(
                each, statistics=each.statistics | {"missing": each.statistics["missing"] - counted}
            )
    starts = itertools.accumulate((shard.report.rows for shard in encoding.shards), initial=0)
    return (
        staged,
        store_ids(encoding.parts, run.engine, run.scratch) if planned.writes_rows else [],
        list(starts),
    )


def _kept_rows(plan: FeaturePlan, segments: Sequence[Segment], run: Run) -> list[int]:
    rows = [segment.rows for segment in segments]
    if plan.negatives is None:
        return rows
    return run.engine.run(
        Stage("negatives", [partial(count_kept, plan, segment) for segment in segments], rows)
    )


def _rows_by_split(segments: Sequence[Segment], rows: Sequence[int]) -> dict[str, int]:
    return {
        split: sum(n for each, n in zip(segments, rows, strict=True) if each.split == split)
        for split in SPLITS
    }
