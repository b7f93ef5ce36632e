"""Finding a line's fields. Field f of the tile's row r is text[starts[r * fields + f]:ends[r * fields + f]]."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from clickprep_core.kernels.intrinsics import (
    bytes_below,
    bytes_equal,
    count_ones,
    load8,
    load32,
    store8,
    store32,
    trailing_zeros,
)
from clickprep_core.kernels.jit import inlined, outlined
from clickprep_core.text.lines import BUFFER_BYTES

OVERRUN = 128  # entries that `split_plain` may write past a row's last

QUOTINGS = {"double": 0, "backslash": 1, "none": 2}

_DOUBLE, _UNQUOTED = QUOTINGS["double"], QUOTINGS["none"]
_LF, _CR, _SPACE, _QUOTE, _BACKSLASH = b'\n\r "\\'
_BOM = 0xBFBBEF


@inlined
def split_plain(
    text: NDArray[Any], at: int, separator: int, fields: int, ends: NDArray[Any], first: int
) -> tuple[int, int]:
    """Split a plain line, and return its newline's offset and its field count.

    The count is 0 if the line has spaces, quotes, control or non-ASCII bytes, and so needs `split_any`.
    """
    found = odd = 0
    while True:
        newlines = bytes_equal(text, at, _LF)
        inside = (newlines - 1) & ~newlines
        separators = bytes_equal(text, at, separator) & inside
        odd += count_ones(bytes_below(text, at, _QUOTE + 1) & inside & ~separators)
        count = count_ones(separators)
        slot = 4 * (first + min(found, fields))
        found += count
        # Eight at a time whether or not there are as many: an exact loop would be mispredicted.
        while True:
            for step in range(8):
                store32(ends, slot + 4 * step, at + trailing_zeros(separators))
                separators &= separators - 1
            slot += 32
            if separators == 0:
                break
        if newlines:
            break
        at += 64
    newline = at + trailing_zeros(newlines)
    has_cr = load8(text, newline - 1) == _CR
    store32(ends, 4 * (first + fields - 1), newline - has_cr)
    return newline, found + 1 if odd == has_cr else 0


@inlined
def content_of(text: NDArray[Any], start: int, newline: int) -> tuple[int, int]:
    """Trim a line's CRs and BOM. Files joined by `cat` also have BOMs in the middle."""
    while newline > start and load8(text, newline - 1) == _CR:
        newline -= 1
    return start + 3 if load32(text, start) & 0xFFFFFF == _BOM else start, newline


@inlined
def separator_at(text: NDArray[Any], at: int, stop: int, separator: NDArray[Any]) -> bool:
    if load8(text, at) != separator[0] or at + len(separator) > stop:
        return False
    index = 1
    while index < len(separator) and load8(text, at + index) == separator[index]:
        index += 1
    return index == len(separator)


@inlined
def _is_escape(text: NDArray[Any], at: int, quoting: int) -> bool:
    """Tell whether a byte in a quoted field only says that the next one is plain text."""
    if quoting == _DOUBLE:
        return load8(text, at) == _QUOTE and load8(text, at + 1) == _QUOTE
    return load8(text, at) == _BACKSLASH and (load8(text, at + 1) == _QUOTE) | (
        load8(text, at + 1) == _BACKSLASH
    )


@outlined
def row_end(
    text: NDArray[Any], at: int, newline: int, stop: int, separator: NDArray[Any], quoting: int
) -> int:
    """Find the newline that ends a row whose quoted fields may hold others, or return -1 if one passes `stop`.

    `newline` ends the row's first line. It is also the answer if a quote closes in the middle of a later field.
    """
    space = _SPACE if separator[0] != _SPACE else -1
    at, _ = content_of(text, at, newline)
    while True:
        while load8(text, at) == space:
            at += 1
        if load8(text, at) == _QUOTE:
            closing, has_break = at + 1, False
            while closing < stop and (load8(text, closing) != _QUOTE or _is_escape(text, closing, quoting)):
                has_break |= load8(text, closing) == _LF
                closing += 2 if _is_escape(text, closing, quoting) else 1
            if closing >= stop:
                return -1
            closing += 1
            while load8(text, closing) == space or load8(text, closing) == _CR:
                closing += 1
            if load8(text, closing) == _LF or separator_at(text, closing, stop, separator):
                at = closing
            elif has_break:
                return newline
        while load8(text, at) != _LF and not separator_at(text, at, stop, separator):
            at += 1
        if load8(text, at) == _LF:
            return at
        at += len(separator)


@outlined
def split_any(
    text: NDArray[Any],
    at: int,
    stop: int,
    separator: NDArray[Any],
    in_runs: bool,
    quoting: int,
    fields: int,
    starts: NDArray[Any],
    ends: NDArray[Any],
    first: int,
) -> tuple[int, int]:
    """Split any line, and return its field count and how many fields are not empty.

    A count of -1 - f means that the quote of field f never closes. With `in_runs`, the separator is
    a space, and any number of them count as one.
    """
    space = _SPACE if separator[0] != _SPACE else -1
    count = filled = 0
    while in_runs and at < stop and load8(text, stop - 1) == _SPACE:
        stop -= 1
    while True:
        while in_runs and at < stop and load8(text, at) == _SPACE:
            at += 1
        opening = at
        while opening < stop and load8(text, opening) == space:
            opening += 1
        start = end = -1
        if opening < stop and load8(text, opening) == _QUOTE and quoting != _UNQUOTED:
            # Escapes are resolved in a copy, in the buffer's second half; the line stays as written.
            closing, copied = opening + 1, BUFFER_BYTES + opening
            while closing < stop and (load8(text, closing) != _QUOTE or _is_escape(text, closing, quoting)):
                if _is_escape(text, closing, quoting):
                    closing += 1
                store8(text, copied, load8(text, closing))
                closing, copied = closing + 1, copied + 1
            if closing >= stop:
                return -1 - count, filled
            closing += 1
            while closing < stop and load8(text, closing) == space:
                closing += 1
            if closing == stop or separator_at(text, closing, stop, separator):
                start, end, at = BUFFER_BYTES + opening, copied, closing
        if start < 0:  # no quotes, or quotes that do not enclose the field and so belong to it
            start = at
            while at < stop and not separator_at(text, at, stop, separator):
                at += 1
            end = at
            while start < end and load8(text, start) == _SPACE:
                start += 1
            while start < end and load8(text, end - 1) == _SPACE:
                end -= 1
        if count < fields:
            store32(starts, 4 * (first + count), start)
            store32(ends, 4 * (first + count), end)
        count += 1
        if end > start:
            filled += 1
        if at == stop:
            return count, filled
        at += len(separator)


@outlined
def is_utf8(text: NDArray[Any], at: int, end: int) -> bool:
    while at < end:
        lead = load8(text, at)
        at += 1
        if lead >= 0x80:
            following = 1 if lead < 0xE0 else 2 if lead < 0xF0 else 3
            if not 0xC2 <= lead <= 0xF4 or at + following > end:
                return False
            # The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
            lowest = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
            highest = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
            for _ in range(following):
                if not lowest <= load8(text, at) <= highest:
                    return False
                lowest, highest, at = 0x80, 0xBF, at + 1
    return True
