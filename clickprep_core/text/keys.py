"""Tokens as exact 64-bit keys.

0 is a missing token. A token of up to 8 bytes is its own key: its bytes, little-endian, each raised by
one so that padding differs from a NUL. UTF-8 has no byte above 0xF4, so a low byte of 0xFF is free to
mark a longer token, whose key gives its place in a buffer: length in bits 8-31, offset above.
"""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray

from clickprep_core.kernels.intrinsics import load64, shift_right, wrapping_sum
from clickprep_core.kernels.jit import inlined

_LONG_MARK = 0xFF
ONE_PER_BYTE = 0x0101010101010101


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
