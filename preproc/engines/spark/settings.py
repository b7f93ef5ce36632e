"""Spark's settings for a placement: our defaults, then the profile's and the user's."""

from __future__ import annotations

import re
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from clickprep_core.errors import InputError
from clickprep_core.machine import format_size
from preproc.engines.placement import LEAST_TASK_BYTES, MOST_TASK_BYTES, PROCESS_BYTES, Placement

PLUGIN = "com.nvidia.spark.SQLPlugin"
DISCOVERY_SCRIPT = "find_gpus.sh"
_IMAGE_DISCOVERY_SCRIPT = "/opt/spark/examples/src/main/scripts/getGpusResources.sh"
WORKER_GPUS = "spark.worker.resource.gpu.amount"
PLUGIN_MODE = "spark.rapids.sql.mode"
PLANS = "spark.clickprep.plans"

# The answer depends on these, so they hold whatever a session or a user says.
REQUIRED_SQL = {
    "spark.sql.ansi.enabled": "false",  # a damaged line must reach our check, not fail a cast
    "spark.sql.parser.escapedStringLiterals": "false",
    "spark.sql.files.ignoreCorruptFiles": "false",
    "spark.sql.files.ignoreMissingFiles": "false",
}
DEFAULT_SQL = {
    "spark.sql.adaptive.enabled": "true",
    "spark.sql.adaptive.skewJoin.enabled": "true",
    "spark.sql.adaptive.forceOptimizeSkewedJoin": "true",
    "spark.sql.autoBroadcastJoinThreshold": "128m",
    "spark.sql.broadcastTimeout": "3600",
    "spark.sql.codegen.aggregate.map.twolevel.enabled": "false",  # too many tokens for its small map
    "spark.sql.constraintPropagation.enabled": "false",  # its cost grows steeply with a join per column
}

# In one JVM a request is never met, and a cluster's spark-defaults.conf may hold one.
NO_GPU_REQUESTS = {"spark.executor.resource.gpu.amount": "0", "spark.task.resource.gpu.amount": "0"}

_UNSTATED_SLOTS = 64
_GPU_KEY = re.compile(r"spark\.rapids\.|spark\.\w+\.resource\.gpu\.")
# Generated code for wide rows exceeds the size that the JVM compiles by default; the plugin runs
# regular expressions only under UTF-8.
_SQL_JAVA_OPTIONS = "-XX:-DontCompileHugeMethods -Dfile.encoding=UTF-8"
# Throughput matters here, not pauses; and huge pages speed up the probes of large hash tables.
_SQL_DRIVER_OPTIONS = "-XX:+UseParallelGC"
if sys.platform == "linux":
    _SQL_DRIVER_OPTIONS += " -XX:+UseTransparentHugePages"
# A JVM that only hands out tasks does too little to repay the optimising compiler, or a collector's threads.
_LIGHT_JAVA_OPTIONS = "-XX:TieredStopAtLevel=1"
_LIGHT_DRIVER_OPTIONS = "-XX:+UseSerialGC"
_JVM_BYTES = 400_000_000  # beside the heap
_REMOTE_TASK_BYTES = 400_000_000

_FIXED_BYTES = PROCESS_BYTES + _JVM_BYTES
_LEAST_WORKER_BYTES = PROCESS_BYTES + LEAST_TASK_BYTES
_LEAST_HEAP_BYTES = 520_000_000  # Spark refuses much less
_MOST_HEAP_BYTES = 4_000_000_000
_LEAST_SQL_HEAP_BYTES = 700_000_000  # per core, as is the next
_MOST_SQL_HEAP_BYTES = 2_000_000_000


def uses_sql(placement: Placement) -> bool:
    """Whether SQL plans count, rank and encode, in place of the shared map-reduce tasks."""
    plans = placement.settings.get(PLANS, "sql" if placement.device == "gpu" else "tasks")
    if plans not in ("tasks", "sql"):
        raise InputError(f"{PLANS}: expected tasks or sql, found {plans!r:.80}")
    if plans == "tasks" and placement.device == "gpu":
        raise InputError(f"{PLANS}=tasks would not use the GPU; leave out that setting or --device gpu")
    return bool(plans == "sql")


def _memory_of(placement: Placement) -> _SqlMemory | _TaskMemory:
    return _SqlMemory(placement.engine_bytes) if uses_sql(placement) else _TaskMemory(placement.engine_bytes)


def _local_cores(placement: Placement) -> int:
    """Give as many of the workers as fit in the memory limit."""
    memory = _memory_of(placement)
    if memory.most_cores < 1:
        raise InputError(
            f"a memory limit of {format_size(placement.memory_limit)} is too small for a local Spark; "
            f"the minimum is {format_size(memory.LEAST_LIMIT)}. The local engine needs less"
        )
    return min(placement.workers, memory.most_cores)


