"""Other forms of input: Parquet and one large gzip file beside Polars, and a log of 500 columns."""

from __future__ import annotations

import itertools
import shutil
from pathlib import Path

from isal import igzip

from benchmarks.cases import Bench
from benchmarks.measure import print_table
from benchmarks.peers import DENSE, TOKENS, days_in
from benchmarks.workload import arguments, day_files, day_frames, derived

_WIDE_COLUMNS = 500
_ROWS_PER_WIDE_ROW = 20


def as_parquet(days: Path, folder: Path) -> None:
    import pyarrow.parquet as pq

    for name, frame in day_frames(days):
        pq.write_table(frame.to_arrow(), folder / f"{name}.parquet", compression="snappy", store_schema=False)


def as_one_gzip(days: Path, folder: Path) -> None:
    """Put all the training days in one file. The last day, which gives test and validation, stays apart."""
    *train, last = days_in(days)
    for name, own in {"day_0.gz": train, "day_1.gz": [last]}.items():
        with igzip.open(folder / name, "wb", 3) as packed:  # type: ignore[no-untyped-call]
            for day in own:
                with day.open("rb") as plain:
                    shutil.copyfileobj(plain, packed)


def with_more_columns(days: Path, folder: Path) -> None:
    """Add copies of the token columns, each moved down by its own number of rows."""
    import polars as pl

    copied = itertools.islice(itertools.cycle(TOKENS), _WIDE_COLUMNS - 1 - len(DENSE) - len(TOKENS))
    more = [pl.col(name).shift(at).alias(f"copy_{at}") for at, name in enumerate(copied, 1)]
    for name, frame in day_frames(days):
        frame.with_columns(more).write_csv(folder / name, separator="\t", include_header=False)


def main() -> None:
    options = arguments(__doc__, rows=4_000_000)
    bench, days = Bench(options, is_one_process=True), day_files(options.folder, options.rows)
    bench.beside_polars(derived(days, "parquet", as_parquet), "Parquet")
    bench.beside_polars(derived(days, "one-gzip", as_one_gzip), "One large gzip file")

    rows = options.rows // _ROWS_PER_WIDE_ROW
    wide = derived(day_files(options.folder, rows), "wide", with_more_columns)
    as_criteo = ("--dense-log", "--fit-on", "all", "--allow", "tokens-lost")
    command = bench.clickprep(wide, "--no-sync", "--num-numerical", str(len(DENSE)), *as_criteo)
    bench.warm_up(command)
    print(f"{_WIDE_COLUMNS} columns, {rows:,} rows:")
    print_table(bench.run({"clickprep": command}), "clickprep")


if __name__ == "__main__":
    main()
