"""How much disk a job needs, and whether it is there."""

from __future__ import annotations

import shutil
from dataclasses import dataclass
from pathlib import Path

from clickprep_core.errors import InputError
from clickprep_core.machine import format_size
from clickprep_core.progress import log
from preproc.job import Job
from preproc.logs.unpacking import copied_bytes

_COPIED_FIELD_BYTES = 7
_PLAINLY_SHORT = 0.5  # of the estimate; vocabularies and compression ratios are not known in advance


@dataclass(frozen=True)
class DiskNeed:
    scratch: int
    output: int

    @classmethod
    def estimate(cls, job: Job, copies_logs: bool, output_row_bytes: int) -> DiskNeed:
        """For logs like Criteo's, where ids and dictionaries come to about 4 bytes a token."""
        rows = sum(each.estimated_rows for each in job.logs)
        row_bytes = 4 + job.features.value_bytes + 4 * job.token_count
        if copies_logs:
            row_bytes += _COPIED_FIELD_BYTES * job.field_count
        return cls(rows * row_bytes + copied_bytes(job.logs), rows * output_row_bytes)

    @classmethod
    def estimate_derived(cls, job: Job, values: int, output_row_bytes: int) -> DiskNeed:
        """Derived rows take about 12 bytes a value, their ids 4 and the shuffle's runs 4. Lists may take more."""
        rows = sum(each.estimated_rows for each in job.logs)
        return cls(rows * 20 * values + copied_bytes(job.logs), rows * min(output_row_bytes, 8 * values))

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
