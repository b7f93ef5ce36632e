"""The Python tasks of the SQL plans, and the files that they read."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from clickprep_core.arrow_arrays import to_numpy
from preproc.engines.clean_parquet import convert_shard
from preproc.features.fused import FusedPlan
from preproc.shuffle.host import EncodedRows
from preproc.work.files import parquet_batches
from preproc.work.receipts import TaskFolder, release
from preproc.work.stages import ShardResult, TokenShard

_BATCH_FIELDS = 1 << 20
_BATCH_TOKENS = 1 << 16
_TEXT_BLOCK_BYTES = 1 << 20


def convert(
    shards: dict[int, TokenShard], numbers: int, tokens: int, task: TaskFolder
) -> dict[int, ShardResult]:
    """Rewrite each shard as <its key>.parquet."""
    return {
        piece: ShardResult(shard, convert_shard(shard, numbers, tokens, task.draft, str(piece)), task.final)
        for piece, shard in shards.items()
    }


def count_crlf(path: Path, start: int, size: int) -> int:
    """The CRLFs that begin in `size` bytes from `start`."""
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
