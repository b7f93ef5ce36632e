"""`verify`: the checks in their order, and those of files against the manifest and other files that describe them.

A file that fails one check is left out of the rest, so that no other file is blamed for it.
"""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from clickprep.inspection.data_files import (
    ANY_CARDINALITY,
    DataFile,
    data_files,
    lacks_a_cardinality,
    leaves_features_out,
    open_unsurveyed,
    stale_list_warning,
)
from clickprep.inspection.recorded import Recorded, find_vocabularies, vocabularies_of
from clickprep.inspection.verify import rows as row_checks
from clickprep.inspection.verify.findings import DamageError, Faults, Verification
from clickprep.inspection.verify.rows import KeysetCheck, RowTotals
from clickprep.inspection.verify.vocabularies import (
    Occurrences,
    VocabularyCheck,
    counted_splits,
    describe_unchecked,
)
from clickprep_core.checksum import Checksum
from clickprep_core.errors import InputError, printable
from clickprep_core.location import Location, local_path
from clickprep_core.machine import worker_count
from clickprep_core.progress import log
from clickprep_core.tasks import Stage, run_on_threads
from feature_spec.document import load_spec
from preproc.vocabulary.saved import SavedTransform
from transcode.dataset import Dataset
from transcode.formats.options import InputOptions
from transcode.formats.parquet import opened
from transcode.formats.registry import FORMATS
from transcode.formats.side_files import METADATA_NAME, Metadata, read_entries
from transcode.locate import locate
from transcode.manifest import FIT_COMMAND, MANIFEST_NAME, MODEL_SIZE_NAME, Manifest, read_model_sizes
from transcode.mirror import Mirror

PIECE_BYTES = 64 << 20  # of a file, for one task's checksum


def verify(
    dataset: str | os.PathLike[str], *, input_options: InputOptions | None = None, workers: int | None = None
) -> Verification:
    """Read all of `dataset`, which is anything that `open_dataset` opens, and return only if it is intact.

    Raises DamageError, whose `faults` name every damaged file, or another InputError if it cannot be opened.
    """
    options, threads = input_options or InputOptions(), worker_count(workers)
    if not (location := Location.of(dataset)).is_url:
        return _Verifier(local_path(location), options, threads).run()
    # The objects are downloaded anew, as a copy in the cache says nothing of what is there now.
    with Mirror.of(location).fresh_copy() as copy:
        place = copy.with_urls(copy.path)
        try:
            return replace(_Verifier(copy.path, options, threads, str(copy.url)).run(), path=place)
        except DamageError as error:
            faults = {copy.with_urls(path): copy.with_urls(cause) for path, cause in error.faults.items()}
            raise DamageError(place, faults) from None


