"""The steps that make, cut and pad lists."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import pyarrow as pa
from msgspec import Meta
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import (
    list_offsets,
    lists_of,
    offsets_of,
    to_arrow,
    to_numpy,
    without_null_items,
)
from preproc.features.steps.base import Kind, Step
from preproc.features.steps.reading import SHORT_TEXT, plain_token
from preproc.logs.lists import read_lists
from preproc.logs.python_values import plain_value
from preproc.logs.values import Findings, ValueRules

MOST_ITEMS = 10_000  # in one row's list
Length = Annotated[int, Meta(ge=1, le=MOST_ITEMS)]


@dataclass(frozen=True)
class Items(Step):
    """Take a column that holds lists already, as arrays or as text in brackets."""

    name = "list"
    kinds = {Kind.COLUMN: Kind.LIST}

    def apply(self, values: pa.Array, findings: Findings) -> pa.Array:
        return read_lists(values, findings)

    def apply_one(self, value: Any, findings: Findings) -> Any:
        items = _plain_items(value, findings.rules, None)
        return super().apply_one(value, findings) if items is None else items


@dataclass(frozen=True)
class Split(Step):
    separator: Annotated[str, Meta(min_length=1, description='a separator in quotes, such as "|"')]

    name = "split"
    kinds = Items.kinds

    def apply(self, values: pa.Array, findings: Findings) -> pa.Array:
        return read_lists(values, findings, self.separator)

    def apply_one(self, value: Any, findings: Findings) -> Any:
        items = _plain_items(value, findings.rules, self.separator)
        return super().apply_one(value, findings) if items is None else items


@dataclass(frozen=True)
class Compact(Step):
    name = "compact"
    kinds = {Kind.LIST: Kind.LIST}

    def apply(self, values: pa.Array, findings: Findings) -> pa.Array:
        return without_null_items(values)

    def apply_one(self, value: list[str | None], findings: Findings) -> list[str]:
        return list(filter(None, value))


@dataclass(frozen=True)
class First(Step):
    count: Length

    name = "first"
    kinds = {Kind.LIST: Kind.LIST}

    def apply(self, values: pa.Array, findings: Findings) -> pa.Array:
        offsets = list_offsets(values)
        return _cut(values, offsets[:-1], np.minimum(np.diff(offsets), self.count))

    def apply_one(self, value: list[str], findings: Findings) -> list[str]:
        return value[: self.count]


@dataclass(frozen=True)
class Last(Step):
    count: Length

    name = "last"
    kinds = First.kinds

    def apply(self, values: pa.Array, findings: Findings) -> pa.Array:
        offsets = list_offsets(values)
        lengths = np.minimum(np.diff(offsets), self.count)
        return _cut(values, offsets[1:] - lengths, lengths)

    def apply_one(self, value: list[str], findings: Findings) -> list[str]:
        return value[-self.count :]


@dataclass(frozen=True)
class Pad(Step):
    count: Length

    name = "pad"
    kinds = {Kind.ID_LIST: Kind.ID_LIST}

    def apply(self, values: pa.Array, findings: Findings) -> pa.Array:
        lists = First(self.count).apply(values, findings)
        padded = np.zeros((len(lists), self.count), np.int32)
        padded[np.arange(self.count) < np.diff(list_offsets(lists))[:, None]] = to_numpy(lists.flatten())
        return lists_of(np.arange(len(lists) + 1, dtype=np.int32) * self.count, padded.reshape(-1))

    def apply_one(self, value: list[int], findings: Findings) -> list[int]:
        return value[: self.count] + [0] * (self.count - len(value))


def _cut(lists: pa.Array, starts: NDArray[Any], lengths: NDArray[Any]) -> pa.Array:
    """Keep `lengths` items of each list, from `starts` in the flattened items."""
    items, offsets = lists.flatten(), offsets_of(lengths)
    if offsets[-1] == len(items):
        return lists
    places = np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1], dtype=np.int32)
    return lists_of(offsets, items.take(to_arrow(places)))


def _plain_items(value: Any, rules: ValueRules, separator: str | None) -> list[str | None] | None:
    """Read one list of the commonest kinds. None leaves it to `read_lists`."""
    if type(value) is str and separator and len(value) < SHORT_TEXT:
        if (text := value.strip(" ")).startswith(("[", '"')):
            return None
        value = text.split(separator) if text else None
    if (value := plain_value(value)) is None:
        return []
    if type(value) is not list:
        return None
    tokens = ["" if item is None else plain_token(item, rules) for item in value]
    return None if None in tokens else [token or None for token in tokens if token or separator != " "]
