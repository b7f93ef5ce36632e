"""A block of rows with their side tables: what features, conditions and keys read, each part worked out once."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from clickprep_core.arrow_arrays import (
    as_array,
    is_list,
    is_null,
    is_text,
    list_offsets,
    string_offsets,
    to_arrow,
    to_numpy,
)
from clickprep_core.errors import InputError
from preproc.features.feature import Feature, crossed
from preproc.features.joins import Join
from preproc.features.plan import FeaturePlan
from preproc.features.row_splits import RowSplit
from preproc.features.steps.base import ROW_TIME, Operand
from preproc.features.steps.conditions import Condition
from preproc.features.steps.reading import Number, Token
from preproc.features.steps.time import microseconds, time_text
from preproc.logs.header import Column
from preproc.logs.python_values import is_mixed
from preproc.logs.raw_block import RawBlock
from preproc.logs.values import (
    Faults,
    Findings,
    Numbers,
    ValueRules,
    parse_numbers,
    read_numbers,
    read_tokens,
)
from preproc.lookup.keyed_rows import KeyedRows


class RowEvents(NamedTuple):
    """What rows add to a feature's past."""

    keys: pa.Array
    values: pa.Array  # after the feature's ready steps
    is_event: NDArray[np.bool_]  # the row meets the past's `where`


@dataclass
class JoinedRows:
    """Bad rows are noted in `faults` as their values are asked for."""

    plan: FeaturePlan
    tables: Mapping[str, KeyedRows]
    size: int
    columns: dict[Column, pa.Array]  # a table's column is joined if it is not among them
    rules: ValueRules
    is_parsed: bool = False
    places: Mapping[Column, str] | None = None  # of columns in messages; without them, features are named
    faults: Faults = field(default_factory=dict)
    _known: dict[Hashable, Any] = field(default_factory=dict)  # arrays with a value for each row

    @classmethod
    def of(cls, plan: FeaturePlan, tables: Mapping[str, KeyedRows], block: RawBlock) -> JoinedRows:
        """The block has the plan's `columns`, or all its `inputs`."""
        columns, places = (dict(zip(plan.inputs, own, strict=False)) for own in (block.arrays, block.places))
        return cls(plan, tables, len(block), columns, block.rules, block.is_parsed, places)

    def taken(self, rows: NDArray[np.intp]) -> JoinedRows:
        """Give some of the rows, with no faults yet."""
        if len(rows) == self.size:
            return replace(self, faults={})
        columns = {name: taken(values, rows) for name, values in self.columns.items()}
        known = {name: taken(values, rows) for name, values in self._known.items()}
        return replace(self, size=len(rows), columns=columns, faults={}, _known=known)

    def findings(self, column: Column, faults: Faults | None = None) -> Findings:
        """Bad rows go to `faults` if that is given, and otherwise to those of the block."""
        own = self.faults if faults is None else faults
        return Findings(self._place(column), self.rules, self.is_parsed, own)

    def column(self, name: Column) -> pa.Array:
        if name in self.plan.absent:
            return pa.nulls(self.size)
        if name not in self.columns:
            join = self.plan.join_of[name]
            self.columns[name] = self.tables[join.name].columns[str(name)].take(self.matches(join))
        return self.columns[name]

    def matches(self, join: Join) -> pa.Array:
        """Give each row's place in a table, or null."""
        return self._once(join, partial(self._match, join))

    def row_bytes(self, name: Column) -> Any:
        """Estimate a column's size in each row, without joining it."""
        if name in self.columns or name in self.plan.absent:
            return _row_bytes(self.column(name), np.arange(self.size))
        matches = self.matches(join := self.plan.join_of[name])
        is_matched = ~is_null(matches)
        stored = self.tables[join.name].columns[str(name)]
        return _row_bytes(stored, to_numpy(matches) * is_matched) * is_matched

    def key(self, columns: tuple[Column, ...]) -> pa.Array:
        """Give a column's tokens, or the cross of several."""
        if len(columns) > 1:
            return self._once(columns, lambda: crossed([self.key((column,)) for column in columns]))
        return self._once(columns, lambda: read_tokens(self.column(columns[0]), self.findings(columns[0])))

    def operand(self, operand: Operand) -> Any:
        if operand.kind == "table":
            return self.tables[str(operand.name)]
        time = self.plan.time
        column, read = (
            (time.column, time.clock.read) if time and operand == ROW_TIME else (operand.name, read_numbers)
        )
        return self._once(operand, lambda: read(self.column(column), self.findings(column)))

    def times(self) -> NDArray[np.int64]:
        """Give the rows' times in microseconds, for a join or a past, which cannot do without one."""
        assert self.plan.time
        seconds = self.operand(ROW_TIME)
        self.findings(self.plan.time.column).refuse(np.isnan(seconds), lambda _: "the time is missing")
        return microseconds(seconds)

    def require_in_sequence(self) -> None:
        """Refuse rows from before the end of the logs that the state has seen, as it has lost their past."""
        times, end = self.times(), self.plan.logs_end
        if self.plan.time and end is not None:
            cause = "{} is before {}, where the logs end that the state of `past` comes from"
            self.findings(self.plan.time.column).refuse(
                times < end, lambda row: cause.format(time_text(int(times[row])), time_text(end))
            )

    def split_keys(self, rule: RowSplit) -> Numbers:
        assert rule.column is not None
        return rule.keys_of(self.column(rule.column), self.findings(rule.column))

    def which_meet(self, conditions: Sequence[Condition]) -> NDArray[np.bool_]:
        """Find the rows that meet all conditions.

        A value that one condition cannot read makes its row bad, unless another condition drops the row.
        """
        holds, faults = np.ones(self.size, bool), Faults()
        for condition in conditions:
            findings = self.findings(condition.column, {})
            own = condition.holds(self.column(condition.column), findings)
            own[list(findings.faults)] = True
            holds &= own
            faults = findings.faults | faults
        self._add_faults(faults, holds)
        return holds

    def findings_of(self, feature: Feature, faults: Faults | None = None, first_step: int = 0) -> Findings:
        """Start the findings of a feature's steps, up to one that waits."""
        steps = feature.steps[first_step : feature.stop_after(first_step)]
        place = feature.name if self.places is None else " and ".join(map(self._place, feature.columns))
        return feature.findings(
            place,
            self.rules,
            is_parsed=self.is_parsed,
            faults=self.faults if faults is None else faults,
            operands={operand: self.operand(operand) for step in steps for operand in step.operands},
        )

    def start(self, feature: Feature, findings: Findings) -> Any:
        """Read a feature's columns, and run its ready steps."""
        first, is_cross = feature.columns[0], len(feature.columns) > 1
        if self.places and not feature.is_exact and (is_cross or feature.steps[0] == Token()):
            return feature.run_from(self.key(feature.columns), int(not is_cross), findings)
        tokens = (read_tokens(self.column(column), findings) for column in feature.columns)
        return feature.run_from(crossed(list(tokens)) if is_cross else self.column(first), 0, findings)

    def events(self, feature: Feature) -> RowEvents:
        """Give what the rows add to a feature's past. A bad value counts only in a row that meets its `where`."""
        assert feature.past
        is_event, findings = self.which_meet(feature.past.conditions), self.findings_of(feature, {})
        if feature.steps[0] == Number() and feature.columns[0] in self.plan.binary_columns:
            values = feature.run_from(_labels(self.column(feature.columns[0]), findings), 1, findings)
        else:
            values = self.start(feature, findings)
        self._add_faults(findings.faults, is_event)
        return RowEvents(self.key(feature.past.by), as_array(values), is_event)

    def require_no_faults(self) -> None:
        """Raise the first fault with its row's number, as a request has no lines."""
        if self.faults:
            raise InputError(f"row {min(self.faults)}: {self.faults[min(self.faults)]}")

    def _match(self, join: Join) -> pa.Array:
        table, keys = self.tables[join.name], self.key(join.keys)
        if not join.is_as_of:
            return table.latest(keys)
        return table.as_of(keys, self.times(), Findings(join.name, faults=self.faults))

    def _once(self, name: Hashable, work: Callable[[], Any]) -> Any:
        if name not in self._known:
            self._known[name] = work()
        return self._known[name]

    def _place(self, column: Column) -> str:
        return (self.places or {}).get(column, str(column))

    def _add_faults(self, faults: Faults, matters: NDArray[np.bool_]) -> None:
        for row in filter(matters.__getitem__, faults):
            self.faults.setdefault(row, faults[row])


