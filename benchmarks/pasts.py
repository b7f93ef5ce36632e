"""A job with a join and pasts beside the same in lazy Polars, at ten times the rows, and one request of it."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import yaml

from benchmarks.cases import Bench, Command
from benchmarks.measure import print_table
from benchmarks.workload import CLICKPREP, arguments, derived

RECIPE = """
format: parquet
frequency_limit: 3
time: ts
tables:
  items: {path: items.*, key: item_id}
logs: day_*
labels: [click]
split: {by: ts, validation: 2026-03-09, test: 2026-03-10}
features:
  user_id: [vocab]
  item_id: [vocab: items]
  brand: [from: items.brand, vocab]
  price: [from: items.price, log: 1]
  clicked: [from: item_id, past: {by: user_id, where: {click: 1}}, last: 50, vocab: items]
  user_rows: [from: click, past: {by: user_id}, count, log: 1]
  user_rate: [from: click, past: {by: user_id}, mean: {prior: 20}]
  item_rows: [from: click, past: {by: item_id}, count, log: 1]
  item_rate: [from: click, past: {by: item_id}, mean: {prior: 20}]
  user_day: [from: click, past: {by: user_id, within: 1d}, count, log: 1]
"""
_PEER = sys.executable, "-m", "benchmarks.past_peer"
_WAYS = {"Polars, window expressions": "windows", "Polars, as-of joins": "join"}
_MEMORY_LIMIT = "1G"
_REQUESTS, _GROUPS, _HISTORY = 1000, 5, 50


def _shop(folder: Path, rows: int) -> Path:
    logs = folder / f"shop-{rows}"
    flags = "--format", "shop", "--rows", str(rows), "--days", "10"
    subprocess.run([*CLICKPREP, "synth", "-o", logs, *flags], check=True, capture_output=True)
    return logs


def _as_parquet(logs: Path, folder: Path) -> None:
    import polars as pl

    for path in logs.glob("*.csv"):
        pl.read_csv(path, try_parse_dates=True).write_parquet(folder / f"{path.stem}.parquet")


def _require_same_rows(ours: Path, theirs: Path) -> None:
    """Test is not shuffled, so it can be compared row by row."""
    import numpy as np
    import polars as pl

    import clickprep

    dataset, expected = clickprep.open_dataset(ours), pl.read_parquet(theirs / "test.parquet")
    found = pl.read_parquet(ours / "test/*.parquet")
    found.columns = [
        *dataset.schema.labels,
        *dataset.schema.dense,
        *(slot.name for slot in dataset.schema.slots),
    ]
    for name in expected.columns:
        np.testing.assert_allclose(
            *(own[name].explode().fill_null(-1) for own in (found, expected)), 1e-6, err_msg=name
        )
    print(f"The {len(found):,} rows of test equal those of Polars.\n", flush=True)


def _print_requests(logs: Path) -> None:
    """The users have full histories. The other request sends the values, to a recipe that has no table or past."""
    import polars as pl

    import clickprep
    from benchmarks.serving import cpu_seconds

    log = pl.read_csv(logs / "day_0.csv").with_columns(
        user_id="u" + (pl.int_range(pl.len()) % 500).cast(pl.String)
    )
    clicked = log.filter(click=1).group_by("user_id").agg(clicked=pl.col("item_id").tail(_HISTORY))
    joined = log.join(pl.read_csv(logs / "items.csv"), on="item_id").join(clicked, on="user_id")
    recipe = yaml.safe_load(RECIPE) | {
        "split": "none",
        "tables": {"items": {"path": str(logs / "items.csv"), "key": "item_id"}},
    }
    features = dict(list(recipe["features"].items())[:5])
    plain = {
        name: [step for step in steps if not {"from", "past"} & set(step)] for name, steps in features.items()
    }
    keys = joined.select("user_id", "item_id", ts=pl.lit("2026-03-02 00:00:00"))
    cases = {
        "It sends the values": (
            {**recipe, "tables": None, "time": None, "features": plain},
            joined,
            joined.select(*plain),
        ),
        "It sends keys and a time": ({**recipe, "features": features}, log, keys),
        "The same, with all five counts and rates": (recipe, log, keys),
    }
    print("\n| One request, with a join and a history of 50 | CPU time | Cost |\n|---|---|---|")
    times = []
    for name, (own, fitted, requests) in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            clickprep.fit(fitted, folder, recipe=own)
            groups = [requests[at * _REQUESTS :][:_REQUESTS].to_dicts() for at in range(_GROUPS)]
            times.append(cpu_seconds(clickprep.load_transform(folder).encode, groups))
        print(f"| {name} | {times[-1] * 1e6:.1f} µs | {times[-1] / times[0]:.2f} |", flush=True)


def main() -> None:
    options = arguments(__doc__, rows=2_000_000)
    bench, logs = Bench(options), _shop(options.folder, options.rows)
    (recipe := options.folder / "shop.yaml").write_text(RECIPE)
    flags = "--recipe", str(recipe), "--no-sync"
    # In other processes, as this one's peak memory would count towards every command that it starts.
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch, ProcessPoolExecutor(1) as pool:
        ours, theirs = Path(scratch, "ours"), Path(scratch, "theirs")
        subprocess.run([*CLICKPREP, "prepare", logs, "-o", ours, *flags], check=True, capture_output=True)
        for way in _WAYS.values():
            subprocess.run([*_PEER, logs, theirs / way, way], check=True)
            pool.submit(_require_same_rows, ours, theirs / way).result()
    for form, own in {"CSV": logs, "Parquet": derived(logs, "parquet", _as_parquet)}.items():
        cases: dict[str, Command] = {name: [*_PEER, own, bench.output, way] for name, way in _WAYS.items()}
        cases[f"clickprep, from {form}"] = bench.clickprep(own, *flags)
        print_table(bench.run(cases), baseline=next(iter(_WAYS)))
    print(f"With --memory-limit {_MEMORY_LIMIT}:")
    sizes = {f"{rows:,} rows": _shop(options.folder, rows) for rows in (options.rows, 10 * options.rows)}
    cases = {
        name: bench.clickprep(own, *flags, "--memory-limit", _MEMORY_LIMIT) for name, own in sizes.items()
    }
    print_table(bench.run(cases, repeats=1), baseline=next(iter(cases)))
    _print_requests(logs)


if __name__ == "__main__":
    main()
