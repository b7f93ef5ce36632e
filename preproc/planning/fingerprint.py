"""The fingerprint of `prepare` and `fit`. Stored datasets hold these spellings, so none of them may change."""

from __future__ import annotations

from clickprep_core.text.dialect import Columns, Dialect
from clickprep_core.text.source import Source
from preproc.logs.log import Log
from preproc.logs.readers.json_lines import JsonLayout
from transcode.fingerprint import Spelled, if_set, spelled

_PADDINGS = ("<Padding.OFF: 0>", "<Padding.FOUND: 1>", "<Padding.ASKED: 2>")


def spelled_log(log: Log) -> Spelled:
    return spelled(
        "Log",
        source=_source(log.source),
        columns=_columns(log.columns),
        names=log.names,
        dialect=log.dialect and _dialect(log.dialect),
        estimated_rows=log.estimated_rows,
        row_groups=log.row_groups,
        day=log.day,
        split=log.split,
        max_rows=log.max_rows,
        **if_set(json=log.json and _json(log.json)),
    )


def _source(source: Source) -> Spelled:
    return spelled(
        "Source",
        location=source.location,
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


def _json(layout: JsonLayout) -> Spelled:
    columns = tuple(
        spelled("JsonColumn", path=column.path, kind=column.kind, **if_set(is_list=column.is_list))
        for column in layout.columns
    )
    return spelled(
        "JsonLayout", columns=columns, **if_set(encoding=layout.encoding != "utf-8" and layout.encoding)
    )
