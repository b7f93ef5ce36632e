import logging
import os
import signal
import subprocess
import sys
import threading
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import psutil
import pytest

import clickprep
from clickprep_core.errors import ClickprepError
from clickprep_core.tasks import Stage
from preproc.engines.contract import start_engine
from preproc.engines.placement import Placement
from tests.preproc.engines.dask_setups import scheduler, workers
from tests.reference import contents, make_rows, write_days

pytestmark = pytest.mark.dask

# A worker's preload script: it dies when its first task of a stage reaches a state.
_DYING = """
import os, signal, threading
from distributed import WorkerPlugin

class Dying(WorkerPlugin):
    def transition(self, key, start, finish, **_):
        if key.startswith({stage!r}) and finish == {state!r}:
            kill = threading.Timer(0.02, os.kill, (os.getpid(), signal.SIGKILL))
            kill.start() if finish == "executing" else kill.run()

def dask_setup(worker):
    worker.plugins["dying"] = Dying()
"""


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    """Of a scheduler with one worker."""
    folder = tmp_path_factory.mktemp("cluster")
    with scheduler(folder) as (address, _), workers(address, folder, []):
        yield address


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Logs that make several tasks in every stage, and the dataset that they should give."""
    folder = tmp_path_factory.mktemp("large")
    clickprep.synth(folder / "logs", rows=500_000, format="criteo")
    clickprep.prepare(folder / "logs", folder / "expected", frequency_limit=2)
    return folder / "logs", contents(folder / "expected")


@pytest.fixture
def logs(tmp_path):
    return write_days(tmp_path / "logs", [make_rows(60, seed) for seed in range(3)])


@pytest.fixture
def expected(logs, tmp_path):
    clickprep.prepare(logs, tmp_path / "expected")
    return contents(tmp_path / "expected")


def placement(cluster=None):
    return Placement("dask", "cpu", 2, 4_000_000_000, cluster=cluster)


@pytest.mark.parametrize(("stage", "state"), [("count", "executing"), ("shuffle", "memory")])
def test_a_killed_worker_changes_nothing(address, large, tmp_path, stage, state):
    """Once within a task, and once when a task has finished but the scheduler has not heard."""
    logs, expected = large
    (tmp_path / "dying.py").write_text(_DYING.format(stage=stage, state=state))
    with workers(address, tmp_path, ["--preload", tmp_path / "dying.py"]) as [dying]:
        clickprep.prepare(logs, tmp_path / "dataset", frequency_limit=2, engine="dask", cluster=address)
        assert dying.poll() == -signal.SIGKILL
    assert contents(tmp_path / "dataset") == expected


def test_the_callers_client_stays_open_and_paths_may_be_relative(address, logs, expected, monkeypatch):
    from distributed import Client

    monkeypatch.chdir(logs.parent)
    with Client(address, set_as_default=False) as client:
        clickprep.prepare("logs", "dataset", scratch="scratch", engine="dask", cluster=client)
        assert client.submit(abs, -1).result() == 1
    assert contents(Path("dataset").absolute()) == expected
    with pytest.raises(clickprep.InputError, match="the Dask Client is closed"):
        clickprep.prepare("logs", "other", engine="dask", cluster=client)


def test_a_mended_day_keeps_the_finished_work(address, large, tmp_path, caplog):
    logs = tmp_path / "logs"
    logs.mkdir()
    days = sorted(large[0].glob("day_*"), key=lambda day: int(day.name[4:]))
    for day in days[:-1]:
        (logs / day.name).symlink_to(day)
    run = partial(
        clickprep.prepare, logs, tmp_path / "dataset", frequency_limit=2, engine="dask", cluster=address
    )
    (logs / days[-1].name).write_bytes(days[-1].read_bytes() + b"damage\n")
    with pytest.raises(clickprep.InputError, match="found 1 field"):
        run()
    (logs / days[-1].name).write_bytes(days[-1].read_bytes())
    with caplog.at_level(logging.INFO, "clickprep"):
        run()
    assert "resuming" in caplog.text
    assert contents(tmp_path / "dataset") == large[1]


def test_results_keep_task_order_and_the_earliest_failure_is_raised(address, tmp_path):
    with start_engine(placement(address)) as engine:
        assert engine.run(Stage("none", [], [])) == []
        assert engine.run(Stage("abs", [partial(abs, -n) for n in range(20)], [1] * 20)) == list(range(20))
        with pytest.raises(FileNotFoundError, match="first"):
            engine.run(Stage("fail", [int, (tmp_path / "first").stat, (tmp_path / "second").stat], [1] * 3))


def test_a_long_task_shows_progress_and_ends_when_its_run_stops(address, monkeypatch):
    endless = partial(
        exec, "import time, clickprep_core.tasks as t\nwhile True: t.heartbeat(1); time.sleep(0.01)"
    )
    seen = []

    def interrupt_on_progress(amount):
        if not seen:
            seen.append(amount)
            os.kill(os.getpid(), signal.SIGINT)

    with start_engine(placement(address)) as engine:
        with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
            patched.setattr(
                "preproc.engines.dask_cluster.progress", lambda *_: nullcontext(interrupt_on_progress)
            )
            engine.run(Stage("endless", [endless], [10**6]))
        assert 0 < seen[0] < 10**6
        assert engine.run(Stage("next", [int], [1])) == [0]  # the only thread is free again


@pytest.mark.parametrize("steps", [["vocab"], ["lower", "vocab"]], ids=["one pass", "in stages"])
def test_a_worker_that_cannot_see_scratch_is_refused(address, logs, monkeypatch, steps):
    """This path leads to another folder in each process, as an unshared disk does on each machine."""
    monkeypatch.chdir(logs.parent)
    options = {"recipe": {"labels": [0], "features": {14: steps}}, "scratch": "/proc/self/cwd"}
    with pytest.raises(clickprep.InputError, match=r"worker at \S+ cannot see"):
        clickprep.prepare(logs, logs.parent / "out", **options, engine="dask", cluster=address)


def test_a_worker_with_another_version_is_refused(address, logs, tmp_path, monkeypatch):
    (tmp_path / "clickprep-99.dist-info").mkdir()
    (tmp_path / "clickprep-99.dist-info" / "METADATA").write_text("Name: clickprep\nVersion: 99\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(clickprep.InputError, match=r"has clickprep [\d.]+; install clickprep 99 for it"):
        clickprep.prepare(logs, tmp_path / "dataset", engine="dask", cluster=address)


def test_a_cluster_that_is_too_small_or_goes_away(logs, tmp_path):
    run = partial(clickprep.prepare, logs, tmp_path / "dataset", engine="dask")
    with scheduler(tmp_path) as (address, process):
        with (
            workers(address, tmp_path, ["--nthreads", 8, "--memory-limit", "1GB"]),
            pytest.raises(clickprep.InputError, match=r"1 GB for 8 threads; the minimum is 2\.13 GB"),
        ):
            run(cluster=address)
        threading.Timer(1.5, process.kill).start()
        with pytest.raises(ClickprepError, match="scheduler went away"):
            run(cluster=address)
        with pytest.raises(clickprep.InputError, match=f"no Dask scheduler answers at {address}"):
            run(cluster=address, conf={"distributed.comm.timeouts.connect": "200ms"})


def test_its_own_cluster_listens_on_loopback_and_leaves_nothing_behind():
    def listening(process):
        family = [process, *process.children(recursive=True)]
        return {c.laddr for each in family for c in each.net_connections() if c.status == psutil.CONN_LISTEN}

    environment, before = dict(os.environ), listening(psutil.Process())
    with start_engine(placement()) as engine:
        assert {address.ip for address in listening(psutil.Process()) - before} == {"127.0.0.1"}
        ids = set(engine.run(Stage("where", [os.getpid] * 8, [1] * 8)))
    assert not any(map(psutil.pid_exists, ids))
    assert dict(os.environ) == environment


def test_a_script_needs_no_main_guard_and_hears_nothing_of_dask(logs, expected, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import logging, clickprep\n"
        "logging.basicConfig()\n"
        "print('started')\n"
        "clickprep.prepare('logs', 'dataset', engine='dask', workers=1)\n"
    )
    ran = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, text=True)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, "started\n", "")
    assert contents(tmp_path / "dataset") == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"conf": {"distributed.comm.timeout": 1}}, "distributed.comm.timeout: no such setting"),
        ({"conf": {"spark.master": "local"}}, "spark.master: no such setting"),
        ({"cluster": 8786}, "expected a Dask scheduler address or Client, found 8786"),
        ({"cluster": "spark://127.0.0.1"}, "no Dask scheduler answers at spark://127.0.0.1"),
        ({"memory_limit": "500MB"}, "the minimum is 800 MB"),
        ({"device": "gpu"}, "the dask engine does not run on 'gpu'"),
    ],
)
def test_refusals(logs, tmp_path, options, message):
    with pytest.raises(clickprep.InputError, match=message):
        clickprep.prepare(logs, tmp_path / "dataset", engine="dask", **options)
