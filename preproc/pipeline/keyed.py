"""The keyed stages, which give steps the other rows of their key:

partition  writes what each scan needs of the rows, ordered by ranges of the key's hash
scan       takes one partition at a time, and writes the answers ordered by the rows that they are for
state      joins what the partitions have left of their keys into the dataset's files

A partition that does not fit in memory, as with one very frequent key, is scanned in slices of time.
"""

from __future__ import annotations

import itertools
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import INTEGER_ENCODING, batch_of, rebatched, to_arrow, to_numpy
from clickprep_core.checksum import Checksum
from clickprep_core.tasks import SharedItems, Stage, heartbeat
from clickprep_core.text.arrow_keys import arrow_tokens
from clickprep_core.xxh64 import xxh64
from preproc.features.steps.keyed import Events
from preproc.lookup.keyed_rows import COUNT, KEY, TIME, VALUE
from preproc.pipeline.pieces import INPUT_ORDER, Segment, group_segments
from preproc.pipeline.records import KeyedFile
from preproc.pipeline.scans import (
    ORDINAL,
    AnswerWriter,
    PastScan,
    Scan,
    ScanAnswers,
    SortedRows,
    answer_buckets,
)
from preproc.shuffle.records import ShufflePlan
from preproc.vocabulary.saved import SavedTransform
from preproc.vocabulary.table import TokenTables
from preproc.work.arena import Arena
from preproc.work.files import parquet_batches
from preproc.work.receipts import TaskFolder, release
from preproc.work.runs import Bucket, Runs, RunWriter, sorted_by_bucket
from preproc.work.sizing import Sizing, group_by_size
from preproc.work.stages import Stages

_COPIES = 8  # of a partition's rows that a task holds at once, as they are sorted and answered
_ROW_BYTES, _FEATURE_BYTES = 40, 12  # as a rule, of a partition's row and of each feature in it
_SAMPLES_PER_SLICE = 64
_STATE_ROWS = 1 << 17  # in a row group


@dataclass(frozen=True)
class _Partitioned:
    runs: list[Path]
    value_bytes: list[int]  # of each feature


@dataclass(frozen=True)
class _Scanned:
    answers: list[Path]
    states: list[Path]  # of each feature: an Arrow stream in the order of the keys' hashes
    keys: list[int]


