"""The steps that need more of the row than the feature's own value: another column, its time, or a side table."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated, Any, ClassVar

import numpy as np
import pyarrow as pa
from msgspec import Meta, Struct

from clickprep_core.arrow_arrays import is_list
from preproc.features.steps.base import LIST_OF, ROW_TIME, Kind, Operand, Step
from preproc.features.steps.lists import Reads
from preproc.features.steps.numbers import Finite
from preproc.features.steps.time import Clock, microseconds
from preproc.logs.header import Column
from preproc.logs.lists import map_items
from preproc.logs.values import Findings, Numbers
from preproc.lookup.keyed_rows import KeyedRows


class OtherColumn(Struct, frozen=True, forbid_unknown_fields=True):
    """`{column: 3}` names a column by its position, where a bare 3 would be a number."""

    column: Column


@dataclass(frozen=True)
class Arithmetic(Step):
    other: Annotated[Finite | str | OtherColumn, Meta(description="a number, or a column's name")]

    function: ClassVar[Callable[[Any, Any], Any]]

    @cached_property
    def operands(self) -> tuple[Operand, ...]:
        if isinstance(self.other, OtherColumn):
            return (Operand("number", self.other.column),)
        return (Operand("number", self.other),) if isinstance(self.other, str) else ()

    def apply(self, values: Numbers, findings: Findings) -> Numbers:
        with np.errstate(all="ignore"):
            return np.asarray(self._compute(values, findings))

    def apply_one(self, value: float, findings: Findings) -> float:
        return float(self._compute(value, findings))

    def _compute(self, values: Any, findings: Findings) -> Any:
        other = findings.operands[self.operands[0]] if self.operands else self.other
        return type(self).function(values, other)


def _quotient(values: Any, divisors: Any) -> Any:
    if isinstance(divisors, np.ndarray):
        return values / np.where(divisors == 0, np.nan, divisors)
    return values / (divisors or math.nan)


@dataclass(frozen=True)
class Plus(Arithmetic):
    name, function = "plus", operator.add


@dataclass(frozen=True)
class Minus(Arithmetic):
    name, function = "minus", operator.sub


@dataclass(frozen=True)
class Times(Arithmetic):
    name, function = "times", operator.mul


@dataclass(frozen=True)
class Over(Arithmetic):
    name, function = "over", _quotient


@dataclass(frozen=True)
class Age(Step):
    clock: Annotated[Clock | None, Meta(description="nothing, or such as {unit: ms}")] = None

    name = "age"
    operands = (ROW_TIME,)

    def __post_init__(self) -> None:
        if self.clock:
            self.clock.check_format()

    def apply(self, values: Any, findings: Findings) -> Any:
        return findings.operands[ROW_TIME] - values

    def apply_one(self, value: float, findings: Findings) -> Any:
        return self.apply(value, findings)


@dataclass(frozen=True)
class LookUp(Reads):
    column: Annotated[str, Meta(description="a table's column, such as items.brand")]
    is_as_of: bool = field(default=False, kw_only=True)

    name = "look_up"

    @property
    def kinds(self) -> Mapping[Kind, Kind]:
        return {Kind.TOKEN: self.item_kind, Kind.LIST: LIST_OF[self.item_kind]}

    @cached_property
    def operands(self) -> tuple[Operand, ...]:
        return Operand("table", self.column.partition(".")[0]), *(ROW_TIME,) * self.is_as_of

    @property
    def named_columns(self) -> Sequence[Column]:
        return [self.column]

    def apply(self, values: pa.Array, findings: Findings) -> Any:
        table: KeyedRows = findings.operands[self.operands[0]]

        def of_keys(keys: pa.Array, own: Findings) -> Any:
            if self.is_as_of:
                seconds = own.operands[ROW_TIME]
                own.refuse(np.isnan(seconds), lambda _: "the row's time is missing")
                rows = table.as_of(keys, microseconds(seconds), own)
            else:
                rows = table.latest(keys)
            findings.count_matches(str(self.operands[0].name), len(keys), rows.null_count)
            return self.reader.apply(table.columns[self.column].take(rows), own)

        return map_items(values, findings, of_keys) if is_list(values.type) else of_keys(values, findings)

    def apply_one(self, value: Any, findings: Findings) -> Any:
        if isinstance(value, list):
            return [self.apply_one(item, findings) for item in value]
        table: KeyedRows = findings.operands[self.operands[0]]
        start, stop = table.rows_of(value)
        return self.reader.apply_one(table.cell(self.column, stop - 1) if start < stop else None, findings)
