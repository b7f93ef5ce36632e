"""Side tables: as a recipe states them, and as a plan joins them."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Annotated, Any

from msgspec import Meta

from clickprep_core.errors import InputError, errors_in
from clickprep_core.settings import checked, require_known
from preproc.features.steps.base import ColumnOrCross, as_tuple
from preproc.features.steps.time import TimeColumn
from preproc.logs.header import Column

MOST_TABLES = 64
_NAME = re.compile(r"\w[\w-]{0,39}")  # it names a file, and a dot ends it in a column's name
_Key = Annotated[
    Column | list[Column] | dict[Column, Column],
    Meta(description="a column, a list of columns, or a mapping of the log's columns to the table's"),
]


@dataclass(frozen=True)
class SideTable:
    name: str
    path: str | None
    keys: Mapping[Column, Column]  # the table's columns, by the log's
    as_of: TimeColumn | None
    settings: Mapping[str, Any]  # for finding and reading its files, as a recipe's are for logs


@dataclass(frozen=True)
class Join:
    name: str
    keys: tuple[Column, ...]  # of the log, or of an earlier table; none if only `look_up` reads it
    columns: tuple[str, ...]  # the used ones, such as `items.brand`
    is_as_of: bool


def parse_tables(written: Mapping[Any, Any], known_settings: Collection[str]) -> list[SideTable]:
    if len(written) > MOST_TABLES:
        raise InputError(f"there are {len(written)}; the limit is {MOST_TABLES}")
    tables = list[SideTable]()
    for name, own in written.items():
        with errors_in(f"{name!s:.80}"):
            if not isinstance(name, str) or not _NAME.fullmatch(name):
                raise InputError("a table's name is a word of up to 40 letters, digits, - and _")
            if any(name.lower() == other.name.lower() for other in tables):
                raise InputError("two tables have this name")
            tables.append(_parse_table(name, own, known_settings))
    return tables


def _parse_table(name: str, written: Any, known_settings: Collection[str]) -> SideTable:
    if not isinstance(written, dict):
        raise InputError(f"expected such as {{path: {name}.csv, key: COLUMN}}, found {written!r:.80}")
    require_known(written, ["path", "key", "as_of", *known_settings])
    if not (key := checked("key", written["key"], _Key) if "key" in written else ()) and key != 0:
        raise InputError("needs the column that it shares with the log, as in `key: item_id`")
    keys = key if isinstance(key, dict) else {own: own for own in as_tuple(key)}
    checked("key", list(keys), ColumnOrCross)
    with errors_in("as_of"):
        as_of = None if written.get("as_of") is None else TimeColumn.of(written["as_of"])
    settings = {setting: value for setting, value in written.items() if setting in known_settings}
    return SideTable(name, checked("path", written.get("path"), str | None), keys, as_of, settings)
