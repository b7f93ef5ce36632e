"""Reading a dataset at a URL, through a copy of its files on a local disk."""

from __future__ import annotations

import fcntl
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from clickprep_core.checksum import Checksum
from clickprep_core.durable import replacing
from clickprep_core.errors import ClickprepError, InputError
from clickprep_core.location import Location
from clickprep_core.machine import cache_folder, format_size
from clickprep_core.progress import log
from clickprep_core.tasks import Stage, run_on_threads
from transcode.manifest import (
    BUNDLED_MODEL,
    FITTED_FOLDERS,
    MANIFEST_NAME,
    UPLOAD_FOLDER,
    DamagedManifestError,
    Manifest,
)
from transcode.objects import TRANSFER_THREADS, Objects

_MOST_DEPTH = 2  # of a name within a dataset, such as train/_file_list.txt
_NOTABLE_BYTES = 10_000_000  # a smaller download, such as a spec, is not announced


class _UnfinishedError(InputError):
    """An upload has begun, and has no manifest yet."""


@dataclass(frozen=True)
class Mirror:
    """A finished dataset at a URL, and the folder that its files are copied to."""

    objects: Objects
    inside: str  # the split or file that the URL names; empty for the whole dataset
    manifest: Manifest = field(repr=False)
    manifest_bytes: bytes = field(repr=False)
    folder: Path

    @classmethod
    def of(cls, url: Location) -> Mirror:
        """Find the dataset that a URL names or lies in. Only its manifest is read."""
        objects = Objects.at(url)
        mirror, folder, inside = cls._at(objects, ""), objects.url, ""
        for _ in range(_MOST_DEPTH):
            if mirror or folder.parent is None:
                break
            folder, inside = folder.parent, f"{folder.name}/{inside}".rstrip("/")
            try:
                mirror = cls._at(Objects.at(folder), inside)
            except (DamagedManifestError, _UnfinishedError):
                raise
            except InputError:  # the folder above is someone else's
                break
        if mirror is None:
            raise InputError(
                f"{url}: found no {MANIFEST_NAME} that lists it; at a URL only datasets that clickprep wrote "
                "are read, so download any other"
            )
        return mirror

    @classmethod
    def _at(cls, objects: Objects, inside: str) -> Mirror | None:
        data = objects.read(MANIFEST_NAME)
        if data is None:
            if objects.sizes(UPLOAD_FOLDER):
                raise _UnfinishedError(f"{objects.url} is unfinished; run the command that writes it again")
            return None
        manifest = Manifest.parse(data, objects.url / MANIFEST_NAME)
        names = (MANIFEST_NAME, *manifest.files)
        if inside and not any(f"{name}/".startswith(f"{inside}/") for name in names):
            return None
        digest = hashlib.sha256(repr(objects.url.identity).encode() + data).hexdigest()[:32]
        return cls(objects, inside, manifest, data, cache_folder() / "datasets" / digest)

    @property
    def url(self) -> Location:
        return self.objects.url

    @property
    def path(self) -> Path:
        """What the URL names, in the copy."""
        return self.folder / self.inside

    def fetch(self, is_wanted: Callable[[str], bool] | None = None) -> Path:
        """Download the wanted files that the cache lacks, and return `path`. Each must match its checksum."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # the cache may lie on a shared disk
        with (self.folder / ".lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # the ranks of a trainer wait for the one that downloads
            self._write_manifest()
            names = filter(is_wanted or self._is_named, self.manifest.files)
            self._download([name for name in names if not self._has(name)], self._download_intact)
        return self.path

    def fetch_transform(self) -> Path:
        return self.fetch(lambda name: name.startswith((*FITTED_FOLDERS, BUNDLED_MODEL)))

    @contextmanager
    def fresh_copy(self, is_wanted: Callable[[str], bool] | None = None) -> Iterator[Mirror]:
        """Download the objects as they are now, damaged or not, to a folder that lasts as long as the context."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="temporary-", dir=self.folder.parent) as folder:
            copy = replace(self, folder=Path(folder))
            copy._write_manifest()
            names = list(filter(is_wanted or self._is_named, self.manifest.files))
            copy._download(names, copy._download_as_it_is)
            with copy.naming_urls():
                yield copy

    def with_urls(self, text: object) -> str:
        """Put URLs in the place of the copy's paths."""
        return str(text).replace(str(self.folder), str(self.url))

    @contextmanager
    def naming_urls(self) -> Iterator[None]:
        """Make the body's errors name URLs, and not the copy's paths."""
        try:
            yield
        except ClickprepError as error:
            error.args = (self.with_urls(error.args[0]), *error.args[1:])
            raise

    def _is_named(self, name: str) -> bool:
        """Whether the URL needs this file. One within a split needs no rows of the other splits."""
        split, folder = self.inside.partition("/")[0], name.partition("/")[0]
        return split not in self.manifest.rows or folder == split or folder not in self.manifest.rows

    def _has(self, name: str) -> bool:
        """Whether the copy has this file intact. It is read only if it was written to since its last check."""
        path, checksum = self.folder / name, self.manifest.files[name]
        if not path.is_file() or path.stat().st_size != checksum.size:
            return False
        if path.stat().st_mtime_ns != self._checked_time:
            if Checksum.of_file(path) != checksum:
                return False
            self._mark_checked(name)
        return True

    @property
    def _checked_time(self) -> int:
        """The modification time that checked files are given, in nanoseconds. No later write can have it."""
        return (self.folder / MANIFEST_NAME).stat().st_mtime_ns - 10**10

    def _mark_checked(self, name: str) -> None:
        os.utime(self.folder / name, ns=(time.time_ns(), self._checked_time))

    def _write_manifest(self) -> None:
        path = self.folder / MANIFEST_NAME
        if not path.exists() or path.read_bytes() != self.manifest_bytes:
            with replacing(path) as file:
                file.write(self.manifest_bytes)

    def _download(self, names: list[str], download: Callable[[str], None]) -> None:
        if not names:
            return
        sizes = [self.manifest.files[name].size for name in names]
        needed, free = format_size(sum(sizes)), shutil.disk_usage(self.folder).free
        if sum(sizes) > free:
            raise InputError(
                f"{self.url}: reading it takes {needed} in {self.folder.parent}, and {format_size(free)} is "
                "free; make room, or point XDG_CACHE_HOME at another disk"
            )
        if sum(sizes) >= _NOTABLE_BYTES:
            log.info(f"copying {needed} of {self.url} to {self.folder}")
        for name in names:
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        tasks = [partial(download, name) for name in names]
        run_on_threads(Stage("download", tasks, sizes, "B"), TRANSFER_THREADS)

    def _download_intact(self, name: str) -> None:
        with replacing(self.folder / name) as file:
            if self.objects.download(name, file) != self.manifest.files[name]:
                raise InputError(
                    f"{self.url / name}: differs from its checksum in {MANIFEST_NAME}; "
                    "it is damaged, or the dataset is being replaced"
                )
        self._mark_checked(name)

    def _download_as_it_is(self, name: str) -> None:
        if self.objects.size(name) is not None:
            with (self.folder / name).open("wb") as file:
                self.objects.download(name, file)
