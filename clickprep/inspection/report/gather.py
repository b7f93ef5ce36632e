"""Gathering a report: from the manifest where it has the figure, and otherwise from a sample."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from clickprep.inspection.data_files import open_unsurveyed, splits_with_rows
from clickprep.inspection.recorded import Recorded
from clickprep.inspection.report.decoding import first_rows
from clickprep.inspection.report.figures import ColumnFigures, FrequencyLimits
from clickprep.inspection.report.hugectr import hugectr_settings
from clickprep.inspection.report.model import LabelColumn, Period
from clickprep.inspection.report.rendering import Report
from clickprep.inspection.report.signals import signals_of
from clickprep.inspection.report.verdict import concerns_in, notes_on, verdict_of
from clickprep.inspection.sample import SplitSample
from clickprep_core.errors import InputError, printable
from clickprep_core.location import Location, local_path
from clickprep_core.settings import require_at_least
from preproc.checks.results import findings_in
from preproc.features.steps.time import time_text
from preproc.vocabulary.saved import SavedTransform
from transcode.dataset import Dataset
from transcode.formats.options import InputOptions
from transcode.locate import locate, locate_copy
from transcode.manifest import BUNDLE_FORMAT, BUNDLED_MODEL, FIT_COMMAND, MANIFEST_NAME, Manifest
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

    `rows` first rows are decoded; with 0, the report holds no token of the logs. Model sizes are for float32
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
            place = str(mirror.url if mirror else folder)
            return _fitted_report(folder, place, manifest, int(embedding_dim), shows_tokens=rows > 0)
        opened = open_unsurveyed(locate_copy(mirror, options) if mirror else locate(path, options), options)
        return _dataset_report(opened, int(rows), int(embedding_dim), int(sample_rows))
    except InputError as error:
        raise InputError(printable(mirror.with_urls(error) if mirror else error)) from None


def _fitted_report(folder: Path, place: str, manifest: Manifest, width: int, shows_tokens: bool) -> Report:
    schema = SavedTransform.of(folder, manifest).named_schema()
    columns = ColumnFigures(schema, Recorded.of_manifest(folder, manifest, schema), {}, {})
    report = _report(place, "transform", manifest.size, manifest, columns, width, shows_tokens)
    note = "This is a fitted transform, which has no rows. Use it with --vocabulary or load_transform."
    return _with_verdict(replace(report, notes=[note, *report.notes]), manifest)


def _dataset_report(dataset: Dataset, rows: int, width: int, sample_rows: int) -> Report:
    manifest, recorded = dataset.manifest, Recorded.of(dataset)
    samples = {split: SplitSample(dataset, split, sample_rows) for split in splits_with_rows(dataset)}
    # A file list may name only some of a split's rows, and then the manifest's figures are not theirs.
    whole = {s: n for s in samples if manifest and manifest.rows.get(s) == (n := dataset.rows(s))}
    columns = ColumnFigures(dataset.schema, recorded, samples, whole)
    place = dataset.place_of(dataset.folder if manifest else dataset.spec.path)
    size = sum(path.stat().st_size for path in {p for s in dataset.splits for p in dataset.files(s)})
    report = _report(place, dataset.format, size, manifest, columns, width, shows_tokens=rows > 0)
    first, labels = report.sample_split, report.label_columns
    compared = {split: samples[split].kept for split in list(samples)[:2]}
    is_binary = labels[0].is_binary if labels else None
    hugectr, times = hugectr_settings(dataset, report.categorical), recorded.statistics.get("times")
    report = replace(
        report,
        format_options=dataset.format_options.as_dict(),
        splits=[_split(split, dataset.rows(split), labels, recorded) for split in dataset.splits],
        first_rows=first_rows(dataset, first, rows, columns.slots) if first and rows else [],
        hugectr=hugectr,
        signals=signals_of(dataset, compared, is_binary, shows_tokens=rows > 0) if compared else [],
        signal_splits=list(compared),
        time_column=times["column"] if times else None,
        trainer=trainer_settings(dataset) if manifest and not hugectr else [],
    )
    return _with_verdict(report, manifest)


def _report(
    place: str,
    format: str,
    size: int,
    manifest: Manifest | None,
    columns: ColumnFigures,
    width: int,
    shows_tokens: bool,
) -> Report:
    """Gather the figures that a dataset and a fitted transform both have."""
    recorded, first = columns.recorded, next(iter(columns.samples), None)
    labelled, categorical = manifest is None or manifest.labelled, columns.categorical()
    limits = FrequencyLimits(recorded.counted, columns.slots, width)
    has_clicks = labelled and next(iter(recorded.is_binary.values()), True)
    # A day's rows are counted before `where`, and its clicks after.
    has_rates = has_clicks and not recorded.statistics.get("dropped_rows")
    end = manifest.transform.get("logs_end") if manifest and manifest.transform else None
    findings = findings_in(manifest, columns.schema) if manifest else []
    if not shows_tokens:
        findings = [
            replace(each, message="has a finding, which is hidden as it may quote tokens")
            for each in findings
        ]
    return Report(
        path=place,
        format=format,
        bytes=size,
        recipe=manifest.recipe if manifest else {},
        labels=list(columns.schema.labels),
        labelled=labelled,
        days=[
            Period(day, n, hits / n if n and has_rates else None) for day, (n, hits) in recorded.days.items()
        ],
        sample_split=first,
        sample_rows=columns.samples[first].rows if first else 0,
        dense=columns.dense(manifest.rows_before_sampling if manifest else 0),
        categorical=categorical,
        embedding_dim=width,
        current=limits.current(),
        thresholds=limits.curve(),
        notes=list(notes_on(recorded, categorical, labelled)),
        warnings=list(map(str, findings)),
        label_columns=columns.labels() if labelled else [],
        weight=columns.weight(),
        steps=recorded.steps,
        side_tables=recorded.statistics.get("tables", {}),
        state=recorded.statistics.get("state", []),
        logs_end=None if end is None else time_text(end),
    )


def _with_verdict(report: Report, manifest: Manifest | None) -> Report:
    report = replace(report, concerns=concerns_in(report, manifest.findings if manifest else ()))
    return replace(report, verdict=verdict_of(report))


def _split(split: str, rows: int, labels: Sequence[LabelColumn], recorded: Recorded) -> Period:
    times = recorded.statistics.get("times")
    span = list(map(time_text, times["spans"][split])) if times and split in times["spans"] else None
    if not labels or not recorded.is_binary.get(labels[0].name, True):
        return Period(split, rows, None, span=span)
    return Period(split, rows, labels[0].means.by_split.get(split), split in labels[0].means.estimated, span)
