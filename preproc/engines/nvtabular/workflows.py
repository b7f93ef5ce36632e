"""The two Workflows: one is fitted to count and threshold, the other encodes with the ranked result.

They are the same on either device: Categorify takes its library from the frames that it is given.

Categorify labels null 1, rare tokens 2 and its vocabulary from 3, and leaves ties in no set order. So the
tokens that it kept are ranked again and handed back behind an entry for the missing token, which also
keeps the vocabulary from being empty. An id is then the label less 3, or 0 if that is negative.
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
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from dask.delayed import Delayed
from distributed import Client
from merlin.schema import ColumnSchema, Schema
from nvtabular.ops import categorify

from preproc.engines.clean_parquet import number_names
from preproc.engines.contract import RankedColumn
from preproc.engines.nvtabular.devices import to_frame
from preproc.engines.nvtabular.partitions import Partition, Spelling, longest
from preproc.features.fused import FusedPlan, Values
from preproc.shuffle.host import EncodedRows
from preproc.work.files import parquet_batches
from preproc.work.receipts import TaskFolder, release

# Merlin logs a traceback for every error that it then raises.
logging.getLogger("merlin").addHandler(logging.NullHandler())
_BLOCK_ROWS = 1 << 15
_MISSING_LABEL = 3
_BATCH_TOKENS = 1 << 16
_KEPT = pa.schema({"token": pa.string(), "count": pa.int64()})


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
    spelling = Spelling.KEYS if counted[name].dtype == np.int64 else Spelling.STRINGS
    tokens_by_count = counted[f"{name}_size"][counted[name] != spelling.value].value_counts()
    histogram = np.stack([tokens_by_count.index.to_numpy(), tokens_by_count.to_numpy()], axis=1)
    np.save(Path(folder, f"histogram.{name}.npy"), histogram.astype(np.int64))
    # Categorify sorts its tokens twice before it drops the rare ones, which are nearly all of a large column.
    kept = counted[counted[f"{name}_size"] >= options.freq_limit[name]]
    # Given no rows it would write a null in place of counts, so it gets a rare token to drop.
    kept = kept if len(kept) else counted.head(1)
    return categorify._write_uniques([kept], folder, selector, options, *others)


def fit(
    partitions: Sequence[Partition],
    spellings: dict[str, Spelling],
    min_counts: dict[str, int],
    device: str,
    client: Client,
    folder: Path,
) -> None:
    """Count the tokens, and leave those that reach their column's limit in `folder/categories`."""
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
            dataset = nvt.Dataset(frames, cpu=device == "cpu", schema=_schema(types))
            nvt.Workflow(list(spellings) >> counter).fit(dataset)

    client.run(_import_quietly)
    # Merlin remembers the first client that it sees in a context variable.
    contextvars.Context().run(fit_on_cluster)


def _import_quietly() -> None:
    """Unpickling this loads the package's warning filters before any of Merlin's own tasks arrives."""


def _load_tokens(spellings: dict[str, Spelling], device: str, partition: Partition) -> Any:
    return to_frame(partition.read(list(spellings), spellings), device)


def _schema(types: pa.Schema) -> Schema:
    return Schema([ColumnSchema(field.name, dtype=field.type.to_pandas_dtype()) for field in types])


@dataclass(frozen=True)
class KeptTokens:
    file: Path

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for batch in parquet_batches(self.file, _KEPT.names):
            yield pa.RecordBatch.from_arrays([batch["token"].cast(pa.string()), batch["count"]], schema=_KEPT)


@dataclass(frozen=True)
class CategorifyVocabulary:
    for_categorify: Path
    ranked: RankedColumn | None = None  # None for a saved one


def rank(
    categories: Path | None, name: str, spelling: Spelling, max_tokens: int | None, folder: TaskFolder
) -> CategorifyVocabulary:
    """Rank what the fit left in `categories`, which is None if there were no rows to count."""
    histogram, batches = {}, []
    if categories is not None:
        histogram = dict(sorted(np.load(categories / f"histogram.{name}.npy").tolist()))
        batches = list(_kept_by_categorify(categories / f"unique.{name}.parquet", name, spelling))
    wide = pa.schema({"token": pa.large_string(), "count": pa.int64()})  # a column may exceed 2 GB
    kept = pa.Table.from_batches(batches, _KEPT).cast(wide)
    order = pc.sort_indices(kept, [("count", "descending"), ("token", "ascending")])  # Arrow compares bytes
    kept = kept.take(order[:max_tokens])
    pq.write_table(kept, folder.draft / "kept.parquet", row_group_size=_BATCH_TOKENS)
    file = _write_for_categorify(folder.draft / "kept.parquet", name, spelling, folder)
    return CategorifyVocabulary(file, RankedColumn(histogram, KeptTokens(folder.final / "kept.parquet")))


def load_saved(saved: Path, name: str, spelling: Spelling, folder: TaskFolder) -> CategorifyVocabulary:
    return CategorifyVocabulary(_write_for_categorify(saved, name, spelling, folder))


def longest_saved(saved: Path) -> int:
    return max((longest(batch["token"]) for batch in parquet_batches(saved, ["token"])), default=0)


def _kept_by_categorify(uniques: Path, name: str, spelling: Spelling) -> Iterator[pa.RecordBatch]:
    for batch in parquet_batches(uniques, [name, f"{name}_size"], _BATCH_TOKENS):
        present = batch.filter(pc.not_equal(batch[0].cast(spelling.type), spelling.value))
        arrays = [spelling.tokens(present[0].cast(spelling.type)), present[1].cast(pa.int64())]
        yield pa.RecordBatch.from_arrays(arrays, schema=_KEPT)


def _write_for_categorify(source: Path, name: str, spelling: Spelling, folder: TaskFolder) -> Path:
    """`source` holds tokens in id order. Categorify takes its labels from the frame's index."""
    tokens = (batch["token"].cast(pa.string()) for batch in parquet_batches(source, ["token"]))
    frame = pa.table({name: spelling.spell(pa.chunked_array([pa.array([""]), *tokens]))}).to_pandas()
    frame.index = pd.RangeIndex(_MISSING_LABEL, _MISSING_LABEL + len(frame))
    frame.to_parquet(folder.draft / "labels.parquet", compression=None, use_dictionary=False)
    return folder.final / "labels.parquet"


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
            labels = self._labels(table.drop(names))
            for index, name in enumerate(self.spellings):
                ids[index] = np.maximum(labels[name].to_numpy() - _MISSING_LABEL, 0)
        with (folder.draft / "rows").open("wb") as file:
            for start in range(0, partition.rows, _BLOCK_ROWS):
                block = table.slice(start, _BLOCK_ROWS)
                numbers = [block[name].to_numpy() for name in names]
                values = self.features.values_of_columns(numbers, len(block))
                for array in (*values, ids[:, start : start + _BLOCK_ROWS]):
                    np.save(file, np.ascontiguousarray(array))
        return EncodedPartition(folder.final / "rows", partition.first_ordinal, partition.rows)

    def _labels(self, tokens: pa.Table) -> Any:
        """Give a frame of Categorify's labels, in the table's order."""
        files = {name: str(path) for name, path in self.vocabularies.items()}
        workflow = nvt.Workflow(list(files) >> nvt.ops.Categorify(vocabs=files, cat_cache="disk"))
        return workflow.fit_schema(_schema(tokens.schema)).transform(to_frame(tokens, self.device))
