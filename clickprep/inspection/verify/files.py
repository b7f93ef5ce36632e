"""Checking files against what describes them: the manifest, file lists, _metadata.json and model_size.json."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from clickprep.inspection.data_files import DataFile
from clickprep.inspection.verify.findings import DamageError, Faults, Verification, recording_faults
from clickprep_core.checksum import Checksum
from clickprep_core.errors import InputError
from clickprep_core.location import Location
from clickprep_core.tasks import Stage, run_on_threads
from transcode.batch import Slot
from transcode.formats.side_files import METADATA_NAME, Metadata, read_entries
from transcode.manifest import MANIFEST_NAME, Manifest, read_model_sizes
from transcode.mirror import Mirror

PIECE_BYTES = 64 << 20


def check_checksums(expected: dict[Path, Checksum], faults: Faults, workers: int) -> None:
    for path, checksum in expected.items():
        with recording_faults(path, faults):
            if (size := path.stat().st_size) != checksum.size:
                faults[path] = f"holds {size:,} bytes, but {MANIFEST_NAME} gives {checksum.size:,}"
    sized = {path: checksum for path, checksum in expected.items() if path not in faults}
    pieces = [(path, at) for path, checksum in sized.items() for at in range(0, checksum.size, PIECE_BYTES)]
    tasks = [partial(_piece, path, at, faults) for path, at in pieces]
    weights = [min(PIECE_BYTES, sized[path].size - at) for path, at in pieces]
    found: dict[Path, Checksum] = defaultdict(Checksum)
    results = run_on_threads(Stage("checksums", tasks, weights, "B"), workers)
    for (path, _), piece in zip(pieces, results, strict=True):
        found[path] += piece
    for path, checksum in sized.items():
        if found[path] != checksum:
            faults.setdefault(path, f"differs from its checksum in {MANIFEST_NAME}")


def _piece(path: Path, offset: int, faults: Faults) -> Checksum:
    with recording_faults(path, faults):
        return Checksum.of_file(path, offset, PIECE_BYTES)
    return Checksum()


def check_file_list(path: Path, files: Sequence[DataFile]) -> None:
    listed, held = sorted(entry.name for entry in read_entries(path)), sorted(f.path.name for f in files)
    if listed != held:
        odd = min(set(listed) ^ set(held), default="a repeated file")
        raise InputError(f"does not list the files that the spec gives: {odd} is in only one of them")


def check_parquet_metadata(files: Sequence[DataFile], faults: Faults) -> None:
    for path in {file.path.with_name(METADATA_NAME) for file in files}:
        if not path.exists():
            continue
        with recording_faults(path, faults):
            rows = Metadata.load(path).rows
            for file in (f for f in files if f.path.parent == path.parent and f.path not in faults):
                name = file.path.name  # HugeCTR 3.7's generator records gen_K.parquet as K.parquet
                given = rows.get(name, rows.get(name.removeprefix("gen_"), "no"))
                if given != file.reader.rows:
                    raise InputError(f"gives {given} rows for {name}, which holds {file.reader.rows}")


def check_row_count(path: Path, rows: int, source: str) -> None:
    from transcode.formats.parquet import opened  # only now is PyArrow needed

    with opened(path) as file:
        if file.metadata.num_rows != rows:
            raise InputError(f"holds {file.metadata.num_rows:,} rows, but {source} {rows:,}")


def check_keyed_files(folder: Path, manifest: Manifest, faults: Faults) -> None:
    """Check that the tables and the state are there, with the rows that the statistics give."""
    rows = {each["file"]: each["keys"] for each in manifest.statistics.get("tables", {}).values()}
    rows |= {each["file"]: each["events"] for each in manifest.statistics.get("state", [])}
    for name, count in rows.items():
        if name not in manifest.files:
            faults[folder / MANIFEST_NAME] = f"does not list {name}, which the transform needs"
        elif folder / name not in faults:
            with recording_faults(folder / name, faults):
                check_row_count(folder / name, count, f"{MANIFEST_NAME} gives")


def check_model_size(path: Path, slots: Sequence[Slot]) -> None:
    if read_model_sizes(path) != [slot.cardinality for slot in slots]:
        raise InputError("its largest ids are not the spec's cardinalities less one")


def verify_url(url: Location, check: Callable[[Path, str], Verification]) -> Verification:
    """Download the objects anew and check them, as a copy in the cache says nothing of what is there now."""
    with Mirror.of(url).fresh_copy() as copy:
        place = copy.with_urls(copy.path)
        try:
            return replace(check(copy.path, str(copy.url)), path=place)
        except DamageError as error:
            faults = {copy.with_urls(path): copy.with_urls(cause) for path, cause in error.faults.items()}
            raise DamageError(place, faults) from None
