"""Notices and progress. Both follow the `clickprep` logger: progress shows when it takes INFO."""

from __future__ import annotations

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

log = logging.getLogger("clickprep")

_SECONDS_BETWEEN_LINES = 15.0


@contextmanager
def quiet() -> Iterator[None]:
    """Hold back all messages, for work that is done again later."""
    was_disabled, log.disabled = log.disabled, True
    try:
        yield
    finally:
        log.disabled = was_disabled


@contextmanager
def progress(name: str, total: int, unit: str = "rows") -> Iterator[Callable[[int], None]]:
    """Yield a thread-safe `advance(amount)`: a bar on a terminal, sparse lines in a log."""
    if not log.isEnabledFor(logging.INFO):
        yield lambda amount: None
        return
    started = last_line = time.monotonic()
    done = 0
    lock = threading.Lock()
    units = {"unit": unit if unit == "B" else f" {unit}", "unit_scale": True}
    is_terminal = sys.stderr is not None and sys.stderr.isatty()
    bar = _tqdm()(desc=name, total=total, leave=False, **units) if is_terminal else None

    def advance(amount: int) -> None:
        nonlocal done, last_line
        with lock:
            done += amount
            now = time.monotonic()
            if bar is not None:
                bar.update(amount)
            elif now - last_line >= _SECONDS_BETWEEN_LINES:
                last_line = now
                meter = "{percentage:.0f}%, {rate_fmt}, {remaining} left"
                status = _tqdm().format_meter(done, total, now - started, bar_format=meter, **units)
                log.info(f"{name}: {status}")

    try:
        yield advance
    finally:
        if bar is not None:
            bar.close()
    log.debug(f"{name}: took {time.monotonic() - started:.3f} s")


def _tqdm() -> Any:
    from tqdm import tqdm  # a short run into a log never needs it

    return tqdm
