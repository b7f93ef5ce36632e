"""The embedded engine's kernels as tasks on a dask.distributed cluster."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from preproc.engines.placement import Placement

if TYPE_CHECKING:
    from preproc.engines.contract import Engine


def check(placement: Placement) -> None:
    from preproc.engines.dask.engine import check_settings
    from preproc.engines.dask_cluster import check_cluster, local_shape

    check_cluster(placement.cluster)
    check_settings(placement.settings)
    if placement.cluster is None:
        local_shape(placement)


@contextmanager
def start(placement: Placement) -> Iterator[Engine]:
    from preproc.engines.dask.engine import start_dask

    with start_dask(placement) as engine:
        yield engine
