"""From paths, globs, folders, archives and URLs to the files that hold logs."""

from __future__ import annotations

import glob
import itertools
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path, PurePosixPath

from clickprep_core.errors import InputError, first_few
from clickprep_core.progress import log
from clickprep_core.remote import is_url, network_failures, url_filesystem
from clickprep_core.tasks import Stage, run_on_threads
from clickprep_core.text.archives import Listing
from clickprep_core.text.source import Source
from feature_spec.model import SPEC_NAME
from preproc.logs.discovery.days import Day, day_of, natural_order
from preproc.logs.discovery.patterns import DESCRIPTION, PROSE_OR_CODE, TABLE_NAME
from transcode.manifest import MANIFEST_NAME, WORK_FOLDER

LOOKING_THREADS = 8  # looking at files mostly waits, on a disk or a network
BOOKKEEPING = re.compile(rf"[._].*|.*\.crc|.*_\$folder\$|{re.escape(MANIFEST_NAME)}")


@dataclass(frozen=True)
class Found:
    source: Source
    day: Day | None
    was_listed: bool  # in a folder, glob or archive, rather than named by the user
    split: str | None = None
    listing: Listing | None = None  # of its archive; a member is quick to sample while this lives
    is_placed: bool = True  # False if the other files' names give an order, and its own does not fit in


Look = Callable[[], Source]


def list_files(inputs: Sequence[str | Path], output: Path, passed_over: list[Look]) -> list[Found]:
    """In the order given; within a folder, glob or archive, in natural order.

    Files that are left out for their names, though they may hold data, are added to `passed_over`.
    """
    named = [entry for given in inputs for entry in _expand(str(given), output, passed_over)]
    looks = [look for look, _, _ in named]
    sources = run_on_threads(Stage("look", looks, [1] * len(looks), "files"), LOOKING_THREADS)
    found = []
    for source, (_, day, was_listed) in zip(sources, named, strict=True):
        if source.form != "archive":
            found.append(Found(source, day, was_listed))
            continue
        listing = source.list_archive()
        members = source.members(listing)
        chosen, others = _choose(list(members), source.name)
        passed_over += [members[name].with_packing_found for name in others]
        for name in chosen:
            member = members[name].with_packing_found()
            found.append(Found(member, day_of(name, source.name) or day, True, listing=listing))
    return found


def _expand(given: str, output: Path, passed_over: list[Look]) -> list[tuple[Look, Day | None, bool]]:
    tree = UrlTree(given) if is_url(given) else LocalTree(output)
    is_pattern = (
        not tree.is_file(given) and not tree.is_folder(given) and re.search(r"[*?[]", given) is not None
    )
    if not is_pattern and not tree.is_folder(given):
        # A file counts as a day by its own name or its folder's, not by those further up.
        parent, name = tree.absolute(given).rsplit("/", 1)
        return [(partial(Source.at, given), day_of(name, parent) or _day_of_folder(parent), False)]
    root = re.sub(r"/?[^/]*[*?[].*", "", given) if is_pattern else given.rstrip("/")
    tops = tree.match(given) if is_pattern else [given]
    paths = [path for top in tops for path in (tree.walk(top) if tree.is_folder(top) else [top])]
    relative = {path.removeprefix(root).lstrip("/"): path for path in paths}
    (names, others), fallback = _choose(list(relative), given), _day_of_folder(tree.absolute(root))
    passed_over += [partial(Source.at, relative[name]) for name in others]
    return [(partial(Source.at, relative[name]), day_of(name, root) or fallback, True) for name in names]


def _day_of_folder(folder: str) -> Day | None:
    parent, _, name = folder.rpartition("/")
    return day_of(name + "/", parent)


def _choose(names: Sequence[str], container: str) -> tuple[list[str], list[str]]:
    """Give the logs among a container's files, and the others that may hold data. An empty folder ends in a slash."""
    visible = [name for name in names if not any(map(BOOKKEEPING.fullmatch, _parts(name)))]
    files = [name for name in visible if name and not name.endswith("/")]
    data = [name for name in files if not PROSE_OR_CODE.fullmatch(_parts(name)[-1])]
    chosen = [name for name in data if not DESCRIPTION.fullmatch(_parts(name)[-1])]
    days = {name: day for name in chosen if (day := day_of(name, container))}
    entries = {day.entry for day in days.values()}
    for name in names:
        day = day_of(name, container)
        if day and day.is_folder and day.entry not in entries and _is_empty(name):
            raise InputError(f"{day.entry}: the day is empty: its folder holds no log files")
    chosen = list(days) or chosen
    if not chosen:
        raise InputError(f"{container}: found no log files")
    if left_out := sorted(set(files) - set(chosen), key=natural_order):
        log.info(f"{container}: left out, as not {'days' if days else 'logs'}: {first_few(left_out)}")
    in_sight = (name for name in names if not any(map(BOOKKEEPING.fullmatch, _parts(name)[:-1])))
    others = {*data, *(name for name in in_sight if TABLE_NAME.fullmatch(name.rpartition("/")[2]))} - set(
        chosen
    )
    return sorted(chosen, key=natural_order), sorted(others, key=natural_order)


def _is_empty(name: str) -> bool:
    """Not, for instance, a day's folder inside a hidden one."""
    return not any(map(BOOKKEEPING.fullmatch, _parts(name)[: None if name.endswith("/") else -1]))


def _parts(name: str) -> tuple[str, ...]:
    return tuple(part for part in PurePosixPath(name).parts if part not in ("/", ".."))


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
