"""Refusing to generate more rows than the disk holds."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from clickprep_core.errors import InputError
from clickprep_core.machine import format_size
from clickprep_core.progress import log
from transcode.output.sink import Sink

_TRIAL_BYTES = 8 << 20
_SURE_PERCENT = 90  # of a size that was worked out from a trial


@dataclass(frozen=True)
class RowSize:
    most_bytes: int
    # Writes so many rows to a folder and returns their bytes. Without it, `most_bytes` is exact.
    write_trial: Callable[[Path, int], int] | None = None

    def require_space(self, rows: int, staging: Path, output: Sink) -> None:
        needed = surely_needed = rows * self.most_bytes
        free = shutil.disk_usage(staging).free
        if needed > free and self.write_trial and free > _TRIAL_BYTES:
            trial_rows = min(rows, max(_TRIAL_BYTES // self.most_bytes, 1))
            with tempfile.TemporaryDirectory(dir=staging) as folder:
                needed = self.write_trial(Path(folder), trial_rows) * rows // trial_rows
            surely_needed = needed * _SURE_PERCENT // 100
        if needed > free:
            message = (
                f"{output}: {rows:,} rows take about {format_size(needed)}, and {format_size(free)} is free"
            )
            if surely_needed > free:
                raise InputError(f"{message}; ask for fewer rows, or choose another disk")
            log.warning(message)
