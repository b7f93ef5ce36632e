"""The Spark that a run uses: the caller's, or else one that is started for it.

The checks before it starts leave no JVM running, and read no input.
"""

from __future__ import annotations

import re
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyspark
from pyspark import SparkContext
from pyspark.find_spark_home import _find_spark_home
from pyspark.sql import SparkSession

from clickprep_core.errors import InputError
from preproc.engines.contract import Engine
from preproc.engines.placement import Placement
from preproc.engines.spark import gpu, settings
from preproc.engines.spark.cluster import Cluster
from preproc.engines.spark.executors import Executors, refused_settings_explained
from preproc.engines.spark.launch import started_context, started_session
from preproc.engines.spark.sql_engine import SqlEngine

_MASTER = re.compile(r"local(\[(\*|\d+)(,\s*\d+)?\])?|local-cluster\[[\d\s,]+\]|yarn|(spark|k8s)://.+")
_INSTALL_JAVA = (
    "install Java 17 (on Debian or Ubuntu: apt-get install openjdk-17-jre-headless) or set JAVA_HOME"
)
_SECONDS_FOR_JAVA = 60


@contextmanager
def start(placement: Placement) -> Iterator[Engine]:
    with ExitStack() as stack:
        session = _callers_session(placement)
        if settings.uses_sql(placement):
            session = session or stack.enter_context(started_session(gpu.with_plugin_jar(placement)))
            cluster = cluster_on(session, placement)
            if placement.device == "gpu" and not _plans_for_gpu(cluster.session):
                remedy = f"start it with spark.plugins={settings.PLUGIN}, and without {settings.PLUGIN_MODE}"
                raise gpu.gpu_refusal([f"this Spark does not run the RAPIDS Accelerator; {remedy}"])
            cluster.executors.check()
            yield SqlEngine.on(cluster)
        else:  # Python tasks alone need no SparkSession
            context = session.sparkContext if session else stack.enter_context(started_context(placement))
            executors = _executors_of(context, placement)
            executors.check()
            yield executors


def copies_logs(placement: Placement) -> bool:
    return settings.uses_sql(placement)


def cluster_on(session: SparkSession, placement: Placement) -> Cluster:
    with refused_settings_explained():
        view = _own_view(session, placement)
    return Cluster(view, _executors_of(session.sparkContext, placement))


def _executors_of(context: SparkContext, placement: Placement) -> Executors:
    master = str(context.master)
    slots = settings.slots(master, dict(context.getConf().getAll()), context.defaultParallelism)
    scratch = Path(placement.scratch or tempfile.gettempdir()).absolute()
    return Executors(slots, settings.task_bytes(placement, master, slots), context, scratch)


def _callers_session(placement: Placement) -> SparkSession | None:
    """Find the session passed as the cluster, or else the one that this process runs, as it cannot have two."""
    cluster = placement.cluster
    if cluster is not None and not isinstance(cluster, str):
        if not isinstance(cluster, SparkSession) or not hasattr(cluster, "_jsc"):
            raise InputError(
                f"cluster: expected a master URL or a SparkSession without Connect, found {cluster!r:.80}"
            )
        if cluster.sparkContext._jsc is None:
            raise InputError("cluster: this SparkSession has been stopped")
        return cluster
    context = SparkContext._active_spark_context
    if context is None:
        return None
    if cluster not in (None, context.master):
        raise InputError(f"cannot use {cluster}: this process already runs a Spark on {context.master}")
    return SparkSession.builder.getOrCreate()


def _own_view(session: SparkSession, placement: Placement) -> SparkSession:
    """Make another session on the same cluster, so that our settings do not touch the caller's."""
    scala_map = session._jsparkSession.conf().getAll()
    theirs = dict(session._jvm.scala.collection.JavaConverters.mapAsJavaMap(scala_map))  # type: ignore[union-attr]
    chosen = settings.DEFAULT_SQL | theirs | settings.stated_settings(placement) | settings.REQUIRED_SQL
    chosen["spark.rapids.sql.enabled"] = str(placement.device == "gpu").lower()
    view = session.newSession()
    for key, value in chosen.items():
        is_of_plugin = key.startswith("spark.rapids.")
        if is_of_plugin or (value != view.conf.get(key, None) and view.conf.isModifiable(key)):
            view.conf.set(key, value)
    return view


def _plans_for_gpu(session: SparkSession) -> bool:
    return "Gpu" in session.range(1).selectExpr("id + 1")._jdf.queryExecution().executedPlan().toString()


def check(placement: Placement) -> None:
    stated = settings.stated_settings(placement)
    settings.uses_sql(placement)  # refuses a value that it does not know
    if _callers_session(placement) is not None:
        return
    master = settings.master_of(placement)
    if not _MASTER.fullmatch(master):
        raise InputError(
            f"{master}: not a Spark master, such as local[8], spark://HOST:7077, yarn or k8s://URL"
        )
    settings.launch_settings(placement, Path.cwd())  # refuses settings that it cannot use
    home = Path(_find_spark_home())
    problems = _java_problems() + _installation_problems(home)
    if placement.device == "gpu":
        if settings.is_on_this_machine(master) and not settings.only_explains(stated):
            is_one_jvm = settings.is_in_process(master)
            wanted = 1 if is_one_jvm else settings.whole_number(stated, settings.WORKER_GPUS, 1)
            problems += gpu.device_problems(wanted)
        problems += gpu.plugin_problems(stated, home, pyspark.__version__)
        if problems:
            raise gpu.gpu_refusal(problems)
    elif problems:
        raise InputError("\n".join(problems))


def _java_problems() -> list[str]:
    java = gpu.java_program()
    try:
        said = subprocess.run([java, "-version"], capture_output=True, check=True, timeout=_SECONDS_FOR_JAVA)
    except (OSError, subprocess.SubprocessError):
        return [f"Spark needs Java, and `{java}` does not run; {_INSTALL_JAVA}"]
    found = re.search(rb'version "(?:1\.)?(\d+)', said.stderr + said.stdout)
    if found and int(found[1]) < (8 if pyspark.__version__.startswith("3.") else 17):
        return [f"Java {int(found[1])} is too old for Spark {pyspark.__version__}; {_INSTALL_JAVA}"]
    return []


def _installation_problems(home: Path) -> list[str]:
    if not (home / "bin" / "spark-submit").exists():
        return [f"SPARK_HOME={home} holds no Spark; correct or unset it"]
    versions = [jar.stem.split("-")[2] for jar in home.glob("jars/spark-core_*-*.jar")]
    if versions and versions[0].split(".")[:2] != pyspark.__version__.split(".")[:2]:
        return [
            f"SPARK_HOME={home} holds Spark {versions[0]}, but PySpark is {pyspark.__version__}; "
            f"unset it, or pip install pyspark=={versions[0]}"
        ]
    return []
