"""Starting a Spark of our own, and stopping it with its JVM.

A RAPIDS plugin that cannot start logs the cause and ends its JVM. In local mode that is the driver's. Elsewhere
it is an executor's, which Spark replaces without end.
"""

from __future__ import annotations

import logging
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pyspark
from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException
from pyspark.find_spark_home import _find_spark_home
from pyspark.sql import SparkSession

from clickprep_core.errors import InputError
from clickprep_core.progress import log
from preproc.engines.placement import Placement, environment_restored
from preproc.engines.spark import settings
from preproc.engines.spark.executors import refused_settings_explained, root_cause
from preproc.engines.spark.gpu import gpu_refusal

_SECONDS_TO_EXIT = 20
PLUGIN_LOG = "plugin.log"  # the driver's, in the session's folder

_EXECUTOR_LOGS = "home/work/*/*/stderr"  # of a local-cluster, in the same folder
_FAILURE = re.compile(r"Exception in the executor plugin.*\n(.+\n(?:(?:\t|Caused by: ).*\n)*)")
_MOST_LOST_EXECUTORS = 2
_SECONDS_BETWEEN_LOOKS = 0.5


@contextmanager
def started_session(placement: Placement, plugin_log: Path | None = None) -> Iterator[SparkSession]:
    with started_context(placement, plugin_log) as context:
        with refused_settings_explained():
            session = SparkSession(context)
        try:
            yield session
        finally:
            _stop_quietly(session)


@contextmanager
def started_context(placement: Placement, plugin_log: Path | None = None) -> Iterator[SparkContext]:
    """`plugin_log` is where the driver's logging configuration sends the plugin's messages."""
    with ExitStack() as stack:
        work = stack.enter_context(_work_folder(placement.scratch))
        conf = settings.launch_settings(placement, work)
        master = conf["spark.master"]
        if settings.is_in_process(master):
            conf |= settings.NO_GPU_REQUESTS
        if threading.current_thread() is threading.main_thread():  # PySpark installs a handler of its own
            stack.callback(signal.signal, signal.SIGINT, signal.getsignal(signal.SIGINT))
        if SparkContext._gateway is None:
            stack.callback(_stop_jvm)
        log.info(f"starting Spark on {master}")
        # This warning concerns features that are not used here.
        warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas", FutureWarning)
        environment = _launch_environment(conf, work, stack)
        environment["CLICKPREP_PLUGIN_LOG"] = str(plugin_log or work / PLUGIN_LOG)
        stack.enter_context(_py4j_silenced())
        try:
            with environment_restored(environment):
                os.environ.update(environment)
                context = SparkContext(conf=SparkConf(loadDefaults=False).setAll(list(conf.items())))
            stack.callback(_stop_quietly, context)
            if placement.device == "gpu" and not settings.is_in_process(master):
                try:
                    _await_executor(context, work)
                except BaseException:
                    _kill_executors(context)
                    raise
        except (Py4JError, PySparkException, ConnectionError) as error:
            refuse_failed_plugin(work)
            problem = f"Spark did not start on {master}: {root_cause(error)}"
            raise (gpu_refusal([problem]) if placement.device == "gpu" else InputError(problem)) from None
        yield context


@contextmanager
def _work_folder(scratch: Path | None) -> Iterator[Path]:
    if scratch:
        scratch.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="spark-", dir=scratch, ignore_cleanup_errors=True) as folder:
        script = shutil.copy(Path(__file__).with_name(settings.DISCOVERY_SCRIPT), folder)
        Path(script).chmod(0o755)
        yield Path(folder).absolute()


@contextmanager
def _py4j_silenced() -> Iterator[None]:
    """When the JVM dies, Py4J prints tracebacks through the root logger before it raises."""

    def is_of_others(record: logging.LogRecord) -> bool:
        return Path(record.pathname).parent.name != "py4j"

    logging.root.addFilter(is_of_others)
    try:
        yield
    finally:
        logging.root.removeFilter(is_of_others)


