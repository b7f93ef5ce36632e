"""An open Parquet log."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, TypeAlias

import pyarrow as pa
import pyarrow.parquet as pq

from clickprep_core.arrow_arrays import PAGE_CHECKS
from clickprep_core.errors import InputError
from clickprep_core.text.source import Source

LARGE_FOOTER_BYTES = 10 << 20  # as parsed; a smaller one is among a task's buffers
_PARSED_PER_STORED_BYTE = 10
# A page's header begins with three whole numbers. A fourth is its checksum.
_HEADER_WITH_CHECKSUM = re.compile(rb"(?:\x15[\x80-\xff]*[\x00-\x7f]){3}\x15")
_one_large_footer = threading.Lock()

ColumnChunk: TypeAlias = pq.ColumnChunkMetaData  # one leaf of one row group


class ParquetLog:
    """A leaf is a column as Parquet stores it: a flat column, or the elements of a list."""

    def __init__(self, stream: Any, buffer_size: int) -> None:
        self._stream = stream
        self._settings: dict[str, Any] = {"buffer_size": buffer_size, "pre_buffer": False, **PAGE_CHECKS}
        # As nanoseconds, Spark's timestamps would wrap around after the year 2262.
        self._settings["coerce_int96_timestamp_unit"] = "us"
        self._metadata = pq.ParquetFile(stream).metadata
        self._files: dict[tuple[int, ...], pq.ParquetFile] = {}
        self.rows: int = self._metadata.num_rows
        self.groups = range(self._metadata.num_row_groups)
        self.footer_bytes: int = _PARSED_PER_STORED_BYTE * self._metadata.serialized_size
        self.schema: pa.Schema = self._file(()).schema_arrow
        self.leaf_paths: list[list[str]] = self._file(()).reader.column_paths  # from the column's name down

    def rows_in(self, groups: Iterable[int]) -> int:
        return sum(self._metadata.row_group(group).num_rows for group in groups)

    def leaves_of(self, names: Iterable[str]) -> list[int]:
        wanted = set(names)
        return [leaf for leaf, path in enumerate(self.leaf_paths) if path[0] in wanted]

    def chunks(self, group: int, leaves: Iterable[int]) -> dict[int, ColumnChunk]:
        metadata = self._metadata.row_group(group)
        return {leaf: metadata.column(leaf) for leaf in leaves}

    def has_checksums(self, chunk: ColumnChunk) -> bool:
        """Look at the first page, as the footer does not say. A writer gives one to every page or to none."""
        self._stream.seek(chunk.dictionary_page_offset or chunk.data_page_offset)
        return bool(_HEADER_WITH_CHECKSUM.match(self._stream.read(20)))

    def batches(
        self, groups: Sequence[int], leaves: Sequence[int], rows: int, dictionaries: Iterable[int] = ()
    ) -> Iterator[pa.RecordBatch]:
        file = self._file(tuple(dictionaries))
        yield from file.reader.iter_batches(rows, groups, leaves, use_threads=False)

    def set_batch_rows(self, rows: int) -> None:
        """Change the size of the next batches of a read that is under way."""
        for file in self._files.values():
            file.reader.set_batch_size(rows)

    def _file(self, dictionaries: tuple[int, ...]) -> pq.ParquetFile:
        """Arrow fixes which leaves are read as dictionaries when it opens a file. The last one is kept."""
        if dictionaries not in self._files:
            settings = {"metadata": self._metadata, "read_dictionary": dictionaries, **self._settings}
            self._files = {dictionaries: pq.ParquetFile(self._stream, **settings)}
        return self._files[dictionaries]


@contextmanager
def open_parquet(
    source: Source, buffer_size: int = 0, *, is_first_look: bool = False
) -> Iterator[ParquetLog]:
    """Open a log, and report what Arrow raises in the body as damage. `buffer_size` is for each column.

    Many threads take a first look at once, before memory is set aside for footers. So large ones take turns.
    """
    with source.open() as (stream, _), ExitStack() as stack:
        try:
            if not source.location.is_url:  # Arrow reads a local file itself, without the GIL
                stream = stack.enter_context(pa.OSFile(source.location.path))
            with _one_large_footer if is_first_look and _has_large_footer(stream, source) else nullcontext():
                yield ParquetLog(stream, buffer_size)
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None) is not None:  # the system's fault, not the file's
                raise
            raise InputError(f"{source.name}: the Parquet data is cut short or damaged ({error})") from None


def _has_large_footer(stream: Any, source: Source) -> bool:
    stream.seek(max(source.size - 8, 0))
    return _PARSED_PER_STORED_BYTE * int.from_bytes(stream.read(4), "little") > LARGE_FOOTER_BYTES
