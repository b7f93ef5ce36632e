"""The text that Spark reads by itself: which lines are clean, and how to take them apart.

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

from pyspark.sql import Column, DataFrame, Row, functions

from clickprep_core.location import local_path
from clickprep_core.tasks import Stage
from clickprep_core.text.dialect import MAX_LINE_BYTES, Columns
from preproc.engines.spark.cluster import FILE_NAME, Cluster, location, table_in, write_table
from preproc.engines.spark.remote import count_crlf
from preproc.logs.log import Log
from preproc.logs.readers.text import plain_dialect
from preproc.work.receipts import TaskFolder

_SEPARATOR_PATTERNS = {"\t": "\t", ",": ",", ";": ";", "|": r"\|"}  # Java splits on these without a regex
# Printable ASCII less the quote and the separator. In a class, the plugin takes no escapes but of \ ^ - [ ] + .
_TOKEN_PATTERNS = {"\t": "[ !#-~]*", ",": r"[ !#-+\-.-~]*", ";": "[ !#-:<-~]*", "|": "[ !#-z{}~]*"}
# With at most 15 digits, the digits and the power of ten are exact as doubles, so their quotient rounds once.
_NUMBER_PATTERN = r"(?:-?[0-9]{1,15}|-?[0-9]{1,7}\.[0-9]{1,8})?"
# It finds a token that the shared reader would respell, among tokens joined by quotes, which no clean token holds.
_RESPELLED_PATTERN = r'" *(?:-?[0-9]+\.0+|True|TRUE|False|FALSE) *\r?"'
_POWERS_OF_TEN = f"array({', '.join(f'1e{power}D' for power in range(1, 9))})"
_MOST_FIELDS = 256  # Java matches a pattern by recursion
# cuDF unrolls counted repeats, and keeps about 20 bytes of state per instruction for each row of a batch.
_NUMBER_STATE_BYTES, _FIELD_STATE_BYTES = 20 * 64, 20 * 4
_BATCH_STATE_BYTES = 1_000_000_000
_LINES = "layout int, piece long, row long, bytes int, has_cr byte, label byte, line string"
_OFFSET_BITS = 43  # of a piece's number, below its log's
_BATCH_ROWS = "spark.rapids.sql.reader.batchSizeRows"
_CRLF_TASK_BYTES = 1 << 30


@dataclass(frozen=True)
class LineFormat:
    """The form of a log's lines, and the SQL that checks and parses a column of them named `line`."""

    separator: str
    fields: int
    has_header: bool
    columns: Columns
    is_exact: bool  # if not, a line is clean only if its tokens have their one spelling

    @classmethod
    def of(cls, log: Log) -> LineFormat | None:
        """Give None for a log whose form alone rules out Spark's scan."""
        dialect = plain_dialect(log)
        if dialect is None or not log.reader.extent(log.source) or log.source.location.is_url:
            return None
        if dialect.separator not in _SEPARATOR_PATTERNS or dialect.decimal != "." or dialect.padding:
            return None
        has_header = dialect.header is not None
        if dialect.first_line != 1 + has_header or not 1 < dialect.fields <= _MOST_FIELDS:
            return None
        with log.source.open() as (stream, _):
            stream.seek(log.source.size - 1)
            if stream.read(1) != b"\n":
                return None
        return cls(dialect.separator, dialect.fields, has_header, log.columns, log.rules.is_exact)

    def is_clean(self) -> Column:
        special = dict.fromkeys(self.columns.numbers, _NUMBER_PATTERN)
        special |= dict.fromkeys(self.columns.labels, r"[01](?:\.0)?")
        fields = (special.get(position, _TOKEN_PATTERNS[self.separator]) for position in range(self.fields))
        # A newline ends the pattern because `$` also matches before some other characters.
        pattern = "^" + _SEPARATOR_PATTERNS[self.separator].join(fields) + r"\r?\n"
        ended = functions.concat("line", functions.lit("\n"))
        is_clean = ended.rlike(pattern) & (functions.octet_length("line") < MAX_LINE_BYTES)
        if self.is_exact or not self.columns.tokens:
            return is_clean
        # A line that is cut short lacks some of the fields, and is not clean anyway.
        tokens = (functions.get(self._fields(), at) for at in self.columns.tokens)
        joined = functions.concat_ws('"', functions.lit(""), *tokens, functions.lit(""))
        return is_clean & ~joined.rlike(_RESPELLED_PATTERN)

    @property
    def gpu_batch_rows(self) -> int:
        """How many lines `is_clean` can match at once in about 1 GB of a GPU's memory."""
        state = len(self.columns.numbers) * _NUMBER_STATE_BYTES + self.fields * _FIELD_STATE_BYTES
        return _BATCH_STATE_BYTES // state

    def label(self) -> Column:
        if not self.columns.labels:
            return functions.lit(0).cast("byte")
        up_to_label = functions.substring_index("line", self.separator, self.columns.labels[0] + 1)
        return functions.substring_index(up_to_label, self.separator, -1).startswith("1").cast("byte")

    def parse(self, lines: DataFrame, *others: str) -> DataFrame:
        """Select `others`, and the `number_<i>` and `token_<i>` of clean lines."""
        split = lines.select(*others, self._fields().alias("fields"))
        texts = [f"fields[{position}]" for position in range(self.fields)]
        texts[-1] = rf"replace({texts[-1]}, '\r', '')"
        numbers = self.columns.labels + self.columns.numbers
        return split.selectExpr(
            *others,
            *(f"{_number(texts[at])} as number_{index}" for index, at in enumerate(numbers)),
            *(f"trim({texts[at]}) as token_{index}" for index, at in enumerate(self.columns.tokens)),
        )

    def _fields(self) -> Column:
        return functions.split("line", _SEPARATOR_PATTERNS[self.separator])


