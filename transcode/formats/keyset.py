"""HugeCTR's keyset of a split: its distinct keys, ascending, gathered while its parts are written.

Each part spills its own keys to a file. That file is one of the part's pieces, so a resumed run checks it as it
does the data. The last step merges the files, and cuts them by range until a range fits in memory.
"""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.errors import ClickprepError
from clickprep_core.kernels.intrinsics import load64, store64, trailing_zeros, wrapping_sum
from clickprep_core.kernels.jit import kernel
from transcode.formats.files import Part, Piece, WholeFile, whole_file

KEYSET_NAME = "_file_list.keyset"
BITMAP_KEYS = 1 << 28
BLOCK_KEYS = 1 << 20
_RANGES = 64
_WINDOW_WORDS = 1 << 12
_SPILL_FOLDER = ".keys"

Keys = NDArray[np.int64]


class PartKeys:
    """Collects a part's keys: in a bitmap if one is small, and else in sorted blocks."""

    def __init__(self, file: WholeFile, key_count: int, spill_type: type[np.integer[Any]]) -> None:
        self.file, self._spill_type = file, spill_type
        self._bitmap = _empty_bitmap(key_count) if key_count <= BITMAP_KEYS else None
        self._held: list[Keys] = []

    def add(self, ids: NDArray[np.integer[Any]], offset: int = 0) -> None:
        """Add the keys `ids + offset`, which must lie below the key count."""
        if self._bitmap is not None:
            mark_keys(ids, offset, self._bitmap)
            return
        self._held.append(np.add(ids, offset, dtype=np.int64))
        if sum(map(len, self._held)) >= BLOCK_KEYS:
            self.spill()

    def spill(self) -> None:
        for keys in [_distinct(self._held)] if self._bitmap is None else _keys_in_bitmap(self._bitmap, 0):
            self.file.write(keys.astype(self._spill_type))
        self._held.clear()


@dataclass(frozen=True)
class Keyset:
    folder: Path  # of the dataset
    key_count: int  # keys lie in [0, key_count)

    @contextmanager
    def collecting(self, part: Part) -> Iterator[PartKeys]:
        with whole_file(self.folder, _spill_name(part)) as file:
            keys = PartKeys(file, self.key_count, self._spill_type)
            yield keys
            keys.spill()

    def write(self, split: str, parts: Sequence[Part], key_bits: int) -> Piece:
        """Merge and delete what the split's parts have spilled."""
        files = [self.folder / _spill_name(part) for part in parts]
        spill_folder = self.folder / split / _SPILL_FOLDER
        for path in files:
            if not path.exists():
                cause = f"{path} is gone, so the keyset cannot be written"
                raise ClickprepError(f"{cause}; run the command again")
        with whole_file(self.folder, f"{split}/{KEYSET_NAME}") as file:
            for keys in self._merged(files, 0, self.key_count, spill_folder):
                file.write(keys.astype(np.uint32 if key_bits == 32 else np.int64))
        shutil.rmtree(spill_folder, ignore_errors=True)
        return file.piece

    @property
    def _spill_type(self) -> type[np.integer[Any]]:
        return np.uint32 if self.key_count <= 2**32 else np.int64

    def _merged(self, files: Sequence[Path], low: int, high: int, spill_folder: Path) -> Iterator[Keys]:
        """Yield the distinct keys of `files`, which all lie in [low, high)."""
        if high - low <= BITMAP_KEYS:
            bitmap = _empty_bitmap(high - low)
            for keys in self._blocks(files):
                mark_keys(keys, -low, bitmap)
            yield from _keys_in_bitmap(bitmap, low)
        elif sum(path.stat().st_size for path in files) <= 8 * BLOCK_KEYS:
            yield _distinct(self._blocks(files))
        else:
            width = max(-(-(high - low) // _RANGES), BITMAP_KEYS)
            with tempfile.TemporaryDirectory(dir=spill_folder) as folder:
                ranges = {start: Path(folder, str(start)) for start in range(low, high, width)}
                self._cut_by_range(files, ranges)
                for start, path in ranges.items():
                    yield from self._merged([path], start, min(start + width, high), spill_folder)

    def _cut_by_range(self, files: Sequence[Path], ranges: dict[int, Path]) -> None:
        with ExitStack() as stack:
            targets = [stack.enter_context(path.open("wb")) for path in ranges.values()]
            for block in self._blocks(files):
                keys = _distinct([block])
                shares = np.split(keys, keys.searchsorted(list(ranges)[1:]))
                for target, share in zip(targets, shares, strict=True):
                    target.write(share.astype(self._spill_type).data)

    def _blocks(self, files: Sequence[Path]) -> Iterator[Keys]:
        for path in files:
            with path.open("rb") as file:
                while len(keys := np.fromfile(file, self._spill_type, BLOCK_KEYS)):
                    yield keys.astype(np.int64, copy=False)


def _spill_name(part: Part) -> str:
    return f"{part.split}/{_SPILL_FOLDER}/{part.index}.keys"


def _empty_bitmap(key_count: int) -> NDArray[np.int64]:
    return np.zeros(key_count // 64 + 1, np.int64)


def _keys_in_bitmap(bitmap: NDArray[np.int64], low: int) -> Iterator[Keys]:
    """Yield the keys that are set, ascending, in an array that is reused."""
    keys = np.empty(64 * _WINDOW_WORDS, np.int64)
    for start in range(0, len(bitmap), _WINDOW_WORDS):
        yield keys[: list_keys(bitmap[start : start + _WINDOW_WORDS], low + 64 * start, keys)]


def _distinct(blocks: Iterable[Keys]) -> Keys:
    keys = np.concatenate([np.empty(0, np.int64), *blocks])
    keys.sort()  # several times quicker than np.unique, which hashes
    is_first = np.ones(len(keys), bool)
    is_first[1:] = keys[1:] != keys[:-1]
    return keys[is_first]


@kernel
def mark_keys(ids: NDArray[Any], offset: int, bitmap: NDArray[Any]) -> None:
    for index in range(len(ids)):
        key = ids[index] + offset
        at, bit = 8 * (key >> 6), 1 << (key & 63)
        word = load64(bitmap, at)
        if not word & bit:  # most keys are repeats, and a store would make the next load of the word wait
            store64(bitmap, at, word | bit)


@kernel
def list_keys(bitmap: NDArray[Any], first: int, keys: NDArray[Any]) -> int:
    """Fill `keys` with those that are set, where bit 0 stands for `first`. Returns their number."""
    count = 0
    for index in range(len(bitmap)):
        word = bitmap[index]
        while word:
            keys[count] = first + 64 * index + trailing_zeros(word)
            word &= wrapping_sum(word, -1)
            count += 1
    return count
