"""Transcoding: the same rows, in the same order and mappings, in another format."""

from __future__ import annotations

import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from clickprep_core.checks import Gate, allowed_checks
from clickprep_core.checksum import Checksum
from clickprep_core.errors import InputError
from clickprep_core.location import Location, local_path
from clickprep_core.machine import format_size, worker_count
from clickprep_core.progress import log
from clickprep_core.tasks import Stage, heartbeat, run_on_threads
from feature_spec.document import MAIN_MAPPINGS
from feature_spec.model import AUTO, SPEC_NAME, SPEC_SUFFIXES
from transcode.batch import Batch, Schema
from transcode.checks import CONVERSION_CHECKS, OUTPUT_CHECKS, Conversion, Output
from transcode.dataset import Dataset
from transcode.fingerprint import fingerprint_of, layout_changes, spelled_spec
from transcode.formats import base
from transcode.formats.files import Part, Piece, sync_pieces
from transcode.formats.options import FormatOptions, InputOptions, spelled_options
from transcode.formats.ragged import in_runs
from transcode.formats.registry import DEFAULT_FORMAT, FORMATS
from transcode.formats.side_files import METADATA_NAME
from transcode.locate import FILE_LIST_CHECKS, LocatedDataset, locate, locate_copy
from transcode.manifest import FITTED_FOLDERS, MANIFEST_NAME, MODEL_SIZE_NAME, Manifest, carry_name
from transcode.mirror import Mirror
from transcode.output import sink_without_scratch
from transcode.writer import DatasetWriter

_OUTPUT_VERSION = 1  # raise it when the same input and settings give other rows
_FITTED_FILES = (*FITTED_FOLDERS, MODEL_SIZE_NAME)


def transcode(
    input: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    format: str | None = None,
    format_options: FormatOptions | None = None,
    input_options: InputOptions | None = None,
    default_names: bool = False,
    spec_name: str = SPEC_NAME,
    workers: int | None = None,
    overwrite: bool = False,
    sync: bool = True,
    scratch: str | os.PathLike[str] | None = None,
    allow: str | Sequence[str] | None = None,
) -> Manifest:
    """Write `input`, which is anything that `open_dataset` opens, to the folder or URL `output` in `format`.

    The default format is split-binary.
    With `default_names`, features are named as NVIDIA's DLRM names them, and theirs go under metadata.
    `sync=False` does not wait for the disk, so a power cut may damage the result. `scratch` is where
    files wait for their upload to a URL. `allow` names checks that are not to stop the run.
    """
    format_options, input_options = format_options or FormatOptions(), input_options or InputOptions()
    is_chosen, format = format is not None, format or DEFAULT_FORMAT
    resolved = format_options.resolved(format)
    if Path(spec_name).name != spec_name or not spec_name.endswith(SPEC_SUFFIXES):
        raise InputError(f"the output's spec needs a plain file name that ends in .yaml, not {spec_name!r}")
    workers, gate = worker_count(workers), Gate(allowed_checks(allow), has_recipe=False)
    target = sink_without_scratch(output, scratch, sync)
    location = Location.of(input)
    source = Mirror.of(location) if location.is_url else locate(local_path(location), input_options)
    target.require_apart(_read_files(source))
    path, contents = _identity(source)
    contents += layout_changes(format, _declared_hotness(source))
    settings = {"path": path, "default_names": default_names} | input_options.given()
    listed = resolved.listed_folder(format, target)
    fingerprint = fingerprint_of(
        _OUTPUT_VERSION, format, spelled_options(resolved), listed, spec_name, settings, *contents
    )
    with target.holding(fingerprint, overwrite=overwrite, needs_utf8=False) as finished:
        if finished:
            return finished
        target.require_free([spec_name])
        located = locate_copy(source, input_options) if isinstance(source, Mirror) else source
        gate.require(FILE_LIST_CHECKS, located)
        dataset = Dataset.at(located, input_options)
        schema, metadata = _renamed(dataset) if default_names else (dataset.schema, dataset.spec.metadata)
        rows = dict.fromkeys(MAIN_MAPPINGS, 0) | {split: dataset.rows(split) for split in dataset.splits}
        options = _without_second_offsets(dataset, format, format_options, input_options)
        writer = DatasetWriter(target.staging, target, format, options, schema, rows)
        target.require_free(writer.data_files)
        manifest = Manifest("transcode", fingerprint, format, rows, {}, writer.options.as_dict())
        manifest = _with_origin(replace(manifest, inputs=[settings]), dataset)
        gate.require(OUTPUT_CHECKS, replace(Output.of(manifest, schema), is_chosen=is_chosen))
        gate.require(CONVERSION_CHECKS, Conversion(dataset, FORMATS[format]))
        _require_space(writer, workers)
        pieces = _write(dataset, writer, workers, target.sync)
        _require_intact(dataset, workers)  # this comes last, as a reader's error can name the record
        files = writer.finish(pieces, metadata, spec_name=spec_name)
        files |= _carry_files(dataset, rows, target.staging)
        manifest = replace(manifest, files=files, findings=manifest.findings + gate.passed)
        target.commit(manifest)
    counts = ", ".join(f"{count:,} {split} rows" for split, count in rows.items())
    log.info(f"wrote {target} as {format}: {counts}")
    return Manifest.parse(manifest.to_bytes(), target.location / MANIFEST_NAME)  # as a rerun reads it


