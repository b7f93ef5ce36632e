"""Peak memory under a limit: logs whose tokens are all distinct, and ten times the usual rows.

Needs about 5 kB of disk for each of --rows.
"""

from __future__ import annotations

import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks.cases import Bench
from benchmarks.measure import measure, print_table
from benchmarks.workload import arguments, day_files, derived

_STEP = 1 << 18
_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)


def scrambled(start: int, stop: int, rows: int) -> NDArray[np.int64]:
    """Distinct numbers below `rows`, as the factor is prime."""
    return np.arange(start, min(stop, rows)) * 2_147_483_647 % rows


def write_distinct(rows: int, dense: int, tokens: int, _: Path, folder: Path) -> None:
    with (folder / "day_0").open("wb") as file:
        for start in range(0, rows, _STEP):
            numbers = scrambled(start, start + _STEP, rows)
            fields = np.full((len(numbers), 9), ord("\t"), np.uint8)
            fields[:, 1:] = _DIGITS[numbers[:, None] >> np.arange(28, -1, -4) & 15]
            ends = [
                np.tile(np.frombuffer(text, np.uint8), (len(numbers), 1))
                for text in (b"0" + b"\t7" * dense, b"\n")
            ]
            np.hstack([ends[0], *[fields] * tokens, ends[1]]).tofile(file)


def require_right_ids(path: Path, rows: int) -> None:
    """All counts tie, so a token's id is its number plus one."""
    for start in range(0, rows, _STEP):
        found = np.fromfile(path, np.int32, _STEP, offset=4 * start)
        if not np.array_equal(found, scrambled(start, start + _STEP, rows) + 1):
            sys.exit(f"{path}: wrong ids from row {start}")


def main() -> None:
    options = arguments(__doc__)
    bench, rows, days = Bench(options), options.rows, day_files(options.folder, options.rows)
    bench.warm_up(bench.clickprep(days))
    limited = ("--memory-limit", "1GB", "--frequency-limit")
    wide = derived(days, "distinct", partial(write_distinct, rows, 13, 26))
    results = bench.run(
        {f"26 distinct columns, FL {n}, 1 GB": bench.clickprep(wide, *limited, n) for n in "12"}, 1
    )
    shutil.rmtree(wide)

    tall = derived(days, "one-column", partial(write_distinct, 6 * rows, 0, 1))
    layout = ("--num-numerical", "0", "--format", "split-binary", "--allow", "trainer,empty-split")
    command = bench.clickprep(tall, *limited, "1", *layout, "--split", "none", "--no-shuffle")
    results.append(measure("1 distinct column of 6 times the rows, FL 1, 1 GB", command))
    require_right_ids(bench.output / "train" / "cat_0.bin", 6 * rows)
    for folder in (tall, bench.output):
        shutil.rmtree(folder)

    results += bench.run({"usual rows, 2 GB": bench.clickprep(days, "--memory-limit", "2GB")})
    large = day_files(options.folder, 10 * rows)
    results += bench.run({"10 times the rows, 2 GB": bench.clickprep(large, "--memory-limit", "2GB")}, 1)
    shutil.rmtree(large)
    print_table(results, baseline="usual rows, 2 GB")


if __name__ == "__main__":
    main()
