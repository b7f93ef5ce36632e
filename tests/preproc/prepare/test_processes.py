import os
import pickle
import subprocess
import sys
from contextlib import closing
from functools import partial
from unittest.mock import patch

import psutil
import pytest

import clickprep
from clickprep_core import tasks
from clickprep_core.workers import WorkerPool
from preproc.engines.placement import resolve_placement

ORPHANING = """
import functools, os, threading, time
from clickprep_core.workers import WorkerPool
pool = WorkerPool()
print(pool.call(os.getpid), flush=True)
threading.Timer(0.2, os._exit, [0]).start()
pool.call(functools.partial(time.sleep, 60))
"""


@pytest.mark.parametrize(
    ("workers", "memory_limit", "fields", "expected"),
    [
        (64, "64GB", 10**11, True),
        (8, "64GB", 10**11, False),
        (64, "64GB", 10**6, False),
        (64, "16GB", 10**11, False),
    ],
)
def test_processes_are_for_many_workers_on_large_jobs(workers, memory_limit, fields, expected):
    assert (
        resolve_placement(workers=workers, memory_limit=memory_limit).for_job(fields).uses_processes
        == expected
    )


def test_workers_are_reused_replaced_and_stopped():
    with closing(WorkerPool()) as pool:
        first = pool.call(os.getpid)
        with pytest.raises(FileNotFoundError):
            pool.call(partial(os.stat, ""))
        assert pool.call(os.getpid) == first != os.getpid()
        with pytest.raises(clickprep.ClickprepError, match="ended with status 7"):
            pool.call(partial(os._exit, 7))
        second = pool.call(os.getpid)
    assert not psutil.pid_exists(second)


class Counting:
    pickled = 0

    def __reduce__(self):
        Counting.pickled += 1
        return list, ([7],)


def test_what_tasks_have_in_common_is_pickled_and_unpickled_once():
    common = tasks.SharedItems([Counting(), "other"])
    first, second = (pickle.loads(pickle.dumps((number, common)))[1] for number in range(2))
    assert (first, Counting.pickled) == (([7], "other"), 1)
    assert second is first
    assert pickle.loads(pickle.dumps(tasks.SharedItems([1, 2]))) == (1, 2)


def test_heartbeats_are_added_up_between_reports():
    sent = []
    with patch.object(tasks, "time") as clock:
        clock.monotonic.return_value = 0
        report = tasks.throttled(sent.append)
        for now, done in [(0.1, 1), (0.2, 2), (0.6, 4), (0.7, 8), (1.2, 16)]:
            clock.monotonic.return_value = now
            report(done)
    assert sent == [7, 24]


def test_a_worker_ends_with_its_parent():
    # The worker shares this pipe, so it closes only once both have ended.
    result = subprocess.run([sys.executable, "-c", ORPHANING], capture_output=True, text=True, timeout=30)
    assert (result.stdout.strip().isdigit(), result.stderr) == (True, "")
