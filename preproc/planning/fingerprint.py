"""The fingerprint of `prepare` and `fit`. Stored datasets hold these spellings, so none of them may change."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from typing import Any

from clickprep_core.location import Location
from clickprep_core.text.dialect import Columns, Dialect
from clickprep_core.text.source import Source
from preproc.features.recipe import Recipe
from preproc.logs.log import Log
from preproc.logs.readers.delta import DeltaReader
from preproc.logs.readers.json_lines import JsonReader
from preproc.logs.readers.parquet.reader import ParquetReader
from preproc.logs.readers.text import DelimitedReader
from preproc.pipeline.records import Pipeline
from transcode.fingerprint import Spelled, fingerprint_of, if_set, spelled

_RULES_VERSION = 2  # raise it when the same logs and recipe give other values
_ROW_SETTINGS = ("unknown", "weight", "carry", "where", "negatives")
_PADDINGS = ("<Padding.OFF: 0>", "<Padding.FOUND: 1>", "<Padding.ASKED: 2>")


def fingerprint_of_job(
    pipeline: Pipeline,
    recipe: Recipe,
    written: Sequence[Any] | None,
    table_digests: Mapping[Location, str],
) -> str:
    """`written` says how rows are written, if they are. A log that was a table counts by its content."""
    plan, saved = pipeline.features, pipeline.saved
    vocabulary: Any = saved and saved.manifest.vocabulary_digest
    if saved and saved.is_extended:
        vocabulary = "extends", vocabulary
    has_row_settings = any(getattr(recipe, name) is not None for name in _ROW_SETTINGS)
    is_by_roles = plan.has_roles and not has_row_settings and not isinstance(recipe.split, dict)

    def identified(log: Log) -> Spelled:
        digest = table_digests.get(log.source.location)
        source = log.source if digest is None else Source(Location(""), 0, digest)
        columns = plan.as_roles(log.columns) if is_by_roles else log.columns
        return _log(replace(log, source=source, columns=columns))

    logs = [*map(identified, pipeline.source.logs)]
    logs += [identified(log) for table in pipeline.tables.values() for log in table.logs]
    if saved and plan.state_files:
        states = [astuple(saved.manifest.files[name]) for name in plan.state_files.values()]
        vocabulary = vocabulary, plan.logs_end, states
    # Exact features read values as the first version of the rules did, so Criteo's datasets stay up to date.
    is_exact = all(feature.is_exact for feature in plan.model_inputs)
    # That version passed over `missing` in all but delimited text.
    is_text = all(isinstance(log.reader, DelimitedReader) for log in pipeline.source.logs)
    is_as_before = recipe.missing is None or is_text
    version = 1 if is_exact and not recipe.is_for_own_log and is_as_before else _RULES_VERSION
    if saved and not (version == 1 and plan.has_roles):  # the same vocabulary may come with other statistics
        vocabulary = vocabulary, saved.manifest.plan_digest.features
    if pipeline.given:
        vocabulary = "starts", {name: own.digest for name, own in pipeline.given.items()}
    settings = {name: str(value) for name, value in recipe.recorded().items()}
    return fingerprint_of(version, logs, settings, vocabulary, written)


def _log(log: Log) -> Spelled:
    reader = log.reader
    return spelled(
        "Log",
        source=_source(log.source),
        columns=_columns(log.columns),
        names=reader.names,
        dialect=_dialect(reader.dialect) if isinstance(reader, DelimitedReader) else None,
        estimated_rows=log.estimated_rows,
        row_groups=reader.row_groups if isinstance(reader, ParquetReader) else 0,
        day=log.day,
        split=log.split,
        max_rows=log.max_rows,
        **if_set(json=isinstance(reader, JsonReader) and _json(reader)),
        **if_set(delta=isinstance(reader, DeltaReader) and ("version", reader.version)),
    )


def _source(source: Source) -> Spelled:
    return spelled(
        "Source",
        location=source.location.identity if source.location.is_url else source.location.path,
        size=source.size,
        stamp=source.stamp,
        packing=source.packing,
        member=source.member,
    )


def _columns(columns: Columns) -> Spelled:
    return spelled(
        "Columns",
        labels=columns.labels,
        numbers=columns.numbers,
        tokens=columns.tokens,
        binary_labels=True,
        **if_set(has_labels=columns.has_labels, signed_labels=columns.signed_labels),
    )


def _dialect(dialect: Dialect) -> Spelled:
    """The thousands mark follows from the file and the recipe, which both count already."""
    return spelled(
        "Dialect",
        separator=dialect.separator,
        fields=dialect.fields,
        header=dialect.header,
        first_byte=dialect.first_byte,
        first_line=dialect.first_line,
        encoding=dialect.encoding,
        cr_line_ends=dialect.cr_line_ends,
        decimal=dialect.decimal,
        padding=Spelled(_PADDINGS[dialect.padding]),
        **if_set(
            quoting=dialect.quoting != "double" and dialect.quoting,
            has_line_breaks=dialect.has_line_breaks,
            missing=dialect.missing,
        ),
    )


def _json(reader: JsonReader) -> Spelled:
    columns = tuple(
        spelled("JsonColumn", path=column.path, kind=column.kind, **if_set(is_list=column.is_list))
        for column in reader.columns
    )
    return spelled(
        "JsonLayout", columns=columns, **if_set(encoding=reader.encoding != "utf-8" and reader.encoding)
    )
