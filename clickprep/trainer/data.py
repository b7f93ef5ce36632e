"""A PyTorch dataset over any format that clickprep reads."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

import numpy as np
from torch import distributed
from torch.utils.data import IterableDataset, get_worker_info

from clickprep.trainer.batches import AnyBatch, batches_of
from clickprep_core.errors import InputError
from transcode.batch import Batch, Schema
from transcode.dataset import open_dataset

if TYPE_CHECKING:
    from clickprep.trainer.torchrec_batches import TorchRecBatches

_ROWS_PER_READ = 1 << 15
_ROWS_PER_SHUFFLED_READ = 1 << 17


class RowSource(Protocol):
    """The part of an opened dataset that loading needs."""

    @property
    def schema(self) -> Schema: ...
    @property
    def splits(self) -> Sequence[str]: ...
    def rows(self, split: str) -> int: ...
    def batches(self, split: str, batch_size: int, start: int, stop: int) -> Iterator[Batch]: ...


def rows_in(source: RowSource, split: str) -> int:
    return source.rows(split) if split in source.splits else 0


class TorchDataset(IterableDataset[AnyBatch]):
    """Whole batches of one split. Iterate over it, or give it to a DataLoader with `batch_size=None`.

    Ranks and DataLoader workers share out the rows, so that each row comes exactly once. All ranks get the
    same number of batches, as collective operations need. The ranks default to those of torch.distributed.
    """

    def __init__(
        self,
        dataset: str | Path | RowSource,
        split: str = "train",
        *,
        batch_size: int = 8192,
        start: int = 0,
        stop: int | None = None,
        shuffle: bool = False,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        prefetch: int = 2,
    ) -> None:
        self._source: RowSource = open_dataset(dataset) if isinstance(dataset, str | Path) else dataset
        if split not in self._source.splits:
            raise InputError(f"the dataset has no split {split!r}, only {', '.join(self._source.splits)}")
        in_group = distributed.is_available() and distributed.is_initialized()
        if rank is None and world_size is None:
            rank, world_size = (distributed.get_rank(), distributed.get_world_size()) if in_group else (0, 1)
        if rank is None or world_size is None or not 0 <= rank < world_size:
            raise InputError(
                f"rank {rank} of world_size {world_size}: give both, with 0 <= rank < world_size"
            )
        stop = self._source.rows(split) if stop is None else min(stop, self._source.rows(split))
        if batch_size < 1 or not 0 <= start <= stop:
            raise InputError(f"cannot make batches of {batch_size} from the rows {start} to {stop}")
        self.schema, self.split, self.batch_size = self._source.schema, split, batch_size
        self.start = start + (stop - start) * rank // world_size
        self.rows = start + (stop - start) * (rank + 1) // world_size - self.start  # of this rank
        self._batch_count = min(math.ceil((stop - start) / (world_size * batch_size)), self.rows)
        self._shuffle, self._seed, self._epoch, self._prefetch = shuffle, seed, 0, prefetch

    def __len__(self) -> int:
        """This rank's number of batches."""
        return self._batch_count

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch. With `shuffle`, each has its own order of batches."""
        self._epoch = epoch

    def for_torchrec(
        self, keys: Sequence[str] | None = None, *, float_labels: bool = False
    ) -> TorchRecBatches:
        """Give the same rows as TorchRec's `Batch`, with the ids in a `KeyedJaggedTensor` under `keys`."""
        try:
            from clickprep.trainer.torchrec_batches import TorchRecBatches
        except (ImportError, OSError) as error:  # OSError: FBGEMM's library does not match PyTorch
            raise InputError(
                f"TorchRec cannot be imported ({error}); pip install torchrec, "
                "with the build of fbgemm-gpu that matches your PyTorch"
            ) from error
        return TorchRecBatches(self, keys, float_labels)

    def __iter__(self) -> Iterator[AnyBatch]:
        worker = get_worker_info()
        index, workers = (worker.id, worker.num_workers) if worker else (0, 1)
        share = range(len(self) * index // workers, len(self) * (index + 1) // workers)
        groups = self._shuffled(share) if self._shuffle else self._read(share, _ROWS_PER_READ)
        for group in _prefetched(groups, self._prefetch) if self._prefetch > 0 else groups:
            yield from group

    def _shuffled(self, share: range) -> Iterator[list[AnyBatch]]:
        rng = np.random.default_rng([self._seed, self._epoch, self.start, share.start])
        span = math.ceil(_ROWS_PER_SHUFFLED_READ / self.batch_size)
        for first in rng.permutation(range(0, len(share), span)):
            for group in self._read(share[first : first + span], _ROWS_PER_SHUFFLED_READ):
                yield [group[index] for index in rng.permutation(len(group))]

    def _read(self, share: range, rows_per_read: int) -> Iterator[list[AnyBatch]]:
        """Read the batches of `share` in groups: a read for each small batch would be slow."""
        size = self.batch_size * math.ceil(rows_per_read / self.batch_size)
        start, stop = self._first_row(share.start), self._first_row(share.stop)
        # A last batch of one row is read apart, as it may have taken that row from the batch before it.
        ends_in_one_row = len(share) > 1 and self._first_row(share[-1]) == stop - 1
        for first, after in pairwise((start, stop - 1, stop) if ends_in_one_row else (start, stop)):
            for rows in self._source.batches(self.split, size, first, after):
                yield batches_of(rows, self.batch_size)

    def _first_row(self, batch: int) -> int:
        """Find where a batch starts. A row is left for each later batch, so all ranks get equally many."""
        return self.start + min(batch * self.batch_size, self.rows - (len(self) - batch))


def _prefetched(groups: Iterator[list[AnyBatch]], depth: int) -> Iterator[list[AnyBatch]]:
    """Read `depth` groups ahead, on a thread."""

    def following() -> list[AnyBatch]:
        return next(groups, [])

    with ThreadPoolExecutor(1) as reader:
        ahead = deque(reader.submit(following) for _ in range(depth))
        while group := ahead.popleft().result():
            ahead.append(reader.submit(following))
            yield group
