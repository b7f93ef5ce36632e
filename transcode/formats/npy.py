"""TorchRec's day files: for each of 24 days, one .npy file of labels, one of dense values and one of ids.

MLPerf's multi-hot files add to each id some random ids, its followers. Their tables take 24 GB for MLPerf's
sizes, so they lie on disk and are mapped a window at a time.
"""

from __future__ import annotations

import io
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clickprep_core.checksum import Checksum
from clickprep_core.errors import InputError
from clickprep_core.machine import usable_cores
from clickprep_core.tasks import Stage, heartbeat, run_on_threads
from feature_spec.model import Chunk
from transcode.batch import SPLITS, Batch, Slot
from transcode.formats import base
from transcode.formats.files import Part, Piece, SharedRange
from transcode.formats.ragged import in_runs, in_steps, values_of
from transcode.formats.ranges import FixedRecords, TablesReader, file_size, overlaps

_STEP_VALUES = 1 << 17  # ids are transposed while they are in cache
DAYS = 24
_TRAIN_DAYS = DAYS - 1
BLOCK_IDS = 1 << 20
WINDOW_IDS = 1 << 22
_MOST_THREADS = 4  # each holds about 35 MB


class Writer(base.FormatWriter):
    def check_schema(self) -> None:
        self.require_keys_fit()
        if others := [name for name, rows in self.rows.items() if rows and name not in SPLITS]:
            remedy = f"rename the mapping {others[0]!r}"
            raise InputError(f"npy has days for train, validation and test only; {remedy}")
        if self._multi_hot_sizes:
            _require_expandable(self.schema.slots, self._multi_hot_sizes)

    @property
    def key_type(self) -> np.dtype[Any]:
        return self.schema.id_type

    @property
    def bytes_per_row(self) -> int:
        arrays = sum(dtype.itemsize * len(names) for dtype, names in self._arrays.values())
        return arrays + 4 * sum(self._multi_hot_sizes)

    def dtypes(self) -> tuple[str, str, Sequence[str]]:
        return "int32", *super().dtypes()[1:]

    def chunks(self, split: str, parts: Sequence[Part]) -> tuple[Chunk, ...]:
        days, rows = self._days.of_split(split)
        options = {} if rows is None else {"rows": list(rows)}
        return tuple(
            Chunk(self.format.chunk_type, names, tuple(_day_file(day, kind) for day in days), options)
            for kind, (_, names) in self._arrays.items()
        )

    def files_of(self, part: Part) -> list[str]:
        return [_day_file(day, kind) for day, _, _ in self._days.of_part(part) for kind in self._arrays]

    def write(self, part: Part, batches: Iterable[Batch]) -> list[Piece]:
        step = _STEP_VALUES // max(len(self.schema.slots), 1) + 1
        ids = np.empty((step, len(self.schema.slots)), self.key_type)
        days, row, pieces = list(self._days.of_part(part)), part.start, []
        runs = in_runs(batches, [last - first for _, first, last in days])
        for (day, first, last), run in zip(days, runs, strict=True):
            with ExitStack() as stack:
                files = {k: stack.enter_context(self._range(day, k, first).kept_open()) for k in self._arrays}
                for at, batch in in_steps(run, step, row):
                    arrays = self._converted(batch, ids, part.split, at)
                    for kind, file in files.items():
                        file.write(arrays[kind])
            pieces += [file.piece for file in files.values()]
            row += last - first
        return pieces

    def write_headers(self) -> list[Piece]:
        pieces = []
        for day in range(DAYS):
            for kind in self._arrays:
                file = SharedRange(self.folder, _day_file(day, kind), 0)
                file.write(self._header(day, kind))
                pieces.append(file.piece)
        return pieces

    def dataset_files(self) -> list[Piece]:
        if not self._multi_hot_sizes:
            return []
        return _write_multi_hot_days(self.folder, self.schema.slots, self._multi_hot_sizes)

    @property
    def _multi_hot_sizes(self) -> list[int]:
        return [int(size) for size in self.options.multi_hot_sizes or ()]

    @cached_property
    def _days(self) -> Days:
        return Days(*(int(self.rows.get(split, 0)) for split in ("train", "validation", "test")))

    @cached_property
    def _arrays(self) -> dict[str, tuple[np.dtype[Any], tuple[str, ...]]]:
        """The type and features of a day's arrays, by the word in their file's name."""
        arrays: dict[str, tuple[np.dtype[Any], tuple[str, ...]]] = {
            "labels": (np.dtype(np.int32), self.schema.labels),
            "dense": (np.dtype(np.float32), self.schema.dense),
            "sparse": (self.key_type, tuple(slot.name for slot in self.schema.slots)),
        }
        return {kind: (dtype, names) for kind, (dtype, names) in arrays.items() if names}

    def _header(self, day: int, kind: str) -> bytes:
        dtype, names = self._arrays[kind]
        return _header_for(dtype, self._days.sizes[day], len(names))

    def _range(self, day: int, kind: str, row: int) -> SharedRange:
        dtype, names = self._arrays[kind]
        offset = len(self._header(day, kind)) + row * len(names) * dtype.itemsize
        return SharedRange(self.folder, _day_file(day, kind), offset)

    def _converted(self, batch: Batch, ids: NDArray[Any], split: str, row: int) -> dict[str, NDArray[Any]]:
        for index, column in enumerate(batch.ids):
            ids[: len(batch), index] = values_of(column)
        labels = self.clicks(batch, split, row).astype(np.int32, order="C")
        dense = np.ascontiguousarray(batch.dense, np.float32)
        return {"labels": labels, "dense": dense, "sparse": ids[: len(batch)]}


