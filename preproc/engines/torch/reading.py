"""Reading a shard: windows of plain text are parsed on the device, and the rest goes to the shared reader."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from clickprep_core.tasks import heartbeat
from clickprep_core.text.dialect import Dialect, Padding
from clickprep_core.text.lines import MARGIN, WINDOW_BYTES, next_line_start, read_windows
from clickprep_core.text.number_kernels import read_numbers
from clickprep_core.text.reader import TextReader, open_reader
from preproc.engines.torch.chunk import DeviceRows
from preproc.engines.torch.devices import Device, Devices, bytes_of, to_host
from preproc.engines.torch.parsing import LOWEST_INTEGER, LineLayout, Parse, PlainLines
from preproc.features.fused import FusedPlan, Rows, TooLargeError
from preproc.logs.log import Shard
from preproc.logs.readers.text import plain_dialect, with_rules_applied
from preproc.work.stages import ShardReport, TokenShard

_MOST_INTEGERS = 1 << 20


class DeviceReader:
    """Reads the shards of one job."""

    def __init__(self, features: FusedPlan, parse: Parse, devices: Devices) -> None:
        self.features, self.parse, self.window_bytes = features, parse, devices.budget.window_bytes
        rule = features.dense
        most = _MOST_INTEGERS if rule.log else int(np.finfo(rule.dtype).max)
        self.integers = min(self.window_bytes, _MOST_INTEGERS, most) if features.dense_count else 0
        # The dense rule's results for small integers, then for a missing value. CUDA's log may differ by a bit.
        table, counts = rule.apply(np.append(np.arange(self.integers) + LOWEST_INTEGER, np.nan)[:, None])
        self._tables = {device: device.tensor(table.reshape(-1)) for device in devices.all}
        self._clipped = int(counts[1, 0])  # so many of the table's first values

    def read(
        self, shard: TokenShard, report: ShardReport, bad_rows_file: Path, device: Device
    ) -> Iterator[DeviceRows | Rows]:
        """Read the good rows in order."""
        if isinstance(shard, Shard) and (dialect := plain_dialect(shard.log)) and _is_parsable(dialect):
            log, decimal = shard.log, None if shard.log.rules.is_exact else shard.log.rules.decimal
            layout = LineLayout.of(dialect.separator, log.width, log.columns, decimal, self.integers, device)
            return _TextShard(self, shard, report, bad_rows_file, layout, device).read(dialect)
        return self.features.read(shard, report, bad_rows_file)

    def look_up(self, lines: PlainLines, device: Device) -> tuple[Tensor, Tensor, Tensor]:
        """Give the rows' values, their tallies, and the odd rows: those with a number that the table lacks.

        An odd row has no tallies yet, and of its values only the label.
        """
        is_odd = (lines.places < 0).any(1)
        places = lines.places.masked_fill(is_odd[:, None], -1)
        kinds = torch.cat([places == self.integers, (places >= 0) & (places < self._clipped)], 1)
        dense = bytes_of(self._tables[device][places]).view(len(places), self.features.value_bytes - 1)
        values = torch.cat([lines.labels[:, None], dense], 1)
        return values, kinds.sum(0, dtype=torch.int32), is_odd.nonzero().view(-1)


def _is_parsable(dialect: Dialect) -> bool:
    return len(dialect.separator.encode()) == 1 and dialect.padding != Padding.FOUND


@dataclass(frozen=True)
class _TextShard:
    device_reader: DeviceReader
    shard: Shard
    report: ShardReport
    bad_rows_file: Path
    layout: LineLayout
    device: Device

    def read(self, dialect: Dialect) -> Iterator[DeviceRows | Rows]:
        log, start = self.shard.log, self.shard.start
        opened = open_reader(log.source, dialect, log.columns, start, self.shard.stop)
        with opened as reader, self.device.ring.buffer() as buffer:
            for window in read_windows(reader.stream, buffer, reader.size, self.device_reader.window_bytes):
                yield from self._read_lines(buffer[MARGIN : window.stop], window.is_unterminated, reader)
                heartbeat(reader.stored.tell() - start)
                start = reader.stored.tell()

    def _read_lines(
        self, text: NDArray[np.uint8], is_unterminated: bool, reader: TextReader
    ) -> Iterator[DeviceRows | Rows]:
        if not is_unterminated and (rows := self._parse(text, reader)):
            yield rows
            return
        # Only the shared reader judges whether a file is cut short, and it needs just the end.
        needs_halving = is_unterminated and len(text) > WINDOW_BYTES
        if needs_halving and (middle := next_line_start(text.data, len(text) // 2, len(text) - 1)):
            yield from self._read_lines(text[:middle], False, reader)
            yield from self._read_lines(text[middle:], True, reader)
            return
        for parsed in reader.parse(pa.BufferReader(text[:-1] if is_unterminated else text)):
            block = with_rules_applied(parsed, self.shard.log)
            self.shard.add_to_report(block, self.report, self.bad_rows_file)
            if len(block):
                yield self.device_reader.features.rows_of(block, self.shard)

    def _parse(self, text: NDArray[np.uint8], reader: TextReader) -> DeviceRows | None:
        """None if any line is not plain, good text."""
        device, numbers = self.device, self.layout.numbers
        uploaded = device.upload(text)
        with device.turn:
            if (lines := self.device_reader.parse(uploaded, self.layout)) is None:
                return None
            values, counted, odd_rows = self.device_reader.look_up(lines, device)
            sums = to_host(torch.cat([counted, lines.labels.sum(0, keepdim=True, dtype=torch.int32)]))
            tallies, clicks, tokens = sums[:-1].astype(np.int64), int(sums[-1]), lines.tokens
            if len(odd_rows):
                odd_fields = torch.stack([lines.starts[odd_rows], lines.lengths[odd_rows]])[:, :, numbers]
            del lines, uploaded
        if len(odd_rows):
            starts, lengths = to_host(odd_fields).reshape(2, -1)
            raw = read_numbers(text, starts, lengths, reader.dialect.decimal).reshape(len(odd_rows), -1)
            if np.isinf(raw).any():
                return None
            try:
                odd_values, odd_tallies = self.device_reader.features.values(np.zeros((len(raw), 1)), raw)
            except TooLargeError:
                return None
            values[odd_rows, 1:] = device.tensor(odd_values)[:, 1:]
            tallies += odd_tallies
        reader.line += len(values)
        self.report.rows += len(values)
        self.report.clicks += clicks
        self.report.lines = reader.line - 1
        return DeviceRows(values, tokens, tallies, is_from_shared_reader=False)
