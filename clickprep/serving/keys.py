"""Matching a request's keys, or the places of its fields, to the columns that features read."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from clickprep_core.errors import InputError
from clickprep_core.messages import plural
from preproc.features.feature import Column
from preproc.logs.header import bare_name, usual_role
from preproc.planning.matching import ColumnRoles

Sources = tuple[Any, ...]  # for each column that features read, the key that holds it, or ABSENT
ABSENT = object()


class Keys:
    def __init__(self, columns: Sequence[Column], layout: ColumnRoles, aliases: Mapping[str, Column]) -> None:
        """`aliases` are further keys, in lower case, for a log without a header."""
        self.columns, self._table, self._aliases = tuple(columns), layout.table, aliases
        self._by_width = {} if layout.table.names else _positions_by_width(columns, layout)
        self.is_nested = any("." in str(column) for column in columns)  # as `user.id` in JSON Lines
        self._take_exact = itemgetter(*columns) if columns[1:] else lambda row: (row[columns[0]],)
        # Requests repeat their keys, so each is matched once.
        self.column_of = lru_cache(4096)(self._column_of)
        self.sources_of = lru_cache(256)(self._sources_of)

    def values_of(self, row: Any) -> Sequence[Any]:
        """Take one value for each column from a row, with None for an absent one."""
        if type(row) is dict:
            try:
                return self._take_exact(row)
            except KeyError:
                pass
        if isinstance(row, Mapping):
            row = self._flattened(row) if self.is_nested else row
            return list(map(row.get, self.sources_of(tuple(row))))
        if not isinstance(row, list | tuple | np.ndarray):
            raise InputError(f"a row is a dict of values by column, not of the type {type(row).__name__}")
        return [None if at is ABSENT else row[at] for at in self.positions_among(len(row))]

    def positions_among(self, width: int) -> Sources:
        if not self._by_width:
            raise InputError(f"the logs had a header, so a row is a dict with keys among {self._known()}")
        if width not in self._by_width:
            unlabelled = f", or {min(self._by_width)} without labels" if len(self._by_width) > 1 else ""
            raise InputError(f"found {plural(width, 'field')}; the logs had {self._table.width}{unlabelled}")
        return self._by_width[width]

    def columns_among(self, names: Sequence[str]) -> Sources:
        """Find the columns' places in a table. Made-up names for a log without a header say nothing."""
        is_numbered = list(names) == [str(at) for at in range(len(names))]
        if len(names) in self._by_width and (is_numbered or all(self.column_of(n) is None for n in names)):
            return self._by_width[len(names)]
        return tuple(key if key is ABSENT else names.index(key) for key in self.sources_of(tuple(names)))

    def _flattened(self, row: Mapping[Any, Any], prefix: str = "") -> dict[Any, Any]:
        flat: dict[Any, Any] = {}
        for key, value in row.items():
            name = f"{prefix}{key}" if prefix else key
            is_parent = isinstance(value, Mapping) and name not in self.columns
            flat |= self._flattened(value, f"{name}.") if is_parent else {name: value}
        return flat

    def _sources_of(self, keys: tuple[Hashable, ...]) -> Sources:
        found: dict[Column, list[Hashable]] = {}
        for key in keys:
            if (column := self.column_of(key)) is not None:
                found.setdefault(column, []).append(key)
        if not found:
            raise InputError(
                f"no feature reads any of the keys {list(keys)!r:.200}; they read {self._known()}"
            )
        for column, own in found.items():
            if len(own) > 1 and own.count(column) != 1:
                raise InputError(f"the keys {own[0]!r} and {own[1]!r} both stand for the column {column!r}")
        chosen = {column: column if column in own else own[0] for column, own in found.items()}
        return tuple(chosen.get(column, ABSENT) for column in self.columns)

    def _column_of(self, key: Hashable) -> Column | None:
        """Match as a recipe's names are matched: in any letter case, and with or without a type."""
        if key in self.columns:
            return self.columns[self.columns.index(key)]
        text = str(key).strip()
        if self._table.names or text.lower() in map(str.lower, self._table.keys):
            others = () if text in self.columns else (*(self._table.names or ()), *self._table.keys)
            if text in others:  # a column that no feature reads
                return None
            for spell in (str, str.lower, bare_name):
                matches = [column for column in self.columns if spell(str(column)) == spell(text)]
                if len(matches) > 1:
                    raise InputError(f"the key {key!r} may stand for {matches[0]!r} or {matches[1]!r}")
                if matches:
                    return matches[0]
            return None
        if (position := self._table.find(text)) is not None:
            return position if position in self.columns else None
        role = usual_role(text)
        if text.lower() not in self._aliases and role and role[0] != "label" and "c1" in self._aliases:
            # Such names count from 0 for some and from 1 for others, so a guess could shift every column.
            raise InputError(
                f"the key {key!r} names no column; use positions, or I1, I2, ... and C1, C2, ..."
            )
        return self._aliases.get(text.lower())

    def _known(self) -> str:
        return f"{', '.join(map(repr, self.columns)):.400}"


def _positions_by_width(columns: Sequence[Column], layout: ColumnRoles) -> dict[int, Sources]:
    """Place the columns among all of a log's fields, and among those that are left without the labels."""
    width, by_width = layout.table.width, {}
    for left_out in (layout.columns.labels, ()):
        places = {field: at for at, field in enumerate(f for f in range(width) if f not in left_out)}
        by_width[len(places)] = tuple(
            places.get(c, ABSENT) if isinstance(c, int) else ABSENT for c in columns
        )
    return by_width
