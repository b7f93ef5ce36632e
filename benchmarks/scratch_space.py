"""The scratch space that a job takes."""

from __future__ import annotations

import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.cases import Command

_SECONDS_BETWEEN_LOOKS = 0.05


def peak_scratch_bytes(command: Command, output: Path) -> int:
    scratch, peak = output.with_name("scratch"), 0
    with subprocess.Popen([*command, "--scratch", scratch], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, _bytes_in(scratch))
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    shutil.rmtree(output)
    return peak


def _bytes_in(folder: Path) -> int:
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(FileNotFoundError):
                total += Path(parent, name).stat().st_size
    return total
