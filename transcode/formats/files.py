"""The parts of a dataset, and writing files so that a part can be retried or run twice at once."""

from __future__ import annotations

import ctypes
import mmap
import os
import threading
import uuid
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from clickprep_core.checksum import Checksum
from clickprep_core.durable import sync_file

# All threads share these. If each kept a file open per column, they would exceed the 256 that macOS allows.
_spare_descriptors = threading.Semaphore(128)
# For each file, the stretches that are being written at this moment.
_writing: weakref.WeakValueDictionary[Path, set[SharedRange]] = weakref.WeakValueDictionary()
_MOST_QUEUEING_THREADS = 2  # for so few, mappings gain nothing
_LEAST_MAPPED_BYTES = 1 << 20  # smaller mappings cost too much to make
_MADV_POPULATE_WRITE = 23  # Linux 5.14 and later


@dataclass(frozen=True)
class Part:
    """Rows [start, stop) of a split: what one task writes."""

    split: str
    index: int  # within the split
    start: int
    stop: int

    @property
    def rows(self) -> int:
        return self.stop - self.start

    def file_name(self, suffix: str) -> str:
        """Name the part's file, in a format that gives each part its own."""
        return f"{self.split}/part_{self.index:05}.{suffix}"


@dataclass(frozen=True)
class Piece:
    """Bytes that were written at `offset` of a file, named relative to the dataset."""

    name: str
    offset: int
    checksum: Checksum


def sync_pieces(folder: Path, pieces: Iterable[Piece]) -> None:
    """Sync a finished part's files while other parts are still at work, which leaves the commit little to do."""
    for name in {piece.name for piece in pieces}:
        sync_file(folder / name)


class SharedRange:
    """A stretch of a file that other tasks write too.

    Linux lets one thread at a time write to a file. Any number can fill mappings of it side by side, each at
    about 60% of that speed. So a thread that finds others queueing uses a mapping.
    """

    def __init__(self, folder: Path, name: str, offset: int) -> None:
        self._path, self._name, self._offset = folder / name, name, offset
        self._checksum = Checksum()
        self._descriptor: int | None = None
        self._writing = _writing.setdefault(self._path, set())
        self._path.parent.mkdir(parents=True, exist_ok=True)

    @contextmanager
    def kept_open(self) -> Iterator[SharedRange]:
        """Keep the file open between writes, if a descriptor is free."""
        with ExitStack() as stack:
            if _spare_descriptors.acquire(blocking=False):
                stack.callback(_spare_descriptors.release)
                self._descriptor = self._open()
                stack.callback(os.close, self._descriptor)
            try:
                yield self
            finally:
                self._descriptor = None

    def write(self, data: Any) -> None:
        """Append a C-contiguous buffer that is not empty."""
        view, position = memoryview(data).cast("B"), self._offset + self._checksum.size
        self._checksum = self._checksum.extended(view)
        descriptor = self._open() if self._descriptor is None else self._descriptor
        self._writing.add(self)
        try:
            is_crowded = len(self._writing) > _MOST_QUEUEING_THREADS
            if not (is_crowded and _write_mapped(descriptor, view, position)):
                _write_at(descriptor, view, position)
        finally:
            self._writing.remove(self)
            if self._descriptor is None:
                os.close(descriptor)

    def _open(self) -> int:
        return os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)

    @property
    def piece(self) -> Piece:
        return Piece(self._name, self._offset, self._checksum)


def _write_at(descriptor: int, data: memoryview, position: int) -> None:
    while data:
        written = os.pwrite(descriptor, data, position)
        data, position = data[written:], position + written


def _write_mapped(descriptor: int, data: memoryview, position: int) -> bool:
    """Write through a mapping. Returns False if that is not worth it or fails, and a plain write has to follow."""
    if len(data) < _LEAST_MAPPED_BYTES:
        return False
    # Only whole pages are mapped. A network filesystem sends a page whole, over any bytes of another machine.
    head, tail = -position % mmap.PAGESIZE, len(data) - 1 - (position + len(data) - 1) % mmap.PAGESIZE
    _write_at(descriptor, data[:head], position)
    _write_at(descriptor, data[tail:], position + tail)  # never empty, so the file now reaches past the pages
    try:
        pages = np.frombuffer(mmap.mmap(descriptor, tail - head, offset=position + head), np.uint8)
    except OSError:
        return False
    # On a full disk, touching a page kills the process, but this only fails. `mmap.madvise` would hold the GIL.
    if ctypes.CDLL(None).madvise(pages.ctypes, ctypes.c_size_t(len(pages)), _MADV_POPULATE_WRITE):
        return False
    pages[:] = data[head:tail]
    return True


class WholeFile:
    """A file that one task writes from start to end."""

    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file, self._name = file, name
        self._checksum = Checksum()

    def write(self, data: Any) -> None:
        self._checksum = self._checksum.extended(data)
        self._file.write(data)

    @property
    def closed(self) -> bool:  # PyArrow asks
        return self._file.closed

    @property
    def piece(self) -> Piece:
        return Piece(self._name, 0, self._checksum)


@contextmanager
def whole_file(folder: Path, name: str) -> Iterator[WholeFile]:
    """Write to a temporary name, and rename the file only on success."""
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        with draft.open("wb") as file:
            yield WholeFile(file, name)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text(folder: Path, name: str, text: str) -> Piece:
    with whole_file(folder, name) as file:
        file.write(os.fsencode(text))
    return file.piece
