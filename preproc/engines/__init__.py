"""Engines count, rank and encode, and run the shared stages' tasks. `contract.py` says how."""

from __future__ import annotations

from contextlib import AbstractContextManager
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from preproc.engines.contract import Engine
    from preproc.engines.placement import Placement


def check_engine(placement: Placement) -> None:
    """Refuse, quickly and with the remedy, an engine that cannot run here."""
    import_module(f"{__name__}.{placement.engine}").check(placement)


def copies_logs(placement: Placement) -> bool:
    """Whether the engine keeps a clean copy of the input until it is encoded."""
    if placement.engine == "spark":
        return bool(import_module(f"{__name__}.spark.settings").uses_sql(placement))
    return placement.engine == "nvtabular"


def start_engine(placement: Placement) -> AbstractContextManager[Engine]:
    """Leaving the context stops whatever was started, and nothing of the caller's."""
    return import_module(f"{__name__}.{placement.engine}").start(placement)  # type: ignore[no-any-return]
