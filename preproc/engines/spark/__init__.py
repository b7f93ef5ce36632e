"""The Spark engine: the shared map-reduce tasks on CPUs, or SQL plans that the RAPIDS Accelerator runs on GPUs.

Executors import this package to read parts, so it loads neither PySpark nor Arrow itself.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from preproc.engines.placement import Placement
from preproc.engines.spark.settings import uses_sql

if TYPE_CHECKING:
    from preproc.engines.contract import Engine


def check(placement: Placement) -> None:
    from preproc.engines.spark.session import check_placement

    check_placement(placement)


@contextmanager
def start(placement: Placement) -> Iterator[Engine]:
    from preproc.engines.spark.session import open_cluster, open_executors

    if uses_sql(placement):
        from preproc.engines.spark.sql_engine import SqlEngine

        with open_cluster(placement) as cluster:
            cluster.executors.check()
            yield SqlEngine(cluster)
    else:
        from preproc.engines.spark.executors import TaskEngine

        with open_executors(placement) as executors:
            executors.check()
            yield TaskEngine(executors)


def copies_logs(placement: Placement) -> bool:
    return uses_sql(placement)
