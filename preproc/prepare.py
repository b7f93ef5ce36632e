"""The main job: plan, count, rank, encode, shuffle and write, publish."""

from __future__ import annotations

import json
import shutil
from dataclasses import replace
from pathlib import Path

from typing_extensions import Unpack

from clickprep_core.checksum import Checksum
from clickprep_core.errors import plural
from clickprep_core.progress import log
from feature_spec.model import SPEC_NAME
from preproc.checks.results import RESULT_CHECKS
from preproc.checks.rows import COUNTED_ROW_CHECKS, CountedRows
from preproc.engines.contract import Engine, start_engine
from preproc.features.compiler import stored_transform
from preproc.logs.source import save_bad_rows
from preproc.pipeline.assemble import write_carried_columns
from preproc.pipeline.executors import encode
from preproc.pipeline.records import Encoded, Run
from preproc.pipeline.statistics import input_statistics, statistics_of
from preproc.planning.options import Paths, PrepareOptions, with_options_listed
from preproc.planning.plan import Plan
from preproc.planning.planner import planning
from preproc.shuffle.stages import Written, shuffle_and_write
from preproc.work.scratch import Scratch, scratch_folder
from transcode.batch import SPLITS, Schema
from transcode.checks import OUTPUT_CHECKS, Output
from transcode.fingerprint import fingerprint_of
from transcode.manifest import (
    BAD_ROWS_NAME,
    MODEL_SIZE_NAME,
    Manifest,
    carry_name,
    table_name,
    vocabulary_name,
)
from transcode.writer import DatasetWriter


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
        return _publish(planned, overwrite)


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
        return _publish(planned, overwrite)


def _publish(planned: Plan, overwrite: bool) -> Manifest:
    sink = planned.output
    with sink.holding(planned.fingerprint, overwrite=overwrite, resumable=True) as finished:
        if finished:
            shutil.rmtree(sink.scratch, ignore_errors=True)  # left by a run that was killed as it ended
            return finished
        features = planned.pipeline.features
        tables = (table_name(join.name) for join in features.joins)
        sink.require_free([vocabulary_name(0), *tables, *features.state_files.values()])
        if planned.pipeline.writes_rows:
            data_files = planned.writer(planned.schema, dict.fromkeys(SPLITS, 1)).data_files
            carried = map(carry_name, SPLITS) if features.carry else ()
            sink.require_free([SPEC_NAME, MODEL_SIZE_NAME, *data_files, *carried])
        planned.disk_need().check(sink.scratch, sink.staging)
        log.info(f"{plural(len(planned.logs), 'file')}: {planned.describe_columns()}")
        sink.make_private(sink.scratch)
        with scratch_folder(sink.scratch):
            with start_engine(replace(planned.placement, scratch=sink.scratch)) as engine:
                manifest = _build(planned, engine)
            sink.commit(manifest)
        return manifest


def _build(planned: Plan, engine: Engine) -> Manifest:
    pipeline, placement, sink, gate = planned.pipeline, planned.placement, planned.output, planned.gate
    sizes = (placement.engine, placement.device, *engine.sizes)
    run = Run(engine, Scratch(sink.scratch, fingerprint_of(planned.fingerprint, sizes)), sink.staging)
    run.scratch.open(engine.run)
    encoded = encode(pipeline, run)
    pipeline.source.require_unchanged()
    if pipeline.saved:
        pipeline.saved.version.require_current()
    manifest = _manifest(planned, encoded)
    gate.require(COUNTED_ROW_CHECKS, CountedRows(pipeline, encoded.shards, encoded.split_rows))
    gate.require(RESULT_CHECKS, manifest)
    files = {each.name: each.checksum for each in encoded.vocabularies.values()}
    files |= {each.name: each.checksum for each in encoded.keyed_files}
    if pipeline.writes_rows:
        gate.require(OUTPUT_CHECKS, planned.output_of(Output.of(manifest, encoded.schema)))
        writer = planned.writer(encoded.schema, encoded.rows)
        seed = planned.recipe.seed if planned.recipe.shuffle else None
        written = shuffle_and_write(
            encoded.parts, encoded.shuffler, encoded.bucket_cuts, writer, seed, engine, run.scratch
        )
        manifest = replace(manifest, statistics=statistics_of(pipeline, encoded, written))
        gate.require(RESULT_CHECKS, manifest)  # writing has counted the clicks and the clipped values
        files |= _finish(planned, encoded, writer, written, run)
    else:
        manifest = manifest.without_rows()
    if bad_rows := manifest.statistics["bad_rows"]:
        save_bad_rows(encoded.shards, sink.staging / BAD_ROWS_NAME)
        files[BAD_ROWS_NAME] = Checksum.of_file(sink.staging / BAD_ROWS_NAME)
        log.warning(f"skipped {plural(bad_rows, 'bad row')}; see {sink.location / BAD_ROWS_NAME}")
    return replace(manifest, files=dict(sorted(files.items())), findings=gate.passed)


def _manifest(planned: Plan, encoded: Encoded) -> Manifest:
    """Make the manifest as far as it is known before any row is written."""
    pipeline, saved = planned.pipeline, planned.pipeline.saved
    transform = stored_transform(encoded.features, planned.header)
    if saved:  # these logs may have lacked them
        transform.update({"labels": saved.transform["labels"], "weight": saved.transform["weight"]})
    digest = encoded.vocabulary_digest if not saved or saved.is_extended else saved.manifest.vocabulary_digest
    return Manifest(
        command="prepare",
        fingerprint=planned.fingerprint,
        format=planned.format,
        rows=encoded.rows,
        files={},
        format_options=planned.format_options.as_dict(),
        labelled=bool(pipeline.features.labels),
        vocabulary_digest=digest,
        recipe=planned.recipe.recorded(),
        inputs=input_statistics(pipeline.source, encoded.shards),
        engine=planned.placement.engine,
        device=planned.placement.device,
        statistics=statistics_of(pipeline, encoded, None),
        shared_reader_rows=encoded.shared_reader_rows,
        transform=transform,
    )


def _finish(
    planned: Plan, encoded: Encoded, writer: DatasetWriter, written: Written, run: Run
) -> dict[str, Checksum]:
    """Add the files that describe the rows, and give all the files."""
    files = {}
    if encoded.features.carry:
        files = write_carried_columns(written, writer.rows, run)
    run.scratch.forget("write")  # finishing consumes what the parts left for it
    is_renamed = encoded.features.has_roles and planned.header.names
    metadata = {"original_columns": encoded.features.columns_by_role} if is_renamed else {}
    files |= writer.finish(written.pieces, metadata)
    files[MODEL_SIZE_NAME] = _write_model_size(encoded.schema, run.staging / MODEL_SIZE_NAME)
    return files


def _write_model_size(schema: Schema, path: Path) -> Checksum:
    fields = enumerate(schema.slots, len(schema.labels) + len(schema.dense))
    largest_ids = {f"_c{field}": slot.cardinality - 1 for field, slot in fields}
    path.write_text(json.dumps(largest_ids, indent=4) + "\n")
    return Checksum.of_file(path)
