"""The two shared stages that follow an engine's work: shuffle, and write."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from clickprep_core.checksum import Checksum
from clickprep_core.tasks import Runner, SharedItems, Stage
from preproc.logs.splits import split_ranges
from preproc.shuffle.host import Scattered, Shuffler, StoredPart
from preproc.shuffle.records import ShufflePlan
from preproc.work.receipts import ResumableTask, TaskFolder
from preproc.work.scratch import Scratch
from transcode.batch import SPLITS, Batch, MultiHot
from transcode.formats.files import Part, Piece, sync_pieces
from transcode.writer import DatasetWriter


@dataclass(frozen=True)
class Written:
    pieces: list[Piece]
    clicks: dict[str, int]  # per split
    zero_ids: NDArray[np.int64]  # [splits, slots], for slots without lists
    tallies: NDArray[np.int64]  # of the values
    runs: Sequence[Path]
    plan: ShufflePlan


def shuffle_and_write(
    parts: Sequence[StoredPart],
    shuffler: Shuffler,
    cuts: Sequence[int],
    writer: DatasetWriter,
    seed: int | None,
    runner: Runner,
    scratch: Scratch,
) -> Written:
    """Without a `seed`, train keeps the order of the input. A bucket begins at each position in `cuts`."""
    total = sum(writer.rows.values())
    slices, bucket_rows = shuffler.divide([part.rows for part in parts])
    groups = [parts[at] for at in slices]

    firsts = {split: own.start for split, own in split_ranges(writer.rows).items()}
    ranges = {
        part: (firsts[part.split] + part.start, firsts[part.split] + part.stop) for part in writer.parts
    }
    bounds = [bound for ends in ranges.values() for bound in _bucket_starts(*ends, bucket_rows)]
    shuffled_rows = 0 if seed is None else writer.rows["train"]
    plan = ShufflePlan(np.unique(np.array([*bounds, *cuts, total], np.int64)), shuffled_rows, seed or 0)

    tasks = scratch.tasks("shuffle", (partial(shuffler.scatter, group, plan) for group in groups))
    scatters = [partial(_scatter_and_release, task, group) for task, group in zip(tasks, groups, strict=True)]
    scattered = runner.run(Stage("shuffle", scatters, [sum(part.rows for part in group) for group in groups]))
    runs = SharedItems(path for each in scattered for path in each.runs)
    writes = [
        _WriteTask(shuffler, writer, part, runs, plan, ends, scratch.of_job("write", at))
        for at, (part, ends) in enumerate(ranges.items())
    ]
    written = runner.run(Stage("write", writes, [part.rows for part in ranges]))
    counts = np.zeros((len(SPLITS), 1 + len(writer.schema.slots)), np.int64)
    for part, (_, own) in zip(ranges, written, strict=True):
        counts[SPLITS.index(part.split)] += own
    clicks = dict(zip(SPLITS, counts[:, 0].tolist(), strict=True))
    pieces = [piece for own, _ in written for piece in own]
    tallies = np.sum([each.tallies for each in scattered], axis=0)
    return Written(pieces, clicks, counts[:, 1:], tallies, runs, plan)


def _scatter_and_release(scatter: ResumableTask[Scattered], parts: Sequence[StoredPart]) -> Scattered:
    scattered = scatter()
    for part in parts:
        part.release()
    return scattered


def _bucket_starts(start: int, stop: int, most_rows: int) -> list[int]:
    count = -(-(stop - start) // most_rows)
    return [start + (stop - start) * index // count for index in range(count)]


@dataclass(frozen=True)
class _WriteTask:
    shuffler: Shuffler
    writer: DatasetWriter
    part: Part
    runs: Sequence[Path]
    plan: ShufflePlan
    positions: tuple[int, int]
    folder: Path

    def __call__(self) -> tuple[list[Piece], NDArray[np.int64]]:
        """Give the part's pieces, and count its clicks and each slot's ids of 0.

        A receipt holds only while the staged bytes still match it.
        """
        has_receipt = self.folder.exists()
        pieces, counts = ResumableTask(self.folder, self._write)()
        if has_receipt and not all(map(self._is_intact, pieces)):
            return self._write(None)
        return pieces, counts

    def _write(self, _: TaskFolder | None) -> tuple[list[Piece], NDArray[np.int64]]:
        counts = np.zeros(1 + len(self.writer.schema.slots), np.int64)

        def batches() -> Iterator[Batch]:
            for batch in self.shuffler.gather(self.runs, self.plan, *self.positions):
                counts[0] += np.count_nonzero(batch.labels[:, 0])
                for at, ids in enumerate(batch.ids, 1):
                    counts[at] += 0 if isinstance(ids, MultiHot) else len(ids) - np.count_nonzero(ids)
                yield batch

        pieces = self.writer.write_part(self.part, batches())
        if self.writer.output.sync:
            sync_pieces(self.writer.staging, pieces)
        return pieces, counts

    def _is_intact(self, piece: Piece) -> bool:
        path = self.writer.staging / piece.name
        if not path.exists():
            return self.writer.output.holds(piece.name, piece.checksum)
        return Checksum.of_file(path, piece.offset, piece.checksum.size) == piece.checksum
