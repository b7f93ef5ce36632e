"""Tables in a data lake. Their folders keep deleted and rewritten rows, so only their logs tell what they hold."""

from __future__ import annotations

import re
import tempfile
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import pyarrow as pa

from clickprep_core.errors import InputError, errors_in, require_extra
from clickprep_core.location import Location
from clickprep_core.tasks import Stage, run_on_threads
from preproc.logs.discovery.patterns import MISSING_PARTITION
from transcode.objects import TRANSFER_THREADS, Objects

_DELTA_LOG = "_delta_log"
# By the folder that marks a table: its format, and the files in that folder. A Delta table may have the others too.
_MARKS = {
    _DELTA_LOG: ("a Delta", re.compile(r".+")),
    "metadata": ("an Iceberg", re.compile(r"(v\d+|\d+-.+)(\.gz)?\.metadata\.json(\.gz)?")),
    ".hoodie": ("a Hudi", re.compile(r"hoodie\.properties")),
}
_OTHER_WAY = {
    "a Delta": "pass `DeltaTable(path).scan()` to `clickprep.prepare`",
    "an Iceberg": "pass pyiceberg's `table.scan().to_arrow_batch_reader()` to `clickprep.prepare`",
    "a Hudi": "load it with Spark's format `hudi`",
}
_PHYSICAL_NAME = b"delta.columnMapping.physicalName"


@dataclass(frozen=True)
class DeltaFile:
    """One of a Delta table's current files."""

    table: Location
    version: int
    schema: pa.Schema = field(repr=False)  # the table's, with its partition columns
    values: Mapping[str, Any]  # of the partition columns, which the file does not hold
    number: int  # in the order in which the table's files were written

    @property
    def partition(self) -> str:
        """Its values as `key=value/` folders. Its real folders may have any names."""
        texts = ((key, MISSING_PARTITION if own is None else str(own)) for key, own in self.values.items())
        return "".join(f"{quote(key)}={quote(text, safe=' :')}/" for key, text in texts)

    @property
    def path(self) -> str:
        """A made-up path that shows its day and its place in the order. Its real name is random."""
        return str(self.table / f"{self.partition}file {self.number}")

    def stored_name(self, column: pa.Field) -> str:
        return str((column.metadata or {}).get(_PHYSICAL_NAME, b"").decode() or column.name)


@dataclass(frozen=True)
class DeltaTable:
    location: Location
    files: Mapping[str, DeltaFile]  # by their paths in it
    folders: Mapping[str, dict[str, bool]]  # by their paths: the names in each, and whether they are folders


def open_table(folder: Location, names_in: Callable[[str], Collection[str]]) -> DeltaTable | None:
    """Open the table that a folder is, if it is one. `names_in` lists one of its folders."""
    for mark, (format, files) in _MARKS.items():
        if any(map(files.fullmatch, names_in(mark))):
            if mark != _DELTA_LOG:
                raise _refusal(folder, format)
            return _open_delta(folder)
    return None


def refuse_packed_table(archive: str, members: Iterable[str]) -> None:
    for name in members:
        folder, _, file = f"/{name}".rpartition("/")
        format, files = _MARKS.get(folder.rpartition("/")[2], ("", None))
        if files and files.fullmatch(file):
            raise InputError(
                f"{archive}: holds {format} table, which is not read from an archive; unpack it first"
            )


def _refusal(table: Location, format: str, feature: str = "") -> InputError:
    return InputError(
        f"{table}: is {format} table{feature}, whose files do not tell its rows; "
        f"export it to plain Parquet, as with Spark's `write.parquet`, or {_OTHER_WAY[format]}"
    )


def _open_delta(table: Location) -> DeltaTable:
    with errors_in(f"{table} is a Delta table"):
        require_extra("delta", "deltalake")
    version, schema, actions = _read_log(table)
    if not actions:
        raise InputError(f"{table}: is a Delta table whose version {version} has no rows")
    if any(action.get("deletion_vector") for action in actions):
        raise _refusal(table, "a Delta", " with deletion vectors")
    if any(re.match(r"/|\w+:/", action["path"]) for action in actions):
        raise _refusal(table, "a Delta", " with files in other folders, such as a shallow clone")
    if any(_PHYSICAL_NAME in (column.metadata or {}) and "struct<" in str(column.type) for column in schema):
        raise _refusal(table, "a Delta", " with column mapping and nested columns")
    files, folders = {}, defaultdict[str, dict[str, bool]](dict)
    actions.sort(key=itemgetter("modification_time", "path"))
    for number, action in enumerate(actions, 1):
        path = unquote(action["path"])
        files[path] = DeltaFile(table, version, schema, action.get("partition") or {}, number)
        parts = path.split("/")
        for depth, name in enumerate(parts):
            folders["/".join(parts[:depth])][name] = depth + 1 < len(parts)
    return DeltaTable(table, files, folders)


def _read_log(table: Location) -> tuple[int, pa.Schema, list[dict[str, Any]]]:
    """Give the version, the columns and the current files.

    deltalake gets a folder of its own with the log, as it has other settings for stores than fsspec, and misreads
    a `%` in a path.
    """
    import deltalake

    with tempfile.TemporaryDirectory(prefix="clickprep-") as folder:
        if table.is_url:
            _download_log(Objects.at(table / _DELTA_LOG), Path(folder, _DELTA_LOG))
        else:
            Path(folder, _DELTA_LOG).symlink_to((table / _DELTA_LOG).path)
        try:
            opened = deltalake.DeltaTable(folder)
            actions = pa.table(opened.get_add_actions())
        except deltalake.exceptions.DeltaError as error:
            cause = str(error).replace(folder, str(table)).partition("\n")[0]  # a backtrace may follow
            raise InputError(f"{table}: is a Delta table whose log cannot be read ({cause})") from None
    wanted = {"path", "modification_time", "partition", "deletion_vector"} & set(actions.column_names)
    return opened.version(), pa.schema(opened.schema().to_arrow()), actions.select(wanted).to_pylist()


def _download_log(objects: Objects, folder: Path) -> None:
    """Download the log from its last checkpoint on, which replaces all earlier commits."""
    first = re.search(rb'"version"\s*:\s*(\d+)', objects.read("_last_checkpoint") or b"")
    names = [name for name in objects.sizes() if not first or name >= f"{int(first[1]):020}"]

    def download(name: str) -> None:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as file:
            objects.download(name, file)

    tasks = [partial(download, name) for name in names]
    run_on_threads(Stage.evenly("read the table's log", tasks, "files"), TRANSFER_THREADS)
