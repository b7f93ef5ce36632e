"""From paths, globs, folders, archives and URLs to the files that hold logs."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from operator import itemgetter
from pathlib import PurePosixPath
from typing import NamedTuple

from clickprep_core.errors import InputError, first_few
from clickprep_core.location import Location
from clickprep_core.progress import log
from clickprep_core.remote import forget_listings
from clickprep_core.tasks import Stage, run_on_threads
from clickprep_core.text.archives import Listing
from clickprep_core.text.source import Source
from preproc.logs.discovery.chronology import Day, day_of, natural_order
from preproc.logs.discovery.lakes import DeltaFile, refuse_packed_table
from preproc.logs.discovery.patterns import BOOKKEEPING, DESCRIPTION, PROSE_OR_CODE, TABLE_NAME
from preproc.logs.discovery.tree import Expanded, Tree

LOOKING_THREADS = 8  # looking at files mostly waits, on a disk or a network


@dataclass(frozen=True)
class Found:
    source: Source
    day: Day | None
    was_listed: bool  # in a folder, glob or archive, rather than named by the user
    split: str | None = None
    listing: Listing | None = None  # of its archive; a member is quick to sample while this lives
    is_placed: bool = True  # False if the other files' names give an order, and its own does not fit in
    in_table: DeltaFile | None = None

    @property
    def path(self) -> str:
        """The path from which its day, its split and its place in the order are read."""
        return self.in_table.path if self.in_table else self.source.name


Look = Callable[[], Source]  # opens a file that was passed over, once a check wants to see it


class _Chosen(NamedTuple):
    location: Location
    day: Day | None
    was_listed: bool
    table: Location | None  # the Delta table that it lies in
    in_table: DeltaFile | None  # if it is one of that table's current files


def list_files(inputs: Sequence[Location], tree: Tree, passed_over: list[Look]) -> list[Found]:
    """List the logs in the order given, and within a folder, glob or archive in natural order.

    Files that are left out for their names, though they may hold data, are added to `passed_over`.
    """
    expanded = _without_datasets([tree.expand(given) for given in inputs], tree)
    files = [file for each in expanded for file in _logs_of(each, tree, passed_over)]
    files = list(_with_current_files(files))
    forget_listings()  # a listing may give other details of a file than the check after the run will get
    looks = [partial(Source.at, file.location) for file in files]
    sources = run_on_threads(Stage.evenly("look", looks, "files"), LOOKING_THREADS)
    found = []
    for source, (_, day, was_listed, _, in_table) in zip(sources, files, strict=True):
        if source.form != "archive":
            found.append(Found(source, day, was_listed, in_table=in_table))
            continue
        listing = source.list_archive()
        members = source.members(listing)
        refuse_packed_table(source.name, members)
        chosen, others = _choose(list(members), source.name)
        passed_over += [members[name].with_packing_found for name in others]
        for name in chosen:
            member = members[name].with_packing_found()
            found.append(Found(member, day_of(name, source.name) or day, True, listing=listing))
    return found


def _without_datasets(inputs: list[Expanded], tree: Tree) -> list[Expanded]:
    """Leave out the files of clickprep's datasets, unless the inputs name a dataset and hold no other logs."""
    owners = [{name: tree.dataset_of(each.location_of(name)) for name in each.names} for each in inputs]
    has_logs = [any(not dataset and _may_be_log(name) for name, dataset in own.items()) for own in owners]
    kept, has_any_logs = [], any(has_logs)
    for each, own, has_own_logs in zip(inputs, owners, has_logs, strict=True):
        datasets = set(filter(None, own.values()))
        named = {dataset for dataset in datasets if dataset.holds(each.root)}
        left_out = datasets if has_any_logs else datasets - named
        if has_any_logs and any(dataset in named and _may_be_log(name) for name, dataset in own.items()):
            log.info(f"{each.given}: left out the files that clickprep wrote")
        if has_own_logs or not has_any_logs or not datasets:
            names = [name for name, dataset in own.items() if dataset not in left_out]
            kept.append(each._replace(names=names))
    return kept


