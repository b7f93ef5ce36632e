"""Where and with what resources a job runs, and checks of its workers and GPUs. Nothing here changes the output."""

from __future__ import annotations

import os
import shutil
import socket
import subprocess
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from importlib.metadata import distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from clickprep_core.errors import InputError, errors_in
from clickprep_core.location import local_path
from clickprep_core.machine import format_size, parse_size, usable_memory, worker_count
from clickprep_core.process import is_dedicated
from clickprep_core.progress import log
from clickprep_core.settings import checked_all
from feature_spec.yaml_file import load_preset
from preproc.engines.registry import ENGINES, EngineKind
from preproc.logs.log import ReadBudget

PROCESS_BYTES = 320_000_000  # Python, Numba with its compiler, and Arrow
LEAST_TASK_BYTES = 160_000_000
MOST_TASK_BYTES = 1_000_000_000  # larger tables and buffers gain no speed
_LEAST_READ_BYTES, _MOST_READ_BYTES = 200_000_000, 600_000_000
MOST_THREADS = 8  # with more workers than this, a large job runs them as processes
FEWEST_PROCESS_FIELDS = 30_000_000  # a second or so of work, which is what a worker takes to start

_PROFILE_TYPES: dict[str, Any] = {"workers": int, "memory_limit": int | str, "scratch": str}
_PROFILE_TYPES |= dict.fromkeys(ENGINES, dict)
_DGX_PROFILES = {"DGX-2": "dgx-2", "DGX-A100": "dgx-a100"}
# Importing cuDF proves nothing, as it succeeds without a GPU; the driver is asked instead.
_PROBE = """
import ctypes
count = ctypes.c_int(0)
try:
    driver = ctypes.CDLL("libcuda.so.1")
    if driver.cuInit(0) == 0:
        driver.cuDeviceGetCount(ctypes.byref(count))
except OSError:
    pass
print(count.value)
"""
_PROBE_SECONDS = 120  # a driver without persistence mode wakes each GPU in turn


