"""Listing files, on this machine or at a URL."""

from __future__ import annotations

import glob
import itertools
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from clickprep_core.errors import InputError
from clickprep_core.network import network_failures
from clickprep_core.remote import url_filesystem
from feature_spec.model import SPEC_NAME
from transcode.manifest import MANIFEST_NAME, WORK_FOLDER

BOOKKEEPING = re.compile(rf"[._].*|.*\.crc|.*_\$folder\$|{re.escape(MANIFEST_NAME)}")


class LocalTree:
    """Leaves out the job's output, and any other dataset that clickprep wrote."""

    is_file = staticmethod(os.path.isfile)
    is_folder = staticmethod(os.path.isdir)

    def __init__(self, output: Path) -> None:
        self._output = output.resolve()

    def absolute(self, path: str) -> str:
        return os.path.abspath(path)  # noqa: PTH100 (a link keeps its own name)

    def match(self, pattern: str) -> list[str]:
        paths = glob.glob(pattern, recursive=True)  # noqa: PTH207 (Path.glob takes no absolute pattern)
        return [path for path in paths if not Path(path).resolve().is_relative_to(self._output)]

    def walk(self, top: str) -> Iterator[str]:
        """All files beneath, and with a slash at the end, the folders that hold nothing."""
        if Path(top).resolve() == self._output:
            raise InputError(f"{top} is both input and output; write to a folder inside or beside it")
        seen = {self._output}
        for folder, inner, files in os.walk(top, onerror=_refuse, followlinks=True):
            seen.add(Path(folder).resolve())
            paths = {name: Path(folder, name) for name in inner if not BOOKKEEPING.fullmatch(name)}
            inner[:] = [
                name for name, path in paths.items() if path.resolve() not in seen and not _is_ours(path)
            ]
            names = files if files or inner else [""]
            yield from (f"{folder.rstrip('/')}/{name}" for name in names)


class UrlTree:
    """Lists folder by folder, as fsspec's `glob` and `find` pass over a folder whose listing fails."""

    def __init__(self, url: str) -> None:
        self._filesystem, _ = url_filesystem(url)
        self._filesystem.invalidate_cache()
        # There a question mark is no wildcard, and a page's links are no files.
        self._is_web = url.startswith(("http://", "https://"))

    def is_file(self, url: str) -> bool:
        with network_failures(url):
            return self._is_web or bool(self._filesystem.isfile(url))

    def is_folder(self, url: str) -> bool:
        with network_failures(url), suppress(PermissionError):  # keys may permit reading but not listing
            return not self._is_web and bool(self._filesystem.isdir(url))
        return False

    def absolute(self, url: str) -> str:
        return url

    def match(self, pattern: str) -> list[str]:
        parts = url_filesystem(pattern)[1].split("/")
        fixed = list(itertools.takewhile(lambda part: not glob.has_magic(part), parts))
        with network_failures(pattern):
            paths = self._matches("/".join(fixed), parts[len(fixed) :])
            return list(map(self._filesystem.unstrip_protocol, paths))

    def walk(self, top: str) -> list[str]:
        """All files beneath, and with a slash at the end, the folders that hold nothing."""
        with network_failures(top):
            return list(map(self._filesystem.unstrip_protocol, self._files(url_filesystem(top)[1])))

    def _matches(self, folder: str, parts: list[str]) -> Iterator[str]:
        if parts in ([], ["**"]):
            yield folder
            return
        if parts[0] == "**":
            yield from self._matches(folder, parts[1:])
        for path, is_folder in self._entries(folder):
            if parts[0] == "**":
                yield from self._matches(path, parts) if is_folder else ()
            elif fnmatchcase(path.rpartition("/")[2], parts[0]) and (is_folder or len(parts) == 1):
                yield from self._matches(path, parts[1:])

    def _files(self, folder: str) -> Iterator[str]:
        entries = self._entries(folder)
        if not entries:
            yield f"{folder}/"
        for path, is_folder in entries:
            yield from self._files(path) if is_folder else [path]

    def _entries(self, folder: str) -> list[tuple[str, bool]]:
        """List paths, and whether each is a folder. An object store may list a folder's own marker in it."""
        try:
            listed = self._filesystem.ls(folder, detail=True)
        except FileNotFoundError:
            return []
        entries = [(each["name"].rstrip("/"), each["type"] == "directory") for each in listed]
        return [(path, is_folder) for path, is_folder in entries if path != folder.rstrip("/")]


def _is_ours(folder: Path) -> bool:
    return (folder / WORK_FOLDER).exists() or all(
        (folder / name).exists() for name in (SPEC_NAME, MANIFEST_NAME)
    )


def _refuse(error: OSError) -> None:
    raise InputError(f"{error.filename}: cannot be read ({error.strerror})")
