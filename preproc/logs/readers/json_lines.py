"""Reading JSON Lines: by Arrow where a window's values have the sampled types, and otherwise line by line.

Both ways keep each value's type, so its meaning depends neither on its neighbours nor on the cuts.
"""

from __future__ import annotations

import itertools
import json
import re
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from clickprep_core.arrow_arrays import is_list, items_of
from clickprep_core.errors import InputError
from clickprep_core.text.dialect import MAX_COLUMNS, MAX_LINE_BYTES, Clues
from clickprep_core.text.faults import Fault
from clickprep_core.text.lines import (
    BUFFER_BYTES,
    MARGIN,
    WINDOW_BYTES,
    LineTooLongError,
    line_too_long,
    open_text,
    read_windows,
    seek_line,
)
from clickprep_core.text.reader import block_rows
from clickprep_core.text.sniff import THOROUGH_BYTES, Sample, decoded, take_sample
from clickprep_core.text.source import Source
from preproc.logs.header import SAMPLE_ROWS, Column, ColumnSample, Header
from preproc.logs.lists import read_lists
from preproc.logs.log import Log, LogReader, Shard
from preproc.logs.nested import as_object, find_parent, inside
from preproc.logs.python_values import column_of
from preproc.logs.raw_block import RawBlock
from preproc.logs.readers.base import LogFile, NewFile
from preproc.logs.values import EXACT_WHOLE, Findings, ValueRules, parse_numbers, read_tokens

KeyPath = tuple[str, ...]  # keys, from the outermost object in
_BOM = b"\xef\xbb\xbf"
_DOCUMENT = re.compile(r'\s*(\[\s*\{\s*"|\{\s*\n\s*")')
_TYPE_NAMES = {bool: "bool", int: "int64", float: "double", str: "string"}
_MOST_DEPTH = 32  # of keys; an object below that is a column of its own


@dataclass(frozen=True)
class JsonColumn:
    path: KeyPath
    kind: str  # Arrow's name for the type of the sampled values or items; `other` if they are no scalars
    is_list: bool = False
    list_depth: int = 0  # if it lies in a list of objects, how many of its keys lead to that list

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def carried_type(self) -> pa.DataType:
        """A key's values may differ in type from line to line, so they are carried as text."""
        if self.is_list:
            return pa.list_(pa.struct([]) if self.kind == "other" else pa.string())
        return {"bool": pa.bool_(), "other": pa.struct([])}.get(self.kind, pa.string())


@dataclass(frozen=True)
class JsonReader(LogReader):
    columns: tuple[JsonColumn, ...]
    encoding: str
    # Where every key is meant to be a feature, one that the samples missed must not be lost.
    refuses_new_keys: bool = False

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def describe(self) -> str:
        return "JSON Lines"

    def extent(self, source: Source) -> range:
        return range(source.size if self.encoding == "utf-8" and not source.packing else 0)

    def arrays(self, shard: Shard, positions: Sequence[int]) -> Generator[RawBlock]:
        log, columns = shard.log, [self.columns[at] for at in positions]
        places, buffer, line = list(map(log.column_name, positions)), bytearray(BUFFER_BYTES), 1
        known = {column.path for column in self.columns} if self.refuses_new_keys else None
        with open_text(log.source, self.encoding, False) as (stream, stored):
            offset = seek_line(stream, shard.start) if shard.start else 0
            size = None if shard.stop is None else shard.stop - offset
            try:
                for window in read_windows(stream, buffer, size):
                    text = bytes(buffer[MARGIN : window.stop]).removeprefix(_BOM)
                    next_line = line + text.count(b"\n")
                    lines, faults = np.arange(line, next_line), list[Fault]()
                    if (arrays := _read_by_arrow(text, len(lines), columns, known)) is None:
                        arrays, lines, faults = _read_by_line(text, line, columns, known)
                    block = RawBlock(arrays, places, lines, faults, next_line, stored.tell(), log.rules)
                    yield from block.cut(itertools.repeat(block_rows(log.columns)))
                    line = next_line
            except LineTooLongError:
                raise line_too_long(log.source, line + self.lines_before(shard)) from None

    def carried(self, position: int, array: pa.Array, findings: Findings) -> pa.Array:
        kind = self.columns[position].carried_type
        if array.type == kind:
            return array
        as_written = replace(findings, rules=ValueRules(unquotes=False, is_exact=True))
        if kind != pa.bool_():
            return read_lists(array, as_written) if is_list(kind) else read_tokens(array, as_written)
        values = parse_numbers(array, as_written)
        findings.refuse(~np.isin(values, (0, 1)) & ~np.isnan(values), lambda _: "is neither true nor false")
        return pa.array(values == 1, mask=np.isnan(values))


