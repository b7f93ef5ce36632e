"""A Parquet footer in sections of some row groups each.

Arrow parses a footer whole, into about a kilobyte for each column of each row group: 400 MB for 10,000 row groups
of Criteo's. So a large footer is cut between its row groups, and Arrow is given one section at a time.
"""

from __future__ import annotations

import threading
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from clickprep_core.kernels.jit import inlined, kernel

SECTION_BYTES = 1 << 20  # as stored
_SIGNATURE = b"PAR1"
_ROW_GROUPS_FIELD = 4
# The types of Thrift's compact protocol that Parquet uses. A struct's flag is all in its field's header.
_TRUE, _FALSE, _BYTE, _I16, _I64, _DOUBLE, _BINARY, _LIST, _STRUCT = 1, 2, 3, 4, 6, 7, 8, 9, 12
_MOST_DEPTH = 32
_one_at_a_time = threading.Lock()  # files are looked at on many threads


@dataclass(frozen=True)
class LargeFooter:
    before: bytes  # up to the list of row groups
    after: bytes
    offsets: list[int]  # in the file, of each row group's description and of the last one's end

    @classmethod
    def find(cls, stream: Any, file_bytes: int) -> LargeFooter | None:
        """Find the row groups in a footer of more than one section. Any other is for Arrow to read or refuse."""
        stream.seek(max(file_bytes - 8, 0))
        tail = stream.read(8)
        size = int.from_bytes(tail[:4], "little")
        if tail[4:] != _SIGNATURE or not SECTION_BYTES < size < file_bytes - 8:
            return None
        start = file_bytes - 8 - size
        with _one_at_a_time:
            stream.seek(start)
            data = stream.read(size)
            list_start, ends = _row_group_bounds(np.frombuffer(data, np.uint8))
            return cls(data[:list_start], data[ends[-1] :], [start + end for end in ends]) if ends else None

    @property
    def groups(self) -> int:
        return len(self.offsets) - 1

    @property
    def section_groups(self) -> int:
        return max(1, self.groups * SECTION_BYTES // (self.offsets[-1] - self.offsets[0] + 1))

    def section(self, stream: Any, first: int) -> pq.FileMetaData:
        """Parse the footer as if it held only the section of row groups that begins with `first`."""
        count = min(self.section_groups, self.groups - first)
        stream.seek(self.offsets[first])
        groups = stream.read(self.offsets[first + count] - self.offsets[first])
        # A list's long header: its type, then its length in groups of 7 bits.
        length = [count >> shift & 0x7F | 0x80 for shift in (0, 7, 14)]
        footer = self.before + bytes([0xF0 | _STRUCT, *length, count >> 21]) + groups + self.after
        file = _SIGNATURE + footer + len(footer).to_bytes(4, "little") + _SIGNATURE
        return pq.read_metadata(pa.BufferReader(file))


def _row_group_bounds(data: NDArray[np.uint8]) -> tuple[int, list[int]]:
    """Find where the list of row groups begins, and where each begins and the last ends; none if it is unusual."""
    stack, at, field = np.empty((_MOST_DEPTH, 2), np.int64), 0, 0
    while 0 <= at < len(data) and data[at] >> 4:  # a field's header: the step from the last id, and the type
        field, kind, at = field + int(data[at] >> 4), int(data[at] & 15), at + 1
        if (field, kind) == (_ROW_GROUPS_FIELD, _LIST):
            count, first = _list_length(data, at)
            bounds = [first]
            while len(bounds) <= count and bounds[-1] >= 0:
                bounds.append(_skip(data, bounds[-1], _STRUCT, stack))
            return at, bounds if bounds[-1] >= 0 else []
        at = _skip(data, at, kind, stack)
    return 0, []


@inlined
def _byte(data: NDArray[Any], at: int) -> int:
    return np.int64(data[at]) if at < len(data) else 0  # type: ignore[return-value]


@inlined
def _varint(data: NDArray[Any], at: int) -> tuple[int, int]:
    """Read a number's low 35 bits, and return them with the offset after it."""
    value = shift = 0
    while True:
        byte, at = _byte(data, at), at + 1
        value |= (byte & 0x7F) << shift if shift < 35 else 0
        shift += 7
        if byte < 0x80:
            return value, at


@kernel
def _list_length(data: NDArray[Any], at: int) -> tuple[int, int]:
    short = _byte(data, at) >> 4
    return _varint(data, at + 1) if short == 15 else (short, at + 1)


@kernel
def _skip(data: NDArray[Any], at: int, kind: int, stack: NDArray[Any]) -> int:
    """Return the offset after a value, or -1. `stack` holds each open list's type and items left; -1 for a struct."""
    depth = 0
    while at < len(data) and depth < len(stack):
        if kind in (_BYTE, _DOUBLE):
            at += 1 if kind == _BYTE else 8
        elif _I16 <= kind <= _I64 or kind == _BINARY:
            value, at = _varint(data, at)
            at += value if kind == _BINARY else 0
        elif kind == _LIST:
            stack[depth, 0] = max(_byte(data, at) & 15, _BYTE)  # in a list, a flag takes a byte
            stack[depth, 1], at = _list_length(data, at)
            depth += 1
        elif kind == _STRUCT:
            stack[depth, 1], depth = -1, depth + 1
        elif kind not in (_TRUE, _FALSE):
            break
        kind = 0
        while depth and not kind:  # find the next value's type, closing what has ended
            if stack[depth - 1, 1] > 0:
                kind = stack[depth - 1, 0]
                stack[depth - 1, 1] -= 1
            elif stack[depth - 1, 1] < 0:
                header, at = _byte(data, at), at + 1
                kind = header & 15
                if kind and header < 16:  # the field's id follows
                    at = _varint(data, at)[1]
            if not kind:
                depth -= 1
        if not kind:
            return at if at <= len(data) else -1
    return -1