def _input_files(located: LocatedDataset) -> list[Path]:
    spec = located.spec
    return [path for chunks in spec.sources.values() for chunk in chunks for path in spec.files_of(chunk)]


def _read_files(source: LocatedDataset | Mirror) -> list[Location]:
    if isinstance(source, Mirror):
        return [source.url / MANIFEST_NAME]
    return [Location(str(path)) for path in (source.spec.path, *_input_files(source))]


def _identity(source: LocatedDataset | Mirror) -> tuple[str, tuple[object, ...]]:
    """Give the input's place, and what stands for its contents in the fingerprint."""
    if isinstance(source, Mirror):
        return str(source.url / source.inside), (repr(source.manifest_bytes),)
    return str(source.spec.path), (spelled_spec(source.spec), _file_stamps(source))


def _declared_hotness(source: LocatedDataset | Mirror) -> Iterator[tuple[int, int] | str]:
    """Yield each feature's hotness. As it is a generator, a spec is downloaded only for a format that asks."""
    if isinstance(source, Mirror):
        with source.fresh_copy(lambda name: name.endswith(SPEC_SUFFIXES)) as copy:
            source = locate(copy.folder, InputOptions())
    yield from (feature.hotness for feature in source.spec.features.values())


def _file_stamps(located: LocatedDataset) -> list[tuple[str, int, int]]:
    """List the size and change time of every input file, for the fingerprint."""
    files = _input_files(located)
    files += sorted({path.parent / METADATA_NAME for path in files})
    if located.manifest:
        files.append(located.folder / MANIFEST_NAME)
    statuses = {path: path.stat() for path in files if path.exists()}
    return [(str(path), status.st_size, status.st_ctime_ns) for path, status in statuses.items()]


def _renamed(dataset: Dataset) -> tuple[Schema, dict[str, object]]:
    old, new = dataset.schema, dataset.schema.renamed_by_default()
    original = {role: list(names) for role, names in base.channels_of(old).items()}
    return new, ({} if new == old else {"original_columns": original}) | dataset.spec.metadata


def _without_second_offsets(
    dataset: Dataset, format: str, options: FormatOptions, given: InputOptions
) -> FormatOptions:
    """Turn off the default slot offsets where the input's keys may hold them already."""
    is_unsized = any(feature.cardinality == AUTO for feature in dataset.spec.features.values())
    is_unstated = options.slot_offsets is None and given.slot_offsets is None
    adds_offsets = format == dataset.format and FORMATS[format].options.get("slot_offsets")
    return replace(options, slot_offsets=False) if adds_offsets and is_unsized and is_unstated else options


def _require_space(writer: DatasetWriter, workers: int) -> None:
    """Refuse a dataset that cannot fit the disk, or warn if its size is only an upper bound."""
    needed, free = writer.bytes_per_row * writer.staged_rows(workers), shutil.disk_usage(writer.staging).free
    if needed > free:
        sizes = f"takes up to {format_size(needed)}, and {format_size(free)} is free"
        message = f"{writer.output}: the dataset {sizes}"
        if writer.shares_files:
            raise InputError(message)
        log.warning(message)


def _write(dataset: Dataset, writer: DatasetWriter, workers: int, sync: bool) -> list[Piece]:
    task_rows = {split: _task_rows(dataset, split, workers) for split in dataset.splits}
    runs: list[list[Part]] = []
    for part in writer.parts:
        if part.start and part.start - runs[-1][0].start < task_rows[part.split]:
            runs[-1].append(part)
        else:
            runs.append([part])
    tasks = [partial(_write_parts, dataset, writer, run, sync) for run in runs]
    stage = Stage(f"writing {writer.format}", tasks, [run[-1].stop - run[0].start for run in runs])
    return [piece for pieces in run_on_threads(stage, workers) for piece in pieces]


