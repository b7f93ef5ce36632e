"""The devices of a job: how much of their memory it takes, how threads share them, and moving arrays to them.

A task reads into its staging buffer, borrows a stream, uploads, computes and downloads, then gives the stream
back and writes. So reading and writing overlap the work of other tasks on the device, and no tensor outlives
the stream that made it.
"""

from __future__ import annotations

import queue
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from clickprep_core.errors import ClickprepError, InputError
from clickprep_core.machine import format_size, parse_size
from preproc.engines.placement import LEAST_TASK_BYTES, MOST_TASK_BYTES, Placement, cpu_advice, require_gpu

_PROCESS_BYTES = {"cpu": 800_000_000, "gpu": 2_000_000_000}  # Python and PyTorch, and CUDA's libraries
_STREAMS_PER_GPU = 2  # one copies while the other computes
_MOST_THREADS_PER_GPU = 16
_USABLE_SHARE = 0.8  # of a GPU's free memory; the rest is for what its allocator wastes
_DEVICE_BYTES_PER_HOST_BYTE = 6
_LEAST_DEVICE_MEMORY = 100_000
_LEAST_FREE_BYTES = 500_000_000
# On the device while a chunk is made, with CUDA's sort buffers.
_BYTES_PER_FIELD, _BYTES_PER_TEXT_BYTE = 128, 16
_ALIGNMENT = 64


