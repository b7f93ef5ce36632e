import os
import subprocess
import sys
from functools import partial

import pytest

from clickprep_core.errors import ClickprepError, InputError
from clickprep_core.machine import parse_size
from clickprep_core.tasks import Stage
from clickprep_core.workers import run_in_processes


def in_processes(*tasks):
    return run_in_processes(Stage("test", tasks, [1] * len(tasks)), 2)


def test_results_come_in_order_from_other_processes():
    first, process, last = in_processes(partial(parse_size, "1k"), os.getpid, partial(parse_size, "2k"))
    assert (first, last) == (1000, 2000) and process != os.getpid()


def test_the_earliest_error_is_raised():
    with pytest.raises(InputError, match="'first' is not a size"):
        in_processes(os.getpid, partial(parse_size, "first"), partial(parse_size, "second"))


def test_a_worker_that_dies_is_an_error():
    with pytest.raises(ClickprepError, match="ended with status 9"):
        in_processes(os.getpid, partial(os._exit, 9))


def test_workers_end_with_a_killed_parent():
    program = """
from functools import partial
from clickprep_core.tasks import Stage
from clickprep_core.workers import run_in_processes
task = partial(exec, "import os, time; os.write(2, b'%d\\\\n' % os.getpid()); time.sleep(600)")
run_in_processes(Stage("test", [task, task], [1, 1]), 2)
"""
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE) as parent:
        workers = [int(parent.stderr.readline()) for _ in range(2)]
        parent.kill()
        assert parent.stderr.read() == b"" and len(set(workers)) == 2  # the pipe closes with the last of them
