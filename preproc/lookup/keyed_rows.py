"""Rows that are found by their key: a side table, or the state of a step.

The memory holds, in this order: the number of keys and the offset of the last part, both int64; where each key's
rows start, int64 [keys + 2], by the key's rank; a token index of the keys; and the rows, as one Arrow batch.
"""

from __future__ import annotations

import io
import mmap
import struct
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO
from weakref import WeakValueDictionary

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import to_arrow, to_flags, to_numpy
from clickprep_core.checksum import Checksum
from clickprep_core.kernels.jit import kernel
from preproc.logs.values import Findings
from preproc.lookup import token_index
from preproc.lookup.token_index import TokenIndex, build_index

# The columns of stored files. A time is in microseconds.
KEY, TIME, VALUE, COUNT = "key", "time", "value", "count"
MOST_COLUMN_BYTES = 2**31 - 1  # Arrow's offsets are int32
_HEAD = struct.Struct("=qq")
_ALIGNMENT = 64
_mapped: WeakValueDictionary[tuple[Path, int, int], KeyedRows] = WeakValueDictionary()


class KeyedRows:
    def __init__(self, memory: Any, has_only_latest: bool = False) -> None:
        """`memory` is `bytes` or a read-only `mmap`. A dataset's copy of a history has only each key's latest row."""
        self._has_only_latest = has_only_latest
        count, offset = _HEAD.unpack_from(memory)
        self.starts = np.frombuffer(memory, np.int64, count + 2, _HEAD.size)
        self.index = TokenIndex(memory, count, _HEAD.size + self.starts.nbytes)
        batch = pa.ipc.open_stream(pa.py_buffer(memory)[offset:]).read_next_batch()
        self.columns: dict[str, pa.Array] = dict(zip(batch.schema.names, batch.columns, strict=True))
        self._starts = self.starts.data

    @classmethod
    def at(cls, path: Path, has_only_latest: bool) -> KeyedRows:
        """Map a file that `write_rows` made. Threads that use it at the same time share the mapping."""
        found = path.stat()
        identity = path, found.st_ino, found.st_mtime_ns  # an earlier job's file had the same path
        if (rows := _mapped.get(identity)) is None:
            with path.open("rb") as file:
                memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            rows = _mapped[identity] = cls(memory, has_only_latest)
        return rows

    @classmethod
    def stored_in(cls, path: Path, checksum: Checksum) -> KeyedRows:
        """Open a dataset's Parquet file, in which each key's rows stand together. The caller has checked it."""
        if pq.read_metadata(path).num_rows > token_index.SMALL_VOCABULARY:
            return cls(token_index.cached(path, checksum, "rows", partial(_convert, path)))
        _convert(path, memory := io.BytesIO())
        return cls(memory.getvalue())

    def rows_of(self, key: str | None) -> tuple[int, int]:
        """Give the range of one key's rows."""
        rank = self.index.rank_of(key) if key else 0
        return self._starts[rank], self._starts[rank + 1]

    def latest(self, keys: pa.Array) -> pa.Array:
        """Find each key's last row. Null stands for none."""
        starts, stops = self._ranges(keys)
        return to_arrow(stops - 1, starts < stops)

    def as_of(self, keys: pa.Array, times: NDArray[np.int64], findings: Findings) -> pa.Array:
        """Find each key's last row at or before that time."""
        starts, stops = self._ranges(keys)
        is_known = starts < stops
        _search(to_numpy(self.columns[TIME]), starts, stops, times)
        if self._has_only_latest:
            cause = "the stored copy of the table has only a later row for this key; pass --table NAME=PATH"
            findings.refuse(is_known & (starts == stops), lambda _: cause)
        return to_arrow(stops - 1, starts < stops)

    def _ranges(self, keys: pa.Array) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        ranks = self.index.ranks_of(keys)
        return self.starts.take(ranks), self.starts[1:].take(ranks)

    def cell(self, column: str, row: int) -> Any:
        """Give a Python value. A float32 keeps its type, which says what digits it holds."""
        array = self.columns[column]
        value = array[row].as_py()
        if value is not None and getattr(array.type, "value_type", array.type) == pa.float32():
            return np.array(value, np.float32)[()]
        return value


def write_rows(file: BinaryIO, keys: Sequence[pa.Array], starts: NDArray[Any], rows: pa.RecordBatch) -> None:
    """`keys` are distinct, in pieces. `starts` says where each one's rows begin."""
    count = len(starts)
    head, text = build_index(count, keys)
    bounds = np.concatenate([[0], starts, [len(rows)]], dtype=np.int64)
    size = _HEAD.size + bounds.nbytes + len(head) + len(text)
    padding = bytes(-size % _ALIGNMENT)
    file.writelines([_HEAD.pack(count, size + len(padding)), bounds.data, head, text, padding])
    file.writelines([rows.schema.serialize(), rows.serialize()])


def _convert(path: Path, file: BinaryIO) -> None:
    table = pq.ParquetFile(path).read(use_threads=False)
    keys, names = table[KEY], [name for name in table.column_names if name != KEY]
    changes = [np.ones(min(len(keys), 1), bool), *map(to_flags, pc.not_equal(keys[1:], keys[:-1]).chunks)]
    is_first = np.concatenate(changes)
    rows = pa.RecordBatch.from_arrays([_whole(table[name]) for name in names], names)
    write_rows(file, keys.filter(pa.array(is_first)).chunks, np.flatnonzero(is_first), rows)


def _whole(column: pa.ChunkedArray) -> pa.Array:
    if column.type == pa.string() and column.nbytes > MOST_COLUMN_BYTES:
        column = column.cast(pa.large_string())
    return pa.concat_arrays([pa.nulls(0, column.type), *column.chunks])


@kernel
def _search(stored: NDArray[Any], starts: NDArray[Any], stops: NDArray[Any], times: NDArray[Any]) -> None:
    """Move each stop back to just after the last stored time that is not later than the row's."""
    for row in range(len(times)):
        start, stop = starts[row], stops[row]
        while start < stop:
            middle = (start + stop) // 2
            start, stop = (middle + 1, stop) if stored[middle] <= times[row] else (start, middle)
        stops[row] = stop
