"""The torch engine with room to spare, and with so little that a few rows cross every boundary."""

from contextlib import contextmanager, nullcontext
from dataclasses import replace
from unittest.mock import patch

import pytest

from tests.gpus import require_a_gpu
from tests.preproc.engines.setups import Setup


@contextmanager
def stores_of(size, devices=1):
    """Give each device room for so many bytes, and have it stand for several."""
    from preproc.engines.torch import budget, engine

    def plan_budget(placement):
        planned = budget.plan_budget(placement)
        return replace(planned, devices=planned.devices * devices)

    with patch.object(budget.Budget, "store_bytes", size), patch.object(engine, "plan_budget", plan_budget):
        yield


def _setup(device, store=None, **keywords):
    @contextmanager
    def start(folder):
        if device == "gpu":
            require_a_gpu()
        with stores_of(*store) if store else nullcontext():
            yield {"engine": "torch", "device": device, **keywords}

    return Setup(start, (pytest.mark.torch, *[pytest.mark.gpu] * (device == "gpu")))


SETUPS = {
    "torch": _setup("cpu", workers=1),
    "torch-tiny": _setup("cpu", (5000, 2), workers=3, conf={"device_memory": "2MB"}),
    "torch-gpu": _setup("gpu"),
    "torch-gpu-tiny": _setup("gpu", (5000, 2), workers=3, conf={"device_memory": "4MB"}),
}
