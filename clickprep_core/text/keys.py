"""Tokens as exact 64-bit keys, and moving them between keys and Arrow strings.

0 is a missing token. A token of up to 8 bytes is its own key: its bytes, little-endian, each raised by
one so that padding differs from a NUL. UTF-8 has no byte above 0xF4, so a low byte of 0xFF is free to
mark a longer token, whose key gives its place in a buffer: length in bits 8-31, offset above.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import string_buffers, string_offsets, strings_of
from clickprep_core.kernels.intrinsics import (
    choose,
    copy_bytes,
    load32,
    load64,
    shift_right,
    store32,
    store64,
    wrapping_sum,
)
from clickprep_core.kernels.jit import inlined, kernel

_LONG_MARK = 0xFF
ONE_PER_BYTE = 0x0101010101010101
SLACK = 8  # bytes after the last token of a buffer, as kernels move whole words


@inlined
def low_bytes(count: int) -> int:
    """Make a mask of 0 to 8 bytes. It shifts twice, as one shift by 64 is undefined."""
    return ~((-1 << (4 * count)) << (4 * count))


@inlined
def short_key(word: int, length: int) -> int:
    """`word` begins with the token. Beyond a length of 8 the result is of no use."""
    return wrapping_sum(word, ONE_PER_BYTE) & low_bytes(length & 15)


@inlined
def long_key(start: int, length: int) -> int:
    return _LONG_MARK | length << 8 | start << 32


@inlined
def token_key(text: NDArray[Any], start: int, length: int) -> int:
    """Make a token's key. `text` must extend 8 bytes past `start`."""
    return long_key(start, length) if length > 8 else short_key(load64(text, start), length)


@inlined
def is_long(key: int) -> bool:
    return key & 0xFF == _LONG_MARK


@inlined
def long_length(key: int) -> int:
    return (key >> 8) & 0xFFFFFF


@inlined
def long_start(key: int) -> int:
    return shift_right(key, 32)


def token_of(key: int, text: NDArray[Any]) -> bytes:
    """Turn a key back into its token, for messages and rare cases."""
    key = int(key) & (1 << 64) - 1
    if key & 0xFF == _LONG_MARK:
        return text[key >> 32 :][: (key >> 8) & 0xFFFFFF].tobytes()
    return bytes(byte - 1 for byte in key.to_bytes(8, "little") if byte)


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
