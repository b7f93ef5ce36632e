"""Having an engine encode a job's tokens, and putting their vocabularies among the staged files."""

from __future__ import annotations

import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from clickprep_core.tasks import Stage
from preproc.engines.contract import Encoding, Job, RankedColumn
from preproc.features.plan import FeaturePlan, Vocabulary
from preproc.pipeline.records import Run, StagedVocabulary
from preproc.pipeline.statistics import vocabulary_statistics
from preproc.pipeline.token_streams import DerivedTokens
from preproc.vocabulary.files import Extension, write_vocabulary
from preproc.vocabulary.saved import SavedTransform
from preproc.work.receipts import ResumableTask
from preproc.work.stages import ShardReport, ShardResult, estimated_rows
from transcode.manifest import vocabulary_name
from transcode.statistics import VocabularyStatistics

_Files = dict[str, Vocabulary]  # by the name of each one's file, in the order of the job's columns


def encode_tokens(
    job: Job, plan: FeaturePlan, vocabularies: Sequence[Vocabulary], saved: SavedTransform | None, run: Run
) -> tuple[Encoding, dict[str, StagedVocabulary]]:
    """The job has a column for each of `vocabularies`. They are fitted, or taken from `saved` and perhaps extended."""
    files = {vocabulary_name(plan.slot_of(each)): each for each in vocabularies}
    if saved is None:
        encoding = _encode(job, run)
        staged = _write(encoding, job.counted_rows(encoding.shards), files, run)
    else:
        staged = _extend(job, files, saved, run) if saved.is_extended else _copy(files, saved, run)
        encoding = _encode(replace(job, saved_vocabulary=tuple(run.staging / name for name in files)), run)
    return encoding, {vocabulary.name: own for vocabulary, own in zip(vocabularies, staged, strict=True)}


def _encode(job: Job, run: Run) -> Encoding:
    if isinstance(job.source, DerivedTokens) and not estimated_rows(job.source):  # every list is empty
        results = [ShardResult(shard, ShardReport(), run.scratch.root) for shard in job.source.shards]
        return Encoding(results, [RankedColumn({}, ())] * job.token_count, ())
    return ResumableTask(run.scratch.of_job("encoding"), lambda _: run.engine.encode(job, run.scratch))()


def _write(encoding: Encoding, counted_rows: int, files: _Files, run: Run) -> list[StagedVocabulary]:
    columns = list(zip(files.items(), encoding.columns, strict=True))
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
        StagedVocabulary(
            name, done.checksum, vocabulary_statistics(own, ranked, done, counted_rows), done.digest
        )
        for ((name, own), ranked), done in zip(columns, written, strict=True)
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


def _extend(job: Job, files: _Files, saved: SavedTransform, run: Run) -> list[StagedVocabulary]:
    """The engine ranks the new logs' tokens as it would without `saved`, and those that it lacks are added."""
    if not files:
        return []
    ranked = _encode(job, run.within("ranking"))
    for part in ranked.parts:
        part.release()
    old = {name: saved.vocabularies[name]["cardinality"] - 1 - own.unknown for name, own in files.items()}
    tasks = []
    for (name, own), column in zip(files.items(), ranked.columns, strict=True):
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
