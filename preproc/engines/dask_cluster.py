"""A Dask cluster, and running stages on it, for the Dask and NVTabular engines."""

from __future__ import annotations

import asyncio
import logging
import pickle
import signal
import sys
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import replace
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

import dask
from distributed import Client, KilledWorker, Reschedule, get_worker

from clickprep_core.errors import ClickprepError, InputError
from clickprep_core.machine import format_size
from clickprep_core.progress import log, progress
from clickprep_core.tasks import Result, Stage, send_heartbeats_to, throttled
from preproc.engines.placement import (
    LEAST_TASK_BYTES,
    PROCESS_BYTES,
    Placement,
    environment_restored,
    require_usable,
    shared_folder,
    worker_probe,
)

_WORKER_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
# Dask sets its workers' variables in this process, which would leave a later trainer with one thread.
_VARIABLES_SET_BY_DASK = (*_WORKER_ENVIRONMENT, "PYTHONHASHSEED", "DASK_PARENT", "__DASK_PARENT_PID")
_LOCAL_CONFIG = {
    # Dask's profiler and monitors take time from the kernels, and nobody looks at them here.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.limit": "1h",
    "distributed.admin.tick.interval": "500ms",
    # A paused worker would wait for memory that only its own next task can free.
    "distributed.worker.memory.pause": False,
    "distributed.worker.memory.terminate": False,
    # This leaves out Dask's low trim threshold, under which every block would fault its pages in again.
    "distributed.nanny.pre-spawn-environ": _WORKER_ENVIRONMENT,
}
_SECONDS_BETWEEN_LOOKS = 10


def check_cluster(placement: Placement) -> None:
    cluster = placement.cluster
    if cluster is None and placement.device == "cpu":
        local_shape(placement)  # refuses too little memory
    if not (isinstance(cluster, str | Client | None) or hasattr(cluster, "scheduler_address")):
        raise InputError(f"cluster: expected a Dask scheduler address or Client, found {cluster!r:.80}")
    if isinstance(cluster, Client) and cluster.status != "running":
        raise InputError(f"cluster: the Dask Client is {cluster.status}")
    if isinstance(cluster, Client) and cluster.asynchronous:
        raise InputError("cluster: an asynchronous Dask Client cannot be used; pass its scheduler's address")


def local_shape(placement: Placement) -> Placement:
    """Keep as many workers as fit in the memory limit when each has a process of its own."""
    per_worker = PROCESS_BYTES + LEAST_TASK_BYTES
    workers = min(placement.workers, (placement.engine_bytes - PROCESS_BYTES) // per_worker)
    if workers < 1:
        raise InputError(
            f"a memory limit of {format_size(placement.memory_limit)} is too small for a cluster; "
            f"the minimum is {format_size(PROCESS_BYTES + per_worker)}"
        )
    return replace(placement, workers=workers, uses_processes=True)


@contextmanager
def joined(cluster: Any) -> Iterator[Client]:
    """Yield a client of a cluster, and leave the cluster running."""
    if isinstance(cluster, Client):
        yield cluster
        return
    try:
        client = Client(cluster, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"no Dask scheduler answers at {cluster}: {error}") from None
    try:
        yield client
    finally:
        client.close()


@contextmanager
def started(
    make_cluster: Callable[..., Any], folder: Path | None, config: dict[str, Any]
) -> Iterator[Client]:
    """Start a quiet cluster on loopback. `make_cluster` is LocalCluster or a subclass, with its size bound."""
    with (
        tempfile.TemporaryDirectory(prefix="dask-", dir=folder) as files,
        dask.config.set({**_LOCAL_CONFIG, "temporary-directory": files, **config}),
        _main_module_not_rerun(),
        environment_restored(_VARIABLES_SET_BY_DASK),
        _quiet(),
        make_cluster(
            host="127.0.0.1",
            # Even without a dashboard each process serves HTTP, by default on every interface.
            dashboard_address=None,
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
        ) as cluster,
        joined(cluster) as client,
    ):
        client.run(_ignore_interrupts)
        yield client


def check_workers(client: Client, scratch: Path) -> None:
    with shared_folder(scratch) as folder:
        for worker, found in sorted(client.run(worker_probe(), str(folder)).items()):
            require_usable(f"the Dask worker at {worker}", found, scratch)


def _ignore_interrupts() -> None:
    """Ctrl-C reaches the workers too. We stop them, so they need not each print a traceback."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


@contextmanager
def _main_module_not_rerun() -> Iterator[None]:
    """Spawned workers would run the caller's script again, unless its module is named `__main__`."""
    main = sys.modules["__main__"]
    spec, main.__spec__ = getattr(main, "__spec__", None), ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = spec


@contextmanager
def _quiet() -> Iterator[None]:
    """`silence_logs` acts on Dask's own handler, and would let its chatter through to the caller's."""
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)


