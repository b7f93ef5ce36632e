"""One user's 500 candidates: encoding them with and without `shared`, and the latency of `clickprep serve`."""

from __future__ import annotations

import http.client
import json
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import psutil
import yaml

import clickprep
from benchmarks.cases import CLICKPREP
from benchmarks.serving import cpu_seconds

RECIPE = """
frequency_limit: 3
format: parquet
time: ts
tables:
  users: {path: users.csv, key: user_id}
  items: {path: items.csv, key: item_id}
labels: [click]
features:
  user_id: [vocab]
  age: [from: users.age, standardize]
  device: [vocab]
  hour: [from: ts, time: hour, vocab]
  clicked: [from: item_id, past: {by: user_id, where: {click: 1}}, last: 50, vocab: items]
  seen: [from: item_id, past: {by: user_id}, last: 50, vocab: items]
  item_id: [vocab: items]
  brand: [from: items.brand, vocab]
  category: [from: items.category, vocab]
  price: [from: items.price, log: 1, standardize]
  user_item: [from: [user_id, item_id], hash: 100000]
"""
_ROWS, _CANDIDATES, _HISTORY, _USERS, _GROUPS = 400_000, 500, 50, 20, 5
_SECONDS = 5  # of load, for each number of clients
_Request = dict[str, Any]


def _requests(logs: Path, sends_lists: bool) -> list[_Request]:
    """The users' lists are full."""
    clicks = (
        pl.read_csv(logs / "day_*.csv")
        .filter(click=1)
        .group_by("user_id")
        .agg(pl.col("item_id").tail(_HISTORY))
    )
    users = clicks.filter(pl.col("item_id").list.len() == _HISTORY).sort("user_id").head(_USERS).rows()
    assert len(users) == _USERS
    items = pl.read_csv(logs / "items.csv").select("item_id")
    return [
        {
            "shared": {"user_id": user, "device": "phone", "ts": "2026-04-01 09:00:00"}
            | ({"clicked": clicked, "seen": clicked[::-1]} if sends_lists else {}),
            "rows": items.sample(_CANDIDATES, seed=seed).to_dicts(),
        }
        for seed, (user, clicked) in enumerate(users)
    ]


def _print_encoding(logs: Path, bundle: clickprep.Bundle, folder: Path) -> None:
    """In the first case the lists are plain columns of the log, which requests send."""
    recipe, sent = yaml.safe_load(RECIPE), _requests(logs, sends_lists=True)
    recipe["features"] |= {name: [{"last": _HISTORY}, {"vocab": "items"}] for name in ("clicked", "seen")}
    recipe["tables"] = {
        name: own | {"path": str(logs / own["path"])} for name, own in recipe["tables"].items()
    }
    log = pl.DataFrame(
        [own["shared"] | row | {"click": at % 2} for own in sent for at, row in enumerate(own["rows"])]
    )
    clickprep.fit(log, folder / "fitted", recipe=recipe, split="none")
    cases = {
        "Sent with the request": (clickprep.load_transform(folder / "fitted"), sent),
        "From the stored past": (bundle.transform, _requests(logs, sends_lists=False)),
    }
    print(
        "| The user's two lists of 50 | Merged dicts | `shared` and dicts | `shared` and a table | Speed-up, dicts |"
    )
    print("|---" * 5 + "|")
    for name, (transform, requests) in cases.items():
        merged = [([own["shared"] | row for row in own["rows"]], None) for own in requests]
        dicts = [(own["rows"], own["shared"]) for own in requests]
        tables = [(pl.DataFrame(rows).to_arrow(), shared) for rows, shared in dicts]
        times = [
            cpu_seconds(lambda own, encode=transform.encode: encode(*own), [calls] * _GROUPS)
            for calls in (merged, dicts, tables)
        ]
        print(
            f"| {name} | {' | '.join(f'{own * 1e3:.2f} ms' for own in times)} | {times[0] / times[1]:.1f} |"
        )


def _latencies(port: int, bodies: list[bytes]) -> list[float]:
    """One client, which sends its next request when it has the answer to the last."""
    connection, stop, seconds = http.client.HTTPConnection("127.0.0.1", port), time.monotonic() + _SECONDS, []
    while (started := time.monotonic()) < stop:
        connection.request("POST", "/predict", bodies[len(seconds) % len(bodies)])
        response = connection.getresponse()
        answer = response.read()
        assert response.status == 200, answer
        seconds.append(time.monotonic() - started)
    connection.close()
    return seconds


def _print_server(folder: Path, bundle: clickprep.Bundle, requests: list[_Request]) -> None:
    print("\n| Candidates | Clients | Median | 99th percentile | Requests/s | Median, `Bundle.predict` = 1 |")
    print("|---" * 6 + "|")
    with subprocess.Popen(
        [*CLICKPREP, "serve", folder, "--port", "0"], stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            assert server.stderr
            port = int(
                next(line for line in server.stderr if line.startswith("listening")).rpartition(":")[2]
            )
            for size, clients in ((1, 1), (_CANDIDATES, 1), (_CANDIDATES, 4), (_CANDIDATES, 16)):
                cut = [own | {"rows": own["rows"][:size]} for own in requests]
                direct = cpu_seconds(lambda own: bundle.predict(**own), [cut] * _GROUPS)
                bodies = [json.dumps(own).encode() for own in cut]
                with ThreadPoolExecutor(clients) as pool:
                    seconds = np.concatenate(list(pool.map(_latencies, [port] * clients, [bodies] * clients)))
                median, slowest = np.percentile(seconds, [50, 99])
                figures = f"{median * 1e3:.1f} ms | {slowest * 1e3:.1f} ms | {len(seconds) / _SECONDS:,.0f}"
                print(f"| {size} | {clients} | {figures} | {median / direct:.1f} |", flush=True)
            print(f"\nThe server holds {psutil.Process(server.pid).memory_info().rss / 1e6:.0f} MB.")
        finally:
            server.terminate()


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        logs, dataset, checkpoint = folder / "logs", folder / "data", folder / "model.npz"
        clickprep.synth(logs, format="shop", rows=_ROWS, days=8, sync=False)
        for day in logs.glob("day_*"):  # so few users that each has many clicks
            pl.read_csv(day).with_columns(
                user_id="u" + (pl.int_range(pl.len()) % 1000).cast(pl.String)
            ).write_csv(day)
        clickprep.prepare(logs, dataset, recipe=yaml.safe_load(RECIPE), sync=False)
        clickprep.train(dataset, max_steps=50, base_device="cpu", save_checkpoint_path=checkpoint)
        clickprep.export(dataset, checkpoint, folder / "bundle")
        bundle = clickprep.load_bundle(folder / "bundle")
        _print_encoding(logs, bundle, folder)
        _print_server(folder / "bundle", bundle, _requests(logs, sends_lists=False))


if __name__ == "__main__":
    main()
