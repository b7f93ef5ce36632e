"""Reading requests: matching their keys to the columns that features read, and joining the side tables."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from operator import itemgetter
from typing import Any

import numpy as np
import pyarrow as pa

from clickprep_core.arrow_arrays import plain_array
from clickprep_core.errors import InputError, plural
from preproc.features.feature import CROSS_SEPARATOR, Feature
from preproc.features.joined_rows import JoinedRows
from preproc.features.plan import FeaturePlan
from preproc.features.steps.base import ROW_TIME
from preproc.features.steps.reading import Token
from preproc.logs.header import Column, Header, nearly_named, usual_role
from preproc.logs.nested import as_object, find_parent, inside
from preproc.logs.python_values import column_of
from preproc.logs.tables import is_table, reading_table, stream_of
from preproc.logs.values import Findings
from preproc.lookup.keyed_rows import KeyedRows
from preproc.planning.matching import find_columns

ABSENT = object()  # a column that was not sent, as opposed to one that was sent as None
Sources = tuple[Any, ...]  # for each column that features read, the key or place that holds it, or ABSENT
Pick = Callable[[Sequence[Any]], Any]  # takes something from a row's values
SentLists = Mapping[str, Sequence[Any]]  # by feature, each row's list that stands in for its past, or ABSENT
# Requests repeat their keys, so each set is matched once. Memory must not grow with what they send.
_MOST_REMEMBERED_SETS, _MOST_REMEMBERED_CHARACTERS = 256, 1 << 14
_MOST_REMEMBERED_KEYS, _LONGEST_REMEMBERED_KEY = 1 << 14, 256


class Keys:
    """Matches a dict's keys, a table's names or the places of a row's fields to `columns`."""

    def __init__(self, plan: FeaturePlan, header: Header, are_events: bool = False) -> None:
        """`header` is that of the logs that the plan was fitted on. Rows are requests, or events to observe."""
        self._plan, self._are_events = plan, are_events
        pasts = () if are_events else (each.name for each in plan.with_past)
        # Under these names a request may send the list of a past.
        self.past_names = [name for name in pasts if header.find(name) is None and name not in plan.join_of]
        self.columns = columns = (*self._needed(()), *self.past_names)
        optional = [str(column) for column in columns if column in plan.join_of or column in self.past_names]
        self._if_absent = [ABSENT if column in optional else None for column in columns]
        self._header = header = replace(header, keys=(*header.keys, *optional))
        self._by_position = {header.find(column): column for column in columns}
        read = {header.name_of(at) for at in self._by_position if at is not None}
        self._unread = set(header.names or ()) - read  # such a name may be there twice
        self._aliases = {} if header.names else _aliases(plan)
        self._parents = {  # such as `user` for the column `user.id`
            name[: dot.start()].lower() for name in map(str, columns) for dot in re.finditer(r"\.", name)
        }
        self._take_exact = itemgetter(*columns) if columns[1:] else lambda row: (row[columns[0]],)
        self._remembered: dict[tuple[Hashable, ...], Sources] = {}
        self.features_reading = lru_cache(_MOST_REMEMBERED_SETS)(self._features_reading)
        self._remembered_match = lru_cache(_MOST_REMEMBERED_KEYS, typed=True)(self._find_match)
        widths = () if header.names else (header.width - len(plan.label_columns), header.width)
        self._by_width: dict[int, Sources] = {}  # for rows that are lists of fields, with or without labels
        for width in widths:
            places = find_columns(plan, header, Header("", width, None))
            self._by_width[width] = tuple(places.get(column, ABSENT) for column in columns)

    def values_of(self, row: Any) -> Sequence[Any]:
        """Take a row's value for each column. One that it lacks is None, or ABSENT if a table or a past has it."""
        if type(row) is dict:
            try:
                return self._take_exact(row)
            except KeyError:
                pass
        if isinstance(row, Mapping):
            row = self.flattened(row) if self._parents else row
            return list(map(row.get, self._sources_of(tuple(row)), self._if_absent))
        if not isinstance(row, list | tuple | np.ndarray):
            raise InputError(f"a row is a dict of values by column, not of the type {type(row).__name__}")
        places = zip(self._positions_among(len(row)), self._if_absent, strict=True)
        return [instead if at is ABSENT else row[at] for at, instead in places]

    def values_by_column(self, values: Mapping[Column, Any]) -> Sequence[Any]:
        """Do as `values_of` does, for a row whose keys are the columns themselves."""
        return list(map(values.get, self.columns, self._if_absent))

    def _features_reading(
        self, columns: frozenset[Column], sent: frozenset[Column]
    ) -> tuple[list[Feature], set[Column]]:
        """Find the features that depend on any of these columns, and all the columns that they read."""
        features, read = [], set[Column]()
        for feature in self._plan.model_inputs:
            own = {*self._needed(sent, [feature]), *({feature.name} & {*self.past_names})}
            if own & columns:
                features.append(feature)
                read |= own
        return features, read

    def _needed(self, sent: Collection[Column], features: Sequence[Feature] = ()) -> list[Column]:
        """List the columns that some or all features need. A column or a list that is `sent` needs no key."""
        plan = self._plan
        features = features or (plan.with_past if self._are_events else plan.model_inputs)
        return plan.with_keys([column for each in features for column in self._read_by(each, sent)], sent)

    def _read_by(self, feature: Feature, sent: Collection[Column]) -> list[Column]:
        """A feature with a past reads some of its columns in events, and the others in requests."""
        columns, steps, past, time = feature.columns, feature.steps, feature.past, self._plan.time
        if past and self._are_events:
            columns = (*columns, *past.by, *(each.column for each in past.conditions))
            steps = steps[: feature.past_step + 1]
        elif feature.name in sent and feature.name in self.past_names:
            columns, steps = (), steps[feature.past_step + 1 :]
        elif past:
            columns, steps = past.by, steps[feature.past_step :]
        operands = [operand for step in steps for operand in step.operands]
        numbers = [each.name for each in operands if each.kind == "number"]
        return [*columns, *numbers, *([time.column] if time and ROW_TIME in operands else [])]

    def _positions_among(self, width: int) -> Sources:
        if not self._by_width:
            raise InputError(f"the logs had a header, so a row is a dict with keys among {self._known()}")
        if width not in self._by_width:
            unlabelled = f", or {min(self._by_width)} without labels" if len(self._by_width) > 1 else ""
            raise InputError(f"found {plural(width, 'field')}; the logs had {self._header.width}{unlabelled}")
        return self._by_width[width]

    def columns_among(self, names: Sequence[Hashable]) -> Sources:
        """Find the columns' places in a table, which must have all that no side table or past supplies.

        If the logs had no header and the table's names match no column, its columns count by position.
        """
        is_numbered = list(names) == [str(at) for at in range(len(names))]
        if len(names) in self._by_width and (is_numbered or all(self.column_of(n) is None for n in names)):
            places = self._by_width[len(names)]
        else:
            places = self.places_of(names)
        sent = [column for column, at in zip(self.columns, places, strict=True) if at is not ABSENT]
        for column in self._needed(sent) if len(sent) < len(self.columns) else ():
            if column not in sent and column not in self._plan.join_of:
                shown = ", ".join(map(str, names))
                raise InputError(f"the table has no column {column!r}; its columns are {shown:.400}")
        return places

    def places_of(self, names: Sequence[Hashable]) -> Sources:
        return tuple(key if key is ABSENT else names.index(key) for key in self._sources_of(tuple(names)))

    def is_parent(self, key: Hashable) -> bool:
        """Whether a dict under this key may hold a nested column."""
        return str(key).lower() in self._parents and key not in self.columns

    def column_of(self, key: Hashable) -> Column | None:
        """Match as a recipe's names are matched: in any letter case, and with or without a type."""
        if key in self.columns:
            return self.columns[self.columns.index(key)]
        text = str(key).strip()
        if self._header.names and text.isdecimal() and text not in self._header.names:
            return None
        if text in self._unread:
            return None
        if (position := self._header.find(text)) is not None:
            return self._by_position.get(position)
        role = usual_role(text)
        if text.lower() not in self._aliases and role and role[0] != "label" and "c1" in self._aliases:
            # Such names count from 0 for some and from 1 for others, so a guess could shift every column.
            raise InputError(
                f"the key {key!r} names no column; use positions, or I1, I2, ... and C1, C2, ..."
            )
        return self._aliases.get(text.lower())

    def identity_of(self, key: Hashable) -> Hashable:
        """Give what is equal for two spellings of one key."""
        column, _ = self._match(key)
        return str(key).lower() if column is None else column

    def is_relevant(self, key: Hashable) -> bool:
        """Whether it names a column, nearly names one, or may hold a nested one."""
        return self._match(key) != (None, None) or self.is_parent(key)

    def _match(self, key: Hashable) -> tuple[Column | None, str | None]:
        is_short = len(str(key)) <= _LONGEST_REMEMBERED_KEY
        return self._remembered_match(key) if is_short else self._find_match(key)

    def _find_match(self, key: Hashable) -> tuple[Column | None, str | None]:
        """Give the key's column and, if it has none, the column that it may be a misspelling of."""
        column, text = self.column_of(key), str(key)
        is_known = (
            text.lower() in self._parents or text in self._unread or self._header.find(text) is not None
        )
        return column, None if is_known or column is not None else nearly_named(text, self.columns)

    def flattened(self, row: Mapping[Any, Any], prefix: str = "") -> dict[Any, Any]:
        """Take apart the dicts that hold nested columns: `{"user": {"id": 1}}` gives `{"user.id": 1}`."""
        flat: dict[Any, Any] = {}
        for key, value in row.items():
            name = f"{prefix}{key}" if prefix else key
            parts = as_object(value) if self.is_parent(name) else None
            if parts:  # a key with the dot in its own name wins
                flat = self.flattened(parts, f"{name}.") | flat
            else:
                flat[name] = value
        return flat

    def _sources_of(self, keys: tuple[Hashable, ...]) -> Sources:
        if (sources := self._remembered.get(keys)) is None:
            sources = self._find_sources(keys)
            if len(self._remembered) >= _MOST_REMEMBERED_SETS:
                self._remembered.clear()
            if len(repr(keys)) <= _MOST_REMEMBERED_CHARACTERS:
                self._remembered[keys] = sources
        return sources

    def _find_sources(self, keys: tuple[Hashable, ...]) -> Sources:
        found: dict[Column | None, list[Hashable]] = {}
        for key in keys:
            found.setdefault(self._match(key)[0], []).append(key)
        for key in found.pop(None, ()):
            if (meant := self._match(key)[1]) and meant not in found:
                raise InputError(
                    f"no feature reads {str(key)!r}, and {meant!r} is absent; rename it, or send both"
                )
        if not found and self._parents.isdisjoint(str(key).lower() for key in keys):
            raise InputError(
                f"no feature reads any of the keys {list(keys)!r:.200}; they read {self._known()}"
            )
        for column, own in found.items():
            if len(own) > 1 and own.count(column) != 1:
                raise InputError(f"the keys {own[0]!r} and {own[1]!r} both stand for the column {column!r}")
        own_keys = {column: column if column in own else own[0] for column, own in found.items()}
        return tuple(own_keys.get(column, ABSENT) for column in self.columns)

    def _known(self) -> str:
        return f"{', '.join(map(repr, self.columns)):.400}"