@dataclass(frozen=True)
class _JsonFile(LogFile):
    reader: JsonReader

    @classmethod
    def of(cls, log: Log, reader: JsonReader, first_look: int) -> _JsonFile:
        def sample(positions: Sequence[int]) -> list[ColumnSample]:
            rows = _many_rows(log.source)
            return [_sample_of(reader.columns[at], rows) for at in positions]

        header = Header.of(log.source.name, reader.width, reader.names, sampler=sample)
        types = [column.carried_type for column in reader.columns]
        return cls(header, replace(log, reader=reader), types, first_look, reader)

    def with_columns(self, names: Iterable[Column]) -> LogFile:
        absent = [name for name in names if isinstance(name, str) and self.header.find(name) is None]
        return self.with_added([JsonColumn(tuple(name.split(".")), "null") for name in absent])

    def with_nested(self, names: Iterable[str]) -> LogFile:
        """Keys inside objects are columns already. This adds those inside lists of objects."""
        lists = [each for each in self.reader.columns if each.is_list and each.kind in ("other", "null")]
        wanted = [
            (lists[at].path, rest)
            for name in names
            for at, rest in find_parent([each.name for each in lists], name)
            if rest
        ]
        rows = _many_rows(self.log.source) if wanted else []
        return self.with_added([_column_in_list(parent, name, rows) for parent, name in wanted])

    def with_all_columns_wanted(self) -> LogFile:
        return self.of(self.log, replace(self.reader, refuses_new_keys=True), self.first_look)

    def with_added(self, columns: Sequence[JsonColumn]) -> _JsonFile:
        return self.with_keys(_merged([*self.reader.columns, *columns])) if columns else self

    def with_keys(self, columns: Iterable[JsonColumn]) -> _JsonFile:
        return self.of(self.log, replace(self.reader, columns=tuple(columns)), self.first_look)


def open_json_log(file: NewFile) -> LogFile | None:
    sample, name = file.sample, file.source.name
    if not _is_json_lines(name, sample):
        return None
    rows = _sampled_rows(sample)
    if len({frozenset(path for path, value in row.items() if value not in (None, [])) for row in rows}) > 1:
        rows = _many_rows(file.source)  # keys vary, so some may be rare
    lines = sample.head + sample.probes
    reader = JsonReader(_find_columns(name, rows, file.clues), sample.encoding)
    log = file.log_of(reader, file.estimated_rows(1 + sum(map(len, lines)) / len(lines)))
    return _JsonFile.of(log, reader, file.first_look)


def with_shared_keys(files: Sequence[LogFile]) -> list[LogFile]:
    """Give all JSON files the same columns: a key that a file's sample lacks is just missing there."""
    columns = _merged(key for each in files if isinstance(each, _JsonFile) for key in each.reader.columns)

    def completed(file: _JsonFile) -> _JsonFile:
        """A file's own key stands for the others' keys that differ from it only in case."""
        own = set(file.reader.names)
        lowered = {name.lower() for name in own}
        return file.with_keys(key for key in columns if key.name in own or key.name.lower() not in lowered)

    return [completed(each) if isinstance(each, _JsonFile) else each for each in files]


def with_named_keys(files: Sequence[LogFile], names: Iterable[str]) -> list[LogFile]:
    """Search JSON files for the keys that the user named, and that are too rare for the samples."""
    json_files = [each for each in files if isinstance(each, _JsonFile)]
    for name in names if json_files else ():
        if name and not name.isdigit() and json_files[0].header.find(name) is None:
            found = (_column_named(name, each.log.source, each.reader.encoding) for each in json_files)
            if column := next(filter(None, found), None):
                files = [each.with_added([column]) if isinstance(each, _JsonFile) else each for each in files]
    return list(files)


def _column_named(name: str, source: Source, encoding: str) -> JsonColumn | None:
    key = json.dumps(name.rpartition(".")[2], ensure_ascii=False).encode()
    with open_text(source, encoding, False) as (stream, _):
        while text := stream.read(WINDOW_BYTES):
            text += stream.readline(MAX_LINE_BYTES)
            lines = [line for line in text.split(b"\n") if key in line] if key in text else []
            for row in map(_flattened, _objects(decoded(lines))):
                for path, value in row.items():
                    if ".".join(path) == name and value is not None:
                        return _column(path, [value])
    return None


