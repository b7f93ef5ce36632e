"""The one-pass executor: the engine reads the logs itself, and carries each row's values beside its tokens."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from clickprep_core.tasks import Stage
from preproc.engines.contract import Job
from preproc.features.fused import fuse
from preproc.logs.splits import split_ranges
from preproc.pipeline.records import Encoded, Pipeline, Run, Tallies
from preproc.pipeline.vocabularies import encode_tokens
from preproc.shuffle.records import RecordLayout
from preproc.shuffle.stages import Written
from preproc.work.files import read_into
from preproc.work.stages import ShardResult
from transcode.batch import SPLITS

_MARKED_ROWS = 1 << 16  # read at a time


def fused_job(pipeline: Pipeline) -> Job | None:
    """Give the engine's job, if the plan can be fused."""
    plan = pipeline.features
    if (fused := fuse(plan, pipeline.dense_type)) is None:
        return None
    if not fused.dense.log and fused.dense_count and pipeline.source.logs[0].bad_rows.skips:
        return None  # a number that is too large is found after the bad rows have been set aside
    is_exact = plan.model_inputs[0].is_exact
    logs = tuple(
        replace(
            log,
            columns=plan.as_roles(log.columns),
            rules=replace(log.rules, is_exact=is_exact),
            marks_missing=plan.counts_unknown_rows and pipeline.writes_rows,
        )
        for log in pipeline.source.logs
    )
    return Job(replace(pipeline.source, logs=logs), fused, tuple(each.limit for each in plan.vocabularies))


def encode_in_one_pass(pipeline: Pipeline, job: Job, run: Run) -> Encoded:
    plan, source = pipeline.features, pipeline.source
    encoding, vocabularies = encode_tokens(job, pipeline, run)
    rows = source.split_rule.sizes(source.checked_rows(encoding.shards))
    layout = RecordLayout([each.statistics["cardinality"] for each in vocabularies.values()], job.features)
    shuffler = run.engine.shuffler(run.stages(sum(rows.values()), job.field_count).sizing, layout)

    def tallies(written: Written | None) -> Tallies:
        if written is None:  # dense values are tallied on their way into the shuffle
            return Tallies()
        names = [feature.name for feature in plan.dense]
        counts = written.tallies.reshape(2, -1).tolist()
        missing, clipped = (Counter(dict(zip(names, own, strict=True))) for own in counts)
        if not plan.counts_unknown_rows:
            return Tallies(missing, clipped)
        unknown = written.zero_ids - _missing_tokens(encoding.shards, rows, job.token_count, run)
        by_feature = zip((feature.name for feature in plan.categorical), unknown.T.tolist(), strict=True)
        return Tallies(missing, clipped, unknown_rows=dict(by_feature))

    return Encoded(
        plan,
        vocabularies,
        encoding.shards,
        rows,
        rows,
        encoding.parts,
        shuffler,
        tallies,
        shared_reader_rows=encoding.shared_reader_rows,
    )


def _missing_tokens(
    shards: Sequence[ShardResult], rows: Mapping[str, int], columns: int, run: Run
) -> NDArray[np.int64]:
    """Count missing tokens as [splits, columns]. Their id is that of unknown ones, so reading marked them."""
    ranges = split_ranges(rows)
    bounds = np.array([(ranges[split].start, ranges[split].stop) for split in SPLITS])
    tasks = []
    for each in shards:
        if each.report.missing_file:
            own_bounds = np.clip(bounds, 0, each.report.rows)
            tasks.append(partial(_count_marks, each.folder / each.report.missing_file, own_bounds, columns))
        bounds = bounds - each.report.rows
    return np.sum(run.engine.run(Stage.evenly("missing tokens", tasks, "tasks")), axis=0)  # type: ignore[no-any-return]


def _count_marks(path: Path, bounds: NDArray[np.int64], columns: int) -> NDArray[np.int64]:
    counts, width = np.zeros((len(SPLITS), columns), np.int64), -(-columns // 8)
    for split, (start, stop) in enumerate(bounds.tolist()):
        for first in range(start, stop, _MARKED_ROWS):
            marks = np.empty((min(_MARKED_ROWS, stop - first), width), np.uint8)
            read_into(path, first * width, marks)
            counts[split] += np.unpackbits(marks, axis=1, count=columns).sum(axis=0, dtype=np.int64)
    return counts
