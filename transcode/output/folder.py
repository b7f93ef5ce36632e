"""Replacing a folder's dataset by staged files, in steps that a later run can finish.

A power cut may undo any write, rename or deletion that was not synced, so each step is synced before the next:

1. The staged files, and then the commit record: a copy of the new manifest.
2. The old manifest leaves its place, and then the files that it lists are deleted.
3. The staged files move into place.
4. The commit record becomes the manifest.
"""

from __future__ import annotations

import filecmp
import itertools
import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from clickprep_core.checksum import Checksum
from clickprep_core.durable import replacing, sync_file
from clickprep_core.errors import ClickprepError, InputError, plural
from clickprep_core.location import Location
from clickprep_core.progress import log
from transcode.manifest import MANIFEST_NAME, USUAL_FILES, WORK_FOLDER, DamagedManifestError, Manifest
from transcode.output.sink import Sink, entry_point_rank, private_folder


class Folder(Sink):
    """An output on a filesystem that can rename."""

    folder: Path

    def __init__(
        self,
        folder: Path,
        scratch: Path | None = None,
        sync: bool = True,
        is_for_cluster: bool = False,
        work: Path | None = None,
    ) -> None:
        self.folder, location, work = folder, Location(str(folder)), work or folder / WORK_FOLDER
        own_scratch = private_folder(scratch, location) if scratch else work / "scratch"
        super().__init__(location, work, own_scratch, sync, is_for_cluster)
        self._new_folders = [each for each in work.parents if not os.path.lexists(each)]
        self._replaced = work / "replaced.json"  # the old manifest, while its files are deleted

    def require_free(self, names: Iterable[str]) -> None:
        ours = published_files(self.folder)
        for name in names:
            path = self.folder / name
            # Under a damaged manifest nobody can tell, and the commit sets aside what is in the way.
            if ours is not None and name not in ours and os.path.lexists(path):
                raise InputError(
                    f"{path} is in the way, and clickprep did not write it; move it or choose another folder"
                )
            if path.parent.is_file():
                raise InputError(f"{path.parent} is a file where the dataset needs a folder; move it")

    def commit(self, manifest: Manifest) -> None:
        self.require_free(manifest.files)
        self._sync_files(self.staging, manifest.files)
        with replacing(self.record, sync=self.sync) as file:
            file.write(manifest.to_bytes())
        self._swap(manifest)

    def _recover(self, fingerprint: str, overwrite: bool) -> Manifest | None:
        # This run or a killed one may have made any of the folders that lead here.
        self._sync_folders(Path(self.work.anchor), [str(self.work)])
        self._finish_commit()
        current = self._sound_manifest()
        if not current or overwrite or not self._is_up_to_date(current, fingerprint, self._is_intact):
            return None
        self._sync_files(self.folder, [*current.files, MANIFEST_NAME])  # the run that wrote them may not have
        return current

    def _manifest(self) -> Manifest | None:
        return Manifest.find(self.folder)

    def _remove_work(self) -> None:
        super()._remove_work()
        with suppress(OSError):
            for folder in self._new_folders:
                folder.rmdir()

    def published(self) -> Iterable[str]:
        if (names := published_files(self.folder)) is not None:
            return names
        found = (str(path.relative_to(self.folder)) for path in self.folder.rglob("*"))
        return filter(USUAL_FILES.fullmatch, found)

    def _is_intact(self, name: str, checksum: Checksum) -> bool:
        """Compare a file with its checksum. It is read only if it has changed since the manifest was written."""
        path = self.folder / name
        if not path.is_file() or (own := path.stat()).st_size != checksum.size:
            return False
        manifest = (self.folder / MANIFEST_NAME).stat()
        # Tools can put back a modification time, and `chmod -R` moves every change time, so both are compared.
        is_older = own.st_mtime_ns < manifest.st_mtime_ns and own.st_ctime_ns <= manifest.st_ctime_ns
        return is_older or Checksum.of_file(path) == checksum

    def _finish_commit(self) -> None:
        """Finish a commit that was cut short, or give it up if its record or its files are damaged."""
        if not self.record.exists():
            self._replaced.unlink(missing_ok=True)
            return
        try:
            manifest = Manifest.load(self.record)
            files = [self._intact_file(name, checksum) for name, checksum in manifest.files.items()]
        except InputError as error:
            cause = error.fault if isinstance(error, DamagedManifestError) else error
            log.warning(f"an earlier run's commit is damaged, and is given up: {cause}")
            self._give_up()
            return
        if self.sync:  # the earlier run may not have synced
            for path in (*files, self.record):
                sync_file(path)
        self._sync_folders(self.staging, manifest.files)
        self._sync_folders(self.work)
        self._swap(manifest)

    def _sync_files(self, root: Path, names: Iterable[str]) -> None:
        """Sync these files, and the folders from `root` down to them."""
        names = list(names)
        if self.sync:
            for name in names:
                sync_file(root / name)
        self._sync_folders(root, names)

    def _intact_file(self, name: str, checksum: Checksum) -> Path:
        path = self.staging / name if (self.staging / name).exists() else self.folder / name
        if not path.is_file() or Checksum.of_file(path) != checksum:
            raise InputError(f"{path} is missing or differs from its checksum")
        return path

    def _give_up(self) -> None:
        if not (self.folder / MANIFEST_NAME).exists():
            # Some files may have moved already. An empty manifest tells every later run that nothing lists them.
            (self.folder / MANIFEST_NAME).touch()
            self._sync_folders(self.folder)
        self._delete_replaced()
        self.record.unlink()
        self._sync_folders(self.work)

    def _swap(self, manifest: Manifest) -> None:
        """Take steps 2 to 4, of which an earlier run may have taken some."""
        if (self.folder / MANIFEST_NAME).exists():
            self._move_manifest(self.folder / MANIFEST_NAME, self._replaced)
        self._delete_replaced()
        staged = [n for n in sorted(manifest.files, key=entry_point_rank) if (self.staging / n).exists()]
        self._set_aside([name for name in staged if self._is_in_the_way(name)])
        self._move_into_place(manifest.files, staged)
        self._move_manifest(self.record, self.folder / MANIFEST_NAME)

    def _move_into_place(self, names: Collection[str], staged: Iterable[str]) -> None:
        """Move the files that are still `staged`, and sync the folders of all `names`."""
        for name in staged:
            self._move(self.staging / name, self.folder / name)
        self._sync_folders(self.folder, names)
        self._sync_folders(self.staging, names)

    def _move(self, source: Path, target: Path) -> None:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(source, target, self._copy)

    def _move_manifest(self, source: Path, target: Path) -> None:
        source.replace(target)
        self._sync_folders(target.parent)
        self._sync_folders(source.parent)

    def _copy(self, source: str, target: str) -> None:
        """Stand in for a rename, where a split's folder is a link to another disk."""
        shutil.copy2(source, target)
        self._sync_files(Path(target).parent, [Path(target).name])

    def _delete_replaced(self) -> None:
        if not self._replaced.exists():
            return
        names: list[str] = []
        with suppress(InputError):  # a damaged list cannot say which files are ours
            names = sorted(Manifest.load(self._replaced).files, key=entry_point_rank, reverse=True)
        for name in names:
            (self.folder / name).unlink(missing_ok=True)
            if "/" in name:
                with suppress(OSError):
                    (self.folder / name).parent.rmdir()
        self._sync_folders(self.folder, names)
        self._replaced.unlink()
        self._sync_folders(self.work)  # were the list to come back, it would delete the new files

    def _is_in_the_way(self, name: str) -> bool:
        path = self.folder / name
        is_the_same = path.is_file() and filecmp.cmp(self.staging / name, path, shallow=False)
        return os.path.lexists(path) and not is_the_same

    def _set_aside(self, names: list[str]) -> None:
        """Keep files that no sound manifest lists, as they may be the user's."""
        if not names:
            return
        folders = (self.folder / f"set-aside-{number}" for number in itertools.count(1))
        folder = next(each for each in folders if not os.path.lexists(each))
        for name in names:
            self._move(self.folder / name, folder / name)
        self._sync_folders(self.folder, [*names, *(f"{folder.name}/{name}" for name in names)])
        log.warning(
            f"moved {plural(len(names), 'file')} out of the way, to {folder}; delete it if none is yours"
        )


