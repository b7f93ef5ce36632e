"""All logs as one table of clean, numbered rows: from Spark's scan, or else from the shared reader."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import NamedTuple

from pyspark.sql import DataFrame

from clickprep_core.progress import log
from clickprep_core.tasks import Stage
from preproc.engines.clean_parquet import SHARD_ROWS, number_names, token_names
from preproc.engines.contract import Job
from preproc.engines.spark.cluster import FILE_NAME, Cluster, table_files, write_lookup
from preproc.engines.spark.remote import convert
from preproc.engines.spark.scan import Piece, Scan, scan_logs
from preproc.logs.log import Log, Shard
from preproc.logs.source import LogSource
from preproc.work.receipts import TaskFolder, release
from preproc.work.scratch import Scratch
from preproc.work.sizing import group_by_size
from preproc.work.stages import ShardReport, ShardResult

_SHIFTS = ("piece", "shift")  # a row's ordinal is its `row` plus its piece's shift


class _ReadShard(NamedTuple):
    place: int  # in the source, of the shard that it was cut from
    result: ShardResult
    pieces: list[Piece]


@dataclass(frozen=True)
class CleanRows:
    shards: list[ShardResult]
    scan: Scan
    converted: list[Path]  # each is one piece, and named after it
    shifts: Path

    def frame(self, cluster: Cluster, job: Job) -> DataFrame:
        """Give `ordinal`, `number_<i>` and `token_<i>`. A missing token is null or empty."""
        types = dict.fromkeys(number_names(job.features.number_count), "double")
        types |= dict.fromkeys(token_names(job.token_count), "string")
        frames = list(self.scan.frames(cluster))
        if self.converted:
            schema = ", ".join(f"{name} {kind}" for name, kind in ({"row": "long"} | types).items())
            piece = f"cast(substring_index({FILE_NAME}, '.', 1) as long) as piece"
            frames.append(cluster.read_parquet(schema, *self.converted).selectExpr(piece, "*"))
        # The join also drops what was scanned of logs that then went to the shared reader.
        joined = reduce(DataFrame.union, frames).join(cluster.read_lookup(self.shifts, _SHIFTS), "piece")
        return joined.selectExpr("row + shift as ordinal", *types)

    def release(self) -> None:
        release(*table_files(self.scan.folder), *self.converted)


def read_rows(cluster: Cluster, job: Job, scratch: Scratch) -> CleanRows:
    logs = job.source.logs if isinstance(job.source, LogSource) else ()  # only files can be scanned
    scan = scratch.run_once("scan", partial(scan_logs, cluster, logs))
    converted = _convert_others(cluster, job, scan, scratch)
    return scratch.run_once("number rows", partial(_number_rows, logs, scan, converted))


def _convert_others(cluster: Cluster, job: Job, scan: Scan, scratch: Scratch) -> list[_ReadShard]:
    """Convert what was not scanned. These pieces are numbered from -1 down, to differ from those of the scan."""
    others = {at: shard for at, shard in enumerate(job.source.shards) if at not in scan.pieces}
    if not others:
        return []
    if isinstance(job.source, LogSource):
        share = f"{len(others)} of {len(job.source.logs)}"
        log.info(f"{share} logs are not plain, clean text; converting them on CPUs")
    cut = [(place, shard) for place, whole in others.items() for shard in whole.cut(SHARD_ROWS)]
    numbered = [(-1 - index, shard) for index, (_, shard) in enumerate(cut)]
    groups = [dict(numbered[at]) for at in group_by_size([s.estimated_rows for _, s in cut], SHARD_ROWS)]
    works = (partial(convert, group, job.features.number_count, job.token_count) for group in groups)
    weights = [sum(shard.stored_bytes for shard in group.values()) for group in groups]
    done = cluster.executors.run(Stage("convert", scratch.tasks("convert", works), weights, "B"))
    results = (each for group in done for each in group.items())
    return [
        _ReadShard(place, result, [Piece(number, 0, result.report.rows, result.report.clicks)])
        for (place, _), (number, result) in zip(cut, results, strict=True)
    ]


def _number_rows(logs: Sequence[Log], scan: Scan, converted: list[_ReadShard], task: TaskFolder) -> CleanRows:
    scanned = [
        _scanned_shard(logs[place], place, pieces, task.final) for place, pieces in scan.pieces.items()
    ]
    shards = sorted(scanned + converted, key=lambda shard: shard.place)
    shifts, ordinal = [], 0
    for shard in shards:
        for piece in shard.pieces:
            shifts.append((piece.number, ordinal - piece.first_row))
            ordinal += piece.rows
    write_lookup(task.draft / "shifts.parquet", _SHIFTS, shifts)
    files = [result.folder / f"{piece.number}.parquet" for _, result, [piece] in converted if piece.rows]
    return CleanRows([shard.result for shard in shards], scan, files, task.final / "shifts.parquet")


def _scanned_shard(scanned: Log, place: int, pieces: list[Piece], folder: Path) -> _ReadShard:
    rows, clicks = sum(piece.rows for piece in pieces), sum(piece.clicks for piece in pieces)
    report = ShardReport(rows, clicks, lines=rows + (scanned.reader.names is not None))
    return _ReadShard(place, ShardResult(Shard(scanned, place), report, folder), pieces)
