"""Reading a source's text as UTF-8, in windows of whole lines."""

from __future__ import annotations

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from clickprep_core.errors import InputError
from clickprep_core.text.dialect import MAX_LINE_BYTES
from clickprep_core.text.source import PieceStream, Source

MARGIN = 128  # bytes kept free at both ends of a buffer, as kernels load whole words and vectors
WINDOW_BYTES = 4 << 20
BUFFER_BYTES = MARGIN + MAX_LINE_BYTES + 1 + MARGIN
_TAIL_BYTES = 1 << 14  # read past a range's end at first, to finish its last line
_NEWLINE = re.compile(b"\n")


class LineTooLongError(Exception):
    """The line after the last window exceeds MAX_LINE_BYTES."""


@dataclass
class Window:
    """Whole lines at buffer[MARGIN:stop]. Lower `stop` to get the lines after it again in the next window."""

    stop: int
    is_unterminated: bool  # the file ends here, and we added its last newline
    is_last: bool = False


@contextmanager
def open_text(source: Source, encoding: str, cr_line_ends: bool) -> Iterator[tuple[Any, Any]]:
    """Open a source as `Source.open` does, with the text in UTF-8 and its lines ended by LF or CRLF."""
    with source.open() as (stream, stored):
        if encoding == "utf-8" and not cr_line_ends:
            yield stream, stored
            return
        # Bytes that are not UTF-8 pass through, to be reported with their line.
        errors = "surrogateescape" if encoding == "utf-8" else "surrogatepass"
        text = io.TextIOWrapper(stream, encoding, errors, newline=None if cr_line_ends else "")
        try:
            yield io.BufferedReader(PieceStream(lambda: text.read(1 << 18).encode("utf-8", errors))), stored
        except UnicodeError as error:
            raise InputError(
                f"{source.name}: the {encoding} text is cut short or damaged ({error})"
            ) from None


def read_windows(stream: Any, buffer: Any, size: int | None, window_bytes: int = 0) -> Iterator[Window]:
    """Fill `buffer` again and again with the lines that begin in the stream's next `size` bytes, or all.

    Besides its margins, the buffer must hold a window and the longest line.
    """
    view, usual = memoryview(buffer), window_bytes or WINDOW_BYTES
    held = 0  # bytes of an unfinished line at the front
    left = size if size is not None else 1 << 62  # counted from the front of the buffer
    while left > 0:
        wanted = max(min(usual, left + _TAIL_BYTES), min(2 * held, MAX_LINE_BYTES + 1))
        while held < wanted and (count := stream.readinto(view[MARGIN + held : MARGIN + wanted])):
            held += count
        end, at_end = MARGIN + held, held < wanted
        stop = next_line_start(view, MARGIN + left - 1, end) if left <= held else 0
        if not stop and at_end:
            if held:
                is_unterminated = view[end - 1] != ord("\n")
                view[end] = ord("\n")
                yield Window(end + 1 if is_unterminated else end, is_unterminated, is_last=True)
            return
        if stop := stop or _last_line_start(view, end):
            yield (window := Window(stop, False))
            stop = window.stop
        if stop > MARGIN:
            left -= stop - MARGIN
            held = end - stop
            view[MARGIN : MARGIN + held] = view[stop:end]
        elif held > MAX_LINE_BYTES:
            raise LineTooLongError


def next_line_start(text: Any, start: int, stop: int) -> int:
    """Find the offset after the first newline in text[start:stop], or return 0 if there is none."""
    newline = _NEWLINE.search(text, start, stop)
    return newline.end() if newline else 0


def _last_line_start(view: memoryview, end: int) -> int:
    for stop in range(end, MARGIN, -_TAIL_BYTES):
        start = max(stop - _TAIL_BYTES, MARGIN)
        if length := view[start:stop].tobytes().rfind(b"\n") + 1:
            return start + length
    return 0


def line_too_long(source: Source, line: int) -> InputError:
    return InputError(f"{source.name}:{line}: the line is longer than {MAX_LINE_BYTES >> 20} MiB, the limit")


def seek_line(stream: Any, offset: int) -> int:
    """Move to the first line that begins at or after `offset`, which is above 0; returns its offset."""
    at = offset - 1
    stream.seek(at)
    while data := stream.read(_TAIL_BYTES):
        if b"\n" in data:
            at += data.index(b"\n") + 1
            break
        at += len(data)
    stream.seek(at)
    return at


def lines_before(source: Source, start: int) -> int:
    """Count the lines of plain text that begin before byte `start`."""
    if not start:
        return 0
    lines, size = 1, start - 1
    with source.open() as (stream, _):
        while size > 0 and (data := stream.read(min(size, WINDOW_BYTES))):
            lines += data.count(b"\n")
            size -= len(data)
    return lines
