"""Plain text, read and checked by Spark.

Spark's CSV reader forgives too much, and its CPU and GPU forms forgive different things. So it only
delivers whole lines. Spark vouches for a log if every line matches a strict pattern, on which all readers
agree, and if the lines' lengths add up to the file's size, which shows that nothing was dropped.

The GPU's reader drops the CR of a CRLF, which the CPU's keeps. Counting the file's CRLFs accounts for those.
"""

from __future__ import annotations

import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path

from pyspark.sql import DataFrame, Row, functions

from clickprep_core.tasks import Stage
from preproc.engines.spark.cluster import Cluster, location
from preproc.engines.spark.layout import LineFormat
from preproc.engines.spark.remote import count_crlf
from preproc.engines.spark.tables import FILE_NAME, checksum_table, table_in, write_table
from preproc.logs.log import Log
from preproc.work.receipts import TaskFolder

_LINES = "layout int, piece long, row long, bytes int, has_cr byte, label byte, line string"
_OFFSET_BITS = 43  # of a piece's number, below its log's
_BATCH_ROWS = "spark.rapids.sql.reader.batchSizeRows"
_CRLF_TASK_BYTES = 1 << 30


@dataclass(frozen=True)
class Piece:
    """Consecutive rows of a log, with consecutive values of `row`."""

    number: int
    first_row: int
    rows: int
    clicks: int


@dataclass(frozen=True)
class Scan:
    """A table of whole lines: splitting them twice costs the JVM less than writing their fields once."""

    folder: Path
    layouts: dict[int, LineFormat]  # by their number in the table
    pieces: dict[int, list[Piece]]  # in file order, for each log that Spark vouches for

    def frames(self, cluster: Cluster) -> Iterator[DataFrame]:
        """`piece` and the columns that `convert_shard` writes. Rows of other pieces than ours hold anything."""
        for number, layout in self.layouts.items():
            lines = cluster.read_parquet(_LINES, table_in(self.folder)).where(f"layout = {number}")
            yield layout.parse(lines, "piece", "row")


def scan_logs(cluster: Cluster, logs: Sequence[Log], task: TaskFolder) -> Scan:
    layouts = {index: layout for index, log in enumerate(logs) if (layout := LineFormat.of(log))}
    numbers = {layout: number for number, layout in enumerate(dict.fromkeys(layouts.values()))}
    links = task.draft / "links"
    if not layouts or not _link_logs(
        logs, {index: links / str(numbers[each]) for index, each in layouts.items()}
    ):
        return Scan(task.final, {}, {})

    def scan() -> list[Row]:
        frames = [
            _checked_lines(cluster, layout, number, links / str(number)) for layout, number in numbers.items()
        ]
        with cluster.default_setting(_BATCH_ROWS, min(layout.gpu_batch_rows for layout in numbers)):
            write_table(reduce(DataFrame.union, frames), task, "uncompressed")  # hashed tokens hardly shrink
        return _measure_pieces(cluster, table_in(task.draft))

    pieces = _vouched_pieces(cluster, logs, cluster.query("read", scan))
    shutil.rmtree(links)
    if not pieces:
        shutil.rmtree(table_in(task.draft))
    checksum_table(cluster, task)
    return Scan(task.final, {numbers[layouts[index]]: layouts[index] for index in pieces}, pieces)


def _link_logs(logs: Sequence[Log], folders: Mapping[int, Path]) -> bool:
    """Spark hides or unpacks files by their names, so it gets links, each named after its log's first piece."""
    for index, folder in folders.items():
        folder.mkdir(parents=True, exist_ok=True)
        try:
            (folder / str(index << _OFFSET_BITS)).symlink_to(Path(logs[index].source.location).absolute())
        except OSError:  # the filesystem has no links
            shutil.rmtree(folder.parent)
            return False
    return True


def _read_lines(cluster: Cluster, layout: LineFormat, folder: Path) -> DataFrame:
    reader = cluster.reader("line string").options(sep="\x01", lineSep="\n", mode="PERMISSIVE")
    return reader.csv(location(folder), header=layout.has_header)


def _checked_lines(cluster: Cluster, layout: LineFormat, number: int, folder: Path) -> DataFrame:
    """Two selects: short of memory, the plugin halves a batch only in one that does not number rows."""
    numbered = _read_lines(cluster, layout, folder).select(
        functions.expr(f"cast({FILE_NAME} as long) + input_file_block_start()").alias("piece"),
        functions.monotonically_increasing_id().alias("row"),
        "line",
    )
    return numbered.select(
        functions.lit(number).alias("layout"),
        "piece",
        "row",
        functions.when(layout.is_clean(), functions.octet_length("line") + 1).alias("bytes"),
        functions.col("line").endswith("\r").cast("byte").alias("has_cr"),
        layout.label().alias("label"),
        "line",
    )


def _measure_pieces(cluster: Cluster, table: Path) -> list[Row]:
    measures = ("min(row)", "max(row)", "count(1)", "count(bytes)", "sum(bytes)", "max(has_cr)", "sum(label)")
    return cluster.read_parquet(_LINES, table).groupBy("piece").agg(*map(functions.expr, measures)).collect()


def _vouched_pieces(cluster: Cluster, logs: Sequence[Log], measured: list[Row]) -> dict[int, list[Piece]]:
    pieces, with_cr = defaultdict(list), set()
    unseen = [log.source.size - _first_byte(log) for log in logs]  # bytes that no line accounts for
    for number, first, last, count, clean, size, has_cr, clicks in sorted(measured):
        index = number >> _OFFSET_BITS
        pieces[index].append(Piece(number, first, count, clicks))
        # An unsound piece accounts for nothing, so its log falls short.
        unseen[index] -= size if clean == count == last - first + 1 else 0
        if has_cr:
            with_cr.add(index)
    # A byte a row may be the CRs, or something else that the reader dropped. Only the file can tell.
    for index, found in pieces.items():
        if index not in with_cr and unseen[index] == sum(piece.rows for piece in found):
            unseen[index] -= _count_crlf(cluster, logs[index])
    return {index: found for index, found in pieces.items() if not unseen[index]}


def _count_crlf(cluster: Cluster, log: Log) -> int:
    path, size = Path(log.source.location).absolute(), log.source.size
    starts = range(_first_byte(log), size, _CRLF_TASK_BYTES)
    sizes = [min(_CRLF_TASK_BYTES, size - start) for start in starts]
    tasks = [partial(count_crlf, path, *span) for span in zip(starts, sizes, strict=True)]
    return sum(cluster.executors.run(Stage("count line ends", tasks, sizes, "B")))


def _first_byte(log: Log) -> int:
    return log.reader.extent(log.source).start
