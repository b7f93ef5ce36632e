"""Having an engine rank a job's tokens, and putting their vocabularies among the staged files."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar, cast

from clickprep_core.tasks import Stage
from preproc.engines.contract import Counts, Encoding, Job, RankedColumn, Ranking
from preproc.features.plan import Vocabulary
from preproc.pipeline.records import Pipeline, Run, StagedVocabulary
from preproc.pipeline.statistics import vocabulary_statistics
from preproc.vocabulary.files import Extension, write_vocabulary
from preproc.vocabulary.saved import SavedTransform
from preproc.work.scratch import Scratch
from transcode.manifest import vocabulary_name
from transcode.statistics import VocabularyStatistics

_Files = dict[str, Vocabulary]  # by the name of each one's file, in the order of the job's columns
_Ranked = TypeVar("_Ranked", Encoding, Ranking)
_Saved = tuple[Path, ...] | None  # a vocabulary file for each column


def encode_tokens(job: Job, pipeline: Pipeline, run: Run) -> tuple[Encoding, dict[str, StagedVocabulary]]:
    """For a job of one pass."""

    def encode(files: _Saved, scratch: Scratch) -> Encoding:
        return run.engine.encode(replace(job, saved_vocabulary=files), scratch)

    return _stage(encode, lambda done: [job.counted_rows(done.shards)] * job.token_count, pipeline, run)


def rank_tokens(counts: Counts, pipeline: Pipeline, run: Run) -> tuple[Ranking, dict[str, StagedVocabulary]]:
    """For derived rows."""

    def rank(files: _Saved, scratch: Scratch) -> Ranking:
        return run.engine.rank(replace(counts, saved_vocabulary=files), scratch)

    return _stage(rank, lambda _: counts.tokens, pipeline, run) if counts.columns else (Ranking((), ()), {})


def _stage(
    rank: Callable[[_Saved, Scratch], _Ranked],
    counted_tokens: Callable[[_Ranked], Sequence[int]],
    pipeline: Pipeline,
    run: Run,
) -> tuple[_Ranked, dict[str, StagedVocabulary]]:
    """The plan's vocabularies are fitted, or are saved or given ones, which may be extended."""
    plan, saved, given = pipeline.features, pipeline.saved, pipeline.given

    def ranked(files: _Saved, scratch: Scratch) -> _Ranked:
        return run.engine.resumable(partial(rank, files, scratch), scratch)

    files = {vocabulary_name(plan.slot_of(each)): each for each in plan.vocabularies}
    if saved is None and not given:
        result = ranked(None, run.scratch)
        staged = _write(dict(zip(files, result.columns, strict=True)), counted_tokens(result), files, run)
    else:
        if saved and not (saved.is_extended and files):
            staged = _copy(files, saved, run)
        else:
            (candidates := ranked(None, run.scratch.within("ranking"))).release()
            columns, old = dict(zip(files, candidates.columns, strict=True)), _old_files(files, pipeline)
            new = {name: column for name, column in columns.items() if name not in old}
            staged = _write(new, counted_tokens(candidates), files, run) | _extend(columns, old, files, run)
        result = ranked(tuple(run.staging / name for name in files), run.scratch)
    return result, {own.name: staged[name] for name, own in files.items()}


def _write(
    columns: Mapping[str, RankedColumn], tokens: Sequence[int], files: _Files, run: Run
) -> dict[str, StagedVocabulary]:
    """`columns` are by the names of some of the files, and `tokens` were counted for each of all."""
    tasks = [
        partial(write_vocabulary, run.staging / name, ranked.kept, 1 + files[name].unknown)
        for name, ranked in columns.items()
    ]
    kept = [
        sum(tokens for count, tokens in ranked.histogram.items() if count >= files[name].limit.min_count)
        for name, ranked in columns.items()
    ]
    written = run.engine.run(Stage("vocabulary", tasks, kept, "tokens")) if tasks else []
    counted = dict(zip(files, tokens, strict=True))
    return {
        name: StagedVocabulary(
            name, done.checksum, vocabulary_statistics(files[name], ranked, done, counted[name]), done.digest
        )
        for (name, ranked), done in zip(columns.items(), written, strict=True)
    }


def _copy(files: _Files, saved: SavedTransform, run: Run) -> dict[str, StagedVocabulary]:
    staged = {}
    for name in files:
        (run.staging / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(saved.folder / name, run.staging / name)
        staged[name] = StagedVocabulary(name, saved.manifest.files[name], _lasting(saved.vocabularies[name]))
    return staged


def _lasting(old: VocabularyStatistics) -> VocabularyStatistics:
    """Keep the figures that are about a file, and not about the logs that it was counted over."""
    kept = {key: value for key, value in old.items() if key in ("cardinality", "generations", "given_tokens")}
    return cast(VocabularyStatistics, kept)


def _old_files(files: _Files, pipeline: Pipeline) -> dict[str, tuple[Path, VocabularyStatistics]]:
    """Find the vocabularies that are extended."""
    if saved := pipeline.saved:
        return {name: (saved.folder / name, _lasting(saved.vocabularies[name])) for name in files}
    return {
        name: (given.path, {"cardinality": 1 + own.unknown + given.tokens, "given_tokens": given.tokens})
        for name, own in files.items()
        if (given := pipeline.given.get(own.name))
    }


def _extend(
    candidates: Mapping[str, RankedColumn],
    old: Mapping[str, tuple[Path, VocabularyStatistics]],
    files: _Files,
    run: Run,
) -> dict[str, StagedVocabulary]:
    """`candidates` are the new logs' tokens, ranked as if there were no old files. Those that they lack are added."""
    tasks = []
    for name, (path, figures) in old.items():
        cap = files[name].max_cardinality
        extension = Extension(
            path, candidates[name].kept, None if cap is None else cap - figures["cardinality"]
        )
        tasks.append(
            partial(extension.write, run.staging / name, 1 + files[name].unknown, run.engine.task_bytes // 2)
        )
    staged = {}
    written = run.engine.run(Stage("extend", tasks, [1] * len(tasks), "columns"))
    for (name, (_, figures)), (done, known) in zip(old.items(), written, strict=True):
        before = figures["cardinality"] - 1 - files[name].unknown
        added = done.tokens - before
        generations = [*figures.get("generations", [before]), added]
        own = figures | {
            "cardinality": figures["cardinality"] + added,
            "new_tokens": added,
            "generations": generations,
        }
        if "given_tokens" in figures and "generations" not in figures and known is not None:
            own["matched_tokens"] = known
        staged[name] = StagedVocabulary(name, done.checksum, own, done.digest)
    return staged