def _number(text: str) -> str:
    """Parse a number without a cast from text to double, which on the GPU may differ in the last bit."""
    scale = f"{_POWERS_OF_TEN}[length(substring_index({text}, '.', -1)) - 1]"
    decimal = f"cast(replace({text}, '.', '') as long) / {scale}"
    return f"if(contains({text}, '.'), {decimal}, cast(cast({text} as long) as double))"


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
        """Give `piece` and the columns that `convert_shard` writes. Rows outside `pieces` may hold anything."""
        for number, layout in self.layouts.items():
            lines = cluster.read_parquet(_LINES, table_in(self.folder)).where(f"layout = {number}")
            yield layout.parse(lines, "piece", "row")


def scan_logs(cluster: Cluster, logs: Sequence[Log], task: TaskFolder) -> Scan:
    layouts = {index: layout for index, log in enumerate(logs) if (layout := LineFormat.of(log))}
    numbers = {layout: number for number, layout in enumerate(dict.fromkeys(layouts.values()))}
    links = task.draft / "links"
    folders = {index: links / str(numbers[layout]) for index, layout in layouts.items()}
    if not layouts or not _link_logs(logs, folders):
        return Scan(task.final, {}, {})

    def scan() -> list[Row]:
        frames = [_checked_lines(cluster, layout, at, links / str(at)) for layout, at in numbers.items()]
        with cluster.default_setting(_BATCH_ROWS, min(layout.gpu_batch_rows for layout in numbers)):
            write_table(reduce(DataFrame.union, frames), task, "uncompressed")  # hashed tokens hardly shrink
        return _measure_pieces(cluster, table_in(task.draft))

    pieces = _vouched_pieces(cluster, logs, cluster.query("read", scan))
    shutil.rmtree(links)
    if not pieces:
        shutil.rmtree(table_in(task.draft))
    cluster.checksum_table(task)
    return Scan(task.final, {numbers[layouts[index]]: layouts[index] for index in pieces}, pieces)


def _link_logs(logs: Sequence[Log], folders: Mapping[int, Path]) -> bool:
    """Spark hides or unpacks files by their names, so it gets links, each named after its log's first piece."""
    for index, folder in folders.items():
        folder.mkdir(parents=True, exist_ok=True)
        try:
            (folder / str(index << _OFFSET_BITS)).symlink_to(local_path(logs[index].source.location))
        except OSError:  # the filesystem has no links
            shutil.rmtree(folder.parent)
            return False
    return True


def _read_lines(cluster: Cluster, layout: LineFormat, folder: Path) -> DataFrame:
    reader = cluster.reader("line string").options(sep="\x01", lineSep="\n", mode="PERMISSIVE")
    return reader.csv(location(folder), header=layout.has_header)


def _checked_lines(cluster: Cluster, layout: LineFormat, number: int, folder: Path) -> DataFrame:
    """Use two selects: when short of memory, the plugin halves a batch only in a select that numbers no rows."""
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
    # If one byte a row is unseen, it may be the CRs or something else that was dropped. Only the file can tell.
    for index, found in pieces.items():
        if index not in with_cr and unseen[index] == sum(piece.rows for piece in found):
            unseen[index] -= _count_crlf(cluster, logs[index])
    return {index: found for index, found in pieces.items() if not unseen[index]}


def _count_crlf(cluster: Cluster, log: Log) -> int:
    path, size = local_path(log.source.location), log.source.size
    starts = range(_first_byte(log), size, _CRLF_TASK_BYTES)
    sizes = [min(_CRLF_TASK_BYTES, size - start) for start in starts]
    tasks = [partial(count_crlf, path, *span) for span in zip(starts, sizes, strict=True)]
    return sum(cluster.executors.run(Stage("count line ends", tasks, sizes, "B")))


def _first_byte(log: Log) -> int:
    return log.reader.extent(log.source).start
