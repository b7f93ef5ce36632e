"""Side tables: from their files to keyed rows that tasks map, and from those to the copy that a dataset keeps.

A table's files have their own marks and types. So its columns are brought to a form that any log's rules read alike.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import (
    as_array,
    batch_of,
    is_list,
    is_null,
    is_text,
    items_of,
    to_arrow,
    to_numpy,
    with_items,
)
from clickprep_core.errors import InputError
from clickprep_core.machine import format_size
from preproc.features.feature import CROSS_SEPARATOR, crossed
from preproc.features.plan import FeaturePlan
from preproc.features.steps.base import Step
from preproc.features.steps.lists import Items
from preproc.features.steps.reading import Coordinate, Number, Token
from preproc.features.steps.time import Clock, microseconds, time_text
from preproc.logs.lists import holds_lists, read_lists
from preproc.logs.log import Log, Shard
from preproc.logs.raw_block import RawBlock
from preproc.logs.values import Faults, Findings, ValueRules, read_numbers, read_tokens, trimmed
from preproc.lookup.keyed_rows import KEY, MOST_COLUMN_BYTES, TIME, KeyedRows, write_rows
from preproc.pipeline.keyed import write_keyed_file
from preproc.pipeline.records import KeyedFile
from preproc.work.stages import ShardReport
from transcode.manifest import table_name

MOST_ROWS = 100_000_000
_ROW_BYTES = 64  # besides its columns, while a table is indexed
_STORED_KEYS = 1 << 16  # at a time


@dataclass(frozen=True)
class TableSource:
    logs: Sequence[Log]  # each wants the key's columns, then any column of times, then the used ones
    key_columns: int
    clock: Clock | None  # that reads `as_of`
    columns: Sequence[str]  # as the plan names them

    def write(self, plan: FeaturePlan, file: BinaryIO, room: int) -> None:
        """Read all of it, and write it as keyed rows. Its used columns may take `room` bytes."""
        if (rows := sum(log.estimated_rows for log in self.logs)) > MOST_ROWS:
            raise InputError(
                f"has about {rows:,} rows, and the limit is {MOST_ROWS:,}; join it to the logs beforehand"
            )
        parts: dict[str, list[pa.Array]] = {}
        places, sizes = list[NDArray[np.int64]](), dict[str, int]()
        for index, log in enumerate(self.logs):
            for block in self._blocks(plan, log):
                rows_kept = np.flatnonzero(~is_null(block.arrays[0]))  # a row without a key can match none
                for name, array in zip(block.places, block.arrays, strict=True):
                    parts.setdefault(name, []).append(array.take(to_arrow(rows_kept)))
                    sizes[name] = sizes.get(name, 0) + array.nbytes
                places.append(block.lines[rows_kept] * len(self.logs) + index)
                require_room(sizes, sum(map(len, places)), room)
        if not sum(map(len, places)):
            raise InputError(f"{self.logs[0].source.name}: has no row with a key")
        columns = {name: _joined(parts.pop(name), name) for name in list(parts)}
        keys = columns.pop(KEY).dictionary_encode()
        numbers = to_numpy(keys.indices)
        times = to_numpy(columns[TIME]) if self.clock else np.zeros(len(numbers), np.int64)
        if len(keys.dictionary) < len(keys):
            order = np.lexsort((times, numbers))
            self._require_distinct(keys, times, order, np.concatenate(places))
            numbers = numbers[order]
            columns = {name: columns.pop(name).take(to_arrow(order)) for name in list(columns)}
        starts = np.flatnonzero(np.diff(numbers, prepend=-1))
        write_rows(file, [keys.dictionary], starts, batch_of(columns))

    def _blocks(self, plan: FeaturePlan, log: Log) -> Iterator[RawBlock]:
        """Read a log's rows as they are stored. A block's `places` name its arrays, and the key is the first."""
        readers = list(map(plan.readers_of, self.columns))

        def converted(block: RawBlock) -> RawBlock:
            faults: Faults = {}
            read = [(array, block.findings(at, faults)) for at, array in enumerate(block.arrays)]
            keys = [read_tokens(*read.pop(0)) for _ in range(self.key_columns)]
            arrays = {KEY: crossed(keys) if keys[1:] else keys[0]}
            if self.clock:
                array, findings = read.pop(0)
                seconds = self.clock.read(array, findings)
                findings.refuse(np.isnan(seconds) & ~is_null(arrays[KEY]), lambda _: "the time is missing")
                arrays[TIME] = to_arrow(microseconds(seconds))
            for name, own, (array, findings) in zip(self.columns, readers, read, strict=True):
                arrays[name] = _stored_form(array, findings, own, plan.rules)
            return block.with_arrays(list(arrays.values()), list(arrays)).without(faults)

        return converted_blocks(log, converted)

    def _require_distinct(
        self, keys: pa.Array, times: NDArray[np.int64], order: NDArray[np.intp], places: NDArray[np.int64]
    ) -> None:
        is_repeat = (np.diff(to_numpy(keys.indices)[order]) == 0) & (np.diff(times[order]) == 0)
        if not is_repeat.any():
            return
        first, second = min(zip(order[:-1][is_repeat], order[1:][is_repeat], strict=True), key=max)
        one, other = (
            f"{self.logs[at % len(self.logs)].source.name}:{at // len(self.logs)}"
            for at in places[[first, second]]
        )
        key = ", ".join(f"{part!r:.60}" for part in keys[second].as_py().split(CROSS_SEPARATOR))
        if self.clock:
            raise InputError(
                f"{other}: the key {key} has a row for {time_text(int(times[second]))} already, at {one}"
            )
        raise InputError(
            f"{other}: the key {key} is also at {one}; a table has one row for each key, "
            "or with `as_of: COLUMN` one for each key and time"
        )


def converted_blocks(log: Log, convert: Callable[[RawBlock], RawBlock]) -> Iterator[RawBlock]:
    """Read a whole file. A row that `convert` moves to the faults is an error, with its line."""
    shard = Shard(log, 0)
    with closing(shard.raw_blocks()) as blocks:
        yield from shard.good_rows((convert(block) for block in blocks), ShardReport(), Path(os.devnull))


def require_room(sizes: Mapping[str, int], rows: int, room: int) -> None:
    if sum(sizes.values()) + _ROW_BYTES * rows > room:
        raise InputError(
            f"its used columns take more than {format_size(room)}, a third of the memory limit; raise --memory-limit"
        )
    for name in (name for name, size in sizes.items() if size > MOST_COLUMN_BYTES):
        raise InputError(f"{name} takes more than 2 GiB, the limit; join it to the logs beforehand")


def _stored_form(
    array: pa.Array, findings: Findings, readers: set[Step | None], log_rules: ValueRules
) -> pa.Array:
    """Convert a column now, so that errors name its lines, if all steps read it alike and can do so again."""
    only, *others = readers
    inner = only.reader if isinstance(only, Items) else only
    if only and not others and inner in (Token(), Number(), Coordinate()):
        values = as_array(only.apply(array, findings))
        if inner != Coordinate():
            return values
        with np.errstate(over="ignore"):
            return with_items(values, to_arrow(to_numpy(values.flatten()).astype(np.float32)))
    if Number() in readers:
        numbers = read_numbers(array, findings)
        rules = replace(findings.rules, decimal=log_rules.decimal, thousands=log_rules.thousands)
        as_in_logs = replace(findings, rules=rules, faults={})
        if is_text(array.type) and rules != findings.rules:
            if Token() not in readers:
                return to_arrow(numbers)
            cause = "is read as a number and as a token, but its marks are not the logs'; put `number` before `vocab`"
            differs = np.isfinite(numbers) & (read_numbers(array, as_in_logs) != numbers)
            findings.refuse(differs, lambda _: cause)
    return _plain(array, findings)


def _plain(array: pa.Array, findings: Findings) -> pa.Array:
    """Keep a column as it is, in one of the few types whose Python values mean the same."""
    kind, types = items_of(array).type, pa.types
    if is_text(array.type):
        return trimmed(array, findings)
    if types.is_timestamp(kind):
        own = pa.timestamp("us")
        return array.cast(pa.list_(own) if is_list(array.type) else own, safe=False)
    if types.is_integer(kind) or kind in (pa.float32(), pa.float64(), pa.bool_(), pa.date32(), pa.null()):
        return array
    return (read_lists if holds_lists(array.type) else read_tokens)(array, findings)


def _joined(parts: Sequence[pa.Array], name: str) -> pa.Array:
    """Files, and the lines of JSON, may differ in a column's type. Then it becomes text."""
    kinds = {part.type for part in parts} - {pa.null()} or {pa.string()}
    if len(kinds) == 1:
        [kind] = kinds
        return pa.concat_arrays([part if part.type == kind else pa.nulls(len(part), kind) for part in parts])
    findings = Findings(name)
    read: Any = read_lists if any(map(is_list, kinds)) else read_tokens
    texts = [read(part, findings) for part in parts]
    for reason in findings.faults.values():
        raise InputError(f"{reason}; give it one type in all files")
    return pa.concat_arrays(texts)


def store_table(name: str, rows: KeyedRows, staging: Path) -> KeyedFile:
    """Write each key's latest row."""

    def batch(first: int) -> pa.RecordBatch:
        latest = to_arrow(rows.starts[first + 2 :][:_STORED_KEYS] - 1)
        columns = {name: own.take(latest) for name, own in rows.columns.items()}
        return batch_of({KEY: rows.index.tokens(first, _STORED_KEYS), **columns})

    batches = map(batch, range(0, rows.index.count, _STORED_KEYS))
    return write_keyed_file(staging, table_name(name), rows.index.count, batch(0).schema, batches)
