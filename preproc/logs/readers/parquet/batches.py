"""Reading row groups as batches that fit in memory, with Polars or with Arrow.

Polars is faster, mainly as it gives text as views. But it holds a whole row group as stored, checks no checksums
and explains no damage. So Arrow reads what is too large, has checksums or an unusual type, or makes Polars fail.
Arrow gives text as dictionaries where it is stored so.

A column chunk's stored size says little of its size in memory, as one bit can stand for a long token or a list's
element. So a batch's rows are chosen from the chunks' counts of values, and the lengths of their tokens.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Generator, Iterable, Iterator, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from clickprep_core.arrow_arrays import is_list, is_text, plain_array, plain_type
from preproc.logs.log import SAMPLED_ROWS, Log
from preproc.logs.readers.parquet.file import ColumnChunk, ParquetLog
from preproc.logs.readers.parquet.tokens import VIEW_BYTES
from preproc.work.sizing import group_by_size

_POLARS_BYTES = 80 << 20  # Polars' code, and what its allocator keeps
_JOINED_BYTES, _SLICE_BYTES = 16 << 20, 96 << 20  # decoded at once: of small row groups, and of a large one
_MOST_SLICES = 12  # each decodes the dictionaries again, so with more of them Arrow is quicker
_COPIES = 2  # parts of the last slice may still be in use while the next is read

_BATCH_BYTES = 16 << 20  # this and the rest are for Arrow
_DICTIONARY_BYTES = 8 << 20  # for all columns together, as stored; Arrow holds several copies
# Data pages that take more than this for each value, besides their headers, hold tokens rather than indices.
_INDEX_BYTES, _HEADER_BYTES = 3, 4096
_VALUE_BYTES = {"INT64": 8, "DOUBLE": 8, "INT96": 8, "FIXED_LEN_BYTE_ARRAY": 32}  # in memory; others take 4
_LEVEL_BYTES = 4  # what Arrow holds for a list's element besides its value
_PROBE_ROWS = 256
_SAMPLE_GROWTH = 16
# Nothing says where in a chunk the long lists or texts lie. So a large one is read in steps that hold the longest.
_UNEVEN_ROWS, _LONG_TEXT_BYTES = 256, 64


def read_row_groups(
    file: ParquetLog, log: Log, groups: Sequence[int], names: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    """Read the named columns, each row group with the quicker reader that can."""
    groups, leaves = [group for group in groups if file.rows_in([group])], file.leaves_of(names)
    room = log.read_budget.bytes - _POLARS_BYTES - file.footer_bytes
    if room <= 0 or not groups or not _suits_polars(file, log, groups[0], names):
        yield from read_with_arrow(file, groups, names, log.max_rows)
        return
    sizes, first = [_polars_sizes(file, group, leaves) for group in groups], file.rows_in(range(groups[0]))
    with Path(log.source.location.path).open("rb") as stream:
        scan = _PolarsScan(stream, file.schema, names, log.read_budget.threads)
        for own in group_by_size(list(map(sum, sizes)), min(_JOINED_BYTES, room // (2 * _COPIES))):
            rows, done = file.rows_in(groups[own]), 0
            whole, by_row = map(sum, zip(*sizes[own], strict=True))
            slices = -(-by_row // max(min((room - whole) // _COPIES, _SLICE_BYTES), 1))
            if whole < room and slices <= _MOST_SLICES:
                done = yield from scan.read(first, rows, max(slices, 1))
            if done < rows:
                yield from _without_first_rows(read_with_arrow(file, groups[own], names, None), done)
            first += rows


def _suits_polars(file: ParquetLog, log: Log, group: int, names: Sequence[str]) -> bool:
    chunks = list(file.chunks(group, file.leaves_of(names)).values())
    schema, places = file.schema, map(file.schema.get_field_index, names)  # -1 if several have the name
    return (
        not log.source.location.is_url
        and log.max_rows is None
        and all(at >= 0 and _is_usual(schema.field(at).type) for at in places)
        and not any(chunk.physical_type == "INT96" for chunk in chunks)
        and not file.has_checksums(chunks[0])
        and hasattr(pa, "string_view")  # NVIDIA's Merlin image has neither this nor Polars
        and find_spec("polars") is not None
    )


def _is_usual(kind: pa.DataType) -> bool:
    types = pa.types
    kind = kind.value_type if types.is_list(kind) or types.is_large_list(kind) else kind
    is_number = types.is_integer(kind) or types.is_decimal128(kind) or kind in (pa.float32(), pa.float64())
    return bool(is_number or is_text(kind) or types.is_timestamp(kind) or kind in (pa.bool_(), pa.date32()))


def _polars_sizes(file: ParquetLog, group: int, leaves: Sequence[int]) -> tuple[int, int]:
    """Bound a row group's memory in Polars: the bytes that every slice needs, and those that slices divide."""
    whole = by_row = 0
    for leaf, chunk in file.chunks(group, leaves).items():
        holds_text = chunk.physical_type == "BYTE_ARRAY"
        values = VIEW_BYTES * chunk.num_values if holds_text else _decoded_bytes(chunk)
        text = chunk.total_uncompressed_size * holds_text
        if "DELTA_BYTE_ARRAY" in chunk.encodings:  # each token may repeat all that as its prefix
            text *= chunk.num_values
        is_nested = len(file.leaf_paths[leaf]) > 1  # then one slice may have all the items
        whole += chunk.total_compressed_size + _COPIES * (text + values * is_nested)
        by_row += 0 if is_nested else values
    return whole, by_row


