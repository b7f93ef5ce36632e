"""A worker that is killed in the middle of a task changes nothing. Dask's case is in test_dask_engine.py."""

from dataclasses import replace
from functools import partial
from unittest.mock import patch

import pytest

import clickprep
from preproc.engines.local import LocalEngine
from tests.preproc.engines.local_setups import on_processes
from tests.preproc.engines.spark_setups import running_spark, stop_shared_session
from tests.reference import contents, like_criteo, make_rows, write_days

OPTIONS = {**like_criteo(2), "frequency_limit": 2}


@pytest.fixture
def logs(tmp_path):
    return write_days(tmp_path / "logs", [make_rows(200, seed, dense=2, tokens=3) for seed in range(3)])


@pytest.fixture
def expected(logs, tmp_path):
    clickprep.prepare(logs, tmp_path / "expected", **OPTIONS)
    return contents(tmp_path / "expected")


# A worker cannot import this module, so this travels as text. The task dies as it is about to name its result.
_ARMING = """
import os, signal, sys, psutil
def die(event, arguments):
    if event == "os.rename" and not marker.exists():
        # In Spark, the executor that started this Python worker goes with it.
        main_class = "org.apache.spark.executor.CoarseGrainedExecutorBackend"
        executors = [each for each in psutil.Process().parents()[:2] if main_class in each.cmdline()]
        marker.write_text(f"{len(executors)} executors")
        for victim in (*executors, psutil.Process()):
            os.kill(victim.pid, signal.SIGKILL)
sys.addaudithook(die)
"""


def dying_once(engine_class, stage_name, marker):
    """Have the worker that runs the stage's first task killed."""

    def run(engine, stage, original=engine_class.run):
        if stage.name == stage_name:
            names = {"marker": marker, "task": stage.tasks[0], "arming": _ARMING}
            first = partial(eval, "exec(arming, globals()) or task()", names)
            stage = replace(stage, tasks=[first, *stage.tasks[1:]])
        return original(engine, stage)

    return patch.object(engine_class, "run", run)


def test_a_killed_worker_process(logs, expected, tmp_path):
    with on_processes(tmp_path) as options, dying_once(LocalEngine, "write", tmp_path / "killed"):
        clickprep.prepare(logs, tmp_path / "dataset", **OPTIONS, **options)
    assert (tmp_path / "killed").exists()
    assert contents(tmp_path / "dataset") == expected


@pytest.mark.spark
def test_a_killed_spark_executor(logs, expected, tmp_path):
    from preproc.engines.spark.executors import Executors

    stop_shared_session()
    with (
        running_spark(tmp_path, "local-cluster[1,1,1024]") as session,
        dying_once(Executors, "write", tmp_path / "killed"),
    ):
        clickprep.prepare(logs, tmp_path / "dataset", **OPTIONS, engine="spark", cluster=session)
    assert (tmp_path / "killed").read_text() == "1 executors"
    assert contents(tmp_path / "dataset") == expected
