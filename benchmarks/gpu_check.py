"""Everything that needs a GPU, in under 10 minutes and with one report.

It needs no network and no install. Each figure is printed as it comes. A step that fails or runs out of time does
not stop the others.
"""

from __future__ import annotations

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import IO, NamedTuple

ROOT = Path(__file__).parents[1]
PACKAGES = (
    "click", "fsspec", "isal", "jinja2", "llvmlite", "msgspec", "numba", "numpy", "pyarrow", "pyyaml", "tqdm",
    "typing-extensions", "xxhash", "torch", "hypothesis", "psutil", "pytest", "pytest-timeout",
)  # fmt: skip
# Other tests import packages that a GPU machine may lack.
GPU_TESTS = ("tests/preproc/engines", "tests/clickprep/trainer")
KERNEL_CHECKS = "tests/preproc/engines/torch/check_parse_kernels.py"
_NEEDS = {"spark": ["pyspark"], "nvtabular": ["nvtabular", "cudf"]}
_SECONDS = 570
_MOST_ROWS, _REHEARSAL_ROWS = 100_000_000, 400_000
_BYTES_PER_ROW = 550  # of text, scratch and output together
_SHOWN_LINES = 150
_MACHINE = """
import platform, numba, numpy, pyarrow, torch
from clickprep_core.machine import format_size, usable_cores, usable_memory
print(f"Python {platform.python_version()}, {usable_cores()} cores, {format_size(usable_memory())}")
print(*(f"{module.__name__} {module.__version__}" for module in (torch, numba, numpy, pyarrow)), sep=", ")
for index in range(torch.cuda.device_count()):
    print(torch.cuda.get_device_name(index), format_size(torch.cuda.mem_get_info(index)[0]), "free")
"""


class Step(NamedTuple):
    name: str
    arguments: list[str]  # of Python
    most_seconds: int


class Outcome(NamedTuple):
    name: str
    verdict: str
    seconds: float
    output: str


