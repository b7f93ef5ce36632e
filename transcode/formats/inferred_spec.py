"""Making a FeatureSpec for files that came without one, so that they open like any other dataset.

A format's module is imported only for its own files, as each loads Numba or PyArrow.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from clickprep_core.errors import InputError
from clickprep_core.progress import log
from feature_spec.model import AUTO, Chunk, Feature, FeatureSpec
from transcode.batch import Schema, Slot
from transcode.formats import base
from transcode.formats.options import RECORD_OPTIONS, FormatOptions, InputOptions
from transcode.formats.ranges import file_size
from transcode.formats.side_files import METADATA_NAME
from transcode.manifest import MODEL_SIZE_NAME, read_model_sizes

Splits = dict[str, list[Path]]


def listed_spec(path: Path, splits: Splits, options: InputOptions) -> FeatureSpec:
    """Infer the spec of Norm or Parquet files from the first of them."""
    first = next((files[0] for files in splits.values() if files), None)
    if first is None:
        raise InputError(f"{path}: lists no files")
    file_size(first)  # names a file that is missing
    with first.open("rb") as file:
        is_parquet = file.read(4) == b"PAR1" or first.suffix == ".parquet"
    return _parquet_spec(path, splits, options) if is_parquet else _norm_spec(path, splits, first, options)


def raw_spec(path: Path, options: InputOptions) -> FeatureSpec:
    """Make the spec of a Raw file from the dimensions that the user gives."""
    from transcode.formats.raw import guessed_layout

    dimensions = "slot_sizes", "label_dim", "dense_dim", "num_slots", "nnz"
    options.allow_only((*dimensions, *RECORD_OPTIONS), "a Raw file")
    counts = {len(given) for given in (options.slot_sizes, options.nnz) if given is not None}
    if options.num_slots is not None:
        counts.add(options.num_slots)
    if options.dense_dim is None or not counts:
        raise InputError(
            f"{path}: is neither a feature spec nor a file list. For CSV, give its spec; for a Raw file, "
            "give its dimensions: --dense-dim, and --slot-sizes or --num-slots "
            "(Criteo: --dense-dim 13 --num-slots 26)"
        )
    if len(counts) > 1:
        raise InputError("--slot-sizes, --nnz and --num-slots disagree on the number of slots")
    nnz = options.nnz or [1] * min(counts)
    names = Schema.with_default_names(options.dense_dim, [1] * len(nnz), options.label_dim or 1)
    layout = options.given(RECORD_OPTIONS)
    layout.setdefault("raw_layout", guessed_layout(path, names, sum(nnz) * (options.key_bits or 32) // 32))
    return _spec(path, "raw", {"train": [path]}, names, options, layout, [(n, n) for n in nnz])


def split_binary_spec(folder: Path, splits: Sequence[Path], options: InputOptions) -> FeatureSpec:
    """Infer the spec of a folder from NVIDIA's earlier releases, which has model_size.json at most."""
    options.allow_only(("slot_sizes",), "split-binary without a feature spec")
    fullest = max(splits, key=lambda split: file_size(split / "label.bin"))
    rows = max(file_size(fullest / "label.bin"), 1)
    dense = file_size(fullest / "numerical.bin") // (2 * rows) if (fullest / "numerical.bin").exists() else 0
    names = Schema.with_default_names(dense, [1] * len(list(fullest.glob("cat_*.bin"))))
    model_size = folder / MODEL_SIZE_NAME
    given_sizes = options.slot_sizes or (read_model_sizes(model_size) if model_size.exists() else None)
    sizes = _cardinalities(folder, len(names.slots), given_sizes)
    features = {name: Feature() for name in (*names.labels, *names.dense)}
    for slot, size in zip(names.slots, sizes, strict=True):
        width = round(file_size(fullest / slot.name) / rows)
        features[slot.name] = Feature(f"int{8 * width if width in (1, 2, 8) else 32}", size)
    files = {"label.bin": names.labels, "numerical.bin": names.dense}
    files |= {slot.name: (slot.name,) for slot in names.slots}
    sources = {
        split.name: tuple(
            Chunk("split_binary", held, (str(split / name),)) for name, held in files.items() if held
        )
        for split in splits
    }
    return FeatureSpec(features, sources, base.channels_of(names), path=folder)


