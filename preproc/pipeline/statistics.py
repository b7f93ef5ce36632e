"""The manifest's statistics. transcode/statistics.py has their shape."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Literal, cast

from preproc.features.feature import Feature
from preproc.features.joins import Join
from preproc.features.steps.base import Kind
from preproc.logs.readers.delta import DeltaReader
from preproc.logs.source import LogSource
from preproc.pipeline.records import Encoded, KeyedFile, Pipeline, Tallies
from preproc.shuffle.stages import Written
from preproc.work.stages import ShardResult
from transcode.batch import SPLITS
from transcode.manifest import table_name
from transcode.statistics import DenseStatistics, LabelStatistics, SlotStatistics, Statistics, TableStatistics


def statistics_of(pipeline: Pipeline, encoded: Encoded, written: Written | None) -> Statistics:
    """`written` is None if no rows were written."""
    plan, tallies, saved = encoded.features, encoded.tallies(written), pipeline.saved
    good_rows, kept_rows = sum(each.report.rows for each in encoded.shards), sum(encoded.split_rows.values())

    def by_split(counts: Mapping[str, list[int]], feature: Feature) -> dict[str, int]:
        return dict(zip(SPLITS, counts.get(feature.name, [0] * len(SPLITS)), strict=True))

    def label(feature: Feature) -> LabelStatistics:
        figures = LabelStatistics(column=plan.shown_name(feature), binary=feature.kind == Kind.LABEL)
        if written and figures["binary"] and feature is not plan.labels[0]:
            figures["clicks"] = by_split(tallies.clicks, feature)
        return figures

    def dense(feature: Feature) -> DenseStatistics:
        missing, clipped = tallies.missing[feature.name], tallies.clipped[feature.name]
        return {"column": plan.shown_name(feature), "missing": missing, "clipped": clipped}

    def slot(feature: Feature) -> SlotStatistics:
        figures = SlotStatistics(column=plan.shown_name(feature))
        if feature.vocabulary is None:
            figures.update({"vocabulary": None, "cardinality": feature.fixed_cardinality})
        else:
            vocabulary, staged = plan.vocabulary_of(feature), encoded.vocabularies[feature.vocabulary]
            figures["vocabulary"], figures["unknown"] = staged.name, vocabulary.unknown
            figures["cardinality"] = staged.statistics["cardinality"]
            if plan.counts_unknown_rows:
                figures["unknown_rows"] = by_split(tallies.unknown_rows, feature)
            if plan.features_of(vocabulary)[0] is feature:
                figures = cast(SlotStatistics, figures | staged.statistics)
            if feature.steps_without_past is not None:
                figures["counted"] = "own" if feature in plan.own_token_features(vocabulary) else "other"
        if feature.kind == Kind.ID_LIST:
            figures["items"] = by_split(tallies.items, feature)
            figures["longest"] = encoded.longest[feature.name]
            figures["missing_items"] = tallies.missing[feature.name]
        return figures

    statistics = Statistics(
        bad_rows=sum(each.report.bad_rows for each in encoded.shards),
        counted_rows=0 if saved else pipeline.source.fitted_rows(encoded.split_rows),
        dropped_rows=good_rows - kept_rows,
        dropped_negatives=kept_rows - sum(encoded.rows.values()),
        labels=list(map(label, plan.labels)),
        dense=[dense(feature) for feature in plan.dense for _ in feature.dense_names] if written else [],
        tokens=list(map(slot, plan.categorical)),
    )
    if written:
        statistics["clicks"] = written.clicks
    files = {each.name: each for each in encoded.keyed_files}
    if plan.joins:
        statistics["tables"] = {
            join.name: _table(join, files[table_name(join.name)], tallies) for join in plan.joins
        }
    if plan.state_files:
        statistics["state"] = [
            {"file": name, "feature": feature, "keys": files[name].keys, "events": files[name].rows}
            for (feature, _), name in plan.state_files.items()
        ]
    for state in () if saved else statistics.get("state", ()):
        if state["feature"] in tallies.taken:
            state["taken"] = tallies.taken[state["feature"]]
    if plan.event_time and encoded.times:
        start = min(first for first, _ in encoded.times.values())
        if saved and (earlier := saved.manifest.statistics.get("times")):
            start = min(start, earlier["start"])
        statistics["times"] = {"column": plan.event_time.column, "spans": encoded.times, "start": start}
    if saved and saved.ancestors:
        statistics["extends"] = saved.ancestors
    return statistics


def _table(join: Join, file: KeyedFile, tallies: Tallies) -> TableStatistics:
    unit: Literal["rows", "items"] = "rows" if join.keys else "items"
    looked_up, matched = tallies.looked_up[join.name, unit], tallies.matched[join.name, unit]
    return {"file": file.name, "keys": file.keys, "unit": unit, "looked_up": looked_up, "matched": matched}


def input_statistics(source: LogSource, shards: Sequence[ShardResult]) -> list[dict[str, Any]]:
    figures = zip(source.logs, source.per_log(shards, "rows"), source.per_log(shards, "clicks"), strict=True)
    inputs = []
    for log, rows, clicks in figures:
        name, size = log.source.name, log.source.size
        own = {"path": name, "size": size, "day": log.day, "rows": rows, "clicks": clicks}
        if isinstance(log.reader, DeltaReader):
            own["delta_version"] = log.reader.version
        marks = {"decimal": log.rules.decimal, "thousands": log.rules.thousands}
        inputs.append(own if log.rules.decimal == "." else own | marks)
    return inputs