def steps(device: str, rows: int, folder: Path) -> list[Step]:
    """The most telling come first, in case time runs out."""

    def tests(name: str, most_seconds: int, *selection: str) -> Step:
        flags = ["-q", "--tb=short", "-p", "no:cacheprovider", "--basetemp", str(folder / "tests")]
        return Step(name, ["-m", "pytest", *flags, *selection], most_seconds)

    def gpu_tests(name: str, engine: str | None = None) -> Step:
        """Of that engine, or else all the rest. The other engines' own tests may not even import."""
        others = [own for own in _NEEDS if own != engine]
        markers = " and ".join(["gpu", engine] if engine else ["gpu", *(f"not {own}" for own in others)])
        return tests(
            name, 200, "-m", markers, *(f"--ignore={GPU_TESTS[0]}/{own}" for own in others), *GPU_TESTS
        )

    def benchmark(name: str, module: str, rows: int, most_seconds: int, *flags: str) -> Step:
        sizes = ["--rows", str(rows), "--folder", str(folder), "--repeats", "1"]
        return Step(f"{name}, {rows:,} rows", ["-m", f"benchmarks.{module}", *sizes, *flags], most_seconds)

    installed = [engine for engine, modules in _NEEDS.items() if all(map(find_spec, modules))]
    return [
        Step("The machine", ["-c", _MACHINE], 60),
        benchmark("Both engines", "gpu", rows, 240, "--device", device),
        *([tests("Triton's kernels beside the tensor code", 60, KERNEL_CHECKS)] if device == "gpu" else []),
        benchmark("The trainer", "training", rows // 50 if device == "gpu" else rows // 4, 100),
        gpu_tests("Tests of the torch engine and the trainer"),
        benchmark("The local engine's workers", "cores", rows // 4, 120),
        *(gpu_tests(f"Tests of the {engine} engine", engine) for engine in installed),
    ]


def run(step: Step, seconds_left: float) -> Outcome:
    started = time.monotonic()
    if seconds_left <= 0:
        return Outcome(step.name, "not run: out of time", 0, "")
    print(f"## {step.name}", flush=True)
    command, lines = [sys.executable, "-u", *step.arguments], list[str]()
    piped = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
    process = subprocess.Popen(command, cwd=ROOT, start_new_session=True, **piped)
    echo = threading.Thread(target=_echo, args=(process.stdout, lines), daemon=True)
    echo.start()
    try:
        verdict = "failed" if process.wait(min(step.most_seconds, seconds_left)) else "passed"
    except subprocess.TimeoutExpired:
        verdict = "stopped: out of time"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    echo.join(1)  # a worker in a session of its own may keep the pipe open
    return Outcome(step.name, verdict, time.monotonic() - started, "".join(lines))


def _echo(pipe: IO[str], lines: list[str]) -> None:
    with pipe:
        for line in pipe:
            lines.append(line)
            print(line, end="", flush=True)


def run_all(planned: list[Step], report: Path, title: str) -> list[Outcome]:
    """The report is written anew after each step, so that a check that is killed leaves one."""
    deadline, outcomes = time.monotonic() + _SECONDS, []
    for step in planned:
        outcomes.append(run(step, deadline - time.monotonic()))
        print(_table_row(outcomes[-1]), flush=True)
        table = "\n".join(["| Step | Result | Time |", "|---|---|---|", *map(_table_row, outcomes)])
        report.write_text(
            "\n\n".join([f"# {title}", table, *map(_section, outcomes)]) + "\n", encoding="utf-8"
        )
    return outcomes


def _table_row(outcome: Outcome) -> str:
    return f"| {outcome.name} | {outcome.verdict} | {outcome.seconds:.0f} s |"


def _section(outcome: Outcome) -> str:
    lines = outcome.output.splitlines()
    if len(lines) > 2 * _SHOWN_LINES:
        lines[_SHOWN_LINES:-_SHOWN_LINES] = ["..."]
    return "\n".join([f"## {outcome.name}", "", *(f"    {line}" for line in lines)])


def _install_missing(wheels: Path, target: Path) -> None:
    """From wheels, into a folder that only this check's processes use."""
    missing = [name for name in PACKAGES if not any(metadata.distributions(name=name))]
    flags = ["--no-index", "--no-deps", "--target", target, "--find-links", wheels]
    install = [sys.executable, "-m", "pip", "install", *flags, *missing]
    if missing and subprocess.run(install, capture_output=True).returncode:
        sys.exit(
            f"{sys.executable} lacks {', '.join(missing)}; install what it lacks, "
            f"or put the wheels in {wheels} (see `make gpu-wheels`)"
        )
    os.environ["PYTHONPATH"] = os.pathsep.join(
        filter(None, [str(ROOT), str(target), os.getenv("PYTHONPATH")])
    )


def _default_folder() -> Path:
    """In memory if the rows fit there, so that no disk is timed."""
    memory = Path("/dev/shm")
    fits = memory.is_dir() and shutil.disk_usage(memory).free > _MOST_ROWS * _BYTES_PER_ROW
    return memory if fits else Path(tempfile.gettempdir())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["gpu", "cpu"], default="gpu", help="cpu rehearses the check")
    parser.add_argument("--rows", type=int, help="by default 100 million, or as many as fit")
    parser.add_argument("--folder", type=Path, default=_default_folder(), help="for working files")
    parser.add_argument("--wheels", type=Path, default=ROOT / "wheels", help="of packages that Python lacks")
    parser.add_argument("--report", type=Path, default=Path("gpu-check.md"))
    options = parser.parse_args()
    from clickprep_core.machine import usable_memory
    from preproc.engines.placement import count_gpus

    if options.device == "gpu" and not count_gpus():
        sys.exit('no NVIDIA GPU was found; to rehearse, run: make gpu-check GPU_CHECK_FLAGS="--device cpu"')
    fitting = min(shutil.disk_usage(options.folder).free, usable_memory() // 2) // _BYTES_PER_ROW
    rows = options.rows or min(_MOST_ROWS if options.device == "gpu" else _REHEARSAL_ROWS, fitting)
    title = "GPU check" if options.device == "gpu" else "GPU check, rehearsed without a GPU"
    # Libraries are not put in `folder`, as /dev/shm may forbid loading them.
    with tempfile.TemporaryDirectory() as site, tempfile.TemporaryDirectory(dir=options.folder) as folder:
        _install_missing(options.wheels.absolute(), Path(site))
        outcomes = run_all(steps(options.device, rows, Path(folder).absolute()), options.report, title)
    print(f"The report is in {options.report}")
    sys.exit(any(outcome.verdict != "passed" for outcome in outcomes))


if __name__ == "__main__":
    main()
