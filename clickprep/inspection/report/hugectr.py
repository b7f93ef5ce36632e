"""The arguments with which HugeCTR reads a dataset."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from clickprep.inspection.data_files import lacks_a_cardinality, splits_with_rows, stale_list_warning
from clickprep.inspection.report.model import CategoricalColumn, HugeCtr
from transcode.dataset import Dataset
from transcode.formats.registry import FORMATS
from transcode.trainer_hints import unshared_tables_note

_DEFAULT_WORKERS = 12
_ENUMERATIONS = {"data_reader_type": "DataReaderType_t", "check_type": "Check_t"}


def hugectr_settings(dataset: Dataset, slots: Sequence[CategoricalColumn]) -> HugeCtr | None:
    """Choose HugeCTR's settings; None if it has no reader for the format, or there are no rows."""
    kind = FORMATS[dataset.format].hugectr_reader
    filled = splits_with_rows(dataset)
    if kind is None or not filled:
        return None
    train = "train" if "train" in filled else filled[0]
    test = next((split for split in ("test", "validation", *filled[::-1]) if split in filled), train)
    options = dataset.format_options
    reader: dict[str, Any] = {
        "data_reader_type": kind,
        "source": [_source(dataset, train)],
        "eval_source": _source(dataset, test),
        "check_type": "Sum" if options.checksum else "Non",
    }
    if kind == "Norm":
        reader["num_workers"] = min(_DEFAULT_WORKERS, len(dataset.files(train)), len(dataset.files(test)))
    elif kind == "Raw":
        reader |= _raw_arguments(dataset, train, test)
    if not any(slot.cardinality_is_estimate for slot in slots):
        reader["slot_size_array"] = [slot.cardinality for slot in slots]
    dimensions = len(dataset.schema.labels), len(dataset.schema.dense), [slot.max_hot for slot in slots]
    return HugeCtr(reader, options.key_bits == 64, *dimensions, list(_notes(dataset, reader, train, test)))


def as_python(settings: HugeCtr) -> str:
    arguments = "".join(f"    {name}={_literal(name, value)},\n" for name, value in settings.reader.items())
    return (
        f"reader = hugectr.DataReaderParams(\n{arguments})\n"
        f"# hugectr.CreateSolver: i64_input_key={settings.i64_input_key}\n"
        f"# hugectr.Input: label_dim={settings.label_dim}, dense_dim={settings.dense_dim}; "
        f"{len(settings.max_nnz)} slots"
        + (f" with at most {settings.max_nnz} keys" if set(settings.max_nnz) - {1} else " with one key each")
    )


def _literal(name: str, value: Any) -> str:
    if name == "async_param":
        return f"hugectr.AsyncParam({', '.join(f'{key}={each}' for key, each in value.items())})"
    return f"hugectr.{_ENUMERATIONS[name]}.{value}" if name in _ENUMERATIONS else repr(value)


def _source(dataset: Dataset, split: str) -> str | None:
    path = dataset.file_list(split)
    if not FORMATS[dataset.format].has_file_list:
        path = files[0] if len(files := dataset.files(split)) == 1 else None
    if path and dataset.manifest and (prefix := dataset.manifest.format_options.get("path_prefix")):
        return f"{prefix.rstrip('/')}/{path.relative_to(dataset.folder)}"
    return dataset.place_of(path) if path else None


def _raw_arguments(dataset: Dataset, train: str, test: str) -> dict[str, Any]:
    samples = {"num_samples": dataset.rows(train), "eval_num_samples": dataset.rows(test)}
    layout, is_one_hot = dataset.format_options.raw_layout, dataset.schema.is_one_hot
    # The plain reader takes one 32-bit key per slot, with label and dense values of one type.
    if layout == "float" or (layout == "int" and is_one_hot and dataset.format_options.key_bits == 32):
        return {**samples, "float_label_dense": layout == "float"}
    reading = {"num_threads": 1, "num_batches_per_thread": 16, "shuffle": False}
    layout_flags = {"multi_hot_reader": True, "is_dense_float": layout == "int-label"}
    return {**samples, "data_reader_type": "RawAsync", "async_param": reading | layout_flags}


def _notes(dataset: Dataset, reader: dict[str, Any], train: str, test: str) -> Iterator[str]:
    kind = reader["data_reader_type"]
    if None in (*reader["source"], reader["eval_source"]):
        yield "A split has no single file or file list to name; `clickprep transcode` writes one."
    if train == test:
        yield f"Only {train} is here, so it stands for both source and eval_source."
    if "slot_size_array" not in reader:
        yield "slot_size_array is left out, as a sample cannot give it."
    elif lacks_a_cardinality(dataset):
        yield "No slot sizes are given, so each is the largest key plus one: too large if keys hold offsets."
    if kind in ("Norm", "Raw"):
        yield f"The {kind} reader last ships in HugeCTR 23.09."
        if not dataset.format_options.slot_offsets:
            yield "It adds no slot offsets: slots that share an embedding table need them in their keys."
    yield from (f"{note}." for note in unshared_tables_note(dataset))
    if kind == "RawAsync":
        yield "The multi-hot reader needs HugeCTR 4.3.1 or later."
    if warning := stale_list_warning(dataset):
        yield f"{warning}."
