"""`synth`: checking its settings, then generating and publishing logs or a dataset."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from clickprep.synthetic.publication import Generated, RowSize, draft_manifest, publish, write_raw_files
from clickprep.synthetic.rows import (
    DEFAULT_ALPHA,
    Histogram,
    SyntheticRows,
    alpha_of,
    empty_histogram,
    even_shares,
    schema_from_sizes,
    schema_from_spec,
)
from clickprep_core.errors import InputError
from clickprep_core.location import local_path
from clickprep_core.machine import worker_count
from clickprep_core.progress import log
from clickprep_core.settings import flag_of, require_at_least
from clickprep_core.tasks import Stage, run_on_threads
from feature_spec.document import load_spec
from feature_spec.model import SPEC_NAME, FeatureSpec
from transcode.fingerprint import if_set, layout_changes
from transcode.formats.files import Part, Piece, sync_pieces
from transcode.formats.options import FormatOptions
from transcode.formats.registry import DEFAULT_FORMAT, FORMAT_NAMES, RAW_LOG_FORMATS
from transcode.manifest import Manifest
from transcode.mirror import Mirror
from transcode.output import sink_without_scratch
from transcode.output.folder import Folder
from transcode.output.sink import Sink
from transcode.writer import DatasetWriter

_DAYS = 24


def synth(
    output: str | os.PathLike[str],
    *,
    rows: int | None = None,
    format: str = DEFAULT_FORMAT,
    seed: int = 0,
    days: int | None = None,
    train_rows: int | None = None,
    test_rows: int | None = None,
    validation_rows: int | None = None,
    feature_spec: str | os.PathLike[str] | None = None,
    label_dim: int | None = None,
    dense_dim: int | None = None,
    slot_sizes: Sequence[int] | None = None,
    nnz: Sequence[int] | None = None,
    variable_nnz: bool = False,
    distribution: str | float | None = None,
    format_options: FormatOptions | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    sync: bool = True,
    scratch: str | os.PathLike[str] | None = None,
) -> Manifest:
    """Generate a dataset, or raw day files (the formats `criteo` and `shop`), whose labels depend on the features.

    `rows` is the total over all splits. The keywords are those of `clickprep synth`. The bytes do not
    depend on `workers`, and `statistics["best_auc"]` of the result is the most a model can reach.
    """
    require_at_least(0, seed=seed)
    require_at_least(1, days=days, workers=workers)
    if format not in (formats := (*RAW_LOG_FORMATS, *FORMAT_NAMES)):
        raise InputError(f"unknown format {format!r}; choose from {', '.join(formats)}")
    options, workers = format_options or FormatOptions(), worker_count(workers)
    target = sink_without_scratch(output, scratch, sync)
    sizes: dict[str, Any] = {"label_dim": label_dim, "dense_dim": dense_dim, "slot_sizes": slot_sizes}
    sizes |= {"nnz": nnz, "variable_nnz": variable_nnz or None}
    splits = {"train_rows": train_rows, "test_rows": test_rows, "validation_rows": validation_rows}
    if format in RAW_LOG_FORMATS:
        others = {**sizes, **splits, **options.as_dict()}
        _refuse(f"to --format {format}", feature_spec=feature_spec, distribution=distribution, **others)
        return _day_files(target, format, rows, days, int(seed), workers, overwrite)
    _refuse(f"to --format {format}, only to {' and '.join(RAW_LOG_FORMATS)}", days=days)
    spec = None
    if feature_spec is None:
        schema = schema_from_sizes(**sizes)
    else:
        _refuse("with --feature-spec, which gives the features", **sizes)
        spec = load_spec(local_path(feature_spec), needs_sources=False)
        schema = schema_from_spec(spec)
    alpha = DEFAULT_ALPHA if distribution is None else alpha_of(distribution)
    source = SyntheticRows(schema, _rows_by_split(rows, *splits.values()), seed=int(seed), alpha=alpha)
    manifest = _dataset(target, source, format, options, workers, overwrite)
    if spec is not None:
        _warn_of_other_layout(spec, _written_spec(target))
    return manifest


def _written_spec(output: Sink) -> FeatureSpec:
    if output.folder:
        return load_spec(output.folder / SPEC_NAME)
    with Mirror.of(output.location).fresh_copy(lambda name: name == SPEC_NAME) as copy:
        return load_spec(copy.folder / SPEC_NAME)


def _rows_by_split(
    total: int | None, train: int | None, test: int | None, validation: int | None
) -> dict[str, int]:
    """A total alone is cut 80:10:10. Otherwise train takes the rows that the other splits leave."""
    require_at_least(1, rows=total)
    require_at_least(0, train_rows=train, test_rows=test, validation_rows=validation)
    if total is not None and (train, test, validation) == (None, None, None):
        train, test = total * 8 // 10, total // 10
        validation = total - train - test
    test, validation = test or 0, validation or 0
    if train is None:
        if total is None:
            raise InputError("say how many rows: --rows for the total, or --train-rows")
        train = max(total - test - validation, 0)
    if total is not None and train + test + validation != total:
        raise InputError(f"the splits hold {train + test + validation:,} rows, but --rows is {total:,}")
    if train + test + validation == 0:
        raise InputError("the splits hold no rows")
    return {"train": int(train), "test": int(test), "validation": int(validation)}


def _warn_of_other_layout(given: FeatureSpec, written: FeatureSpec) -> None:
    """Warn if the user's spec names files or dtypes that the generated dataset does not have."""

    def files(spec: FeatureSpec, mapping: str) -> set[tuple[tuple[str, ...], tuple[str, ...]]]:
        return {(chunk.features, chunk.files) for chunk in spec.sources.get(mapping, ())}

    differences = []
    if any(files(given, mapping) != files(written, mapping) for mapping in given.sources):
        differences.append("file paths")
    if any(given.features[name].dtype not in (None, each.dtype) for name, each in written.features.items()):
        differences.append("dtypes")
    if differences:
        log.warning(
            f"the {' and '.join(differences)} in {given.path} were not followed, so it does not describe "
            f"the output; use {written.path}"
        )