def slots(master: str, settings: Mapping[str, str], cores_now: int) -> int:
    """Count the cores asked for, not those that have joined so far: a rerun keeps only work of equal size."""
    if is_in_process(master):
        return cores_now
    if is_on_this_machine(master):
        workers, cores = map(int, re.findall(r"\d+", master)[:2])
        return workers * cores
    executors = int(settings.get("spark.executor.instances", 0))
    cores = int(settings.get("spark.executor.cores", 1))
    return int(settings.get("spark.cores.max", 0)) or executors * cores or _UNSTATED_SLOTS


def task_bytes(placement: Placement, master: str, slots: int) -> int:
    """What a Python task may use beside its interpreter."""
    return _memory_of(placement).task_bytes(slots) if is_on_this_machine(master) else _REMOTE_TASK_BYTES


def stated_settings(placement: Placement) -> dict[str, str]:
    """The profile's and the user's settings as Spark spells them, less those for a GPU that is not used."""
    settings = {}
    for key, value in placement.settings.items():
        if not str(key).startswith("spark."):
            raise InputError(f"{key}: not a Spark setting; their names begin with `spark.`")
        if not isinstance(value, str | int | float):
            raise InputError(f"{key}: expected text, a number, true or false; found {value!r:.80}")
        if placement.device == "gpu" or not _GPU_KEY.match(key):
            settings[key] = str(value).lower() if isinstance(value, bool) else str(value)
        if key in REQUIRED_SQL and settings[key].lower() != REQUIRED_SQL[key]:
            raise InputError(f"{key}: must stay {REQUIRED_SQL[key]}, as the result depends on it")
    return settings


def whole_number(settings: Mapping[str, str], key: str, default: int) -> int:
    value = settings.get(key, str(default))
    if not re.fullmatch("[1-9][0-9]*", value):
        raise InputError(f"{key}: {value!r} is not a whole number from 1")
    return int(value)


def master_of(placement: Placement) -> str:
    if isinstance(placement.cluster, str):
        return placement.cluster
    return stated_settings(placement).get("spark.master") or f"local[{_local_cores(placement)}]"


def is_in_process(master: str) -> bool:
    """Tasks run in the driver's JVM."""
    return master == "local" or master.startswith("local[")


def is_on_this_machine(master: str) -> bool:
    return is_in_process(master) or master.startswith("local-cluster[")


def only_explains(settings: Mapping[str, str]) -> bool:
    """The plugin judges the plans, and Spark runs them on the CPU."""
    return settings.get(PLUGIN_MODE, "").lower() == "explainonly"


def logging_option(name: str) -> str:
    """The JVM's option for one of the logging configurations beside this file."""
    return "-Dlog4j2.configurationFile=" + Path(__file__).with_name(name).as_uri()


def launch_settings(placement: Placement, work: Path) -> dict[str, str]:
    """Give the settings of a Spark that we start. `work` is a folder of its own on this machine."""
    master, stated = master_of(placement), stated_settings(placement)
    logging = logging_option("log4j2.properties")
    java = _SQL_JAVA_OPTIONS if uses_sql(placement) else _LIGHT_JAVA_OPTIONS
    driver = _SQL_DRIVER_OPTIONS if uses_sql(placement) else _LIGHT_DRIVER_OPTIONS
    settings = {
        "spark.app.name": "clickprep",
        "spark.ui.showConsoleProgress": "false",
        "spark.python.sql.dataFrameDebugging.enabled": "false",
        "spark.sql.warehouse.dir": (work / "warehouse").as_uri(),
        "spark.driver.memory": "4g",
        "spark.driver.defaultJavaOptions": f"{java} {driver} {logging}",
        "spark.executor.defaultJavaOptions": java,
        **DEFAULT_SQL,
    }
    if is_on_this_machine(master):
        settings |= _one_machine_settings(placement, master, work)
    else:
        cores = whole_number(stated, "spark.executor.cores", 4)
        overhead = cores * (PROCESS_BYTES + _REMOTE_TASK_BYTES) + _JVM_BYTES
        settings["spark.executor.cores"] = str(cores)
        settings["spark.executor.memory"] = _mebibytes(_memory_of(placement).executor_heap_bytes(cores))
        settings["spark.executor.memoryOverhead"] = _mebibytes(overhead)
    settings |= stated | {"spark.master": master}
    return _with_gpu(settings, work) if placement.device == "gpu" else settings