def _labels(column: pa.Array, findings: Findings) -> Numbers:
    """Read a label's column, which may say yes and no. An observed row may not have its label yet."""
    faults: Faults = {}
    numbers = read_numbers(column, replace(findings, faults=faults), is_label=True)
    is_missing = np.isnan(parse_numbers(column, findings.apart()))
    findings.refuse(np.isnan(numbers) & ~is_missing, faults.__getitem__)
    return numbers


def _row_bytes(array: pa.Array, rows: NDArray[Any]) -> Any:
    """Estimate the bytes of these rows as text. An item of a list counts as its mean length and a separator."""
    if is_mixed(array.type):
        return sum(_row_bytes(part, rows) for part in array.flatten())
    if pa.types.is_list(array.type):
        # A table may be far larger than the block, so only these rows' offsets are looked at.
        offsets, items = to_numpy(array.offsets), array.values
    elif is_list(array.type):
        offsets, items = list_offsets(array), array.flatten()
    elif is_text(array.type):
        offsets, items = string_offsets(array), None
    else:
        return 0
    item_bytes = 1 if items is None else max(items.nbytes // max(len(items), 1) // 2, 2)
    return (offsets[1:].take(rows) - offsets.take(rows)).astype(np.int64) * item_bytes


def taken(values: Any, rows: NDArray[np.intp]) -> Any:
    return values[rows] if isinstance(values, np.ndarray) else values.take(to_arrow(rows))
