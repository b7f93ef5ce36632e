"""Gathering a report: from the manifest where it has the figure, and otherwise from a sample."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from clickprep.inspection.data_files import open_unsurveyed
from clickprep.inspection.recorded import Recorded
from clickprep.inspection.report import figures
from clickprep.inspection.report.decoding import first_rows
from clickprep.inspection.report.figures import current_threshold, threshold_curve
from clickprep.inspection.report.hugectr import hugectr_settings
from clickprep.inspection.report.model import CategoricalColumn, LabelColumn, Period
from clickprep.inspection.report.rendering import Report
from clickprep.inspection.report.signals import signals_of
from clickprep.inspection.report.verdict import concerns_in, verdict_of
from clickprep.inspection.sample import SplitSample, take_sample
from clickprep_core.errors import InputError, plural, printable
from clickprep_core.location import Location, local_path
from clickprep_core.settings import require_at_least
from preproc.checks.results import findings_in
from preproc.features.steps.time import time_text
from preproc.vocabulary.saved import SavedTransform
from transcode.batch import Schema
from transcode.dataset import Dataset
from transcode.formats.options import InputOptions
from transcode.locate import locate, locate_copy
from transcode.manifest import (
    BAD_ROWS_NAME,
    BUNDLE_FORMAT,
    BUNDLED_MODEL,
    FIT_COMMAND,
    MANIFEST_NAME,
    Manifest,
)
from transcode.mirror import Mirror
from transcode.trainer_hints import trainer_settings


def inspect(
    dataset: str | os.PathLike[str],
    *,
    input_options: InputOptions | None = None,
    rows: int = 3,
    embedding_dim: int = 128,
    sample_rows: int = 200_000,
) -> Report:
    """Describe `dataset`, which is anything that `open_dataset` opens, or a folder that `fit` wrote.

    `rows` first rows are decoded; with 0, the report holds no tokens at all. Model sizes are for float32
    embeddings of `embedding_dim`. Figures that the manifest lacks come from at most `sample_rows` rows of
    each split.
    """
    require_at_least(0, rows=rows)
    require_at_least(1, embedding_dim=embedding_dim, sample_rows=sample_rows)
    options = input_options or InputOptions()
    location = Location.of(dataset)
    mirror = Mirror.of(location) if location.is_url else None
    path = mirror.fetch() if mirror else local_path(location)
    try:
        folder = path.parent if path.name == MANIFEST_NAME else path
        if (manifest := Manifest.find(folder)) and manifest.format == BUNDLE_FORMAT:
            folder /= BUNDLED_MODEL
        if (manifest := Manifest.find(folder)) and manifest.command == FIT_COMMAND:
            report = _fitted_report(folder, manifest, int(embedding_dim))
            return replace(report, path=str(mirror.url)) if mirror else report
        opened = open_unsurveyed(locate_copy(mirror, options) if mirror else locate(path, options), options)
        return _dataset_report(opened, int(rows), int(embedding_dim), int(sample_rows))
    except InputError as error:
        raise InputError(printable(mirror.with_urls(error) if mirror else error)) from None


def _fitted_report(folder: Path, manifest: Manifest, width: int) -> Report:
    schema = SavedTransform.of(folder, manifest).schema(has_default_names=False)
    report = _report(folder, manifest, schema, Recorded.of_manifest(folder, manifest, schema), {}, width)
    note = "This is a fitted transform, which has no rows. Use it with --vocabulary or load_transform."
    return _with_verdict(
        replace(report, format="transform", bytes=manifest.size, notes=[note, *report.notes]), manifest
    )


def _with_verdict(report: Report, manifest: Manifest | None) -> Report:
    report = replace(report, concerns=concerns_in(report, manifest.findings if manifest else ()))
    return replace(report, verdict=verdict_of(report))


def _dataset_report(dataset: Dataset, rows: int, width: int, sample_rows: int) -> Report:
    manifest, recorded = dataset.manifest, Recorded.of(dataset)
    samples = {s: take_sample(dataset, s, sample_rows) for s in dataset.splits if dataset.rows(s)}
    # A file list may name only some of a split's rows, and then the manifest's figures are not theirs.
    whole = {s: n for s in samples if manifest and manifest.rows.get(s) == (n := dataset.rows(s))}
    report = _report(dataset.folder, manifest, dataset.schema, recorded, samples, width, whole)
    first = report.sample_split
    one_hot = [slot.min_hot == slot.max_hot == 1 for slot in report.categorical]
    compared = {split: samples[split].kept for split in list(samples)[:2]}
    is_binary = report.label_columns[0].is_binary if report.label_columns else None
    hugectr, times = hugectr_settings(dataset, report.categorical), recorded.overall.get("times")
    report = replace(
        report,
        path=dataset.place_of(dataset.folder if manifest else dataset.spec.path),
        format=dataset.format,
        format_options=dataset.format_options.as_dict(),
        bytes=sum(path.stat().st_size for path in {p for s in dataset.splits for p in dataset.files(s)}),
        splits=[
            _split(split, dataset.rows(split), report.label_columns, recorded) for split in dataset.splits
        ],
        first_rows=first_rows(dataset, first, rows, one_hot) if first and rows else [],
        hugectr=hugectr,
        signals=signals_of(dataset, compared, is_binary, shows_tokens=rows > 0) if compared else [],
        signal_splits=list(compared),
        time_column=times["column"] if times else None,
        trainer=trainer_settings(dataset) if manifest and not hugectr else [],
    )
    return _with_verdict(report, manifest)


def _report(
    folder: Path,
    manifest: Manifest | None,
    schema: Schema,
    recorded: Recorded,
    samples: dict[str, SplitSample],
    width: int,
    whole: dict[str, int] | None = None,
) -> Report:
    """Gather what needs no data files. `whole` has the rows of the splits that the manifest's figures are of."""
    labelled, first = manifest is None or manifest.labelled, next(iter(samples), None)
    slots = figures.with_sampled_sizes(schema.slots, samples)
    categorical = figures.categorical_columns(schema.slots, slots, recorded, samples, whole or {})
    read_rows = sum(manifest.rows.values()) + recorded.overall.get("dropped_negatives", 0) if manifest else 0
    # A day's rows are counted before `where`, and its clicks after.
    has_clicks = labelled and next(iter(recorded.is_binary.values()), True)
    has_rates = has_clicks and not recorded.overall.get("dropped_rows")
    end = manifest.transform.get("logs_end") if manifest and manifest.transform else None
    return Report(
        path=str(folder),
        format="",
        format_options={},
        bytes=0,
        recipe=manifest.recipe if manifest else {},
        labels=list(schema.labels),
        labelled=labelled,
        splits=[],
        days=[
            Period(day, n, hits / n if n and has_rates else None) for day, (n, hits) in recorded.days.items()
        ],
        sample_split=first,
        sample_rows=samples[first].rows if first else 0,
        dense=figures.dense_columns(schema, recorded, samples[first] if first else None, read_rows),
        categorical=categorical,
        embedding_dim=width,
        current=current_threshold(recorded.counted, slots, width),
        thresholds=threshold_curve(recorded.counted, slots, width),
        first_rows=[],
        hugectr=None,
        notes=list(_notes(recorded, categorical, labelled)),
        warnings=list(map(str, findings_in(manifest, schema))) if manifest else [],
        label_columns=figures.label_columns(schema, recorded, samples, whole or {}) if labelled else [],
        weight=figures.weight_column(schema, samples),
        steps=recorded.steps,
        side_tables=recorded.overall.get("tables", {}),
        state=recorded.overall.get("state", []),
        logs_end=None if end is None else time_text(end),
    )


