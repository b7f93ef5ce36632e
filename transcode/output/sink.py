"""The life cycle that a folder and an object store share: lock, recover, stage, commit."""

from __future__ import annotations

import fcntl
import os
import posixpath
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from clickprep_core.checksum import Checksum
from clickprep_core.durable import replacing, sync_folder
from clickprep_core.errors import InputError
from clickprep_core.progress import log
from clickprep_core.remote import is_url
from transcode.fingerprint import fingerprint_of
from transcode.manifest import DamagedManifestError, Manifest


class Sink(ABC):
    """Where a dataset goes. While `holding` it, write files under `staging`, and then `commit`."""

    folder: Path | None = None  # where the published files can be read without a download
    takes_parts = False  # whether `offer` moves files off the disk before the commit

    def __init__(self, work: Path, scratch: Path, sync: bool) -> None:
        self.work = work  # wholly ours; removed on success
        self.staging = work / "staging"
        self.record = work / "committed.json"  # the new manifest, while a commit is under way
        self.scratch = scratch  # of this output alone, so that runs can share a scratch disk
        self.sync = sync  # whether staged files have to survive a power cut

    @abstractmethod
    def __str__(self) -> str:
        """The absolute path, or the URL."""

    def __truediv__(self, name: str) -> str:
        return posixpath.join(str(self), name)

    @abstractmethod
    def require_free(self, names: Iterable[str]) -> None:
        """Refuse if writing these relative paths would replace something that we did not write."""

    @abstractmethod
    def commit(self, manifest: Manifest) -> None:
        """Replace the dataset by the staged files that `manifest` lists."""

    def require_outside(self, inputs: Iterable[str]) -> None:  # noqa: B027 (listing a folder passes over outputs)
        """Refuse inputs that take in this output, as a rerun would read its files as logs."""

    def offer(self, name: str, checksum: Checksum) -> None:  # noqa: B027 (a folder takes all at the commit)
        """Say that a staged data file is complete, and will not be read again."""

    def holds(self, name: str, checksum: Checksum) -> bool:
        """Whether it has taken this file from `staging`."""
        return False

    def is_at(self, place: str | Path) -> bool:
        """Whether a path or URL names this very output."""
        return _identity(str(place)) == _identity(str(self))

    @contextmanager
    def holding(
        self, fingerprint: str, *, overwrite: bool = False, resumable: bool = False, needs_utf8: bool = True
    ) -> Iterator[Manifest | None]:
        """Hold the output for one job. Yields the manifest if the job's result is there already.

        If the body fails, staged files stay only when `resumable`. `needs_utf8` is for jobs that hand paths to
        Arrow or to an engine, which take no other names.
        """
        with self._locked():
            keeps_work = True
            try:
                if (finished := self._recover(fingerprint, overwrite)) is None:
                    self._open_staging(fingerprint, resumable)
                keeps_work = resumable
                if needs_utf8 and finished is None:
                    self._require_utf8()
                yield finished
                keeps_work = False
            finally:
                holds_work = keeps_work and any(path.is_file() for path in self.work.glob("*/**/*"))
                if not holds_work and not self.record.exists():
                    self._remove_work()
                elif self.folder is None:
                    log.info(f"the work so far is kept in {self.work}")

    @abstractmethod
    def _recover(self, fingerprint: str, overwrite: bool) -> Manifest | None:
        """Finish what an earlier run left undone, and give the manifest if the job's result is then in place."""

    def _remove_work(self) -> None:
        shutil.rmtree(self.work, ignore_errors=True)

    def _open_staging(self, fingerprint: str, resumable: bool) -> None:
        """Keep only what this very job staged."""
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
                require_own(self.work)
            yield

    def _require_utf8(self) -> None:
        try:
            str(self.work).encode()
        except UnicodeEncodeError:
            other = "output folder" if self.folder else "--scratch"
            raise InputError(f"{self.work.parent}: the path is not UTF-8; choose another {other}") from None


def private_folder(parent: Path, output: str) -> Path:
    """Name an output's own folder on a disk that runs share."""
    return parent.expanduser().absolute() / f".clickprep-{fingerprint_of(output)[:16]}"


def require_own(folder: Path) -> None:
    """Refuse a working folder that someone else prepared, as what lies there decides what is published."""
    if folder.lstat().st_uid not in (os.getuid(), folder.parent.stat().st_uid):
        raise InputError(f"{folder} belongs to another user; choose another --scratch")


def sound_manifest(find: Callable[[], Manifest | None]) -> Manifest | None:
    """Find the output's manifest. A damaged one counts as none, with a warning."""
    try:
        return find()
    except DamagedManifestError as error:
        log.warning(f"{error.fault}; making the dataset again, and keeping any other file in its folder")
        return None


def is_up_to_date(
    output: object, manifest: Manifest, fingerprint: str, size_of: Callable[[str], int | None]
) -> bool:
    """Check what can be checked without reading the files. Refuses another job's dataset, and warns of damage."""
    if manifest.fingerprint != fingerprint:
        raise InputError(
            f"{output} holds a dataset made from other inputs or settings; pass --overwrite to replace it"
        )
    try:
        manifest.require_sound(str(output))
    except DamagedManifestError as error:
        log.warning(f"{error.fault}; making the dataset again")
        return False
    for name, checksum in manifest.files.items():
        if size_of(name) != checksum.size:
            log.warning(f"{output} has missing or cut files, such as {name}; making it again")
            return False
    log.info(
        f"{output} is up to date, going by the inputs' sizes and times, the settings and "
        "its files' sizes; `clickprep verify` checks their contents"
    )
    return True


def entry_point_rank(name: str) -> int:
    """Rank files: trainers start from a spec or a file list, so those appear last and vanish first."""
    if name.endswith((".yaml", ".yml")):
        return 2
    return 1 if name.endswith(("_file_list.txt", "_metadata.json", "feature_map.json")) else 0


def _identity(place: str) -> str:
    name = place.removeprefix("file://")
    return name.rstrip("/") if is_url(name) else str(Path(name).resolve())
