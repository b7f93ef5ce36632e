"""Reading a shard: windows of plain text become chunks on the device, and the rest goes to the shared reader."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from clickprep_core.tasks import heartbeat
from clickprep_core.text.dialect import MAX_LINE_BYTES, Dialect, Padding
from clickprep_core.text.keys import ONE_PER_BYTE
from clickprep_core.text.lines import MARGIN, WINDOW_BYTES, next_line_start, read_windows
from clickprep_core.text.number_kernels import DIGIT_BUFFER_BYTES, read_numbers
from clickprep_core.text.reader import TextReader, open_reader
from preproc.engines.torch.chunk import ChunkArrays, NewChunk, count_tokens
from preproc.engines.torch.devices import Devices, Staging, Stream, chunk_cost
from preproc.engines.torch.dictionary import Text, Tokens
from preproc.features.fused import DenseRule, FusedPlan, Rows, TooLargeError
from preproc.logs.log import Log, Shard
from preproc.logs.readers.text import plain_dialect, with_rules_applied
from preproc.work.stages import ShardReport, TokenShard

_LF, _CR, _QUOTE, _ZERO, _MINUS = b'\n\r"0-'
_LOWEST_INTEGER, _MOST_INTEGERS = -16, 1 << 20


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


@dataclass(frozen=True)
class DenseTable:
    """The dense rule's results for small integers. The host computes them, as CUDA's log may differ by a bit."""

    values: NDArray[Any]  # from _LOWEST_INTEGER up, and last the result for a missing value
    clipped: int  # so many of the first values were clipped

    @classmethod
    def of(cls, rule: DenseRule, most_bytes: int) -> DenseTable:
        most = _MOST_INTEGERS if rule.log else int(np.finfo(rule.dtype).max)
        raw = np.arange(min(most_bytes // 4, _MOST_INTEGERS, most), dtype=np.float64) + _LOWEST_INTEGER
        values, counts = rule.apply(np.append(raw, np.nan)[:, None])
        return cls(values.reshape(-1), int(counts[1, 0]))


class SplitLines(NamedTuple):
    """Lines whose fields are found, and checked as far as their bytes go."""

    text: Tensor
    starts: Tensor  # int32 [rows, fields]
    lengths: Tensor
    longest_token: int


class ParsedLines(NamedTuple):
    values: Tensor  # as FusedPlan makes them; in `odd_rows`, only the label is valid
    tallies: Tensor  # over the other rows
    odd_rows: Tensor  # those with a number that the table lacks, for the host to convert
    odd_fields: Tensor  # [2, odd rows, dense]: their numbers' starts and lengths
    tokens: Tokens  # column after column


def parsable_dialect(log: Log) -> Dialect | None:
    """Give the log's dialect if its lines may be plain."""
    dialect = plain_dialect(log)
    is_parsable = dialect and len(dialect.separator.encode()) == 1 and dialect.padding != Padding.FOUND
    return dialect if is_parsable else None


def mark_fields(text: Tensor, separator: str) -> tuple[Tensor, list[int]]:
    """Which bytes end a field. Also how many do, how many end a line, and how many are not plain text."""
    is_newline = text == _LF
    is_end = is_newline | (text == ord(separator))
    is_odd = (text.view(torch.int8) <= _QUOTE) > is_end  # controls, spaces, quotes, and all beyond ASCII
    return is_end, torch.stack([each.count_nonzero() for each in (is_end, is_newline, is_odd)]).tolist()


def split_fields(text: Tensor, is_end: Tensor, rows: int, odd_bytes: int, log: Log) -> SplitLines | None:
    """None unless every line has all its fields, a label of 0 or 1, tokens in their one spelling, and no odd
    byte but a CR at its end.
    """
    ends = is_end.nonzero().view(-1).int()
    starts = torch.cat([ends.new_zeros(1), ends[:-1] + 1]).view(rows, -1)
    ends = ends.view(rows, -1)
    newlines = ends[:, -1]
    has_cr = text[(newlines - 1).clamp_(min=0)] == _CR
    lengths = ends - starts
    lengths[:, -1] -= has_cr.int()
    line_bytes = newlines - has_cr.int() - starts[:, 0]
    # A line of separators alone may be a blank row, which is for the shared reader to say.
    is_plain = (text[newlines] == _LF) & (line_bytes >= log.width) & (line_bytes < MAX_LINE_BYTES)
    for at in log.columns.labels:
        is_plain &= (lengths[:, at] == 1) & (text[starts[:, at]] >> 1 == _ZERO >> 1)
    if not log.rules.is_exact and log.columns.tokens:
        tokens = list(log.columns.tokens)
        is_plain &= ~_may_be_respelled(text, starts[:, tokens], lengths[:, tokens], log.rules.decimal).any(1)
    checks = torch.stack([is_plain.count_nonzero(), has_cr.count_nonzero()])
    plain_rows, crs, *longest = torch.cat([checks, lengths.amax(0).long()]).tolist()
    if (plain_rows, crs) != (rows, odd_bytes):
        return None
    return SplitLines(text, starts, lengths, max((longest[at] for at in log.columns.tokens), default=0))


