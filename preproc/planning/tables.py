"""Finding a recipe's side tables, opening their files, and reading the columns that a plan uses."""

from __future__ import annotations

import io
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

from clickprep_core.errors import InputError, errors_in
from clickprep_core.location import Location
from clickprep_core.machine import usable_memory
from clickprep_core.progress import log, quiet
from clickprep_core.settings import flag_of, require_known
from clickprep_core.text.dialect import Columns
from clickprep_core.text.source import Source
from preproc.features.joins import Join, SideTable
from preproc.features.plan import FeaturePlan
from preproc.features.recipe import TEXT_SETTINGS, Recipe
from preproc.features.scope import OpenTable
from preproc.features.steps.time import Clock, TimeColumn
from preproc.logs.discovery.order import is_named_like
from preproc.logs.discovery.tree import Tree
from preproc.logs.header import Column, Header
from preproc.logs.readers.base import LogFile
from preproc.logs.tables import SavedTables, listed_tables
from preproc.lookup.keyed_rows import KeyedRows
from preproc.pipeline.records import JoinedTable
from preproc.pipeline.tables import TableSource
from preproc.planning.inputs import open_logs
from preproc.vocabulary.saved import SavedTransform
from transcode.manifest import table_name


@dataclass(frozen=True)
class TableFiles:
    table: SideTable
    files: Sequence[LogFile]
    recorded: Mapping[str, Any]  # where it was found, as a recipe would say
    is_stored: bool = False  # it is a dataset's copy, whose columns have the plan's names

    @property
    def opened(self) -> OpenTable:
        return OpenTable(self.table, self._header(self.files[0]))

    def write(self, plan: FeaturePlan, join: Join, file: BinaryIO, room: int) -> TableSource:
        """Read the table into keyed rows."""
        keys, as_of = list(self.table.keys.values()), self.table.as_of
        if self.is_stored:  # it begins with the whole key, and any time
            keys, as_of = [0], as_of and TimeColumn(1, Clock(unit="us"))
        used = [column.partition(".")[2] for column in join.columns]
        numbers = [column.partition(".")[2] for column in join.columns if column in plan.number_columns]
        with errors_in_reading(f"tables: {join.name}"):
            logs = []
            for each in self.files:
                header, wanted = self._header(each), [*keys, *([as_of.column] if as_of else []), *used]
                columns = Columns(tokens=tuple(position_in(header, column) for column in wanted))
                logs.append(each.log_of(columns, [position_in(header, column) for column in numbers]))
            clock = self._clock(as_of, plan) if as_of else None
            source = TableSource(tuple(logs), len(keys), clock, join.columns)
            source.write(plan, file, room)
        return source

    def _header(self, file: LogFile) -> Header:
        names = tuple(name.partition(".")[2] for name in file.header.names or ())
        return replace(file.header, names=names) if self.is_stored else file.header

    def _clock(self, as_of: TimeColumn, plan: FeaturePlan) -> Clock:
        """Unless it is stated, the table's times are written as the log's are, or else in a usual way."""
        if as_of.clock != Clock() or plan.time is None:
            return as_of.clock
        file = self.files[0]
        if (at := position_in(file.header, as_of.column)) >= file.header.width:
            return plan.time.clock.or_plain([list(file.log.partition.values())[at - file.header.width]])
        return plan.time.clock.or_plain(file.header.sample([at])[0].values)


@contextmanager
def errors_in_reading(place: str) -> Iterator[None]:
    """Start errors with `place`. Where a reader advises a flag, which is for the logs, say what to write here."""
    try:
        yield
    except InputError as error:
        names_flag = any(flag_of(setting)[1:] in str(error) for setting in TEXT_SETTINGS)
        advice = ". For this file, write that beside its `path`, as in `separator: tab`" * names_flag
        raise InputError(f"{place}: {error}{advice}") from None


def position_in(header: Header, column: Column) -> int:
    if (at := header.find(column)) is None:
        raise header.no_column(column)
    return at


def find_tables(
    recipe: Recipe,
    given: Mapping[str, Sequence[Location]],
    inputs: Sequence[Location],
    saved: SavedTransform | None,
) -> dict[str, TableFiles]:
    """A table is where it is `given`, or at its path. Failing that, new logs get the saved dataset's copy."""
    tables, found = recipe.side_tables(), {}
    with errors_in("tables"):
        if given and not tables:
            raise InputError(
                f"{next(iter(given))}: the recipe has no `tables`, which would say how to join it"
            )
        require_known(given, [table.name for table in tables], "table")
    is_inherited = saved is not None and recipe.tables == saved.recipe.tables
    for table in tables:
        with errors_in_reading(f"tables: {table.name}"):
            if table.name in given:
                found[table.name] = open_table(table, given[table.name], recipe, saved)
            elif own := next(_at_path(table, recipe, inputs, saved), None):
                found[table.name] = own
            elif not (saved and is_inherited):
                raise _not_found(table, recipe, f"give its `path`, or pass --table {table.name}=PATH")
            elif table_name(table.name) in saved.keyed_files:
                found[table.name] = _stored(table, saved)
    return found


