"""A shard rewritten as clean Parquet, for engines that cannot scan its form themselves."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from clickprep_core.arrow_arrays import to_arrow
from clickprep_core.text.arrow_keys import arrow_tokens
from preproc.work.stages import ShardReport, TokenShard

SHARD_ROWS = 500_000  # what one task converts


def number_names(count: int) -> list[str]:
    return [f"number_{index}" for index in range(count)]


def token_names(count: int) -> list[str]:
    return [f"token_{index}" for index in range(count)]


def convert_shard(shard: TokenShard, numbers: int, tokens: int, folder: Path, name: str) -> ShardReport:
    """Write `folder/<name>.parquet`, and any skipped rows beside it.

    `row` counts the good rows from 0. Numbers are as read, for `FusedPlan.values_of_columns`. Missing is null.
    """
    schema = pa.schema(
        {"row": pa.int64()}
        | dict.fromkeys(number_names(numbers), pa.float64())
        | dict.fromkeys(token_names(tokens), pa.string())
    )
    report = ShardReport()
    with pq.ParquetWriter(folder / f"{name}.parquet", schema, use_dictionary=False) as writer:
        for block in shard.blocks(report, folder / f"{name}.bad"):
            arrays = [to_arrow(np.arange(report.rows - len(block), report.rows))]
            arrays += [
                to_arrow(values, present=~np.isnan(values)) for values in (*block.labels.T, *block.numbers.T)
            ]
            arrays += [arrow_tokens(keys[: len(block)], block.text) for keys in block.keys]
            writer.write_table(pa.Table.from_arrays(arrays, schema=schema))
    return report
