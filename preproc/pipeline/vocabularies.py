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
from preproc.vocabulary.files import Extension, WrittenVocabulary, write_vocabulary
from preproc.vocabulary.saved import SavedTransform
from preproc.work.scratch import Scratch
from transcode.manifest import vocabulary_name
from transcode.statistics import EXACT_COUNTS, CountHistogram, VocabularyStatistics

_Files = dict[str, Vocabulary]  # by the name of each one's file, in the order of the job's columns
_Tokens = TypeVar("_Tokens", bound=Job | Counts)
_Ranked = TypeVar("_Ranked", bound=Encoding | Ranking)


def encode_tokens(job: Job, pipeline: Pipeline, run: Run) -> tuple[Encoding, dict[str, StagedVocabulary]]:
    """Count, rank and encode the tokens of a one-pass job."""

    def counted_tokens(encoding: Encoding) -> list[int]:
        return [job.counted_rows(encoding.shards)] * job.token_count

    return _rank_and_stage(run.engine.encode, job, counted_tokens, pipeline, run)


def rank_tokens(counts: Counts, pipeline: Pipeline, run: Run) -> tuple[Ranking, dict[str, StagedVocabulary]]:
    """Rank the tokens that were counted as rows were derived."""
    if not counts.columns:
        return Ranking((), ()), {}
    return _rank_and_stage(run.engine.rank, counts, lambda _: counts.tokens, pipeline, run)


def _rank_and_stage(
    rank: Callable[[_Tokens, Scratch], _Ranked],
    tokens: _Tokens,
    counted_tokens: Callable[[_Ranked], Sequence[int]],
    pipeline: Pipeline,
    run: Run,
) -> tuple[_Ranked, dict[str, StagedVocabulary]]:
    """New vocabularies take one ranking. Saved or given ones are first staged, and then the tokens are looked up."""
    plan, saved, given = pipeline.features, pipeline.saved, pipeline.given

    def ranked(paths: tuple[Path, ...] | None, scratch: Scratch) -> _Ranked:
        return run.engine.resumable(partial(rank, replace(tokens, saved_vocabulary=paths), scratch), scratch)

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
    """Write the new files, which `columns` names. `tokens` says how many were counted, for each of `files`."""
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
            name, done.checksum, _statistics(files[name], ranked, done, counted[name]), done.digest
        )
        for (name, ranked), done in zip(columns.items(), written, strict=True)
    }


def _statistics(
    vocabulary: Vocabulary, column: RankedColumn, written: WrittenVocabulary, counted_tokens: int
) -> VocabularyStatistics:
    occurrences = sum(count * tokens for count, tokens in column.histogram.items())
    return {
        "cardinality": 1 + vocabulary.unknown + written.tokens,
        "frequency_limit": vocabulary.limit.min_count,
        "max_cardinality": vocabulary.max_cardinality,
        "distinct": sum(column.histogram.values()),
        "missing": counted_tokens - occurrences,
        "rare": occurrences - written.occurrences,
        "histogram": _binned(column.histogram),
    }


def _binned(histogram: Mapping[int, int]) -> CountHistogram:
    """Make a bin for each count up to 100, then bins from 100, 200, ..., 1000, 2000 and so on."""
    bins: dict[int, list[int]] = {}
    for count, tokens in sorted(histogram.items()):
        lowest = count if count <= EXACT_COUNTS else count - count % 10 ** (len(str(count)) - 1)
        totals = bins.setdefault(lowest, [0, 0])
        totals[0] += tokens
        totals[1] += tokens * count
    return {
        "lowest_count": list(bins),
        "tokens": [totals[0] for totals in bins.values()],
        "occurrences": [totals[1] for totals in bins.values()],
    }


def _copy(files: _Files, saved: SavedTransform, run: Run) -> dict[str, StagedVocabulary]:
    staged = {}
    for name in files:
        (run.staging / name).parent.mkdir(exist_ok=True)
        shutil.copyfile(saved.folder / name, run.staging / name)
        staged[name] = StagedVocabulary(
            name, saved.manifest.files[name], _figures_of_file(saved.vocabularies[name])
        )
    return staged


def _figures_of_file(old: VocabularyStatistics) -> VocabularyStatistics:
    """Keep the figures that are about a file, and not about the logs that it was counted over."""
    kept = {key: value for key, value in old.items() if key in ("cardinality", "generations", "given_tokens")}
    return cast(VocabularyStatistics, kept)


def _old_files(files: _Files, pipeline: Pipeline) -> dict[str, tuple[Path, VocabularyStatistics]]:
    """Find the vocabularies that are extended."""
    if saved := pipeline.saved:
        return {name: (saved.folder / name, _figures_of_file(saved.vocabularies[name])) for name in files}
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
    """Add the `candidates` that the old files lack. They are the logs' tokens, ranked without regard to those."""
    tasks = []
    for name, (path, figures) in old.items():
        cap = files[name].max_cardinality
        room = None if cap is None else cap - figures["cardinality"]
        write = Extension(path, candidates[name].kept, room).write
        tasks.append(partial(write, run.staging / name, 1 + files[name].unknown, run.engine.task_bytes // 2))
    staged = {}
    written = run.engine.run(Stage.evenly("extend", tasks, "columns"))
    for (name, (_, figures)), (done, known) in zip(old.items(), written, strict=True):
        before = figures["cardinality"] - 1 - files[name].unknown
        added = done.tokens - before
        own = figures | {"cardinality": figures["cardinality"] + added, "new_tokens": added}
        own["generations"] = [*figures.get("generations", [before]), added]
        if "given_tokens" in figures and "generations" not in figures and known is not None:
            own["matched_tokens"] = known
        staged[name] = StagedVocabulary(name, done.checksum, own, done.digest)
    return staged
