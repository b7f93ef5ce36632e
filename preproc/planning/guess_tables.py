"""Telling a log from the side tables that lie beside it, and guessing the key of each."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple

import pyarrow.compute as pc

from clickprep_core.errors import InputError
from clickprep_core.location import Location
from clickprep_core.progress import quiet
from clickprep_core.tasks import Stage, run_on_threads
from clickprep_core.text.dialect import Clues
from clickprep_core.text.source import Source
from preproc.checks.files import has_columns_of
from preproc.features.recipe import Recipe
from preproc.guessing.guesser import Guesses, guess_log
from preproc.guessing.names import Name
from preproc.guessing.profile import Profile
from preproc.logs.discovery.listing import LOOKING_THREADS, Look, list_files
from preproc.logs.discovery.order import is_named_like
from preproc.logs.discovery.patterns import FORM_SUFFIXES
from preproc.logs.discovery.tree import Tree
from preproc.logs.header import Header, bare_name
from preproc.logs.readers.base import LogFile
from preproc.logs.readers.registry import open_log


class _Group(NamedTuple):
    """Files with the same columns."""

    sources: list[Source]  # as the user named them
    files: list[LogFile]

    @property
    def header(self) -> Header:
        return self.files[0].header


class GuessedTable(NamedTuple):
    name: str
    settings: dict[str, Any]  # as a recipe states them
    header: Header
    guesses: Guesses  # of its columns, less the key


@dataclass(frozen=True)
class GuessedJoins:
    tables: list[GuessedTable] = field(default_factory=list)
    sources: list[Source] = field(default_factory=list)  # of the tables
    logs: str | None = None  # the pattern of the logs' names, if other files lie among them
    left_out: dict[str, str] = field(default_factory=dict)  # the reason for each of those files, by its path


def guess_joins(inputs: Sequence[Location], recipe: Recipe) -> GuessedJoins:
    """The log has an outcome, or else the most rows. A table has one of the log's ids, once for each value."""
    tree = Tree()
    groups, unreadable = _by_columns(inputs, tree, recipe)
    if len(groups) < 2:
        return GuessedJoins()
    log = max(groups, key=_merit_as_log)
    roots = (f"{tree.expand(each).root}/" for each in inputs)
    root = next((root for root in roots if log.sources[0].name.startswith(root)), "")
    tables, sources, others, left_out = list[GuessedTable](), list[Source](), unreadable, {}
    for group in groups:
        if group is log or has_columns_of(group.header, log.header):
            continue
        place = _place(group.sources, root)
        if isinstance(table := _as_table(group, place, log, [each.name for each in tables]), str):
            left_out[place.get("logs", place["path"])] = table
            others += group.sources
        else:
            tables.append(table)
            sources += group.sources
    if not tables:
        return GuessedJoins()
    pattern = _pattern([each.name.rpartition("/")[2] for each in log.sources])
    sets_apart = others and not any(is_named_like(each.name, pattern) for each in others)
    return GuessedJoins(tables, sources, pattern if sets_apart else None, left_out)


def _by_columns(inputs: Sequence[Location], tree: Tree, recipe: Recipe) -> tuple[list[_Group], list[Source]]:
    """Group the files that have a header, and list the others."""
    passed_over: list[Look] = []
    with quiet():  # opening the logs will say what it leaves out
        sources = [each.source for each in list_files(inputs, tree, passed_over)]
    for look in passed_over:
        with suppress(InputError):
            sources.append(look())

    def opened(source: Source) -> LogFile | None:
        with suppress(InputError):  # if it is a log, opening the logs will say so
            return open_log(source, recipe.text_options(), Clues())
        return None

    tasks = [partial(opened, source) for source in sources] if len(sources) > 1 else []
    files = run_on_threads(Stage.evenly("look", tasks, "files"), LOOKING_THREADS) if tasks else []
    groups, others = dict[frozenset[str], _Group](), []
    for source, file in zip(sources, files, strict=False):
        if file and file.header.names:
            group = groups.setdefault(frozenset(map(bare_name, file.header.names)), _Group([], []))
            group.sources.append(source)
            group.files.append(file)
        else:
            others.append(source)
    return list(groups.values()), others


