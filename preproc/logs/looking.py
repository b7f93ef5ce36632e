"""Looking at one file: its form, its dialect and its columns."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from clickprep_core.progress import log
from clickprep_core.text.dialect import Columns, Dialect, Padding
from clickprep_core.text.sample import Sample, decoded, take_sample
from clickprep_core.text.sniff import QUICK_BYTES, THOROUGH_BYTES, Sniffed, sniff_dialect
from clickprep_core.text.source import Source, is_url
from clickprep_core.text.sparse_formats import refuse_sparse_text
from preproc.features.recipe import Recipe
from preproc.logs.column_kinds import ColumnSample, sample_text
from preproc.logs.discovery.patterns import partition_of
from preproc.logs.header import Table
from preproc.logs.log import Log
from preproc.logs.readers.json_lines import (
    JsonLayout,
    find_columns,
    is_json_lines,
    merged,
    sample_json,
    sampled_rows,
)
from preproc.planning.matching import ColumnRoles

_COMPRESSION_RATIO = 3  # about what gzip makes of click logs
_TELLING_LINES = 200


@dataclass(frozen=True)
class LookedAt:
    """A file whose columns are known, but not yet their roles."""

    table: Table
    log: Log  # with no columns
    sniffed: Sniffed | None = None  # of text
    schema: Any = None  # of Parquet and JSON Lines
    signed_labels: tuple[int, ...] = ()  # the positions of labels that are -1 or 1

    @property
    def types(self) -> Sequence[Any] | None:
        return None if self.schema is None else list(self.schema.types)

    def log_of(self, columns: Columns, numbers: tuple[int, ...] | None = None) -> Log:
        """For a feature recipe all `columns` are read raw, and `numbers` says which show the decimal mark."""
        signed = tuple(at for at in self.signed_labels if at in columns.labels + (numbers or ()))
        made = replace(self.log, columns=replace(columns, signed_labels=signed))
        if self.sniffed is None:
            from preproc.logs.readers.parquet.reader import check_types

            check_types(made.source, self.schema, made.stored_columns, is_raw=numbers is not None)
            return made
        dialect = self.sniffed.dialect_for(columns if numbers is None else Columns(numbers=numbers))
        if dialect.padding == Padding.FOUND and dialect.fields - 1 in columns.tokens:
            log.warning(
                f"{self.table.place}: trailing separators were stripped; short rows are padded with missing tokens"
            )
        return replace(made, dialect=dialect)


def look_at(
    source: Source, recipe: Recipe, names: Sequence[str] = (), saved: ColumnRoles | None = None
) -> LookedAt:
    """`names` are likely to be in a header, as are those that the recipe gives."""
    if not is_url(source.location):  # tasks may run in other working folders
        source = replace(source, location=os.path.abspath(source.location))  # noqa: PTH100 (keeps links)
    if source.form == "parquet":
        from preproc.logs.readers.parquet.reader import describe_parquet, sample_parquet

        schema, rows, groups = describe_parquet(source)
        table = _table(source.name, len(schema), tuple(schema.names), partial(sample_parquet, source))
        return LookedAt(table, Log(source, Columns(), tuple(schema.names), None, rows, groups), schema=schema)
    from preproc.planning.inputs import clues_of

    options, clues = recipe.text_options(), clues_of(recipe, names, saved)
    sample = take_sample(source, QUICK_BYTES)
    if is_json_lines(source.name, sample):
        return _look_at_json(source, sample)
    refuse_sparse_text(source.name, decoded(sample.head[:_TELLING_LINES]), options.separator)
    sniffed = sniff_dialect(source, options, clues, sample=sample)
    dialect, rows = sniffed.dialect, _estimate_rows(source, sniffed.line_bytes)
    table = _table(source.name, dialect.fields, dialect.header, partial(sample_text, sniffed.lines, dialect))
    is_known = any(name.lower() in clues.names | clues.likely_names for name in table.names or ())
    is_guessed = bool(table.names) and options.header is None and not is_known
    table = replace(table, doubt=_doubt(source, dialect), has_guessed_header=is_guessed)
    return LookedAt(table, Log(source, Columns(), dialect.header, dialect, rows), sniffed)


def with_shared_keys(files: Sequence[LookedAt]) -> list[LookedAt]:
    """Give all JSON files the same columns: a key that a file's sample lacks is just missing there."""
    columns = merged([column for each in files if each.log.json for column in each.log.json.columns])
    return [
        _json_file(each.log, replace(each.log.json, columns=columns)) if each.log.json else each
        for each in files
    ]


def _look_at_json(source: Source, sample: Sample) -> LookedAt:
    rows = sampled_rows(sample)
    if len({frozenset(path for path, value in row.items() if value not in (None, [])) for row in rows}) > 1:
        rows = sampled_rows(take_sample(source, THOROUGH_BYTES))  # keys come and go, so some may be rare
    lines = sample.head + sample.probes
    estimated_rows = _estimate_rows(source, 1 + sum(map(len, lines)) / len(lines))
    layout = JsonLayout(find_columns(source.name, rows), sample.encoding)
    return _json_file(Log(source, Columns(), None, None, estimated_rows), layout)


def _json_file(found: Log, layout: JsonLayout) -> LookedAt:
    from preproc.logs.readers.json_lines import schema_of

    def sample() -> list[ColumnSample]:
        return sample_json(sampled_rows(take_sample(found.source, THOROUGH_BYTES)), layout.columns)

    names = tuple(column.name for column in layout.columns)
    table = _table(found.source.name, len(names), names, sample)
    return LookedAt(table, replace(found, names=names, json=layout), schema=schema_of(layout.columns))


def _estimate_rows(source: Source, line_bytes: float) -> int:
    return round(source.size * (_COMPRESSION_RATIO if set(source.packing) - {"tar"} else 1) / line_bytes)


def _doubt(source: Source, dialect: Dialect) -> str | None:
    if any("\ufffd" in name for name in dialect.header or ()):
        place = f"{source.name}:{dialect.first_line - 1}"
        return f"{place}: the header is not UTF-8 text; convert the file, such as with iconv"
    if dialect.fields == 1:
        return f"{source.name}: found no separator in its rows; name it, as in --separator '~' or '\\x02'"
    return None


def _table(
    place: str, width: int, names: tuple[str, ...] | None, sample: Callable[[], Sequence[ColumnSample]]
) -> Table:
    """Names that only repeat the positions, as Spark and pandas make them up, count as none."""
    is_numbered = names is not None and all(
        name.removeprefix("_c") == str(at) for at, name in enumerate(names)
    )
    return Table(place, width, None if is_numbered else names, tuple(partition_of(place)), sample)
