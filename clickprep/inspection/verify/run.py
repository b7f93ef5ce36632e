"""Running the checks in order. A file that fails one is left out of the rest, so no other is blamed."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from clickprep.inspection.data_files import (
    ANY_CARDINALITY,
    DataFile,
    data_files,
    open_unsurveyed,
    stale_list_warning,
)
from clickprep.inspection.recorded import Recorded, find_vocabularies, vocabularies_of
from clickprep.inspection.verify.files import (
    check_checksums,
    check_file_list,
    check_keyed_files,
    check_model_size,
    check_parquet_metadata,
    check_row_count,
    verify_url,
)
from clickprep.inspection.verify.findings import DamageError, Faults, Verification, recording_faults
from clickprep.inspection.verify.rows import (
    KeysetCheck,
    RowTotals,
    check_rows,
    count_rows,
    keyset_offsets,
    keyset_path,
    recorded_figures,
)
from clickprep.inspection.verify.vocabularies import (
    Expected,
    check_vocabularies,
    counted_splits,
    describe_unchecked,
)
from clickprep_core.errors import InputError, printable
from clickprep_core.location import Location, local_path
from clickprep_core.machine import worker_count
from clickprep_core.progress import log
from feature_spec.document import load_spec
from preproc.vocabulary.saved import SavedTransform
from transcode.dataset import Dataset
from transcode.formats.base import feature_names
from transcode.formats.options import InputOptions
from transcode.formats.registry import FORMATS
from transcode.locate import LocatedDataset, locate
from transcode.manifest import FIT_COMMAND, MANIFEST_NAME, MODEL_SIZE_NAME, Manifest


def verify(
    dataset: str | os.PathLike[str], *, input_options: InputOptions | None = None, workers: int | None = None
) -> Verification:
    """Read all of `dataset`, which is anything that `open_dataset` opens, and return only if it is intact.

    Raises DamageError, whose `faults` name every damaged file, or another InputError if it cannot be opened.
    """
    check = partial(_verify, options=input_options or InputOptions(), workers=worker_count(workers))
    location = Location.of(dataset)
    return verify_url(location, check) if location.is_url else check(local_path(location), None)


def _verify(path: Path, url: str | None, options: InputOptions, workers: int) -> Verification:
    run = _Verifier(path, options, workers, url)
    try:
        run.check()
    except InputError as error:
        if not run.faults:  # else it follows from them
            raise InputError(printable(error)) from None
    if run.faults:
        raise DamageError(run.path, run.faults)
    size = sum(path.stat().st_size for path in run.read)
    return Verification(run.path, len(run.read), size, run.rows, tuple(run.checked), tuple(run.unchecked))


@dataclass
class _Verifier:
    path: Path
    options: InputOptions
    workers: int
    url: str | None  # of the dataset, if `path` lies in a copy of it
    faults: Faults = field(default_factory=dict)
    read: set[Path] = field(default_factory=set)
    rows: dict[str, int] = field(default_factory=dict)
    checked: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    def check(self) -> None:
        folder = self.path if self.path.is_dir() else self.path.parent
        manifest = _own_manifest(self.path, folder)
        if manifest:  # before the spec is read, which may be what is damaged
            self._check_checksums(folder, manifest, "")
            if manifest.command == FIT_COMMAND:
                self._check_fitted(folder, manifest)
                return
            if manifest.format not in FORMATS:  # generated logs
                self.rows = manifest.rows
                return
        located = replace(locate(self.path, self.options), url=self.url)
        if located.manifest is None:
            self.unchecked.append("checksums of whole files, as there is no manifest")
        elif manifest is None:
            self._check_checksums(located.folder, located.manifest, f"{folder.name}/")
        if located.spec.path not in self.faults:
            self._check_contents(located)

    def _check_checksums(self, folder: Path, manifest: Manifest, prefix: str) -> None:
        expected = {folder / name: each for name, each in manifest.files.items() if name.startswith(prefix)}
        check_checksums(expected, self.faults, self.workers)
        self.read |= expected.keys()
        self.checked += ["sizes", "checksums"]
        if not prefix and manifest.statistics.keys() & {"tables", "state"}:
            check_keyed_files(folder, manifest, self.faults)
            self.checked.append("tables and state")

    def _check_fitted(self, folder: Path, manifest: Manifest) -> None:
        with recording_faults(folder / MANIFEST_NAME, self.faults):
            schema = SavedTransform.of(folder, manifest).schema(has_default_names=False)
            recorded = Recorded.of_manifest(folder, manifest, schema)
            expected = [Expected.of(v, recorded) for v in find_vocabularies(folder, manifest, schema.slots)]
            check_vocabularies(expected, {}, [], self.faults, self.workers)
            if expected:
                self.checked.append("vocabulary")
        self.unchecked.append("rows, as `clickprep fit` writes the transform alone")

    def _check_contents(self, located: LocatedDataset) -> None:
        dataset, recorded = open_unsurveyed(located, self.options), Recorded()
        with recording_faults(dataset.folder / MANIFEST_NAME, self.faults):
            recorded = Recorded.of(dataset)
        files = {split: data_files(dataset, split) for split in dataset.splits}
        every = [file for split in files.values() for file in split]
        self.read |= {file.path for file in every}
        for split in files:
            if not all(chunk.files for chunk in dataset.spec.sources[split]):
                dataset.rows(split)  # refuses a chunk without files beside one with rows
            if (rows := count_rows(files[split], self.faults)) is not None:
                self.rows[split] = rows
        whole = _whole_splits(dataset)
        sized = [each for each in vocabularies_of(dataset) if each.slots[0].cardinality != ANY_CARDINALITY]
        expected = [Expected.of(each, recorded) for each in sized]
        counted = counted_splits(dataset.manifest, recorded, whole)
        compared = [each for each in expected if counted and each.first_counted is not None]
        occurrences = {s.name: each.no_occurrences() for each in compared for s in each.counted_slots}
        totals = RowTotals(recorded, counted, occurrences, self._keysets(dataset, whole))
        check_rows(every, totals, self.faults, self.workers)
        self.checked += ["row counts", "finite values"]
        if any(slot.cardinality == ANY_CARDINALITY for slot in dataset.schema.slots):
            self.unchecked.append("ids within cardinality, where none is given (see --slot-sizes)")
        else:
            self.checked.append("ids within cardinality")
        if len(feature_names(dataset.schema)) < len(dataset.spec.features):
            self.unchecked.append("the features that are left out, and so any vocabulary")
        for split in whole:
            self._check_split(dataset, split, files[split], totals)
        if FORMATS[dataset.format].has_metadata:
            check_parquet_metadata(every, self.faults)
        if expected:
            self._check_vocabularies(dataset, expected, totals, every)
        if not self.faults and (warning := stale_list_warning(dataset)):
            log.warning(printable(warning))

    def _keysets(self, dataset: Dataset, splits: list[str]) -> dict[str, KeysetCheck]:
        paths = {split: path for split in splits if (path := keyset_path(dataset, split))}
        if not paths:
            return {}
        if (offsets := keyset_offsets(dataset)) is None:
            self.unchecked.append("keysets, as it is not known how they number their keys")
            return {}
        self.read |= set(paths.values())
        self.checked.append("keysets")
        keysets = {}
        for split, path in paths.items():
            with recording_faults(path, self.faults):
                keysets[split] = KeysetCheck(path, dataset, offsets)
        return keysets

    def _check_split(self, dataset: Dataset, split: str, files: list[DataFile], totals: RowTotals) -> None:
        if FORMATS[dataset.format].has_file_list and (file_list := dataset.file_list(split)):
            with recording_faults(file_list, self.faults):
                check_file_list(file_list, files)
        if any(file.path in self.faults for file in files):
            return
        if keyset := totals.keysets.get(split):
            with recording_faults(keyset.path, self.faults):
                keyset.finish()
        if dataset.manifest is None:
            return
        if carried := dataset.manifest.carried_file(split):
            with recording_faults(dataset.folder / carried, self.faults):
                check_row_count(dataset.folder / carried, self.rows[split], "its split has")
            if "carried rows" not in self.checked:
                self.checked.append("carried rows")
        found = totals.figures[split]
        found["rows"] = self.rows[split]
        figures = recorded_figures(totals.recorded, dataset.schema.slots, split)
        for name, given in ({"rows": dataset.manifest.rows.get(split, 0)} | figures).items():
            if given != found[name]:
                cause = f"gives {given} {name} for {split}, but its files hold {found[name]}"
                self.faults.setdefault(dataset.folder / MANIFEST_NAME, cause)

    def _check_vocabularies(
        self, dataset: Dataset, expected: list[Expected], totals: RowTotals, files: list[DataFile]
    ) -> None:
        if (model_size := dataset.folder / MODEL_SIZE_NAME).exists():
            with recording_faults(model_size, self.faults):
                check_model_size(model_size, dataset.schema.slots)
        self.read |= {each.vocabulary.path for each in expected}
        unread = {slot.name for f in files if f.path in self.faults for slot in f.reader.schema.slots}
        found = {name: each for name, each in totals.occurrences.items() if name not in unread}
        check_vocabularies(expected, found, list(totals.counted_splits), self.faults, self.workers)
        self.checked.append("vocabulary")
        if totals.occurrences:
            self.checked.append("its counts against the data")
        self.unchecked += describe_unchecked(expected, totals.recorded, bool(totals.occurrences))


def _own_manifest(path: Path, folder: Path) -> Manifest | None:
    """The manifest, if `path` stands for the whole of a dataset that has one."""
    try:
        manifest = Manifest.find(folder)
    except InputError:
        if path.is_dir() or path.name == MANIFEST_NAME:
            raise
        return None
    is_whole = manifest is not None and (path == folder or path.name in (MANIFEST_NAME, *manifest.files))
    return manifest if is_whole else None


def _whole_splits(dataset: Dataset) -> list[str]:
    """List the splits that have all their files here; a file list may name only some."""
    sources = load_spec(dataset.spec.path).sources if dataset.manifest else dataset.spec.sources
    return [s for s in dataset.splits if len(dataset.files(s)) == sum(len(c.files) for c in sources[s])]
