"""What the SQL plans run on, and the Parquet tables in scratch by which one query hands its result to the next."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, DataFrameReader, SparkSession

from clickprep_core.arrow_arrays import to_arrow
from clickprep_core.checksum import Checksum
from clickprep_core.tasks import Result, Stage
from preproc.engines.spark.executors import Executors, run_jobs
from preproc.work.receipts import TaskFolder

_VALUES_PER_PARTITION = 10_000_000
FILE_NAME = "substring_index(input_file_name(), '/', -1)"
_TABLE = "table"
_MOST_BYTES_CHECKED_HERE = 1 << 26


@dataclass(frozen=True)
class Cluster:
    session: SparkSession
    executors: Executors

    def query(self, name: str, action: Callable[[], Result]) -> Result:
        """Call `action`, which runs DataFrame jobs, as the stage `name`."""
        return run_jobs(self.session.sparkContext, name, action)

    def reader(self, schema: str) -> DataFrameReader:
        """Give a reader for one path, which it takes as it is spelled and not as a pattern."""
        return self.session.read.schema(schema).option("__globPaths__", "false")

    def read_parquet(self, schema: str, *paths: Path) -> DataFrame:
        if len(paths) == 1:
            return self.reader(schema).parquet(location(paths[0]))
        # With patterns switched off, Spark reads all the paths once for each that looks like a pattern.
        escaped = (re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", location(path)) for path in paths)
        return self.session.read.schema(schema).parquet(*escaped)

    def read_lookup(self, path: Path, names: Sequence[str]) -> DataFrame:
        return self.read_parquet(", ".join(f"{name} long" for name in names), path).hint("broadcast")

    def checksum_table(self, task: TaskFolder) -> None:
        """Have the executors work out the receipt's checksums, so that the driver need not read a large table."""
        files = table_files(task.draft)
        sizes = [file.stat().st_size for file in files]
        if sum(sizes) > _MOST_BYTES_CHECKED_HERE:
            stage = Stage("checksum", [partial(Checksum.of_file, file) for file in files], sizes, "B")
            for file, checksum in zip(files, self.executors.run(stage), strict=True):
                task.checksums[f"{_TABLE}/{file.name}"] = checksum

    def shuffles_sized_for(self, values: int) -> AbstractContextManager[None]:
        partitions = max(self.executors.slots, values // _VALUES_PER_PARTITION)
        return self.default_setting("spark.sql.shuffle.partitions", partitions)

    @contextmanager
    def default_setting(self, key: str, value: int) -> Iterator[None]:
        """Set a value for the queries in the body, unless the user chose one."""
        with ExitStack() as stack:
            if self.session.conf.get(key, None) is None:
                self.session.conf.set(key, value)
                stack.callback(self.session.conf.unset, key)
            yield

    def bytes_setting(self, key: str) -> int:
        utilities = self.session._jvm.org.apache.spark.util.Utils  # type: ignore[union-attr]
        value = str(self.session.conf.get(key))
        return -1 if value.startswith("-") else int(utilities.byteStringAsBytes(value))


def location(path: Path) -> str:
    """Spell a path for the filesystem that all machines share, whatever the cluster's default one is."""
    return f"file://{path.absolute()}"


def table_in(folder: Path) -> Path:
    return folder / _TABLE


def table_files(folder: Path) -> list[Path]:
    return sorted(table_in(folder).glob("*.parquet"))


def write_table(frame: DataFrame, task: TaskFolder, codec: str = "snappy") -> None:
    """`codec` applies unless the user chose one."""
    codec = frame.sparkSession.conf.get("spark.sql.parquet.compression.codec", None) or codec
    # Building dictionaries costs the JVM more time than the smaller files win back.
    writer = frame.write.option("parquet.enable.dictionary", "false")
    writer.parquet(location(table_in(task.draft)), compression=codec)


def write_lookup(path: Path, names: Sequence[str], rows: Sequence[Sequence[int]]) -> None:
    """Write a few rows of whole numbers. They go in a file, as the plugin cannot scan the driver's memory."""
    columns = np.array(rows, np.int64).reshape(-1, len(names)).T
    pq.write_table(pa.Table.from_arrays([to_arrow(column) for column in columns], list(names)), path)