class Reader(TablesReader):
    @property
    def rows(self) -> int:
        return len(self._range)

    def read(self, start: int, stop: int, size: int) -> Iterator[Batch]:
        return super().read(self._range.start + start, self._range.start + stop, size)

    @cached_property
    def _records(self) -> list[NpyRecords]:
        self._require_one_hot("npy")
        slots = {slot.name for slot in self.schema.slots}
        records = [
            NpyRecords(self.spec.files_of(chunk), len(chunk.features), bool(slots & set(chunk.features)))
            for chunk in self.chunks
        ]
        for other in records[1:]:
            other.require_rows_of(records[0])
        return records

    @cached_property
    def _range(self) -> range:
        """The rows of the files that belong to the split: validation and test share the last day."""
        stored, key = self._records[0].rows, f"source_spec.{self.split}"
        bounds = self.chunks[0].options.get("rows", [0, stored])
        if any(chunk.options.get("rows", [0, stored]) != bounds for chunk in self.chunks):
            raise self.spec.fault(key, "its chunks give different rows")
        match bounds:
            case [int(start), int(stop)] if 0 <= start <= stop <= stored:
                return range(start, stop)
        raise self.spec.fault(
            key, f"rows: expected [start, stop] within the {stored} of its files, not {bounds}"
        )


def _day_file(day: int, kind: str) -> str:
    return f"day_{day}_{kind}.npy"


