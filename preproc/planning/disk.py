"""How much disk a job needs, and whether it is there."""

from __future__ import annotations

import shutil
from dataclasses import dataclass
from pathlib import Path

from clickprep_core.errors import InputError
from clickprep_core.machine import format_size
from clickprep_core.progress import log

_PLAINLY_SHORT = 0.5  # of the estimate; vocabularies and compression ratios are not known in advance


@dataclass(frozen=True)
class DiskNeed:
    scratch: int
    output: int

    def check(self, scratch: Path, staging: Path) -> None:
        """What an earlier run left in these folders counts as available."""
        needs = [([scratch], self.scratch), ([staging], self.output)]
        if _existing(scratch).stat().st_dev == _existing(staging).stat().st_dev:
            needs = [([staging, scratch], self.scratch + self.output)]
        for folders, need in needs:
            available = free_bytes(folders[0])
            if available < need:
                available += sum(
                    f.stat().st_size for folder in folders for f in folder.rglob("*") if f.is_file()
                )
            message = (
                f"the job needs about {format_size(need)} on the disk of {_existing(folders[0])}, which has "
                f"{format_size(available)} free; make room, or point --scratch or -o at another disk"
            )
            if available < _PLAINLY_SHORT * need:
                raise InputError(message)
            if available < need:
                log.warning(message)


def free_bytes(path: Path) -> int:
    return shutil.disk_usage(_existing(path)).free


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())
