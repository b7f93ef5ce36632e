"""Python's values as an Arrow column: those of a request, of JSON Lines, and of a pandas column of objects.

Values of several types make a mixed column: a struct with a part for each type, of which a row fills at most one.
So each value keeps its type, and means what it would mean in a column of its own.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from types import NoneType
from typing import Any
from uuid import UUID

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import is_list, is_null, is_text, offsets_of, plain_array, to_arrow

EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_PART = "clickprep:"  # begins the name of each part of a mixed column
_UNREADABLE = "unreadable"  # the part for all other values, which holds the names of their types
_MOST_INTEGER_BITS = 4096  # Python is slow to write longer integers as text
_USUAL_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_(), NoneType: pa.null()}
_PART_TYPES = {
    "integer": pa.int64(),
    "float": pa.float64(),
    "float32": pa.float32(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "time": pa.timestamp("us"),
    _UNREADABLE: pa.struct([(_PART + _UNREADABLE, pa.string())]),
}


def column_of(values: Sequence[Any], are_items: bool = False) -> pa.Array:
    """Convert any values. One that cannot be read is a fault only once something reads it."""
    types = set(map(type, values)) - {NoneType} or {NoneType}
    if len(types) == 1 and (usual := _USUAL_TYPES.get(next(iter(types)))) is not None:
        with suppress(OverflowError, UnicodeEncodeError):
            return pa.array(values, usual)
    typed = [_with_part(value, are_items) for value in values]
    names = sorted({name for name, _ in typed} - {""})
    parts = [_part(name, [value if own == name else None for own, value in typed]) for name in names]
    if len(parts) > 1 or _UNREADABLE in names:
        return pa.StructArray.from_arrays(parts, [_PART + name for name in names])
    return parts[0] if parts else pa.nulls(len(values))


def unreadable_column(type_name: str, rows: int) -> pa.Array:
    """Stand in for a column that cannot be converted or stored."""
    part = pa.repeat(pa.scalar((type_name,), _PART_TYPES[_UNREADABLE]), rows)
    return pa.StructArray.from_arrays([part], [_PART + _UNREADABLE])


def is_mixed(kind: pa.DataType) -> bool:
    is_struct = pa.types.is_struct(kind) and kind.num_fields > 0 and kind != _PART_TYPES[_UNREADABLE]
    return bool(is_struct and kind[0].name.startswith(_PART))


def parts_of(mixed: pa.Array) -> tuple[list[pa.Array], NDArray[np.intp]]:
    """Give a mixed column's parts, and for each row the one that it fills."""
    parts = mixed.flatten()
    return parts, np.argmin([is_null(part) for part in parts], axis=0)


def type_name_at(column: pa.Array, row: int) -> str:
    if is_mixed(column.type):
        parts, [filled] = parts_of(column[row : row + 1])
        return type_name_at(parts[filled], 0)
    return str(column[row][0] if column.type == _PART_TYPES[_UNREADABLE] else column.type)


def value_at(column: pa.Array, row: int) -> Any:
    """Give a value back for a message. Text that is not UTF-8 has escapes."""
    cell = plain_array(column[row : row + 1])
    if is_mixed(cell.type):
        parts, [filled] = parts_of(cell)
        return value_at(parts[filled], 0)
    if is_list(cell.type):
        return [value_at(cell.flatten(), at) for at in range(len(cell.flatten()))]
    if is_text(cell.type) and not cell.null_count:
        return cell.view(pa.binary())[0].as_py().decode(errors="backslashreplace")
    try:
        return cell[0].as_py()
    except (OverflowError, ValueError):  # such as a time beyond Python's years
        return f"<{cell.type}>"


def plain_value(value: Any) -> Any:
    """Turn NumPy's values into Python's, a tuple into a list, and all that stands for missing into None."""
    if isinstance(value, np.datetime64):
        return value.astype("M8[us]" if np.datetime_data(value.dtype)[0] != "D" else "M8[D]").item()
    if isinstance(value, np.generic | np.ndarray):
        if value.dtype == np.float32:  # it keeps its type, which says what digits it holds
            return list(value) if isinstance(value, np.ndarray) and value.ndim else np.float32(value.item())
        value = value.tolist()
    elif isinstance(value, Decimal):
        is_whole = value.is_finite() and value.adjusted() < 1000 and value == value.to_integral_value()
        value = int(value) if is_whole else math.nan if value.is_nan() else float(value)
    if (isinstance(value, float) and value != value) or type(value).__name__ in ("NAType", "NaTType"):
        return None
    return list(value) if isinstance(value, tuple) else value


def microseconds_of(time: datetime) -> int:
    """Since 1970. A time without a zone is in UTC."""
    return ((time if time.tzinfo else time.replace(tzinfo=timezone.utc)) - EPOCH) // timedelta(microseconds=1)


def _with_part(value: Any, is_item: bool) -> tuple[str, Any]:
    """Name a value's part, and give the value as Arrow takes it."""
    match value := plain_value(value):
        case None:
            return "", None
        case str():  # not through `str`, which gives the name of an Enum's member
            return "text", value.encode(errors="surrogatepass")
        case UUID():
            return "text", str(value).encode()
        case bytes():
            return "text", value
        case bool():
            return "boolean", value
        case int() if -(2**63) <= value < 2**63:
            return "integer", int(value)
        case int() if value.bit_length() <= _MOST_INTEGER_BITS:
            return "text", b"%d" % value
        case float():
            return "float", value
        case np.floating():
            return "float32", value
        case datetime():
            return "time", microseconds_of(value)
        case date():
            return "date", value
        case list() if not is_item:
            return "list", value
    return _UNREADABLE, (type(value).__name__,)


def _part(name: str, values: list[Any]) -> pa.Array:
    if name == "text":  # text that is not UTF-8 stays binary, and is refused with its row when it is read
        text = pa.array(values, pa.binary())
        with suppress(pa.ArrowInvalid):
            return text.cast(pa.string())
        return text
    if name != "list":
        return pa.array(values, _PART_TYPES[name])
    offsets = offsets_of(np.array([len(items or ()) for items in values]))
    items = column_of([item for items in values for item in items or ()], are_items=True)
    return pa.ListArray.from_arrays(to_arrow(offsets), items, mask=pa.array([own is None for own in values]))
