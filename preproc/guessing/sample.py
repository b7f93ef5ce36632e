"""A sample of rows from all over a job's logs, read as the job will read them.

Small logs are read whole, so what is guessed from them does not depend on their form.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import to_arrow
from clickprep_core.errors import InputError
from preproc.features.settings import CRITEO_LIMIT
from preproc.logs.log import Log, Shard
from preproc.logs.raw_block import RawBlock

SAMPLED_ROWS = 32_000
_MOST_VALUES = 1_500_000  # in all columns
_MOST_BYTES = 24 << 20
_LIMITS_OF_SMALL_LOGS = {1000: 1, 20_000: 3}  # by the rows that they have fewer than
_STRETCHES = 32
_FEW_MEMBERS = 4
_WHOLE_FACTOR = 2  # logs of up to so many times the wanted rows are read whole; their size is only estimated


@dataclass(frozen=True)
class RowSample:
    blocks: Sequence[RawBlock]  # in row order, with an array for each of the logs' wanted columns
    log_indexes: NDArray[np.intp]  # of each row
    is_whole: bool  # it has every good row
    is_spread: bool  # False if only the start of a log could be read, as of a large compressed one
    estimated_rows: int  # of the logs; exact if it is whole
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


def sample_rows(logs: Sequence[Log], rows: int = SAMPLED_ROWS) -> RowSample:
    """The logs want the same columns, in the same order."""
    rows = min(rows, _MOST_VALUES // len(logs[0].positions))
    is_tiny = len(logs) <= _FEW_MEMBERS and sum(log.source.size for log in logs) < _MOST_BYTES / _FEW_MEMBERS
    # Coming to a later member of a compressed tar archive means unpacking all before it.
    quick = [at for at, log in enumerate(logs) if not at or not log.source.tar_compression or is_tiny]
    chosen = sorted({quick[at] for at in np.linspace(0, len(quick) - 1, _STRETCHES).round().astype(int)})
    is_small = sum(logs[at].estimated_rows for at in chosen) <= _WHOLE_FACTOR * rows
    if is_small:
        shards, most_rows = [Shard(logs[at], at) for at in chosen], 2 * _WHOLE_FACTOR * rows
    else:
        count = _STRETCHES // len(chosen)
        shards = [own for at in chosen for own in _stretches(Shard(logs[at], at), count, rows // len(chosen))]
        most_rows = max(rows // len(shards), 1)
    blocks, indexes, errors, cut_short = list[RawBlock](), list[int](), list[InputError](), list[Shard]()
    for shard in shards:
        try:
            own, is_complete = _read(shard, most_rows, _MOST_BYTES // len(shards), errors)
        except InputError as error:
            own, is_complete = [], False
            errors.append(error)
        blocks += own
        indexes += [shard.log_index] * sum(map(len, own))
        cut_short += [] if is_complete else [shard]
    is_whole = is_small and len(chosen) == len(logs) and not cut_short
    only_start = [shard for shard in cut_short if shard.share * _STRETCHES > 8 * len(chosen)]
    is_spread = not only_start and len(quick) == len(logs)
    all_rows = len(indexes) if is_whole else sum(log.estimated_rows for log in logs)
    return RowSample(
        list(_joined(blocks)),
        np.array(indexes, np.intp),
        is_whole,
        is_spread,
        all_rows,
        next(iter(errors), None),
    )


def _stretches(whole: Shard, count: int, rows: int) -> list[Shard]:
    """Give up to `count` evenly spread shards of about `rows` in all. Each has the `share` that it stands for."""
    extent = whole.log.reader.extent(whole.log.source)
    if (count := min(count, len(extent))) <= 1:
        return [whole]
    length = min(max(len(extent) * rows // max(whole.estimated_rows * count, 1), 1), len(extent) // count)
    starts = (extent.start + (len(extent) - length) * number // (count - 1) for number in range(count))
    return [
        replace(whole, start=0 if start == extent.start else start, stop=start + length, share=1 / count)
        for start in starts
    ]


def _read(shard: Shard, rows: int, room: int, errors: list[InputError]) -> tuple[list[RawBlock], bool]:
    """Read up to so many rows and bytes. Also tells whether those were all."""
    kept: list[RawBlock] = []
    with closing(shard.raw_blocks()) as blocks:
        for block in blocks:
            if block.faults and not errors and not shard.start:
                errors.append(shard.error_at(block.faults[0].line, block.faults[0].reason))
            row_bytes = sum(array.nbytes for array in block.arrays) / max(len(block), 1)
            taken = min(len(block), rows, max(int(room / max(row_bytes, 1)), not kept))
            kept += [_taken(block, np.arange(taken))] if taken else []
            rows, room = rows - taken, room - int(taken * row_bytes)
            if taken < len(block) or len(block.faults) > rows:
                return kept, False
    return kept, True


def _taken(block: RawBlock, rows: NDArray[np.intp]) -> RawBlock:
    """A copy, as the reader may reuse its buffers."""
    plain = block.with_arrays([array.take(to_arrow(rows)) for array in block.arrays], block.places)
    return replace(plain, lines=block.lines[rows], faults=[])


def _joined(blocks: Sequence[RawBlock]) -> Iterator[RawBlock]:
    """Join neighbours that are read alike, as every call on a block has its cost."""
    for _, group in itertools.groupby(
        blocks, lambda own: (own.rules, own.is_parsed, [a.type for a in own.arrays])
    ):
        alike = list(group)
        arrays = list(map(pa.concat_arrays, zip(*(block.arrays for block in alike), strict=True)))
        yield replace(alike[0], arrays=arrays, lines=np.concatenate([block.lines for block in alike]))


def usual_limit(rows: float) -> int:
    """Give the default frequency limit of a user's own log. Criteo's would leave a small one no tokens."""
    return next((limit for most, limit in _LIMITS_OF_SMALL_LOGS.items() if rows < most), CRITEO_LIMIT)
