"""The GPU engine: PyTorch tensor operations from text to shuffled bytes. `engine.py` shows the steps."""

from __future__ import annotations

from contextlib import AbstractContextManager

from preproc.engines.contract import Engine
from preproc.engines.placement import Placement


def check(placement: Placement) -> None:
    from preproc.engines.torch.devices import check_placement

    check_placement(placement)


def start(placement: Placement) -> AbstractContextManager[Engine]:
    from preproc.engines.torch.engine import started

    return started(placement)
