"""Bringing Categorify's vocabularies to clickprep's rules.

Categorify labels null 1, rare tokens 2 and its vocabulary from 3, and leaves ties in no set order. So the
tokens that it kept are ranked again and handed back behind an entry for the missing token, which also
keeps the vocabulary from being empty. An id is then the label less 3, or 0 if that is negative.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from preproc.engines.contract import RankedColumn
from preproc.engines.nvtabular.partitions import Spelling, longest
from preproc.work.files import parquet_batches
from preproc.work.receipts import TaskFolder

_MISSING_LABEL = 3
_BATCH_ROWS = 1 << 16
_KEPT = pa.schema({"token": pa.string(), "count": pa.int64()})


@dataclass(frozen=True)
class CategorifyVocabulary:
    for_categorify: Path
    ranked: RankedColumn | None = None  # None for a saved one


def ids_of_labels(labels: NDArray[Any]) -> NDArray[np.int32]:
    return np.asarray(np.maximum(labels - _MISSING_LABEL, 0), np.int32)


def save_histogram(categories: Path, name: str, counts: NDArray[Any], tokens: NDArray[Any]) -> None:
    np.save(categories / f"histogram.{name}.npy", np.stack([counts, tokens], axis=1).astype(np.int64))


def rank(
    categories: Path | None, name: str, spelling: Spelling, max_tokens: int | None, folder: TaskFolder
) -> CategorifyVocabulary:
    """`categories` is where the fit left its files, or None if there were no rows to count."""
    histogram, batches = {}, []
    if categories is not None:
        histogram = dict(sorted(np.load(categories / f"histogram.{name}.npy").tolist()))
        batches = list(_kept_by_categorify(categories / f"unique.{name}.parquet", name, spelling))
    wide = pa.schema({"token": pa.large_string(), "count": pa.int64()})  # a column may exceed 2 GB
    kept = pa.Table.from_batches(batches, _KEPT).cast(wide)
    order = pc.sort_indices(kept, [("count", "descending"), ("token", "ascending")])  # Arrow compares bytes
    kept = kept.take(order[:max_tokens])
    pq.write_table(kept, folder.draft / "kept.parquet", row_group_size=_BATCH_ROWS)
    file = _write_for_categorify(folder.draft / "kept.parquet", name, spelling, folder)
    return CategorifyVocabulary(file, RankedColumn(histogram, KeptTokens(folder.final / "kept.parquet")))


def adopt(saved: Path, name: str, spelling: Spelling, folder: TaskFolder) -> CategorifyVocabulary:
    return CategorifyVocabulary(_write_for_categorify(saved, name, spelling, folder))


def longest_saved(saved: Path) -> int:
    return max((longest(batch["token"]) for batch in parquet_batches(saved, ["token"])), default=0)


def _kept_by_categorify(uniques: Path, name: str, spelling: Spelling) -> Iterator[pa.RecordBatch]:
    for batch in parquet_batches(uniques, [name, f"{name}_size"], _BATCH_ROWS):
        present = batch.filter(pc.not_equal(batch[0].cast(spelling.type), spelling.value))
        arrays = [spelling.tokens(present[0].cast(spelling.type)), present[1].cast(pa.int64())]
        yield pa.RecordBatch.from_arrays(arrays, schema=_KEPT)


def _write_for_categorify(source: Path, name: str, spelling: Spelling, folder: TaskFolder) -> Path:
    """`source` holds tokens in id order. Categorify takes its labels from the frame's index."""
    chunks = [
        pa.array([""]),
        *(batch["token"].cast(pa.string()) for batch in parquet_batches(source, ["token"])),
    ]
    frame = pa.table({name: spelling.spell(pa.chunked_array(chunks))}).to_pandas()
    frame.index = pd.RangeIndex(_MISSING_LABEL, _MISSING_LABEL + len(frame))
    frame.to_parquet(folder.draft / "labels.parquet", compression=None, use_dictionary=False)
    return folder.final / "labels.parquet"


@dataclass(frozen=True)
class KeptTokens:
    file: Path

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for batch in parquet_batches(self.file, _KEPT.names):
            yield pa.RecordBatch.from_arrays([batch["token"].cast(pa.string()), batch["count"]], schema=_KEPT)
