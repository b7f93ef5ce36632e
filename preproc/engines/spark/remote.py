"""What runs in an executor's Python worker: batches of a stage's tasks, and the SQL plans' own tasks.

Spark has no way to tell a running Python task anything, so the stage has a folder in scratch. A task that
fails leaves its number there, and later tasks give up. When the driver removes the folder, all give up.
"""

from __future__ import annotations

import gc
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from zipimport import zipimporter

import numpy as np
import pyarrow as pa

from clickprep_core.arrow_arrays import to_numpy
from clickprep_core.errors import ClickprepError
from clickprep_core.tasks import Result, send_heartbeats_to, throttled
from preproc.engines.clean_parquet import convert_shard
from preproc.features.fused import FusedPlan
from preproc.shuffle.host import EncodedRows
from preproc.work.files import parquet_batches
from preproc.work.receipts import TaskFolder, release
from preproc.work.stages import ShardResult, TokenShard

_BATCH_FIELDS = 1 << 20
_BATCH_TOKENS = 1 << 16
_TEXT_BLOCK_BYTES = 1 << 20


def run_batch(
    tasks: Sequence[Callable[[], Result]], batch: range, folder: Path, failures: Path
) -> tuple[list[Result], Exception | None]:
    """Run in the driver's `folder`, for relative paths. A user's error is returned, so Spark does not retry it."""
    with suppress(OSError):
        os.chdir(folder)
    results = []
    try:
        for index in batch:
            check = partial(_require_wanted, failures, index)
            check()
            send_heartbeats_to(throttled(check))
            results.append(tasks[index]())
    except CancelledError:
        return [], ClickprepError(f"a Spark task was stopped, as {failures} is gone or cannot be seen")
    except (ClickprepError, OSError) as error:
        with suppress(OSError):  # the disk may be full, and the later tasks then fail by themselves
            (failures / str(index)).touch()
        return [], error
    finally:
        send_heartbeats_to(lambda done: None)
        _forget_zip_importers()
        _freeze_modules()
    return results, None


def _require_wanted(failures: Path, index: int, done: int = 0) -> None:
    failed = [int(file.name) for file in failures.glob("[0-9]*")]
    if not failures.exists() or any(other < index for other in failed):
        raise CancelledError


def _forget_zip_importers() -> None:
    """Before every task, PySpark 3 has each of these reread its archive, which outlasts a small task."""
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimporter):
            del sys.path_importer_cache[path]


@cache
def _freeze_modules() -> None:
    """PySpark collects garbage after every task. Once is enough for the objects of Numba and Arrow."""
    gc.collect()
    gc.freeze()


def convert(
    shards: dict[int, TokenShard], numbers: int, tokens: int, task: TaskFolder
) -> dict[int, ShardResult]:
    """Rewrite each shard as <its key>.parquet."""
    return {
        piece: ShardResult(shard, convert_shard(shard, numbers, tokens, task.draft, str(piece)), task.final)
        for piece, shard in shards.items()
    }


def count_crlf(path: Path, start: int, size: int) -> int:
    """Count the CRLFs that begin in `size` bytes from `start`."""
    count = 0
    with path.open("rb", buffering=0) as file:
        for at in range(start, start + size, _TEXT_BLOCK_BYTES):
            # One byte more, for a pair that straddles two blocks.
            block = os.pread(file.fileno(), min(_TEXT_BLOCK_BYTES, start + size - at) + 1, at)
            count += block.count(b"\r\n")
    return count


@dataclass(frozen=True)
class EncodedFile:
    """Parquet without nulls: the ordinal, the raw numbers, then ids."""

    path: Path
    rows: int
    features: FusedPlan
    token_count: int

    def read(self) -> Iterator[EncodedRows]:
        count = self.features.number_count
        for batch in parquet_batches(self.path, None, _BATCH_FIELDS // (16 + count + self.token_count)):
            ordinals, *columns = map(to_numpy, batch.columns)
            ids = np.array(columns[count:], np.int32).reshape(self.token_count, len(batch))
            yield EncodedRows(ordinals, self.features.values_of_columns(columns[:count], len(batch)), ids)

    def release(self) -> None:
        release(self.path)


@dataclass(frozen=True)
class KeptTokens:
    """The tokens and counts at positions [start, stop) of each ranked file."""

    ranges: Sequence[tuple[Path, int, int]]

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for path, start, stop in self.ranges:
            for batch in parquet_batches(path, ["position", "token", "count"], _BATCH_TOKENS):
                first = int(to_numpy(batch.column(0))[0])
                if first >= stop:
                    break
                if first + len(batch) > start:
                    yield batch.select(["token", "count"])[max(start - first, 0) : stop - first]
