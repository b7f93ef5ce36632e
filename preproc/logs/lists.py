"""What a list is: an array, joined text, or text in brackets as JSON, Python and NumPy print it."""

from __future__ import annotations

import ast
import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import (
    as_array,
    chosen,
    is_list,
    is_text,
    list_offsets,
    lists_of,
    null_if_empty,
    string_buffers,
    strings_of,
    without_missing_items,
)
from clickprep_core.kernels.intrinsics import (
    bytes_equal,
    copy_bytes,
    load32,
    store32,
    trailing_zeros,
    wrapping_sum,
)
from clickprep_core.kernels.jit import kernel
from clickprep_core.text.dialect import MISSING_WORDS
from preproc.logs.python_values import column_of, is_mixed, parts_of
from preproc.logs.values import Findings, read_tokens, stored_values, trimmed

_WINDOW = 64  # bytes that are searched at once
_PLAIN_ITEM = r"""(-?[0-9]+|'[\w-]+'|"[\w-]+")"""
_PLAIN_LIST = rf"^\[({_PLAIN_ITEM}(, ?{_PLAIN_ITEM})*)?\]$"
_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')"""
_CALL = r"(?:np\.\w+|UUID)\("  # as a UUID, or a scalar of NumPy 2, is printed in a list
_WRAPPED = re.compile(rf"{_CALL}(.*)\)|np\.(True|False)_")
_ROUNDED = re.compile(r"\b[0-9]\.[0-9]*e\+(09|[1-9][0-9])\b")  # NumPy prints nine digits of an array's floats
_ABRIDGED = "NumPy printed only some of its items or digits; save lists as Parquet or JSON"
_WHOLE = re.compile(r"(-?[0-9]{1,100})\.0*")
_FLOAT = re.compile(r"-?[0-9]+(\.[0-9]*([eE][+-]?[0-9]+)?|[eE][+-][0-9]+)")

ItemReader = Callable[[pa.Array, Findings], Any]


def read_lists(
    column: pa.Array, findings: Findings, separator: str | None = None, read: ItemReader = read_tokens
) -> pa.Array:
    """Give lists of what `read` makes of the items. A missing item keeps its place.

    An empty cell is an empty list. Without a separator, any other value is a list of one. If the separator is a
    space, there are no empty items and no missing tokens.
    """
    column = stored_values(column)
    if is_mixed(column.type):
        parts, filled = parts_of(column)
        return chosen([read_lists(part, findings, separator, read) for part in parts], filled)
    if is_list(column.type) or is_text(column.type):
        lists = column if is_list(column.type) else _from_text(column, findings, separator)
        # Under `exact`, items keep their quotes.
        rules = replace(findings.rules, unquotes=False) if findings.rules.is_exact else findings.rules
        lists = map_items(lists, replace(findings, rules=rules, is_parsed=False, operands={}), read)
    else:
        lists = _lists_of_one(as_array(read(column, findings)))
    return without_missing_items(lists) if separator == " " and is_text(lists.type.value_type) else lists


def map_items(lists: pa.Array, findings: Findings, function: ItemReader) -> pa.Array:
    """Replace the items of all lists. A bad item makes its row bad."""
    offsets, own = list_offsets(lists), findings.apart()
    own.operands = {
        name: np.repeat(each, np.diff(offsets)) if isinstance(each, np.ndarray) else each
        for name, each in own.operands.items()
    }
    items = function(lists.flatten(), own)
    for item, reason in own.faults.items():
        findings.faults.setdefault(int(np.searchsorted(offsets, item, "right")) - 1, reason)
    findings.clipped += own.clipped
    return lists_of(offsets, items)


def holds_lists(kind: pa.DataType) -> bool:
    return is_list(kind) or (is_mixed(kind) and any(is_list(part.type) for part in kind))


def is_bracketed(text: str) -> bool:
    return text.startswith("[") and text.endswith("]")


def _lists_of_one(values: pa.Array) -> pa.Array:
    return without_missing_items(lists_of(np.arange(len(values) + 1, dtype=np.int32), values))


