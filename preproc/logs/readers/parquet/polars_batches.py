"""Reading row groups with Polars, whose reader is faster than Arrow's, mainly as it gives text as views.

It holds a whole row group as stored, and all the rows that it is asked for. It checks no checksums, and explains
no damage. So Arrow reads what is too large, has checksums or an unusual type, and whatever Polars fails on.
"""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator, Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import pyarrow as pa

from clickprep_core.arrow_arrays import is_text, plain_type
from preproc.logs.log import Log
from preproc.logs.readers.parquet.batches import decoded_bytes, read_with_arrow
from preproc.logs.readers.parquet.file import ParquetLog
from preproc.logs.readers.parquet.views import VIEW_BYTES
from preproc.work.sizing import group_by_size

_POLARS_BYTES = 80 << 20  # its code, and what its allocator keeps
_JOINED_BYTES, _SLICE_BYTES = 16 << 20, 96 << 20  # decoded at once: of small row groups, and of a large one
_MOST_SLICES = 12  # each decodes the dictionaries again, so with more of them Arrow is quicker
_COPIES = 2  # parts of the last slice may still be in use while the next is read


def read_row_groups(
    file: ParquetLog, log: Log, groups: Sequence[int], names: Sequence[str]
) -> Iterator[pa.RecordBatch]:
    """Read the named columns, each row group with the quicker reader that can."""
    groups, leaves = [group for group in groups if file.rows_in([group])], file.leaves_of(names)
    room = log.read_budget.bytes - _POLARS_BYTES - file.footer_bytes
    if room <= 0 or not groups or not _suits_polars(file, log, groups[0], names):
        yield from read_with_arrow(file, groups, names, log.max_rows)
        return
    sizes, first = [_sizes(file, group, leaves) for group in groups], file.rows_in(range(groups[0]))
    with Path(log.source.location.path).open("rb") as stream:
        scan = _Scan(stream, file.schema, names, log.read_budget.threads)
        for own in group_by_size(list(map(sum, sizes)), min(_JOINED_BYTES, room // (2 * _COPIES))):
            rows, done = file.rows_in(groups[own]), 0
            whole, by_row = map(sum, zip(*sizes[own], strict=True))
            slices = -(-by_row // max(min((room - whole) // _COPIES, _SLICE_BYTES), 1))
            if whole < room and slices <= _MOST_SLICES:
                done = yield from scan.read(first, rows, max(slices, 1))
            if done < rows:
                yield from _after(read_with_arrow(file, groups[own], names, None), done)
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


def _sizes(file: ParquetLog, group: int, leaves: Sequence[int]) -> tuple[int, int]:
    """Bound the memory that any slice of a row group may take, and that which is shared out among its rows."""
    whole = by_row = 0
    for leaf, chunk in file.chunks(group, leaves).items():
        holds_text = chunk.physical_type == "BYTE_ARRAY"
        values = VIEW_BYTES * chunk.num_values if holds_text else decoded_bytes(chunk)
        text = chunk.total_uncompressed_size * holds_text
        if "DELTA_BYTE_ARRAY" in chunk.encodings:  # each token may repeat all that as its prefix
            text *= chunk.num_values
        is_nested = len(file.leaf_paths[leaf]) > 1  # then one slice may have all the items
        whole += chunk.total_compressed_size + _COPIES * (text + values * is_nested)
        by_row += 0 if is_nested else values
    return whole, by_row


class _Scan:
    """Polars parses the footer once for all slices."""

    def __init__(self, stream: Any, schema: pa.Schema, names: Sequence[str], threads: int) -> None:
        os.environ["POLARS_MAX_THREADS"] = str(threads)  # only a process of our own has a read budget
        self._polars = polars = import_module("polars")
        self._types = [plain_type(schema.field(name).type) for name in names]
        # It would take a path or a column's name for a pattern.
        columns = polars.nth([schema.get_field_index(name) for name in names])
        self._rows = polars.scan_parquet(stream, use_statistics=False).select(columns)

    def read(self, first: int, rows: int, slices: int) -> Generator[pa.RecordBatch, None, int]:
        """Return how many of the rows it has given."""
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


def _after(batches: Iterator[pa.RecordBatch], skipped: int) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        if skipped < len(batch):
            yield batch[max(skipped, 0) :]
        skipped -= len(batch)