def _is_json_lines(name: str, sample: Sample) -> bool:
    """Tell whether the first line looks like an object, or most lines are objects. Other JSON is an error."""
    lines = [line for line in decoded(sample.head[:20]) if line.strip()]
    if _DOCUMENT.match("\n".join(lines[:3])) and "\t" not in lines[0].strip():
        raise InputError(
            f"{name}:1: is one JSON document; save it as JSON Lines, an object on each line, or as CSV or Parquet"
        )
    objects = len(_objects(lines))
    return objects > 0 and (lines[0].lstrip().startswith("{") or 2 * objects >= len(lines))


def _sampled_rows(sample: Sample) -> list[dict[KeyPath, Any]]:
    return [_flattened(row) for row in _objects(decoded(sample.head + sample.probes))]


def _many_rows(source: Source) -> list[dict[KeyPath, Any]]:
    return _sampled_rows(take_sample(source, THOROUGH_BYTES))


def _find_columns(name: str, rows: Sequence[Mapping[KeyPath, Any]], clues: Clues) -> tuple[JsonColumn, ...]:
    """Writers leave out nulls, so the fullest row gives the order."""
    values: dict[KeyPath, list[Any]] = {}
    for row in sorted(rows, key=len, reverse=True):
        for path, value in row.items():
            values.setdefault(path, []).append(value)
    if len(values) > MAX_COLUMNS and clues.reads_only_named:  # such as an object whose keys are items
        values = {path: own for path, own in values.items() if ".".join(path).lower() in clues.names}
    if len(values) > MAX_COLUMNS:
        raise InputError(f"{name}: has more than {MAX_COLUMNS} keys, the limit")
    return _merged([_column(path, own) for path, own in values.items()])


def _merged(columns: Iterable[JsonColumn]) -> tuple[JsonColumn, ...]:
    """Keep one column for each key. Nulls say nothing of a type, nor of whether the key holds an object."""
    found: dict[KeyPath, JsonColumn] = {}
    for column in columns:
        known = found.setdefault(column.path, column)
        if known.kind == "null" and (column.is_list or not known.is_list):
            found[column.path] = column
    parents = {path[:length] for path in found for length in range(1, len(path))}
    leaves = [column for column in found.values() if column.path not in parents]
    # A key with a dot in its own name wins over a nested one.
    by_name = {column.name: column for column in sorted(leaves, key=lambda column: -len(column.path))}
    return tuple(column for column in leaves if by_name[column.name] is column)


