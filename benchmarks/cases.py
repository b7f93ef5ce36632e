"""Running clickprep and its peers on the same footing."""

from __future__ import annotations

import argparse
import hashlib
import os
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import clickprep
from benchmarks.measure import Measurement, measure, medians, print_table
from benchmarks.workload import CLICKPREP, PEERS

# A system may drop idle files from its page cache while a slow case runs.
_LIBRARIES = ("duckdb", "llvmlite", "polars", "pyarrow")

Command = Sequence[str | Path]


class Bench:
    """Builds commands that write to one output folder, and measures them in turns."""

    def __init__(
        self, options: argparse.Namespace, folder: Path | None = None, *, is_one_process: bool = False
    ) -> None:
        self._options, self._is_one_process = options, is_one_process
        self.output: Path = (folder or options.folder) / "output"

    def clickprep(self, logs: Path, *flags: str, python: str = sys.executable) -> Command:
        return [python, *CLICKPREP[1:], "prepare", logs, "-o", self.output, *flags]

    def peer(self, engine: str, logs: Path) -> Command:
        engine = engine.removesuffix("-lazy")  # Polars always runs lazy queries
        script = self._options.peers if engine in ("polars", "duckdb") else PEERS
        return [sys.executable, script, engine, logs, self.output, "15"]

    def beside_polars(self, logs: Path, title: str) -> None:
        """Print the table of one input. clickprep does not sync, as Polars does not."""
        cases = {"Polars": self.peer("polars", logs), "clickprep": self.clickprep(logs, "--no-sync")}
        self.warm_up(cases["clickprep"])
        print(f"{title}, {self._options.rows:,} rows:")
        print_table(self.run(cases), "Polars")

    def run(self, cases: Mapping[str, Command], repeats: int | None = None) -> list[Measurement]:
        turns = range(repeats or self._options.repeats)
        return medians([[self._once(*case) for case in cases.items()] for _ in turns])

    def warm_up(self, *commands: Command) -> None:
        """Run clickprep commands on a few rows, so that their kernels are compiled."""
        for command in commands:
            subprocess.run([*command, "--max-rows", "1000"], check=True, capture_output=True)
            shutil.rmtree(self.output)

    def _once(self, name: str, command: Command) -> Measurement:
        for folder in (part for part in command if isinstance(part, Path) and part != self.output):
            _read_into_page_cache(folder)
        subprocess.run(
            [sys.executable, "-c", f"import {', '.join(filter(find_spec, _LIBRARIES))}"], check=True
        )
        try:
            return measure(name, command, is_one_process=self._is_one_process)
        finally:
            shutil.rmtree(self.output, ignore_errors=True)


def warm_up_this_process(days: Path, output: Path) -> None:
    """For a run that is measured from within: loads the kernels and the text, and flushes earlier writes."""
    clickprep.prepare(days, output, max_rows=10_000)
    shutil.rmtree(output)
    _read_into_page_cache(days)
    os.sync()


def digests(dataset: Path) -> dict[str, bytes]:
    """Of every file but the manifest, so that datasets can be compared without room for both."""
    names = sorted(clickprep.Manifest.find(dataset).files)
    with ThreadPoolExecutor() as pool:
        return dict(zip(names, pool.map(_digest, (dataset / name for name in names)), strict=True))


def differing_files(ours: dict[str, bytes], expected: dict[str, bytes]) -> list[str]:
    return sorted({name for name, _ in ours.items() ^ expected.items()})


def require_same_bytes(ours: dict[str, bytes], expected: dict[str, bytes]) -> None:
    if differing := differing_files(ours, expected):
        sys.exit(f"the engines differ in {', '.join(differing)}")
    print(f"The engines' {len(ours)} files are equal.\n", flush=True)


def _digest(path: Path) -> bytes:
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while data := file.read(1 << 20):
            digest.update(data)
    return digest.digest()


def _read_into_page_cache(folder: Path) -> None:
    for path in folder.glob("day_*"):
        with path.open("rb", buffering=0) as file:
            while file.read(1 << 20):
                pass