def _one_machine_settings(placement: Placement, master: str, work: Path) -> dict[str, str]:
    settings = {
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.ui.enabled": "false",
        # Receipts hold checksums already, so Hadoop's own files of them are left out.
        "spark.hadoop.fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem",
    }
    if "," not in str(work):  # Spark would take it for a list
        settings["spark.local.dir"] = str(work)
    if is_in_process(master):
        heap = _memory_of(placement).heap_bytes(_local_cores(placement))
        settings["spark.driver.memory"] = _mebibytes(heap)
        settings["spark.sql.autoBroadcastJoinThreshold"] = _mebibytes(min(heap // 10, 128 << 20))
    return settings


def _with_gpu(settings: dict[str, str], work: Path) -> dict[str, str]:
    master = settings["spark.master"]
    if PLUGIN not in settings.get("spark.plugins", ""):
        settings["spark.plugins"] = listed(settings.get("spark.plugins"), PLUGIN)
    if is_in_process(master):  # it uses one GPU, and a request for resources would never be met
        return {key: value for key, value in settings.items() if ".resource.gpu." not in key}
    script = work / DISCOVERY_SCRIPT
    cores = whole_number(settings, "spark.executor.cores", 1)
    share = 10_000 // cores / 10_000  # rounded down, so that all cores get tasks
    # The plugin takes no more than one GPU for an executor.
    resources = {"spark.executor.resource.gpu.amount": "1", "spark.task.resource.gpu.amount": str(share)}
    if master.startswith("local-cluster["):
        resources[WORKER_GPUS] = "1"
        resources["spark.worker.resource.gpu.discoveryScript"] = str(script)
    elif master == "yarn":
        resources["spark.executor.resource.gpu.discoveryScript"] = f"./{DISCOVERY_SCRIPT}"
        settings["spark.files"] = listed(settings.get("spark.files"), script.as_uri())
    elif master.startswith("k8s://"):  # discovery comes before files are fetched, so it is the image's script
        resources["spark.executor.resource.gpu.vendor"] = "nvidia.com"
        resources["spark.executor.resource.gpu.discoveryScript"] = _IMAGE_DISCOVERY_SCRIPT
    return resources | settings


def listed(items: str | None, item: str) -> str:
    return f"{items},{item}" if items else item


def _mebibytes(size: int) -> str:
    return f"{size >> 20}m"


@dataclass(frozen=True)
class _TaskMemory:
    """The JVM holds only tasks and their results, so the workers get nearly all."""

    limit: int
    LEAST_LIMIT = _FIXED_BYTES + _LEAST_HEAP_BYTES + _LEAST_WORKER_BYTES

    @property
    def most_cores(self) -> int:
        return (self.limit - _FIXED_BYTES - self.heap_bytes(1)) // _LEAST_WORKER_BYTES

    def heap_bytes(self, cores: int) -> int:
        return min(max(self.limit // 16, _LEAST_HEAP_BYTES), _MOST_HEAP_BYTES)

    def executor_heap_bytes(self, cores: int) -> int:
        return 2 * _LEAST_HEAP_BYTES

    def task_bytes(self, cores: int) -> int:
        share = (self.limit - _FIXED_BYTES - self.heap_bytes(cores)) // cores
        return min(max(share - PROCESS_BYTES, LEAST_TASK_BYTES), MOST_TASK_BYTES)


@dataclass(frozen=True)
class _SqlMemory:
    """The JVM counts and joins, so its heap gets two thirds of what is spare."""

    limit: int
    LEAST_LIMIT = _FIXED_BYTES + _LEAST_SQL_HEAP_BYTES + _LEAST_WORKER_BYTES

    @property
    def most_cores(self) -> int:
        return (self.limit - _FIXED_BYTES) // (_LEAST_SQL_HEAP_BYTES + _LEAST_WORKER_BYTES)

    def heap_bytes(self, cores: int) -> int:
        return cores * min(_LEAST_SQL_HEAP_BYTES + self._spare_bytes(cores) * 2 // 3, _MOST_SQL_HEAP_BYTES)

    def executor_heap_bytes(self, cores: int) -> int:
        return cores * _MOST_SQL_HEAP_BYTES

    def task_bytes(self, cores: int) -> int:
        return min(LEAST_TASK_BYTES + self._spare_bytes(cores) // 3, MOST_TASK_BYTES)

    def _spare_bytes(self, cores: int) -> int:
        """A core's share of the limit, beyond the least that it needs."""
        return max((self.limit - _FIXED_BYTES) // cores - _LEAST_SQL_HEAP_BYTES - _LEAST_WORKER_BYTES, 0)
