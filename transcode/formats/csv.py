"""CSV described by a FeatureSpec: one number per field, in chunks of columns that may span files.

A first pass counts the rows of each chunk, so that any range can be read.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.errors import InputError
from clickprep_core.kernels.jit import kernel
from clickprep_core.machine import usable_cores
from clickprep_core.progress import log
from clickprep_core.tasks import Stage, heartbeat, run_on_threads
from clickprep_core.text.dialect import Clues, Columns, Dialect, TextOptions
from clickprep_core.text.faults import Fault, decimal_hint
from clickprep_core.text.lines import lines_before
from clickprep_core.text.reader import Block, read_blocks
from clickprep_core.text.sniff import Sniffed, sniff_dialect
from clickprep_core.text.source import Source
from feature_spec.model import Chunk, FeatureSpec
from transcode.batch import Batch, Schema
from transcode.formats import base
from transcode.formats.files import Part, Piece, whole_file
from transcode.formats.ragged import in_steps, outside_cause, rebatched, values_of
from transcode.formats.ranges import file_size, overlaps

DIALECT = {"separator": ",", "header": False, "decimal": "."}  # of what is written, as keys of a chunk
_FLOAT_CHARACTERS = 22
_STEP_FIELDS = 1 << 18
# A segment is counted by one task and can be read by itself. Each one allocates its own buffers.
SEGMENT_BYTES, _MOST_SEGMENT_BYTES = 16 << 20, 64 << 20
_USUAL_SEGMENTS = 48  # per file
_OPTION_TYPES = {"separator": str, "header": bool, "decimal": str}
_ID_LIMIT = 2**53  # fields are read as float64, which is exact below this
_FLOAT32_LIMIT = 2.0**128 - 2.0**103  # from here on, numbers round to infinity


def csv_lines(columns: Sequence[NDArray[Any]]) -> Any:
    """Format columns as comma-separated lines. Floats get the fewest digits that give them back."""
    import pyarrow as pa
    import pyarrow.csv

    from clickprep_core.arrow_arrays import to_arrow

    table = pa.Table.from_arrays([to_arrow(column) for column in columns], names=[""] * len(columns))
    sink = pa.BufferOutputStream()
    pyarrow.csv.write_csv(table, sink, pyarrow.csv.WriteOptions(include_header=False))
    return sink.getvalue()


class Writer(base.FormatWriter):
    suffix = "csv"

    def check_schema(self) -> None:
        self.require_ids_below_2_53()

    @property
    def bytes_per_row(self) -> int:
        floats = len(base.float_names(self.schema)) * (_FLOAT_CHARACTERS + 1)
        return floats + sum(len(str(slot.cardinality)) + 1 for slot in self.schema.slots)

    def chunk_options(self) -> dict[str, Any]:
        return dict(DIALECT)

    def write(self, part: Part, batches: Iterable[Batch]) -> list[Piece]:
        step = _STEP_FIELDS // len(base.feature_names(self.schema)) + 1
        with whole_file(self.folder, part.file_name(self.suffix)) as file:
            for row, batch in in_steps(batches, step, part.start):
                floats = [(batch.labels, self.schema.labels), (batch.dense, self.schema.dense)]
                if batch.weights is not None:
                    floats.append((batch.weights[:, None], base.weight_names(self.schema)))
                for values, names in floats:
                    cause = "but csv holds finite numbers only"
                    base.refuse_values(~np.isfinite(values), values, names, part.split, row, cause)
                file.write(csv_lines([*base.float_columns(batch), *map(values_of, batch.ids)]))
        return [file.piece]


class Reader(base.FormatReader):
    @property
    def rows(self) -> int:
        return self._chunks[0].rows

    @property
    def seek_rows(self) -> int:
        return max(chunk.seek_rows for chunk in self._chunks)

    def read(self, start: int, stop: int, size: int) -> Iterator[Batch]:
        if len(self._chunks) == 1:
            return self._chunks[0].read(start, stop)
        streams = [rebatched(chunk.read(start, stop), size) for chunk in self._chunks]
        return map(self._side_by_side, zip(*streams, strict=True))

    def extents(self) -> list[base.Extent]:
        """Reuse the largest ids that were found while counting the rows."""
        largest = {name: value for chunk in self._chunks for name, value in chunk.largest_ids.items()}
        return [base.Extent(largest.get(slot.name, 0), 1, 1) for slot in self.schema.slots]

    def with_schema(self, schema: Schema) -> Reader:
        reader = Reader(self.spec, self.split, schema, self.options)
        reader._chunks = [chunk.with_schema(schema) for chunk in self._chunks]
        return reader

    @cached_property
    def _chunks(self) -> list[CsvChunk]:
        return _counted_chunks(self.spec, self.split, self.schema)

    def _side_by_side(self, batches: tuple[Batch, ...]) -> Batch:
        columns: dict[str, Any] = {}
        for chunk, batch in zip(self._chunks, batches, strict=True):
            values = (*base.float_columns(batch), *batch.ids)
            columns.update(zip(base.feature_names(chunk.schema), values, strict=True))
        labels = _stacked(columns, self.schema.labels, len(batches[0]))
        dense = _stacked(columns, self.schema.dense, len(batches[0]))
        weights = None if self.schema.weight is None else columns[self.schema.weight]
        return Batch(labels, dense, tuple(columns[slot.name] for slot in self.schema.slots), weights)


def _stacked(columns: dict[str, Any], names: Sequence[str], rows: int) -> NDArray[np.float32]:
    return np.stack([columns[name] for name in names], axis=1) if names else np.empty((rows, 0), np.float32)


@dataclass(frozen=True)
class CsvChunk:
    """Some columns of a split, whose rows run on through the segments of its files."""

    schema: Schema  # of the features that this chunk holds
    segments: Sequence[CsvSegment]
    counts: Sequence[int] = ()  # rows per segment
    largest_ids: dict[str, int] = field(default_factory=dict)  # of slots whose cardinality was unknown

    @property
    def rows(self) -> int:
        return sum(self.counts)

    @property
    def seek_rows(self) -> int:
        return max(self.counts, default=0)

    def with_schema(self, schema: Schema) -> CsvChunk:
        return replace(self, schema=schema.only(base.feature_names(self.schema)))

    def read(self, start: int, stop: int) -> Iterator[Batch]:
        for segment, block, first, last in self._blocks(start, stop):
            yield segment.batch(block, self.schema).rows(first, last)

    def place_of(self, row: int) -> str:
        segment, block, first, _ = next(self._blocks(row, row + 1))
        return segment.place(block.lines[first])

    def _blocks(self, start: int, stop: int) -> Iterator[tuple[CsvSegment, Block, int, int]]:
        """Read blocks, each with the range of its rows that lies within [start, stop)."""
        # A file's segments are read in one go, which reuses the buffers.
        stretches: list[tuple[CsvSegment, int, int]] = []
        for index, first, last in overlaps(self.counts, start, stop):
            segment = self.segments[index]
            if stretches and stretches[-1][0].file is segment.file:
                earlier, first, earlier_last = stretches.pop()
                segment, last = replace(earlier, stop=segment.stop), earlier_last + last
            stretches.append((segment, first, last))
        for segment, first, last in stretches:
            for block in segment.blocks(self.schema):
                if first < len(block):
                    yield segment, block, max(first, 0), min(last, len(block))
                first, last = first - len(block), last - len(block)
                if last <= 0:
                    break
            else:
                raise InputError(f"{segment.file.source.name}: the file was cut while it was being read")


def _counted_chunks(spec: FeatureSpec, split: str, schema: Schema) -> list[CsvChunk]:
    """Count the rows of the split's chunks that hold a feature of `schema`. They must be of one length."""
    chunks, paths = [], []
    for number, chunk in enumerate(spec.sources[split]):
        options = _text_options(spec, f"source_spec.{split}[{number}]", chunk)
        held = schema.only(chunk.features)
        if names := base.feature_names(held):
            files = [CsvFile.at(path, chunk.features, names, options) for path in spec.files_of(chunk)]
            chunks.append(CsvChunk(held, [segment for file in files if file for segment in _segments(file)]))
            paths.append(spec.files_of(chunk)[-1] if chunk.files else spec.path)
    tasks = [partial(_count, segment, chunk.schema) for chunk in chunks for segment in chunk.segments]
    sizes = [(s.stop or s.file.source.size) - s.start for chunk in chunks for s in chunk.segments]
    results = iter(run_on_threads(Stage(f"counting {split}", tasks, sizes, "B"), usable_cores()))
    chunks = [_counted(chunk, [next(results) for _ in chunk.segments]) for chunk in chunks]
    _require_one_length(chunks, paths, split)
    return chunks


