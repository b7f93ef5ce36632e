"""The local engine on 1, 2, 4, 8 and 16 workers."""

from __future__ import annotations

from benchmarks.cases import Bench
from benchmarks.measure import print_table
from benchmarks.workload import arguments, day_files
from clickprep_core.machine import usable_cores


def main() -> None:
    options = arguments(__doc__)
    bench, days = Bench(options), day_files(options.folder, options.rows)
    bench.warm_up(bench.clickprep(days))
    print(f"{usable_cores()} cores\n")
    cases = {
        f"--workers {count}": bench.clickprep(days, "--workers", str(count)) for count in (1, 2, 4, 8, 16)
    }
    print_table(bench.run(cases), baseline="--workers 1")


if __name__ == "__main__":
    main()
