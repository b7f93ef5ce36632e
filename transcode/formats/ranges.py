"""Reading a range of rows that run on through several files, or whose features lie in several."""

from __future__ import annotations

import stat
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.errors import InputError
from transcode.batch import Batch
from transcode.formats import base
from transcode.formats.ragged import first_fault, first_outside

_LOOK_UPS = 1 << 14  # NumPy widens the indices first, so this many at a time stay in cache


def overlaps(counts: Sequence[int], start: int, stop: int) -> Iterator[tuple[int, int, int]]:
    """For each file, of `counts` rows, that holds some of [start, stop): its index and its own range."""
    first = 0
    for index, count in enumerate(counts):
        if first >= stop:
            return
        if max(start, first) < min(stop, first + count):
            yield index, max(start - first, 0), min(stop - first, count)
        first += count


def file_size(path: Path) -> int:
    """Give a file's size, or raise an InputError if it is missing or not a regular file."""
    try:
        status = path.stat()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if not stat.S_ISREG(status.st_mode):
        raise InputError(f"{path}: expected a file")
    return status.st_size


class FixedRecords:
    """Files of records of one size. `headers` gives the bytes before each file's first, if there are any."""

    def __init__(
        self,
        paths: Sequence[Path],
        dtype: np.dtype[Any],
        width: int,
        advice: str = "",
        headers: Sequence[int] = (),
    ) -> None:
        self._headers = headers or [0] * len(paths)
        self.paths, self._dtype, self._width = paths, dtype, width
        self._record_bytes = dtype.itemsize * width
        self.counts = []
        for path, header in zip(paths, self._headers, strict=True):
            count, rest = divmod(file_size(path) - header, self._record_bytes)
            if rest:
                cause = f"the file ends after {rest} of its {self._record_bytes} bytes; it is cut{advice}"
                raise InputError(f"{path}: record {count + 1}: {cause}")
            self.counts.append(count)
        self.rows = sum(self.counts)

    def read(self, start: int, stop: int) -> NDArray[Any]:
        """Read records [start, stop) as an array [rows, width]."""
        records = np.empty((stop - start, self._width), self._dtype)
        free = records.data.cast("B")
        for index, first, last in overlaps(self.counts, start, stop):
            size = (last - first) * self._record_bytes
            with self.paths[index].open("rb") as file:
                file.seek(self._headers[index] + first * self._record_bytes)
                if file.readinto(free[:size]) != size:
                    raise InputError(f"{self.paths[index]}: the file was cut while it was being read")
            free = free[size:]
        return records

    def fault(self, row: int, cause: str) -> InputError:
        index, record, _ = next(overlaps(self.counts, row, row + 1))
        return InputError(f"{self.paths[index]}: record {record + 1}: {cause}")


class TablesReader(base.FormatReader):
    """Reads a format in which each chunk is a table of numbers of one type."""

    @property
    @abstractmethod
    def _records(self) -> Sequence[FixedRecords]:
        """The records of each chunk."""

    def _require_one_hot(self, format: str) -> None:
        for slot in self.schema.slots:
            if not slot.is_one_hot:
                raise self.spec.fault(f"feature_spec.{slot.name}.hotness", f"{format} holds one id per row")

    def read(self, start: int, stop: int, size: int) -> Iterator[Batch]:
        places = {name: (i, j) for i, c in enumerate(self.chunks) for j, name in enumerate(c.features)}
        for first in range(start, stop, size):
            tables = [records.read(first, min(first + size, stop)) for records in self._records]
            yield self._batch(tables, places, first)

    def _batch(self, tables: list[NDArray[Any]], places: Mapping[str, tuple[int, int]], first: int) -> Batch:
        """Check and gather the rows from `first` on. A feature's place is a (table, column)."""
        schema, ids = self.schema, []
        for slot in schema.slots:
            chunk, column = places[slot.name]
            ids.append(np.ascontiguousarray(tables[chunk][:, column]))
            if fault := first_fault(slot, ids[-1]):
                raise self._records[chunk].fault(first + fault[0], fault[1])
        for records, table in zip(self._records, tables, strict=True):
            stored = table.view(np.uint8).ravel()
            if table.dtype == bool and (bad := first_outside(stored, 2)) is not None:
                cause = f"byte {stored[bad]} is not a bool (0 or 1)"
                raise records.fault(first + bad // table.shape[1], cause)
        labels = _floats(tables, [places[name] for name in schema.labels])
        return Batch(labels, _floats(tables, [places[name] for name in schema.dense]), tuple(ids))


def _floats(tables: list[NDArray[Any]], places: list[tuple[int, int]]) -> NDArray[np.float32]:
    """Gather the columns at `places`, each a (table, column), into one float32 array."""
    if places and places == [(places[0][0], j) for j in range(tables[places[0][0]].shape[1])]:
        table = tables[places[0][0]]
        return _widened(table) if table.dtype == np.float16 else table.astype(np.float32, copy=False)
    values = np.empty((len(tables[0]), len(places)), np.float32)
    for index, (chunk, column) in enumerate(places):
        values[:, index] = tables[chunk][:, column]
    return values


def _widened(halves: NDArray[np.float16]) -> NDArray[np.float32]:
    bits, values = halves.view(np.uint16).reshape(-1), np.empty(halves.size, np.float32)
    for start in range(0, len(bits), _LOOK_UPS):
        some = slice(start, start + _LOOK_UPS)
        _float16_values().take(bits[some], out=values[some], mode="wrap")
    return values.reshape(halves.shape)


@cache
def _float16_values() -> NDArray[np.float32]:
    """List every float16 by its bit pattern: a look-up is quicker than NumPy's cast."""
    with np.errstate(invalid="ignore"):
        return np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
