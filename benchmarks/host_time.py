"""What the torch engine leaves to the host, beside the local engine's whole job. It needs no GPU.

The engine runs on CPU tensors with the sizes of a GPU, and the time inside tensor operations is taken out. Tensor
code parses the text, as Triton's kernels would need its slow interpreter.
"""

from __future__ import annotations

import ctypes
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import clickprep
from benchmarks.cases import digests, require_same_bytes, warm_up_this_process
from benchmarks.measure import measure, with_cpu_seconds
from benchmarks.tensor_meter import Usage, metered
from benchmarks.workload import arguments, day_files
from preproc.engines.torch.engine import TorchEngine

# Enough for the largest turns, as on a GPU of 40 GB or more. Only what is touched takes memory.
ON_CPU_TENSORS: dict[str, Any] = {"engine": "torch", "workers": 1, "memory_limit": "40GB"}
_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def _keep_freed_memory() -> None:
    """As CUDA's allocator does. Otherwise giving each tensor's pages back would count as the host's work."""
    for setting, value in ((_M_ARENA_MAX, 1), (_M_MMAP_MAX, 0), (_M_TRIM_THRESHOLD, -1)):
        ctypes.CDLL(None).mallopt(setting, value)


class _Row(NamedTuple):
    seconds: float  # of the host's CPU time
    bus_bytes: int = 0
    scratch_bytes: int = 0  # that the stage added
    traffic: int = 0


def _run_metered(days: Path, output: Path) -> dict[str, _Row]:
    """Give a row for each stage, and one for the rest."""
    rows, run, in_stages = {}, TorchEngine.run, 0.0

    def scratch_bytes() -> int:
        return sum(file.stat().st_size for file in scratch.rglob("*") if file.is_file())

    def run_stage(engine: TorchEngine, stage: Any) -> Any:
        nonlocal in_stages
        started, before, meter.usage = time.process_time(), scratch_bytes(), Usage()
        results, seconds = with_cpu_seconds(lambda: run(engine, stage))
        usage, added = meter.usage, max(scratch_bytes() - before, 0)
        rows[stage.name] = _Row(seconds - usage.seconds, usage.bus_bytes, added, usage.traffic)
        in_stages += time.process_time() - started
        return results

    with tempfile.TemporaryDirectory(dir=output.parent) as folder, metered() as meter:
        scratch = Path(folder)
        with patch.object(TorchEngine, "run", run_stage):
            _, total = with_cpu_seconds(
                lambda: clickprep.prepare(days, output, scratch=scratch, **ON_CPU_TENSORS)
            )
    return rows | {"the rest": _Row(total - in_stages)}


def main() -> None:
    _keep_freed_memory()
    options = arguments(__doc__)
    days = day_files(options.folder, options.rows)
    output = options.folder / "output"
    try:
        with metered():  # loads what the engine and the meter use
            clickprep.prepare(days / "day_0", output, **ON_CPU_TENSORS)
        shutil.rmtree(output)
        warm_up_this_process(days, output)
        _, whole = with_cpu_seconds(lambda: clickprep.prepare(days, output))
        expected = digests(output)
        shutil.rmtree(output)
        rows = _run_metered(days, output)
        require_same_bytes(digests(output), expected)
    finally:
        shutil.rmtree(output, ignore_errors=True)
    rows["all"] = _Row(*map(sum, zip(*rows.values(), strict=True)))
    print(
        "| Stage | The host's CPU time | On the bus | Into scratch | Within the device |\n|---|---|---|---|---|"
    )
    for name, (seconds, *sizes) in rows.items():
        bus, scratch, traffic = (size / options.rows for size in sizes)
        print(f"| {name} | {seconds:.2f} s | {bus:.0f} B | {scratch:.1f} B | {traffic / 1000:.1f} kB |")
    print("\nSizes are for one row.")
    print(
        f"The local engine: {whole:.2f} s of CPU time, of which the host's is {rows['all'].seconds / whole:.0%}."
    )
    importing = measure("importing PyTorch", [sys.executable, "-c", "import torch"]).cpu_seconds
    print(f"Neither includes starting Python. Importing PyTorch takes {importing:.2f} s.")


if __name__ == "__main__":
    main()
