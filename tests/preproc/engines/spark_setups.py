"""Spark on loopback: map-reduce tasks in one JVM and on executor processes, and SQL plans on a CPU and a GPU."""

import atexit
import os
import tempfile
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from pathlib import Path

import pytest

from preproc.engines.placement import resolve_placement
from tests.gpus import require_a_gpu
from tests.preproc.engines.setups import Setup

# Jobs this small end before the optimising compiler would pay off.
_QUICK_JVM = "-XX:TieredStopAtLevel=1"
QUICK = {"spark.driver.extraJavaOptions": _QUICK_JVM, "spark.executor.extraJavaOptions": _QUICK_JVM}
SQL = {"spark.clickprep.plans": "sql"}
# Generating code for a query takes longer than interpreting it for so few rows.
_INTERPRETED = {"spark.sql.codegen.wholeStage": False, "spark.sql.codegen.factoryMode": "NO_CODEGEN"}

_shared = ExitStack()


@contextmanager
def running_spark(folder, master="local[2]", conf=None, device="cpu"):
    """A session set up as clickprep sets up its own."""
    from preproc.engines.spark.gpu import with_plugin_jar
    from preproc.engines.spark.launch import started_session

    placement = resolve_placement(
        engine="spark", device=device, cluster=master, scratch=folder, conf=QUICK | (conf or {})
    )
    with started_session(with_plugin_jar(placement)) as session:
        yield session


@cache
def shared_session():
    """One for all modules, as a JVM takes seconds to start and more to run its first query."""
    folder = Path(_shared.enter_context(tempfile.TemporaryDirectory()))
    return _shared.enter_context(running_spark(folder, conf=SQL | _INTERPRETED))


@atexit.register
def stop_shared_session():
    """A process can run only one Spark, so this comes before any other is started."""
    shared_session.cache_clear()
    _shared.close()


@contextmanager
def _in_one_jvm(folder, conf=None):
    yield {"engine": "spark", "cluster": shared_session(), "conf": conf}


@contextmanager
def _on_executors(folder):
    stop_shared_session()
    with running_spark(folder, "local-cluster[1,2,1024]") as session:
        yield {"engine": "spark", "cluster": session}


@contextmanager
def _on_gpu(folder):
    """RAPIDS_JAR names the plugin's jar. Without it, the jar is found or fetched as in any GPU run."""
    require_a_gpu()
    stop_shared_session()
    conf = {"spark.jars": os.environ["RAPIDS_JAR"]} if "RAPIDS_JAR" in os.environ else {}
    with running_spark(folder, conf=conf, device="gpu") as session:
        yield {"engine": "spark", "device": "gpu", "cluster": session}


_SPARK = (pytest.mark.spark,)
# SPARK_SQL_SUITE=all runs the whole conformance suite on the SQL plans, which takes minutes.
_IS_SQL_CORE_ONLY = os.environ.get("SPARK_SQL_SUITE") != "all"
SETUPS = {
    "spark": Setup(_in_one_jvm, _SPARK),
    "spark-sql": Setup(partial(_in_one_jvm, conf=SQL), _SPARK, core_only=_IS_SQL_CORE_ONLY),
    "spark-cluster": Setup(_on_executors, _SPARK, core_only=True),
    "spark-gpu": Setup(_on_gpu, (*_SPARK, pytest.mark.gpu), core_only=True),
}