def open_table(
    table: SideTable, places: Sequence[Location], recipe: Recipe, saved: SavedTransform | None
) -> TableFiles:
    """Of the recipe's settings for reading, only `missing` holds for its tables too."""
    named = [*recipe.column_names(), *(map(str, saved.plan.join_of) if saved else ())]
    parts = (column.partition(".") for column in named)
    wanted = [rest for name, _, rest in parts if name.lower() == table.name.lower()]
    own = [*table.keys.values(), *([table.as_of.column] if table.as_of else []), *wanted]
    has_named_keys = all(isinstance(key, str) for key in table.keys.values())
    usual = {"missing": recipe.missing, "header": has_named_keys or None}
    settings = Recipe().updated({**usual, **table.settings, "categorical": own})
    [first, *others], path = places, None
    if not (others or first.alias or first.query or first.login):  # without its secrets a URL may be another
        path = str(first.absolute())
    return TableFiles(table, open_logs({"train": places}, settings).files, {"path": path, **table.settings})


def _at_path(
    table: SideTable, recipe: Recipe, inputs: Sequence[Location], saved: SavedTransform | None
) -> Iterator[TableFiles]:
    """A relative path starts at the recipe's folder, or else beside the logs, or in their archive."""
    if table.path is None:
        return
    path, tree = Location.of(table.path), Tree()
    is_relative = not _is_absolute(path)
    expanded = [tree.expand(each) for each in inputs if not each.alias] if is_relative else []
    starts = [Location(str(recipe.folder)), *(each.root for each in expanded)]
    for place in dict.fromkeys(start / path.path for start in starts) if is_relative else [path]:
        if (own := tree.expand(place)).exists and own.names:
            yield open_table(table, [place], recipe, saved)
    for archive in (each.given for each in expanded if each.exists and not each.was_listed):
        source = Source.at(archive)
        if source.form == "archive" and any(is_named_like(name, path.path) for name in source.members()):
            inside = replace(table, settings={**table.settings, "logs": path.path})
            with quiet():  # or it would say that the logs are left out
                opened = open_table(inside, [archive], recipe, saved)
            yield opened


def found_at_path(table: SideTable, recipe: Recipe, inputs: Sequence[Location]) -> Sequence[LogFile]:
    if (found := next(_at_path(table, recipe, inputs, None), None)) is None:
        raise _not_found(table, recipe, "check its path")
    return found.files


def _not_found(table: SideTable, recipe: Recipe, advice: str) -> InputError:
    if table.path is None:
        return InputError(advice)
    place = Location.of(table.path)
    looked = "" if _is_absolute(place) else f" in {recipe.folder.absolute()}, nor beside the logs"
    return InputError(f"found no {place}{looked}; {advice}")


def _is_absolute(place: Location) -> bool:
    return place.is_url or place.path.startswith("/")


def _stored(table: SideTable, saved: SavedTransform) -> TableFiles:
    log.info(
        f"{table.name}: taking the copy in {saved.location}; --table {table.name}=PATH gives a fresh one"
    )
    files = open_logs({"train": [Location(str(saved.folder / table_name(table.name)))]}, Recipe()).files
    return TableFiles(table, files, {}, is_stored=True)


def with_places_recorded(recipe: Recipe, tables: Mapping[str, TableFiles]) -> Recipe:
    """New logs will look for the tables where they were found."""
    found = {name: {**recipe.tables[name], **own.recorded} for name, own in tables.items()}
    return recipe.updated({"tables": recipe.tables | found}) if found else recipe


def read_tables(
    plan: FeaturePlan, tables: Mapping[str, TableFiles], folder: Callable[[], Path], room: int
) -> dict[str, JoinedTable]:
    """Write the keyed rows of each join to a file in `folder`."""
    joined = {}
    for number, join in enumerate(plan.joins):
        with (path := folder() / f"joined-{number}").open("wb") as file:
            source = tables[join.name].write(plan, join, file, room)
        joined[join.name] = JoinedTable(tuple(source.logs), source.clock, tables[join.name].is_stored, path)
    return joined


def read_fresh_tables(saved: SavedTransform, given: Mapping[str, Any]) -> dict[str, KeyedRows]:
    """Read tables for requests, into memory. They need only the columns that features read."""
    plan, tables, fresh = saved.plan, {table.name: table for table in saved.recipe.side_tables()}, {}
    listed, joins = listed_tables(given), {join.name: join for join in plan.joins}
    with errors_in("tables"):
        require_known(listed, joins, "table")
    with tempfile.TemporaryDirectory(prefix="clickprep-") as folder:
        copies = SavedTables(lambda: Path(folder))
        for name, inputs in listed.items():
            with errors_in_reading(f"tables: {name}"):
                files = open_table(tables[name], copies.locations_of(inputs), saved.recipe, saved)
            join = replace(joins[name], columns=tuple(filter(plan.readers_of, joins[name].columns)))
            files.write(plan, join, memory := io.BytesIO(), usable_memory() // 3)
            fresh[name] = KeyedRows(memory.getvalue())
    return fresh
