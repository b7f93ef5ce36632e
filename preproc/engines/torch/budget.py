"""The engine's settings, and how it shares out the memory of the host and of each device."""

from __future__ import annotations

import warnings
from dataclasses import dataclass

import torch

from clickprep_core.errors import InputError
from clickprep_core.machine import format_size, parse_size
from clickprep_core.settings import checked_all
from clickprep_core.text.lines import MARGIN
from preproc.engines.placement import LEAST_TASK_BYTES, MOST_TASK_BYTES, Placement, cpu_advice, require_gpu

BUFFER_BYTES = 32 << 20  # of pinned memory: a power of two, as PyTorch rounds it up to one
_PROCESS_BYTES = {"cpu": 800_000_000, "gpu": 2_000_000_000}  # Python and PyTorch, and CUDA's libraries
_TURNS_PER_GPU = 2  # one queues work while the other waits for a result
_MOST_THREADS_PER_GPU = 16
_USABLE_SHARE = 0.9  # of a GPU's free memory; the rest is for what its allocator wastes
_CPU_DEVICE_SHARE = 0.75  # of the host's memory, when that is the device
# It sorts 1.5 million rows like Criteo's. More would only take room from the store.
_MOST_TURN_BYTES = 4 << 30
_TURN_BYTES_PER_HELD_BYTE = 12  # sorting a word of 8 bytes takes up to 96, with CUDA's buffers
_LEAST_DEVICE_MEMORY = 100_000
_LEAST_FREE_BYTES = 500_000_000


@dataclass(frozen=True)
class Settings:
    device_memory: int | None
    fused_parse: bool

    @classmethod
    def of(cls, placement: Placement) -> Settings:
        given = checked_all(placement.settings, {"device_memory": int | str, "fused_parse": bool})
        size = parse_size(given["device_memory"]) if "device_memory" in given else None
        if size is not None and size < _LEAST_DEVICE_MEMORY:
            raise InputError(f"device_memory: {format_size(size)} is too small; write it like 8GB")
        return cls(size, given.get("fused_parse", placement.device == "gpu"))


@dataclass(frozen=True)
class Budget:
    """Up to half of a device is for computing, and the rest stores rows.

    The sizes of windows, chunks, partitions and buckets all follow from `turn_bytes`.
    """

    devices: tuple[torch.device, ...]
    threads: int  # on the host, each running one task
    task_bytes: int  # of host memory
    device_bytes: int  # of each device
    turns: int  # so many tasks compute on a device at once

    @property
    def threads_per_device(self) -> int:
        return -(-self.threads // len(self.devices))

    @property
    def turn_bytes(self) -> int:
        """What a task may take while it computes. It has two leading bits, so that a rerun keeps its work
        though the free memory differs a little.
        """
        size = min(int(self.device_bytes / 2 / self._working_turns), _MOST_TURN_BYTES)
        dropped = size.bit_length() - 2
        return size >> dropped << dropped

    @property
    def held_bytes(self) -> int:
        """What a task may gather on its device for one turn."""
        return self.turn_bytes // _TURN_BYTES_PER_HELD_BYTE

    @property
    def store_bytes(self) -> int:
        return self.device_bytes - int(self._working_turns * self.turn_bytes)

    @property
    def window_bytes(self) -> int:
        """Text that is parsed at a time. At worst each of its bytes ends a field, which becomes 8 bytes."""
        return max(1, min(self.held_bytes // 8, BUFFER_BYTES - 2 * MARGIN))

    @property
    def partition_words(self) -> int:
        """Words that are merged at a time. Spelling them all out again takes more memory than sorting them."""
        return max(1, self.held_bytes // 24)

    def bucket_rows(self, fields: int) -> int:
        """Rows that are put in order at a time: 4 bytes a field, and room for their positions."""
        return max(1, self.held_bytes // (4 * fields + 32))

    @property
    def _working_turns(self) -> float:
        """The memory for computing, in turns. Between turns, a task's results may take twice what it gathered."""
        return self.turns + 2 * self.threads_per_device / _TURN_BYTES_PER_HELD_BYTE


def check_budget(placement: Placement) -> None:
    if placement.cluster is not None:
        raise InputError("the torch engine runs on one machine, so leave out --cluster")
    Settings.of(placement)
    least = _PROCESS_BYTES[placement.device] + LEAST_TASK_BYTES
    if placement.engine_bytes < least:
        raise InputError(
            f"a memory limit of {format_size(placement.memory_limit)} is too small for the torch engine; "
            f"the minimum is {format_size(least)}"
        )
    if placement.device == "gpu":
        _require_cuda()


def plan_budget(placement: Placement) -> Budget:
    host_bytes = placement.engine_bytes - _PROCESS_BYTES[placement.device]
    threads = min(placement.workers, host_bytes // LEAST_TASK_BYTES)
    stated = Settings.of(placement).device_memory
    if placement.device == "gpu":
        devices = tuple(torch.device("cuda", index) for index in range(torch.cuda.device_count()))
        threads = min(threads, _MOST_THREADS_PER_GPU * len(devices))
        usable, turns = min(map(_usable_bytes, devices)), min(threads, _TURNS_PER_GPU)
    else:
        devices, usable, turns = (torch.device("cpu"),), int(_CPU_DEVICE_SHARE * host_bytes), threads
        host_bytes -= usable
    task_bytes = min(host_bytes // threads, MOST_TASK_BYTES)
    return Budget(devices, threads, task_bytes, min(usable, stated or usable), turns)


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
