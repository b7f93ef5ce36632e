"""Starting a Dask cluster on this machine, or joining the user's."""

from __future__ import annotations

import logging
import os
import signal
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

import dask
from distributed import Client

from clickprep_core.errors import InputError
from clickprep_core.machine import format_size
from preproc.engines.placement import LEAST_TASK_BYTES, PROCESS_BYTES, Placement

_WORKER_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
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


def check_cluster(cluster: Any) -> None:
    if not (cluster is None or isinstance(cluster, str | Client) or hasattr(cluster, "scheduler_address")):
        raise InputError(f"cluster: expected a Dask scheduler address or Client, found {cluster!r:.80}")
    if isinstance(cluster, Client) and cluster.status != "running":
        raise InputError(f"cluster: the Dask Client is {cluster.status}")
    if isinstance(cluster, Client) and cluster.asynchronous:
        raise InputError("cluster: an asynchronous Dask Client cannot be used; pass its scheduler's address")


def local_shape(placement: Placement) -> Placement:
    """The workers that fit in the limit when each has a process of its own."""
    per_worker = PROCESS_BYTES + LEAST_TASK_BYTES
    workers = min(placement.workers, (placement.memory_limit - PROCESS_BYTES) // per_worker)
    if workers < 1:
        raise InputError(
            f"a memory limit of {format_size(placement.memory_limit)} is too small for a cluster; "
            f"the minimum is {format_size(PROCESS_BYTES + per_worker)}"
        )
    return replace(placement, workers=workers, uses_processes=True)


@contextmanager
def joined(cluster: Any) -> Iterator[Client]:
    """A client of the user's cluster, which goes on running afterwards."""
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
    """A quiet cluster on loopback. `make_cluster` is LocalCluster or a subclass, with its size bound."""
    with (
        tempfile.TemporaryDirectory(prefix="dask-", dir=folder) as files,
        dask.config.set({**_LOCAL_CONFIG, "temporary-directory": files, **config}),
        _main_module_not_rerun(),
        _environment_restored(),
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
    """Refuse a cluster whose workers lack clickprep or see another filesystem."""
    probe = scratch / f"probe-{uuid.uuid4().hex}"

    # A nested function travels by value, so it runs even where clickprep is missing.
    def look(path: str) -> tuple[bool, str | None]:
        from importlib.metadata import distributions

        return Path(path).exists(), next((found.version for found in distributions(name="clickprep")), None)

    probe.touch()
    try:
        ours, theirs = look(str(probe))[1], client.run(look, str(probe))
    finally:
        probe.unlink()
    for worker, (sees_scratch, version) in sorted(theirs.items()):
        if version != ours:
            found = f"clickprep {version}" if version else "no clickprep"
            raise InputError(f"the Dask worker at {worker} has {found}; install version {ours} there")
        if not sees_scratch:
            raise InputError(
                f"the Dask worker at {worker} cannot see {scratch}; input, output and scratch must lie on "
                "a filesystem that every worker mounts at the same path"
            )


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
def _environment_restored() -> Iterator[None]:
    """Dask sets its workers' variables in this process, which would leave a later trainer one thread."""
    unset = {*_WORKER_ENVIRONMENT, "PYTHONHASHSEED", "DASK_PARENT", "__DASK_PARENT_PID"} - set(os.environ)
    try:
        yield
    finally:
        for name in unset:
            os.environ.pop(name, None)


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