def _logs_of(expanded: Expanded, tree: Tree, passed_over: list[Look]) -> list[_Chosen]:
    """Choose the logs among one input's files. All current files of a table are logs, whatever their names."""
    given, root, names, was_listed, exists = expanded
    # A table's files end in .parquet, so there is no need to search for a table around any other named file.
    candidates = (name for name in names if was_listed or (exists and name.endswith(".parquet")))
    in_tables = {name: found for name in candidates if (found := tree.table_of(expanded.location_of(name)))}
    names = [name for name in names if name not in in_tables]
    if was_listed and in_tables and not any(map(_may_be_log, names)):
        names = []
    elif was_listed:
        names, others = _choose(names, str(given))
        passed_over += [partial(Source.at, root / name) for name in others]
    # A file counts as a day by its own name or its folder's, not by those further up.
    top, day_of_root = str(root if was_listed else root.absolute()), _day_of_folder(str(root.absolute()))
    files = []
    for name in (*in_tables, *names):
        table, path = in_tables.get(name, (None, ""))
        folder, part = (table.location, table.files.get(path)) if table else (None, None)
        day = (part and day_of(part.partition, str(part.table))) or day_of(name, top) or day_of_root
        files.append(_Chosen(expanded.location_of(name), day, was_listed, folder, part))
    return files


def _with_current_files(files: list[_Chosen]) -> Iterator[_Chosen]:
    """Keep only a table's current files, in the order written. A shell's glob also lists the dropped ones."""
    for table, group in itertools.groupby(files, lambda file: file.table):
        own = list(group)
        current = [(natural_order(file.in_table.path), file) for file in own if file.in_table]
        if table and not current:
            raise InputError(
                f"{table}: is a Delta table, and the inputs in it hold none of its current files; "
                "name the table, or move other logs out of it"
            )
        if table and (dropped := [str(file.location) for file in own if not file.in_table]):
            log.info(f"left out what is no longer part of the Delta table: {first_few(dropped)}")
        yield from (file for _, file in sorted(current, key=itemgetter(0))) if table else own


def _may_be_log(name: str) -> bool:
    parts = _parts(name)
    is_file = bool(parts) and not name.endswith("/") and not _is_hidden(parts)
    return is_file and not PROSE_OR_CODE.fullmatch(parts[-1]) and not DESCRIPTION.fullmatch(parts[-1])


def _day_of_folder(folder: str) -> Day | None:
    parent, _, name = folder.rpartition("/")
    return day_of(name + "/", parent)


def _choose(names: Sequence[str], container: str) -> tuple[list[str], list[str]]:
    """Give the logs among a container's files, and the others that may hold data. An empty folder ends in a slash."""
    files = [name for name in names if name and not name.endswith("/") and not _is_hidden(_parts(name))]
    data = [name for name in files if not PROSE_OR_CODE.fullmatch(_parts(name)[-1])]
    chosen = list(filter(_may_be_log, data))
    days = {name: day for name in chosen if (day := day_of(name, container))}
    entries = {day.entry for day in days.values()}
    for name in names:
        day = day_of(name, container)
        if day and day.is_folder and day.entry not in entries and not _is_hidden(_folders(name)):
            raise InputError(f"{day.entry}: the day is empty: its folder holds no log files")
    chosen = list(days) or chosen
    if not chosen:
        raise InputError(f"{container}: found no log files")
    if left_out := sorted(set(files) - set(chosen), key=natural_order):
        why = "is not named as a day" if days else "does not look like a log"
        log.info(f"{container}: left out what {why}: {first_few(left_out)}")
    # A name such as _clicks.csv looks like bookkeeping, but may hold data.
    tables = (name for name in names if TABLE_NAME.fullmatch(name.rpartition("/")[2]))
    others = {*data, *(name for name in tables if not _is_hidden(_folders(name)))} - set(chosen)
    return sorted(chosen, key=natural_order), sorted(others, key=natural_order)


def _is_hidden(parts: Sequence[str]) -> bool:
    return any(map(BOOKKEEPING.fullmatch, parts))


def _folders(name: str) -> tuple[str, ...]:
    return _parts(name.rpartition("/")[0])


def _parts(name: str) -> tuple[str, ...]:
    return tuple(part for part in PurePosixPath(name).parts if part not in ("/", ".."))