def _launch_environment(conf: Mapping[str, str], work: Path, stack: ExitStack) -> dict[str, str]:
    master = conf["spark.master"]
    environment = {"PYSPARK_PYTHON": conf["spark.pyspark.python"]} if "spark.pyspark.python" in conf else {}
    if not settings.is_on_this_machine(master):
        return environment
    environment.setdefault("PYSPARK_PYTHON", sys.executable)
    environment["SPARK_LOCAL_IP"] = conf["spark.driver.bindAddress"]
    parent = work  # where `refuse_failed_plugin` finds the logs of a local-cluster
    if settings.is_in_process(master):  # scratch may have no links, or a name unfit for a class path
        parent = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="clickprep-spark-")))
    environment["SPARK_HOME"] = str(_linked_home(parent / "home"))
    return environment


def _linked_home(home: Path) -> Path:
    """Copy SPARK_HOME as links. A local-cluster writes beneath it, and the real one may be read-only.

    Python workers import PySpark from a zip of sources, which each compiles anew. In the copy, that name
    is a folder with the driver's own PySpark, which is compiled.
    """
    real, libraries = Path(_find_spark_home()), home / "python" / "lib"
    (libraries / "pyspark.zip").mkdir(parents=True)
    links = {home / entry.name: entry for entry in real.iterdir() if entry.name not in ("work", "python")}
    links |= {libraries / entry.name: entry for entry in real.glob("python/lib/py4j*")}
    links[libraries / "pyspark.zip" / "pyspark"] = Path(pyspark.__path__[0])
    for link, target in links.items():
        link.symlink_to(target)
    return home


def _stop_quietly(running: SparkSession | SparkContext) -> None:
    with suppress(Py4JError, ConnectionError):  # the JVM has died, which the job's own error reports
        running.stop()


def _kill_executors(context: SparkContext) -> None:
    """Kill the executors on this machine. One whose plugin has failed is slow to exit, and would outlive the run."""
    _stop_quietly(context)  # first, or Spark would replace them
    jvm = getattr(SparkContext._gateway, "proc", None)
    for children in Path(f"/proc/{jvm.pid}/task").glob("*/children") if jvm else ():
        with suppress(OSError):  # the thread or the child has ended meanwhile
            for child in children.read_text().split():
                os.kill(int(child), signal.SIGKILL)


def _stop_jvm() -> None:
    """Stopping a session leaves its JVM running, and holding its memory."""
    gateway = SparkContext._gateway
    if gateway is None or gateway.proc is None:  # never launched, or spark-submit launched us
        return
    SparkContext._gateway = SparkContext._jvm = None
    gateway.shutdown()
    gateway.proc.stdin.close()
    try:
        gateway.proc.wait(_SECONDS_TO_EXIT)
    except subprocess.TimeoutExpired:
        gateway.proc.kill()
        gateway.proc.wait()


def refuse_failed_plugin(work: Path) -> None:
    """Quote the plugin if it has logged a failure in `work`, the folder of a Spark that we started."""
    for file in (*work.glob(PLUGIN_LOG), *sorted(work.glob(_EXECUTOR_LOGS))):
        if found := _FAILURE.search(file.read_text(errors="replace")):
            raise gpu_refusal([f"the RAPIDS Accelerator did not start: {root_cause(found[1])}"]) from None


def _await_executor(context: SparkContext, work: Path) -> None:
    """Return once an executor has run a task, which it does only after its plugin has started."""
    job = context.parallelize([0], 1)._jrdd.countAsync()
    while not job.isDone():
        # Logs first: a failed plugin can hang for 40 seconds before its executor counts as lost.
        refuse_failed_plugin(work)
        if len(lost := _loss_reasons(context)) > _MOST_LOST_EXECUTORS:
            problem = f"{len(lost)} executors were lost before any ran a task ({lost[-1]})"
            raise gpu_refusal([f"{problem}; the RAPIDS Accelerator logs its cause in an executor's stderr"])
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    job.get()


def _loss_reasons(context: SparkContext) -> list[str]:
    executors = context._jsc.sc().statusStore().executorList(False)  # the dead ones too
    reasons = (executors.apply(index).removeReason() for index in range(executors.size()))
    return [root_cause(reason.get()) for reason in reasons if reason.isDefined()]
