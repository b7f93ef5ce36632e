"""A vocabulary as a hash table in flat memory, which a Python look-up and a kernel both read.

A token's rank is its place in the vocabulary, from 1. The memory holds, in this order:

- `slots`, uint32 [2 * count + 2], probed linearly. 0 is free; otherwise the low bits hold a rank, and the others
  a tag, which is the same bits of the token's hash;
- `offsets`, int64 [count + 1], into the text;
- `text`, the tokens' UTF-8 in the order of their ranks.

An index file is the index, then a seal: the layout's version, the vocabulary file's checksum, and a CRC-32 of all
before it. A file that does not match its seal is built again, so it needs no syncing.
"""

from __future__ import annotations

import fcntl
import mmap
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from xxhash import xxh64_intdigest

from clickprep_core.arrow_arrays import string_buffers, strings_of
from clickprep_core.checksum import Checksum
from clickprep_core.durable import replacing
from clickprep_core.kernels.intrinsics import load8, load32, load64, prefetch, shift_right, store32
from clickprep_core.kernels.intrinsics import wrapping_product as times
from clickprep_core.kernels.jit import cache_root, inlined, kernel
from clickprep_core.progress import log
from clickprep_core.xxh64 import xxh64
from preproc.work.files import parquet_batches

_SEED = 0
_TILE = 64  # tokens whose cache misses overlap
SMALL_VOCABULARY = 1 << 14  # up to so many tokens or rows are indexed in memory, and not in the cache
_VERSION = 1
_SEAL = struct.Struct("=16sIQII")
_ZEROS = 2 << 20  # written at once, so that the system can cache and map the index in huge pages


def build_index(count: int, pieces: Iterable[pa.Array]) -> tuple[bytearray, bytearray]:
    """Index `count` distinct tokens in memory. Gives the slots and offsets, and then the text."""
    head, text = bytearray(_head_bytes(count)), bytearray()
    _fill_index(head, count, pieces, text.extend)
    return head, text


def _head_bytes(count: int) -> int:
    """Give the size of the slots and offsets."""
    return 16 * (count + 1)


def _fill_index(
    head: Any, count: int, pieces: Iterable[pa.Array], write_text: Callable[[Any], object]
) -> None:
    """Enter `count` distinct tokens into `head`, a zeroed buffer of `_head_bytes`, and pass on their text."""
    slots, offsets = _arrays(head, count)
    done = 0
    for tokens in pieces:
        own, text = string_buffers(tokens)
        offsets[done + 1 : done + len(own)] = (own[1:] - own[0]).astype(np.int64) + offsets[done]
        write_text(text[own[0] : own[-1]].data)
        _insert(slots, _tag_mask(count), xxh64(tokens, _SEED), done + 1)
        done += len(tokens)


class TokenIndex:
    def __init__(self, memory: Any, count: int, start: int = 0) -> None:
        """`memory` is `bytes` or a read-only `mmap` that has the index from `start`."""
        self.count, self._memory, self._tag_mask = count, memory, _tag_mask(count)
        own = np.frombuffer(memory, np.uint8)[start:]
        self._arrays = (*_arrays(own, count), own[_head_bytes(count) :])
        # Python indexes a memoryview several times as fast as an array.
        self._slots, self._offsets = self._arrays[0].data, self._arrays[1].data
        self._size, self._text_start = len(self._slots), start + _head_bytes(count)

    def rank_of(self, token: str) -> int:
        """Look one token up, or give 0."""
        wanted = token.encode()
        hashed = xxh64_intdigest(wanted, _SEED)
        slot, tag = (hashed >> 32) * self._size >> 32, hashed & self._tag_mask
        while entry := self._slots[slot]:
            rank = entry ^ tag
            if rank <= self.count:
                offsets, start = self._offsets, self._text_start
                if self._memory[start + offsets[rank - 1] : start + offsets[rank]] == wanted:
                    return rank
            slot = (slot + 1) % self._size
        return 0

    def ranks_of(self, tokens: pa.Array) -> NDArray[np.int32]:
        """Look a column up. Missing and absent tokens give 0."""
        ranks = np.empty(len(tokens), np.int32)
        _find(*self._arrays, self._tag_mask, *string_buffers(tokens), xxh64(tokens, _SEED), ranks)
        return ranks

    def tokens(self, first: int, count: int) -> pa.Array:
        """Give up to `count` tokens in the order of their ranks, skipping the `first`."""
        _, offsets, text = self._arrays
        own = offsets[first : first + count + 1]
        return strings_of((own - own[0]).astype(np.int32), text[own[0] : own[-1]])

    def token_of(self, rank: int) -> str:
        start = self._text_start
        return str(self._memory[start + self._offsets[rank - 1] : start + self._offsets[rank]], "utf-8")


def _arrays(memory: Any, count: int) -> tuple[NDArray[np.uint32], NDArray[np.int64]]:
    slots = np.frombuffer(memory, np.uint32, 2 * count + 2)
    return slots, np.frombuffer(memory, np.int64, count + 1, slots.nbytes)


def _tag_mask(count: int) -> int:
    return 2**32 - (1 << count.bit_length())


@inlined
def _first_slot(hashed: int, size: int) -> int:
    return shift_right(times(shift_right(hashed, 32), size), 32)


@inlined
def _next_slot(slot: int, size: int) -> int:
    return slot + 1 if slot + 1 < size else 0


@inlined
def _tagged_slot(slots: NDArray[Any], slot: int, tag: int, tag_mask: int) -> int:
    """Probe up to a slot that is free or has the tag."""
    while load32(slots, 4 * slot) and load32(slots, 4 * slot) & tag_mask != tag:
        slot = _next_slot(slot, len(slots))
    return slot