def _from_text(column: pa.Array, findings: Findings, separator: str | None) -> pa.Array:
    text = null_if_empty(trimmed(column, findings))
    offsets, data = string_buffers(text)
    rows = np.flatnonzero(np.diff(offsets))
    rows = rows[(data[offsets[rows]] == ord("[")) & (data[offsets[rows + 1] - 1] == ord("]"))]
    if findings.rules.is_exact or not len(rows):
        lists = _split_text(text, separator)
        if separator != " ":
            return lists
        return without_missing_items(lists_of(list_offsets(lists), null_if_empty(lists.flatten())))
    if pc.all(pc.match_substring_regex(text, _PLAIN_LIST)).as_py():
        lists = _split_text(null_if_empty(pc.ascii_trim(text, "[]")), ",")
        return lists_of(list_offsets(lists), pc.ascii_trim(lists.flatten(), " '\""))
    cells: list[Any] = text.to_pylist()
    for row, cell in enumerate(cells):
        try:
            items = _printed_items(cell, separator) if cell and is_bracketed(cell) else None
        except (ValueError, SyntaxError) as error:
            findings.faults.setdefault(row, f"{findings.place}: cannot read the list {cell!r:.40}: {error}")
            items = []
        if items is None and cell:
            items = cell.split(separator) if separator else [cell]
        cells[row] = items or []
    return column_of(cells)


def _split_text(text: pa.Array, separator: str | None) -> pa.Array:
    if not separator:
        return _lists_of_one(text)
    if len(separator.encode()) > 1:
        return pc.split_pattern(text, separator)
    # Arrow's split costs over 20 ns an item.
    offsets, data = string_buffers(text)
    source = np.concatenate([data[offsets[0] : offsets[-1]], np.zeros(_WINDOW, np.uint8)])
    rows, spelled = np.zeros_like(offsets), np.empty_like(source)
    ends = np.empty(len(source) + len(text), np.int32)
    _split_items(offsets - offsets[0], source, ord(separator), rows, ends, spelled)
    return lists_of(rows, strings_of(ends[: rows[-1] + 1], spelled[: ends[rows[-1]]]))


@kernel
def _split_items(
    offsets: NDArray[Any],
    source: NDArray[Any],
    separator: int,
    rows: NDArray[Any],
    ends: NDArray[Any],
    spelled: NDArray[Any],
) -> None:
    """Fill the offsets of the lists and of their items, and the items' text. An empty cell has no items."""
    items = used = ends[0] = 0
    for row in range(len(offsets) - 1):
        start, stop = load32(offsets, 4 * row), load32(offsets, 4 * row + 4)
        for window in range(start, stop + (start < stop), _WINDOW):
            marks = bytes_equal(source, window, separator)
            left = stop - window
            if left < _WINDOW:  # the cell's end counts as a separator
                marks = marks & ~(-1 << left) | 1 << left
            while marks:
                length = window + trailing_zeros(marks) - start
                if length <= 16:  # a copy of a fixed size compiles to a move, not a call
                    copy_bytes(spelled, used, source, start, 16)
                else:
                    copy_bytes(spelled, used, source, start, length)
                start, used, items = start + length + 1, used + length, items + 1
                store32(ends, 4 * items, used)
                marks &= wrapping_sum(marks, -1)
        store32(rows, 4 * row + 4, items)


def _printed_items(text: str, separator: str | None) -> list[Any] | None:
    """Take a list in brackets apart. Gives None for joined text whose items have brackets, such as `[a]|[b]`."""
    inner = text[1:-1].strip()
    bare = re.sub(rf"(?<!\w){_QUOTED}", "", inner)  # an apostrophe inside a word opens no quote
    if inner.startswith(("[", "{")):
        raise ValueError("a list cannot hold lists or objects")
    if "]" in bare:
        return None
    marks = [mark for mark in (",", separator) if mark and mark.strip() and mark in bare]
    if not marks:
        if _ROUNDED.search(bare):
            raise ValueError(_ABRIDGED)
        return [_printed_item(item) for item in re.findall(rf"(?:{_CALL})?{_QUOTED}\)?|\S+", inner)]
    mark = re.escape(marks[0])
    items = re.findall(rf"(\s*(?:{_CALL})?{_QUOTED}\)?\s*|.*?){mark}", inner + marks[0], re.DOTALL)
    return [_printed_item(item.strip()) for item in items]


def _printed_item(text: str) -> Any:
    if scalar := _WRAPPED.fullmatch(text):
        text = scalar[1] or scalar[2] or ""
    if re.fullmatch(_QUOTED, text, re.DOTALL):
        if "\\" not in text:
            return text[1:-1]
        return json.loads(text, strict=False) if text[0] == '"' else ast.literal_eval(text)
    if text == "...":
        raise ValueError(_ABRIDGED)
    if text.lower() in MISSING_WORDS:
        return None
    if whole := _WHOLE.fullmatch(text):
        return int(whole[1])
    return float(text) if _FLOAT.fullmatch(text) else text
