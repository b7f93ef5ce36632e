"""The life cycle that a folder and an object store share: lock, recover, stage, commit."""

from __future__ import annotations

import fcntl
import os
import shutil
import stat
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from clickprep_core.checksum import Checksum
from clickprep_core.durable import replacing, sync_folder
from clickprep_core.errors import InputError
from clickprep_core.location import Location
from clickprep_core.progress import log
from feature_spec.model import SPEC_SUFFIXES
from transcode.fingerprint import fingerprint_of
from transcode.formats.side_files import FEATURE_MAP_NAME, FILE_LIST_NAME, METADATA_NAME
from transcode.manifest import COMMIT_RECORD, MANIFEST_NAME, DamagedManifestError, Manifest


class Sink(ABC):
    """Where a dataset goes. While `holding` it, write files under `staging`, and then `commit`."""

    folder: Path | None = None  # where the published files can be read without a download
    takes_parts = False  # whether `offer` moves files off the disk before the commit

    def __init__(
        self, location: Location, work: Path, scratch: Path, sync: bool, is_for_cluster: bool
    ) -> None:
        self.location = location  # absolute
        self.work = work  # wholly ours; removed on success
        self.staging = work / "staging"
        self.record = work / COMMIT_RECORD
        self.scratch = scratch  # of this output alone, so that runs can share a scratch disk
        self.sync = sync  # whether staged files have to survive a power cut
        self.is_for_cluster = is_for_cluster  # a cluster's workers may run as another user
        self._copies = scratch.with_name(f"{scratch.name}-inputs")
        self._is_locked, self._keeps_work = False, True

    def __str__(self) -> str:
        return str(self.location)

    @abstractmethod
    def require_free(self, names: Iterable[str]) -> None:
        """Refuse if writing these relative paths would replace something that we did not write."""

    @abstractmethod
    def commit(self, manifest: Manifest) -> None:
        """Replace the dataset by the staged files that `manifest` lists."""

    def require_apart(self, inputs: Iterable[Location]) -> None:
        """Refuse inputs that belong to the dataset here, as publishing would delete them."""
        replaced = {(self.location / name).identity for name in (MANIFEST_NAME, *self.published())}
        for each in inputs:
            if each.identity in replaced:
                raise InputError(f"{self} holds the input itself ({each.name}); choose another output folder")

    def offer(self, name: str, checksum: Checksum) -> None:  # noqa: B027 (a folder takes all at the commit)
        """Say that a staged data file is complete, and will not be read again."""

    def holds(self, name: str, checksum: Checksum) -> bool:
        """Whether this file has already left `staging` for the output."""
        return False

    def make_private(self, folder: Path) -> None:
        """Make a working folder that only its user can enter. For a cluster, those who may write to it stay too."""
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot use {folder.parent} for scratch: {error.strerror}") from None
        # Its contents get published, so another user must not have planted it.
        if folder.lstat().st_uid not in (os.getuid(), folder.parent.stat().st_uid):
            raise InputError(f"{folder} belongs to another user; choose another --scratch")
        mode = stat.S_IMODE(folder.stat().st_mode)
        for rights, may_write in ((stat.S_IRWXG, stat.S_IWGRP), (stat.S_IRWXO, stat.S_IWOTH)):
            if not (self.is_for_cluster and mode & may_write):
                mode &= ~rights
        with suppress(OSError):  # some mounts have no modes
            folder.chmod(mode)

    @contextmanager
    def holding_copies(self) -> Iterator[Path]:
        """Hold the output before the job is known. Yields a folder for inputs that have to be copied first."""
        with self._locked():
            self.make_private(self._copies)
            yield self._copies

    @contextmanager
    def holding(
        self, fingerprint: str, *, overwrite: bool = False, resumable: bool = False, needs_utf8: bool = True
    ) -> Iterator[Manifest | None]:
        """Hold the output for one job. Yields the manifest if the job's result is there already.

        If the body fails, staged files stay only when `resumable`. `needs_utf8` is for jobs that hand paths to
        Arrow or to an engine, which take no other names.
        """
        with nullcontext() if self._is_locked else self._locked():
            if (finished := self._recover(fingerprint, overwrite)) is None:
                self._open_staging(fingerprint, resumable)
            self._keeps_work = resumable
            if needs_utf8 and finished is None:
                self._require_utf8()
            yield finished
            self._keeps_work = False

    @abstractmethod
    def published(self) -> Iterable[str]:
        """List the files of the dataset that is there."""

    @abstractmethod
    def _recover(self, fingerprint: str, overwrite: bool) -> Manifest | None:
        """Finish what an earlier run left undone, and give the manifest if the job's result is then in place."""

    @abstractmethod
    def _manifest(self) -> Manifest | None:
        """Read the manifest of the dataset that is there, if there is one."""

    def _sound_manifest(self) -> Manifest | None:
        """Read the manifest. A damaged one counts as none, with a warning."""
        try:
            return self._manifest()
        except DamagedManifestError as error:
            log.warning(f"{error.fault}; making the dataset again, and keeping any other file in its folder")
            return None

    def _is_up_to_date(
        self, manifest: Manifest, fingerprint: str, is_intact: Callable[[str, Checksum], bool]
    ) -> bool:
        """Tell whether the job's result is there. Refuses another job's dataset, and warns of damage."""
        if manifest.fingerprint != fingerprint:
            raise InputError(
                f"{self} holds a dataset made from other inputs or settings; pass --overwrite to replace it"
            )
        try:
            manifest.require_sound(self)
        except DamagedManifestError as error:
            log.warning(f"{error.fault}; making the dataset again")
            return False
        for name, checksum in manifest.files.items():
            if not is_intact(name, checksum):
                log.warning(f"{self} has missing or changed files, such as {name}; making it again")
                return False
        log.info(
            f"{self} is up to date, going by the inputs' sizes and times, the settings and "
            "its files' sizes and times; `clickprep verify` checks their contents"
        )
        return True

    def _remove_work(self) -> None:
        shutil.rmtree(self.work, ignore_errors=True)

    def _open_staging(self, fingerprint: str, resumable: bool) -> None:
        """Make the staging folder. It keeps its files only if this same job staged them, and may resume."""
        marker = self.work / "fingerprint"
        if not (resumable and marker.exists() and marker.read_bytes() == fingerprint.encode()):
            if self.staging.exists():
                shutil.rmtree(self.staging)
                self._sync_folders(self.work)  # or another job's files could return under our marker
            with replacing(marker, sync=self.sync) as file:
                file.write(fingerprint.encode())
        self.staging.mkdir(exist_ok=True)
        self._sync_folders(self.work)

    def _sync_folders(self, root: Path, names: Iterable[str] = ()) -> None:
        """Sync `root`, and the folders that lead from it to these names."""
        if self.sync:
            for folder in sorted({root, *(root / parent for name in names for parent in Path(name).parents)}):
                if folder.is_dir():
                    sync_folder(folder)

    @contextmanager
    def _locked(self) -> Iterator[None]:
        path = self.work / "lock"
        try:
            self.work.mkdir(parents=True, exist_ok=True)
            file = path.open("a")
        except (PermissionError, FileExistsError, NotADirectoryError) as error:
            raise InputError(f"cannot write to {self.work.parent}: {error.strerror}") from None
        with file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                # A run that was just finishing may have removed the file that we opened.
                is_held = os.path.samestat(os.fstat(file.fileno()), path.stat())
            except (BlockingIOError, FileNotFoundError):
                is_held = False
            if not is_held:
                raise InputError(f"another clickprep run is writing to {self}; wait for it")
            if self.folder is None:
                self.make_private(self.work)
            self._is_locked = self._keeps_work = True
            try:
                yield
            finally:
                self._is_locked = False
                self._tidy_up()

    def _tidy_up(self) -> None:
        shutil.rmtree(self._copies, ignore_errors=True)
        holds_work = self._keeps_work and any(path.is_file() for path in self.work.glob("*/**/*"))
        if not holds_work and not self.record.exists():
            self._remove_work()
        elif self.folder is None:
            log.info(f"the work so far is kept in {self.work}")

    def _require_utf8(self) -> None:
        try:
            str(self.work).encode()
        except UnicodeEncodeError:
            other = "output folder" if self.folder else "--scratch"
            raise InputError(f"{self.work.parent}: the path is not UTF-8; choose another {other}") from None


def private_folder(parent: Path, output: Location) -> Path:
    """Name an output's own folder on a disk that runs share."""
    return parent / f".clickprep-{fingerprint_of(output.identity)[:16]}"


def entry_point_rank(name: str) -> int:
    """Rank files: trainers start from a spec or a file list, so those appear last and vanish first."""
    if name.endswith(SPEC_SUFFIXES):
        return 2
    return 1 if name.endswith((FILE_LIST_NAME, METADATA_NAME, FEATURE_MAP_NAME)) else 0