def _may_be_respelled(text: Tensor, starts: Tensor, lengths: Tensor, decimal: str) -> Tensor:
    """Find tokens such as `7.0` and `True`. It also finds a few others, such as `v1.0`, which is merely slower."""
    stops = starts + lengths
    first, last = text[starts], text[(stops - 1).clamp_(min=0)]
    is_word = ((first == ord("T")) & (lengths == 4)) | ((first == ord("F")) & (lengths == 5))
    is_mark = (text[:-1] == ord(".")) | (text[:-1] == ord(decimal))
    fractions = (is_mark & (text[1:] == _ZERO)).nonzero().view(-1).int()  # where `.0` stands
    has_fraction = torch.searchsorted(fractions, stops) > torch.searchsorted(fractions, starts)
    return (is_word & ((last == ord("e")) | (last == ord("E")))) | (has_fraction & (last == _ZERO))


def parse_fields(split: SplitLines, log: Log, table: DenseTable, stream: Stream) -> ParsedLines:
    columns, text = log.columns, Text(split.text)
    if columns.labels:
        labels = split.text[split.starts[:, columns.labels[0]]] - _ZERO
    else:
        labels = split.text.new_zeros(len(split.starts))

    def fields_at(positions: tuple[int, ...]) -> Tensor:
        """[2, rows, positions]: starts and lengths."""
        at = stream.upload(np.array(positions, np.int64))
        return torch.stack([split.starts[:, at], split.lengths[:, at]])

    numbers = fields_at(columns.numbers)
    codes = _table_places(text, numbers[0], numbers[1], missing=len(table.values) - 1)
    is_odd = (codes < 0).any(1)
    codes.masked_fill_(is_odd[:, None], -1)
    kinds = codes == len(table.values) - 1, (codes >= 0) & (codes < table.clipped)
    tallies = torch.cat([kind.count_nonzero(0) for kind in kinds])
    dense, odd_rows = stream.upload(table.values)[codes], is_odd.nonzero().view(-1)
    del codes
    values = torch.cat([labels[:, None], dense.reshape(-1).view(torch.uint8).view(len(labels), -1)], 1)
    starts, lengths = fields_at(columns.tokens).mT.reshape(2, -1)
    tokens = text.tokens(starts, lengths, split.longest_token)
    return ParsedLines(values, tallies, odd_rows, numbers[:, odd_rows], tokens)


def _table_places(text: Text, starts: Tensor, lengths: Tensor, missing: int) -> Tensor:
    """Each field's place in the dense table, or -1. All eight digits of a word are converted at once."""
    words, kept = text.words(starts, lengths), lengths.clamp(1, 8)
    is_negative = (words >> 56 == _MINUS + 1) & (lengths > 1)
    in_digits = ~(-1 << ((kept - is_negative.int()) << 3).long())
    value = (words >> ((8 - kept) << 3) & in_digits) - (in_digits & (_ZERO + 1) * ONE_PER_BYTE)
    above_nine = (value | value + (0x7F - 9) * ONE_PER_BYTE) & ~(0x7F * ONE_PER_BYTE)
    for bits, mask in ((8, 0x00FF00FF00FF00FF), (16, 0x0000FFFF0000FFFF), (32, 0xFFFFFFFF)):
        # The upper of two neighbours is worth a power of ten, not of two.
        value.sub_(value >> bits & mask, alpha=(1 << bits) - 10 ** (bits // 8))
    places = torch.where(is_negative, -value, value).sub_(_LOWEST_INTEGER)
    is_listed = (above_nine == 0) & (lengths <= 8) & (places >= 0) & (places < missing)
    return places.masked_fill_(~is_listed, -1).masked_fill_(lengths == 0, missing)
