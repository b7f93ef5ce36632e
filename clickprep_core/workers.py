"""Running tasks in worker processes. `multiprocessing` would run the caller's script again in every worker."""

from __future__ import annotations

import os
import pickle
import queue
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import IO, Any

from clickprep_core.errors import ClickprepError
from clickprep_core.progress import log
from clickprep_core.tasks import Result, Stage, heartbeat, run_on_threads, send_heartbeats_to, throttled


def run_in_processes(stage: Stage[Result], workers: int) -> list[Result]:
    """Do as `run_on_threads` does, for tasks that hold the GIL for long."""
    if min(workers, len(stage.tasks)) == 1:
        return run_on_threads(stage, 1)
    with closing(WorkerPool()) as pool:
        return run_on_threads(pool.taking(stage), workers)


class _WorkerLostError(Exception):
    """A worker process ended before it answered."""


class WorkerPool:
    def __init__(self) -> None:
        self._idle: queue.SimpleQueue[subprocess.Popen[bytes]] = queue.SimpleQueue()

    def taking(self, stage: Stage[Result]) -> Stage[Result]:
        """Give a stage whose tasks each hand their work to a worker, and wait for it."""
        return replace(stage, tasks=[partial(self.call, task) for task in stage.tasks])

    def call(self, task: Callable[[], Result]) -> Result:
        """Run a task on a worker, and once more on a new worker if the first one dies."""
        try:
            worker = self._idle.get_nowait()
        except queue.Empty:
            worker = _start_worker()
        try:
            return self._call_on(worker, task)
        except _WorkerLostError as lost:
            log.warning(f"{lost}; running its task again")
        try:
            return self._call_on(_start_worker(), task)
        except _WorkerLostError as lost:
            raise ClickprepError(
                f"{lost}; run the same command again, with fewer --workers if it recurs"
            ) from None

    def _call_on(self, worker: subprocess.Popen[bytes], task: Callable[[], Result]) -> Result:
        try:
            kind, value = _exchange(worker, task)
        except BaseException:
            _stop(worker)
            raise
        self._idle.put(worker)
        if kind == "error":
            raise value
        return value  # type: ignore[no-any-return]

    def close(self) -> None:
        while not self._idle.empty():
            _stop(self._idle.get())


def _start_worker() -> subprocess.Popen[bytes]:
    code = (
        "import sys; sys.path[:] = sys.argv[1:]; "
        "from clickprep_core.process import dedicate_process; dedicate_process(); "
        f"from {__name__} import serve; serve()"
    )
    # In a session of its own, so that Ctrl-C reaches only us.
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "start_new_session": True}
    return subprocess.Popen([sys.executable, "-c", code, *sys.path], **pipes)


def _exchange(worker: Any, task: Callable[[], Any]) -> tuple[str, Any]:
    try:
        _send(worker.stdin, task)
        while (message := pickle.load(worker.stdout))[0] == "progress":
            heartbeat(message[1])
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        raise _WorkerLostError(
            f"a worker process ended with status {worker.wait()}, perhaps for lack of memory"
        ) from None
    return message  # type: ignore[no-any-return]


def _stop(worker: subprocess.Popen[bytes]) -> None:
    with suppress(BrokenPipeError), worker:
        worker.kill()


def _send(pipe: IO[bytes], message: Any) -> None:
    pipe.write(pickle.dumps(message))
    pipe.flush()


def serve() -> None:
    """Run the tasks that come on stdin. The worker ends with its parent, even in the middle of a task."""
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    tasks: queue.SimpleQueue[Callable[[], Any]] = queue.SimpleQueue()

    def receive() -> None:
        try:
            with suppress(EOFError):
                while True:
                    tasks.put(pickle.load(sys.stdin.buffer))
        except Exception:
            traceback.print_exc()
        os._exit(1)

    threading.Thread(target=receive, daemon=True).start()
    with suppress(BrokenPipeError):
        while True:
            send_heartbeats_to(throttled(lambda done: _send(replies, ("progress", done))))
            try:
                reply = "result", tasks.get()()
            except (ClickprepError, OSError) as error:
                reply = "error", error
            except Exception:
                reply = "error", RuntimeError(f"in a worker process:\n{traceback.format_exc()}")
            _send(replies, reply)
    os._exit(1)
