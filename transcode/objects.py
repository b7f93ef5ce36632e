"""The objects under a URL, by their names relative to it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from clickprep_core.checksum import Checksum
from clickprep_core.errors import InputError
from clickprep_core.location import Location
from clickprep_core.remote import RemoteFile, network_failures, url_filesystem
from clickprep_core.tasks import heartbeat

TRANSFER_THREADS = 8
_BLOCK_BYTES = 16 << 20
_MOST_BLOCKS = 9000  # S3 takes an object in at most 10,000 parts
# Each store has its own name for when an object was written.
_TIME_KEYS = ("LastModified", "last_modified", "updated", "mtime", "modify", "created")


class StoredObject(NamedTuple):
    size: int
    written: Any  # in the store's own type of time; None if it tells none

    @classmethod
    def of(cls, details: dict[str, Any]) -> StoredObject:
        return cls(details["size"], next(filter(None, map(details.get, _TIME_KEYS)), None))


@dataclass(frozen=True)
class Objects:
    """A folder in a store. It uses only fsspec's calls on single files, as others take `*` and `[` for a glob."""

    url: Location

    @classmethod
    def at(cls, url: Location) -> Objects:
        if not url.host and not url.path.strip("/"):
            raise InputError(f"{url}: names no bucket or folder")
        return cls(replace(url, path=url.path.rstrip("/")))

    def listing(self, folder: str = "") -> dict[str, StoredObject]:
        """List all objects in a folder and below it."""
        with self._request(folder) as (filesystem, path):
            found = filesystem.find(path, detail=True)
        prefix = f"{folder}/" if folder else ""
        return {
            prefix + name.removeprefix(f"{path}/"): StoredObject.of(details)
            for name, details in found.items()
            if name.startswith(f"{path}/") and not name.endswith("/")  # web consoles mark folders so
        }

    def sizes(self, folder: str = "") -> dict[str, int]:
        return {name: each.size for name, each in self.listing(folder).items()}

    def size(self, name: str) -> int | None:
        with self._request(name) as (filesystem, path), suppress(FileNotFoundError, NotADirectoryError):
            return int(filesystem.info(path)["size"])
        return None

    def read(self, name: str) -> bytes | None:
        with self._request(name) as (filesystem, path), suppress(FileNotFoundError, NotADirectoryError):
            return bytes(filesystem.cat_file(path))
        return None

    def download(self, name: str, target: BinaryIO | None) -> Checksum:
        """Copy an object to `target`, if there is one, and give its checksum."""
        checksum = Checksum()
        with RemoteFile(self.url / name) as source:
            while block := source.read(_BLOCK_BYTES):
                if target is not None:
                    target.write(block)
                checksum = checksum.extended(block)
                heartbeat(len(block))
        return checksum

    def write(self, name: str, data: bytes) -> None:
        with self._request(name) as (filesystem, path):
            _make_parent(filesystem, path)
            filesystem.pipe_file(path, data)

    def upload(self, name: str, file: Path, reports_bytes: bool) -> None:
        """Upload a file in blocks, which bounds memory. An interrupt need not wait, but may leave the object cut."""
        block_bytes = max(_BLOCK_BYTES, file.stat().st_size // _MOST_BLOCKS)
        with file.open("rb") as source, self._request(name) as (filesystem, path):
            _make_parent(filesystem, path)
            with filesystem.open(path, "wb", block_size=block_bytes) as target:
                while block := source.read(block_bytes):
                    target.write(block)
                    heartbeat(len(block) if reports_bytes else 0)

    def delete(self, name: str) -> None:
        with self._request(name) as (filesystem, path), suppress(FileNotFoundError):
            filesystem.rm_file(path)

    def delete_empty_folders(self, folder: str) -> None:
        with self._request(folder) as (filesystem, path):
            if _has_folders(filesystem):
                found = filesystem.find(path, withdirs=True, detail=True)
                folders = {path, *(name for name in found if found[name]["type"] == "directory")}
                for each in sorted(folders, reverse=True):
                    with suppress(OSError):
                        filesystem.rmdir(each)

    @contextmanager
    def _request(self, name: str) -> Iterator[tuple[Any, str]]:
        filesystem, path = url_filesystem(self.url / name)
        with network_failures(self.url / name):
            filesystem.invalidate_cache()
            yield filesystem, path


def _has_folders(filesystem: Any) -> bool:
    """SFTP and disks have folders. Object stores, whose clients are all asynchronous, have only names."""
    return not filesystem.async_impl


def _make_parent(filesystem: Any, path: str) -> None:
    if _has_folders(filesystem):  # elsewhere this would create a bucket whose name is mistyped
        filesystem.makedirs(path.rpartition("/")[0], exist_ok=True)
