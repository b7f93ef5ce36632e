"""Filling the CSV files that a FeatureSpec names, chunk by chunk."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path

from clickprep.synthetic.publication import Generated, RowSize, draft_manifest, publish
from clickprep.synthetic.rows import Histogram, SyntheticRows, empty_histogram, even_shares, schema_from_spec
from clickprep_core.checksum import Checksum
from clickprep_core.machine import usable_cores
from clickprep_core.tasks import Stage, run_on_threads
from feature_spec.document import load_spec
from feature_spec.model import SPEC_NAME, FeatureSpec
from transcode.formats.base import feature_names
from transcode.formats.csv import DIALECT, Writer, csv_lines
from transcode.formats.files import SharedRange
from transcode.formats.options import FormatOptions
from transcode.formats.ragged import values_of
from transcode.formats.ranges import overlaps
from transcode.formats.registry import FORMATS
from transcode.manifest import MANIFEST_NAME, WORK_FOLDER, Manifest
from transcode.output.folder import Folder, published_files

_CSV = FORMATS["csv"]


def fill_csv_files(
    spec_path: Path, output: Path, *, rows: int, seed: int, overwrite: bool, sync: bool = True
) -> Manifest:
    """Write `rows` rows for each mapping under `output`, and a copy of the spec beside them."""
    spec, text = load_spec(spec_path), spec_path.read_bytes()
    source = SyntheticRows(schema_from_spec(spec), dict.fromkeys(spec.sources, rows), seed=seed, alpha=None)
    writer = Writer(_CSV, output, "", source.schema, FormatOptions())  # refuses what CSV cannot hold
    names = _file_names(spec, set(feature_names(source.schema)))
    copy, ours = output / SPEC_NAME, published_files(output) or ()
    # A spec that the user put there stays the user's.
    is_theirs = copy.is_file() and copy.read_bytes() == text and SPEC_NAME not in ours

    def write(staging: Path) -> Generated:
        tasks = [partial(_write_mapping, staging, spec, source, mapping) for mapping in spec.sources]
        results = run_on_threads(Stage("generate", tasks, [rows] * len(tasks)), usable_cores())
        written, histograms = zip(*results, strict=True)
        files = {name: checksum for own in written for name, checksum in own.items()}
        if not is_theirs:
            (staging / SPEC_NAME).write_bytes(text)
            files[SPEC_NAME] = Checksum().extended(text)
        return files, dict(zip(spec.sources, histograms, strict=True))

    def write_trial(folder: Path, trial_rows: int) -> int:
        mapping = next(iter(spec.sources))
        trial = SyntheticRows(source.schema, {mapping: trial_rows}, seed=seed, alpha=None)
        return sum(checksum.size for checksum in _write_mapping(folder, spec, trial, mapping)[0].values())

    draft = draft_manifest(source, _CSV.name)
    draft.recipe["spec_crc32"] = Checksum().extended(text).crc32
    if not is_theirs:
        names.append(SPEC_NAME)
    folder, row_size = Folder(output, sync=sync), RowSize(writer.bytes_per_row, write_trial)
    return publish(folder, draft, write, names=names, row_size=row_size, overwrite=overwrite)


def _file_names(spec: FeatureSpec, features: set[str]) -> list[str]:
    """List the files to write, and refuse chunks that cannot be written as they are described."""
    names: list[Path] = []
    for mapping, chunks in spec.sources.items():
        for index, chunk in enumerate(chunks):
            key = f"source_spec.{mapping}[{index}]"
            if chunk.type != _CSV.chunk_type or not chunk.files:
                raise spec.fault(key, "expected type csv and a file; for other formats use `clickprep synth`")
            for option, value in chunk.options.items():
                if DIALECT.get(option) != value:
                    raise spec.fault(f"{key}.{option}", "generated files have commas and no header")
            if unused := [name for name in chunk.features if name not in features]:
                cause = f"{unused[0]!r} is in no channel, so its values are unknown"
                raise spec.fault(f"{key}.features", cause)
            for name in map(Path, map(os.path.normpath, chunk.files)):
                if name.is_absolute() or not name.parts or name.parts[0] == "..":
                    raise spec.fault(f"{key}.files", f"{name} does not lie within the output folder")
                clashes = any(name.is_relative_to(other) or other.is_relative_to(name) for other in names)
                if clashes or name.parts[0] in (SPEC_NAME, MANIFEST_NAME, WORK_FOLDER):
                    raise spec.fault(f"{key}.files", f"the name {name} is taken by another file")
                names.append(name)
    return [str(name) for name in names]


def _write_mapping(
    folder: Path, spec: FeatureSpec, source: SyntheticRows, mapping: str
) -> tuple[dict[str, Checksum], Histogram]:
    chunks, rows, histogram = spec.sources[mapping], source.rows(mapping), empty_histogram()
    files = {name: SharedRange(folder, os.path.normpath(name), 0) for chunk in chunks for name in chunk.files}
    for file in files.values():
        (folder / file.piece.name).touch()
    done = 0
    for batch in source.blocks(mapping, 0, rows, histogram):
        values = (*batch.labels.T, *batch.dense.T, *map(values_of, batch.ids))
        columns = dict(zip(feature_names(source.schema), values, strict=True))
        for chunk in chunks:
            at = 0
            for index, first, last in overlaps(even_shares(rows, len(chunk.files)), done, done + len(batch)):
                here = slice(at, at + last - first)
                at = here.stop
                files[chunk.files[index]].write(csv_lines([columns[name][here] for name in chunk.features]))
        done += len(batch)
    return {file.piece.name: file.piece.checksum for file in files.values()}, histogram
