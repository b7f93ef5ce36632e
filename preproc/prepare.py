"""The main job: plan, count, rank, encode, shuffle and write, publish."""

from __future__ import annotations

import json
import shutil
from dataclasses import replace
from pathlib import Path

from typing_extensions import Unpack

from clickprep_core.checksum import Checksum
from clickprep_core.messages import plural
from clickprep_core.progress import log
from feature_spec.model import SPEC_NAME
from preproc.checks import check_result
from preproc.checks.doubts import with_doubts
from preproc.engines import start_engine
from preproc.engines.contract import Engine
from preproc.logs.accounting import require_unchanged, save_bad_rows, warn_of_damage
from preproc.pipeline.fused import Encoded, encode_directly
from preproc.pipeline.job import Run
from preproc.pipeline.statistics import input_statistics
from preproc.planning.options import Paths, PrepareOptions, with_options_listed
from preproc.planning.plan import Plan
from preproc.planning.planner import planning
from preproc.shuffle.stages import Written, shuffle_and_write
from preproc.work.scratch import Scratch, scratch_folder
from transcode.batch import SPLITS, Schema
from transcode.fingerprint import fingerprint_of
from transcode.manifest import BAD_ROWS_NAME, MODEL_SIZE_NAME, Manifest, vocabulary_name
from transcode.output.sink import Sink


@with_options_listed
def prepare(
    inputs: Paths,
    output: str | Path,
    *,
    overwrite: bool = False,
    sync: bool = True,
    **options: Unpack[PrepareOptions],
) -> Manifest:
    """Turn click logs into a dataset in `output`, a folder or a URL, and return its manifest.

    `inputs` are paths, globs, URLs or tables. The keywords are the flags of `clickprep prepare`, such as
    `frequency_limit=15` and `format="parquet"`. Bad input raises InputError. A run that was cut short goes on
    where it stopped, and a finished one is not repeated. `sync=False` does not wait for the disk, so a power
    cut may damage the result.
    """
    with planning(inputs, output, options, sync=sync) as planned:
        return _checked(planned, _publish(planned, overwrite))


@with_options_listed
def fit(
    inputs: Paths,
    output: str | Path,
    *,
    overwrite: bool = False,
    sync: bool = True,
    **options: Unpack[PrepareOptions],
) -> Manifest:
    """Write only what `prepare` would fit, for `load_transform`, `vocabulary=` and `extend=`."""
    with planning(inputs, output, options, writes_rows=False, sync=sync) as planned:
        return _checked(planned, _publish(planned, overwrite))


def _checked(planned: Plan, manifest: Manifest) -> Manifest:
    folder, checked = planned.output.folder, manifest
    if folder is None:
        # The check of several labels reads rows, which is not worth a download. `inspect` makes it.
        has_one_label = len(manifest.statistics.get("labels", ())) <= 1
        folder, checked = planned.output.work, replace(manifest, labelled=manifest.labelled and has_one_label)
    for warning in check_result(folder, checked):
        log.warning(warning)
    return manifest


def _publish(planned: Plan, overwrite: bool) -> Manifest:
    sink = planned.output
    with sink.holding(planned.fingerprint, overwrite=overwrite, resumable=True) as finished:
        if finished:
            shutil.rmtree(sink.scratch, ignore_errors=True)  # left by a run that was killed as it ended
            return finished
        sink.require_free([vocabulary_name(0)])
        if planned.writes_rows:
            data_files = planned.writer(planned.schema(1), dict.fromkeys(SPLITS, 1)).data_files
            sink.require_free([SPEC_NAME, MODEL_SIZE_NAME, *data_files])
        planned.disk_need().check(sink.scratch, sink.staging)
        log.info(f"{plural(len(planned.job.logs), 'file')}: {planned.describe_columns()}")
        with scratch_folder(sink.scratch):
            with start_engine(replace(planned.placement, scratch=sink.scratch)) as engine:
                manifest = _build(planned, engine, sink)
            manifest = with_doubts(manifest, planned, sink.staging)
            sink.commit(manifest)
        return manifest


