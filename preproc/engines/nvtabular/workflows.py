"""The two Workflows: one is fitted to count and threshold, the other encodes with the ranked result.

They are the same on either device: Categorify takes its library from the frames that it is given.
"""

from __future__ import annotations

import contextvars
import functools
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask.dataframe as dd
import numpy as np
import nvtabular as nvt
import pyarrow as pa
from dask.delayed import Delayed
from distributed import Client
from merlin.schema import ColumnSchema, Schema
from nvtabular.ops import categorify

from preproc.engines.clean_parquet import number_names
from preproc.engines.nvtabular.devices import to_frame
from preproc.engines.nvtabular.partitions import Partition, Spelling
from preproc.engines.nvtabular.vocabulary import ids_of_labels, save_histogram
from preproc.features.fused import FusedPlan, Values
from preproc.shuffle.host import EncodedRows
from preproc.work.receipts import TaskFolder, release

# Merlin logs a traceback for every error that it then raises.
logging.getLogger("merlin").addHandler(logging.NullHandler())
_BLOCK_ROWS = 1 << 15


class CategorifyWithHistogram(nvt.ops.Categorify):  # type: ignore[misc]
    """Categorify's own fit, which also saves how many tokens have each count before it drops the rare."""

    def fit(self, selector: Any, frames: Any) -> Any:
        options = self._create_fit_options_from_columns(selector.names)
        options.agg_list = ["size"]
        graph, key = categorify._groupby_to_disk(frames, _write_histogram_and_uniques, options)
        return Delayed(key, graph)


def _write_histogram_and_uniques(
    totals: list[Any], folder: str, selector: Any, options: Any, *others: Any
) -> Any:
    (counted,), (name,) = totals, selector.names
    is_present = (
        counted[name] != (Spelling.KEYS if counted[name].dtype == np.int64 else Spelling.STRINGS).value
    )
    tokens_by_count = counted[f"{name}_size"][is_present].value_counts()
    save_histogram(Path(folder), name, tokens_by_count.index.to_numpy(), tokens_by_count.to_numpy())
    # Categorify sorts its tokens twice before it drops the rare ones, which are nearly all of a large column.
    kept = counted[counted[f"{name}_size"] >= options.freq_limit[name]]
    # Given no rows it would write a null in place of counts, so it gets a rare token to drop.
    return categorify._write_uniques(
        [kept if len(kept) else counted.head(1)], folder, selector, options, *others
    )


def fit(
    partitions: Sequence[Partition],
    spellings: dict[str, Spelling],
    min_counts: dict[str, int],
    device: str,
    client: Client,
    folder: Path,
) -> None:
    """Count the tokens, and leave those that reach their column's limit in `folder/categories`."""
    names = list(spellings)
    types = pa.schema({name: spelling.type for name, spelling in spellings.items()})
    frames = dd.from_map(
        functools.partial(_load_tokens, spellings, device),
        partitions,
        meta=to_frame(types.empty_table(), device),
        enforce_metadata=False,
    )
    counter = CategorifyWithHistogram(freq_threshold=min_counts, out_path=str(folder), cat_cache="disk")

    def fit_on_cluster() -> None:
        with client.as_current():
            nvt.Workflow(names >> counter).fit(
                nvt.Dataset(frames, cpu=device == "cpu", schema=_schema(types))
            )

    client.run(_import_quietly)
    # Merlin remembers the first client that it sees in a context variable.
    contextvars.Context().run(fit_on_cluster)


def transform(table: pa.Table, vocabularies: dict[str, Path], device: str) -> Any:
    """A frame of Categorify's labels, in the table's order."""
    files = {name: str(path) for name, path in vocabularies.items()}
    workflow = nvt.Workflow(list(files) >> nvt.ops.Categorify(vocabs=files, cat_cache="disk"))
    return workflow.fit_schema(_schema(table.schema)).transform(to_frame(table, device))


def _import_quietly() -> None:
    """Unpickling this loads the package's warning filters before any of Merlin's own tasks arrives."""


def _load_tokens(spellings: dict[str, Spelling], device: str, partition: Partition) -> Any:
    return to_frame(partition.read(list(spellings), spellings), device)


def _schema(types: pa.Schema) -> Schema:
    return Schema([ColumnSchema(field.name, dtype=field.type.to_pandas_dtype()) for field in types])


@dataclass(frozen=True)
class EncodedPartition:
    """The file holds values, their tallies and ids as NumPy arrays, block after block."""

    file: Path
    first_ordinal: int
    rows: int

    def read(self) -> Iterator[EncodedRows]:
        with self.file.open("rb") as file:
            for start in range(0, self.rows, _BLOCK_ROWS):
                values, tallies, ids = (np.load(file) for _ in range(3))
                ordinals = self.first_ordinal + start + np.arange(len(values), dtype=np.int64)
                yield EncodedRows(ordinals, Values(values, tallies), ids)

    def release(self) -> None:
        release(self.file)


@dataclass(frozen=True)
class Encoder:
    features: FusedPlan
    spellings: dict[str, Spelling]
    vocabularies: dict[str, Path]
    device: str

    def encode(self, partition: Partition, folder: TaskFolder) -> EncodedPartition:
        names = number_names(self.features.number_count)
        table = partition.read([*names, *self.spellings], self.spellings)
        ids = np.empty((len(self.spellings), partition.rows), np.int32)
        if self.spellings:
            frame = transform(table.drop(names), self.vocabularies, self.device)
            for index, name in enumerate(self.spellings):
                ids[index] = ids_of_labels(frame[name].to_numpy())
        with (folder.draft / "rows").open("wb") as file:
            for start in range(0, partition.rows, _BLOCK_ROWS):
                block = table.slice(start, _BLOCK_ROWS)
                values = self.features.values_of_columns(
                    [block[name].to_numpy() for name in names], len(block)
                )
                for array in (*values, ids[:, start : start + _BLOCK_ROWS]):
                    np.save(file, np.ascontiguousarray(array))
        return EncodedPartition(folder.final / "rows", partition.first_ordinal, partition.rows)
