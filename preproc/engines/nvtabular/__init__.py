"""Counting, thresholding and encoding by an NVTabular Workflow, on cuDF or on pandas."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from preproc.engines.contract import Engine
from preproc.engines.nvtabular.devices import Settings, check_device
from preproc.engines.placement import Placement

# Workers import this package first, so the filters hold there too.
warnings.filterwarnings("ignore", r"\w+ dtype mappings did not load", module=r"merlin\.")
warnings.filterwarnings("ignore", "Initializing an NVTabular Dataset in CPU mode", module=r"merlin\.")


def check(placement: Placement) -> None:
    check_device(placement, Settings.of(placement.settings))


@contextmanager
def start(placement: Placement) -> Iterator[Engine]:
    from preproc.engines.nvtabular.engine import NVTabularEngine  # only once `check` has found it importable

    yield NVTabularEngine(placement.workers, placement.task_bytes, placement, Settings.of(placement.settings))


def copies_logs(placement: Placement) -> bool:
    return True
