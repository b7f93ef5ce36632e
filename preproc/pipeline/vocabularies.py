"""Having an engine rank a job's tokens, and putting their vocabularies among the staged files."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TypeVar

from clickprep_core.tasks import Stage
from preproc.engines.contract import Counts, Encoding, Job, RankedColumn, Ranking
from preproc.features.plan import FeaturePlan, Vocabulary
from preproc.pipeline.records import Run, StagedVocabulary
from preproc.pipeline.statistics import vocabulary_statistics
from preproc.vocabulary.files import Extension, write_vocabulary
from preproc.vocabulary.saved import SavedTransform
from preproc.work.scratch import Scratch
from transcode.manifest import vocabulary_name
from transcode.statistics import VocabularyStatistics

_Files = dict[str, Vocabulary]  # by the name of each one's file, in the order of the job's columns
_Ranked = TypeVar("_Ranked", Encoding, Ranking)
_Saved = tuple[Path, ...] | None  # a vocabulary file for each column


def encode_tokens(
    job: Job, plan: FeaturePlan, saved: SavedTransform | None, run: Run
) -> tuple[Encoding, dict[str, StagedVocabulary]]:
    """For a job of one pass."""

    def encode(files: _Saved, scratch: Scratch) -> Encoding:
        return run.engine.encode(replace(job, saved_vocabulary=files), scratch)

    return _stage(encode, lambda done: [job.counted_rows(done.shards)] * job.token_count, plan, saved, run)


def rank_tokens(
    counts: Counts, plan: FeaturePlan, saved: SavedTransform | None, run: Run
) -> tuple[Ranking, dict[str, StagedVocabulary]]:
    """For derived rows."""

    def rank(files: _Saved, scratch: Scratch) -> Ranking:
        return run.engine.rank(replace(counts, saved_vocabulary=files), scratch)

    return (
        _stage(rank, lambda _: counts.tokens, plan, saved, run) if counts.columns else (Ranking((), ()), {})
    )


def _stage(
    rank: Callable[[_Saved, Scratch], _Ranked],
    counted_tokens: Callable[[_Ranked], Sequence[int]],
    plan: FeaturePlan,
    saved: SavedTransform | None,
    run: Run,
) -> tuple[_Ranked, dict[str, StagedVocabulary]]:
    """The plan's vocabularies are fitted, or taken from `saved` and perhaps extended."""

    def ranked(files: _Saved, scratch: Scratch) -> _Ranked:
        return run.engine.resumable(partial(rank, files, scratch), scratch)

    files = {vocabulary_name(plan.slot_of(each)): each for each in plan.vocabularies}
    if saved is None:
        result = ranked(None, run.scratch)
        staged = _write(result.columns, counted_tokens(result), files, run)
    else:
        if saved.is_extended and files:
            (candidates := ranked(None, run.scratch.within("ranking"))).release()
            staged = _extend(candidates.columns, files, saved, run)
        else:
            staged = _copy(files, saved, run)
        result = ranked(tuple(run.staging / name for name in files), run.scratch)
    return result, {each.name: own for each, own in zip(plan.vocabularies, staged, strict=True)}


def _write(
    ranked_columns: Sequence[RankedColumn], tokens: Sequence[int], files: _Files, run: Run
) -> list[StagedVocabulary]:
    columns = list(zip(files.items(), ranked_columns, strict=True))
    tasks = [
        partial(write_vocabulary, run.staging / name, ranked.kept, 1 + own.unknown)
        for (name, own), ranked in columns
    ]
    kept = [
        sum(tokens for count, tokens in ranked.histogram.items() if count >= own.limit.min_count)
        for (_, own), ranked in columns
    ]
    written = run.engine.run(Stage("vocabulary", tasks, kept, "tokens")) if tasks else []
    return [
        StagedVocabulary(name, done.checksum, vocabulary_statistics(own, ranked, done, counted), done.digest)
        for ((name, own), ranked), done, counted in zip(columns, written, tokens, strict=True)
    ]


def _copy(files: _Files, saved: SavedTransform, run: Run) -> list[StagedVocabulary]:
    staged = []
    for name in files:
        (run.staging / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(saved.folder / name, run.staging / name)
        old = saved.vocabularies[name]
        statistics = VocabularyStatistics(cardinality=old["cardinality"])
        if "generations" in old:
            statistics["generations"] = old["generations"]
        staged.append(StagedVocabulary(name, saved.manifest.files[name], statistics))
    return staged


def _extend(
    candidates: Sequence[RankedColumn], files: _Files, saved: SavedTransform, run: Run
) -> list[StagedVocabulary]:
    """`candidates` are the new logs' tokens, ranked as without `saved`. Those that it lacks are added."""
    old = {name: saved.vocabularies[name]["cardinality"] - 1 - own.unknown for name, own in files.items()}
    tasks = []
    for (name, own), column in zip(files.items(), candidates, strict=True):
        room = None if own.limit.max_tokens is None else own.limit.max_tokens - old[name]
        extension = Extension(saved.folder / name, column.kept, room)
        tasks.append(
            partial(extension.write, run.staging / name, 1 + own.unknown, run.engine.task_bytes // 2)
        )
    staged = []
    written = run.engine.run(Stage("extend", tasks, [1] * len(tasks), "columns"))
    for (name, own), done in zip(files.items(), written, strict=True):
        added = done.tokens - old[name]
        generations = [*saved.vocabularies[name].get("generations", [old[name]]), added]
        statistics = VocabularyStatistics(
            cardinality=1 + own.unknown + done.tokens, new_tokens=added, generations=generations
        )
        staged.append(StagedVocabulary(name, done.checksum, statistics, done.digest))
    return staged
