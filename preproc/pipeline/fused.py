"""A job's rows once they have their ids, ready to be shuffled and written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from preproc.engines.contract import StoredPart
from preproc.logs.accounting import check_rows
from preproc.logs.reading import ShardResult
from preproc.pipeline.job import Run
from preproc.pipeline.vocabularies import StagedVocabulary, VocabularyFile, encode_tokens
from preproc.planning.plan import Plan
from preproc.shuffle.records import RecordLayout
from preproc.shuffle.shuffler import HostShuffler, Shuffler, ShufflingEngine
from transcode.batch import Schema
from transcode.fingerprint import fingerprint_of
from transcode.manifest import vocabulary_name


@dataclass(frozen=True)
class Encoded:
    schema: Schema
    rows: dict[str, int]  # per split
    parts: Sequence[StoredPart]
    shuffler: Shuffler
    shards: Sequence[ShardResult]
    vocabularies: Sequence[StagedVocabulary]
    digest: str  # equal digests mean that ids stand for the same things
    statistics: Callable[[NDArray[np.int64] | None], dict[str, Any]]  # given the shuffle's tallies, if it ran
    transform: dict[str, Any] | None = None
    shared_reader_rows: int | None = None


def encode_directly(planned: Plan, run: Run) -> Encoded:
    """For the role flags: the engine reads the logs, and carries each row's values beside its tokens."""
    job, names = planned.job, planned.layout.names()
    files = [VocabularyFile(vocabulary_name(index)) for index in range(job.token_count)]
    encoding, vocabularies = encode_tokens(job, files, planned.saved, run)
    log_rows = check_rows(job, encoding.shards)
    cardinalities = [each.statistics["cardinality"] for each in vocabularies]
    layout = RecordLayout(cardinalities, job.features)
    shuffler: Shuffler = HostShuffler(run.sizing(sum(log_rows), job.field_count), layout)
    if isinstance(run.engine, ShufflingEngine):
        shuffler = run.engine.shuffler(layout)

    def statistics(tallies: NDArray[np.int64] | None) -> dict[str, Any]:
        dense = (
            [] if tallies is None else zip(names["numerical"], *tallies.reshape(2, -1).tolist(), strict=True)
        )
        tokens = zip(names["categorical"], vocabularies, strict=True)
        return {
            "counted_rows": planned.counted_rows(job.split_rule.sizes(log_rows)),
            "dense": [dict(zip(("column", "missing", "clipped"), own, strict=True)) for own in dense],
            "tokens": [{"column": name, **each.statistics} for name, each in tokens],
        }

    return Encoded(
        schema=Schema.with_default_names(job.features.dense_count, cardinalities),
        rows=job.split_rule.sizes(log_rows),
        parts=encoding.parts,
        shuffler=shuffler,
        shards=encoding.shards,
        vocabularies=vocabularies,
        digest=fingerprint_of([each.digest for each in vocabularies]),
        statistics=statistics,
        shared_reader_rows=encoding.shared_reader_rows,
    )
