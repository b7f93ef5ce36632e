"""What a command may do to a process of its own, and a library must not do to its caller's."""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # of glibc's mallopt
_LARGEST_KEPT_ARRAY, _MOST_KEPT_BYTES = 32 << 20, 64 << 20  # the second is for each thread's heap
_is_dedicated = False


def dedicate_process(*, needs_pandas: bool = False) -> None:
    """Set this process up for a job that multiplies no matrices.

    If NumPy is already imported, the process belongs to another program, and nothing is changed.
    """
    global _is_dedicated
    if "numpy" in sys.modules:
        return
    _is_dedicated = True
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # it would start a spinning thread on every core
    if not needs_pandas:  # Arrow would import it, in a quarter of a second, to convert any Python value
        sys.meta_path.insert(0, _WithoutPandas())
    # The system zeroes each page that it hands out, so a block's arrays are kept for the next block.
    with suppress(AttributeError):
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT_ARRAY)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT_BYTES)


def is_dedicated() -> bool:
    return _is_dedicated


class _WithoutPandas:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("this job runs without pandas", name=name)