@dataclass(frozen=True)
class Days:
    """How the splits' rows are spread over the days. The last day holds validation, and then test."""

    train: int
    validation: int
    test: int

    @cached_property
    def sizes(self) -> list[int]:
        """Each day's rows. Edges are rounded up, as TorchRec cannot shuffle if day 0 is empty."""
        edges = [-(-self.train * day // _TRAIN_DAYS) for day in range(_TRAIN_DAYS + 1)]
        return [*(stop - start for start, stop in pairwise(edges)), self.validation + self.test]

    def of_split(self, split: str) -> tuple[range, list[int] | None]:
        """Give the split's days and, if it shares them, the range of their rows that it takes."""
        if split == "train":
            return range(_TRAIN_DAYS), None
        ranges = {"validation": [0, self.validation], "test": [self.validation, self.sizes[-1]]}
        return range(_TRAIN_DAYS, DAYS), ranges.get(split, [0, 0])  # any other split is empty

    def of_part(self, part: Part) -> Iterator[tuple[int, int, int]]:
        """Give each day that holds some of the part, with that range of the day's rows."""
        before = {"train": 0, "validation": self.train, "test": self.train + self.validation}[part.split]
        return overlaps(self.sizes, before + part.start, before + part.stop)


def _header_for(dtype: np.dtype[Any], rows: int, width: int) -> bytes:
    header, fields = io.BytesIO(), {"descr": dtype.str, "fortran_order": False, "shape": (rows, width)}
    np.lib.format.write_array_header_1_0(header, fields)
    return header.getvalue()


class NpyHeader(NamedTuple):
    """What a file's header says of its array."""

    dtype: np.dtype[Any]
    rows: int
    width: int
    header_bytes: int

    @classmethod
    def of_file(cls, path: Path) -> NpyHeader:
        """Read the header, and check it against the file's size."""
        size = file_size(path)
        with path.open("rb") as file:
            try:
                version = np.lib.format.read_magic(file)
                shape, is_by_column, dtype = np.lib.format.read_array_header_1_0(file)
            except (ValueError, TypeError, SyntaxError, TokenError) as error:
                raise InputError(f"{path}: header: cut, damaged or not .npy ({error!s:.80})") from None
            is_table = len(shape) == 2 and min(shape) >= 0 and dtype.kind in "fi"
            if version != (1, 0) or is_by_column or not is_table:
                cause = "expected numbers in rows and columns, in version 1.0 and C order"
                raise InputError(f"{path}: header: {cause}")
            array = cls(dtype, shape[0], shape[1], file.tell())
        held = size - array.header_bytes
        if held != (expected := array.rows * array.width * dtype.itemsize):
            state = "it is cut" if held < expected else "other data follows them"
            cause = f"gives {array.rows} rows, which take {expected} bytes, but the file has {held}; {state}"
            raise InputError(f"{path}: header: {cause}")
        return array


class NpyRecords(FixedRecords):
    """The rows of several .npy files, one after another."""

    def __init__(self, paths: Sequence[Path], width: int, holds_ids: bool = False) -> None:
        arrays = [NpyHeader.of_file(path) for path in paths]
        dtype = arrays[0].dtype if arrays else np.dtype(np.int32)
        for path, array in zip(paths, arrays, strict=True):
            if (array.width, array.dtype) != (width, dtype):
                found = f"{array.width} columns of {array.dtype}"
                raise InputError(f"{path}: header: gives {found}, but the dataset has {width} of {dtype}")
            if holds_ids and (dtype.kind != "i" or not dtype.isnative):
                raise InputError(f"{path}: holds {dtype} values, but ids are little-endian integers")
        super().__init__(paths, dtype, width, headers=[array.header_bytes for array in arrays])

    def require_rows_of(self, other: NpyRecords) -> None:
        """Refuse files that do not pair up, row for row, with those of `other`."""
        pairs = zip(self.paths, self.counts, other.paths, other.counts, strict=False)
        for path, count, partner, wanted in pairs:
            if count != wanted:
                raise InputError(f"{path}: holds {count} rows, but {partner} holds {wanted}")
        if self.rows != other.rows:
            longer = max(self.paths, other.paths, key=len)
            raise InputError(f"{longer[-1]}: the day's other files are not in the spec")


def _require_expandable(slots: Sequence[Slot], sizes: Sequence[int]) -> None:
    if len(sizes) != len(slots):
        raise InputError(f"--multi-hot-sizes gives {len(sizes)} sizes for {len(slots)} categorical features")
    for slot in slots:
        if slot.cardinality > 2**31:
            raise InputError(
                f"{slot.name}: multi-hot files hold int32 ids, not up to {slot.cardinality - 1:,}"
            )


def _write_multi_hot_days(folder: Path, slots: Sequence[Slot], sizes: Sequence[int]) -> list[Piece]:
    """Expand each day's finished file of ids to an .npz file with an array per slot."""
    random = np.random.RandomState(0)  # one for all tables, in order, as in MLPerf's reference
    with tempfile.TemporaryDirectory(dir=folder, prefix=".tables") as scratch:
        tables = [
            _Followers(Path(scratch, str(index)), slot.cardinality, size - 1)
            for index, (slot, size) in enumerate(zip(slots, sizes, strict=True))
        ]
        for table in tables:
            table.draw(random)
        days = [NpyRecords([folder / _day_file(day, "sparse")], len(slots)) for day in range(DAYS)]
        names = [f"day_{day}_sparse_multi_hot.npz" for day in range(DAYS)]
        tasks = [
            partial(_write_multi_hot_day, folder, *each, tables) for each in zip(names, days, strict=True)
        ]
        stage = Stage("multi-hot", tasks, [day.rows * sum(sizes) for day in days], "ids")
        return run_on_threads(stage, min(usable_cores(), _MOST_THREADS))


@dataclass(frozen=True)
class _Followers:
    """A table of int32 [cardinality, width] in a file: row i has the ids that follow id i."""

    path: Path
    cardinality: int
    width: int

    def draw(self, random: np.random.RandomState) -> None:
        total = self.cardinality * self.width
        with self.path.open("wb") as file:
            for start in range(0, total, BLOCK_IDS):
                file.write(random.randint(0, self.cardinality, min(BLOCK_IDS, total - start), np.int32).data)

    def expanded(self, ids: NDArray[Any]) -> NDArray[np.int32]:
        """Give each id and its followers, as [rows, 1 + width]."""
        expanded = np.empty((len(ids), 1 + self.width), np.int32)
        expanded[:, 0] = ids
        if self.width:
            window_rows = WINDOW_IDS // self.width + 1
            windows = ids // window_rows
            for window in np.flatnonzero(np.bincount(windows)).tolist():
                first, rows = window * window_rows, np.flatnonzero(windows == window)
                shape = min(window_rows, self.cardinality - first), self.width
                table = np.memmap(self.path, np.int32, "r", 4 * first * self.width, shape)
                expanded[rows, 1:] = table.take(ids[rows] - first, axis=0)
        return expanded


def _write_multi_hot_day(folder: Path, name: str, day: NpyRecords, tables: Sequence[_Followers]) -> Piece:
    # Members are stored, not deflated, and have ZIP64 headers: the trainer maps them at a fixed offset.
    with zipfile.ZipFile(folder / name, "w") as archive:
        for index, table in enumerate(tables):
            step = BLOCK_IDS // max(len(tables), 1 + table.width) + 1
            with archive.open(zipfile.ZipInfo(f"{index}.npy"), "w", force_zip64=True) as member:
                member.write(_header_for(np.dtype(np.int32), day.rows, 1 + table.width))
                for start in range(0, day.rows, step):
                    expanded = table.expanded(day.read(start, min(start + step, day.rows))[:, index])
                    member.write(expanded.data.cast("B"))
                    heartbeat(expanded.size)
    return Piece(name, 0, Checksum.of_file(folder / name))
