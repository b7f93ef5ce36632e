"""Raw day files shaped like Criteo Terabyte, whose labels depend on the features."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from clickprep.synthetic.criteo_lines import DENSE_FIELDS, FIELDS, LONGEST_LINE, QUANTILE_BINS, write_lines
from clickprep.synthetic.distribution import power_law
from clickprep.synthetic.publication import Generated
from clickprep.synthetic.ranking import Histogram, empty_histogram, histogram_of
from clickprep.synthetic.space import RowSize
from clickprep_core.checksum import Checksum
from clickprep_core.durable import sync_file
from clickprep_core.tasks import Stage, heartbeat, run_on_threads

_ROWS_PER_BLOCK = 1 << 13
_TOKEN_ALPHA = 1.1
_DENSE_ALPHA = 1.25

# fmt: off
_DISTINCT_TOKENS = (  # in each column of Criteo Terabyte
    227_605_432, 39_060, 17_295, 7_424, 20_265, 3, 7_122, 1_543, 63, 130_229_467, 3_067_956, 405_282, 10,
    2_209, 11_938, 155, 4, 976, 14, 292_775_614, 40_790_948, 187_188_510, 590_152, 12_973, 108, 36,
)
_DENSE_RANGES = (
    (0, 65_535), (1, 8_000), (0, 5_000), (0, 700_000), (0, 65_535), (0, 4_000), (0, 2_000), (-1, 20_000),
    (0, 3_000), (0, 400), (1, 200), (0, 9_000_000), (0, 65_535),
)
# fmt: on
# By field number, the label being 0.
_MISSING_SHARES = {1: 0.2, 2: 0.1, 3: 0.25, 4: 0.35, 5: 0.04, 6: 0.1, 7: 0.03, 10: 0.1, 11: 0.04, 13: 0.25}
_MISSING_SHARES |= dict.fromkeys((14, 23, 24, 33, 34, 35), 0.04) | dict.fromkeys((27, 29, 30, 36), 0.35)
# Tokens matter only in small columns, where each is seen often enough to be learnt.
_WEIGHTS = {1: 0.25, 3: -0.3, 8: 0.2, 11: -0.3, 19: 1.5, 22: 2.0, 26: 2.0, 29: 1.5, 32: 1.5, 38: 1.5, 39: 2.0}


def write_days(
    folder: Path,
    rows: dict[str, int],
    seed: int,
    workers: int,
    sync: bool,
    offer: Callable[[str, Checksum], None] | None = None,
) -> Generated:
    """Write one file per entry of `rows`. Joined, their text is the same for any number of days.

    Each finished file is passed to `offer`.
    """
    key = int(np.random.default_rng(seed).integers(1 << 63))

    def write(name: str, first_row: int) -> tuple[Checksum, Histogram]:
        checksum, histogram = _write_day(folder / name, key, first_row, rows[name], sync)
        if offer:
            offer(name, checksum)
        return checksum, histogram

    tasks, first_row = [], 0
    for name, count in rows.items():
        tasks.append(partial(write, name, first_row))
        first_row += count
    days = run_on_threads(Stage("generate", tasks, list(rows.values())), workers)
    files = {name: checksum for name, (checksum, _) in zip(rows, days, strict=True)}
    return files, {name: histogram for name, (_, histogram) in zip(rows, days, strict=True)}


def line_size() -> RowSize:
    return RowSize(LONGEST_LINE, lambda folder, rows: _write_day(folder / "day", 0, 0, rows, False)[0].size)


def _write_day(path: Path, key: int, first_row: int, rows: int, sync: bool) -> tuple[Checksum, Histogram]:
    missing = (_by_field(_MISSING_SHARES) * (1 << 16)).astype(np.int64)
    shape = _quantiles(), missing, _by_field(_WEIGHTS)
    text = np.empty(_ROWS_PER_BLOCK * LONGEST_LINE + 8, np.uint8)
    checksum, histogram = Checksum(), empty_histogram()
    with path.open("wb") as file:
        for start in range(0, rows, _ROWS_PER_BLOCK):
            count = min(_ROWS_PER_BLOCK, rows - start)
            labels, logits = np.empty(count, np.uint8), np.empty(count)
            lines = text[: write_lines(text, labels, logits, key, first_row + start, *shape)]
            file.write(lines.data)
            checksum = checksum.extended(lines)
            histogram += histogram_of(labels, logits)
            heartbeat(count)
    if sync:
        sync_file(path)
    return checksum, histogram


def _quantiles() -> NDArray[np.float64]:
    shares = np.linspace(0, 1, QUANTILE_BINS + 1)
    quantiles = np.empty((FIELDS, len(shares)))
    for field, (low, high) in enumerate(_DENSE_RANGES):
        quantiles[field] = power_law(shares, high - low + 2, _DENSE_ALPHA) + (low - 1)
    for field, distinct in enumerate(_DISTINCT_TOKENS, DENSE_FIELDS):
        quantiles[field] = power_law(shares, distinct + 1, _TOKEN_ALPHA)
    # Rounded so that the last bits of a machine's `pow` do not reach the text.
    return quantiles.astype(np.float32).astype(np.float64)


def _by_field(values: dict[int, float]) -> NDArray[np.float64]:
    return np.array([values.get(field, 0.0) for field in range(1, FIELDS + 1)])