def run_on_cluster(stage: Stage[Result], client: Client) -> list[Result]:
    """Do as `Runner.run` does. Dask reruns a lost worker's tasks."""
    if not stage.tasks:
        return []
    topic = f"{stage.name.replace(' ', '_')}-{uuid.uuid4().hex}"
    keys = [f"{topic}-{index}" for index in range(len(stage.tasks))]
    results = []
    with failures_explained(stage.name), _progress_of(stage, keys, topic, client) as reach:
        # Tasks travel as bytes, or Dask would search their fields for keys and collections.
        futures = client.map(_attempt, [pickle.dumps(task) for task in stage.tasks], key=keys, topic=topic)
        try:
            for future, weight in zip(futures, stage.weights, strict=True):
                result, failure = pickle.loads(_await_result(future, client))
                if failure is not None:
                    raise failure
                future.release()  # or the loss of its worker would have it computed again
                results.append(result)
                reach(future.key, weight)
        finally:
            for future in futures[len(results) :]:
                future.release()
    return results


@contextmanager
def _progress_of(
    stage: Stage[Any], keys: list[str], topic: str, client: Client
) -> Iterator[Callable[[str, int], None]]:
    """Yield `reach(key, done)`. A task reports its total so far, so one that is rerun does not count twice."""
    weights, reached = dict(zip(keys, stage.weights, strict=True)), dict.fromkeys(keys, 0)
    lock = threading.Lock()

    def reach(key: str, done: int) -> None:
        with lock:
            gain = max(min(done, weights[key]) - reached[key], 0)
            reached[key] += gain
        advance(gain)

    with progress(stage.name, sum(stage.weights), stage.unit) as advance:
        client.subscribe_topic(topic, lambda event: reach(*event[1]))
        try:
            yield reach
        finally:
            with suppress(Exception):  # the scheduler may be gone, and that failure is already on its way
                client.unsubscribe_topic(topic)


def await_workers(client: Client) -> None:
    """Wait for a worker by running a task, as an adaptive cluster starts workers only on demand."""
    with failures_explained("start"):
        _await_result(client.submit(int, pure=False), client)


def _await_result(future: Any, client: Client) -> Any:
    """Wait as long as it takes, since a batch system may be slow to grant workers, but say why."""
    has_warned = False
    while True:
        try:
            return future.result(_SECONDS_BETWEEN_LOOKS)
        except (TimeoutError, asyncio.TimeoutError):
            if future.status == "error":
                raise
            if not has_warned and not client.nthreads():
                has_warned = True
                log.warning(
                    f"the Dask scheduler at {client.scheduler.address} has no workers; waiting for one"
                )


@contextmanager
def failures_explained(stage_name: str) -> Iterator[None]:
    try:
        yield
    except KilledWorker:
        raise ClickprepError(
            f"{stage_name}: Dask workers keep dying, most likely for lack of memory; give each more, "
            "and run the same command again"
        ) from None
    except (CancelledError, asyncio.CancelledError):
        raise ClickprepError(
            f"{stage_name}: the Dask scheduler went away or cancelled the work; run the same command again"
        ) from None


def _attempt(task: bytes, topic: str) -> bytes:
    """Run a task on a worker. Expected failures are returned, so that it logs no traceback for a bad row."""
    worker = get_worker()
    key, total = worker.get_current_task(), 0

    @throttled
    def send(done: int) -> None:
        nonlocal total
        total += done
        worker.log_event(topic, (key, total))

    def report(done: int) -> None:
        if worker.state.tasks[key].state == "cancelled":
            raise Reschedule  # dropped by the worker, or run again if the task is wanted after all
        send(done)

    send_heartbeats_to(report)
    try:
        return pickle.dumps((pickle.loads(task)(), None))
    except (ClickprepError, OSError) as failure:
        return pickle.dumps((None, failure))
    finally:
        send_heartbeats_to(lambda done: None)
