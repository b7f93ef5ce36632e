"""A dataset's files one by one, opened without first reading them all."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace
from pathlib import Path

from clickprep_core.errors import InputError
from feature_spec.model import AUTO, Feature, find_roles
from transcode.batch import Slot
from transcode.dataset import Dataset
from transcode.formats import base
from transcode.formats.options import ROLES, InputOptions
from transcode.formats.registry import FORMATS, format_of_chunk
from transcode.formats.side_files import read_entries
from transcode.locate import LocatedDataset

# Bounds that all data meets. They stand in for what a spec leaves open, so that no data is read to find it.
ANY_CARDINALITY = base.UNKNOWN_CARDINALITY - 1
ANY_HOTNESS = (0, base.UNKNOWN_HOTNESS[1] - 1)


@dataclass(frozen=True)
class DataFile:
    path: Path
    split: str
    chunk: int  # its place among the split's chunks
    reader: base.FormatReader  # of this file alone, with only the features that it holds


def open_unsurveyed(located: LocatedDataset, options: InputOptions) -> Dataset:
    """Open a dataset without reading it to find the cardinalities and hotness that its spec leaves open."""
    spec = located.spec
    chunks = [chunk for chunks in spec.sources.values() for chunk in chunks]
    # With offsets or narrowed ids a cardinality decides how bytes are read, so nothing can stand in for it.
    has_offsets = any(chunk.options.get("slot_offsets") for chunk in chunks)
    narrows_ids = any(format and format.narrows_ids for format in (format_of_chunk(c.type) for c in chunks))

    def bounded(feature: Feature) -> Feature:
        needs_cardinality = has_offsets or (narrows_ids and not feature.dtype)
        if not isinstance(feature.cardinality, int) and not needs_cardinality:
            feature = replace(feature, cardinality=ANY_CARDINALITY)
        return replace(feature, hotness=ANY_HOTNESS) if feature.hotness == AUTO else feature

    names = find_roles(spec, options.given(ROLES)).categorical
    slots = {name: bounded(spec.features[name]) for name in names}
    return Dataset.at(replace(located, spec=replace(spec, features=spec.features | slots)), options)


def splits_with_rows(dataset: Dataset) -> tuple[str, ...]:
    return tuple(split for split in dataset.splits if dataset.rows(split))


def lacks_a_cardinality(dataset: Dataset) -> bool:
    return any(slot.cardinality == ANY_CARDINALITY for slot in dataset.schema.slots)


def leaves_features_out(dataset: Dataset) -> bool:
    return len(base.feature_names(dataset.schema)) < len(dataset.spec.features)


def data_files(dataset: Dataset, split: str) -> list[DataFile]:
    chunks, files = dataset.spec.sources[split], []
    for number, chunk in enumerate(chunks):
        schema = dataset.schema.only(chunk.features)
        schema = replace(schema, slots=tuple(map(_as_declared, schema.slots)))
        if not base.feature_names(schema):  # all of them are ignored
            continue
        for name, path in zip(chunk.files, dataset.spec.files_of(chunk), strict=True):
            spec = replace(dataset.spec, sources={split: (replace(chunk, files=(name,)),)})
            reader = base.reader_class(FORMATS[dataset.format])(spec, split, schema, dataset.format_options)
            files.append(DataFile(path, split, number, reader))
    return files


def stale_list_warning(dataset: Dataset) -> str | None:
    """Word a warning if the dataset has moved, as HugeCTR opens the listed paths as they are."""
    if dataset.manifest and dataset.manifest.format_options.get("path_prefix"):
        return None
    for split in dataset.splits:
        path = dataset.file_list(split)
        try:
            listed = read_entries(path)[:1] if path else []
        except InputError as error:
            return str(error)
        for entry, file in zip(listed, dataset.files(split), strict=False):
            if path and entry.is_absolute() and os.path.realpath(entry) != os.path.realpath(file):
                return (
                    f"{dataset.place_of(path)} names files in {entry.parent}, "
                    f"but they are now in {dataset.place_of(file.parent)}; "
                    "for HugeCTR, transcode the dataset to get new file lists"
                )
    return None


def _as_declared(slot: Slot) -> Slot:
    """Undo the stand-in for a cardinality, so that no message quotes it."""
    if slot.cardinality == ANY_CARDINALITY:
        return replace(slot, cardinality=base.UNKNOWN_CARDINALITY)
    return slot
