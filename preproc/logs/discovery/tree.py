"""The folders around a job's inputs, on a disk or at a URL: what they hold, and which are tables or datasets."""

from __future__ import annotations

import glob
import itertools
import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import NamedTuple

from clickprep_core.errors import InputError
from clickprep_core.location import Location
from clickprep_core.remote import forget_listings, network_failures, url_filesystem
from clickprep_core.text.source import open_stored
from preproc.logs.discovery.lakes import DeltaTable, open_table
from preproc.logs.discovery.patterns import BOOKKEEPING
from transcode.formats.registry import RAW_LOG_FORMATS
from transcode.manifest import (
    COMMIT_RECORD,
    MANIFEST_NAME,
    UPLOAD_FOLDER,
    USUAL_FILES,
    WORK_FOLDER,
    DamagedManifestError,
    Manifest,
)

_MOST_DEPTH = 3  # of a file in its dataset, such as set-aside-1/train/label.bin
_SET_ASIDE = re.compile(r"set-aside-\d+/.+")

_InTable = tuple[DeltaTable, str]  # and a path within it


class Expanded(NamedTuple):
    """The files that an input stands for."""

    given: Location
    root: Location  # the folder, or the part of a glob before its first wildcard, or a file's folder
    names: list[str]  # beneath `root`; a folder that holds nothing ends in a slash
    was_listed: bool  # False if the user named one file
    exists: bool = True

    def location_of(self, name: str) -> Location:
        return self.root / name if self.was_listed else self.given


class _Dataset(NamedTuple):
    folder: Location
    listed: frozenset[str]
    is_complete: bool  # if not, it may have files that no manifest lists

    def owns(self, name: str) -> bool:
        is_usual = not self.is_complete and USUAL_FILES.fullmatch(name)
        return name in self.listed or bool(is_usual or _SET_ASIDE.fullmatch(name))