def published_files(output: Path) -> Collection[str] | None:
    """List the files that clickprep wrote to a folder, or return None if its manifest is damaged."""
    try:
        manifest = Manifest.find(output)
    except DamagedManifestError:
        return None
    return manifest.files if manifest else ()


def require_finished(dataset: Path) -> None:
    """Refuse a folder in which a run has begun but has not published."""
    if (dataset / WORK_FOLDER).is_dir() and not (dataset / MANIFEST_NAME).exists():
        raise InputError(f"{dataset} is unfinished; run the command that writes it again")


@dataclass
class OpenedVersion:
    """Which dataset lay in a folder when it was opened.

    A commit removes the manifest before any other file. So while the manifest is unchanged, so are the files.
    """

    manifest: Path | None = None  # None for data that clickprep did not write
    checksum: Checksum | None = None
    stamp: tuple[int, int] | None = None  # its size and modification time, when it was last compared

    @classmethod
    def of(cls, dataset: Path) -> OpenedVersion:
        """Note a dataset's version, before anything else of it is read. An unfinished dataset is refused."""
        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return cls(dataset / MANIFEST_NAME, Checksum.of_file(dataset / MANIFEST_NAME))
        require_finished(dataset)
        return cls()

    def require_current(self) -> None:
        if self.manifest is None:
            return
        with suppress(FileNotFoundError):
            status = self.manifest.stat()
            stamp = status.st_size, status.st_mtime_ns
            if stamp == self.stamp or Checksum.of_file(self.manifest) == self.checksum:
                self.stamp = stamp
                return
        raise ClickprepError(
            f"{self.manifest.parent} was replaced or removed while it was open; open it again"
        )

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Check after the body, and also if it fails, as files of another dataset look like damage."""
        try:
            yield
        finally:
            self.require_current()
