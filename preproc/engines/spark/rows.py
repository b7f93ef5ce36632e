"""All logs as one table of clean, numbered rows: from Spark's scan, or else from the shared reader."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path

from pyspark.sql import DataFrame

from clickprep_core.progress import log
from clickprep_core.tasks import Stage
from preproc.engines.clean_parquet import SHARD_ROWS, number_names, token_names
from preproc.engines.contract import Job
from preproc.engines.spark.cluster import FILE_NAME, Cluster, read_lookup, table_files, write_lookup
from preproc.engines.spark.remote import convert
from preproc.engines.spark.scan import Scan, ScannedPiece, scan_logs
from preproc.logs.log import Log, Shard
from preproc.logs.source import LogSource
from preproc.work.receipts import ResumableTask, TaskFolder, release
from preproc.work.scratch import Scratch
from preproc.work.sizing import group_by_size
from preproc.work.stages import ShardReport, ShardResult

_Converted = tuple[int, int, ShardResult]  # the place of its whole shard in the source, and its piece
_SHIFTS = ("piece", "shift")  # a row's ordinal is its `row` plus its piece's shift


@dataclass(frozen=True)
class CleanRows:
    shards: list[ShardResult]
    scan: Scan
    converted: list[Path]  # each is one piece, and named after it
    shifts: Path

    def frame(self, cluster: Cluster, job: Job) -> DataFrame:
        """`ordinal`, `number_<i>` and `token_<i>`. A missing token is null or empty."""
        types = dict.fromkeys(number_names(job.features.number_count), "double")
        types |= dict.fromkeys(token_names(job.token_count), "string")
        frames = list(self.scan.frames(cluster))
        if self.converted:
            schema = ", ".join(f"{name} {kind}" for name, kind in ({"row": "long"} | types).items())
            piece = f"cast(substring_index({FILE_NAME}, '.', 1) as long) as piece"
            frames.append(cluster.read_parquet(schema, *self.converted).selectExpr(piece, "*"))
        # The join also drops what was scanned of logs that then went to the shared reader.
        joined = reduce(DataFrame.union, frames).join(read_lookup(cluster, self.shifts, _SHIFTS), "piece")
        return joined.selectExpr("row + shift as ordinal", *types)

    def release(self) -> None:
        release(*table_files(self.scan.folder), *self.converted)


def read_rows(cluster: Cluster, job: Job, scratch: Scratch) -> CleanRows:
    logs = job.source.logs if isinstance(job.source, LogSource) else ()  # only files can be scanned
    scan = ResumableTask(scratch.of_job("scan"), partial(scan_logs, cluster, logs))()
    converted = _convert_others(cluster, job, scan, scratch)
    return ResumableTask(scratch.of_job("number rows"), partial(_number_rows, logs, scan, converted))()


def _convert_others(cluster: Cluster, job: Job, scan: Scan, scratch: Scratch) -> list[_Converted]:
    """Pieces are numbered from -1 down, to differ from those of the scan."""
    others = {at: shard for at, shard in enumerate(job.source.shards) if at not in scan.pieces}
    if not others:
        return []
    if isinstance(job.source, LogSource):
        log.info(
            f"{len(others)} of {len(job.source.logs)} logs are not plain, clean text; converting them on CPUs"
        )
    places, shards = zip(
        *((at, piece) for at, own in others.items() for piece in own.cut(SHARD_ROWS)), strict=True
    )
    numbered = [(-1 - index, shard) for index, shard in enumerate(shards)]
    groups = [dict(numbered[run]) for run in group_by_size([s.estimated_rows for s in shards], SHARD_ROWS)]
    shape = job.features.number_count, job.token_count
    tasks = [
        ResumableTask(scratch.of_job("convert", index), partial(convert, group, *shape))
        for index, group in enumerate(groups)
    ]
    weights = [sum(shard.stored_bytes for shard in group.values()) for group in groups]
    results = [
        each
        for group in cluster.executors.run(Stage("convert", tasks, weights, "B"))
        for each in group.items()
    ]
    return [(place, *each) for place, each in zip(places, results, strict=True)]


def _number_rows(logs: Sequence[Log], scan: Scan, converted: list[_Converted], task: TaskFolder) -> CleanRows:
    found = [
        (index, _scanned_shard(logs[index], index, pieces, task.final), pieces)
        for index, pieces in scan.pieces.items()
    ]
    found += [
        (place, result, [ScannedPiece(n, 0, result.report.rows, result.report.clicks)])
        for place, n, result in converted
    ]
    found.sort(key=lambda each: each[0])
    shifts, ordinal = [], 0
    for _, _, pieces in found:
        for piece in pieces:
            shifts.append((piece.number, ordinal - piece.first_row))
            ordinal += piece.rows
    write_lookup(task.draft / "shifts.parquet", _SHIFTS, shifts)
    files = [result.folder / f"{piece}.parquet" for _, piece, result in converted if result.report.rows]
    return CleanRows([result for _, result, _ in found], scan, files, task.final / "shifts.parquet")


def _scanned_shard(scanned: Log, index: int, pieces: list[ScannedPiece], folder: Path) -> ShardResult:
    rows, clicks = sum(piece.rows for piece in pieces), sum(piece.clicks for piece in pieces)
    lines = rows + (scanned.reader.names is not None)
    return ShardResult(Shard(scanned, index), ShardReport(rows, clicks, lines), folder)