def _norm_spec(path: Path, splits: Splits, first: Path, options: InputOptions) -> FeatureSpec:
    from transcode.formats.norm import NormHeader, Reader, RecordError

    options.allow_only(("slot_sizes", "key_bits", "slot_offsets"), "Norm, whose header gives its dimensions")
    header = NormHeader.of_file(first)
    if header.labels == 0:
        raise InputError(f"{first}: header: gives no label; is this a Norm file?")
    names = Schema.with_default_names(header.dense, [1] * header.slots, header.labels)
    slots = tuple(Slot(slot.name, base.UNKNOWN_CARDINALITY, *base.UNKNOWN_HOTNESS) for slot in names.slots)
    faults = []
    # Files do not record the width of their keys, but only the right one reads a file to its end.
    for key_bits in [options.key_bits] if options.key_bits else [32, 64]:
        layout: dict[str, Any] = {"checksum": bool(header.checksum), "key_bits": key_bits}
        trial = _spec(path, "norm", {"train": [first]}, names, InputOptions(), layout, [AUTO] * header.slots)
        reader = Reader(trial, "train", replace(names, slots=slots), FormatOptions(**layout))
        try:
            for _ in reader.read(0, reader.rows, base.read_rows(reader.schema)):
                pass
        except RecordError as fault:
            faults.append(fault)
            continue
        if options.slot_sizes is None and options.slot_offsets is None:
            log.info(
                f"{path}: keys are taken as ids; if they hold slot offsets, --slot-sizes takes those off"
            )
        layout |= {"slot_offsets": options.slot_sizes is not None} | options.given(["slot_offsets"])
        return _spec(path, "norm", splits, names, options, layout, [AUTO] * header.slots)
    raise InputError(str(max(faults, key=lambda fault: fault.record)))


def _parquet_spec(path: Path, splits: Splits, options: InputOptions) -> FeatureSpec:
    from transcode.formats.parquet import hugectr_columns

    options.allow_only(("slot_sizes",), "Parquet")
    columns = hugectr_columns(splits)
    if columns is None:
        raise InputError(
            f"{path}: no {METADATA_NAME} beside the Parquet files gives the columns' roles; add one, or a "
            "feature spec. Raw logs are encoded by `clickprep prepare`"
        )
    hotness = [(1, 1) if slot.is_one_hot else AUTO for slot in columns.schema.slots]
    return _spec(path, "parquet", splits, columns.schema, options, {"key_bits": columns.key_bits}, hotness)


def _spec(
    path: Path,
    format: str,
    splits: Splits,
    names: Schema,
    options: InputOptions,
    layout: dict[str, Any],
    hotness: Sequence[Any],
) -> FeatureSpec:
    if layout.get("slot_offsets") and options.slot_sizes is None:
        raise InputError(f"{path}: slot offsets can only be taken off given --slot-sizes")
    features = {name: Feature() for name in (*names.labels, *names.dense)}
    sizes = _cardinalities(path, len(names.slots), options.slot_sizes)
    for slot, size, hot in zip(names.slots, sizes, hotness, strict=True):
        features[slot.name] = Feature(None, size, hot)
    sources: dict[str, tuple[Chunk, ...]] = {
        split: (Chunk(format, base.feature_names(names), tuple(map(str, files)), layout),)
        for split, files in splits.items()
    }
    return FeatureSpec(features, sources, base.channels_of(names), path=path)


def _cardinalities(path: Path, slots: int, sizes: Sequence[int] | None) -> Sequence[Any]:
    if sizes is not None and len(sizes) != slots:
        raise InputError(f"{path}: has {slots} slots, but {len(sizes)} slot sizes are given")
    return sizes or [AUTO] * slots
