"""Counting what the torch engine asks of its device, whichever that is."""

from __future__ import annotations

import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from preproc.engines.torch.budget import BUFFER_BYTES
from preproc.engines.torch.devices import Device, Devices

_SECTOR_BYTES = 32


@dataclass
class Usage:
    seconds: float = 0  # of CPU time inside tensor operations, and in metering them
    traffic: int = 0  # bytes that CUDA would read and write on the device
    bus_bytes: int = 0  # up and down
    peak_bytes: int = 0  # the most that tensors held at once, the store's included


class Meter(TorchDispatchMode):
    """For one thread. Replace `usage` to start a new count."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or PyTorch would wrap every call, and the wrapper's time would count as the host's."""
        return False

    def __init__(self) -> None:
        super().__init__()
        self.usage, self._held_bytes = Usage(), 0

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        started, usage = time.thread_time(), self.usage
        result = operation(*args, **(kwargs or {}))
        name, _, overload = operation.__name__.partition(".")
        inputs, outputs = (
            [t for t in tree_leaves(own) if isinstance(t, torch.Tensor)] for own in (args, result)
        )
        known = {tensor.untyped_storage().data_ptr() for tensor in inputs}
        new = [tensor for tensor in outputs if tensor.untyped_storage().data_ptr() not in known]
        if (new and "empty" not in name) or name.endswith("_"):  # the others are views and allocations
            usage.traffic += _traffic(name, inputs, outputs)
        if new and name == "to" and overload != "dtype":  # a small copy to or from the device
            usage.bus_bytes += result.nbytes
        if not (name == "empty" and result.nbytes == BUFFER_BYTES):  # that is the host's
            self._hold(new)
        usage.seconds += time.thread_time() - started
        return result

    def _hold(self, tensors: list[torch.Tensor]) -> None:
        def free(size: int) -> None:
            self._held_bytes -= size

        for storage in (tensor.untyped_storage() for tensor in tensors):
            self._held_bytes += storage.nbytes()
            weakref.finalize(storage, free, storage.nbytes())
        self.usage.peak_bytes = max(self.usage.peak_bytes, self._held_bytes)


def _traffic(name: str, inputs: list[torch.Tensor], outputs: list[torch.Tensor]) -> int:
    """What CUDA moves, with the copies and passes that it makes inside an operation."""
    sizes = [tensor.nbytes for tensor in (*inputs, *outputs)]
    if name in ("index", "index_select"):  # a gather reads at least a sector an index, and indices are int64
        sizes[0] = max(outputs[0].nbytes, _SECTOR_BYTES * inputs[-1].numel())
        sizes.append(0 if inputs[-1].element_size() != 4 else 16 * inputs[-1].numel())
    elif name in ("count_nonzero", "sum", "cumsum") and inputs[0].dtype != outputs[0].dtype:
        # It first copies them to the result's type.
        sizes.append(2 * outputs[0].element_size() * inputs[0].numel())
    elif name == "nonzero":  # it counts, and then selects
        sizes.append(inputs[0].nbytes)
    elif name == "sort" or "unique" in name:  # a radix sort makes a pass for each byte of its keys
        return sum(sizes) * inputs[0].element_size()
    return sum(sizes)


@contextmanager
def metered() -> Iterator[Meter]:
    """Meter the tasks of a job that has one worker."""
    meter = Meter()
    borrow, upload, download, tolist = Devices.borrow, Device.upload, Device.download, torch.Tensor.tolist

    @contextmanager
    def borrowed(devices: Devices, wanted: Device | None = None) -> Iterator[Device]:
        # In inference mode the meter sees `to` as one step.
        with borrow(devices, wanted) as device, torch.inference_mode(), meter:
            yield device

    def copying(copy: Any) -> Any:
        def call(device: Device, data: Any) -> Any:
            meter.usage.bus_bytes += data.nbytes
            return copy(device, data)

        return call

    def listed(tensor: torch.Tensor) -> Any:
        meter.usage.bus_bytes += tensor.nbytes
        return tolist(tensor)

    with (
        patch.object(Devices, "borrow", borrowed),
        patch.multiple(Device, upload=copying(upload), download=copying(download)),
        patch.object(torch.Tensor, "tolist", listed),
    ):
        yield meter