@dataclass(frozen=True)
class Budget:
    """Every size follows from `task_bytes`, so that it alone decides whether earlier work can be kept."""

    streams: tuple[torch.device, ...]  # the device of each
    threads: int  # on the host, each running one task
    task_bytes: int  # of host memory

    @property
    def device_bytes(self) -> int:
        """What a task may hold on its device."""
        return _DEVICE_BYTES_PER_HOST_BYTE * self.task_bytes

    @property
    def window_bytes(self) -> int:
        """Text that fits on the device if its fields take 4 bytes or more."""
        return self.task_bytes // 8

    @property
    def staging_bytes(self) -> int:
        """A power of two, as PyTorch rounds pinned memory up to one."""
        return 1 << (self.task_bytes // 2).bit_length() - 1

    @property
    def partition_words(self) -> int:
        return self.task_bytes // 64

    def run_rows(self, fields: int) -> int:
        """Rows that are shuffled at a time: 4 bytes a field, and room for their positions."""
        return max(1, self.task_bytes // 4 // (4 * fields + 32))


def chunk_cost(fields: int, text_bytes: int) -> int:
    """The most device memory that parsing and counting so much takes. It takes arrays as well."""
    return _BYTES_PER_FIELD * fields + _BYTES_PER_TEXT_BYTE * text_bytes


def check_budget(placement: Placement) -> None:
    if placement.cluster is not None:
        raise InputError("the torch engine runs on one machine, so leave out --cluster")
    _stated_memory(placement)
    least = _PROCESS_BYTES[placement.device] + LEAST_TASK_BYTES
    if placement.engine_bytes < least:
        raise InputError(
            f"a memory limit of {format_size(placement.memory_limit)} is too small for the torch engine; "
            f"the minimum is {format_size(least)}"
        )
    if placement.device == "gpu":
        _require_cuda()


def plan_budget(placement: Placement) -> Budget:
    host_bytes, stated = placement.engine_bytes - _PROCESS_BYTES[placement.device], _stated_memory(placement)
    threads = min(placement.workers, host_bytes // LEAST_TASK_BYTES)
    if placement.device == "gpu":
        gpus = tuple(torch.device("cuda", index) for index in range(torch.cuda.device_count()))
        streams, threads = gpus * _STREAMS_PER_GPU, min(threads, _MOST_THREADS_PER_GPU * len(gpus))
        usable = min(map(_usable_bytes, gpus))
        device_bytes = min(usable, stated or usable) // _STREAMS_PER_GPU
    else:
        streams = (torch.device("cpu"),) * threads
        share = host_bytes // threads // (1 + _DEVICE_BYTES_PER_HOST_BYTE)
        device_bytes = stated or _DEVICE_BYTES_PER_HOST_BYTE * share
    fitting = _rounded_down(device_bytes // _DEVICE_BYTES_PER_HOST_BYTE)
    return Budget(streams, threads, min(fitting, host_bytes // threads, MOST_TASK_BYTES))


def _stated_memory(placement: Placement) -> int | None:
    for key in placement.settings.keys() - {"device_memory"}:
        raise InputError(f"{key}: no such setting; the torch engine has device_memory")
    if "device_memory" not in placement.settings:
        return None
    size = parse_size(placement.settings["device_memory"])
    if size < _LEAST_DEVICE_MEMORY:
        raise InputError(f"device_memory: {format_size(size)} is too small; write it like 8GB")
    return size


def _require_cuda() -> None:
    with warnings.catch_warnings(record=True) as causes:  # PyTorch gives its reason as a warning
        warnings.simplefilter("always")
        if torch.cuda.is_available():
            return
    require_gpu("torch")
    if torch.version.cuda is None:
        raise InputError(
            f"PyTorch {torch.__version__} was built without CUDA; install a CUDA build (see pytorch.org), "
            f"or {cpu_advice()}"
        )
    cause = "".join(f" ({' '.join(str(each.message).split())})" for each in causes[:1])
    raise InputError(
        f"PyTorch for CUDA {torch.version.cuda} cannot use this GPU{cause}; "
        f"update the driver or install a PyTorch that suits it, or {cpu_advice()}"
    )


def _usable_bytes(gpu: torch.device) -> int:
    torch.cuda.empty_cache()  # what PyTorch keeps from an earlier run would count as taken
    free = torch.cuda.mem_get_info(gpu)[0]
    if free < _LEAST_FREE_BYTES:
        raise InputError(
            f"{gpu} has only {format_size(free)} free; stop what is using it, or hide it with CUDA_VISIBLE_DEVICES"
        )
    return int(_USABLE_SHARE * free)


def _rounded_down(size: int) -> int:
    """To two leading bits, so that a rerun keeps its work though the free memory differs a little."""
    dropped = size.bit_length() - 2
    return size >> dropped << dropped


class Staging:
    """Host memory that a GPU copies from and to at full speed. What does not fit gets ordinary memory."""

    def __init__(self, size: int, is_pinned: bool) -> None:
        self._bytes: NDArray[np.uint8] = torch.empty(size, dtype=torch.uint8, pin_memory=is_pinned).numpy()
        self._used = 0

    def empty(self, count: int, dtype: Any) -> NDArray[Any]:
        start, size = self._used + -self._used % _ALIGNMENT, int(count) * np.dtype(dtype).itemsize
        if start + size > len(self._bytes):
            return np.empty(count, dtype)
        self._used = start + size
        array: NDArray[Any] = self._bytes[start : self._used].view(dtype)
        return array

    @contextmanager
    def lending(self) -> Iterator[None]:
        """Take back, after the body, the memory of the arrays that it made."""
        used = self._used
        try:
            yield
        finally:
            self._used = used


@dataclass(frozen=True)
class Stream:
    """A queue of work on one device."""

    device: torch.device
    cuda: torch.cuda.Stream | None

    def upload(self, array: NDArray[Any]) -> torch.Tensor:
        """`array` must stay as it is until the next download."""
        return torch.from_numpy(array).to(self.device, non_blocking=True, copy=True)

    def download(self, staging: Staging, *tensors: torch.Tensor) -> list[NDArray[Any]]:
        """Contiguous copies, for which it waits once."""
        arrays = []
        for tensor in tensors:
            dtype = str(tensor.dtype).removeprefix("torch.")
            arrays.append(staging.empty(tensor.numel(), dtype).reshape(tensor.shape))
            torch.from_numpy(arrays[-1]).copy_(tensor, non_blocking=True)
        self.wait()
        return arrays

    def wait(self) -> None:
        if self.cuda is not None:
            self.cuda.synchronize()


class Devices:
    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self._is_cuda = budget.streams[0].type == "cuda"
        self._idle_streams: queue.SimpleQueue[Stream] = queue.SimpleQueue()
        self._idle_staging: queue.SimpleQueue[Staging] = queue.SimpleQueue()
        for device in budget.streams:
            cuda = torch.cuda.Stream(device) if self._is_cuda else None  # type: ignore[no-untyped-call]
            self._idle_streams.put(Stream(device, cuda))

    @contextmanager
    def staging(self) -> Iterator[Staging]:
        """Buffers are kept for later tasks, as pinning memory is slow."""
        try:
            staging = self._idle_staging.get_nowait()
        except queue.Empty:
            with memory_failures_explained("the host", "run the same command with a lower --memory-limit"):
                staging = Staging(self.budget.staging_bytes, self._is_cuda)
        with staging.lending():
            yield staging
        self._idle_staging.put(staging)

    @contextmanager
    def stream(self) -> Iterator[Stream]:
        """Waits for the next free stream of any device, and makes it this thread's current one."""
        stream = self._idle_streams.get()
        size = format_size(self.budget.device_bytes // 2).replace(" ", "")
        remedy = f"stop what else is using it, or run the same command with --conf device_memory={size}"
        try:
            with (
                memory_failures_explained(str(stream.device), remedy),
                torch.cuda.stream(stream.cuda) if self._is_cuda else nullcontext(),
                torch.inference_mode(),
            ):
                yield stream
                stream.wait()
        finally:
            self._idle_streams.put(stream)


@contextmanager
def memory_failures_explained(place: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # only the CUDA allocator's own failures have a class
        if not any(words in str(error) for words in ("out of memory", "can't allocate memory")):
            raise
        raise ClickprepError(f"{place} is out of memory; {remedy}") from None
