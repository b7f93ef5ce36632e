"""Warnings about datasets that the trainer for their format will not load."""

from __future__ import annotations

from collections.abc import Iterator

from preproc.checks.columns import ManifestColumns
from transcode.formats.registry import FORMATS
from transcode.manifest import Manifest

_NVIDIA_FORMAT = "split-binary"


def trainer_warnings(manifest: Manifest, columns: ManifestColumns) -> Iterator[str]:
    format = FORMATS.get(manifest.format)
    if format is None or not any(manifest.rows.values()):
        return
    if format.name == _NVIDIA_FORMAT and not columns.dense:
        remedy = (
            "Add a feature that ends in a number" if columns.has_features else "Column one with --numerical"
        )
        yield (
            f"there is no dense feature, and NVIDIA's DLRM, which {format.name} is for, needs at least one. "
            f"{remedy}, or choose another --format, such as parquet; `clickprep train` takes it as it is"
        )
    # Parquet has many other readers, which need no categorical feature.
    if not columns.categorical and format.name in (_NVIDIA_FORMAT, "norm", "raw"):
        remedy = "Add a feature that ends in ids" if columns.has_features else "Column one with --categorical"
        yield (
            f"there is no categorical feature, and the trainers that read {format.name} need at least one. "
            f"{remedy}, or choose another --format, such as parquet"
        )
    keys = sum(column.statistics["cardinality"] for column in columns.categorical)
    if format.hugectr_reader == "Parquet" and manifest.format_options.get("key_bits") == 32 and keys > 2**32:
        yield (
            f"the tables have {keys:,} rows in all, so keys outgrow 32 bits when HugeCTR adds the slot offsets. "
            "Pass --key-bits 64"
        )
