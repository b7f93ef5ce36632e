"""Unpacking logs ahead of the tasks that read them, as decompression cannot be cut into parallel tasks."""

from __future__ import annotations

import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from clickprep_core.location import Location
from clickprep_core.tasks import Runner, Stage, heartbeat
from clickprep_core.text.archives import Copy, Entry, copy_stream
from clickprep_core.text.source import Source
from preproc.logs.log import Log, Shard
from preproc.work.receipts import ResumableTask, TaskFolder
from preproc.work.scratch import Scratch

# How much of a member to copy for a trial with --max-rows: ample for its rows, and for reading ahead.
_TRIAL_FIELD_BYTES, _TRIAL_SPARE_BYTES = 64, 16 << 20

_Wanted = list[tuple[Entry, int]]  # an archive's members in its order, with how many bytes of each


@contextmanager
def unpacking(
    shards: Sequence[Shard], runner: Runner, scratch: Scratch
) -> Iterator[Callable[[Shard], Shard]]:
    """Yield a function that makes any of `shards` quicker to read, for as long as the body lasts.

    Each compressed tar is unpacked once, into scratch. A compressed file that is more than one slot's share
    of the rows gets a second thread, which only decompresses.
    """
    archives = _wanted_members(shard.log for shard in shards)
    folder = scratch.root / "unpacked"  # no later run keeps it, so the copies need no checking
    tasks = [
        ResumableTask(folder / str(number), partial(_copy_members, *archive))
        for number, archive in enumerate(archives.values())
    ]
    sizes = [wanted[-1][0].offset + wanted[-1][1] for _, wanted in archives.values()]
    fair_rows = sum(shard.estimated_rows for shard in shards) / runner.slots

    def with_unpacked_source(shard: Shard) -> Shard:
        source, layers = shard.log.source, shard.log.source.packing
        if source.entry and (copy := copies.get(source.location, {}).get(source.entry.offset)):
            source = replace(source, entry=replace(source.entry, copy=copy))
            layers = layers[len(source.tar_compression) :]
        if set(layers) - {"tar", "parquet"} and runner.slots > 1 and shard.estimated_rows > fair_rows:
            source = replace(source, unpacks_ahead=True)
        return replace(shard, log=replace(shard.log, source=source))

    try:
        copied = runner.run(Stage("unpack", tasks, sizes, "B")) if tasks else []
        copies = dict(zip(archives, copied, strict=True))
        yield with_unpacked_source
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def copied_bytes(logs: Iterable[Log]) -> int:
    """Add up the scratch that `unpacking` takes."""
    return sum(size for _, wanted in _wanted_members(logs).values() for _, size in wanted)


def _wanted_members(logs: Iterable[Log]) -> dict[Location, tuple[Source, _Wanted]]:
    """Group the logs in compressed tars by archive. A sole member needs no copy, as one pass reads it."""
    archives: dict[Location, Source] = {}
    wanted: dict[Location, _Wanted] = defaultdict(list)
    for log in logs:
        source = log.source
        if source.entry and source.entry.is_plain and source.tar_compression:
            size = source.entry.size
            if log.max_rows is not None:
                size = min(size, log.max_rows * log.width * _TRIAL_FIELD_BYTES + _TRIAL_SPARE_BYTES)
            archives[source.location] = replace(source, member=None, entry=None)
            wanted[source.location].append((source.entry, size))
    return {
        location: (archives[location], sorted(own, key=lambda member: member[0].offset))
        for location, own in wanted.items()
        if len(own) > 1
    }


def _copy_members(archive: Source, wanted: _Wanted, task: TaskFolder) -> dict[int, Copy]:
    """Copy the members into one file, and return the copies by the members' offsets."""
    copies, position = {}, 0
    with archive.unpacked(archive.tar_compression) as (tar, _), task.create("members") as append:

        def write(data: bytes) -> None:
            append(data)
            heartbeat(len(data))

        for entry, size in wanted:
            copy_stream(tar, entry.offset - position, lambda data: heartbeat(len(data)))
            copies[entry.offset] = Copy(str((task.final / "members").absolute()), append(b""), size)
            copy_stream(tar, size, write)
            position = entry.offset + size
    return copies