def run_scans(
    scans: Sequence[Scan],
    segments: Sequence[Segment],
    dropped: Sequence[Segment],
    state_files: Mapping[tuple[str, int], str],
    saved: SavedTransform | None,
    stages: Stages,
    staging: Path,
) -> tuple[list[ScanAnswers], list[KeyedFile]]:
    """Answer the rows of `segments`. A past also sees the `dropped` ones, and every scan starts from a saved state."""
    sizing, everything = stages.sizing, [*segments, *dropped]
    groups, rows = group_segments(everything, sizing.next_task_rows), sum(each.rows for each in everything)
    old_rows = {each["file"]: each["events"] for each in saved.manifest.statistics["state"]} if saved else {}
    # These lists have an entry for each scan: its features' state files, and its number of partitions.
    files = [[state_files[each.feature.name, each.stop] for each in scan.features] for scan in scans]
    counts = [
        _partition_count(rows + sum(old_rows.get(name, 0) for name in own), len(own), sizing) for own in files
    ]

    partitionings: list[list[Any]] = [[partial(_partition, scans, counts, sizing, group) for group in groups]]
    partitionings += [
        [partial(_partition_state, saved.folder / name, count, sizing) for name in names] if saved else []
        for names, count in zip(files, counts, strict=True)
    ]
    partitioned, *old_states = stages.run("partition", partitionings)
    by_scan: list[Sequence[_Partitioned]] = list(zip(*partitioned, strict=True))

    list_bytes = 0
    for scan, results in zip(scans, by_scan, strict=True):
        item_bytes = np.sum([each.value_bytes for each in results], axis=0) // rows + 1
        list_bytes += int(np.dot(scan.list_sizes, item_bytes + 8))
    buckets, works = answer_buckets(segments, list_bytes, sizing), []
    for scan, count, results, old in zip(scans, counts, by_scan, old_states, strict=True):
        runs = Runs(SharedItems(path for each in results for path in each.runs), count)
        states = [Runs(paths, count) if paths else None for paths in old or [[]] * len(scan.features)]
        ranges = group_by_size([1] * count, max(count // len(groups), 1))
        works.append([partial(_scan, scan, runs, states, range(count)[at], buckets, sizing) for at in ranges])
    scanned = stages.run("scan", works)
    release(*(path for results in by_scan for each in results for path in each.runs))

    answers, writes = [], []
    for scan, names, done in zip(scans, files, scanned, strict=True):
        paths = [path for each in done for path in each.answers]
        answers.append(ScanAnswers(scan, Runs(paths, buckets.buckets), buckets))
        for at, name in enumerate(names):
            parts, keys = [each.states[at] for each in done], sum(each.keys[at] for each in done)
            writes.append(partial(_write_state, parts, keys, staging, name))
    return answers, stages.runner.run(Stage.evenly("state", writes, "tasks"))


def _partition_count(rows: int, features: int, sizing: Sizing) -> int:
    size = rows * (_ROW_BYTES + _FEATURE_BYTES * features)
    runs = size // sizing.run_bytes(size, _COPIES) + 1
    partition_bytes = sizing.gathered_bytes(runs, 2 * _COPIES)  # half of what fits, as keys are uneven
    return -(-size // partition_bytes)


def _partitions_of(keys: pa.Array, count: int) -> NDArray[np.int32]:
    """A later partition has higher hashes, so the state's order does not depend on how many there are."""
    return ((_hashes(keys) >> np.uint64(32)) * np.uint64(count) >> np.uint64(32)).astype(np.int32)


def _hashes(keys: pa.Array) -> NDArray[np.uint64]:
    return xxh64(keys, 0).view(np.uint64)


def _partition(
    scans: Sequence[Scan],
    counts: Sequence[int],
    sizing: Sizing,
    segments: Sequence[Segment],
    task: TaskFolder,
) -> list[_Partitioned]:
    room = sizing.working_bytes // (_COPIES + len(scans))
    writers = [RunWriter(task, f"rows-{at}", count, room) for at, count in enumerate(counts)]
    value_bytes = [[0] * len(scan.features) for scan in scans]
    for segment in segments:
        for batch, ordinals in segment.with_ordinals():
            for scan, writer, count, sizes in zip(scans, writers, counts, value_bytes, strict=True):
                if segment.split or isinstance(scan, PastScan):
                    rows = batch_of(scan.rows(batch, segment, ordinals) | {ORDINAL: ordinals})
                    writer.add(rows, _partitions_of(rows[KEY], count))
                    sizes[:] = [size + rows[f"value {at}"].nbytes for at, size in enumerate(sizes)]
    return [_Partitioned(writer.finish(), sizes) for writer, sizes in zip(writers, value_bytes, strict=True)]


def _partition_state(path: Path, count: int, sizing: Sizing, task: TaskFolder) -> list[Path]:
    writer = RunWriter(task, "state", count, sizing.working_bytes // _COPIES)
    for batch in parquet_batches(path):
        writer.add(batch, _partitions_of(batch[KEY], count))
        heartbeat()
    return writer.finish()


class _KeyNumbers:
    """Numbers a partition's keys from 1, in the order in which they come. A missing key is 0."""

    def __init__(self) -> None:
        self._tables = TokenTables.of_chunk(Arena.of_thread("scan"), 1)

    def of(self, tokens: pa.Array) -> NDArray[np.int32]:
        return self._tables.numbers_of(tokens, 0)

    def events(self, state: pa.RecordBatch) -> Events:
        events = Events(self.of(state[KEY]), to_numpy(state[TIME]), state[VALUE], to_numpy(state[COUNT]))
        return events.by_key()

    def stored(self, states: Sequence[Events]) -> Iterator[tuple[pa.RecordBatch, int]]:
        """Give each state in the order of its keys' hashes, and how many keys it has."""
        [table] = self._tables.columns
        tokens = arrow_tokens(table.keys, table.text)
        places = np.empty(len(tokens), np.int32)
        places[np.argsort(_hashes(tokens))] = np.arange(len(tokens), dtype=np.int32)
        for state in states:
            order, starts = sorted_by_bucket(places.take(state.keys), len(tokens))
            yield _as_batch(state.taken(order), tokens), int(np.count_nonzero(np.diff(starts)))


def _as_batch(events: Events, tokens: pa.Array) -> pa.RecordBatch:
    keys = tokens.take(to_arrow(events.keys))
    return batch_of({KEY: keys, TIME: events.times, VALUE: events.values, COUNT: events.counts})


def _scan(
    scan: Scan,
    rows: Runs,
    states: Sequence[Runs | None],
    partitions: range,
    buckets: ShufflePlan,
    sizing: Sizing,
    task: TaskFolder,
) -> _Scanned:
    empty = [Events.none(scan.value_type(each)) for each in scan.features]
    old = [runs.read(partitions) if runs else None for runs in states]
    answers, keys = AnswerWriter(task, buckets, sizing.working_bytes // _COPIES), [0] * len(empty)
    names = [f"state-{at}" for at in range(len(empty))]
    with ExitStack() as stack:
        appends = [stack.enter_context(task.create(name)) for name in names]
        for append, none in zip(appends, empty, strict=True):
            append(_as_batch(none, pa.nulls(0, pa.string())).schema.serialize())
        for partition in rows.read(partitions):
            numbers = _KeyNumbers()
            own = [
                numbers.events(next(each).whole()) if each else none
                for each, none in zip(old, empty, strict=True)
            ]
            slices = _slices_of_time(partition, sizing.working_bytes // _COPIES, task)
            for found in scan.run(partial(_sorted, slices, numbers, any(scan.list_sizes)), own):
                answers.add(found)
                heartbeat()
            for at, (batch, count) in enumerate(numbers.stored(own)):
                appends[at](batch.serialize())
                keys[at] += count
    shutil.rmtree(task.draft / "slices", ignore_errors=True)
    return _Scanned(answers.finish(), [task.final / name for name in names], keys)


def _sorted(slices: Sequence[Bucket], numbers: _KeyNumbers, by_input_order: bool) -> Iterator[SortedRows]:
    for batch in (each.whole() for each in slices if each.spans):
        yield SortedRows.of(batch, numbers.of(batch[KEY]), by_input_order)


def _slices_of_time(partition: Bucket, room: int, task: TaskFolder) -> list[Bucket]:
    """Write a partition that takes more than `room` again, in slices that do not. Equal times go by input order."""
    if (count := -(-partition.size // room)) <= 1:
        return [partition]

    def places(batch: pa.RecordBatch) -> NDArray[np.complex128]:
        """NumPy orders complex numbers as pairs. A time has come from a float64, so it fits in one."""
        return np.asarray(to_numpy(batch[TIME]) + 1j * to_numpy(batch[INPUT_ORDER]))

    stride = max(room // (_SAMPLES_PER_SLICE * _ROW_BYTES), 1)
    sample = np.sort(np.concatenate([places(batch[::stride]) for batch in partition]))
    bounds = sample[np.arange(1, count) * len(sample) // count]
    (task.draft / "slices").mkdir(exist_ok=True)
    writer = RunWriter(task, "slices/rows", count, room)
    for batch in partition:
        writer.add(batch, np.searchsorted(bounds, places(batch), "right").astype(np.int32))
        heartbeat()
    drafts = [task.draft / path.relative_to(task.final) for path in writer.finish()]
    return list(Runs(drafts, count).read(range(count)))


def _write_state(parts: Sequence[Path], keys: int, staging: Path, name: str) -> KeyedFile:
    def batches() -> Iterator[pa.RecordBatch]:
        for path in parts:
            with pa.OSFile(str(path)) as file:
                yield from pa.ipc.open_stream(file)

    with pa.OSFile(str(parts[0])) as file:
        schema = pa.ipc.open_stream(file).schema
    return write_keyed_file(staging, name, keys, schema, batches())


def write_keyed_file(
    staging: Path, name: str, keys: int, schema: pa.Schema, batches: Iterator[pa.RecordBatch]
) -> KeyedFile:
    """Row groups have a fixed size, so the bytes depend on the rows alone."""
    path = staging / name
    path.parent.mkdir(exist_ok=True)
    encodings, rows = {column: INTEGER_ENCODING for column in (TIME, COUNT) if column in schema.names}, 0
    with pq.ParquetWriter(
        path, schema, use_dictionary=False, write_statistics=False, column_encoding=encodings
    ) as writer:
        for batch in rebatched(batches, itertools.repeat(_STATE_ROWS)):
            writer.write_table(pa.Table.from_batches([batch]))
            rows += len(batch)
            heartbeat()
    return KeyedFile(name, keys, rows, Checksum.of_file(path))
