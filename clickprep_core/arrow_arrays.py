"""Arrow arrays by their buffers: plain types, NumPy views, nulls, strings, lists and batches.

PyArrow's own conversions import pandas, which takes longer than a small job does.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

# NVIDIA's Merlin image has PyArrow 10, and its cuDF cannot take a newer one.
_IS_OLD = int(pa.__version__.partition(".")[0]) < 16

_TEXT_NAMES = "string", "binary", "large_string", "large_binary", "string_view", "binary_view"
_TEXT_TYPES = {getattr(pa, name)().id for name in _TEXT_NAMES if hasattr(pa, name)}
_LIST_TYPES = pa.ListType, pa.LargeListType, pa.FixedSizeListType

PAGE_CHECKS: dict[str, bool] = {} if _IS_OLD else {"page_checksum_verification": True}
INTEGER_ENCODING = "PLAIN" if _IS_OLD else "DELTA_BINARY_PACKED"


def is_text(kind: pa.DataType) -> bool:
    return kind.id in _TEXT_TYPES


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, _LIST_TYPES) and not pa.types.is_map(kind)


def plain_type(kind: pa.DataType) -> pa.DataType:
    """Drop from a type what concerns only its storage: dictionaries, views and the width of offsets."""
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if is_list(kind):
        return pa.list_(plain_type(kind.value_type))
    return (pa.string() if "string" in str(kind) else pa.binary()) if is_text(kind) else kind


def plain_array(array: pa.Array) -> pa.Array:
    if isinstance(array, pa.NumericArray | pa.StringArray):  # nearly always
        return array
    if pa.types.is_dictionary(array.type):
        return plain_array(array.dictionary).take(array.indices)
    if array.type == (kind := plain_type(array.type)):
        return array
    if is_list(kind):
        return with_items(array, plain_array(array.flatten()))
    return array.cast(kind)


def to_arrow(values: NDArray[Any], present: NDArray[np.bool_] | None = None) -> pa.Array:
    buffers = [validity(present), pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def to_numpy(numbers: pa.Array) -> NDArray[Any]:
    """View integers or floats without a copy. The value at a null is arbitrary."""
    kind = numbers.type
    letter = "f" if pa.types.is_floating(kind) else "i" if pa.types.is_signed_integer(kind) else "u"
    return _view(numbers, np.dtype(f"{letter}{kind.bit_width // 8}"), len(numbers))


def to_flags(booleans: pa.Array) -> NDArray[np.bool_]:
    """Convert booleans to NumPy's. Null counts as false."""
    flags: NDArray[np.bool_] = to_numpy(booleans.cast(pa.int8())).astype(bool)
    return flags & ~is_null(booleans)


def as_array(values: pa.Array | NDArray[Any]) -> pa.Array:
    return to_arrow(values) if isinstance(values, np.ndarray) else values


def as_values(array: pa.Array) -> Any:
    """Give numbers as NumPy's, and leave all else as it is."""
    return to_numpy(array) if pa.types.is_floating(array.type) or pa.types.is_integer(array.type) else array


def _view(array: pa.Array, dtype: np.dtype[Any], count: int) -> NDArray[Any]:
    if len(array) == 0:  # it may have no buffer
        return np.zeros(count, dtype)
    return np.frombuffer(array.buffers()[1], dtype, count, array.offset * dtype.itemsize)


def validity(present: NDArray[np.bool_] | None) -> pa.Buffer | None:
    return None if present is None or present.all() else pa.py_buffer(np.packbits(present, bitorder="little"))


