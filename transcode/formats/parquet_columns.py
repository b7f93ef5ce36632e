"""The columns that HugeCTR would read from Parquet files: those that _metadata.json lists."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from clickprep_core.arrow_arrays import is_list
from clickprep_core.errors import InputError
from feature_spec.model import WEIGHT_CHANNEL, FeatureSpec
from transcode.batch import Schema, Slot
from transcode.formats import base
from transcode.formats.parquet import column_names, opened
from transcode.formats.side_files import METADATA_NAME, Metadata


@dataclass(frozen=True)
class HugeCtrColumns:
    schema: Schema  # cardinalities and the hotness of lists are unknown
    key_bits: int


def hugectr_columns(splits: Mapping[str, Sequence[Path]]) -> HugeCtrColumns | None:
    """Read the columns that the splits' _metadata.json files list; None if there are none."""
    firsts = [files[0] for files in splits.values() if files and (files[0].parent / METADATA_NAME).exists()]
    found = [_columns_of(first) for first in firsts]
    for first, columns in zip(firsts, found, strict=True):
        if columns.schema != found[0].schema:
            paths = f"{first.parent / METADATA_NAME} and {firsts[0].parent / METADATA_NAME}"
            raise InputError(
                f"{paths} list different columns; make them agree, or open one split's file list"
            )
    return found[0] if found else None


def with_listed_columns(spec: FeatureSpec) -> FeatureSpec:
    """Drop from the spec's channels the columns that a user has taken out of _metadata.json."""
    columns = hugectr_columns({split: spec.files_of(chunks[0]) for split, chunks in spec.sources.items()})
    if columns is None:
        return spec
    listed = set(base.feature_names(columns.schema))
    stored = column_names(list(spec.features))
    kept = {name for name, column in stored.items() if {name, column} & listed}
    kept.update(spec.channels.get(WEIGHT_CHANNEL, ()))  # HugeCTR has no list for it
    channels = {
        channel: tuple(name for name in names if name in kept) for channel, names in spec.channels.items()
    }
    for role, in_role in base.channels_of(columns.schema).items():
        for name in channels.get(role, ()):
            if not {name, name.removesuffix(".bin")} & set(in_role):
                raise spec.fault(f"channel_spec.{role}", f"{METADATA_NAME} gives {name} another role")
    return replace(spec, channels=channels)


def _columns_of(path: Path) -> HugeCtrColumns:
    metadata = Metadata.load(path.parent / METADATA_NAME)
    with opened(path) as file:
        kinds = dict(zip(file.schema_arrow.names, file.schema_arrow.types, strict=True))
        labels, dense, keys = metadata.columns(file.schema_arrow.names)
        lists = [name for name in (*labels, *dense) if is_list(kinds[name])]
        row = next(file.iter_batches(1, columns=lists), None) if lists else None
    if not labels:
        raise InputError(f"{metadata.path}: labels: lists no column")
    widths = {name: len(row[name][0].as_py() or [0]) for name in lists} if row else {}

    def features(names: list[str]) -> tuple[str, ...]:
        spread = ([f"{n}[{i}]" for i in range(widths[n])] if n in widths else [n] for n in names)
        return tuple(feature for column in spread for feature in column)

    hotness = {name: base.UNKNOWN_HOTNESS if is_list(kinds[name]) else (1, 1) for name in keys}
    slots = tuple(Slot(name, base.UNKNOWN_CARDINALITY, *hotness[name]) for name in keys)
    is_narrow = keys and str(getattr(kinds[keys[0]], "value_type", kinds[keys[0]])).endswith("int32")
    return HugeCtrColumns(Schema(features(labels), features(dense), slots), 32 if is_narrow else 64)