class _PolarsScan:
    """Polars parses the footer once for all slices."""

    def __init__(self, stream: Any, schema: pa.Schema, names: Sequence[str], threads: int) -> None:
        os.environ["POLARS_MAX_THREADS"] = str(threads)  # a read budget implies a process of our own
        self._polars = polars = import_module("polars")
        self._types = [plain_type(schema.field(name).type) for name in names]
        # Polars would take a path or a column's name for a pattern, so it gets a stream and positions.
        columns = polars.nth([schema.get_field_index(name) for name in names])
        self._rows = polars.scan_parquet(stream, use_statistics=False).select(columns)

    def read(self, first: int, rows: int, slices: int) -> Generator[pa.RecordBatch, None, int]:
        """Yield the rows in slices, and return how many were read before any failure."""
        polars, step = self._polars, -(-rows // slices)
        for done in range(0, rows, step):
            wanted = min(step, rows - done)
            try:
                frame = self._rows.slice(first + done, wanted).collect()
            except (polars.exceptions.PolarsError, polars.exceptions.PanicException, OSError):
                return done
            table = frame.to_arrow(compat_level=polars.CompatLevel.newest())
            if len(table) != wanted or list(map(plain_type, table.schema.types)) != self._types:
                return done
            yield from table.to_batches()
            del frame, table
        return rows


def _without_first_rows(batches: Iterator[pa.RecordBatch], skipped: int) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        if skipped < len(batch):
            yield batch[max(skipped, 0) :]
        skipped -= len(batch)


def read_with_arrow(
    file: ParquetLog, groups: Sequence[int], names: Sequence[str], most_rows: int | None
) -> Iterator[pa.RecordBatch]:
    """Read the named columns. The row groups are not empty. `most_rows` is how many will be taken, if not all."""
    leaves = file.leaves_of(names)
    text_names = {field.name for field in file.schema if is_text(plain_type(field.type))}
    text_leaves = [leaf for leaf in leaves if file.leaf_paths[leaf][0] in text_names]
    for group in groups:
        yield from _read_group(file, group, leaves, text_leaves, (most_rows or sys.maxsize) <= SAMPLED_ROWS)


def first_batches(
    file: ParquetLog, groups: Sequence[int], leaves: Sequence[int], most_rows: int
) -> Iterator[pa.RecordBatch]:
    """Read a sample. The tokens' lengths are unknown, so the first batch has one row, and each sizes the next."""
    for stored in file.batches(groups, leaves, 1):
        batch = pa.RecordBatch.from_arrays(list(map(plain_array, stored.columns)), stored.schema.names)
        fitting = len(batch) * _BATCH_BYTES // max(batch.get_total_buffer_size(), 1)
        file.set_batch_rows(max(min(fitting, _SAMPLE_GROWTH * len(batch), most_rows), 1))
        yield batch


def _decoded_bytes(chunk: ColumnChunk) -> int:
    """Give the size of its values in memory, without their text."""
    return int(chunk.num_values * _VALUE_BYTES.get(chunk.physical_type, 4))


def _read_group(
    file: ParquetLog, group: int, leaves: list[int], text_leaves: list[int], is_sample: bool
) -> Iterator[pa.RecordBatch]:
    rows, chunks = file.rows_in([group]), file.chunks(group, leaves)
    # For a sample, a dictionary is worth neither converting nor probing, unless lists can repeat its tokens.
    dictionaries = set() if is_sample else _fitting_dictionaries({leaf: chunks[leaf] for leaf in text_leaves})

    def size_of(leaf: int) -> int:
        chunk, is_nested = chunks[leaf], len(file.leaf_paths[leaf]) > 1
        size = _decoded_bytes(chunk) + chunk.num_values * _LEVEL_BYTES * is_nested
        if chunk.physical_type == "BYTE_ARRAY" and leaf not in dictionaries:
            size += chunk.total_uncompressed_size
            if is_nested or not is_sample:
                size += _repeated_bytes(file, group, leaf, chunk, len(leaves))
        return int(size)

    sizes, most_rows = {leaf: size_of(leaf) for leaf in leaves}, _UNEVEN_ROWS if is_sample else rows
    large = [leaf for leaf in leaves if sizes[leaf] > 2 * _BATCH_BYTES]
    if any(len(file.leaf_paths[leaf]) > 1 or sizes[leaf] > _LONG_TEXT_BYTES * rows for leaf in large):
        # Every step would bring its own copy of the dictionaries, so the tokens are spelled out.
        spelled, dictionaries, most_rows = dictionaries, set(), _UNEVEN_ROWS
        sizes |= {leaf: size_of(leaf) for leaf in spelled}
    step = min(-(-rows // (1 + sum(sizes.values()) // _BATCH_BYTES)), most_rows)
    if is_sample:
        yield from first_batches(file, [group], leaves, step)
    else:
        yield from map(_with_int32_indices, file.batches([group], leaves, step, sorted(dictionaries)))


def _fitting_dictionaries(chunks: dict[int, ColumnChunk]) -> set[int]:
    """Choose the chunks that hold only indices into their dictionary, from the smallest dictionary up."""
    sizes = {}
    for leaf, chunk in chunks.items():
        if _is_dictionary_encoded(chunk):
            # Some writers do not say where the dictionary page ends.
            first = chunk.dictionary_page_offset or chunk.data_page_offset
            data_bytes = chunk.total_compressed_size - (chunk.data_page_offset - first)
            if data_bytes <= _INDEX_BYTES * chunk.num_values + _HEADER_BYTES:
                sizes[leaf] = chunk.total_uncompressed_size - data_bytes
    chosen, room = set(), _DICTIONARY_BYTES
    for leaf in sorted(sizes, key=sizes.__getitem__):
        if (room := room - sizes[leaf]) >= 0:
            chosen.add(leaf)
    return chosen


def _is_dictionary_encoded(chunk: ColumnChunk) -> bool:
    """Later pages may be plain, but not delta-encoded: of such a chunk Arrow makes no dictionary."""
    encodings = " ".join(chunk.encodings)
    return "DICTIONARY" in encodings and "DELTA" not in encodings


def _repeated_bytes(file: ParquetLog, group: int, leaf: int, chunk: ColumnChunk, columns: int) -> int:
    """Bound the text that a chunk stores once but gives many times: by its dictionary, or as shared prefixes."""
    is_dictionary = _is_dictionary_encoded(chunk)
    if not is_dictionary and "DELTA_BYTE_ARRAY" not in chunk.encodings:
        return 0
    if (most := chunk.num_values * chunk.total_uncompressed_size) <= _BATCH_BYTES // columns:
        return int(most)
    # The first batch with any value brings the whole dictionary page.
    for batch in file.batches([group], [leaf], _PROBE_ROWS, [leaf] if is_dictionary else []):
        values = batch.column(0)
        while is_list(values.type):
            values = values.flatten()
        values = values.dictionary if pa.types.is_dictionary(values.type) else values
        if not is_text(values.type):  # such as decimals
            break
        if len(values) > values.null_count:
            return int(chunk.num_values * pc.max(pc.binary_length(values.cast(pa.binary()))).as_py())
    return 0


def _with_int32_indices(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Widen the dictionaries' indices. A file may ask for narrower ones, as those of pandas do."""
    arrays = [
        array.cast(pa.dictionary(pa.int32(), array.type.value_type))
        if pa.types.is_dictionary(array.type) and array.type.index_type != pa.int32()
        else array
        for array in batch.columns
    ]
    return pa.RecordBatch.from_arrays(arrays, batch.schema.names)


def joined(batches: Iterable[pa.RecordBatch], most_rows: int) -> Iterator[pa.RecordBatch]:
    """Join small batches, as those of small row groups are, into ones of up to `most_rows`."""
    held: list[pa.RecordBatch] = []
    rows = size = 0
    for batch in batches:
        if held and (rows + len(batch) > most_rows or not batch.schema.equals(held[0].schema)):
            yield from _drained(held)
            rows = size = 0
        held.append(batch)
        rows, size = rows + len(batch), size + batch.get_total_buffer_size()
        del batch  # or it would stay while the next is read
        if 2 * rows > most_rows or 2 * size > _BATCH_BYTES:
            yield from _drained(held)
            rows = size = 0
    yield from _drained(held)


def _drained(held: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    batches = pa.Table.from_batches(held).combine_chunks().to_batches() if len(held) > 1 else list(held)
    held.clear()
    return batches