class Tree:
    """Lists folders one by one, and caches them. fsspec's `glob` and `find` would skip one whose listing fails."""

    def __init__(self) -> None:
        forget_listings()
        # Each is keyed by the absolute folder.
        self._listings: dict[Location, dict[str, bool]] = {}
        self._tables: dict[Location, _InTable | InputError | None] = {}
        self._datasets: dict[tuple[Location, int], list[tuple[_Dataset, str]]] = {}

    def expand(self, given: Location) -> Expanded:
        parts, kind = given.path.split("/"), _kind(given)
        if kind == "folder":
            root = replace(given, path=given.path.rstrip("/") or ("" if given.is_url else "/"))
            return Expanded(given, root, list(self._walk(root, "", set())), True)
        is_pattern = kind is None and glob.has_magic(given.path)
        fixed = list(itertools.takewhile(lambda part: not (is_pattern and glob.has_magic(part)), parts[:-1]))
        top = "" if given.is_url else "/" if fixed else "."
        root = replace(given, path="/".join(fixed) or top, alias="")
        if not is_pattern:
            return Expanded(given, root, [given.name], False, kind is not None)
        names = dict.fromkeys(self._matches(root, "", parts[len(fixed) :], set()))
        return Expanded(given, root, list(names), True)

    def dataset_of(self, file: Location) -> Location | None:
        """Find the dataset of clickprep's that a file belongs to."""
        found = self._datasets_around(file.parent, _MOST_DEPTH)
        return next((own.folder for own, inside in found if own.owns(inside + file.name)), None)

    def table_of(self, place: Location) -> _InTable | None:
        """Find the table above a file or folder, and its path there. One that cannot be read rightly is refused."""
        if not place.is_web and (above := place.parent) and (found := self._table_at(above)):
            return found[0], f"{found[1]}/{place.name}".lstrip("/")
        is_link = not place.is_url and os.path.islink(place.path) and place.identity != place.path  # noqa: PTH114
        return self.table_of(Location(place.identity)) if is_link else None

    def _table_at(self, folder: Location) -> _InTable | None:
        if folder not in self._tables:
            try:
                table = open_table(folder, partial(self._names_in, folder))
                self._tables[folder] = (table, "") if table else self.table_of(folder)
            except InputError as error:
                self._tables[folder] = error
        if isinstance(found := self._tables[folder], InputError):
            raise found
        return found

    def _datasets_around(self, folder: Location | None, depth: int) -> list[tuple[_Dataset, str]]:
        """List the datasets in a folder and those above it, each with the folder's path in it."""
        if folder is None or not depth:
            return []
        if (folder, depth) not in self._datasets:
            here, above = self._dataset_in(folder), self._datasets_around(folder.parent, depth - 1)
            found = [(own, f"{inside}{folder.name}/") for own, inside in above]
            self._datasets[folder, depth] = [(here, ""), *found] if here else found
        return self._datasets[folder, depth]

    def _names_in(self, folder: Location, name: str) -> Collection[str]:
        """List a folder that may not be there. Access keys may permit no listing above the input."""
        if folder in self._listings:
            return self._listing(folder / name) if self._listings[folder].get(name) else ()
        with suppress(InputError):
            return self._listing(folder / name)
        return ()

    def _dataset_in(self, folder: Location) -> _Dataset | None:
        """Of URLs, only listed folders are looked at. Raw logs that `synth` wrote do not belong to a dataset."""
        if folder.is_url and folder not in self._listings:
            return None
        is_in_commit = self._has(folder, WORK_FOLDER) and any(
            _kind(folder / name) for name in (f"{WORK_FOLDER}/{COMMIT_RECORD}", UPLOAD_FOLDER)
        )
        if self._has(folder, MANIFEST_NAME):
            try:
                with open_stored(folder / MANIFEST_NAME) as file:
                    manifest = Manifest.parse(file.read(), folder / MANIFEST_NAME)
            except DamagedManifestError:
                return _Dataset(folder, frozenset(), is_complete=False)
            except (InputError, OSError):
                pass  # it is another program's
            else:
                names = () if manifest.format in RAW_LOG_FORMATS else manifest.files
                return _Dataset(folder, frozenset((MANIFEST_NAME, *names)), not is_in_commit)
        return _Dataset(folder, frozenset(), is_complete=False) if is_in_commit else None

    def _matches(self, root: Location, folder: str, parts: list[str], above: set[str]) -> Iterator[str]:
        """Give the files under `root / folder` that match the pattern's `parts`, or lie in a folder that does."""
        if parts in ([], [""], ["**"]):
            yield from self._walk(root, folder, set())
            return
        part, rest = parts[0], parts[1:]
        if part == "**":
            if (identity := (root / folder).identity) in above:
                return
            yield from self._matches(root, folder, rest, set())
            for name, is_folder in self._entries(root / folder).items():
                if is_folder:
                    yield from self._matches(root, f"{folder}{name}/", parts, above | {identity})
            return
        if part in (".", ""):
            yield from self._matches(root, folder, rest, set())
        for name, is_folder in self._entries(root / folder).items():
            if name == part or fnmatchcase(name, part):
                if is_folder:
                    yield from self._matches(root, f"{folder}{name}/", rest, set())
                elif not rest:
                    yield folder + name

    def _walk(self, root: Location, folder: str, above: set[str]) -> Iterator[str]:
        """`folder` is empty or ends in a slash. A link back to one of the folders `above` it is not followed."""
        if (identity := (root / folder).identity) in above:
            return
        entries = self._entries(root / folder)
        if not entries:
            yield folder
        for name, is_folder in entries.items():
            if is_folder:
                yield from self._walk(root, f"{folder}{name}/", above | {identity})
            else:
                yield folder + name

    def _entries(self, folder: Location) -> dict[str, bool]:
        """List names, and whether each is a folder. A table holds what its log says, and not what is stored."""
        folder = folder.absolute()
        listing = self._listing(folder)
        with suppress(InputError):  # a table is refused only if a glob takes any of its files
            if found := self._table_at(folder):
                return found[0].folders.get(found[1], {})
        hidden = {name for name, is_folder in listing.items() if is_folder and BOOKKEEPING.fullmatch(name)}
        return {name: is_folder for name, is_folder in listing.items() if name not in hidden}

    def _has(self, folder: Location, name: str) -> bool:
        return name in self._listings[folder] if folder in self._listings else bool(_kind(folder / name))

    def _listing(self, folder: Location) -> dict[str, bool]:
        if folder not in self._listings:
            self._listings[folder] = dict(sorted(_list_url(folder) if folder.is_url else _list_disk(folder)))
        return self._listings[folder]


def _kind(place: Location) -> str | None:
    """Tell a "file" from a "folder", and from None if it is not there. The web has only files."""
    if not place.is_url:
        return "folder" if os.path.isdir(place.path) else "file" if os.path.lexists(place.path) else None  # noqa: PTH112
    if place.is_web:
        return "file"
    filesystem, path = url_filesystem(place)
    with network_failures(place):
        if filesystem.isfile(path):
            return "file"
        with suppress(PermissionError):  # keys may permit reading but not listing
            return "folder" if filesystem.isdir(path) else None
    return None


def _list_disk(folder: Location) -> list[tuple[str, bool]]:
    try:
        with os.scandir(folder.path) as entries:
            return [(entry.name, os.path.isdir(entry)) for entry in entries]  # noqa: PTH112 (never raises)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise InputError(f"{folder}: cannot be read ({error.strerror})") from None


def _list_url(folder: Location) -> list[tuple[str, bool]]:
    filesystem, own = url_filesystem(folder)
    listed = []
    with network_failures(folder), suppress(FileNotFoundError):
        listed = filesystem.ls(own, detail=True)
    entries = [(each["name"].rstrip("/"), each["type"] == "directory") for each in listed]
    # On S3 a folder's own marker is listed as a file, and a folder without a name as this one.
    if (own.rstrip("/"), True) in entries and folder.identity.startswith("s3:"):
        raise InputError(
            f"{folder}: has files beneath `//`, which cannot be listed; rename them, or name each file"
        )
    return [(path.rpartition("/")[2], is_folder) for path, is_folder in entries if path != own.rstrip("/")]
