"""The torch engine on a GPU beside the local engine on all cores: their rates, their stages and their bytes."""

from __future__ import annotations

import logging
import shutil
import sys
import time
import traceback
from pathlib import Path
from typing import Any, NamedTuple

import clickprep
from benchmarks.cases import Bench, differing_files, digests
from benchmarks.measure import print_table
from benchmarks.workload import arguments, day_files
from clickprep_core.progress import log

_START_UP_ROWS = 200_000


class _Run(NamedTuple):
    rows_per_second: float
    digests: dict[str, bytes]


def _prepare(days: Path, output: Path, options: dict[str, Any]) -> float:
    shutil.rmtree(output, ignore_errors=True)
    started = time.perf_counter()
    clickprep.prepare(days, output, sync=False, **options)
    return time.perf_counter() - started


def _run_here(
    name: str, few: Path, days: Path, rows: int, output: Path, options: dict[str, Any]
) -> _Run | None:
    """Print the start-up, then each stage's time and the rate. None if the engine fails."""
    try:
        first, second = (_prepare(few, output, options) for _ in range(2))
        print(f"{name}: {max(first - second, 0):.1f} s of start-up, once in a process")
        log.setLevel(logging.DEBUG)
        seconds = _prepare(days, output, options)
        print(f"{name}: {seconds:.2f} s without start-up, {rows / seconds / 1e6:.2f} million rows/s\n")
        return _Run(rows / seconds, digests(output))
    except Exception:  # the other figures are still wanted
        traceback.print_exc()
        return None
    finally:
        log.setLevel(logging.WARNING)
        shutil.rmtree(output, ignore_errors=True)


def _compare(name: str, ours: _Run | None, local: _Run | None) -> bool:
    if ours is None or local is None:
        return False
    differing = differing_files(ours.digests, local.digests)
    print(f"{name}: {ours.rows_per_second / local.rows_per_second:.2f} times the local engine's rate")
    print(f"{name}: DIFFERS in {', '.join(differing)}\n" if differing else f"{name}: the same bytes\n")
    return not differing


def main() -> None:
    options = arguments(__doc__, has_device=True)
    bench, few, days = Bench(options), *(day_files(options.folder, n) for n in (_START_UP_ROWS, options.rows))
    log.addHandler(logging.StreamHandler(sys.stdout))

    def run(name: str, **keywords: Any) -> _Run | None:
        return _run_here(name, few, days, options.rows, bench.output, keywords)

    placement = {"engine": "torch", "device": options.device}
    ours, local = run("torch", **placement), run("local")
    are_equal = [_compare("torch", ours, local)]
    if options.device == "gpu":
        name = "torch with fused_parse=false"
        are_equal.append(_compare(name, run(name, **placement, conf={"fused_parse": False}), local))
    print("As commands, with start-up:")
    flags = {"local": [], "torch": ["--engine", "torch", "--device", options.device]}
    cases = {name: bench.clickprep(days, "--no-sync", *own) for name, own in flags.items()}
    print_table(bench.run(cases), baseline="local")
    sys.exit(not all(are_equal))


if __name__ == "__main__":
    main()
