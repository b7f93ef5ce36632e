"""Writing generated text files, for `prepare` to read."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from clickprep.synthetic.publication import Generated
from clickprep.synthetic.rows import Histogram, empty_histogram
from clickprep_core.checksum import Checksum
from clickprep_core.durable import sync_file
from clickprep_core.tasks import Stage, heartbeat, run_on_threads
from transcode.output.sink import Sink


class Lines(NamedTuple):
    text: Any  # a buffer, which the next block may reuse
    rows: int
    histogram: Histogram


class RawFile(NamedTuple):
    name: str
    rows: int
    blocks: Callable[[], Iterable[Lines]]


def write_raw_files(folder: Path, files: Sequence[RawFile], workers: int, output: Sink) -> Generated:
    """One thread writes each file, and offers it to `output` when it is whole."""

    def write(raw: RawFile) -> tuple[Checksum, Histogram]:
        checksum, histogram = Checksum(), empty_histogram()
        with (folder / raw.name).open("wb") as file:
            for lines in raw.blocks():
                file.write(lines.text)
                checksum = checksum.extended(lines.text)
                histogram += lines.histogram
                heartbeat(lines.rows)
        if output.sync:
            sync_file(folder / raw.name)
        output.offer(raw.name, checksum)
        return checksum, histogram

    stage = Stage("generate", [partial(write, raw) for raw in files], [raw.rows for raw in files])
    checksums, histograms = zip(*run_on_threads(stage, workers), strict=True)
    names = [raw.name for raw in files]
    return dict(zip(names, checksums, strict=True)), dict(zip(names, histograms, strict=True))