@dataclass
class _Verifier:
    path: Path
    options: InputOptions
    workers: int
    url: str | None = None  # of the dataset, if `path` lies in a copy of it
    faults: Faults = field(default_factory=Faults)
    read: set[Path] = field(default_factory=set)
    rows: dict[str, int] = field(default_factory=dict)
    checked: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    def run(self) -> Verification:
        try:
            self._check()
        except InputError as error:
            if not self.faults:  # otherwise the error follows from them
                raise InputError(printable(error)) from None
        if self.faults:
            raise DamageError(self.path, self.faults)
        size = sum(path.stat().st_size for path in self.read)
        return Verification(
            self.path, len(self.read), size, self.rows, tuple(self.checked), tuple(self.unchecked)
        )

    def _check(self) -> None:
        folder = self.path if self.path.is_dir() else self.path.parent
        manifest = _own_manifest(self.path, folder)
        if manifest:  # before the spec is read, which may be what is damaged
            self._check_checksums(folder, manifest)
            self._check_keyed_files(folder, manifest)
            if manifest.command == FIT_COMMAND:
                self._check_fitted(folder, manifest)
                return
            if manifest.format not in FORMATS:  # generated logs, or a bundle
                self.rows = manifest.rows
                return
        located = replace(locate(self.path, self.options), url=self.url)
        if located.manifest is None:
            self.unchecked.append("checksums of whole files, as there is no manifest")
        elif manifest is None:
            self._check_checksums(located.folder, located.manifest, f"{folder.name}/")
        if located.spec.path not in self.faults:
            self._check_contents(open_unsurveyed(located, self.options))

    def _check_checksums(self, folder: Path, manifest: Manifest, prefix: str = "") -> None:
        expected = {folder / name: each for name, each in manifest.files.items() if name.startswith(prefix)}
        for path, checksum in expected.items():
            with self.faults.recording(path):
                if (size := path.stat().st_size) != checksum.size:
                    self.faults[path] = f"holds {size:,} bytes, but {MANIFEST_NAME} gives {checksum.size:,}"
        sizes = {path: checksum.size for path, checksum in expected.items() if path not in self.faults}
        pieces = [(path, offset) for path, size in sizes.items() for offset in range(0, size, PIECE_BYTES)]
        tasks = [partial(self._checksum_of, path, offset) for path, offset in pieces]
        weights = [min(PIECE_BYTES, sizes[path] - offset) for path, offset in pieces]
        results = run_on_threads(Stage("checksums", tasks, weights, "B"), self.workers)
        found: dict[Path, Checksum] = defaultdict(Checksum)
        for (path, _), piece in zip(pieces, results, strict=True):
            found[path] += piece
        for path in sizes:
            if found[path] != expected[path]:
                self.faults.setdefault(path, f"differs from its checksum in {MANIFEST_NAME}")
        self.read |= expected.keys()
        self.checked += ["sizes", "checksums"]

    def _checksum_of(self, path: Path, offset: int) -> Checksum:
        with self.faults.recording(path):
            return Checksum.of_file(path, offset, PIECE_BYTES)
        return Checksum()

    def _check_keyed_files(self, folder: Path, manifest: Manifest) -> None:
        """Check that the tables and the state are there, with the rows that the statistics give."""
        rows = {each["file"]: each["keys"] for each in manifest.statistics.get("tables", {}).values()}
        rows |= {each["file"]: each["events"] for each in manifest.statistics.get("state", [])}
        for name, count in rows.items():
            if name not in manifest.files:
                self.faults[folder / MANIFEST_NAME] = f"does not list {name}, which the transform needs"
            elif folder / name not in self.faults:
                self._check_row_count(folder / name, count, f"{MANIFEST_NAME} gives")
        if manifest.statistics.keys() & {"tables", "state"}:
            self.checked.append("tables and state")

    def _check_row_count(self, path: Path, rows: int, source: str) -> None:
        with self.faults.recording(path), opened(path) as file:
            if file.metadata.num_rows != rows:
                raise InputError(f"holds {file.metadata.num_rows:,} rows, but {source} {rows:,}")

    def _check_fitted(self, folder: Path, manifest: Manifest) -> None:
        with self.faults.recording(folder / MANIFEST_NAME):
            schema = SavedTransform.of(folder, manifest).named_schema()
            recorded = Recorded.of_manifest(folder, manifest, schema)
            vocabularies = find_vocabularies(folder, manifest, schema.slots)
            if checks := [VocabularyCheck(each, recorded) for each in vocabularies]:
                self._run_vocabulary_checks(checks, {}, [])
        self.unchecked.append("rows, as `clickprep fit` writes the transform alone")

    def _check_contents(self, dataset: Dataset) -> None:
        recorded = Recorded()
        with self.faults.recording(dataset.folder / MANIFEST_NAME):
            recorded = Recorded.of(dataset)
        by_split = {split: data_files(dataset, split) for split in dataset.splits}
        files = [file for split in by_split.values() for file in split]
        self.read |= {file.path for file in files}
        for split in by_split:
            if not all(chunk.files for chunk in dataset.spec.sources[split]):
                dataset.rows(split)  # refuses a chunk without files beside one with rows
            if (rows := row_checks.count_rows(by_split[split], self.faults)) is not None:
                self.rows[split] = rows

        whole = _whole_splits(dataset)
        sized = [each for each in vocabularies_of(dataset) if each.slots[0].cardinality != ANY_CARDINALITY]
        vocabularies = [VocabularyCheck(each, recorded) for each in sized]
        counted = counted_splits(dataset.manifest, recorded, whole)
        compared = [each for each in vocabularies if counted and each.first_counted is not None]
        occurrences = {slot.name: each.no_occurrences() for each in compared for slot in each.counted_slots}
        totals = RowTotals(recorded, counted, occurrences, self._keysets(dataset, whole))
        row_checks.check_rows(files, totals, self.faults, self.workers)
        self.checked += ["row counts", "finite values"]
        if lacks_a_cardinality(dataset):
            self.unchecked.append("ids within cardinality, where none is given (see --slot-sizes)")
        else:
            self.checked.append("ids within cardinality")
        if leaves_features_out(dataset):
            self.unchecked.append("the features that are left out, and so any vocabulary")

        for split in whole:
            self._check_split(dataset, split, by_split[split], totals)
        if FORMATS[dataset.format].has_metadata:
            self._check_parquet_metadata(files)
        if vocabularies:
            self._check_vocabularies(dataset, vocabularies, totals, files)
        if not self.faults and (warning := stale_list_warning(dataset)):
            log.warning(printable(warning))

    def _keysets(self, dataset: Dataset, splits: list[str]) -> dict[str, KeysetCheck]:
        paths = {split: path for split in splits if (path := row_checks.keyset_path(dataset, split))}
        if not paths:
            return {}
        if (offsets := row_checks.keyset_offsets(dataset)) is None:
            self.unchecked.append("keysets, as it is not known how they number their keys")
            return {}
        self.read |= set(paths.values())
        self.checked.append("keysets")
        keysets = {}
        for split, path in paths.items():
            with self.faults.recording(path):
                keysets[split] = KeysetCheck(path, dataset, offsets)
        return keysets

    def _check_split(self, dataset: Dataset, split: str, files: list[DataFile], totals: RowTotals) -> None:
        if FORMATS[dataset.format].has_file_list and (file_list := dataset.file_list(split)):
            with self.faults.recording(file_list):
                _check_file_list(file_list, files)
        if any(file.path in self.faults for file in files):
            return
        if keyset := totals.keysets.get(split):
            with self.faults.recording(keyset.path):
                keyset.finish()
        if dataset.manifest is None:
            return
        if carried := dataset.manifest.carried_file(split):
            self._check_row_count(dataset.folder / carried, self.rows[split], "its split has")
            if "carried rows" not in self.checked:
                self.checked.append("carried rows")
        found = totals.figures[split]
        found["rows"] = self.rows[split]
        figures = row_checks.recorded_figures(totals.recorded, dataset.schema.slots, split)
        for name, given in ({"rows": dataset.manifest.rows.get(split, 0)} | figures).items():
            if given != found[name]:
                cause = f"gives {given} {name} for {split}, but its files hold {found[name]}"
                self.faults.setdefault(dataset.folder / MANIFEST_NAME, cause)

    def _check_parquet_metadata(self, files: list[DataFile]) -> None:
        for path in filter(Path.exists, {file.path.with_name(METADATA_NAME) for file in files}):
            with self.faults.recording(path):
                rows = Metadata.load(path).rows
                for file in (f for f in files if f.path.parent == path.parent and f.path not in self.faults):
                    name = file.path.name  # HugeCTR 3.7's generator records gen_K.parquet as K.parquet
                    given = rows.get(name, rows.get(name.removeprefix("gen_"), "no"))
                    if given != file.reader.rows:
                        raise InputError(f"gives {given} rows for {name}, which holds {file.reader.rows}")

    def _check_vocabularies(
        self, dataset: Dataset, checks: list[VocabularyCheck], totals: RowTotals, files: list[DataFile]
    ) -> None:
        if (model_size := dataset.folder / MODEL_SIZE_NAME).exists():
            with self.faults.recording(model_size):
                if read_model_sizes(model_size) != [slot.cardinality for slot in dataset.schema.slots]:
                    raise InputError("its largest ids are not the spec's cardinalities less one")
        self.read |= {each.vocabulary.path for each in checks}
        unread = {slot.name for f in files if f.path in self.faults for slot in f.reader.schema.slots}
        found = {name: each for name, each in totals.occurrences.items() if name not in unread}
        self._run_vocabulary_checks(checks, found, totals.counted_splits)
        if totals.occurrences:
            self.checked.append("its counts against the data")
        self.unchecked += describe_unchecked(checks, totals.recorded, bool(totals.occurrences))

    def _run_vocabulary_checks(
        self, checks: list[VocabularyCheck], found: dict[str, Occurrences], splits: Sequence[str]
    ) -> None:
        tasks = [partial(each.run, found, splits, self.faults) for each in checks]
        sizes = [each.slot.cardinality for each in checks]
        run_on_threads(Stage("vocabulary", tasks, sizes, "tokens"), self.workers)
        self.checked.append("vocabulary")


def _check_file_list(path: Path, files: Sequence[DataFile]) -> None:
    listed, held = sorted(entry.name for entry in read_entries(path)), sorted(f.path.name for f in files)
    if listed != held:
        odd = min(set(listed) ^ set(held), default="a repeated file")
        raise InputError(f"does not list the files that the spec gives: {odd} is in only one of them")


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