def _build(planned: Plan, engine: Engine, sink: Sink) -> Manifest:
    job, placement, staging = planned.job, planned.placement, sink.staging
    sizes = (placement.engine, placement.device, engine.slots, engine.task_bytes)
    run = Run(
        engine,
        Scratch(sink.scratch, fingerprint_of(planned.fingerprint, sizes)),
        staging,
        sink.sync,
    )
    run.scratch.open(engine.run)
    if planned.features is None:
        encoded = encode_directly(planned, run)
    else:
        from preproc.pipeline.staged import encode_features

        encoded = encode_features(planned, planned.features, run)
    require_unchanged(job)
    warn_of_damage(job, encoded.shards)
    files = {each.name: each.checksum for each in encoded.vocabularies}
    if planned.writes_rows:
        written_files, written = _write(planned, encoded, run)
        files |= written_files
        statistics = {"clicks": written.clicks, **encoded.statistics(written.tallies)}
    else:
        statistics = encoded.statistics(None)
    if bad_rows := sum(each.report.bad_rows for each in encoded.shards):
        save_bad_rows(encoded.shards, staging / BAD_ROWS_NAME)
        files[BAD_ROWS_NAME] = Checksum.of_file(staging / BAD_ROWS_NAME)
        log.warning(f"skipped {plural(bad_rows, 'bad row')}; see {planned.output / BAD_ROWS_NAME}")
    statistics |= {"bad_rows": bad_rows, "layout": planned.layout.as_dict()}
    if planned.saved and planned.saved.ancestors:
        statistics["extends"] = planned.saved.ancestors
    return Manifest(
        command="prepare" if planned.writes_rows else "fit",
        fingerprint=planned.fingerprint,
        format=planned.format if planned.writes_rows else "transform",
        rows=encoded.rows if planned.writes_rows else {},
        files=dict(sorted(files.items())),
        format_options=planned.format_options.as_dict(),
        labelled=bool(planned.features.labels) if planned.features else job.features.is_labelled,
        vocabulary_digest=planned.saved.manifest.vocabulary_digest
        if planned.saved and planned.keeps_vocabulary
        else encoded.digest,
        recipe=planned.recipe.recorded(),
        inputs=input_statistics(job, encoded.shards),
        engine=placement.engine,
        device=placement.device,
        statistics=statistics,
        shared_reader_rows=encoded.shared_reader_rows,
        transform=encoded.transform,
    )


def _write(planned: Plan, encoded: Encoded, run: Run) -> tuple[dict[str, Checksum], Written]:
    """Shuffle the rows and write them, with all the files that describe them."""
    writer = planned.writer(encoded.schema, encoded.rows)
    seed = planned.recipe.seed if planned.recipe.shuffle else None
    written = shuffle_and_write(encoded.parts, encoded.shuffler, writer, seed, run)
    files = {}
    if planned.features and planned.features.carry:
        from preproc.pipeline.assemble import write_carried_columns

        files = write_carried_columns(written, writer.rows, run)
    run.scratch.forget("write")  # finishing consumes what the parts left for it
    has_default_names = planned.features is None and planned.layout.table.names
    files |= writer.finish(
        written.pieces, {"original_columns": planned.layout.names()} if has_default_names else {}
    )
    files[MODEL_SIZE_NAME] = _write_model_size(encoded.schema, run.staging / MODEL_SIZE_NAME)
    return files, written


def _write_model_size(schema: Schema, path: Path) -> Checksum:
    fields = enumerate(schema.slots, len(schema.labels) + len(schema.dense))
    largest_ids = {f"_c{field}": slot.cardinality - 1 for field, slot in fields}
    path.write_text(json.dumps(largest_ids, indent=4) + "\n")
    return Checksum.of_file(path)