def _split(split: str, rows: int, labels: Sequence[LabelColumn], recorded: Recorded) -> Period:
    times = recorded.overall.get("times")
    span = list(map(time_text, times["spans"][split])) if times and split in times["spans"] else None
    if not labels or not recorded.is_binary.get(labels[0].name, True):
        return Period(split, rows, None, span=span)
    return Period(split, rows, labels[0].means.by_split.get(split), split in labels[0].means.estimated, span)


def _notes(recorded: Recorded, slots: list[CategoricalColumn], labelled: bool) -> Iterator[str]:
    if not labelled:
        yield "The logs had no labels, so every label is 0."
    if rows := recorded.overall.get("bad_rows"):
        yield f"Bad rows skipped: {rows:,}; see {BAD_ROWS_NAME}."
    if rows := recorded.overall.get("dropped_rows"):
        yield f"Rows of the logs that the recipe's conditions left out: {rows:,}."
    if rows := recorded.overall.get("dropped_negatives"):
        dropped = plural(rows, "row")
        yield f"Sampling of negatives dropped {dropped} of train after fitting, so its click rate is above the logs'."
    if any(slot.cardinality_is_estimate or slot.hotness_is_estimate for slot in slots):
        yield (
            "The dataset does not state all sizes of its slots, so those marked ~ are what the sample holds, "
            "and may be too small. A --sample-rows as large as the largest split gives the true ones."
        )
    if added := [each["new_tokens"] for each in recorded.slots.values() if "new_tokens" in each]:
        earlier = "an earlier vocabulary" if "extends" in recorded.overall else "the files of `start_from`"
        yield f"It extends {earlier} by {plural(sum(added), 'new token')}; the earlier ids are unchanged."
    elif slots and not recorded.counted:
        yield (
            "There is no threshold curve: it needs the counts that `clickprep prepare` saves when it builds "
            "a vocabulary."
        )