def _task_rows(dataset: Dataset, split: str, workers: int) -> int:
    """Size a task: several parts where seeking is costly, but not so many that workers sit idle."""
    seek_rows = dataset.seek_rows(split)
    return max(2 * seek_rows, min(32 * seek_rows, dataset.rows(split) // (2 * workers) - 1))


def _write_parts(dataset: Dataset, writer: DatasetWriter, parts: Sequence[Part], sync: bool) -> list[Piece]:
    batches = dataset.batches(parts[0].split, None, parts[0].start, parts[-1].stop)
    runs = zip(parts, in_runs(batches, [part.rows for part in parts]), strict=True)
    pieces = [piece for part, run in runs for piece in writer.write_part(part, _with_progress(run))]
    if sync:
        sync_pieces(writer.staging, pieces)
    return pieces


def _with_progress(batches: Iterator[Batch]) -> Iterator[Batch]:
    for batch in batches:
        yield batch
        heartbeat(len(batch))


def _require_intact(dataset: Dataset, workers: int) -> None:
    """Check the input's checksums, or damaged data would come out under new, valid ones."""
    recorded = {dataset.folder / n: c for n, c in dataset.manifest.files.items()} if dataset.manifest else {}
    paths = [path for split in dataset.splits for path in dataset.files(split) if path in recorded]
    tasks = [partial(Checksum.of_file, path) for path in paths]
    sizes = [recorded[path].size for path in paths]
    found = run_on_threads(Stage("checking input", tasks, sizes, "B"), workers)
    for path, checksum in zip(paths, found, strict=True):
        if checksum != recorded[path]:
            if not FORMATS[dataset.format].is_text:  # users may edit text on purpose
                raise _changed(path)
            log.warning(f"{path}: has changed since it was written")


def _carry_files(dataset: Dataset, rows: dict[str, int], staging: Path) -> dict[str, Checksum]:
    """Copy the files that are matched by position: vocabularies to slots, and carried columns to rows."""
    if (manifest := dataset.manifest) is None or not _has_all_features(dataset):
        return {}
    sources = {name: name for name in manifest.files if name.startswith(_FITTED_FILES)}  # by their new names
    if _has_all_rows(rows, manifest) and all(map(dataset.has_written_rows, dataset.splits)):
        sources |= {carry_name(split): name for split in rows if (name := manifest.carried_file(split))}
    for name, old_name in sources.items():
        if not (source := dataset.folder / old_name).is_file():
            raise InputError(f"{source}: is missing, though {MANIFEST_NAME} lists it")
        (staging / name).parent.mkdir(exist_ok=True)
        if Checksum.of_file(shutil.copyfile(source, staging / name)) != manifest.files[old_name]:
            raise _changed(source)
    return {name: manifest.files[old_name] for name, old_name in sources.items()}


def _with_origin(manifest: Manifest, dataset: Dataset) -> Manifest:
    """Add what is still true of the input's manifest. The recipe and the transform stay with their vocabulary."""
    origin = dataset.manifest
    if origin is None:
        return manifest
    origin.require_sound(dataset.folder)
    if not _has_all_features(dataset):
        return replace(manifest, labelled=origin.labelled)
    return replace(
        manifest,
        labelled=origin.labelled,
        vocabulary_digest=origin.vocabulary_digest,
        recipe=origin.recipe,
        statistics=origin.statistics if _has_all_rows(manifest.rows, origin) else {},
        transform=origin.transform,
        # What was found about a trainer concerns the input's format.
        findings=[each for each in origin.findings if each.check != "trainer"],
    )


def _has_all_rows(rows: dict[str, int], origin: Manifest) -> bool:
    return all(rows.get(split, 0) == count for split, count in origin.rows.items())


def _has_all_features(dataset: Dataset) -> bool:
    """Whether no feature is left out and, if there is a vocabulary, none has moved."""
    files = dataset.manifest.files if dataset.manifest else {}
    if any(name.startswith(_FITTED_FILES) for name in files):
        return dataset.has_declared_features
    return len(base.feature_names(dataset.schema)) == len(dataset.spec.features)


def _changed(path: Path) -> InputError:
    return InputError(
        f"{path}: differs from its checksum in {MANIFEST_NAME}; it is damaged. "
        f"If it was changed on purpose, move {MANIFEST_NAME} away"
    )
