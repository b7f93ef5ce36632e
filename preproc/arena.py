"""Memory that a thread keeps from task to task.

Touching a fresh page costs more than filling it, and random access over small pages misses the TLB. So
large working arrays are cut from one region of huge pages, which the thread's next task uses again.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from transcode.native.pages import huge_pages

_LINE = 64
_REGION_BYTES = 1 << 30  # address space, more than any task may use; only touched pages take memory
_own = threading.local()


class Arena:
    def __init__(self, purpose: str) -> None:
        self.purpose, self.used = purpose, 0
        self.hints: list[int] = []  # what the last task wants the next to know
        self._bytes = np.frombuffer(huge_pages(_REGION_BYTES), np.uint8)

    @classmethod
    def of_thread(cls, purpose: str) -> Arena:
        """Empty again, so earlier arrays must be out of use. A new purpose gives the old memory back."""
        if not hasattr(_own, "arena") or _own.arena.purpose != purpose:
            _own.arena = cls(purpose)
        _own.arena.used = 0
        return _own.arena  # type: ignore[no-any-return]

    def empty(self, count: int, dtype: Any) -> NDArray[Any]:
        start, size = self.used, count * np.dtype(dtype).itemsize
        self.used += -(-size // _LINE) * _LINE
        fits = self.used <= _REGION_BYTES
        return self._bytes[start : start + size].view(dtype) if fits else np.empty(count, dtype)

    @contextmanager
    def lending(self) -> Iterator[None]:
        """Arrays cut in the body are out of use after it, and their memory is cut again."""
        used = self.used
        yield
        self.used = used

    def zeros(self, count: int, dtype: Any) -> NDArray[Any]:
        array = self.empty(count, dtype)
        array.view(np.uint8)[:] = 0
        return array
