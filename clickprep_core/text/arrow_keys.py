"""Moving tokens between keys (see clickprep_core.text.keys) and Arrow strings."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import string_buffers, string_offsets, strings_of
from clickprep_core.kernels.intrinsics import choose, copy_bytes, load32, load64, store32, store64
from clickprep_core.kernels.jit import kernel
from clickprep_core.text.keys import (
    ONE_PER_BYTE,
    is_long,
    long_key,
    long_length,
    long_start,
    low_bytes,
    short_key,
)

SLACK = 8  # bytes after the last token of a buffer, as kernels move whole words


def arrow_tokens(keys: NDArray[np.int64], text: NDArray[np.uint8]) -> pa.Array:
    """Turn keys into Arrow strings, null where the token is missing."""
    offsets = np.empty(len(keys) + 1, np.int32)
    data = np.empty(8 * len(keys) + long_bytes(keys) + SLACK, np.uint8)
    _spell(keys, text, offsets, data)
    return strings_of(offsets, data[: offsets[-1]], keys != 0)


def keys_of(arrays: Sequence[pa.Array]) -> tuple[NDArray[np.int64], NDArray[np.uint8]]:
    """Make one array of keys from several string arrays, with the text that long keys point into.

    The strings must be valid UTF-8, and nulls must be empty, as Arrow's readers make them.
    """
    keys = np.empty(sum(map(len, arrays)), np.int64)
    text = np.empty(sum(map(_string_bytes, arrays)) + SLACK, np.uint8)
    done = used = 0
    for strings in arrays:
        used = _make_keys(*string_buffers(strings), keys[done:], text, used)
        done += len(strings)
    return keys, text


def fill_keys(keys: NDArray[np.int64], text: NDArray[np.uint8], columns: Mapping[int, pa.Array]) -> Any:
    """Fill some rows of `keys` from strings. Returns a longer `text`, into which the other rows still point."""
    used = len(text)
    text = np.concatenate([text, np.empty(sum(map(_string_bytes, columns.values())) + SLACK, np.uint8)])
    for at, strings in columns.items():
        used = _make_keys(*string_buffers(strings), keys[at], text, used)
    return text


def _string_bytes(strings: pa.Array) -> int:
    offsets = string_offsets(strings)
    return int(offsets[-1] - offsets[0])


@kernel
def long_bytes(keys: NDArray[Any]) -> int:
    total = 0
    for index in range(len(keys)):
        key = load64(keys, 8 * index)
        total += long_length(key) if is_long(key) else 0
    return total


@kernel
def _spell(keys: NDArray[Any], text: NDArray[Any], offsets: NDArray[Any], data: NDArray[Any]) -> None:
    at = offsets[0] = 0
    for index in range(len(keys)):
        key = keys[index]
        if is_long(key):
            length = long_length(key)
            copy_bytes(data, at, text, long_start(key), length)
        else:
            length = 8
            while length and key & low_bytes(length - 1) == key:
                length -= 1
            store64(data, at, key - (ONE_PER_BYTE & low_bytes(length)))
        at += length
        store32(offsets, 4 * index + 4, at)


@kernel
def _make_keys(
    offsets: NDArray[Any], data: NDArray[Any], keys: NDArray[Any], text: NDArray[Any], used: int
) -> int:
    """Append the strings to `text`, and return its bytes now used."""
    first = load32(offsets, 0)
    size = load32(offsets, 4 * len(offsets) - 4) - first
    copy_bytes(text, used, data, first, size)
    for index in range(len(offsets) - 1):
        start = load32(offsets, 4 * index)
        at, length = used + start - first, load32(offsets, 4 * index + 4) - start
        # As `token_key`, but without its branch, which is mispredicted on ids of about eight bytes.
        key = choose(length > 8, long_key(at, length), short_key(load64(text, at), length))
        store64(keys, 8 * index, key)
    return used + size
