"""Matching a request's keys, a table's names or the places of a row's fields to the columns that features read."""

from __future__ import annotations

import re
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from operator import itemgetter
from typing import Any

import numpy as np

from clickprep_core.errors import InputError, plural
from preproc.features.feature import Feature
from preproc.features.plan import FeaturePlan
from preproc.features.steps.base import ROW_TIME, Step
from preproc.logs.header import Column, Header, nearly_named, usual_role
from preproc.logs.nested import as_object
from preproc.planning.matching import find_columns

Sources = tuple[Any, ...]  # for each column that features read, the key that holds it, or ABSENT
# A feature's columns, and the steps that may read further ones.
_Read = tuple[Sequence[Column], Sequence[Step]]
ABSENT = object()
# Requests repeat their keys, so each set is matched once. Memory must not grow with what they send.
_MOST_REMEMBERED_SETS, _MOST_REMEMBERED_CHARACTERS = 256, 1 << 14
_MOST_REMEMBERED_KEYS, _LONGEST_REMEMBERED_KEY = 1 << 14, 256


class Keys:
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
        # `user` for the column `user.id`
        self.parents = {str(c)[: dot.start()].lower() for c in columns for dot in re.finditer(r"\.", str(c))}
        self._take_exact = itemgetter(*columns) if columns[1:] else lambda row: (row[columns[0]],)
        self._remembered: dict[tuple[Hashable, ...], Sources] = {}
        self.features_reading = lru_cache(_MOST_REMEMBERED_SETS)(self._features_reading)
        self._remembered_meaning = lru_cache(_MOST_REMEMBERED_KEYS, typed=True)(self._find_meaning)
        widths = () if header.names else (header.width - len(plan.label_columns), header.width)
        self._by_width = {width: self._places_among(width) for width in widths}

    def values_of(self, row: Any) -> Sequence[Any]:
        """Take one value for each column from a row, with None for an absent one, or ABSENT if it can be looked up."""
        if type(row) is dict:
            try:
                return self._take_exact(row)
            except KeyError:
                pass
        if isinstance(row, Mapping):
            row = self.flattened(row) if self.parents else row
            return list(map(row.get, self._sources_of(tuple(row)), self._if_absent))
        if not isinstance(row, list | tuple | np.ndarray):
            raise InputError(f"a row is a dict of values by column, not of the type {type(row).__name__}")
        places = zip(self._positions_among(len(row)), self._if_absent, strict=True)
        return [instead if at is ABSENT else row[at] for at, instead in places]

    def values_by_column(self, values: Mapping[Column, Any]) -> Sequence[Any]:
        """Do as `values_of` does, for keys that have been matched."""
        return list(map(values.get, self.columns, self._if_absent))

    def _features_reading(
        self, columns: frozenset[Column], sent: frozenset[Column]
    ) -> tuple[list[Feature], set[Column]]:
        """Find the features that depend on any of these columns, and all the columns that they read."""
        features, read = [], set[Column]()
        for feature in (*self._plan.dense, *self._plan.categorical):
            own = {*self._needed(sent, [feature]), *({feature.name} & {*self.past_names})}
            if own & columns:
                features.append(feature)
                read |= own
        return features, read

    def _needed(self, sent: Collection[Column], features: Sequence[Feature] = ()) -> list[Column]:
        """List the columns that some or all features need, if rows send these columns of tables, and these lists."""
        plan, read = self._plan, list[Column]()
        for feature in features or (plan.with_past if self._are_events else (*plan.dense, *plan.categorical)):
            columns, steps = (
                _read_of_events(feature) if self._are_events else self._read_of_requests(feature, sent)
            )
            operands = [operand for step in steps for operand in step.operands]
            read += [*columns, *(each.name for each in operands if each.kind == "number")]
            read += [plan.time.column] if plan.time and ROW_TIME in operands else []
        return plan.with_keys(read, sent)

    def _read_of_requests(self, feature: Feature, sent: Collection[Column]) -> _Read:
        if not feature.past:
            return feature.columns, feature.steps
        if feature.name in sent and feature.name in self.past_names:
            return (), feature.steps[feature.past_step + 1 :]
        return feature.past.by, feature.steps[feature.past_step :]

    def _positions_among(self, width: int) -> Sources:
        if not self._by_width:
            raise InputError(f"the logs had a header, so a row is a dict with keys among {self._known()}")
        if width not in self._by_width:
            unlabelled = f", or {min(self._by_width)} without labels" if len(self._by_width) > 1 else ""
            raise InputError(f"found {plural(width, 'field')}; the logs had {self._header.width}{unlabelled}")
        return self._by_width[width]

    def columns_among(self, names: Sequence[Hashable]) -> Sequence[int]:
        """Find the columns' places in a table, which needs all that are not looked up. Made-up names say nothing."""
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
        return str(key).lower() in self.parents and key not in self.columns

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
        column, _ = self._meaning(key)
        return str(key).lower() if column is None else column

    def matters(self, key: Hashable) -> bool:
        return self._meaning(key) != (None, None) or self.is_parent(key)

    def _meaning(self, key: Hashable) -> tuple[Column | None, str | None]:
        is_short = len(str(key)) <= _LONGEST_REMEMBERED_KEY
        return self._remembered_meaning(key) if is_short else self._find_meaning(key)

    def _find_meaning(self, key: Hashable) -> tuple[Column | None, str | None]:
        """Give the key's column, or else the one that it is nearly the name of."""
        column, text = self.column_of(key), str(key)
        is_known = text.lower() in self.parents or text in self._unread or self._header.find(text) is not None
        return column, None if is_known or column is not None else nearly_named(text, self.columns)

    def _places_among(self, width: int) -> Sources:
        places = find_columns(self._plan, self._header, Header("", width, None))
        return tuple(places.get(column, ABSENT) for column in self.columns)

    def flattened(self, row: Mapping[Any, Any], prefix: str = "") -> dict[Any, Any]:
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
            sources = self._matched(keys)
            if len(self._remembered) >= _MOST_REMEMBERED_SETS:
                self._remembered.clear()
            if len(repr(keys)) <= _MOST_REMEMBERED_CHARACTERS:
                self._remembered[keys] = sources
        return sources

    def _matched(self, keys: tuple[Hashable, ...]) -> Sources:
        found: dict[Column | None, list[Hashable]] = {}
        for key in keys:
            found.setdefault(self._meaning(key)[0], []).append(key)
        for key in found.pop(None, ()):
            if (meant := self._meaning(key)[1]) and meant not in found:
                raise InputError(
                    f"no feature reads {str(key)!r}, and {meant!r} is absent; rename it, or send both"
                )
        if not found and self.parents.isdisjoint(str(key).lower() for key in keys):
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


def _read_of_events(feature: Feature) -> _Read:
    assert feature.past
    tested = (each.column for each in feature.past.conditions)
    return (*feature.columns, *feature.past.by, *tested), feature.steps[: feature.past_step + 1]


def _aliases(plan: FeaturePlan) -> dict[str, Column]:
    """Name the columns of a log without a header after their features and, under the role flags, as Criteo does."""
    features = (*plan.dense, *plan.categorical)
    aliases = {each.name.lower(): each.columns[0] for each in features if len(each.columns) == 1}
    for letter, own in (("i", plan.dense), ("c", plan.categorical)) if plan.has_roles else ():
        aliases |= {f"{letter}{number}": each.columns[0] for number, each in enumerate(own, 1)}
    return aliases
