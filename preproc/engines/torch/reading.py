"""Reading a shard: windows of plain text become chunks on the device, and the rest goes to the shared reader."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.tasks import heartbeat
from clickprep_core.text.dialect import MAX_LINE_BYTES, Dialect
from clickprep_core.text.lines import MARGIN, WINDOW_BYTES, next_line_start, read_windows
from clickprep_core.text.number_kernels import DIGIT_BUFFER_BYTES, read_numbers
from clickprep_core.text.reader import TextReader, open_reader
from preproc.engines.torch.budget import chunk_cost
from preproc.engines.torch.chunk import ChunkArrays, NewChunk, count_tokens
from preproc.engines.torch.devices import Devices, Staging
from preproc.engines.torch.parsing import (
    DenseTable,
    mark_fields,
    parsable_dialect,
    parse_fields,
    split_fields,
)
from preproc.features.fused import FusedPlan, Rows, TooLargeError
from preproc.logs.log import Shard
from preproc.logs.readers.text import with_rules_applied
from preproc.work.shards import ShardReport, TokenShard


class _TooManyFieldsError(Exception):
    """The text's fields are so short that it does not fit on the device."""


def read_shard(
    shard: TokenShard,
    features: FusedPlan,
    report: ShardReport,
    bad_rows_file: Path,
    table: DenseTable,
    devices: Devices,
    staging: Staging,
) -> Iterator[NewChunk | Rows]:
    """Read the good rows in order. Each item reuses the arrays of the one before."""
    if isinstance(shard, Shard) and (dialect := parsable_dialect(shard.log)):
        return _TextShard(shard, features, report, bad_rows_file, table, devices, staging).read(dialect)
    return features.read(shard, report, bad_rows_file)


@dataclass(frozen=True)
class _TextShard:
    shard: Shard
    features: FusedPlan
    report: ShardReport
    bad_rows_file: Path
    table: DenseTable
    devices: Devices
    staging: Staging

    def read(self, dialect: Dialect) -> Iterator[NewChunk | Rows]:
        log, start = self.shard.log, self.shard.start
        size = self.devices.budget.window_bytes
        opened = open_reader(log.source, dialect, log.columns, start, self.shard.stop)
        with opened as reader, self.staging.lending():
            buffer = self.staging.empty(max(size, MAX_LINE_BYTES + 1) + 2 * MARGIN, np.uint8)
            for window in read_windows(reader.stream, buffer, reader.size, size):
                yield from self._read_lines(buffer[MARGIN : window.stop], window.is_unterminated, reader)
                heartbeat(reader.stored.tell() - start)
                start = reader.stored.tell()

    def _read_lines(
        self, text: NDArray[np.uint8], is_unterminated: bool, reader: TextReader
    ) -> Iterator[NewChunk | Rows]:
        # Only the shared reader judges whether a file is cut short, and it needs just the end.
        needs_halving = is_unterminated and len(text) > WINDOW_BYTES
        if not is_unterminated:
            try:
                with self.staging.lending():
                    if chunk := self._parse(text, reader.dialect):
                        self._report(chunk, reader)
                        yield chunk
                        return
            except _TooManyFieldsError:
                needs_halving = True
        if needs_halving and (middle := next_line_start(text.data, len(text) // 2, len(text) - 1)):
            yield from self._read_lines(text[:middle], False, reader)
            yield from self._read_lines(text[middle:], is_unterminated, reader)
            return
        for parsed in reader.parse(pa.BufferReader(text[:-1] if is_unterminated else text)):
            block = with_rules_applied(parsed, self.shard.log)
            self.shard.add_to_report(block, self.report, self.bad_rows_file)
            if len(block):
                yield self.features.rows_of(block, self.shard)

    def _parse(self, lines: NDArray[np.uint8], dialect: Dialect) -> NewChunk | None:
        """None if any line is not plain, good text."""
        log = self.shard.log
        with self.devices.stream() as stream:
            text = stream.upload(lines)
            is_end, (fields, rows, odd_bytes) = mark_fields(text, dialect.separator)
            if fields != rows * log.width or odd_bytes > rows:
                return None
            if chunk_cost(fields, len(lines)) > self.devices.budget.device_bytes:
                raise _TooManyFieldsError
            if (split := split_fields(text, is_end, rows, odd_bytes, log)) is None:
                return None
            parsed = parse_fields(split, log, self.table, stream)
            del text, is_end, split
            values, tallies, odd_rows, odd_fields = stream.download(self.staging, *parsed[:-1])
            columns = len(log.columns.tokens)
            numbers, dictionaries = count_tokens(parsed.tokens, columns, rows, stream, self.staging)
            del parsed
        if len(odd_rows):
            raw = _read_numbers(lines, odd_fields, dialect.decimal)
            if np.isinf(raw).any():
                return None
            try:
                values[odd_rows], odd_tallies = self.features.values(values[odd_rows, :1], raw)
            except TooLargeError:
                return None
            tallies += odd_tallies
        return NewChunk(ChunkArrays(values, numbers), tallies, dictionaries, False)

    def _report(self, chunk: NewChunk, reader: TextReader) -> None:
        labels = chunk.arrays.values[:, 0]
        reader.line += len(labels)
        self.report.rows += len(labels)
        self.report.clicks += int(np.count_nonzero(labels))
        self.report.lines = reader.line - 1


def _read_numbers(text: NDArray[np.uint8], fields: NDArray[Any], decimal: str) -> NDArray[np.float64]:
    """`fields` is [2, rows, dense]: starts and lengths. What is not a number comes out as infinity."""
    values = np.empty(fields.shape[1:])
    starts, lengths = fields.reshape(2, -1).astype(np.int64)
    read_numbers(
        text, starts, lengths, ord(decimal), False, np.empty(DIGIT_BUFFER_BYTES, np.uint8), values.reshape(-1)
    )
    return values