def _sample_of(column: JsonColumn, rows: Sequence[Mapping[KeyPath, Any]]) -> ColumnSample:
    if column.is_list or column.kind == "other":
        return ColumnSample([], column.is_list)
    values = (row.get(column.path) for row in rows[:: 1 + len(rows) // SAMPLE_ROWS])
    return ColumnSample(["" if value is None else str(value) for value in values])


def _objects(lines: Sequence[str]) -> list[dict[str, Any]]:
    found = []
    for line in lines:
        with suppress(ValueError, RecursionError):  # reading the rows will report it
            found.append(json.loads(line))
    return [row for row in found if isinstance(row, dict)]


def _flattened(row: dict[str, Any], parent: KeyPath = ()) -> dict[KeyPath, Any]:
    flat: dict[KeyPath, Any] = {}
    for key, value in row.items():
        is_object = isinstance(value, dict) and len(parent) < _MOST_DEPTH
        flat |= _flattened(value, (*parent, key)) if is_object else {(*parent, key): value}
    return flat


def _column(path: KeyPath, values: Sequence[Any]) -> JsonColumn:
    is_list = any(isinstance(value, list) for value in values)
    items = [item for value in values for item in (value if isinstance(value, list) else [value])]
    kinds = {_TYPE_NAMES.get(type(item), "other") for item in items if item is not None} or {"null"}
    if len(kinds) > 1:
        kinds = {"other" if "other" in kinds else "double" if kinds == {"int64", "double"} else "string"}
    return JsonColumn(path, kinds.pop(), is_list)


def _column_in_list(parent: KeyPath, name: str, rows: Sequence[Mapping[KeyPath, Any]]) -> JsonColumn:
    lists = (own for row in rows if isinstance(own := row.get(parent), list))
    pairs = (pair for own in lists for item in own if type(item) is dict for pair in _flattened(item).items())
    found = [(path, value) for path, value in pairs if ".".join(path).lower() == name.lower()]
    path = (*parent, *(found[0][0] if found else name.split(".")))
    return replace(_column(path, [[value] for _, value in found]), is_list=True, list_depth=len(parent))


def _read_by_arrow(
    text: bytes, lines: int, columns: Sequence[JsonColumn], known: Set[KeyPath] | None
) -> list[pa.Array] | None:
    """Give None if a key is not `known`, or a line is not one object: Arrow does not tell a row's line."""
    is_one_a_line = text.startswith(b"{") and text.count(b"\n{") == lines - 1
    if not is_one_a_line or any(column.kind == "other" for column in columns):
        return None
    reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(text))
    others = "ignore" if known is None else "infer"
    parsing = pyarrow.json.ParseOptions(pa.schema(_fields(columns, 0)), unexpected_field_behavior=others)
    with suppress(pa.ArrowInvalid):
        table = pyarrow.json.read_json(pa.BufferReader(text), reading, parsing)
        if len(table) == lines and not (known and _new_key(_filled_paths(table.schema), known)):
            return [_nested_column(table, column) for column in columns]
    return None


def _filled_paths(fields: Iterable[pa.Field], parent: KeyPath = ()) -> Iterator[KeyPath]:
    for field in fields:
        if pa.types.is_struct(field.type):
            yield from _filled_paths(field.type, (*parent, field.name))
        elif field.type != pa.null():
            yield (*parent, field.name)


def _new_key(paths: Iterable[KeyPath], known: Set[KeyPath]) -> str | None:
    """Name the first path that is neither a known key nor inside one."""
    new = (path for path in paths if all(path[:length] not in known for length in range(len(path), 0, -1)))
    return next(map(".".join, new), None)


def _fields(columns: Sequence[JsonColumn], depth: int) -> list[tuple[str, pa.DataType]]:
    fields = []
    for key in dict.fromkeys(column.path[depth] for column in columns):
        own = [column for column in columns if column.path[depth] == key]
        if len(own[0].path) > depth + 1:
            kind = pa.struct(_fields(own, depth + 1))
            holds_list = any(column.list_depth == depth + 1 for column in own)
        else:
            kind = pa.string() if own[0].kind == "null" else pa.type_for_alias(own[0].kind)
            holds_list = own[0].is_list and not own[0].list_depth
        fields.append((key, pa.list_(kind) if holds_list else kind))
    return fields


def _nested_column(table: pa.Table, column: JsonColumn) -> pa.Array:
    array = reduce(inside, column.path[1:], table[column.path[0]].combine_chunks())
    if column.kind == "double" and pc.any(pc.greater_equal(pc.abs(items_of(array)), EXACT_WHOLE)).as_py():
        raise pa.ArrowInvalid("an integer may have been rounded")
    return array


def _read_by_line(
    text: bytes, first_line: int, columns: Sequence[JsonColumn], known: Set[KeyPath] | None
) -> tuple[list[pa.Array], Any, list[Fault]]:
    rows, lines, faults = [], [], []
    for line, written in enumerate(text.split(b"\n"), first_line):
        if not written.strip():
            continue
        try:
            row = _DECODER.decode(written.removeprefix(_BOM).decode(errors="surrogateescape"))
            cells = [_cell(row, column.path) for column in columns]
            filled = (path for path, value in _flattened(row).items() if value is not None) if known else ()
            if known and (key := _new_key(filled, known)):
                cause = f"has the key {key!r}, which no sampled line has; give it a role, or --ignore it"
                faults.append(Fault(line, cause, written, is_fatal=True))
                continue
            rows.append(cells)
            lines.append(line)
        except json.JSONDecodeError as error:
            faults.append(Fault(line, f"is not JSON: {error.msg}, at character {error.colno}", written))
        except (ValueError, RecursionError) as error:
            faults.append(Fault(line, str(error), written))
    arrays = [column_of([row[at] for row in rows]) for at in range(len(columns))]
    return arrays, np.array(lines, np.int64), faults


def _cell(value: Any, path: KeyPath) -> Any:
    for depth, key in enumerate(path):
        parts = value if isinstance(value, dict) else as_object(value) if depth else None
        if parts is None:
            raise ValueError(f"expected an object with the key {key!r}, found {json.dumps(value):.40}")
        if (value := parts.get(key, None if parts is value else [None] * len(value))) is None:
            break
    return value


def _number(text: str) -> float | int:
    """Keep all digits of a long whole number that is written with `.0`."""
    number, (whole, _, fraction) = float(text), text.partition(".")
    return int(whole) if abs(number) >= EXACT_WHOLE and fraction and not fraction.strip("0") else number


_DECODER = json.JSONDecoder(parse_float=_number)
