"""What the names in a recipe stand for: the log's columns, those of its side tables, and its time."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import structs

from clickprep_core.errors import InputError, errors_in
from clickprep_core.settings import checked, require_known
from preproc.features.joins import Join, SideTable
from preproc.features.steps.base import Step
from preproc.features.steps.conditions import Membership, parse_where
from preproc.features.steps.keyed import Past, Target
from preproc.features.steps.operands import Age, Arithmetic, LookUp, OtherColumn
from preproc.features.steps.time import Clock, Time, TimeColumn
from preproc.logs.header import Column, ColumnSample, Header
from preproc.logs.lists import is_bracketed
from preproc.logs.values import Findings, ValueRules, parse_numbers

_NEEDS_TIME = "needs the rows' time; name its column in the recipe, as in `time: ts`"


class OpenTable(NamedTuple):
    table: SideTable
    header: Header


@dataclass(frozen=True)
class Scope:
    header: Header
    tables: Mapping[str, OpenTable] = field(default_factory=dict)
    time: TimeColumn | None = None
    rules: ValueRules = field(default_factory=ValueRules)  # those that the recipe states
    labels: Sequence[str] = ()

    def find(self, column: Column) -> list[Column]:
        """Give the columns that a name or a range stands for. A column of the log wins over a table's."""
        header, prefix, rest = self._home(column)
        found = [header.column_at(at) for at in header.positions("", rest)]
        return [f"{prefix}{own}" for own in found] if prefix else found

    def find_one(self, column: Column) -> Column:
        found = self.find(column)
        if len(found) != 1:
            raise InputError(f"{column!r} stands for {'several columns' if found else 'no column'}; name one")
        return found[0]

    def holds_lists(self, column: Column, only_arrays: bool) -> bool:
        """Whether a column's values are arrays, or are all in brackets. Brackets around a time make no list."""
        values, holds_arrays = self._sample(column)
        if only_arrays or (self.time and self.time.column == column):
            return holds_arrays
        return holds_arrays or (any(values) and all(map(is_bracketed, filter(None, values))))

    def holds_numbers(self, column: Column) -> bool:
        values = pa.array(self._sample(column).values, pa.string())
        numbers = parse_numbers(values, Findings(rules=self.rules))
        if np.isinf(numbers).any():  # the file may have a decimal comma
            numbers = parse_numbers(values, Findings(rules=replace(self.rules, decimal=",", thousands=".")))
        return bool(np.isfinite(numbers).any() and not np.isinf(numbers).any())

    def clock_of(self, column: Column) -> Clock:
        """Give the clock of a column for which none is stated."""
        return self.time.clock if self.time and column == self.time.column else Clock()

    def resolved(self, steps: Sequence[Step], column: Column) -> list[Step]:
        """Spell the steps' columns as the plan does, and fill in the clocks and labels that they leave open."""
        resolved = []
        for step in steps:
            with errors_in(step.name):
                resolved.append(step := self._resolved(step, column))
                if self.time is None and any(operand.kind == "time" for operand in step.operands):
                    raise InputError(_NEEDS_TIME)
            column = step.column if isinstance(step, LookUp) else column
        return resolved

    def joins(self, read: Sequence[Column], looked_up: Sequence[str]) -> tuple[Join, ...]:
        """Give the joins that bring these columns. A table's key may be a column of an earlier one."""
        joins, earlier, read = list[Join](), dict(self.tables), list(read)
        while earlier:
            name, (table, _) = earlier.popitem()
            own = [str(column) for column in read if self._home(column)[1] == f"{name}."]
            with errors_in(f"tables: {name}"):
                with errors_in("key"):
                    keys = tuple(map(replace(self, tables=earlier).find_one, table.keys if own else ()))
                if table.as_of and self.time is None:
                    raise InputError(f"as_of: {_NEEDS_TIME}")
            read += keys
            own += [each for each in looked_up if each.startswith(f"{name}.")]
            if own:
                joins.insert(0, Join(name, keys, tuple(dict.fromkeys(own)), table.as_of is not None))
        return tuple(joins)

    def _resolved(self, step: Step, column: Column) -> Step:
        match step:
            case Arithmetic(str(text)) if _is_number(text):
                return replace(step, other=checked("its number", float(text), float))
            case Arithmetic() if step.operands:
                found = self.find_one(step.operands[0].name)
                is_plain = isinstance(found, str) and not _is_number(found)
                return replace(step, other=found if is_plain else OtherColumn(found))
            case Time() if step.clock == Clock():
                return step.with_clock(self.clock_of(column))
            case Age(None) if (clock := self._likely_clock(column)) != Clock():
                return Age(clock)
            case LookUp():
                return self._look_up(step)
            case Past():
                return self._past(step)
            case Target():
                return Target(structs.replace(step.options, label=self._label(step.options.label)))
        return step

    def _likely_clock(self, column: Column) -> Clock:
        if self.time is None or column == self.time.column:
            return self.clock_of(column)
        return self.time.clock.or_plain(self._sample(column).values)

    def _look_up(self, step: LookUp) -> LookUp:
        name, _, rest = step.column.partition(".")
        name = self._table_named(name) or name
        if not self.tables:
            raise InputError("the recipe has no `tables`")
        if not rest.strip():
            raise InputError(f"needs a table's column, as in `look_up: {name}.brand`")
        require_known([name], self.tables, "table")
        table, header = self.tables[name]
        if len(table.keys) > 1:
            raise InputError(f"the key of {name} has several columns, and an item is one")
        return LookUp(f"{name}.{Scope(header).find_one(rest)}", is_as_of=table.as_of is not None)

    def _past(self, step: Past) -> Past:
        options = {key: value for key, value in step.options.items() if key != "numbers"}
        options |= {"by": [self.find_one(column) for column in step.by]}
        with errors_in("where"):
            written = checked("its conditions", options.get("where") or {}, dict[Column, Any])
            holds_numbers = partial(self._tests_numbers, step)
            conditions = parse_where(written, self.find_one, holds_numbers, self.clock_of)
        if conditions:
            options["where"] = {self.find_one(column): rule for column, rule in written.items()}
        if numbers := [own.column for own in conditions if isinstance(own, Membership) and own.minds_numbers]:
            options["numbers"] = numbers
        return Past(options, conditions=conditions)

    def _tests_numbers(self, step: Past, column: Column) -> bool:
        return self.holds_numbers(column)

    def _label(self, name: Column | None) -> str:
        if not self.labels:
            raise InputError("needs a label")
        name = self.labels[0] if name is None else str(name)
        name = next((each for each in self.labels if each.lower() == name.lower()), name)
        require_known([name], self.labels, "label")
        return name

    def _home(self, column: Column) -> tuple[Header, str, Column]:
        """Give the header that has a column, its table's prefix such as `items.`, and the rest of the name."""
        name, dot, rest = str(column).strip().partition(".")
        if dot and (table := self._table_named(name)) and self.header.find(column) is None:
            return self.tables[table].header, f"{table}.", rest
        return self.header, "", column

    def _table_named(self, name: str) -> str | None:
        return next((each for each in self.tables if each.lower() == name.lower()), None)

    def _sample(self, column: Column) -> ColumnSample:
        header, _, rest = self._home(column)
        [at] = header.positions("", rest)
        return header.sample([at])[0] if at < header.width else ColumnSample([])


@dataclass(frozen=True)
class StoredScope(Scope):
    """For a plan that a dataset stored. It was resolved then, so its names are taken as they are written."""

    as_of_tables: Sequence[str] = ()

    def find(self, column: Column) -> list[Column]:
        # JSON stores a position that is a key as text.
        is_position = isinstance(column, str) and column.isdecimal() and not self.header.names
        return [int(column) if is_position else column]

    def _look_up(self, step: LookUp) -> LookUp:
        return replace(step, is_as_of=step.operands[0].name in self.as_of_tables)

    def _tests_numbers(self, step: Past, column: Column) -> bool:
        return column in step.options.get("numbers", ())

    def _label(self, name: Column | None) -> str:
        return str(name)

    def _likely_clock(self, column: Column) -> Clock:
        return Clock()

    def _sample(self, column: Column) -> ColumnSample:
        return ColumnSample([])


def _is_number(text: str) -> bool:
    return bool(np.isfinite(parse_numbers(pa.array([text]), Findings())[0]))