@inlined
def _is_same(text: NDArray[Any], start: int, other: NDArray[Any], other_start: int, length: int) -> bool:
    difference = 0
    if length < 8:
        for at in range(length):
            difference |= load8(text, start + at) ^ load8(other, other_start + at)
        return difference == 0
    at = 0
    while at < length - 8:
        difference |= load64(text, start + at) ^ load64(other, other_start + at)
        at += 8
    return difference == 0 and load64(text, start + length - 8) == load64(other, other_start + length - 8)


@kernel
def _insert(slots: NDArray[Any], tag_mask: int, hashes: NDArray[Any], first_rank: int) -> None:
    for row in range(len(hashes)):
        prefetch(slots, 4 * _first_slot(hashes[min(row + 16, len(hashes) - 1)], len(slots)))
        slot = _first_slot(hashes[row], len(slots))
        while load32(slots, 4 * slot):
            slot = _next_slot(slot, len(slots))
        store32(slots, 4 * slot, (hashes[row] & tag_mask) | (first_rank + row))


@kernel
def _find(
    slots: NDArray[Any],
    offsets: NDArray[Any],
    text: NDArray[Any],
    tag_mask: int,
    token_offsets: NDArray[Any],
    token_text: NDArray[Any],
    hashes: NDArray[Any],
    ranks: NDArray[Any],
) -> None:
    """A look-up reads three places, each found from the one before. So a tile fetches each place in a pass."""
    size = len(slots)
    for first in range(0, len(hashes), _TILE):
        stop = min(first + _TILE, len(hashes))
        if size > 1 << 16:  # a smaller table stays in the processor's cache
            for row in range(first, stop):
                prefetch(slots, 4 * _first_slot(hashes[row], size))
            for row in range(first, stop):
                slot = _tagged_slot(slots, _first_slot(hashes[row], size), hashes[row] & tag_mask, tag_mask)
                ranks[row] = max((load32(slots, 4 * slot) & ~tag_mask) - 1, 0)
                prefetch(offsets, 8 * ranks[row])
            for row in range(first, stop):
                prefetch(text, load64(offsets, 8 * ranks[row]))
        for row in range(first, stop):
            start = load32(token_offsets, 4 * row)
            length, slot = load32(token_offsets, 4 * row + 4) - start, _first_slot(hashes[row], size)
            while True:
                slot = _tagged_slot(slots, slot, hashes[row] & tag_mask, tag_mask)
                rank = load32(slots, 4 * slot) & ~tag_mask
                if rank == 0:
                    break
                at = load64(offsets, 8 * rank - 8)
                if load64(offsets, 8 * rank) - at == length and _is_same(text, at, token_text, start, length):
                    break
                slot = _next_slot(slot, size)
            ranks[row] = rank


def index_folder() -> Path:
    return cache_root() / "vocabularies"


def index_path(source: Checksum, suffix: str = "index") -> Path:
    return index_folder() / f"{source.crc32:08x}-{source.size}-v{_VERSION}.{suffix}"


def open_index(vocabulary: Path, checksum: Checksum) -> TokenIndex:
    """`checksum` is the vocabulary file's, and the caller has checked it."""
    count = pq.read_metadata(vocabulary).num_rows
    if count <= SMALL_VOCABULARY:
        return TokenIndex(b"".join(build_index(count, _tokens(vocabulary))), count)
    return TokenIndex(cached(vocabulary, checksum, "index", partial(_write_index, vocabulary, count)), count)


def cached(source: Path, checksum: Checksum, suffix: str, write: Callable[[BinaryIO], None]) -> mmap.mmap:
    """Map what `write` makes of a dataset's file, and make it first if the cache lacks it."""
    path = index_path(checksum, suffix)
    if (memory := _mapped(path, checksum)) is None:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # workers that start together wait for one of them
            if (memory := _mapped(path, checksum)) is None:
                log.info(f"indexing {source}; later loads open {path}")
                memory = _build(path, checksum, write)
                pa.default_memory_pool().release_unused()
    return memory


def _mapped(path: Path, checksum: Checksum) -> mmap.mmap | None:
    """Map a sound index of this file, if there is one. Checking it also brings its pages in."""
    with suppress(OSError, ValueError), path.open("rb") as file:  # an empty file cannot be mapped
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if memory[-_SEAL.size :] == _seal(checksum, Checksum().extended(memoryview(memory)[: -_SEAL.size])):
            return memory
    return None


def _build(path: Path, checksum: Checksum, write: Callable[[BinaryIO], None]) -> mmap.mmap:
    with replacing(path, sync=False) as file, Path(file.name).open("rb") as same:
        write(file)
        file.flush()
        memory = mmap.mmap(same.fileno(), 0, access=mmap.ACCESS_READ)
        file.write(_seal(checksum, Checksum().extended(memory)))
    return memory


def _write_index(vocabulary: Path, count: int, file: BinaryIO) -> None:
    """Only a piece of the tokens is held at a time. The slots are the file's own pages."""
    size = _head_bytes(count)
    for start in range(0, size, _ZEROS):  # with holes in the file, a full disk would end the process
        file.write(bytes(min(_ZEROS, size - start)))
    file.flush()
    with Path(file.name).open("r+b") as same:
        _fill_index(mmap.mmap(same.fileno(), size), count, _tokens(vocabulary), file.write)


def _seal(vocabulary: Checksum, index: Checksum) -> bytes:
    return _SEAL.pack(b"clickprep index", _VERSION, vocabulary.size, vocabulary.crc32, index.crc32)


def _tokens(vocabulary: Path) -> Iterator[pa.Array]:
    return (batch["token"] for batch in parquet_batches(vocabulary, ["token"]))
