"""Replacing the dataset at a URL by staged files. An object store cannot rename, so the manifest is the commit.

1. The old manifest is set aside, and the objects that it lists are deleted, specs and file lists first.
2. Each file is uploaded after its claim: an empty object, named by the file and its checksum. A claim tells a
   later run, on any machine, that the object is ours and, if its size is right, that it need not go up again.
3. Specs and file lists follow, as trainers start from them, and then the manifest.
4. The claims are deleted.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from clickprep_core.checksum import Checksum
from clickprep_core.errors import ClickprepError, InputError
from clickprep_core.location import Location
from clickprep_core.machine import cache_folder
from clickprep_core.progress import log
from clickprep_core.tasks import Stage, run_on_threads
from transcode.manifest import MANIFEST_NAME, UPLOAD_FOLDER, WORK_FOLDER, DamagedManifestError, Manifest
from transcode.objects import TRANSFER_THREADS, Objects
from transcode.output.sink import Sink, entry_point_rank, private_folder

_REPLACED = f"{UPLOAD_FOLDER}/replaced.json"
_PROBE = f"{UPLOAD_FOLDER}/probe"
_CLAIM = re.compile(rf"{re.escape(UPLOAD_FOLDER)}/claims/(.+)/(\d+)-(\d+)", re.DOTALL)


class ObjectStore(Sink):
    """An output at a URL, and the local folder in which it is made."""

    def __init__(self, url: Location, scratch: Path | None = None, is_for_cluster: bool = False) -> None:
        self.objects = Objects.at(url)
        # Stores disagree on what a query, `//`, `.` and `..` mean.
        if url.query or {"", ".", ".."} & set(self.objects.url.path.split("/")[1:]):
            raise InputError(
                f"{url}: has a query, or `//`, `.` or `..` in its path; spell the folder without them"
            )
        work = private_folder(scratch or cache_folder() / "work", self.objects.url)
        # Staged files are not synced, as a rerun checks them against their checksums.
        super().__init__(self.objects.url, work, work / "scratch", False, is_for_cluster)
        self._claims: dict[str, Checksum] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickled copy uploads no parts, as a cluster's worker may lack the access keys."""
        return ObjectStore, (self.location, self.work.parent)

    def require_apart(self, inputs: Iterable[Location]) -> None:
        """The store is asked only if an input lies within the output."""
        if inside := list(filter(self.location.holds, inputs)):
            super().require_apart(inside)

    def require_free(self, names: Iterable[str]) -> None:
        others = self.objects.sizes().keys() - self._claims.keys() - set(self.published())
        for name in names:
            if name in others:
                raise self._in_the_way(name)

    def holds(self, name: str, checksum: Checksum) -> bool:
        return self._claims.get(name) == checksum and self.objects.size(name) == checksum.size

    def offer(self, name: str, checksum: Checksum) -> None:
        """Move a finished data file from the disk to the store, if no dataset there is in its way."""
        if self.takes_parts:
            self._upload(name, checksum, reports_bytes=False)

    def commit(self, manifest: Manifest) -> None:
        manifest.save(self.record)
        self.require_free(manifest.files)
        self._withdraw()
        for name in self._claims.keys() - manifest.files.keys():
            self._delete_claimed(name)
        for rank in sorted(set(map(entry_point_rank, manifest.files))):
            files = {name: each for name, each in manifest.files.items() if entry_point_rank(name) == rank}
            tasks = [partial(self._upload, name, each, reports_bytes=True) for name, each in files.items()]
            stage = Stage("upload", tasks, [each.size for each in files.values()], "B")
            run_on_threads(stage, TRANSFER_THREADS)
            self._require_held(files)
        self.objects.write(MANIFEST_NAME, manifest.to_bytes())
        self._forget_upload()
        self.record.unlink()

    def _recover(self, fingerprint: str, overwrite: bool) -> Manifest | None:
        if current := self._sound_manifest():
            is_done = not overwrite and self._has_result(current, fingerprint)
            self._forget_upload()
            if is_done:
                self.record.unlink(missing_ok=True)
                return current
        self._take_over()
        staged = None
        with suppress(FileNotFoundError, InputError):
            staged = Manifest.load(self.record)
        if staged and staged.fingerprint == fingerprint and self._can_commit(staged):
            log.info(f"resuming the upload to {self}")
            self.commit(staged)
            return staged
        self.record.unlink(missing_ok=True)
        return None

    def _has_result(self, current: Manifest, fingerprint: str) -> bool:
        """Tell whether the dataset is up to date. Only objects that were written since the manifest are read."""
        stored = self.objects.listing()
        since = stored[MANIFEST_NAME].written if MANIFEST_NAME in stored else None

        def is_intact(name: str, checksum: Checksum) -> bool:
            if (own := stored.get(name)) is None or own.size != checksum.size:
                return False
            is_newer = own.written and since and own.written >= since
            return not is_newer or self.objects.download(name, None) == checksum

        return self._is_up_to_date(current, fingerprint, is_intact)

    def published(self) -> Iterable[str]:
        return self._listed_in(MANIFEST_NAME)

    def _take_over(self) -> None:
        """Read the claims of earlier runs, and find out before any work whether objects can be written."""
        claims = filter(None, map(_CLAIM.fullmatch, self.objects.sizes(UPLOAD_FOLDER)))
        self._claims = {claim[1]: Checksum(int(claim[2]), int(claim[3])) for claim in claims}
        self.objects.write(_PROBE, b"")
        self.objects.delete(_PROBE)
        self.objects.delete_empty_folders(WORK_FOLDER)
        if self.objects.size(MANIFEST_NAME) is None:  # else that dataset stays until the new one is complete
            self._withdraw()
            self.takes_parts = True

    def _manifest(self, name: str = MANIFEST_NAME) -> Manifest | None:
        data = self.objects.read(name)
        return None if data is None else Manifest.parse(data, self.location / name)

    def _can_commit(self, manifest: Manifest) -> bool:
        """Whether each file is intact, in the store or on the disk."""
        return all(
            self.holds(name, checksum)
            or ((self.staging / name).is_file() and Checksum.of_file(self.staging / name) == checksum)
            for name, checksum in manifest.files.items()
        )

    def _forget_upload(self) -> None:
        """Delete the records of an upload, which mean nothing beside a manifest."""
        tasks = [partial(self.objects.delete, name) for name in self.objects.sizes(UPLOAD_FOLDER)]
        if tasks:
            run_on_threads(Stage.evenly("tidy up", tasks, "objects"), TRANSFER_THREADS)
            self.objects.delete_empty_folders(WORK_FOLDER)
        self._claims = {}

    def _withdraw(self) -> None:
        """Delete the old dataset, and whatever would let an earlier upload pass for one."""
        if (old := self.objects.read(MANIFEST_NAME)) is not None:
            self.objects.write(_REPLACED, old)
            self.objects.delete(MANIFEST_NAME)
        for name in sorted(filter(entry_point_rank, self._claims), key=entry_point_rank, reverse=True):
            self._delete_claimed(name)
        if self.objects.size(_REPLACED) is not None:
            for name in sorted(self._listed_in(_REPLACED), key=entry_point_rank, reverse=True):
                self.objects.delete(name)
            self.objects.delete(_REPLACED)

    def _listed_in(self, manifest_name: str) -> Iterable[str]:
        with suppress(DamagedManifestError):  # it cannot say which objects are ours
            if manifest := self._manifest(manifest_name):
                return manifest.files
        return ()

    def _upload(self, name: str, checksum: Checksum, reports_bytes: bool) -> None:
        if not self.holds(name, checksum):
            if not (self.staging / name).exists():
                raise self._changed(name)
            if name in self._claims:
                self._delete_claimed(name)
            elif self.objects.size(name) is not None:
                raise self._in_the_way(name)
            self.objects.write(_claim_of(name, checksum), b"")
            self._claims[name] = checksum
            self.objects.upload(name, self.staging / name, reports_bytes)
        if not entry_point_rank(name):  # specs and lists stay, as a rerun withdraws and uploads them again
            (self.staging / name).unlink(missing_ok=True)

    def _delete_claimed(self, name: str) -> None:
        self.objects.delete(name)
        self.objects.delete(_claim_of(name, self._claims.pop(name)))

    def _require_held(self, files: dict[str, Checksum]) -> None:
        """Check the uploaded objects again, as nothing locks a store against a run on another machine."""
        sizes = self.objects.sizes()
        for name, checksum in files.items():
            if _claim_of(name, checksum) not in sizes or sizes.get(name) != checksum.size:
                raise self._changed(name)

    def _changed(self, name: str) -> ClickprepError:
        return ClickprepError(
            f"{self.location / name}: is not as it was uploaded; if no other run is writing there, "
            "run the same command again"
        )

    def _in_the_way(self, name: str) -> InputError:
        return InputError(
            f"{self.location / name} is in the way, and clickprep has no record of writing it; "
            "move it or choose another folder"
        )


def _claim_of(name: str, checksum: Checksum) -> str:
    return f"{UPLOAD_FOLDER}/claims/{name}/{checksum.size}-{checksum.crc32}"