@dataclass(frozen=True)
class Placement:
    engine: str
    device: str
    workers: int
    memory_limit: int  # bytes, on this machine
    scratch: Path | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)  # the profile's section, and --conf
    cluster: Any = None  # a Spark master URL or SparkSession; a Dask scheduler address or Client
    uses_processes: bool = False  # the local engine's workers are processes, not threads
    reader_bytes: int = 0  # set aside for each worker, to read Parquet

    @property
    def kind(self) -> EngineKind:
        return ENGINES[self.engine]

    @property
    def engine_bytes(self) -> int:
        """The memory limit, less what is set aside for reading Parquet."""
        return self.memory_limit - self.workers * self.reader_bytes

    @property
    def task_bytes(self) -> int:
        """The memory that one task may use."""
        return min(self._worker_bytes, MOST_TASK_BYTES)

    @property
    def _worker_bytes(self) -> int:
        processes = 1 + self.workers if self.uses_processes else 1
        return (self.engine_bytes - processes * PROCESS_BYTES) // self.workers

    def with_footers(self, place: str, footer_bytes: int) -> Placement:
        """Set memory aside for a large Parquet footer, which every task parses whole."""
        workers = min(self.workers, (self.memory_limit - PROCESS_BYTES) // (LEAST_TASK_BYTES + footer_bytes))
        if not workers:
            least = format_size(PROCESS_BYTES + LEAST_TASK_BYTES + footer_bytes)
            raise InputError(
                f"{place}: has so many row groups that reading their list takes {format_size(footer_bytes)}; "
                f"raise the memory limit above {least}, or save the file with larger row groups"
            )
        return replace(self, workers=workers, reader_bytes=footer_bytes)

    def with_read_budget(self) -> tuple[Placement, ReadBudget]:
        """Set memory aside for Polars' reader, if the local engine can spare it and has processes of its own.

        In a caller's process, Polars' threads would not keep to the workers, and would deadlock a later fork.
        """
        has_own_processes = self.kind.is_local and (self.uses_processes or is_dedicated())
        spare = min(self._worker_bytes // 2, _MOST_READ_BYTES)
        if not has_own_processes or spare < _LEAST_READ_BYTES:
            return self, ReadBudget()
        budget = ReadBudget(spare, 1 if self.uses_processes else self.workers)
        return replace(self, reader_bytes=self.reader_bytes + spare), budget

    def for_job(self, fields: int) -> Placement:
        """Threads start at once and share memory. Processes scale further, if the job repays their start."""
        processes = replace(self, uses_processes=True)
        is_large = self.workers > MOST_THREADS and fields >= FEWEST_PROCESS_FIELDS * self.workers
        if self.kind.is_local and is_large and processes.task_bytes >= LEAST_TASK_BYTES:
            return processes
        return self


def resolve_placement(
    *,
    engine: str = "local",
    device: str = "cpu",
    profile: str | Path | None = None,
    workers: int | None = None,
    memory_limit: int | str | None = None,
    scratch: str | Path | None = None,
    conf: Mapping[str, Any] | None = None,
    cluster: Any = None,
) -> Placement:
    """Arguments win over the profile, and the profile over what the machine offers."""
    if engine not in ENGINES:
        raise InputError(f"engine: {engine!r} is not one of {', '.join(ENGINES)}")
    if device not in ENGINES[engine].devices:
        others = ", ".join(sorted(kind.name for kind in ENGINES.values() if "gpu" in kind.devices))
        raise InputError(f"the {engine} engine does not run on {device!r}; for a GPU choose one of {others}")
    if ENGINES[engine].is_local and (conf or cluster is not None):
        raise InputError("--conf and --cluster apply to the other engines; choose one with --engine")
    settings = _load_profile(profile or (_gpu_profile() if device == "gpu" else None))
    stated_limit = memory_limit if memory_limit is not None else settings.get("memory_limit")
    least = PROCESS_BYTES + LEAST_TASK_BYTES
    limit = max(usable_memory() // 2, least) if stated_limit is None else parse_size(stated_limit)
    if limit < least:
        raise InputError(
            f"a memory limit of {format_size(limit)} is too small; the minimum is {format_size(least)}"
        )
    stated_workers = workers if workers is not None else settings.get("workers")
    fitting = min(worker_count(stated_workers), (limit - PROCESS_BYTES) // LEAST_TASK_BYTES)
    if fitting < (stated_workers or 0):
        log.info(f"using {fitting} of {stated_workers} workers, as many as fit in {format_size(limit)}")
    scratch = scratch or settings.get("scratch")
    folder = local_path(scratch) if scratch else None
    engine_settings = {**settings.get(engine, {}), **(conf or {})}
    return Placement(engine, device, fitting, limit, folder, engine_settings, cluster)


def _gpu_profile() -> str:
    version = os.environ.get("DGX_VERSION")
    if version and version.upper() not in _DGX_PROFILES:
        raise InputError(f"DGX_VERSION={version}: expected {' or '.join(_DGX_PROFILES)}; or pass --profile")
    return _DGX_PROFILES[version.upper()] if version else "one-gpu"


def _load_profile(name_or_file: str | Path | None) -> dict[str, Any]:
    if name_or_file is None:
        return {}
    path, settings = load_preset("profiles", name_or_file, "workers: 8")
    with errors_in(path):
        return checked_all(settings, _PROFILE_TYPES)


@contextmanager
def environment_restored(names: Iterable[str]) -> Iterator[None]:
    """On exit, give these variables the values that they had, or unset them. They were set to start workers."""
    before = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def shared_folder(scratch: Path) -> Iterator[Path]:
    """Make a temporary folder. Workers that run as another user could not enter a TemporaryDirectory."""
    folder = scratch / f"shared-{uuid.uuid4().hex}"
    folder.mkdir(parents=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def worker_probe() -> Callable[[str], dict[str, Any]]:
    """Make what a cluster's worker runs. A nested function travels by value, so it runs without clickprep."""

    def look(shared: str) -> dict[str, Any]:
        return {
            "host": socket.gethostname(),
            "python": sys.executable,
            "has_code": find_spec("clickprep_core") is not None,
            "version": next((found.version for found in distributions(name="clickprep")), None),
            "sees_scratch": Path(shared).exists(),
        }

    return look


def require_usable(worker: str, found: Mapping[str, Any], scratch: Path, advice: str = "") -> None:
    """Judge what `worker_probe` found. Code that came by PYTHONPATH has no version, and is taken on trust."""
    version = worker_probe()("")["version"]
    if not found["has_code"] or (version and found["version"] not in (None, version)):
        theirs = f"clickprep {found['version']}" if found["has_code"] else "no clickprep"
        wanted = f"clickprep {version}" if version else "clickprep"
        raise InputError(
            f"{worker} runs {found['python']}, which has {theirs}; install {wanted} for it{advice}"
        )
    if not found["sees_scratch"]:
        raise InputError(
            f"{worker} cannot see {scratch}; input, output and scratch must lie on a filesystem "
            "that every machine mounts at the same path"
        )


def require_gpu(engine: str) -> None:
    if not count_gpus():
        hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
        hint = "in Docker, pass --gpus all" if hidden is None else f"CUDA_VISIBLE_DEVICES is {hidden!r}"
        raise InputError(f"the {engine} engine found no NVIDIA GPU ({hint}); {cpu_advice()}")


def cpu_advice() -> str:
    """How to get the same dataset without a GPU, in the spelling that the user started with."""
    command = os.environ.get("CLICKPREP_CPU_COMMAND")
    remedy = f"run: {command}" if command else "leave out --engine and --device, and any --conf and --cluster"
    return f"for the same dataset on the CPU, {remedy}"


def count_gpus() -> int:
    """The GPUs that CUDA would offer. Another process asks, so that this one never initialises CUDA."""
    probe = [sys.executable, "-I", "-c", _PROBE]
    try:
        answer = subprocess.run(probe, capture_output=True, text=True, timeout=_PROBE_SECONDS, check=True)
    except subprocess.SubprocessError:
        raise InputError(f"the NVIDIA driver does not answer (try nvidia-smi); {cpu_advice()}") from None
    return int(answer.stdout)
