"""A sample of rows from all over a job's logs, read as the job will read them.

Small logs are read to their ends, so what is guessed from them does not depend on their form.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import to_arrow
from clickprep_core.errors import InputError
from preproc.features.settings import CRITEO_LIMIT
from preproc.logs.log import SAMPLED_ROWS, Log, Shard
from preproc.logs.raw_block import RawBlock

_MOST_VALUES = 1_500_000  # in all columns
MOST_BYTES = 8 << 20
_LIMITS_OF_SMALL_LOGS = {1000: 1, 20_000: 3}  # the frequency limit of logs with fewer than so many rows
_WIDEST_GAP = 1 / 4  # of the logs, between two stretches of a sample that counts as spread
_SCANNED_BYTES, _SCANNED_ROWS = 8 << 20, 1_000_000  # bytes as stored
_STRETCH_ROWS = 64  # of a scan
_ROWS_PER_PLACE = 1000  # of a log that is too large to scan
_FEW_MEMBERS = 4


@dataclass(frozen=True)
class RowSample:
    blocks: Sequence[RawBlock]  # in row order, with an array for each of the logs' wanted columns
    log_indexes: NDArray[np.intp]  # of each row
    is_whole: bool  # it has every good row
    is_spread: bool  # False if only the start of a log could be read, as of a large compressed one
    estimated_rows: int  # of the logs; exact if they are small
    error: InputError | None  # the first that reading met; the run itself will report it

    def __len__(self) -> int:
        return len(self.log_indexes)

    def read(self, function: Callable[[RawBlock], Any]) -> Any:
        """Join what `function` makes of each block, which are arrays of NumPy or Arrow. There must be rows."""
        parts = list(map(function, self.blocks))
        return np.concatenate(parts) if isinstance(parts[0], np.ndarray) else pa.concat_arrays(parts)

    def where(self, holds: Callable[[RawBlock], NDArray[np.bool_]]) -> RowSample:
        marks = list(map(holds, self.blocks))
        blocks = [_taken(block, np.flatnonzero(own)) for block, own in zip(self.blocks, marks, strict=True)]
        kept = self.log_indexes[np.concatenate(marks)] if marks else self.log_indexes
        return replace(self, blocks=[block for block in blocks if len(block)], log_indexes=kept)


class _Run(NamedTuple):
    """Sampled rows of one block."""

    block: RawBlock
    log_index: int
    ordinals: NDArray[np.intp]  # among the rows that were read


def sample_rows(
    logs: Sequence[Log], rows: int = SAMPLED_ROWS, scanned_bytes: int = _SCANNED_BYTES, workers: int = 1
) -> RowSample:
    """The logs want the same columns, in the same order. If they have at most `scanned_bytes`, all rows are read."""
    most_places, all_rows = rows // _ROWS_PER_PLACE, sum(log.estimated_rows for log in logs)
    rows = min(rows, _MOST_VALUES // len(logs[0].positions))
    is_small = sum(log.source.size for log in logs) <= scanned_bytes and all_rows <= _SCANNED_ROWS
    # Coming to a later member of a compressed tar archive means unpacking all before it.
    takes_members = is_small and len(logs) <= _FEW_MEMBERS
    quick = [at for at, log in enumerate(logs) if not at or not log.source.tar_compression or takes_members]
    places = np.linspace(0, len(quick) - 1, most_places).round().astype(int)
    shards = [Shard(logs[at], at) for at in sorted({quick[place] for place in places})]
    errors: list[InputError] = []
    if is_small or all_rows <= rows:
        runs, read_rows = _scan(shards, 2 * rows, errors)
        is_whole = len(shards) == len(logs) and read_rows == sum(len(run.block) for run in runs)
        all_rows, widest_gap = read_rows * len(logs) // len(shards), 0.0
    else:
        count = most_places // len(shards)
        stretches = [own for shard in shards for own in _stretches(shard, count, rows // len(shards))]
        budget = max(rows // len(stretches), 1), MOST_BYTES // len(stretches)
        with ThreadPoolExecutor(workers) as pool:
            parts = list(pool.map(lambda stretch: _first_rows(stretch, *budget), stretches))
        runs, errors = [run for own, _ in parts for run in own], [error for _, own in parts for error in own]
        is_whole, widest_gap = False, max(stretch.share for stretch in stretches) / len(shards)
    lengths = np.array([len(run.block) for run in runs], np.intp)
    return RowSample(
        blocks=list(_joined([run.block for run in runs])),
        log_indexes=np.repeat(np.array([run.log_index for run in runs], np.intp), lengths),
        is_whole=is_whole,
        is_spread=len(quick) == len(logs) and widest_gap <= _WIDEST_GAP,
        estimated_rows=all_rows,
        error=next(iter(errors), None),
    )


def _scan(shards: Sequence[Shard], rows: int, errors: list[InputError]) -> tuple[list[_Run], int]:
    """Read and count all rows. Whenever too many are kept, every second stretch of them is dropped."""
    runs, read_rows, stride = list[_Run](), 0, 1

    def thinned(run: _Run) -> list[_Run]:
        kept = np.flatnonzero(run.ordinals // _STRETCH_ROWS % stride == 0)
        return [_Run(_taken(run.block, kept), run.log_index, run.ordinals[kept])] if len(kept) else []

    def is_too_large() -> bool:
        blocks = [run.block for run in runs]
        return sum(map(len, blocks)) > rows or sum(map(_bytes_of, blocks)) > MOST_BYTES

    for shard in shards:
        for block in _blocks(shard, errors):
            runs += thinned(_Run(block, shard.log_index, np.arange(read_rows, read_rows + len(block))))
            read_rows += len(block)
            while stride * _STRETCH_ROWS < read_rows and is_too_large():
                stride *= 2
                runs = [own for run in runs for own in thinned(run)]
            while len(runs) > 1 and is_too_large():  # rows so long that not even one stretch fits
                runs.pop()
    return runs, read_rows


def _stretches(whole: Shard, count: int, rows: int) -> list[Shard]:
    """Give up to `count` evenly spread shards of about `rows` in all. Each has the `share` that it stands for."""
    extent = whole.log.reader.extent(whole.log.source)
    if (count := min(count, len(extent))) <= 1:
        return [whole]
    length = min(max(len(extent) * rows // max(whole.estimated_rows * count, 1), 1), len(extent) // count)
    starts = (extent.start + (len(extent) - length) * number // (count - 1) for number in range(count))
    return [
        replace(whole, start=at if at > extent.start else 0, stop=at + length, share=1 / count)
        for at in starts
    ]


def _first_rows(shard: Shard, rows: int, room: int) -> tuple[list[_Run], list[InputError]]:
    """Read up to `rows` rows and `room` bytes, but one row at least."""
    runs, errors = list[_Run](), list[InputError]()
    with closing(_blocks(replace(shard, log=replace(shard.log, max_rows=rows)), errors)) as blocks:
        for block in filter(len, blocks):
            row_bytes = max(_bytes_of(block) // len(block), 1)
            taken = np.arange(min(len(block), rows, max(room // row_bytes, 1)))
            runs.append(_Run(_taken(block, taken), shard.log_index, taken))
            rows, room = rows - len(taken), room - len(taken) * row_bytes
            if rows <= 0 or room < row_bytes:
                break
    return runs, errors


def _blocks(shard: Shard, errors: list[InputError]) -> Generator[RawBlock]:
    """Read up to any damage, or until there are too many bad rows. The run itself will report either."""
    bad_rows = 0
    try:
        with closing(shard.raw_blocks()) as blocks:
            for block in blocks:
                if block.faults and not errors and not shard.start:
                    errors.append(shard.error_at(block.faults[0].line, block.faults[0].reason))
                yield block
                if (bad_rows := bad_rows + len(block.faults)) > SAMPLED_ROWS:
                    return
    except InputError as error:
        errors.append(error)


def _bytes_of(block: RawBlock) -> int:
    return sum(array.nbytes for array in block.arrays)


def _taken(block: RawBlock, rows: NDArray[np.intp]) -> RawBlock:
    """Copy these rows, as the reader may reuse its buffers."""
    plain = block.with_arrays([array.take(to_arrow(rows)) for array in block.arrays], block.places)
    return replace(plain, lines=block.lines[rows], faults=[])


def _joined(blocks: Sequence[RawBlock]) -> Iterator[RawBlock]:
    """Join neighbours that are read alike, as every call on a block has its cost."""
    groups = itertools.groupby(blocks, lambda own: (own.rules, own.is_parsed, [a.type for a in own.arrays]))
    for _, group in groups:
        alike = list(group)
        arrays = list(map(pa.concat_arrays, zip(*(block.arrays for block in alike), strict=True)))
        yield replace(alike[0], arrays=arrays, lines=np.concatenate([block.lines for block in alike]))


def usual_limit(rows: float) -> int:
    """Give the default frequency limit of a user's own log. Criteo's would leave a small one no tokens."""
    return next((limit for most, limit in _LIMITS_OF_SMALL_LOGS.items() if rows < most), CRITEO_LIMIT)
