"""Reading JSON Lines: by Arrow where a window's values have the sampled types, and otherwise line by line.

Both ways give numbers as text, so a value's meaning depends neither on its neighbours nor on the cuts.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from clickprep_core.errors import InputError
from clickprep_core.text.dialect import MAX_COLUMNS
from clickprep_core.text.lines import (
    BUFFER_BYTES,
    MARGIN,
    LineTooLongError,
    line_too_long,
    open_text,
    read_windows,
    seek_line,
)
from clickprep_core.text.reader import Fault, block_rows, lines_before
from clickprep_core.text.sample import Sample, decoded
from preproc.logs.column_kinds import SAMPLE_ROWS, ColumnSample, Kind
from preproc.logs.log import Shard
from preproc.logs.raw_block import RawBlock

_EXACT_WHOLE = 2**53
_BOM = b"\xef\xbb\xbf"
KeyPath = tuple[str, ...]  # keys, from the outermost object in

_DOCUMENT = re.compile(r'\s*(\[\s*\{\s*"|\{\s*\n\s*")')
_TYPE_NAMES = {bool: "bool", int: "int64", float: "double", str: "string"}


def schema_of(columns: Sequence[JsonColumn]) -> pa.Schema:
    """Give the types of the arrays that `read_json_lines` yields."""
    return pa.schema([(column.name, _type_of(column)) for column in columns])


def read_json_lines(shard: Shard, layout: JsonLayout) -> Iterator[RawBlock]:
    """Read the labels, numbers and tokens. Lines are numbered within the shard, from 1."""
    source, wanted = shard.log.source, shard.log.columns
    positions = (*wanted.labels, *wanted.numbers, *wanted.tokens)
    columns, places = [layout.columns[at] for at in positions], list(map(shard.log.column_name, positions))
    buffer, line = bytearray(BUFFER_BYTES), 1
    with open_text(source, layout.encoding, False) as (stream, stored):
        offset = seek_line(stream, shard.start) if shard.start else 0
        try:
            for window in read_windows(stream, buffer, None if shard.stop is None else shard.stop - offset):
                text = bytes(buffer[MARGIN : window.stop]).removeprefix(_BOM)
                next_line = line + text.count(b"\n")
                lines, faults = np.arange(line, next_line), list[Fault]()
                if (arrays := _read_by_arrow(text, len(lines), columns)) is None:
                    arrays, lines, faults = _read_by_line(text, line, columns)
                block = RawBlock(arrays, places, lines, faults, next_line, stored.tell() - shard.start)
                yield from block.cut(block_rows(wanted))
                line = next_line
        except LineTooLongError:
            raise line_too_long(source, line + lines_before(source, shard.start)) from None


def _type_of(column: JsonColumn) -> pa.DataType:
    if column.kind == "other":
        return pa.list_(pa.struct([]))
    if column.is_list:
        return pa.list_(pa.string())
    return pa.bool_() if column.kind == "bool" else pa.string()


def _read_by_arrow(text: bytes, lines: int, columns: Sequence[JsonColumn]) -> list[pa.Array] | None:
    """Arrow does not tell where a row came from, so each line must be one object."""
    if (
        not text.startswith(b"{")
        or text.count(b"\n{") != lines - 1
        or any(c.kind == "other" for c in columns)
    ):
        return None
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(text))
    parsing = pyarrow.json.ParseOptions(pa.schema(_fields(columns, 0)), unexpected_field_behavior="ignore")
    with suppress(pa.ArrowInvalid):
        table = pyarrow.json.read_json(pa.BufferReader(text), reading, parsing)
        return [_converted(table, column) for column in columns] if len(table) == lines else None
    return None


def _fields(columns: Sequence[JsonColumn], depth: int) -> list[tuple[str, pa.DataType]]:
    fields = []
    for key in dict.fromkeys(column.path[depth] for column in columns):
        own = [column for column in columns if column.path[depth] == key]
        if len(own[0].path) > depth + 1:
            fields.append((key, pa.struct(_fields(own, depth + 1))))
        else:
            kind = pa.string() if own[0].kind == "null" else pa.type_for_alias(own[0].kind)
            fields.append((key, pa.list_(kind) if own[0].is_list else kind))
    return fields


def _converted(table: pa.Table, column: JsonColumn) -> pa.Array:
    array = table[column.path[0]].combine_chunks()
    for key in column.path[1:]:
        array = pc.struct_field(array, [array.type.get_field_index(key)])
    if column.kind != "double":
        return array.cast(_type_of(column))
    if column.is_list:
        return pa.ListArray.from_arrays(array.offsets, _spelled(array.values), mask=array.is_null())
    return _spelled(array)


def _spelled(floats: pa.Array) -> pa.Array:
    """Spell 7.0 as 7: pandas saves a column of ids with gaps as floats."""
    if pc.any(pc.greater_equal(pc.abs(floats), _EXACT_WHOLE)).as_py():
        raise pa.ArrowInvalid("an integer may have been rounded")
    is_whole = pc.equal(floats, pc.trunc(floats))
    return pc.if_else(
        is_whole, floats.cast(pa.int64(), safe=False).cast(pa.string()), floats.cast(pa.string())
    )


def _read_by_line(
    text: bytes, first_line: int, columns: Sequence[JsonColumn]
) -> tuple[list[pa.Array], Any, list[Fault]]:
    rows, lines, faults = [], [], []
    for line, written in enumerate(text.split(b"\n"), first_line):
        if not written.strip():
            continue
        try:
            row = json.loads(written.removeprefix(_BOM).decode(errors="surrogateescape"))
            rows.append([_cell(row, column) for column in columns])
            lines.append(line)
        except json.JSONDecodeError as error:
            faults.append(Fault(line, f"is not JSON: {error.msg}, at character {error.colno}", written))
        except (ValueError, RecursionError) as error:
            faults.append(Fault(line, str(error), written))
    arrays = []
    for at, column in enumerate(columns):
        # By way of bytes, text that is not UTF-8 reaches the check that names it.
        kind = _type_of(column)
        as_bytes = {pa.string(): pa.binary(), pa.list_(pa.string()): pa.list_(pa.binary())}.get(kind, kind)
        arrays.append(pa.array([row[at] for row in rows], as_bytes).view(kind))
    return arrays, np.array(lines, np.int64), faults


def _cell(row: Any, column: JsonColumn) -> Any:
    value = row
    for key in column.path:
        if not isinstance(value, dict):
            raise ValueError(f"expected an object with the key {key!r}, found {json.dumps(value):.40}")
        if (value := value.get(key)) is None:
            return None
    if column.is_list or column.kind == "other":
        return [_text(item, column) for item in (value if isinstance(value, list) else [value])]
    if column.kind != "bool":
        return _text(value, column)
    if value not in (False, True):
        raise ValueError(f"{column.name}: expected true or false, found {json.dumps(value):.40}")
    return bool(value)


def _text(value: Any, column: JsonColumn) -> bytes | None:
    if isinstance(value, dict | list) or column.kind == "other":
        raise ValueError(f"{column.name}: expected a number or text, found {json.dumps(value):.40}")
    if isinstance(value, float):
        is_whole = value.is_integer() and abs(value) < _EXACT_WHOLE
        value = int(value) if is_whole else pa.scalar(value).cast(pa.string()).as_py()
    if value is None:
        return None
    return (value if isinstance(value, str) else json.dumps(value)).encode(errors="surrogatepass")


@dataclass(frozen=True)
class JsonColumn:
    path: KeyPath
    kind: str  # Arrow's name for the type of the sampled values or items; `other` if they are no scalars
    is_list: bool = False

    @property
    def name(self) -> str:
        return ".".join(self.path)


@dataclass(frozen=True)
class JsonLayout:
    columns: tuple[JsonColumn, ...]
    encoding: str = "utf-8"


def is_json_lines(name: str, sample: Sample) -> bool:
    """Other JSON is an error."""
    lines = [line for line in decoded(sample.head[:20]) if line.strip()]
    if _DOCUMENT.match("\n".join(lines[:3])) and "\t" not in lines[0].strip():
        raise InputError(
            f"{name}:1: is one JSON document; save it as JSON Lines, an object on each line, or as CSV or Parquet"
        )
    return bool(lines) and lines[0].lstrip().startswith("{") and bool(_objects(lines))


def sampled_rows(sample: Sample) -> list[dict[KeyPath, Any]]:
    return [_flattened(row) for row in _objects(decoded(sample.head + sample.probes))]


def find_columns(name: str, rows: Sequence[Mapping[KeyPath, Any]]) -> tuple[JsonColumn, ...]:
    """Writers leave out nulls, so the fullest row gives the order."""
    values: dict[KeyPath, list[Any]] = {}
    for row in sorted(rows, key=len, reverse=True):
        for path, value in row.items():
            values.setdefault(path, []).append(value)
    if len(values) > MAX_COLUMNS:
        raise InputError(f"{name}: has more than {MAX_COLUMNS} keys, the limit")
    return merged([_column(path, own) for path, own in values.items()])


def merged(columns: Sequence[JsonColumn]) -> tuple[JsonColumn, ...]:
    """Keep one column for each key. Nulls say nothing of a type, nor of whether the key holds an object."""
    found: dict[KeyPath, JsonColumn] = {}
    for column in columns:
        known = found.setdefault(column.path, column)
        if known.kind == "null" and (column.is_list or not known.is_list):
            found[column.path] = column
    parents = {path[:length] for path in found for length in range(1, len(path))}
    return tuple(column for column in found.values() if column.path not in parents)


def sample_json(rows: Sequence[Mapping[KeyPath, Any]], columns: Sequence[JsonColumn]) -> list[ColumnSample]:
    def sample_of(column: JsonColumn) -> ColumnSample:
        if column.is_list or column.kind == "other":
            return ColumnSample([], Kind.LIST if column.is_list else Kind.OTHER)
        values = (row.get(column.path) for row in rows[:: 1 + len(rows) // SAMPLE_ROWS])
        return ColumnSample(["" if value is None else str(value) for value in values])

    return [sample_of(column) for column in columns]


def _objects(lines: Sequence[str]) -> list[dict[str, Any]]:
    found = []
    for line in lines:
        with suppress(ValueError, RecursionError):  # reading the rows will report it
            found.append(json.loads(line))
    return [row for row in found if isinstance(row, dict)]


def _flattened(row: dict[str, Any], parent: KeyPath = ()) -> dict[KeyPath, Any]:
    flat: dict[KeyPath, Any] = {}
    for key, value in row.items():
        flat |= _flattened(value, (*parent, key)) if isinstance(value, dict) else {(*parent, key): value}
    return flat


def _column(path: KeyPath, values: Sequence[Any]) -> JsonColumn:
    is_list = any(isinstance(value, list) for value in values)
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    kinds = {_TYPE_NAMES.get(type(item), "other") for item in items if item is not None} or {"null"}
    if len(kinds) > 1:
        kinds = {"other" if "other" in kinds else "double" if kinds == {"int64", "double"} else "string"}
    return JsonColumn(path, kinds.pop(), is_list)
