"""The shared tasks on Spark's executors: where they run, how they fail and stop, and what is checked first."""

import logging
import os
import signal
import sys
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import clickprep
from clickprep_core.tasks import Stage, heartbeat
from preproc.engines.contract import start_engine
from preproc.engines.placement import require_usable, resolve_placement, worker_probe
from tests.reference import assert_follows_rules, like_criteo, make_rows, write_days

pytestmark = pytest.mark.spark


@pytest.fixture
def engine(session, tmp_path):
    with start_engine(resolve_placement(engine="spark", cluster=session, scratch=tmp_path)) as engine:
        yield engine


def script(code, **names):
    """A task that any worker can unpickle."""
    return partial(exec, code, {"sleep": time.sleep, "heartbeat": heartbeat, **names})


def endless(started):
    return script("started.touch()\nwhile True: sleep(0.02); heartbeat()", started=started)


def test_a_stage_is_one_job_that_runs_in_workers_and_in_the_callers_folder(
    session, engine, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    jobs = session.sparkContext._jsc.sc().dagScheduler().numTotalJobs
    before = jobs()
    tasks = [os.getpid, Path.cwd, *(partial(np.sum, [1, number]) for number in range(50))]
    pid, folder, *sums = engine.run(Stage.evenly("look", tasks, "tasks"))
    assert (pid != os.getpid(), folder, sums) == (True, tmp_path, list(range(1, 51)))
    assert jobs() == before + 1
    assert not list(tmp_path.iterdir())


def test_light_tasks_share_spark_tasks_by_weight():
    from preproc.engines.spark.executors import cut_into_batches

    def lengths(weights, unit):
        batches = cut_into_batches(Stage("x", [int] * len(weights), weights, unit), 2)
        assert [index for batch in batches for index in batch] == list(range(len(weights)))
        return [len(batch) for batch in batches]

    assert lengths([900, 100, 100, 600], "tokens") == [1, 3]
    assert lengths([0] * 6, "tokens") == [3, 3]
    assert lengths([1] * 320, "tasks") == [32] * 10
    assert lengths([900, 100, 100, 600], "B") == [1] * 4


def test_the_earliest_failure_is_raised_though_a_later_one_comes_first(engine, tmp_path):
    slow = script("sleep(0.7); heartbeat(); open('/no/first')")
    tasks = [slow, Path("/no/second").stat, (tmp_path / "ran").touch]
    with pytest.raises(FileNotFoundError, match="/no/first"):
        engine.run(Stage("x", tasks, [1] * 3))
    assert not (tmp_path / "ran").exists()


def test_a_failure_stops_later_tasks_that_are_running(engine, tmp_path):
    started = tmp_path / "started"
    failing = script("while not started.exists(): sleep(0.02)\nopen('/no/first')", started=started)
    with pytest.raises(FileNotFoundError, match="/no/first"):
        engine.run(Stage("x", [failing, endless(started)], [1, 1]))


def test_progress_follows_the_finished_tasks(engine, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("clickprep_core.progress._SECONDS_BETWEEN_LINES", 0)
    caplog.set_level(logging.INFO, "clickprep")
    shown = tmp_path / "shown"
    monkeypatch.setattr(caplog.handler, "flush", shown.touch)
    waiting = script("while not shown.exists(): sleep(0.02)", shown=shown)
    engine.run(Stage("x", [partial(time.sleep, 0.3), waiting], [500, 500]))
    assert caplog.messages[0].startswith("x: 50%")


def test_a_fault_gives_one_plain_error(engine):
    message = "^Spark failed in stage `x`: ZeroDivisionError: [^\n]*$"
    with pytest.raises(clickprep.ClickprepError, match=message):
        engine.run(Stage("x", [partial(divmod, 1, 0)], [1]))


def test_an_interruption_cancels_running_tasks(session, engine, tmp_path):
    def interrupt_once_running():
        while not (tmp_path / "started").exists():
            time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGUSR1)

    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=interrupt_once_running, daemon=True).start()
            engine.run(Stage("wait", [endless(tmp_path / "started")] * 20, [1] * 20))
    finally:
        signal.signal(signal.SIGUSR1, before)
    session.sparkContext._jsc.sc().listenerBus().waitUntilEmpty()
    assert not session.sparkContext.statusTracker().getActiveJobsIds()
    assert engine.run(Stage("next", [int, int], [1, 1])) == [0, 0]


def test_a_rerun_keeps_what_was_counted(session, tmp_path, monkeypatch, caplog):
    from preproc.engines.mapreduce import encoding

    rows = make_rows(200, dense=1, tokens=2)
    days = write_days(tmp_path / "logs", [rows[:100], rows[100:]])
    options = {**like_criteo(1), "frequency_limit": 2, "engine": "spark"}  # it finds the running session
    with monkeypatch.context() as patch, pytest.raises(TypeError):
        patch.setattr(encoding, "_merge", None)
        clickprep.prepare(days, tmp_path / "dataset", **options)
    caplog.set_level(logging.INFO, "clickprep")
    clickprep.prepare(days, tmp_path / "dataset", **options)
    assert "resuming: 1 finished task kept" in caplog.text
    assert_follows_rules(tmp_path / "dataset", rows, (100, 50), dense=1, limit=2)


def test_executors_without_clickprep_are_refused_at_the_start(session, tmp_path, monkeypatch):
    import py4j
    import pyspark

    for package in (pyspark, py4j):
        (tmp_path / package.__name__).symlink_to(package.__path__[0])
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\ncd "{tmp_path}"\nPYTHONPATH= exec "{sys.executable}" -S "$@"\n')
    python.chmod(0o755)
    monkeypatch.setattr(session.sparkContext, "pythonExec", str(python))
    days = write_days(tmp_path / "logs", [make_rows(5)] * 2)
    with pytest.raises(clickprep.InputError, match=r"which has no clickprep; install .* PYSPARK_PYTHON"):
        clickprep.prepare(days, tmp_path / "dataset", engine="spark", cluster=session)


@pytest.mark.parametrize(
    ("difference", "message"),
    [
        ({"version": "0.0"}, r"node runs /bin/python, which has clickprep 0.0; install clickprep \d"),
        ({"sees_scratch": False}, "node cannot see /scratch"),
    ],
)
def test_another_version_or_filesystem_is_refused(difference, message, tmp_path):
    found = worker_probe()(tmp_path) | {"python": "/bin/python"}
    require_usable("node", found, Path("/scratch"))
    with pytest.raises(clickprep.InputError, match=message):
        require_usable("node", found | difference, Path("/scratch"))