def _aliases(plan: FeaturePlan) -> dict[str, Column]:
    """Name the columns of a log without a header after their features and, under the role flags, as Criteo does."""
    features = plan.model_inputs
    aliases = {each.name.lower(): each.columns[0] for each in features if len(each.columns) == 1}
    for letter, own in (("i", plan.dense), ("c", plan.categorical)) if plan.has_roles else ():
        aliases |= {f"{letter}{number}": each.columns[0] for number, each in enumerate(own, 1)}
    return aliases


@dataclass(frozen=True)
class Requests:
    """Reads rows and joins their side tables. A row's `values` are one for each of `keys.columns`."""

    plan: FeaturePlan
    keys: Keys
    tables: Mapping[str, KeyedRows]

    def joined(self, values: Sequence[Any]) -> Sequence[Any]:
        """Fill in the columns of tables that one row does not send."""
        if not self._joins:
            return values
        values = list(values)
        for table, key_of, places in self._joins:
            if wanted := [(at, column) for at, column in places if values[at] is ABSENT]:
                start, stop = table.rows_of(key_of(values))
                for at, column in wanted:
                    values[at] = table.cell(column, stop - 1) if start < stop else None
        return values

    def read(self, rows: Any) -> tuple[JoinedRows, SentLists]:
        """Read a table or a list of rows."""
        size, columns = self._of_table(rows) if is_table(rows) else self._of_rows(rows)
        return self.read_columns(size, columns)

    def read_columns(self, size: int, columns: dict[Column, Any]) -> tuple[JoinedRows, SentLists]:
        """Read columns that are Arrow arrays or sequences of values."""
        columns = {name: _unchunked(own) for name, own in columns.items()}
        lists = {name: columns.pop(name) for name in self.keys.past_names if name in columns}
        arrays = {name: own if isinstance(own, pa.Array) else column_of(own) for name, own in columns.items()}
        sent = {name: own.to_pylist() if isinstance(own, pa.Array) else own for name, own in lists.items()}
        return JoinedRows(self.plan, self.tables, size, arrays, self.plan.rules), sent

    def pick(self, columns: Sequence[Column]) -> Pick:
        """Make the function that takes one column's value from a row, or a tuple of several."""
        return itemgetter(*map(self.keys.columns.index, columns))

    def key(self, columns: Sequence[Column]) -> Pick:
        """Make the function that gives a row's token in one column, or the cross of several."""
        pick, findings = self.pick(columns), Findings(" and ".join(map(str, columns)), self.plan.rules)
        read = cross_of if columns[1:] else Token().apply_one
        return lambda values: read(pick(values), findings)

    @cached_property
    def _joins(self) -> list[tuple[KeyedRows, Pick, list[tuple[int, str]]]]:
        """For each side table that features read: its rows, a row's key, and its columns' places and names."""
        columns = list(enumerate(self.keys.columns))
        return [
            (self.tables[join.name], self.key(join.keys), places)
            for join in self.plan.joins
            if (places := [(at, str(column)) for at, column in columns if column in join.columns])
        ]

    def columns_of(self, table: Any) -> tuple[int, list[tuple[str, Any]]]:
        """Give a table's size, and its columns with their names, the nested ones included."""
        if not isinstance(table, pa.Table | pa.RecordBatch):
            with reading_table("the table"):
                table = stream_of(table).read_all()
        columns = zip(table.schema.names, table.columns, strict=True)
        return len(table), [*columns, *self._nested_in(table).items()]

    def _of_table(self, table: Any) -> tuple[int, dict[Column, Any]]:
        size, columns = self.columns_of(table)
        places = zip(self.keys.columns, self.keys.columns_among([name for name, _ in columns]), strict=True)
        return size, {column: columns[at][1] for column, at in places if at is not ABSENT}

    def _of_rows(self, rows: Iterable[Any]) -> tuple[int, dict[Column, Any]]:
        values: list[Sequence[Any]] = []  # it grows row by row, so its length is the number of a bad row
        joined = [at for _, _, places in self._joins for at, _ in places]
        try:
            for row in rows:
                values.append(self.keys.values_of(row))
            # Joining whole columns later is faster, but cannot keep a value that a row sends itself.
            if any(own[at] is not ABSENT for own in values for at in joined):
                unjoined, values = values, []
                values.extend(map(self.joined, unjoined))
        except InputError as error:
            raise InputError(f"row {len(values)}: {error}") from None
        columns = dict(zip(self.keys.columns, zip(*values, strict=True), strict=False))
        unsent = [name for name in self.plan.join_of if not values or columns.get(name, [None])[0] is ABSENT]
        return len(values), {name: columns.get(name, ()) for name in self.keys.columns if name not in unsent}

    def _nested_in(self, table: pa.Table | pa.RecordBatch) -> dict[str, pa.Array]:
        found: dict[str, pa.Array] = {}
        for name in (each for each in self.keys.columns if isinstance(each, str) and "." in each):
            for at, rest in find_parent(table.schema.names, name):
                if not rest:
                    break
                if (part := inside(_unchunked(table.column(at)), rest)) is not None:
                    found.setdefault(name, part)
        return found


def _unchunked(column: Any) -> Any:
    if not isinstance(column, pa.ChunkedArray):
        return column
    chunks = column.chunks or [pa.nulls(0, column.type)]
    return chunks[0] if len(chunks) == 1 else pa.concat_arrays(list(map(plain_array, chunks)))


def cross_of(values: Sequence[Any], findings: Findings) -> str | None:
    tokens = [Token().apply_one(value, findings) for value in values]
    return None if None in tokens else CROSS_SEPARATOR.join(tokens)