def _refuse(where: str, **settings: Any) -> None:
    for name, value in settings.items():
        if value is not None:
            raise InputError(f"{flag_of(name)} does not apply {where}")


def _day_files(
    output: Sink, format: str, rows: int | None, days: int | None, seed: int, workers: int, overwrite: bool
) -> Manifest:
    require_at_least(1, rows=rows)
    if rows is None:
        raise InputError("say how many rows, with --rows")
    days = days or min(_DAYS, rows)
    if days > rows:
        raise InputError(f"--rows {rows} is too few for --days {days}")
    # These are imported late, as one loads Arrow and the other Numba.
    if format == "shop":
        from clickprep.synthetic.shop import LINE_SIZE, raw_files
    else:
        from clickprep.synthetic.criteo import LINE_SIZE, raw_files
    files = raw_files(even_shares(rows, days), seed)
    counts = {file.name: file.rows for file in files[:days]}  # the shop's tables follow the days

    def staged_rows() -> int:
        return sum(sorted(counts.values())[-workers:] if output.takes_parts else counts.values())

    return publish(
        output,
        Manifest("synth", "", format, counts, {}, recipe={"seed": seed}),
        partial(write_raw_files, files=files, workers=workers, output=output),
        names=[file.name for file in files],
        row_size=LINE_SIZE,
        staged_rows=staged_rows,
        overwrite=overwrite,
    )


def _dataset(
    output: Sink,
    source: SyntheticRows,
    format: str,
    options: FormatOptions,
    workers: int,
    overwrite: bool,
) -> Manifest:
    writer = DatasetWriter(output.staging, output, format, options, source.schema, source.counts)

    def write(staging: Path) -> Generated:
        staged, parts = replace(writer, staging=staging), writer.parts
        tasks = [partial(_write_part, staged, source, part, output.sync) for part in parts]
        results = run_on_threads(Stage("generate", tasks, [part.rows for part in parts]), workers)
        histograms = {split: empty_histogram() for split in source.splits}
        for part, (_, histogram) in zip(parts, results, strict=True):
            histograms[part.split] += histogram
        return staged.finish((piece for pieces, _ in results for piece in pieces), {}), histograms

    def write_trial(folder: Path, rows: int) -> int:
        trial = replace(writer, staging=folder, output=Folder(folder), rows={"train": rows})  # not uploaded
        trial_rows = SyntheticRows(source.schema, trial.rows, seed=source.seed, alpha=source.alpha)
        pieces, _ = _write_part(trial, trial_rows, Part("train", 0, 0, rows), sync=False)
        return sum(piece.checksum.size for piece in pieces)

    row_size = RowSize(writer.bytes_per_row, None if writer.shares_files else write_trial)
    draft = replace(draft_manifest(source, format), format_options=writer.options.as_dict())
    if listed := options.listed_folder(format, output):
        draft.recipe["listed_folder"] = listed  # a moved dataset's file lists are stale
    draft.recipe.update(if_set(layout_changes=list(layout_changes(format, source.schema.hotness))))
    return publish(
        output,
        draft,
        write,
        names=[SPEC_NAME],
        row_size=row_size,
        staged_rows=partial(writer.staged_rows, workers),
        overwrite=overwrite,
    )


def _write_part(
    writer: DatasetWriter, source: SyntheticRows, part: Part, sync: bool
) -> tuple[list[Piece], Histogram]:
    histogram = empty_histogram()
    pieces = writer.write_part(part, source.blocks(part.split, part.start, part.stop, histogram))
    if sync:
        sync_pieces(writer.staging, pieces)
    return pieces, histogram
