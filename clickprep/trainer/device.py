"""Where the trainer runs, and whether the model fits there."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from clickprep_core.errors import InputError
from clickprep_core.machine import format_size, usable_cores, usable_memory

# What torchrun, Open MPI, MPICH and srun set to the number of processes they start.
_PROCESS_COUNTS = ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")

TABLE_SIZE_ADVICE = (
    "lower --embedding_dim, cap the tables with --max_table_size N --hash_indices, "
    "or prepare with a higher --frequency-limit"
)
_PRODUCTS_PER_THREAD = 100_000_000  # in one forward pass


def require_one_process() -> None:
    for name in _PROCESS_COUNTS:
        if (count := os.environ.get(name, "")).isdecimal() and int(count) > 1:
            raise InputError(
                f"this trainer runs in one process, but {name} is {count}; start it without a multi-process "
                "launcher. For distributed training, use clickprep.TorchDataset in a trainer of your own"
            )


def choose_device(name: str | None) -> torch.device:
    name = (name or ("cuda" if torch.cuda.is_available() else "cpu")).lower()
    match = re.fullmatch(r"cpu|cuda(?::(0|[1-9][0-9]*))?", name)
    if match is None:
        raise InputError(f"--base_device {name}: give cpu, cuda or cuda:N")
    if name == "cpu":
        return torch.device(name)
    index, found = int(match[1] or 0), torch.cuda.device_count()
    if index >= found:
        raise InputError(f"--base_device {name}: PyTorch finds {found} CUDA devices; pass --base_device cpu")
    return torch.device("cuda", index)


def require_room(table_bytes: int, copies: int, device: torch.device) -> None:
    """Refuse to start if so many copies of the embedding tables do not fit on the device."""
    if device.type == "cuda":
        torch.cuda.empty_cache()  # what PyTorch keeps from an earlier run would count as taken
        room = torch.cuda.mem_get_info(device)[0]
    else:
        room = usable_memory()
    if table_bytes * copies > 0.9 * room:
        state = f" ({format_size(table_bytes)} with --optimizer sgd --patience 0)" if copies > 1 else ""
        raise InputError(
            f"the embedding tables need {format_size(table_bytes * copies)}{state}, "
            f"and {device} has {format_size(room)} in all; {TABLE_SIZE_ADVICE}"
        )


@contextmanager
def cpu_threads(products_per_step: int) -> Iterator[None]:
    """Limit PyTorch's threads, as too many slow a small step down and its default ignores a container's quota."""
    before = torch.get_num_threads()
    torch.set_num_threads(min(before, usable_cores(), 1 + products_per_step // _PRODUCTS_PER_THREAD))
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextmanager
def seeded(device: torch.device, seed: int) -> Iterator[None]:
    """Seed this device, and restore its random state afterwards. `torch.manual_seed` would seed them all."""
    generator = torch.default_generator
    if device.type == "cuda":
        torch.cuda.init()  # type: ignore[no-untyped-call]
        generator = torch.cuda.default_generators[device.index]
    before = generator.get_state()
    generator.manual_seed(seed)
    try:
        yield
    finally:
        generator.set_state(before)


def precision(device: torch.device, amp: bool) -> torch.autocast:
    return torch.autocast(
        device.type, torch.float16 if device.type == "cuda" else torch.bfloat16, enabled=amp
    )


def wait_for(device: torch.device) -> None:
    """Let queued work finish, before reading a clock."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)
