"""The Dask engine: the kernels of mapreduce/ as tasks on a dask.distributed cluster."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
from distributed import Client, LocalCluster

from clickprep_core.errors import InputError
from clickprep_core.machine import format_size
from clickprep_core.progress import log
from clickprep_core.tasks import Result, Stage
from preproc.engines.dask_cluster import (
    await_workers,
    check_cluster,
    check_workers,
    joined,
    local_shape,
    run_on_cluster,
    started,
)
from preproc.engines.mapreduce.encoding import KernelEngine
from preproc.engines.placement import LEAST_TASK_BYTES, PROCESS_BYTES, Placement

_USABLE_SHARE = 0.75  # of a worker's memory limit; Dask pauses it at 80%


@dataclass(frozen=True)
class DaskEngine(KernelEngine):
    client: Client

    def run(self, stage: Stage[Result]) -> list[Result]:
        return run_on_cluster(stage, self.client)


@contextmanager
def start(placement: Placement) -> Iterator[DaskEngine]:
    config = {key: dask.config.interpret_value(str(value)) for key, value in placement.settings.items()}
    if placement.cluster is not None:
        with dask.config.set(config), joined(placement.cluster) as client:
            await_workers(client)
            if placement.scratch:
                check_workers(client, placement.scratch)
            yield _sized_by_workers(client, placement)
        return
    shape = local_shape(placement)
    if shape.workers < placement.workers:
        log.info(
            f"using {shape.workers} of {placement.workers} workers, as each process needs memory of its own"
        )
    # Tasks keep to `task_bytes` themselves, and hold no data that Dask could spill.
    cluster = partial(LocalCluster, n_workers=shape.workers, threads_per_worker=1, memory_limit=0)
    with started(cluster, placement.scratch, config) as client:
        yield DaskEngine(shape.workers, shape.task_bytes, client)


def check(placement: Placement) -> None:
    check_cluster(placement)
    absent = object()
    for key in placement.settings:
        if not str(key).startswith("distributed.") or dask.config.get(key, absent) is absent:
            raise InputError(
                f"{key}: no such setting; the dask engine takes keys of Dask's configuration, "
                "such as distributed.comm.timeouts.connect"
            )


def _sized_by_workers(client: Client, placement: Placement) -> DaskEngine:
    """Tasks must fit the worker with the least memory per thread."""

    def capacity(dask_worker: Any) -> tuple[int, int | None]:
        return dask_worker.state.nthreads, dask_worker.memory_manager.memory_limit

    workers = client.run(capacity)
    sizes = []
    for address, (threads, limit) in sorted(workers.items()):
        usable = int(_USABLE_SHARE * limit) if limit else PROCESS_BYTES + threads * placement.task_bytes
        sizes.append(replace(placement, workers=threads, memory_limit=usable).task_bytes)
        if sizes[-1] < LEAST_TASK_BYTES:
            least = format_size((PROCESS_BYTES + threads * LEAST_TASK_BYTES) / _USABLE_SHARE)
            raise InputError(
                f"the Dask worker at {address} has {format_size(limit)} for {threads} threads; "
                f"the minimum is {least}"
            )
    return DaskEngine(sum(threads for threads, _ in workers.values()), min(sizes), client)
