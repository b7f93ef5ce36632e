"""Reading scratch files into arrays, and deleting them without waiting for the disk.

Freeing a file's blocks can take as long as writing them did. The system does it when the last descriptor
closes, so the name goes at once and a thread of its own does the closing.
"""

from __future__ import annotations

import os
import shutil
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

_LARGE_BYTES = 1 << 20
MOST_PENDING = 32  # files; bounds the space that is deleted but not yet free
_closing: deque[threading.Thread] = deque()


class ScratchFile:
    """A file held open for several reads, as a thread must wait for the GIL after every system call."""

    def __init__(self, path: Path) -> None:
        self._path, self._descriptor = path, os.open(path, os.O_RDONLY)

    def __enter__(self) -> ScratchFile:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self._descriptor)

    def read_into(self, offset: int, target: Any) -> Any:
        """Fill the contiguous array `target`, and return it."""
        view = memoryview(target).cast("B") if target.size else None
        while view:
            count = os.preadv(self._descriptor, [view], offset)
            if not count:
                raise OSError(f"{self._path} is cut short; run the same command again")
            view, offset = view[count:], offset + count
        return target


def read_into(path: Path, offset: int, target: Any) -> Any:
    if not target.size:
        return target
    with ScratchFile(path) as file:
        return file.read_into(offset, target)


def delete_file(path: Path) -> None:
    """Delete a file, if it still exists."""
    with suppress(FileNotFoundError):
        if path.lstat().st_size < _LARGE_BYTES:
            return path.unlink()
        _wait_until_at_most(MOST_PENDING - 1)
        thread = threading.Thread(target=os.close, args=(os.open(path, os.O_RDONLY),))
        try:
            path.unlink()
        finally:
            thread.start()
            _closing.append(thread)


def delete_folder(folder: Path) -> None:
    """Delete as much of a folder as can be deleted. The space is free on return."""
    if folder.is_symlink():  # what it points to is not ours
        return
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                delete_file(Path(parent, name))
    _wait_until_at_most(0)  # NFS keeps a folder that holds an open file
    shutil.rmtree(folder, ignore_errors=True)


def _wait_until_at_most(pending: int) -> None:
    with suppress(IndexError):  # another thread took the last one
        while len(_closing) > pending:
            _closing.popleft().join()


def parquet_batches(
    path: Path, columns: list[str] | None = None, rows: int = sys.maxsize
) -> Iterator[pa.RecordBatch]:
    """Read a Parquet file that a job wrote, in batches of up to `rows` and no more than a row group."""
    # Without a buffer for each column, Arrow reads a whole row group at once.
    with pq.ParquetFile(path, buffer_size=1 << 16, pre_buffer=False) as file:
        for group in range(file.num_row_groups):
            if size := min(rows, file.metadata.row_group(group).num_rows):
                yield from file.iter_batches(size, [group], columns, use_threads=False)
