"""The devices of a job, how tasks share them, and the ring of pinned buffers that bytes cross the bus in.

All computing on a GPU is queued on its default stream, so any task may use any tensor there. Uploads run beside
it on a second stream. A task reads and writes files between its turns, so that it keeps no other from computing.
"""

from __future__ import annotations

import queue
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from clickprep_core.errors import ClickprepError
from clickprep_core.machine import format_size
from preproc.engines.torch.budget import BUFFER_BYTES, Budget


class Ring:
    """Host memory that a GPU copies from and to at full speed. Pinning is slow, so buffers are used again.

    A task takes one buffer, or two while it both reads text and writes to scratch.
    """

    def __init__(self, is_pinned: bool) -> None:
        self._is_pinned = is_pinned
        self._idle: queue.SimpleQueue[NDArray[np.uint8]] = queue.SimpleQueue()

    @contextmanager
    def buffer(self) -> Iterator[NDArray[np.uint8]]:
        try:
            buffer = self._idle.get_nowait()
        except queue.Empty:
            with memory_failures_explained("the host", "run the same command with fewer --workers"):
                buffer = torch.empty(BUFFER_BYTES, dtype=torch.uint8, pin_memory=self._is_pinned).numpy()
        yield buffer
        self._idle.put(buffer)

    def close(self) -> None:
        self._idle = queue.SimpleQueue()
        if self._is_pinned:
            torch._C._host_emptyCache()  # or PyTorch would keep them pinned for the rest of the process


class Device:
    """A GPU, or the CPU in its place."""

    def __init__(self, place: torch.device, budget: Budget, ring: Ring) -> None:
        self.place, self.ring = place, ring
        self.seat = threading.Semaphore(budget.threads_per_device)  # held for a whole task
        self.turn = threading.Semaphore(budget.turns)  # held while a task takes more memory than it may keep
        self._uploads = torch.cuda.Stream(place) if place.type == "cuda" else None  # type: ignore[no-untyped-call]

    def empty(self, size: int) -> Tensor:
        """Bytes that outlast a turn. Among the turns' own memory, they would keep large blocks from being reused."""
        if self._uploads is None:
            return torch.empty(size, dtype=torch.uint8)
        with torch.cuda.stream(self._uploads):  # PyTorch keeps a pool of memory for each stream
            tensor = torch.empty(size, dtype=torch.uint8, device=self.place)
        tensor.record_stream(torch.cuda.default_stream(self.place))
        return tensor

    def upload(self, array: NDArray[Any]) -> Tensor:
        """Copy a large, contiguous array as flat bytes, while other tasks compute. It waits for the copy."""
        tensor = self.empty(array.nbytes)
        source = torch.from_numpy(array.reshape(-1).view(np.uint8))
        if self._uploads is None:
            return tensor.copy_(source)
        with torch.cuda.stream(self._uploads):
            tensor.copy_(source, non_blocking=True)
        self._uploads.synchronize()
        return tensor

    def tensor(self, array: NDArray[Any]) -> Tensor:
        """Copy a small array, without waiting behind the uploads."""
        return torch.from_numpy(array).to(self.place, non_blocking=True, copy=True)

    def download(self, tensor: Tensor) -> Iterator[NDArray[np.uint8]]:
        """Give its bytes, up to BUFFER_BYTES at a time. Each piece overwrites the one before."""
        flat = bytes_of(tensor)
        with self.ring.buffer() as buffer:
            for start in range(0, len(flat), BUFFER_BYTES):
                piece = flat[start : start + BUFFER_BYTES]
                torch.from_numpy(buffer[: len(piece)]).copy_(piece)
                yield buffer[: len(piece)]

    def fetch(self, tensor: Tensor, source: Device) -> Tensor:
        """Give a tensor of `source` as flat bytes here. It passes through the host, as every machine allows."""
        if source is self:
            return bytes_of(tensor)
        return torch.cat([self.upload(piece) for piece in source.download(tensor)])


class Devices:
    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self._ring = Ring(is_pinned=budget.devices[0].type == "cuda")
        self.all = [Device(place, budget, self._ring) for place in budget.devices]
        self._idle: queue.SimpleQueue[Device] = queue.SimpleQueue()
        for device in self.all * budget.threads_per_device:
            self._idle.put(device)

    @contextmanager
    def borrow(self, wanted: Device | None = None) -> Iterator[Device]:
        """Give a task its device. They are dealt out in turn, so each stores about the same share of the rows."""
        dealt = self._idle.get()
        device = wanted or dealt
        size = format_size(self.budget.device_bytes // 2).replace(" ", "")
        remedy = f"stop what else is using it, or run the same command with --conf device_memory={size}"
        try:
            with device.seat, memory_failures_explained(str(device.place), remedy):
                yield device
        finally:
            self._idle.put(dealt)

    def close(self) -> None:
        self._ring.close()
        if self.all[0].place.type == "cuda":
            torch.cuda.empty_cache()


def bytes_of(tensor: Tensor) -> Tensor:
    """Flat, and a view if the tensor is contiguous."""
    flat = tensor.reshape(-1)
    if flat.stride() != (1,):  # as for one column of a table, which PyTorch refuses to view as bytes
        flat = flat.clone(memory_format=torch.contiguous_format)
    return flat.view(torch.uint8)


def to_host(tensor: Tensor) -> NDArray[Any]:
    """Copy a small tensor."""
    return tensor.to("cpu", copy=True).numpy()


@contextmanager
def memory_failures_explained(place: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # only the CUDA allocator's own failures have a class
        if not any(words in str(error) for words in ("out of memory", "can't allocate memory")):
            raise
        raise ClickprepError(f"{place} is out of memory; {remedy}") from None