def _segments(file: CsvFile) -> list[CsvSegment]:
    if file.source.packing or not file.dialect.can_be_cut:
        return [CsvSegment(file)]
    step = min(max(SEGMENT_BYTES, file.source.size // _USUAL_SEGMENTS), _MOST_SEGMENT_BYTES)
    edges = [0, *range(file.dialect.first_byte + step, file.source.size, step), file.source.size]
    return [CsvSegment(file, start, stop) for start, stop in pairwise(edges)]


def _count(segment: CsvSegment, schema: Schema) -> tuple[int, dict[str, int]]:
    """Count the rows, and find the largest id of each slot whose cardinality is unknown."""
    largest = {slot.name: 0 for slot in schema.slots if slot.cardinality == base.UNKNOWN_CARDINALITY}
    # At least one feature is read, or the rows of bare separators that spreadsheets save would be counted.
    wanted = schema.only(list(largest) or base.feature_names(schema)[:1])
    rows, reported = 0, segment.start
    for block in segment.blocks(wanted):
        rows += len(block)
        if largest:
            for name, ids in zip(largest, segment.batch(block, wanted).ids, strict=True):
                largest[name] = int(np.asarray(ids).max(initial=largest[name]))
        heartbeat(block.stored_offset - reported)
        reported = block.stored_offset
    return rows, largest


def _counted(chunk: CsvChunk, results: Sequence[tuple[int, dict[str, int]]]) -> CsvChunk:
    names = results[0][1] if results else ()
    largest = {name: max(found[name] for _, found in results) for name in names}
    return replace(chunk, counts=[rows for rows, _ in results], largest_ids=largest)


def _require_one_length(chunks: Sequence[CsvChunk], last_paths: Sequence[Path], split: str) -> None:
    lengths = [chunk.rows for chunk in chunks]
    if min(lengths) != max(lengths):
        place = chunks[lengths.index(max(lengths))].place_of(min(lengths))
        short = last_paths[lengths.index(min(lengths))]
        raise InputError(
            f"{place}: row {min(lengths) + 1} of {split} has no partner, as the chunk of {short} ends after "
            f"{min(lengths)} rows and this one has {max(lengths)}; a mapping's chunks must be of equal length"
        )


@dataclass(frozen=True)
class CsvFile:
    source: Source
    dialect: Dialect
    positions: dict[str, int]  # by feature

    @classmethod
    def at(
        cls, path: Path, features: Sequence[str], wanted: Sequence[str], options: TextOptions
    ) -> CsvFile | None:
        """Sniff a file, or return None if it is empty. Features that are not `wanted` may hold any text."""
        if file_size(path) == 0:
            log.warning(f"{path}: the file is empty")
            return None
        clues = Clues(frozenset(name.lower() for name in features), widths=(len(features),))
        sniffed = sniff_dialect(_text_source(path), options, clues, len(features))
        positions = dict(zip(features, _positions(sniffed, features), strict=True))
        dialect = sniffed.dialect_for(Columns(numbers=tuple(positions[name] for name in wanted)))
        if dialect.header is None and _has_trailing_separators(sniffed):
            dialect = replace(dialect, fields=dialect.fields + 1)
        return cls(sniffed.source, dialect, positions)


def _text_options(spec: FeatureSpec, key: str, chunk: Chunk) -> TextOptions:
    for name, value in chunk.options.items():
        if name not in _OPTION_TYPES:
            raise spec.fault(f"{key}.{name}", f"unknown key; a csv chunk may give {', '.join(_OPTION_TYPES)}")
        if not isinstance(value, _OPTION_TYPES[name]):
            raise spec.fault(f"{key}.{name}", f"expected a {_OPTION_TYPES[name].__name__}, found {value!r}")
    for name in chunk.features:
        if spec.features[name].hotness != (1, 1):
            raise spec.fault(f"feature_spec.{name}.hotness", "csv holds one id per row")
    try:
        return TextOptions(**chunk.options, pad_short_rows=False)
    except InputError as error:
        raise spec.fault(key, str(error)) from None


def _text_source(path: Path) -> Source:
    source = Source.at(path)
    if source.form == "archive" and len(members := source.members()) == 1:
        source = next(iter(members.values())).with_packing_found()
    if source.form == "parquet":
        raise InputError(f"{path}: is Parquet; give its chunk `type: parquet`")
    if source.form != "text":
        raise InputError(f"{path}: is an archive; unpack it")
    return source


def _has_trailing_separators(sniffed: Sniffed) -> bool:
    rows = sniffed.rows()
    return bool(sniffed.lines) and all(row[sniffed.dialect.fields :] == [""] for row in rows)


def _positions(sniffed: Sniffed, features: Sequence[str]) -> list[int]:
    """Find each feature's column: by name if the header names them all, and otherwise in order."""
    header = sniffed.dialect.header
    if header is None:
        return list(range(len(features)))
    place = f"{sniffed.source.name}:{sniffed.dialect.first_line - 1}"
    if sniffed.options.header is None and all(name.isdigit() for name in header):
        raise InputError(f"{place}: this may be a header or the first row; pass --header or --no-header")
    by_name = [_position_of(name, header, place) for name in features]
    if len(set(by_name) - {None}) == len(features):
        return [position for position in by_name if position is not None]
    first = 0 if header[0] else 1  # an index column has no name
    stop = len(header) if header[-1] else len(header) - 1  # nor has what follows a trailing separator
    named = list(range(first, stop))
    if len(named) != len(features) or any(a not in (None, b) for a, b in zip(by_name, named, strict=True)):
        absent = [name for name, position in zip(features, by_name, strict=True) if position is None]
        raise InputError(
            f"{place}: the header lacks {', '.join(absent[:5])}, and its {len(named)} columns are not "
            f"the chunk's {len(features)} features in order"
        )
    if sniffed.options.header is None:
        log.warning(
            f"{place}: taken for a header, though it does not name the features; columns go by position"
        )
    return named


def _position_of(name: str, header: Sequence[str], place: str) -> int | None:
    for spelling in (str, str.lower, lambda text: text.lower().removesuffix(".bin")):
        found = [position for position, column in enumerate(header) if spelling(column) == spelling(name)]
        if len(found) > 1:
            raise InputError(f"{place}: the header names {name} {len(found)} times")
        if found:
            return found[0]
    return None


@dataclass(frozen=True)
class CsvSegment:
    """The lines that begin in bytes [start, stop) of a file."""

    file: CsvFile
    start: int = 0
    stop: int | None = None

    def blocks(self, schema: Schema) -> Iterator[Block]:
        """Read the features of `schema`, in its order, into each block's `labels`."""
        # Every feature is read as a label is: it is a number, true or false, and never missing.
        names = {self.file.positions[name]: name for name in base.feature_names(schema)}
        columns = Columns(labels=tuple(names), binary_labels=False)
        for block in read_blocks(self.file.source, self.file.dialect, columns, self.start, self.stop):
            for fault in block.faults:
                raise InputError(f"{self.place(fault.line)}: {self._reason(fault, names)}")
            yield block

    def batch(self, block: Block, schema: Schema) -> Batch:
        labels, numbers = len(schema.labels), len(schema.labels) + len(schema.dense)
        floats = np.empty((len(block), len(base.float_names(schema))), np.float32)
        ids = np.empty((len(schema.slots), len(block)), schema.id_type)
        limits = np.array([min(slot.cardinality, _ID_LIMIT) for slot in schema.slots], np.float64)
        row, column = narrow(block.labels, limits, floats, ids)
        if row < len(block):
            cause = _misfit_cause(float(block.labels[row, column]), schema, column)
            raise InputError(f"{self.place(block.lines[row])}: {cause}")
        weights = None if schema.weight is None else floats[:, numbers].copy()
        return Batch(floats[:, :labels].copy(), floats[:, labels:numbers].copy(), tuple(ids), weights)

    def place(self, line: int) -> str:
        return f"{self.file.source.name}:{line + lines_before(self.file.source, self.start)}"

    def _reason(self, fault: Fault, names: dict[int, str]) -> str:
        if fault.bad_label is None:
            return fault.reason
        position, field = fault.bad_label
        if not field:
            return f"{names[position]} is empty; a transcoded dataset has no missing values"
        hint = decimal_hint(field, self.file.dialect.decimal)
        return f"{names[position]} holds {field[:40]!r}, which is not a finite number{hint}"


def _misfit_cause(value: float, schema: Schema, column: int) -> str:
    name = base.feature_names(schema)[column]
    slot = next((slot for slot in schema.slots if slot.name == name), None)
    if slot is None:
        return f"{name} holds {value}, which is beyond float32"
    if not value.is_integer():
        return f"{name} holds {value}, but an id is a whole number"
    if value >= _ID_LIMIT:
        return f"{name} holds an id of 2^53 or more; encode raw tokens with `clickprep prepare`"
    return outside_cause(slot, int(value))


@kernel
def narrow(
    values: NDArray[Any], limits: NDArray[Any], floats: NDArray[Any], ids: NDArray[Any]
) -> tuple[int, int]:
    """Copy each row of `values` to a row of `floats` and a column of `ids`.

    Returns the row and column of the first value that does not fit, or the row count and 0.
    """
    rows, first_id = floats.shape
    for row in range(rows):
        for column in range(first_id):
            if abs(values[row, column]) >= _FLOAT32_LIMIT:
                return row, column
            floats[row, column] = values[row, column]
        for slot in range(len(limits)):
            value = values[row, first_id + slot]
            if not (0 <= value < limits[slot] and value == np.floor(value)):
                return row, first_id + slot
            ids[slot, row] = value
    return rows, 0
