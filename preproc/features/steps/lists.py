"""The steps that make, cut and pad lists, and that apply a step to each of their items."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
import pyarrow as pa
from msgspec import Meta, Struct
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import (
    as_values,
    list_lengths,
    list_offsets,
    lists_of,
    offsets_of,
    to_arrow,
    to_numpy,
    without_missing_items,
)
from clickprep_core.kernels.jit import kernel
from preproc.features.moments import Moments
from preproc.features.steps.base import LIST_OF, Kind, Operand, Step
from preproc.features.steps.numbers import FLOAT32_MAX, too_large
from preproc.features.steps.reading import SHORT_TEXT, Token, plain_token
from preproc.features.steps.reductions import Ranges
from preproc.logs.lists import map_items, read_lists
from preproc.logs.python_values import plain_value
from preproc.logs.values import Findings, Numbers

MOST_ITEMS = 10_000  # in one row's list
Length = Annotated[int, Meta(ge=1, le=MOST_ITEMS)]
_ITEM_KINDS = Kind.TOKEN, Kind.NUMBER
_ANY_LIST = {Kind.LIST: Kind.LIST, Kind.NUMBER_LIST: Kind.NUMBER_LIST}


@dataclass(frozen=True)
class Reads(Step):
    """A step that fetches values as they are stored. The later steps decide whether those are tokens or numbers."""

    reader: Step = field(default=Token(), kw_only=True)

    @property
    def parts(self) -> tuple[Step, ...]:
        return self, self.reader

    @property
    def item_kind(self) -> Kind:
        return self.reader.kinds[Kind.COLUMN]


@dataclass(frozen=True)
class Items(Reads):
    """Take a column that holds lists already, as arrays or as text in brackets."""

    name = "list"

    @property
    def kinds(self) -> Mapping[Kind, Kind]:
        return {Kind.COLUMN: LIST_OF[self.item_kind]}

    def apply(self, values: pa.Array, findings: Findings) -> pa.Array:
        return read_lists(values, findings, self._separator, self.reader.apply)

    def apply_one(self, value: Any, findings: Findings) -> Any:
        items, separator = value, self._separator
        is_text = type(value) is str and separator and len(value) < SHORT_TEXT
        if is_text and not (text := value.strip(" ")).startswith(("[", '"')):
            items = [item for item in text.split(separator) if item or separator != " "] if text else None
        if (items := plain_value(items)) is None:
            return []
        if type(items) is not list:
            return super().apply_one(value, findings)
        if type(self.reader) is not Token:
            return [self.reader.apply_one(item, findings) for item in items]
        tokens = ["" if item is None else plain_token(item, findings.rules) for item in items]
        if None in tokens:
            return super().apply_one(value, findings)
        return [token or None for token in tokens if token or separator != " "]

    @property
    def _separator(self) -> str | None:
        return None


@dataclass(frozen=True)
class Split(Items):
    separator: Annotated[str, Meta(min_length=1, description='a separator in quotes, such as "|"')]

    name = "split"

    @property
    def _separator(self) -> str | None:
        return self.separator


@dataclass(frozen=True)
class Each(Step):
    """Apply a step that takes one number or token to each item of a list."""

    step: Step

    @cached_property
    def kinds(self) -> Mapping[Kind, Kind]:
        pairs = self.step.kinds.items()
        return {LIST_OF[taken]: LIST_OF[given] for taken, given in pairs if taken in _ITEM_KINDS}

    @property
    def operands(self) -> tuple[Operand, ...]:
        return self.step.operands

    @property
    def parts(self) -> tuple[Step, ...]:
        return self.step.parts

    def apply(self, values: pa.Array, findings: Findings) -> pa.Array:
        return map_items(values, findings, lambda items, own: self.step.apply(as_values(items), own))

    def apply_one(self, value: list[Any], findings: Findings) -> list[Any]:
        return [self.step.apply_one(item, findings) for item in value]

    @property
    def needs_fitting(self) -> bool:
        return self.step.needs_fitting

    def wanted_ranks(self, count: int) -> Sequence[int]:
        return self.step.wanted_ranks(count)

    def fitted(self, moments: Moments, ranked: Sequence[float]) -> Step:
        return Each(self.step.fitted(moments, ranked))


@dataclass(frozen=True)
class Compact(Step):
    name = "compact"
    kinds = _ANY_LIST

    def apply(self, values: pa.Array, findings: Findings) -> pa.Array:
        return without_missing_items(values)

    def apply_one(self, value: list[Any], findings: Findings) -> list[Any]:
        return [item for item in value if item is not None and item == item]


@dataclass(frozen=True)
class Cut(Step):
    """Keep `count` items from one end of a list."""

    count: Length

    kinds = _ANY_LIST

    def apply(self, values: pa.Array, findings: Findings) -> pa.Array:
        items, kept = values.flatten(), self.narrowed(Ranges.between(list_offsets(values)))
        return values if kept.lengths.sum() == len(items) else lists_in(items, kept)

    def narrowed(self, ranges: Ranges) -> Ranges:
        raise NotImplementedError


@dataclass(frozen=True)
class First(Cut):
    name = "first"

    def narrowed(self, ranges: Ranges) -> Ranges:
        return Ranges(ranges.starts, np.minimum(ranges.stops, ranges.starts + self.count))

    def apply_one(self, value: Sequence[Any], findings: Findings) -> Sequence[Any]:
        return value[: self.count]


@dataclass(frozen=True)
class Last(Cut):
    name = "last"

    def narrowed(self, ranges: Ranges) -> Ranges:
        return Ranges(np.maximum(ranges.starts, ranges.stops - self.count), ranges.stops)

    def apply_one(self, value: Sequence[Any], findings: Findings) -> Sequence[Any]:
        return value[-self.count :]


@dataclass(frozen=True)
class Latest(Step):
    name = "latest"
    kinds = {Kind.LIST: Kind.TOKEN}

    def apply(self, values: pa.Array, findings: Findings) -> Any:
        offsets = list_offsets(values)
        return values.flatten().take(to_arrow(offsets[1:] - 1, np.diff(offsets) > 0))

    def apply_one(self, value: list[Any], findings: Findings) -> Any:
        return value[-1] if value else None


@dataclass(frozen=True)
class LatestNumber(Latest):
    kinds = {Kind.NUMBER_LIST: Kind.NUMBER}

    def apply(self, values: pa.Array, findings: Findings) -> Numbers:
        offsets = list_offsets(values)
        numbers = np.append(np.nan, to_numpy(values.flatten()))[offsets[1:] * (np.diff(offsets) > 0)]
        findings.missing += int(np.isnan(numbers).sum())
        return numbers

    def apply_one(self, value: list[float], findings: Findings) -> float:
        return value[-1] if value else math.nan


class Padding(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    size: Length
    side: Literal["left", "right"] = "right"


@dataclass(frozen=True)
class Pad(Step):
    options: Annotated[
        Length | Padding,
        Meta(description=f"a whole number from 1 to {MOST_ITEMS:,}, or such as {{size: 50, side: left}}"),
    ]

    name = "pad"
    kinds = {Kind.ID_LIST: Kind.ID_LIST}

    @cached_property
    def cut(self) -> Cut:
        """The step that shortens a longer list."""
        options = self.options if isinstance(self.options, Padding) else Padding(self.options)
        return (Last if options.side == "left" else First)(options.size)

    def apply(self, values: pa.Array, findings: Findings) -> pa.Array:
        lists, size = self.cut.apply(values, findings), self.cut.count
        places = np.arange(size)[:: -1 if isinstance(self.cut, Last) else 1]
        padded = np.zeros((len(lists), size), np.int32)
        padded[places < list_lengths(lists)[:, None]] = to_numpy(lists.flatten())
        return lists_of(np.arange(len(lists) + 1, dtype=np.int32) * size, padded.reshape(-1))

    def apply_one(self, value: list[int], findings: Findings) -> list[int]:
        size = self.cut.count
        zeros = [0] * (size - len(value))
        return zeros + value[-size:] if isinstance(self.cut, Last) else value[:size] + zeros


@dataclass(frozen=True)
class Vector(Step):
    size: Length

    name = "vector"
    kinds = {Kind.NUMBER_LIST: Kind.VECTOR}

    def apply(self, values: pa.Array, findings: Findings) -> pa.Array:
        lengths, size = list_lengths(values), self.size
        findings.refuse(
            (lengths != 0) & (lengths != size), lambda row: f"has {lengths[row]:,} numbers, and not {size:,}"
        )
        findings.missing += int((lengths == 0).sum())
        table, is_whole = np.zeros((len(values), size)), lengths == size
        table[is_whole] = to_numpy(values.flatten())[np.repeat(is_whole, lengths)].reshape(-1, size)
        table = np.where(np.isnan(table), 0, table + 0.0)
        largest = np.abs(table).max(axis=1)
        findings.refuse(largest > FLOAT32_MAX, lambda row: too_large(largest[row]))
        with np.errstate(over="ignore"):
            return pa.FixedSizeListArray.from_arrays(to_arrow(table.astype(np.float32).reshape(-1)), size)

    def apply_one(self, value: list[float], findings: Findings) -> Any:
        is_plain = len(value) == self.size and all(-FLOAT32_MAX <= item <= FLOAT32_MAX for item in value)
        return [item + 0.0 for item in value] if is_plain else super().apply_one(value, findings)


def lists_in(items: pa.Array, ranges: Ranges) -> pa.Array:
    offsets, places = places_in(ranges)
    return lists_of(offsets, items.take(to_arrow(places)))


def places_in(ranges: Ranges) -> tuple[NDArray[np.int32], NDArray[np.int32]]:
    """Give the offsets of a list for each range, and the places of all their items."""
    offsets = offsets_of(ranges.lengths)
    _count_up(ranges.starts, offsets, places := np.empty(offsets[-1], np.int32))
    return offsets, places


@kernel
def _count_up(starts: NDArray[Any], offsets: NDArray[Any], places: NDArray[Any]) -> None:
    for row in range(len(starts)):
        own, start = places[offsets[row] : offsets[row + 1]], starts[row]
        for at in range(len(own)):
            own[at] = start + at
