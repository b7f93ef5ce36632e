"""Checks on what a format and its trainer would make of a dataset, and on the input of `transcode`."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clickprep_core.checks import Checks, Facts
from transcode.batch import Schema
from transcode.dataset import Dataset
from transcode.formats.registry import FORMATS, Format
from transcode.manifest import Manifest

_ROUNDING_ROWS = 2  # by which equal shares may differ
_AMPLE_LEVELS = 128  # any rounding merges close values; with this many left, a model loses little
_FEWEST_VALUES = 4
_SAMPLED_VALUES = 1 << 20  # of each split


@dataclass(frozen=True)
class Output:
    """A dataset that is about to be written."""

    format: Format
    schema: Schema
    rows: Mapping[str, int]
    key_bits: int | None = None
    slack: float = _ROUNDING_ROWS  # the rows by which test and validation may differ, and count as equal
    is_chosen: bool = True  # False if the format is inherited or a default, so no trainer was asked for

    @classmethod
    def of(cls, manifest: Manifest, schema: Schema) -> Output:
        held_out = manifest.rows.get("test", 0) + manifest.rows.get("validation", 0)
        # A split that decides row by row gives equal shares only up to chance.
        slack = 4 * math.sqrt(held_out) if isinstance(manifest.recipe.get("split"), dict) else _ROUNDING_ROWS
        key_bits = manifest.format_options.get("key_bits")
        return cls(FORMATS[manifest.format], schema, manifest.rows, key_bits, slack)


OUTPUT_CHECKS = Checks[Output]()


@OUTPUT_CHECKS.add(
    "trainer",
    "{trainer} needs a {kind} feature, and there is none",
    "Add one, or choose another --format, such as parquet",
)
def _absent_features(output: Output) -> Iterator[Facts]:
    """The trainer needs a dense feature (split-binary) or a categorical one (Norm, Raw)."""
    format, is_excused = output.format, not output.is_chosen
    for kind in absent_features(format, output.schema):
        yield {"place": format.name, "trainer": format.trainer, "kind": kind, "is_excused": is_excused}


@OUTPUT_CHECKS.add(
    "trainer",
    "TorchRec cuts test and validation anew, into halves, and would mix them, as they differ in size",
    "Prepare them with equal shares, as by --split 0.8,0.1,0.1, or choose another --format",
)
def _mixed_splits(output: Output) -> Iterator[Facts]:
    """In `npy`, test and validation differ in size, so TorchRec would mix them."""
    test, validation = output.rows.get("test", 0), output.rows.get("validation", 0)
    if output.format.halves_last_day and test and validation and abs(test - validation) > output.slack:
        yield {"place": output.format.name}


@OUTPUT_CHECKS.add(
    "trainer",
    "the tables have {keys:,} rows in all, so keys outgrow 32 bits when HugeCTR adds the slot offsets",
    "Pass --key-bits 64",
)
def _narrow_keys(output: Output) -> Iterator[Facts]:
    """Parquet's keys outgrow 32 bits once HugeCTR adds the slot offsets."""
    keys = sum(slot.cardinality for slot in output.schema.slots)
    if output.format.hugectr_reader == "Parquet" and output.key_bits == 32 and keys > 2**32:
        yield {"place": output.format.name, "keys": keys}


def absent_features(format: Format, schema: Schema) -> list[str]:
    """List the kinds of feature that the format's trainer needs, and that the schema lacks."""
    features = {"dense": schema.dense, "categorical": schema.slots}
    return [kind for kind in format.needed_features if not features[kind]]


@dataclass(frozen=True)
class Conversion:
    dataset: Dataset
    format: Format  # to write


CONVERSION_CHECKS = Checks[Conversion]()


@CONVERSION_CHECKS.add(
    "dense-lost",
    "{format} stores float16, which turns its {distinct:,} sampled values into {stored}",
    "Choose a --format that holds float32, such as parquet",
)
def _rounded_together(conversion: Conversion) -> Iterator[Facts]:
    """`transcode` would round most of a column's values together, as float16."""
    dataset, format, names = conversion.dataset, conversion.format, conversion.dataset.schema.dense
    if format.dense_type in (FORMATS[dataset.format].dense_type, "float32") or not names:
        return
    rows = _SAMPLED_VALUES // (len(names) + len(dataset.schema.slots))
    batches = (batch for split in dataset.splits for batch in dataset.batches(split, None, 0, rows))
    sampled = [batch.dense.copy() for batch in batches]
    for name, values in zip(names, np.concatenate(sampled).T if sampled else (), strict=False):
        if merged := merged_values(values, format.dense_type):
            yield {"place": name, "format": format.name, **merged}


def merged_values(values: NDArray[Any], dense_type: str) -> dict[str, int] | None:
    """Count a column's `distinct` values, and those that are `stored`, if rounding merges most of them."""
    with np.errstate(over="ignore"):
        rounded = values.astype(np.float32).astype(dense_type).astype(np.float32)
    is_held = np.isfinite(rounded)  # the writer refuses the others, and can name their row
    distinct, stored = len(np.unique(values[is_held])), len(np.unique(rounded[is_held]))
    is_merged = distinct >= _FEWEST_VALUES and stored < min(distinct / 2, _AMPLE_LEVELS)
    return {"distinct": distinct, "stored": stored} if is_merged else None
