"""Two workers beside one.

The job's files fit in the page cache. When the system flushes them in mid-run, the wait for the disk is as long
for either number of workers and says nothing of them, so such a run is tried again. Both ratios are printed.
Bytes moved show a flush; the system's time of waiting for disks would not, as it counts only idle cores.
"""

from __future__ import annotations

import statistics
from pathlib import Path

from benchmarks.cases import Bench
from benchmarks.measure import Measurement, medians, print_table

_MOST_TRIES = 3
_MOST_QUIET_DISK_BYTES = 50_000_000


def time_workers(bench: Bench, days: Path, turns: int) -> None:
    tries = [[_until_quiet(bench, days, workers) for workers in (1, 2)] for _ in range(turns)]
    last, first = ([[own[at] for own in turn] for turn in tries] for at in (-1, 0))
    print_table(medians(last), "1 worker")
    repeated = sum(len(own) > 1 for turn in tries for own in turn)
    print(f"{repeated} of {2 * turns} runs met a flush, and were tried again")
    for name, pairs in (("last", last), ("first", first)):
        low, median, high = statistics.quantiles(one.seconds / two.seconds for one, two in pairs)
        print(f"Ratios of {name} tries: median {median:.2f}, middle half {low:.2f} to {high:.2f}")
    print(flush=True)


def _until_quiet(bench: Bench, days: Path, workers: int) -> list[Measurement]:
    case = {f"{workers} worker{'s' * (workers > 1)}": bench.clickprep(days, "--workers", str(workers))}
    tries = bench.run(case, 1)
    while len(tries) < _MOST_TRIES and tries[-1].disk_bytes > _MOST_QUIET_DISK_BYTES:
        tries += bench.run(case, 1)
    return tries
