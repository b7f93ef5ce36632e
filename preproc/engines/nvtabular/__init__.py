"""Counting, thresholding and encoding by an NVTabular Workflow, on cuDF or on pandas."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from preproc.engines.gpu import require_gpu
from preproc.engines.nvtabular.devices import Settings
from preproc.engines.placement import Placement

if TYPE_CHECKING:
    from preproc.engines.contract import Engine

# Workers import this package first, so the filters hold there too.
warnings.filterwarnings("ignore", r"\w+ dtype mappings did not load", module=r"merlin\.")
warnings.filterwarnings("ignore", "Initializing an NVTabular Dataset in CPU mode", module=r"merlin\.")


def check(placement: Placement) -> None:
    settings = Settings.of(placement.settings)
    if placement.device == "gpu":
        require_gpu("nvtabular")
    from preproc.engines.nvtabular.devices import check_device

    check_device(placement, settings)


@contextmanager
def start(placement: Placement) -> Iterator[Engine]:
    from preproc.engines.nvtabular.engine import NVTabularEngine

    yield NVTabularEngine(placement, Settings.of(placement.settings))


def copies_logs(placement: Placement) -> bool:
    return True
