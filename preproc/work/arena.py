"""Memory that a thread keeps from task to task.

Touching a fresh page costs more than filling it, and random access over small pages misses the TLB. So
large working arrays are cut from one region of huge pages, which the thread's next task uses again.
"""

from __future__ import annotations

import mmap
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.machine import huge_pages

_LINE, _HUGE_PAGE = 64, 2 << 20
_REGION_BYTES = 1 << 30  # address space, more than any task may use; only touched pages take memory
_own = threading.local()


class Arena:
    def __init__(self, purpose: str) -> None:
        self.purpose, self.used = purpose, 0
        self.table_sizes: list[int] = []  # of the last chunk's token tables, as a guess for the next
        self._region = huge_pages(_REGION_BYTES + _HUGE_PAGE)
        self._bytes = np.frombuffer(self._region, np.uint8)
        self._first = -self._bytes.ctypes.data % _HUGE_PAGE  # where the first whole huge page begins
        self._has_holes = False

    @classmethod
    def of_thread(cls, purpose: str) -> Arena:
        """Give this thread's arena, emptied: its earlier arrays are invalid. A new purpose frees its pages."""
        if not hasattr(_own, "arena") or _own.arena.purpose != purpose:
            _own.arena = cls(purpose)
        arena: Arena = _own.arena
        if arena._has_holes:  # the next task would fill the freed holes, and still hold the pages beyond them
            arena._region.madvise(mmap.MADV_DONTNEED)
        arena.used, arena._has_holes = 0, False
        return arena

    def empty(self, count: int, dtype: Any) -> NDArray[Any]:
        size = int(count) * np.dtype(dtype).itemsize
        start = self.used + -self.used % (_HUGE_PAGE if _is_whole_pages(size) else _LINE)
        self.used = start + size
        if self.used > _REGION_BYTES:
            return np.empty(count, dtype)
        return np.frombuffer(self._region, dtype, count, self._first + start)

    def give_back(self, array: NDArray[Any]) -> None:
        """Return an unused array's pages to the system, if they are whole huge pages. `used` does not fall."""
        start = array.ctypes.data - self._bytes.ctypes.data
        if _is_whole_pages(array.nbytes) and 0 <= start < len(self._bytes):
            self._region.madvise(mmap.MADV_DONTNEED, start, array.nbytes)
            self._has_holes = True

    @contextmanager
    def temporary_arrays(self) -> Iterator[None]:
        """On exit, make the memory of the arrays that the block allocated available again."""
        used = self.used
        yield
        self.used = used

    def zeros(self, count: int, dtype: Any) -> NDArray[Any]:
        array = self.empty(count, dtype)
        array.view(np.uint8)[:] = 0
        return array


def _is_whole_pages(size: int) -> bool:
    return size > 0 and size % _HUGE_PAGE == 0
