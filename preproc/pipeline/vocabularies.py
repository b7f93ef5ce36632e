"""Having an engine encode a job's tokens, and putting their vocabularies among the staged files."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from clickprep_core.checksum import Checksum
from clickprep_core.tasks import Stage
from preproc.engines.contract import Encoding
from preproc.job import Job
from preproc.logs.accounting import check_rows
from preproc.pipeline.job import Run
from preproc.pipeline.statistics import token_statistics
from preproc.vocabulary.files import write_vocabulary
from preproc.vocabulary.saved import SavedVocabulary


@dataclass(frozen=True)
class VocabularyFile:
    """Where a token column's vocabulary goes."""

    name: str  # within the dataset
    unknown: int = 0  # the ids after 0 that no token has


@dataclass(frozen=True)
class StagedVocabulary:
    name: str
    checksum: Checksum
    statistics: dict[str, Any]
    digest: str | None = None  # of its tokens, unless it is a copy


def encode_tokens(
    job: Job, files: Sequence[VocabularyFile], saved: SavedVocabulary | None, run: Run
) -> tuple[Encoding, list[StagedVocabulary]]:
    if saved is None:
        return _fit(job, files, run)
    staged = (
        _extend(job, files, saved, run)
        if saved.is_extended
        else [_copy(file.name, saved, run) for file in files]
    )
    return run.encode(replace(job, saved_vocabulary=tuple(run.staging / file.name for file in files))), staged


def _fit(job: Job, files: Sequence[VocabularyFile], run: Run) -> tuple[Encoding, list[StagedVocabulary]]:
    encoding = run.encode(job)
    counted_rows = job.counted_rows(check_rows(job, encoding.shards))
    columns = list(zip(files, encoding.columns, job.limits, strict=True))
    tasks = [
        partial(write_vocabulary, run.staging / file.name, own.kept, 1 + file.unknown)
        for file, own, _ in columns
    ]
    kept = [
        sum(n for count, n in own.histogram.items() if count >= limit.min_count) for _, own, limit in columns
    ]
    written = run.engine.run(Stage("vocabulary", tasks, kept, "tokens")) if tasks else []
    return encoding, [
        StagedVocabulary(
            file.name,
            done.checksum,
            token_statistics(own, done, limit, file.unknown, counted_rows),
            done.digest,
        )
        for (file, own, limit), done in zip(columns, written, strict=True)
    ]


def _copy(name: str, saved: SavedVocabulary, run: Run) -> StagedVocabulary:
    (run.staging / name).parent.mkdir(exist_ok=True)
    shutil.copyfile(saved.folder / name, run.staging / name)
    statistics = {
        key: value for key, value in saved.tables[name].items() if key in ("cardinality", "generations")
    }
    return StagedVocabulary(name, saved.manifest.files[name], statistics)


def _extend(
    job: Job, files: Sequence[VocabularyFile], saved: SavedVocabulary, run: Run
) -> list[StagedVocabulary]:
    """The engine ranks the new logs' tokens as it would without `saved`, and those that it lacks are added."""
    from preproc.vocabulary.extending import Extension  # loads much of Arrow

    if not files:
        return []
    ranked = run.within("ranking").encode(job)
    for part in ranked.parts:
        part.release()
    old = [saved.tables[file.name]["cardinality"] - 1 - file.unknown for file in files]
    tasks = []
    for file, column, limit, tokens in zip(files, ranked.columns, job.limits, old, strict=True):
        room = None if limit.max_tokens is None else limit.max_tokens - tokens
        extension = Extension(saved.folder / file.name, column.kept, room)
        tasks.append(
            partial(extension.write, run.staging / file.name, 1 + file.unknown, run.engine.task_bytes // 2)
        )
    staged = []
    for file, tokens, done in zip(
        files, old, run.engine.run(Stage("extend", tasks, [1] * len(tasks), "columns")), strict=True
    ):
        statistics = {
            "cardinality": 1 + file.unknown + done.tokens,
            "new_tokens": done.tokens - tokens,
            "generations": [*saved.tables[file.name].get("generations", [tokens]), done.tokens - tokens],
        }
        staged.append(StagedVocabulary(file.name, done.checksum, statistics, done.digest))
    return staged
