"""Where arrays wait between stages: on a device while there is room, and otherwise in scratch.

An array has the same name in both tiers, the path that its file has or would have. A task that leaves one on a
device is volatile, and a resumed run repeats it. That needs the task's own inputs, and those in scratch may have
been released by then. So an array that was made from scratch goes to scratch.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from preproc.engines.torch.devices import Device, Devices
from preproc.work.files import read_into
from preproc.work.receipts import TaskFolder, release


@dataclass(frozen=True)
class Stored:
    """Items start:stop of a flat array in the store."""

    path: Path
    item_bytes: int
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def cut(self, start: int, stop: int) -> Stored:
        return Stored(self.path, self.item_bytes, self.start + start, self.start + stop)

    @property
    def bytes(self) -> slice:
        return slice(self.item_bytes * self.start, self.item_bytes * self.stop)


class Store:
    def __init__(self, devices: Devices) -> None:
        self.devices = devices
        self._held: dict[Path, tuple[Device, Tensor]] = {}
        self._room = dict.fromkeys(devices.all, devices.budget.store_bytes)
        self._lock = threading.Lock()

    def put(
        self, tensor: Tensor, name: str, device: Device, task: TaskFolder, made_from: Iterable[Stored] = ()
    ) -> Stored:
        """Store a copy. Only arrays that will be released need be named in `made_from`."""
        stored = Stored(task.final / name, tensor.element_size(), 0, tensor.numel())
        if not stored:
            return stored
        can_be_remade = all(self.keeper(each) for each in made_from if each)
        if can_be_remade and (keeper := self._reserve(tensor.nbytes, device)):
            self._held[stored.path] = keeper, keeper.empty(tensor.nbytes).copy_(keeper.fetch(tensor, device))
            task.is_volatile = True
        else:
            with task.create(name) as append:
                for piece in device.download(tensor):
                    append(piece)
        return stored

    def keeper(self, array: Stored) -> Device | None:
        """None if it is in scratch."""
        return self._held[array.path][0] if array.path in self._held else None

    def load(self, arrays: Sequence[Stored], dtype: torch.dtype, device: Device) -> Tensor:
        """Join copies of the arrays on `device`. Those that lie in one place are moved together."""
        arrays = [each for each in arrays if each]
        by_keeper: dict[Device | None, dict[int, Stored]] = defaultdict(dict)
        for at, each in enumerate(arrays):
            by_keeper[self.keeper(each)][at] = each
        if len(by_keeper) < 2:
            return self._join(arrays, device).view(dtype)
        pieces: dict[int, Tensor] = {}
        for own in by_keeper.values():
            sizes = [len(each) * each.item_bytes for each in own.values()]
            pieces |= zip(own, self._join(list(own.values()), device).split_with_sizes(sizes), strict=True)
        return torch.cat([pieces[at] for at in range(len(pieces))]).view(dtype)

    def release(self, arrays: Iterable[Stored]) -> None:
        """Free the whole arrays that these are part of."""
        for path in {each.path for each in arrays if each}:
            if path not in self._held:
                release(path)
                continue
            keeper, tensor = self._held.pop(path)
            with self._lock:
                self._room[keeper] += tensor.nbytes

    def close(self) -> None:
        self._held.clear()

    def _join(self, arrays: Sequence[Stored], device: Device) -> Tensor:
        """Give the bytes of arrays that all lie in one place."""
        if not arrays:
            return device.empty(0)
        if (keeper := self.keeper(arrays[0])) is None:
            return _read_files(arrays, device)
        return device.fetch(torch.cat([self._held[each.path][1][each.bytes] for each in arrays]), keeper)

    def _reserve(self, size: int, preferred: Device) -> Device | None:
        with self._lock:
            for device in (preferred, *self.devices.all):
                if size <= self._room[device]:
                    self._room[device] -= size
                    return device
        return None


def _read_files(arrays: Sequence[Stored], device: Device) -> Tensor:
    uploaded, filled = [], 0
    with device.ring.buffer() as buffer:
        for each in arrays:
            for start in range(each.bytes.start, each.bytes.stop, len(buffer)):
                size = min(len(buffer), each.bytes.stop - start)
                if filled + size > len(buffer):
                    uploaded.append(device.upload(buffer[:filled]))
                    filled = 0
                filled += len(read_into(each.path, start, buffer[filled : filled + size]))
        return torch.cat([*uploaded, device.upload(buffer[:filled])])