def _merit_as_log(group: _Group) -> tuple[bool, int]:
    names = [Name.of(name) for name in group.header.names or ()]
    has_outcome = any(name.is_rating or name.outcome_rank is not None for name in names)
    return has_outcome, sum(file.log.estimated_rows for file in group.files)


def _place(sources: Sequence[Source], root: str) -> dict[str, Any]:
    """Say where a table lies, as a recipe would. The path is relative to the logs' folder."""
    place = {"path": _pattern([str(each.location).removeprefix(root) for each in sources])}
    members = [each.member for each in sources if each.member]
    return {**place, "logs": _pattern(members)} if members else place


def _pattern(paths: Sequence[str]) -> str:
    """Keep what all the paths start and end with, but for digits there, which later files may not share."""
    if len(set(paths)) == 1:
        return paths[0]
    start = _shared_start(paths)
    end = _shared_start([path[len(start) :][::-1] for path in paths])[::-1]
    return re.sub(r"[\d-]*\*[\d-]*", "*", f"{start}*{end}")


def _shared_start(texts: Sequence[str]) -> str:
    return "".join(own[0] for own in takewhile(lambda own: len(set(own)) == 1, zip(*texts, strict=False)))


def _as_table(group: _Group, place: dict[str, Any], log: _Group, taken: Sequence[str]) -> GuessedTable | str:
    """Give the table, or the reason why the files are no table."""
    name, header = _table_name(place.get("logs", place["path"]), taken), group.header
    why = "shares no id with the log"
    for at, own in _shared_ids(name, header, log.header):
        with suppress(InputError):
            others = [each for each in range(header.width) if each != own]
            guesses = guess_log(group.files, others, numbers=[own])
            key, in_log = guesses.profiles[own], guess_log(log.files, (), numbers=[at]).profiles[at]
            if key.counts.max(initial=0) != 1:
                why = f"has several rows for one {header.name_of(own)!r}; if they are its history, join it `as_of`"
            elif _never_match(key, in_log):
                why = f"has no {header.name_of(own)!r} that the log has"
            elif not guesses.kept():
                why = "has no column that could be a feature"
            else:
                ours, theirs = log.header.column_at(at), header.column_at(own)
                keys = ours if header.find(ours) == own else {ours: theirs}
                return GuessedTable(name, {**place, "key": keys}, header, guesses)
    return why


def _table_name(path: str, taken: Sequence[str]) -> str:
    """`items` for items.csv and items/part-*.parquet, and `user` for ml-100k.user."""
    stem = FORM_SUFFIXES.sub("", re.sub(r"/[^/]*\*.*|\.jsonl?\b", "", path)).rpartition("/")[2]
    name = "_".join(re.findall(r"[^\W_]+", stem.rpartition(".")[2]))[:30].lower() or "table"
    while name in taken:
        name += "_"
    return name


def _shared_ids(table_name: str, table: Header, log: Header) -> Iterator[tuple[int, int]]:
    """Give positions in the log and in the table. `id` in `items` is the log's `item_id`."""
    thing = table_name.removesuffix("s")
    for own, own_name in enumerate(map(Name.of, table.names or ())):
        wanted = [(thing, "id"), (thing,)] if own_name.words == ("id",) else [own_name.words]
        for at, name in enumerate(log.names or ()):
            is_numbered_alike = re.findall(r"\d+", name) == re.findall(r"\d+", str(table.name_of(own)))
            if own_name.is_code and Name.of(name).words in wanted and is_numbered_alike:
                yield at, own


def _never_match(key: Profile, in_log: Profile) -> bool:
    """Part of a table may lack all of a sample's keys by chance."""
    return key.sample.is_whole and not pc.any(pc.is_in(in_log.tokens.drop_null(), key.tokens)).as_py()
