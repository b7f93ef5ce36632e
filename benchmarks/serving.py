"""A loaded transform: one Criteo row beside bare look-ups, a batch, the time to open, and memory."""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa

import clickprep
from benchmarks.peers import DENSE, TOKENS
from transcode.manifest import MANIFEST_NAME, vocabulary_name

# As in Criteo's logs, a few columns hold nearly all tokens.
SMALL_SIZES = (3, 4, 10, 15, 20, 30, 100, 300, 600, 1500, 2000, 3000, 5000, 6000, 12_000, 15_000)
LARGE_SHARES = (0.0005, 0.001, 0.002, 0.0065, 0.01, 0.06, 0.16, 0.2, 0.26, 0.3)
TOKEN_BYTES, BATCH_ROWS, BATCHES = 8, 10_000, 5
MISSING_SHARE = 0.1


def tokens_at(places: np.ndarray) -> pa.Array:
    """Spell a vocabulary's tokens: eight hexadecimal digits, distinct for each place."""
    text = (places * 2_654_435_761 % 2**32).astype(">u4").tobytes().hex().encode()
    return pa.Array.from_buffers(pa.binary(TOKEN_BYTES), len(places), [None, pa.py_buffer(text)]).cast(
        "string"
    )


def write_transform(folder: Path, sizes: Sequence[int]) -> None:
    """Fit a few rows, and put in vocabularies of these sizes: logs with so many tokens would take minutes."""
    from preproc.vocabulary.files import write_vocabulary  # late, or `opening` would not count its imports

    def pieces(size: int) -> Iterator[pa.RecordBatch]:
        for start in range(0, size, 1 << 20):
            places = np.arange(start, min(start + (1 << 20), size))
            yield pa.record_batch({"token": tokens_at(places), "count": np.ones(len(places), np.int64)})

    log = requests(sizes, 100, 0).append_column("label", pa.array([0, 1] * 50))
    manifest = clickprep.fit(log, folder, split="none", frequency_limit=1)
    names = map(vocabulary_name, range(len(sizes)))
    files = {
        n: write_vocabulary(folder / n, pieces(size)).checksum for n, size in zip(names, sizes, strict=True)
    }
    replace(manifest, files=files).save(folder / MANIFEST_NAME)


def requests(sizes: Sequence[int], rows: int, seed: int) -> pa.Table:
    """Draw tokens by Zipf's law, from twice as many as the vocabulary has."""
    random, columns = np.random.default_rng(seed), {}
    for name in DENSE:
        counts = random.lognormal(2, 2, rows).astype(np.int64)
        columns[name] = pa.array(counts, mask=random.random(rows) < MISSING_SHARE)
    for name, size in zip(TOKENS, sizes, strict=True):
        columns[name] = tokens_at(((2 * size + 1) ** random.random(rows)).astype(np.int64) - 1)
    return pa.table(columns)


def cpu_seconds(work: Callable[[Any], object], groups: Sequence[Sequence[Any]]) -> float:
    """Time one call, in the fastest group."""
    times = []
    for group in groups:
        started = time.process_time()
        for request in group:
            work(request)
        times.append((time.process_time() - started) / len(group))
    return min(times)


def opening(folder: Path, small: Path, tokens: int) -> dict[str, float]:
    """Open a transform in a new process. A tiny one goes first, to count imports and kernels apart."""
    process, started = psutil.Process(), time.perf_counter()
    clickprep.load_transform(small)
    imported, before = time.perf_counter(), process.memory_info()
    transform = clickprep.load_transform(folder)
    opened, after = time.perf_counter(), process.memory_info()
    shared = getattr(after, "shared", 0) - getattr(before, "shared", 0)
    del transform
    seconds = {"imports": imported - started, "open": opened - imported}
    return seconds | {"bytes": (after.rss - before.rss) / tokens, "shared": shared / tokens}


def print_opening(folder: Path, small: Path, tokens: int) -> None:
    print("| Load | Imports and kernels | Open | Bytes a token | Of them shared | Memory, the aim = 1 |")
    print("|---" * 6 + "|")
    for name in ("First", "Later"):
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            own = pool.submit(opening, folder, small, tokens).result()
        figures = f"{own['imports']:.2f} s | {own['open']:.2f} s | {own['bytes']:.1f} | {own['shared']:.1f}"
        print(f"| {name} | {figures} | {own['bytes'] / (2 * TOKEN_BYTES + 16):.2f} |", flush=True)


def print_encoding(folder: Path, sizes: Sequence[int]) -> None:
    transform = clickprep.load_transform(folder)
    tables = [requests(sizes, BATCH_ROWS, seed) for seed in range(1, BATCHES + 1)]
    as_text = pa.schema(dict.fromkeys(tables[0].column_names, pa.string()))
    texts = [table[:1000].cast(as_text).to_pylist() for table in tables]
    # The floor's dicts hold only the tokens that were asked for, which favours it.
    dicts = [(name, {row[name]: 1 for rows in texts for row in rows}) for name in TOKENS]

    def bare(row: dict[str, Any]) -> object:
        return [ids.get(row[name]) for name, ids in dicts], [float(row[name] or 0) for name in DENSE]

    numbers, again = [table[-1000:].to_pylist() for table in tables], [texts[0][:10] * 100] * BATCHES
    lists = [[table.to_pylist()] for table in tables[:2]]
    print("\n| | CPU time a row | Rows/s | Bare look-ups and `float` calls | Cost, those = 1 |")
    print("|---" * 5 + "|")
    for name, groups, rows, floor_groups in (
        ("One row, numbers as text", texts, 1, texts),
        ("One row, numbers as numbers", numbers, 1, numbers),
        ("One row that is in the caches", again, 1, again),
        (f"A table of {BATCH_ROWS:,}", [[table] for table in tables], BATCH_ROWS, texts),
        (f"A list of {BATCH_ROWS:,} dicts", lists, BATCH_ROWS, texts),
    ):
        seconds, floor = cpu_seconds(transform.encode, groups) / rows, cpu_seconds(bare, floor_groups)
        figures = (
            f"{seconds * 1e6:.1f} µs | {1 / seconds:,.0f} | {floor * 1e6:.1f} µs | {seconds / floor:.2f}"
        )
        print(f"| {name} | {figures} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=30_000_000)
    parser.add_argument("--folder", type=Path, help="holds the transform while this runs")
    options = parser.parse_args()
    sizes = [*SMALL_SIZES, *(round(share * options.tokens) for share in LARGE_SHARES)]
    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        folder, small = Path(scratch) / "large", Path(scratch) / "small"
        write_transform(folder, sizes)
        write_transform(small, [1] * len(sizes))
        clickprep.load_transform(small)  # compiles the kernels
        remove_indexes(folder)  # of a run that was killed
        try:
            print_opening(folder, small, sum(sizes))
            print_encoding(folder, sizes)
        finally:
            remove_indexes(folder)


def remove_indexes(folder: Path) -> None:
    """Leave the user's cache as it was, so that the next run's first load is a first one too."""
    from preproc.lookup.token_index import index_path

    for checksum in clickprep.Manifest.load(folder / MANIFEST_NAME).files.values():
        for path in (index_path(checksum), index_path(checksum).with_suffix(".lock")):
            path.unlink(missing_ok=True)


if __name__ == "__main__":
    main()