def is_null(array: pa.Array) -> NDArray[np.bool_]:
    if not array.null_count:
        return np.zeros(len(array), bool)
    if array.null_count == len(array):  # it may have no buffer
        return np.ones(len(array), bool)
    bits, first = np.frombuffer(array.buffers()[0], np.uint8)[array.offset // 8 :], array.offset % 8
    return np.unpackbits(bits, count=first + len(array), bitorder="little")[first:] == 0  # type: ignore[no-any-return]


def is_missing(values: pa.Array) -> NDArray[np.bool_]:
    """Find the nulls, and among floats also NaN."""
    nulls = is_null(values)
    return nulls | np.isnan(to_numpy(values)) if pa.types.is_floating(values.type) else nulls


def chosen(arrays: Sequence[pa.Array], choices: NDArray[Any]) -> pa.Array:
    """Take each row from the array that `choices` gives for it. The arrays have one type and length."""
    return pa.concat_arrays(arrays).take(to_arrow(choices * len(choices) + np.arange(len(choices))))


def strings_of(offsets: NDArray[np.int32], text: Any, present: NDArray[np.bool_] | None = None) -> pa.Array:
    """Make strings of [rows + 1] offsets into a buffer of bytes. Nothing is copied or checked."""
    buffers = [validity(present), pa.py_buffer(offsets), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def string_offsets(strings: pa.Array) -> NDArray[np.int32]:
    """View the [rows + 1] offsets into the strings' bytes."""
    return _view(strings, np.dtype(np.int32), len(strings) + 1)


def string_buffers(strings: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """The offsets and the bytes. Both are read-only, or Numba would compile a kernel for each case."""
    offsets, data = string_offsets(strings), np.frombuffer(strings.buffers()[2] or b"", np.uint8)
    offsets.flags.writeable = data.flags.writeable = False
    return offsets, data


def null_if_empty(strings: pa.Array) -> pa.Array:
    offsets, data = string_offsets(strings), strings.buffers()[2]
    if offsets[0]:  # older releases of Arrow garble such an array when they write it to scratch
        offsets, data = offsets - offsets[0], data[int(offsets[0]) :]
    buffers = [validity(offsets[1:] > offsets[:-1]), pa.py_buffer(offsets), data]
    return pa.Array.from_buffers(pa.string(), len(strings), buffers)


def lists_of(offsets: NDArray[np.int32], items: pa.Array | NDArray[Any]) -> pa.Array:
    return pa.ListArray.from_arrays(to_arrow(offsets), as_array(items))


def offsets_of(lengths: NDArray[Any]) -> NDArray[np.int32]:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def list_offsets(lists: pa.Array) -> NDArray[np.int32]:
    """Give the [rows + 1] offsets into `lists.flatten()`."""
    if pa.types.is_fixed_size_list(lists.type):
        offsets = np.arange(len(lists) + 1) * lists.type.list_size
    else:
        dtype = np.dtype(np.int32 if pa.types.is_list(lists.type) else np.int64)
        offsets = _view(lists, dtype, len(lists) + 1)
    if lists.null_count and (hidden := (offsets[1:] > offsets[:-1]) & is_null(lists)).any():
        return offsets_of(np.where(hidden, 0, np.diff(offsets)))  # `flatten` skips the items of a null list
    return (offsets - offsets[0]).astype(np.int32, copy=False)  # type: ignore[no-any-return]


def list_lengths(lists: pa.Array) -> NDArray[np.int32]:
    """A missing list has no items."""
    return np.diff(list_offsets(lists))


def items_of(values: pa.Array) -> pa.Array:
    """The items of lists, or the values themselves."""
    return values.flatten() if is_list(values.type) else values


def shaped_like(values: pa.Array, items: pa.Array | NDArray[Any]) -> Any:
    """Put what was made of `items_of(values)` back into the rows."""
    return lists_of(list_offsets(values), items) if is_list(values.type) else items


def with_items(lists: pa.Array, items: pa.Array) -> pa.Array:
    """Replace the items. A missing list stays missing, where `shaped_like` makes it empty."""
    nulls = lists.is_null() if lists.null_count else None
    return pa.ListArray.from_arrays(to_arrow(list_offsets(lists)), items, mask=nulls)


def without_missing_items(lists: pa.Array) -> pa.Array:
    offsets, items = list_offsets(lists), lists.flatten()
    if not (is_dropped := is_missing(items)).any():
        return lists
    kept = items.take(to_arrow(np.flatnonzero(~is_dropped)))
    dropped_before = np.searchsorted(np.flatnonzero(is_dropped), offsets).astype(np.int32)
    return lists_of(offsets - dropped_before, kept)


def batch_of(columns: Mapping[str, pa.Array | NDArray[Any]]) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays(list(map(as_array, columns.values())), list(columns))


def empty_batch(schema: pa.Schema) -> pa.RecordBatch:
    return pa.RecordBatch.from_arrays([pa.nulls(0, kind) for kind in schema.types], schema=schema)


def joined_batches(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    if len(batches) == 1:
        return batches[0]
    columns = zip(*(batch.columns for batch in batches), strict=True)
    return pa.RecordBatch.from_arrays(list(map(pa.concat_arrays, columns)), schema=batches[0].schema)


def rebatched(batches: Iterable[pa.RecordBatch], lengths: Iterable[int]) -> Iterator[pa.RecordBatch]:
    """Give the same rows in batches of these lengths. The last may be shorter."""
    held, lengths = list[pa.RecordBatch](), iter(lengths)
    left = next(lengths)
    for batch in batches:
        while 0 < left <= len(batch):
            yield joined_batches([*held, batch[:left]])
            held, batch, left = [], batch[left:], next(lengths, 0)
        if len(batch):
            held.append(batch)
            left -= len(batch)
    if held:
        yield joined_batches(held)
